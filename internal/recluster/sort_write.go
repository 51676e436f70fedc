package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/sorting"
	"github.com/rowremap/remap/sweep"
)

// copySorted is copyRows for a sort, whose rows arrive in another order than they are written in.
func (t *writeTask) copySorted(ctx context.Context, destinations []*destination) ([]uint64, error) {
	memory := t.state.sortedCopyMemory(t.share.memory)
	source := t.fromPermutation()
	if t.state.Scatters > 0 {
		spills, err := t.rankSpills(ctx)
		if err != nil {
			return nil, err
		}
		defer spills.ranks.Close()
		memory.Take(spills.ranks.HeldBytes())
		source = spills.read
	}
	// Ranking is over, and at the end so is placing.
	held := min(rankedRowBytes*t.state.rowsPerWriteTask(), memory.Bytes())
	mem.Collect(held)
	defer mem.Collect(held)
	lanes, pageBytes, err := t.lanesOf(ctx, t.state, 1, t.share.threads, memory.For(mem.SortedPages))
	if err != nil {
		return nil, err
	}
	placing := memory.For(mem.PlacedRows).Split(min(t.share.threads, len(lanes)))
	return t.eachLane(ctx, lanes, func(columns []int, checksums [][]uint64) error {
		l := &sortedLane{
			writeTask: t, pager: t.state.newPager(columns, pageBytes), destinations: destinations,
			positions: t.state.positionsOf(t.part), pending: array.NewAll(t.state.typesOf(columns)),
		}
		return l.copy(ctx, source, checksums, placing)
	})
}

// positionsOf returns those of a write task's rows, among the rows of all destinations.
func (g Group) positionsOf(part int) span {
	labels := g.labelsOf(part)
	return span{g.rowsBefore(labels.first), g.rowsBefore(labels.end)}
}

// sortedCopyMemory is what a write task has for its ranks, the rows that wait for their turn, and its pages.
func (s *groupState) sortedCopyMemory(task mem.Budget) mem.Budget {
	if lancefile.NarrowDictionaries(s.columns) > 0 {
		return task.For(mem.Pages)
	}
	return task.For(mem.Pages) + task.For(mem.DictionaryKeys)
}

// fromPermutation reads all sources of a small sort.
func (t *writeTask) fromPermutation() rowSource {
	all := func(part mapPart, _ *openMap) (span, error) { return part.rows, nil }
	return t.fromSources(t.state, t.parts, t.state.labelsOf(t.part), t.feed, all)
}

// sortedLane moves some columns to their destinations, which it fills one after the other.
type sortedLane struct {
	*writeTask
	pager
	// destinations are those that are not full, and filled the rows that the first of them has.
	destinations []*destination
	filled       int64
	// positions are those of the rows that have yet to reach a page.
	positions span
	// pending has, for each column, the rows of its next page.
	pending []*array.Array
}

func (l *sortedLane) copy(ctx context.Context, source rowSource, checksums [][]uint64, memory mem.Budget) error {
	if !l.fetches(l.state, l.columns[0]) {
		return l.place(ctx, source, checksums, memory)
	}
	if err := l.fetch(ctx, source, checksums, memory); err != nil {
		return err
	}
	if l.positions.count() == 0 {
		return nil
	}
	// The checksum has all rows already.
	return l.place(ctx, source, newChecksums(len(l.columns)), memory)
}

// place scans the sources, and writes the rows that are left once all have come.
func (l *sortedLane) place(ctx context.Context, source rowSource, checksums [][]uint64, memory mem.Budget) error {
	placer := l.newPlacer(l.state.typesOf(l.columns), memory)
	defer placer.Close()
	var positions []uint64
	err := source(ctx, l.columns, l.pager.batchBytes(), checksums, func(b *batch) error {
		positions = l.positionsOf(b, positions)
		return placer.Add(ctx, b.columns, positions)
	})
	if err != nil {
		return err
	}
	return placer.Finish(ctx, l.write)
}

// newPlacer returns one for the rows that are left.
func (l *sortedLane) newPlacer(types []*array.Type, memory mem.Budget) *sorting.Placer {
	placer := sorting.NewPlacer(types, l.positions.count(), memory)
	placer.ScratchDir = l.scratchDir()
	return placer
}

// positionsOf counts from the first row that is left. The position of a row that is deleted or written
// comes out beyond all others, so a placer passes over it.
func (l *sortedLane) positionsOf(b *batch, buffer []uint64) []uint64 {
	positions := mem.Sized(buffer, len(b.addresses))
	first, each := uint64(l.positions.from), uint64(l.state.DestinationRows)
	for i, address := range b.addresses {
		label, offset := sweep.Split(address)
		positions[i] = uint64(label)*each + uint64(offset) - first
	}
	return positions
}

// write takes the next rows in order.
func (l *sortedLane) write(columns []*array.Array) error {
	for from := 0; from < columns[0].Len; {
		to := int(min(int64(l.endOfStep(columns, from)), int64(from)+l.room()))
		for k, page := range l.pending {
			l.reserve(page, columns[k])
			page.AppendRange(columns[k], from, to)
		}
		if err := l.advance(to - from); err != nil {
			return err
		}
		from = to
	}
	return nil
}

// reserve sizes a column's first page by its first batch. Growing it step by step would touch twice the memory.
func (l *sortedLane) reserve(page, batch *array.Array) {
	if !page.IsScalar() || page.Len > 0 || cap(page.Data) > 0 {
		return
	}
	// A page is written only after the batch that fills it.
	toFillPage := l.fullPageBytes(page.Kind)/max(batch.Size(), 1) + 1
	toFillDestination := int(l.room())/batch.Len + 1
	if batches := min(toFillPage, toFillDestination); batches > 1 {
		page.Reserve(batches*batch.Len, batches*len(batch.Data))
	}
}

// room is the rows that the current destination lacks.
func (l *sortedLane) room() int64 { return l.destinations[0].rows - l.filled }

// advance follows the adding of that many rows to the pages. It writes those that are full or end a destination.
func (l *sortedLane) advance(rows int) error {
	l.filled += int64(rows)
	l.positions.from += int64(rows)
	for k, page := range l.pending {
		if l.room() > 0 && !l.fills(page) {
			continue
		}
		if err := l.writePage(l.destinations[0], k, page); err != nil {
			return err
		}
	}
	if l.room() == 0 {
		l.destinations = l.destinations[1:]
		l.filled = 0
	}
	l.progress.copiedRows(l.state, rows, len(l.columns))
	return nil
}
