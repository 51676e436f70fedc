package view

import (
	"context"
	"fmt"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// Work says where an answer came from.
type Work struct {
	// StateRows stand for the fragments that were not scanned.
	Fragments, ScannedFragments int
	StateRows, ScannedRows      int64
}

// supply is the places that have state.
type supply struct {
	held    *held
	targets []*target
	// unopened are tried, in order, while state is missing.
	unopened []Target
}

// locate sorts parts by where their state is.
func (v *View) locate(
	ctx context.Context, from *supply, parts []part, warn func(string),
) (pieces []*piece, entries []*entry, missing []part) {
	for _, p := range parts {
		if found := from.held.find(p.id); found != nil {
			pieces = append(pieces, found)
		} else {
			missing = append(missing, p)
		}
	}
	for i := 0; len(missing) > 0 && i < len(from.targets)+len(from.unopened); {
		if i == len(from.targets) {
			if t, err := v.openTarget(ctx, from.unopened[0]); err == nil {
				from.targets = append(from.targets, t)
			} else if ctx.Err() == nil {
				warn(v.failed(from.unopened[0], err).Error())
			}
			from.unopened = from.unopened[1:]
			continue
		}
		present, rest := from.targets[i].split(missing)
		entries = append(entries, present...)
		missing = rest
		i++
	}
	return pieces, entries, missing
}

// fold returns one that has all rows of some parts, and must be closed. If a target's
// state turns out to be bad, it starts again without that.
func (v *View) fold(ctx context.Context, from *supply, parts []part, r Resources) (*aggregate.Fold, Work, error) {
	for {
		pieces, entries, missing := v.locate(ctx, from, parts, r.Warn)
		stretches := stretchesOf(entries)
		f := &folding{View: v, Resources: r}
		f.Threads = max(min(r.Threads, len(pieces)+len(stretches)+len(missing)), 1)
		f.Fold = v.layout.NewFold(f.Threads, r.Memory, guessGroups(entries))
		err := f.addAll(ctx, from.held, pieces, stretches, missing)
		if err == nil && f.failure == nil {
			return f.Fold, Work{len(parts), len(missing), rowsOf(entries), liveRows(missing)}, nil
		}
		f.Close()
		if err != nil {
			return nil, Work{}, err
		}
		r.Warn(fmt.Sprintf("view %q: some state cannot be used, until remap view refresh: %v", v.Name, f.failure))
	}
}

// guessGroups takes little state for that of a clustered table, whose fragments share few groups.
func guessGroups(entries []*entry) (groups int64) {
	if rows := rowsOf(entries); rows <= 1<<15 {
		return rows
	}
	for _, e := range entries {
		groups = max(groups, e.Rows)
	}
	return groups
}

type folding struct {
	*View
	Resources
	*aggregate.Fold

	mu sync.Mutex
	// failure is why some state could not be read.
	failure error
	scanned int64
}

// addAll scans nothing once some state has turned out to be bad, since the fold then starts again.
func (f *folding) addAll(ctx context.Context, h *held, pieces []*piece, stretches []stretch, missing []part) error {
	if err := f.addState(ctx, h, pieces, stretches); err != nil {
		return err
	}
	if f.failure != nil {
		return nil
	}
	return f.addRows(ctx, missing)
}

func (f *folding) addState(ctx context.Context, h *held, pieces []*piece, stretches []stretch) error {
	return parallel.Do(ctx, f.Threads, len(pieces)+len(stretches), func(worker, i int) error {
		// An error of the fold itself says nothing against the state that was read.
		var foldErr error
		add := func(state []*array.Array) error {
			foldErr = f.AddState(worker, state)
			return foldErr
		}
		if i < len(pieces) {
			return h.each(pieces[i], add)
		}
		s := stretches[i-len(pieces)]
		_, wrong, readErr := s.read(ctx, false, add)
		if foldErr != nil || readErr == nil {
			return foldErr
		}
		if len(wrong) == 0 {
			wrong = s.entries
		}
		f.mu.Lock()
		defer f.mu.Unlock()
		f.failure = readErr
		markBad(wrong)
		return ctx.Err()
	})
}

func (f *folding) addRows(ctx context.Context, parts []part) error {
	total := liveRows(parts)
	return f.scan(ctx, parts, f.Resources, func(worker int, p part, each rowsOfPart) error {
		err := each(func(rows aggregate.Rows) error { return f.AddRows(worker, rows) })
		f.mu.Lock()
		defer f.mu.Unlock()
		f.scanned += p.rows
		f.Progress(f.scanned, total)
		return err
	})
}
