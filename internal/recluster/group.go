package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/rowmap"
)

// need is what a task must read of its whole group. Each process pays for that anew, so none reads more.
type need int

const (
	needDeletions need = 1 << iota
	needMap
	needTotals
)

// needsOf relies on the row map's nulls to pass over deleted rows.
func (g Group) needsOf(stage Stage) need {
	if stage == Label {
		return needDeletions
	} else if stage == Write && g.Scatters > 0 {
		return needTotals
	}
	return needMap
}

func (w *worker) group(ctx context.Context, g int, needed need) (state *groupState, err error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state = w.groups[g]; state == nil {
		if state, err = w.describeGroup(g); err != nil {
			return nil, err
		}
		w.groups[g] = state
	}
	if needed&needDeletions != 0 && !state.deletionsRead {
		sources, err := w.read.Sources(ctx, state.Sources)
		if err != nil {
			return nil, err
		}
		state.move.Sources, state.deletionsRead = sources, true
	}
	if needed&needTotals != 0 && state.totals == nil {
		labelled, err := w.needs(ctx, Task{Label, g, 0})
		if err != nil {
			return nil, err
		} else if len(labelled.Totals) == state.Destinations {
			state.totals = labelled.Totals // the commit compares them with the map's
		} else {
			needed |= needMap
		}
	}
	if needed&needMap != 0 && state.translator == nil {
		err = w.openMap(ctx, g, state)
	}
	return state, err
}

// describeGroup takes from the manifest alone.
func (w *worker) describeGroup(g int) (state *groupState, err error) {
	state = &groupState{Group: w.Groups[g], move: &rewrite.Move{}, starts: []int64{0}}
	for i, id := range state.Sources {
		fragment := w.read.Fragment(id)
		if fragment == nil {
			return nil, errs.Invalid("%s has no fragment %d", w.read, id)
		}
		state.move.Sources = append(state.move.Sources, rowmap.Source{ID: id, Rows: uint32(fragment.PhysicalRows)})
		state.starts = append(state.starts, state.starts[i]+int64(fragment.PhysicalRows))
	}
	if state.columns, err = columnsOf(w.read, state.Sources); err != nil {
		return nil, err
	}
	state.Rows = state.starts[len(state.Sources)]
	state.version, err = fileVersionFor(w.read, state.Sources)
	return state, err
}
