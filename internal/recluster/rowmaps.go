package recluster

import (
	"context"
	"io"
	"path"
	"strings"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// A large group's row map is written in parts, each an ordinary map of its own rows. So a task
// holds only the counts of its part, and knows a row's offset only among that part's rows.

// mapResult is what a task that wrote a row map, or a part of one, leaves. The map is its last file.
type mapResult struct {
	engine.Output
	// Totals are the rows of each destination. Format 1 may lack them.
	Totals []uint32 `json:"totals,omitempty"`
}

// mapPart is a stored part, or the whole map of a group that has no parts.
type mapPart struct {
	number int
	rows   span
	file   engine.File
	totals []uint32
}

// openMap is a row map or a permutation. It takes rows to addresses whose fragment id is their label.
type openMap struct {
	// Move has no destinations.
	rewrite.Move
	closer     io.Closer
	translator *sweep.Translator
	// part is nil for a map of the sources themselves. Otherwise the map has its rows as one fragment 0.
	part *mapPart
	// shared says that the group closes the map.
	shared bool
}

// close does nothing to nil.
func (m *openMap) close() {
	if m != nil {
		_ = m.closer.Close() // it was only read
	}
}

// release is for a task that is done with a map.
func (m *openMap) release() {
	if !m.shared {
		m.close()
	}
}

// sweep fills addresses for the rows of a source from an offset on.
func (m *openMap) sweep(ctx context.Context, state *groupState, source int, offset int64, addresses []uint64) error {
	from := sweep.Address(state.Sources[source], uint32(offset))
	if m.part != nil {
		from = sweep.Address(0, uint32(state.starts[source]+offset-m.part.rows.from))
	}
	_, err := m.translator.Sweep(ctx, addresses, from)
	return err
}

// openRowMap opens a map that must have some sources and destinations.
func (w *worker) openRowMap(
	ctx context.Context, location string, sources []rowmap.Source, destinations int,
) (*openMap, error) {
	rows, err := rowmap.CheckSources(sources)
	if err != nil {
		return nil, err
	}
	reader, file, err := table.OpenMap(ctx, w.read.Store, location, rows, destinations)
	if err != nil {
		return nil, err
	}
	if sources == nil {
		sources = reader.Sources()
	}
	m := &openMap{Move: rewrite.Move{Map: reader, File: file, Sources: table.RowCountsOf(sources)}, closer: reader}
	return m.ready(destinations)
}

// openWholeMap opens the row map or the permutation of all of a group's sources.
func (w *worker) openWholeMap(
	ctx context.Context, state *groupState, location string, destinations int,
) (*openMap, error) {
	if w.reopensPermutations() {
		return w.openWholeMapIn(ctx, store.Reopening(w.read.Store, location), state, location, destinations)
	}
	return w.openWholeMapIn(ctx, w.read.Store, state, location, destinations)
}

// reopensPermutations reports whether they are too many to keep a file open for each. A sort has a group for
// each gap between fragments that stay, which may be thousands, and the index tasks and the commit need all at once.
func (w *worker) reopensPermutations() bool {
	const mostOpen = 32
	return w.Spec.Sort && len(w.Groups) > mostOpen
}

// openWholeMapIn reads a permutation through the given store.
func (w *worker) openWholeMapIn(
	ctx context.Context, from store.Store, state *groupState, location string, destinations int,
) (*openMap, error) {
	if !state.sorted {
		return w.openRowMap(ctx, location, table.MapSources(state.sources), destinations)
	}
	reader, file, err := table.OpenPermutation(ctx, from, location)
	if err != nil {
		return nil, err
	}
	m := &openMap{Move: rewrite.Move{Permutation: reader, File: file, Sources: state.sources}, closer: reader}
	return m.ready(destinations)
}

// ready completes a map that was just opened, or closes it if it does not fit.
func (m *openMap) ready(destinations int) (_ *openMap, err error) {
	name := path.Base(m.File.Name())
	m.MapID = strings.TrimSuffix(name, path.Ext(name))
	if found := len(m.Totals()); found != destinations {
		m.close()
		return nil, errs.Corrupt("%s has %d destinations, but the plan has %d", m.File.Name(), found, destinations)
	}
	m.translator, err = m.Translator(1)
	if err != nil {
		m.close()
		return nil, errs.Corrupt("%s does not fit the plan: %s", m.File.Name(), err.Error())
	}
	return m, nil
}

// openPart returns a map that the caller releases.
func (w *worker) openPart(ctx context.Context, state *groupState, part mapPart) (*openMap, error) {
	location := w.run.Locate(part.file)
	if state.MapParts == 0 {
		return state.wholeMap.get(func() (*openMap, error) {
			m, err := w.openWholeMap(ctx, state, location, state.Destinations)
			if err != nil {
				return nil, err
			}
			m.shared = true
			return m, nil
		})
	}
	return w.openPartAt(ctx, location, part, state.Destinations)
}

// openPartAt is for a map that is in parts.
func (w *worker) openPartAt(ctx context.Context, location string, part mapPart, destinations int) (*openMap, error) {
	m, err := w.openRowMap(ctx, location, []rowmap.Source{{Rows: uint32(part.rows.count())}}, destinations)
	if err != nil {
		return nil, err
	}
	m.part = &part
	return m, nil
}

// loadPart reads the result of the task that wrote a part.
func (w *worker) loadPart(ctx context.Context, state *groupState, number int) (mapPart, error) {
	name := family(engine.Label, state.position)
	if state.MapParts > 0 {
		name = partName(w.mapStage(state.Group), state.position, number)
	}
	var result mapResult
	if err := w.run.Require(ctx, name, &result); err != nil {
		return mapPart{}, err
	}
	if len(result.Files) == 0 {
		return mapPart{}, errs.Corrupt("%s names no row map", w.run.ResultPath(name))
	}
	part := mapPart{number, state.partRows(number), result.Files[len(result.Files)-1], result.Totals}
	if len(part.totals) == state.Destinations {
		return part, nil // the commit compares them with the map's
	}
	m, err := w.openPart(ctx, state, part)
	if err != nil {
		return mapPart{}, err
	}
	defer m.release()
	part.totals = m.Totals()
	return part, nil
}

// loadParts returns all parts of a group's map, in order.
func (w *worker) loadParts(ctx context.Context, state *groupState) ([]mapPart, error) {
	if state.sorted && state.Scatters > 0 {
		// The write tasks find the permutation. All that is known before is where its destinations end.
		return []mapPart{{rows: span{0, state.Rows}, totals: state.plannedRows()}}, nil
	}
	return state.parts.get(func() ([]mapPart, error) {
		parts := make([]mapPart, max(state.MapParts, 1))
		err := parallel.Do(ctx, parallel.IOConcurrency, len(parts), func(_, i int) (err error) {
			parts[i], err = w.loadPart(ctx, state, i)
			return err
		})
		return parts, err
	})
}

// rowsOfLabel adds up a destination's rows in all parts.
func rowsOfLabel(parts []mapPart, label int) int64 {
	var rows int64
	for _, part := range parts {
		rows += int64(part.totals[label])
	}
	return rows
}

// locateParts returns the parts as package table takes them.
func (w *worker) locateParts(parts []mapPart) []table.MapPart {
	located := make([]table.MapPart, len(parts))
	for i, part := range parts {
		located[i] = table.MapPart{Path: w.run.Locate(part.file), Rows: part.rows.count(), Totals: part.totals}
	}
	return located
}
