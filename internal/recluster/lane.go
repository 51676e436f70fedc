package recluster

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// copyRows writes the pages of the task's destinations, of which those without rows are nil.
// It returns the checksum of each column as it was read from the sources.
func (t *writeTask) copyRows(ctx context.Context, destinations []*destination, filled int) ([]uint64, error) {
	if t.state.sorted {
		return t.copySorted(ctx, destinations)
	}
	lanes, pageBytes, err := t.lanesOf(ctx, t.state, filled, t.share.threads, t.share.memory.For(mem.Pages))
	if err != nil {
		return nil, err
	}
	source := t.rowSource(ctx)
	return t.eachLane(ctx, lanes, func(columns []int, checksums [][]uint64) error {
		l := &lane{pager: t.state.newPager(columns, pageBytes), destinations: destinations}
		l.firstLabel = t.state.labelsOf(t.part).first
		return l.copy(ctx, source, checksums, func(rows int) { t.progress.copiedRows(t.state, rows, len(columns)) })
	})
}

// eachLane runs lanes side by side, and returns the checksums that they have added up for each column.
func (t *writeTask) eachLane(
	ctx context.Context, lanes [][]int, copyLane func(columns []int, checksums [][]uint64) error,
) ([]uint64, error) {
	all := make([]uint64, len(t.state.columns))
	err := parallel.Do(ctx, t.share.threads, len(lanes), func(_, i int) error {
		checksums := make([][]uint64, len(lanes[i]))
		for k, c := range lanes[i] {
			checksums[k] = all[c : c+1]
		}
		return copyLane(lanes[i], checksums)
	})
	return all, err
}

// rowSource reads the spills, or without any the stretches of the sources that have the task's rows.
func (t *writeTask) rowSource(ctx context.Context) rowSource {
	if t.state.Scatters > 0 {
		return t.fromSpills(t.state, labelRange{t.part, t.part + 1})
	}
	labels := t.state.labelsOf(t.part)
	parts := slices.DeleteFunc(slices.Clone(t.parts), func(part mapPart) bool {
		return slices.Max(part.totals[labels.first:labels.end]) == 0
	})
	return t.fromSources(t.state, parts, labels, t.feed, func(part mapPart, m *openMap) (span, error) {
		from, to, err := table.RowsOfLabels(ctx, m.Map, labels.first, labels.end)
		return span{part.rows.from + from, part.rows.from + to}, err
	})
}

// pageRoom returns how many columns a lane may have, and the size that memory then allows their pages.
func (s *groupState) pageRoom(destinations int, lane mem.Budget) (columns, pageBytes int) {
	// A buffer takes up to twice its page, and a lane needs as much again for reading and encoding.
	const pagesOfLane, leastPageBytes = 4, 16 << 10
	good := int64(s.goodPageBytes())
	if s.sorted {
		// With one destination, what the lane needs once must not count for each column. Few lanes are quicker.
		columns = min(int(max((lane.Count(good)-pagesOfLane)/2, 1)), len(s.columns))
		return columns, int(max(lane.Count(int64(2*columns+pagesOfLane)), leastPageBytes))
	}
	pages := max(lane.Count(int64(2*destinations+pagesOfLane)), 1)
	columns = min(int(max(pages/good, 1)), len(s.columns))
	return columns, int(max(pages/int64(columns), leastPageBytes))
}

// lanesOf splits the columns into lanes, each of which makes a pass of its own over
// the rows. There are enough for the cores, and for pages of a good size.
func (w *worker) lanesOf(
	ctx context.Context, state *groupState, destinations, threads int, memory mem.Budget,
) (lanes [][]int, pageBytes int, err error) {
	var alone [][]int
	var columns []int
	for c := range state.columns {
		if w.fetches(state, c) {
			alone = append(alone, []int{c})
		} else {
			columns = append(columns, c)
		}
	}
	perLane, pageBytes := state.pageRoom(destinations, memory.Split(threads))
	count := max(min(threads, len(columns)), (len(columns)+perLane-1)/perLane)
	if state.sorted && state.Scatters > 0 {
		// A column of a bucket is short, and a store reads through short gaps. So a lane takes neighbours.
		return slices.Collect(slices.Chunk(columns, (len(columns)+count-1)/count)), pageBytes, nil
	}
	costs, err := w.columnCosts(ctx, state)
	if err != nil {
		return nil, 0, err
	}
	return append(alone, balance(columns, costs, count, perLane)...), pageBytes, nil
}

