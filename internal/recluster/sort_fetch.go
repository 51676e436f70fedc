package recluster

import (
	"context"
	"errors"
	"slices"
	"time"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/sorting"
	"github.com/rowremap/remap/internal/store"
)

// Wide rows, such as vectors, need not wait in memory or in a scratch file for their turn. A scan of the sources
// takes their checksum and leaves them in the system's cache, and each row is then read from there when it is due.
//
// That is slow where the cache is too small or a read is dear, which no call tells for every file system and
// container. So fetching has a time limit, set by the scan. The rows that are then left are placed like any others.

const (
	// leastFetchedRowBytes is where a system call for each row costs less than two more copies of it.
	leastFetchedRowBytes = 512
	// mostFetchedBytes is a step, for which each source is opened once.
	mostFetchedBytes = 128 << 20
	// Copying a gap of this size takes as long as a system call.
	mostGapBytes = 16 << 10
	// Fetching from the cache takes up to five times as long as the scan, and from a disk over a hundred times.
	fetchPatience  = 12
	fetchHeadStart = 200 * time.Millisecond
)

var rowNumberType = array.Of("uint64")

// fetches reports whether a sort reads a column row by row. Such a column has a lane of its own.
func (w *worker) fetches(state *groupState, column int) bool {
	if !state.sorted || state.Scatters > 0 {
		return false
	}
	t := state.columns[column]
	isPlain := t.Kind == array.Fixed || t.Kind == array.FixedList && t.Children[0].Kind == array.Fixed
	return isPlain && t.RowBytes() >= leastFetchedRowBytes && w.hasLocalSources(state)
}

// hasLocalSources looks at each file, since a local table may have rows in a bucket.
func (w *worker) hasLocalSources(state *groupState) bool {
	for _, id := range state.Sources {
		for _, file := range w.read.Fragment(id).Files {
			if path, err := w.read.DataPath(file); err != nil || store.IsRemote(path) {
				return false
			}
		}
	}
	return true
}

// fetchedRows returns how many rows of a column make a step.
func fetchedRows(column *array.Type, lane mem.Budget) int64 {
	step := min(lane.For(mem.FetchedRows).Split(fetchSteps), mostFetchedBytes)
	return max(step.Count(int64(column.RowBytes())), 1)
}

// fetchSteps are held at once: one that is being read, and one that is being written.
const fetchSteps = 2

// fetchStep is consecutive rows of the destinations.
type fetchStep struct {
	// values are in source order, and order has the place of each row among them.
	values *array.Array
	order  []uint32
}

// fetcher reads the rows of a lane's only column in the order of the destinations.
type fetcher struct {
	*sortedLane
	column *array.Type
	// allowed grows by perRow with each row that is asked for, and shrinks by the time that reading takes.
	allowed time.Duration
	perRow  float64
	// wanted has the rows of a step: each one's number in the group, above its place in the step.
	wanted []uint64
	// stretch has the rows of one read, and picked the wanted ones among them.
	stretch *array.Array
	picked  []uint32
}

// placeBits hold a place in a step.
const placeBits = 20

var errFetchingIsSlow = errors.New("reading single rows is slow")

// fetch writes the first rows of the destinations, as a rule all of them, and adds up the column's checksum.
func (l *sortedLane) fetch(ctx context.Context, source rowSource, checksums [][]uint64, memory mem.Budget) error {
	numbers := l.newPlacer([]*array.Type{rowNumberType}, memory.For(mem.FetchedNumbers))
	defer numbers.Close()
	scan, err := l.placeNumbers(ctx, source, checksums, numbers)
	if err != nil {
		return err
	}

	f := &fetcher{sortedLane: l, column: l.state.columns[l.columns[0]], allowed: fetchHeadStart + scan}
	f.stretch = array.New(f.column)
	f.perRow = fetchPatience * float64(scan) / float64(l.positions.count())
	err = f.copyRows(ctx, numbers, int(fetchedRows(f.column, memory)))
	if errors.Is(err, errFetchingIsSlow) {
		return nil
	}
	return err
}

// placeNumbers scans the sources, and places each row's number in the group instead of its value.
// It returns how long that took, apart from making index entries.
func (l *sortedLane) placeNumbers(
	ctx context.Context, source rowSource, checksums [][]uint64, placer *sorting.Placer,
) (time.Duration, error) {
	numbers := array.New(rowNumberType)
	var positions []uint64
	var indexing time.Duration
	started := time.Now()
	err := source(ctx, l.columns, l.pager.batchBytes(), checksums, func(b *batch) error {
		indexing += b.indexing
		values := mem.Cast[uint64](numbers.Reset().Extend(len(b.addresses)))
		for i := range values {
			values[i] = uint64(b.first) + uint64(i)
		}
		positions = l.positionsOf(b, positions)
		return placer.Add(ctx, []*array.Array{numbers}, positions)
	})
	return time.Since(started) - indexing, err
}

