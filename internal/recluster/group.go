package recluster

import (
	"context"
	"io"
	"math"
	"sort"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
)

// groupState is what the tasks of a group share in one process.
type groupState struct {
	Group
	// position is the group's in the plan.
	position int
	columns  []*array.Type
	version  lancefile.Version
	// sources have their counts as of the read version.
	sources []table.RowCount
	// starts has the physical rows before each source, and last those of all.
	starts []int64
	// sorted says that the rows go to their destinations in the order of keys.
	sorted  bool
	keys    []sortKey
	spilled spillLayout

	// Each of these is loaded by the first task that needs it.
	ranges   lazy[*keyrange.Labeller]
	parts    lazy[[]mapPart]
	spills   lazy[*spills]
	wholeMap lazy[*openMap]
	// partitions is for a job by a vector index.
	partitions sharedWindow
	// attached are the maps that moves use, apart from wholeMap. They stay open until the run ends.
	attached []io.Closer
}

// lazy is a value that goroutines load once. After a failure the next one tries again.
type lazy[T any] struct {
	mu     sync.Mutex
	loaded bool
	value  T
}

func (l *lazy[T]) get(load func() (T, error)) (T, error) {
	l.mu.Lock()
	defer l.mu.Unlock()
	if l.loaded {
		return l.value, nil
	}
	value, err := load()
	if err != nil {
		return value, err
	}
	l.value = value
	l.loaded = true
	return value, nil
}

func (s *groupState) close() {
	s.wholeMap.value.close()
	for _, m := range s.attached {
		_ = m.Close() // it was only read
	}
}

func (w *worker) keepOpen(state *groupState, file io.Closer) {
	w.mu.Lock()
	defer w.mu.Unlock()
	state.attached = append(state.attached, file)
}

// group returns a group's state, which it builds from the manifest.
func (w *worker) group(ctx context.Context, position int) (*groupState, error) {
	w.mu.Lock()
	defer w.mu.Unlock()
	if state := w.groups[position]; state != nil {
		return state, nil
	}
	g := w.Groups[position]
	sources, err := w.read.RowCounts(ctx, g.Sources)
	if err != nil {
		return nil, err
	}
	starts := startsOf(sources)
	if rows := starts[len(sources)]; rows != g.Rows {
		return nil, errs.Corrupt("the plan of job %s has %d rows in group %d, but its sources have %d",
			w.ID, g.Rows, position, rows)
	}
	columns, err := columnsOf(w.read, g.Sources)
	if err != nil {
		return nil, err
	}
	version, err := fileVersionFor(w.read, g.Sources)
	if err != nil {
		return nil, err
	}
	state := &groupState{
		Group: g, position: position, columns: columns, version: version, sources: sources, starts: starts,
	}
	state.spilled = spillLayout{columns: columns, buckets: g.writeTasks(), perBucket: g.PerTask}
	if w.sorts(g) {
		if err := w.prepareSort(state); err != nil {
			return nil, err
		}
	}
	w.groups[position] = state
	return state, nil
}

func startsOf(sources []table.RowCount) []int64 {
	starts := []int64{0}
	for i, source := range sources {
		starts = append(starts, starts[i]+int64(source.Rows))
	}
	return starts
}

// span is some rows of a group, by their positions: the physical rows of its sources laid end to end.
type span struct{ from, to int64 }

func (s span) count() int64 { return s.to - s.from }

// partRows returns the rows of a part of the map. A map that has no parts counts as part 0.
func (g Group) partRows(part int) span {
	if g.MapParts == 0 {
		return span{0, g.Rows}
	}
	shape := g.mapShape()
	bound := func(part int) int64 {
		block := int64(shape.Blocks()) * int64(part) / int64(g.MapParts)
		return min(block*int64(shape.BlockRows), g.Rows)
	}
	return span{bound(part), bound(part + 1)}
}

// piece is consecutive rows of one source.
type piece struct {
	source int
	// first and end are offsets in the source.
	first, end int64
}

// sourceOf takes the position of a row.
func (s *groupState) sourceOf(row int64) int {
	return sort.Search(len(s.starts), func(i int) bool { return s.starts[i] > row }) - 1
}

// pieces cuts rows into pieces of at most that many.
func (s *groupState) pieces(rows span, most int64) []piece {
	var pieces []piece
	for at := rows.from; at < rows.to; {
		source := s.sourceOf(at)
		end := min(rows.to, s.starts[source+1], at+most)
		pieces = append(pieces, piece{source, at - s.starts[source], end - s.starts[source]})
		at = end
	}
	return pieces
}

// deletions has the deleted offsets of some of a group's sources, by their positions in it.
type deletions map[int]*roaring.Bitmap

// readDeletions reads those of the sources that have some of the rows.
func (w *worker) readDeletions(ctx context.Context, state *groupState, rows span) (deletions, error) {
	pieces := state.pieces(rows, math.MaxUint32)
	ids := make([]uint32, len(pieces))
	for i, p := range pieces {
		ids[i] = state.Sources[p.source]
	}
	sources, err := w.read.Sources(ctx, ids)
	if err != nil {
		return nil, err
	}
	deleted := deletions{}
	for i, p := range pieces {
		deleted[p.source] = sources[i].Deleted
	}
	return deleted, nil
}

// streamDeletions returns what gives those of each source with rows before end. It holds them only for a window
// of rows around that source, which is wide enough for many files to be read side by side.
func (w *worker) streamDeletions(ctx context.Context, state *groupState, end int64) func(int) (*roaring.Bitmap, error) {
	const windowBlocks = 512
	blockRows := int64(state.mapShape().BlockRows)
	var held deletions
	return func(source int) (_ *roaring.Bitmap, err error) {
		from := state.starts[source]
		hasRows := from < state.starts[source+1]
		if held[source] == nil && hasRows {
			// The sources of the block in hand are asked for again.
			window := span{max(from-blockRows, 0), min(from+windowBlocks*blockRows, end)}
			held, err = w.readDeletions(ctx, state, window)
		}
		return held[source], err
	}
}
