package aggregate

import (
	"context"
	"slices"
	"sort"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// Fold merges rows and state into one row for each group. Groups that pass its memory
// are spilled as sorted runs. Each of its workers may be a goroutine.
type Fold struct {
	layout *Layout
	tables []*Table
	memory mem.Budget
	spill  Spill

	mu   sync.Mutex
	runs [][]Chunk
}

// NewFold returns one that must be closed. Groups is a guess at how many each worker gets.
func (l *Layout) NewFold(workers int, memory mem.Budget, groups int64) *Fold {
	f := &Fold{
		layout: l,
		memory: memory.For(mem.FoldTables).Split(workers),
		spill:  Spill{Memory: memory.For(mem.FoldSpill)},
	}
	for worker := range workers {
		f.tables = append(f.tables, l.NewTable())
		f.tables[worker].reserve(int(min(groups, f.memory.Count(int64(256*len(l.State))))))
	}
	return f
}

// Close frees what was spilled.
func (f *Fold) Close() { f.spill.Close() }

// AddRows counts a batch in.
func (f *Fold) AddRows(worker int, rows Rows) error {
	f.tables[worker].AddRows(rows)
	return f.makeRoom(f.tables[worker])
}

// AddState counts some of the layout's State in.
func (f *Fold) AddState(worker int, state []*array.Array) error {
	f.tables[worker].addState(state)
	return f.makeRoom(f.tables[worker])
}

func (f *Fold) makeRoom(t *Table) error {
	if !t.Full(f.memory) {
		return nil
	}
	return f.spillRun(t)
}

func (f *Fold) spillRun(t *Table) error {
	run, err := f.appendSorted(nil, t)
	f.mu.Lock()
	defer f.mu.Unlock()
	f.runs = append(f.runs, run)
	return err
}

func (f *Fold) appendSorted(run []Chunk, t *Table) ([]Chunk, error) {
	for state := range t.drain(true) {
		chunk, err := f.spill.Put(state)
		if err != nil {
			return nil, err
		}
		run = append(run, chunk)
	}
	return run, nil
}

// finish returns all groups as one run.
func (f *Fold) finish(ctx context.Context) ([]Chunk, error) {
	for _, t := range f.tables[1:] {
		for state := range t.drain(false) {
			if err := f.AddState(0, state); err != nil {
				return nil, err
			}
		}
	}
	if err := f.spillRun(f.tables[0]); err != nil {
		return nil, err
	}
	// A merge holds a chunk of each of its runs.
	const mostRuns = 32
	for len(f.runs) > 1 {
		n := min(len(f.runs), mostRuns)
		merged, err := f.merge(ctx, f.runs[:n])
		if err != nil {
			return nil, err
		}
		f.runs = append(f.runs[n:], merged)
	}
	return f.runs[0], nil
}

// cursor walks a run.
type cursor struct {
	fold  *Fold
	left  []Chunk
	state []*array.Array
	row   int
}

// more makes sure that the cursor is at a row, unless the run has ended.
func (c *cursor) more() (_ bool, err error) {
	if c.state != nil && c.row < c.state[0].Len {
		return true, nil
	} else if len(c.left) == 0 {
		return false, nil
	}
	c.state, err = c.fold.spill.Get(c.left[0], c.fold.layout.folded)
	c.left, c.row = c.left[1:], 0
	return err == nil, err
}

func (l *Layout) compareKeys(a []*array.Array, i int, b []*array.Array, k int) (order int) {
	for c := 0; order == 0 && c < len(l.keys); c++ {
		order = array.Compare(a[c], i, b[c], k)
	}
	return order
}

// merge folds, round by round, all groups up to the first end of a chunk. No later chunk has any of those.
func (f *Fold) merge(ctx context.Context, runs [][]Chunk) (merged []Chunk, err error) {
	l, t, part := f.layout, f.tables[0], array.NewAll(f.layout.folded)
	var cursors []*cursor
	for _, run := range runs {
		cursors = append(cursors, &cursor{fold: f, left: run})
	}
	byLastKey := func(a, b *cursor) int {
		return l.compareKeys(a.state, a.state[0].Len-1, b.state, b.state[0].Len-1)
	}
	for {
		if err := ctx.Err(); err != nil {
			return nil, err
		}
		if cursors, err = unfinished(cursors); err != nil {
			return nil, err
		}
		if len(cursors) == 0 {
			return merged, nil
		}
		bound := slices.MinFunc(cursors, byLastKey).state
		for _, c := range cursors {
			n := sort.Search(c.state[0].Len-c.row, func(i int) bool {
				return l.compareKeys(c.state, c.row+i, bound, bound[0].Len-1) > 0
			})
			for i, column := range part {
				column.Reset().AppendRange(c.state[i], c.row, c.row+n)
			}
			t.addState(part)
			c.row += n
		}
		if merged, err = f.appendSorted(merged, t); err != nil {
			return nil, err
		}
	}
}

// unfinished keeps, in place, the cursors whose runs have not ended. Each of them is then at a row.
func unfinished(cursors []*cursor) ([]*cursor, error) {
	kept := cursors[:0]
	for _, c := range cursors {
		more, err := c.more()
		if err != nil {
			return nil, err
		}
		if more {
			kept = append(kept, c)
		}
	}
	clear(cursors[len(kept):]) // frees their last chunks
	return kept, nil
}