// copyRows reads one step while it writes the one before.
func (f *fetcher) copyRows(ctx context.Context, numbers *sorting.Placer, stepRows int) error {
	steps := make([][]fetchStep, fetchSteps)
	for i := range steps {
		steps[i] = []fetchStep{{values: array.New(f.column)}}
	}
	read := func(step []fetchStep, swap func([]fetchStep) ([]fetchStep, error)) error {
		return inSteps(ctx, numbers, stepRows, func(rows []uint64) (err error) {
			if err := f.readInTime(ctx, &step[0], rows); err != nil {
				return err
			}
			step, err = swap(step)
			return err
		})
	}
	return parallel.Pipeline(steps, read, func(step []fetchStep) error { return f.writeStep(step[0]) })
}

// inSteps hands visit the numbers in order, at most that many at a time. The first steps are short,
// so that the disk has something to write soon.
func inSteps(ctx context.Context, numbers *sorting.Placer, mostRows int, visit func(rows []uint64) error) error {
	var rows []uint64
	stepRows := max(mostRows/8, 1)
	err := numbers.Finish(ctx, func(batch []*array.Array) error {
		for _, row := range array.Values[uint64](batch[0]) {
			if len(rows) == stepRows {
				if err := visit(rows); err != nil {
					return err
				}
				rows = rows[:0]
				stepRows = min(2*stepRows, mostRows)
			}
			rows = append(rows, row)
		}
		return nil
	})
	if err != nil {
		return err
	}
	return visit(rows)
}

func (f *fetcher) readInTime(ctx context.Context, step *fetchStep, rows []uint64) error {
	f.allowed += time.Duration(f.perRow * float64(len(rows)))
	limited, cancel := context.WithTimeout(ctx, f.allowed)
	defer cancel()
	started := time.Now()
	err := f.readStep(limited, step, rows)
	f.allowed -= time.Since(started)
	if errors.Is(err, context.DeadlineExceeded) && ctx.Err() == nil {
		return errFetchingIsSlow
	}
	return err
}

// readStep takes the rows' numbers in the group.
func (f *fetcher) readStep(ctx context.Context, step *fetchStep, rows []uint64) error {
	f.wanted = mem.Sized(f.wanted, len(rows))
	for place, row := range rows {
		f.wanted[place] = row<<placeBits | uint64(place)
	}
	slices.Sort(f.wanted)
	step.order = mem.Sized(step.order, len(rows))
	for i, entry := range f.wanted {
		step.order[entry&(1<<placeBits-1)] = uint32(i)
		f.wanted[i] = entry >> placeBits
	}

	step.values.Reset().Reserve(len(rows), len(rows)*f.column.RowBytes())
	for left := f.wanted; len(left) > 0; {
		source := f.state.sourceOf(int64(left[0]))
		within, _ := slices.BinarySearch(left, uint64(f.state.starts[source+1]))
		if err := f.readSource(ctx, step.values, source, left[:within]); err != nil {
			return err
		}
		left = left[within:]
	}
	return nil
}

// readSource appends some rows of one source, which are in rising order. Those that are close share a read.
func (f *fetcher) readSource(ctx context.Context, values *array.Array, source int, rows []uint64) error {
	reader, err := f.read.OpenFragment(ctx, f.read.Fragment(f.state.Sources[source]), f.column)
	if err != nil {
		return err
	}
	defer reader.Close()
	mostGap := uint64(mostGapBytes / f.column.RowBytes())
	mostRows := uint64(f.pager.batchBytes() / f.column.RowBytes())
	for len(rows) > 0 {
		first := rows[0]
		f.picked = append(f.picked[:0], 0)
		for i := 1; i < len(rows) && rows[i]-rows[i-1]-1 <= mostGap && rows[i]-first < mostRows; i++ {
			f.picked = append(f.picked, uint32(rows[i]-first))
		}
		rows = rows[len(f.picked):]
		if err := f.readPicked(ctx, values, reader.Sources[0], int64(first)-f.state.starts[source]); err != nil {
			return err
		}
	}
	return nil
}

// readPicked takes the offset in the source from which picked counts.
func (f *fetcher) readPicked(ctx context.Context, values *array.Array, source lancefile.Source, first int64) error {
	rows := int(f.picked[len(f.picked)-1]) + 1
	if rows == len(f.picked) {
		return source.Read(ctx, values, first, rows)
	}
	if err := source.Read(ctx, f.stretch.Reset(), first, rows); err != nil {
		return err
	}
	values.AppendRows(f.stretch, f.picked)
	return nil
}

func (f *fetcher) writeStep(step fetchStep) error {
	page := f.pending[0]
	rowBytes := f.column.RowBytes()
	for order := step.order; len(order) > 0; {
		missing := max((f.fullPageBytes(page.Kind)-page.Size()+rowBytes-1)/rowBytes, 1)
		n := int(min(int64(missing), int64(len(order)), f.room()))
		page.AppendRows(step.values, order[:n])
		if err := f.advance(n); err != nil {
			return err
		}
		order = order[n:]
	}
	return nil
}