// columnCosts says how long a row of each column takes to move, judging by the first source.
func (w *worker) columnCosts(ctx context.Context, state *groupState) ([]float64, error) {
	reader, err := w.read.OpenFragment(ctx, w.read.Fragment(state.Sources[0]), state.columns...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	costs := make([]float64, len(state.columns))
	for c, t := range state.columns {
		costs[c] = 8 + (1<<20)/float64(reader.Sources[c].RowsWithin(0, 1<<20))
		// Strings and nested values take longer than their size says.
		if t.Kind != array.Fixed && t.Kind != array.FixedList {
			costs[c] *= 4
		}
	}
	return costs, nil
}

// balance deals columns out to that many lanes, the dearest first.
func balance(columns []int, costs []float64, count, perLane int) [][]int {
	lanes := make([][]int, count)
	loads := make([]float64, count)
	slices.SortStableFunc(columns, func(a, b int) int { return cmp.Compare(costs[b], costs[a]) })
	for _, c := range columns {
		lightest := slices.Index(loads, slices.Min(loads))
		lanes[lightest] = append(lanes[lightest], c)
		loads[lightest] += costs[c]
		if len(lanes[lightest]) == perLane {
			loads[lightest] = math.Inf(1)
		}
	}
	return lanes
}

// lane moves some columns to their destinations.
type lane struct {
	pager
	destinations []*destination
	firstLabel   int

	sorter sorter
	// pending has, for each destination and column, the rows of its next page.
	pending [][]*array.Array
}

func (l *lane) copy(ctx context.Context, source rowSource, checksums [][]uint64, progress func(rows int)) error {
	l.pending = make([][]*array.Array, len(l.destinations))
	for i, d := range l.destinations {
		if d == nil {
			continue
		}
		for _, c := range l.columns {
			l.pending[i] = append(l.pending[i], array.New(d.file.Columns[c]))
		}
	}
	err := source(ctx, l.columns, l.batchBytes(), checksums, func(b *batch) error {
		for from := 0; from < len(b.addresses); {
			to := l.endOfStep(b.columns, from)
			if err := l.distribute(b, from, to); err != nil {
				return err
			}
			progress(int(l.sorter.starts[len(l.destinations)]))
			from = to
		}
		return nil
	})
	if err != nil {
		return err
	}
	for i, pending := range l.pending {
		for k := range pending {
			if err := l.writePage(l.destinations[i], k, pending[k]); err != nil {
				return err
			}
		}
	}
	return nil
}

// distribute adds some rows of a batch to the pages of their destinations, and writes those that are full.
func (l *lane) distribute(b *batch, from, to int) error {
	l.sorter.sort(b.addresses[from:to], l.firstLabel, 1, len(l.destinations))
	if from > 0 {
		for i := range l.sorter.rows {
			l.sorter.rows[i] += uint32(from)
		}
	}
	for k, column := range b.columns {
		for i, pending := range l.pending {
			rows := l.sorter.of(i)
			if len(rows) == 0 {
				continue
			}
			if pending == nil {
				return errs.Corrupt("a row has the label %d, which the row map does not", l.firstLabel+i)
			}
			pending[k].AppendRows(column, rows)
			if !l.fills(pending[k]) {
				continue
			}
			if err := l.writePage(l.destinations[i], k, pending[k]); err != nil {
				return err
			}
		}
	}
	return nil
}
