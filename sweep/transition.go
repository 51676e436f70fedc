package sweep

import (
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/rowmap"
)

// Fragment is a destination and its number of rows.
type Fragment struct {
	ID, Rows uint32
}

// Transition is one rewrite. It never changes.
//
// Its rows are the physical rows of its sources laid end to end, in blocks.
type Transition struct {
	sources      []rowmap.Source
	rowsOf       map[uint32]uint32 // by source id
	destinations []Fragment
	addresses    []uint64 // of each destination's first row
	shape        counts.Shape

	labels *rowmap.Reader // nil for a compaction
	// For a compaction, the running totals before each source and each destination.
	physicalBefore, liveBefore, movedBefore []uint64
}

// newTransition keeps destinations.
func newTransition(sources []rowmap.Source, destinations []Fragment) (*Transition, error) {
	rows, err := rowmap.CheckSources(sources)
	if err != nil {
		return nil, errs.At(err, "sources")
	}
	t := &Transition{
		sources:      append([]rowmap.Source(nil), sources...),
		rowsOf:       make(map[uint32]uint32, len(sources)),
		destinations: destinations,
		addresses:    make([]uint64, len(destinations)),
		shape:        counts.Shape{Rows: rows, BlockRows: counts.DefaultBlockRows},
	}
	for _, source := range sources {
		t.rowsOf[source.ID] = source.Rows
	}
	rising, last := true, int64(-1)
	for i, destination := range destinations {
		t.addresses[i] = Address(destination.ID, 0)
		rising, last = rising && int64(destination.ID) > last, int64(destination.ID)
	}
	if rising && last <= rowmap.MaxFragmentID {
		return t, nil
	}
	asSources := make([]rowmap.Source, len(destinations))
	for i, destination := range destinations {
		asSources[i].ID = destination.ID
	}
	_, err = rowmap.CheckSources(asSources)
	return t, errs.At(err, "destinations")
}

// Partition is the transition that a row map records. The destination ids are in
// label order. With nil sources it takes those that the map notes.
func Partition(labels *rowmap.Reader, sources []rowmap.Source, destinationIDs []uint32) (*Transition, error) {
	if sources == nil {
		sources = labels.Sources()
	}
	shape, totals := labels.Shape(), labels.Totals()
	if len(destinationIDs) != shape.Destinations {
		return nil, errs.Invalid("%s has %d destinations, but %d ids were given", labels.Name(), shape.Destinations, len(destinationIDs))
	}
	destinations := make([]Fragment, len(totals))
	for label, rows := range totals {
		destinations[label] = Fragment{ID: destinationIDs[label], Rows: rows}
	}
	t, err := newTransition(sources, destinations)
	if err != nil {
		return nil, err
	}
	if t.shape.Rows != shape.Rows {
		return nil, errs.Invalid("%s has %d rows, but its sources have %d", labels.Name(), shape.Rows, t.shape.Rows)
	}
	t.labels, t.shape = labels, shape
	return t, nil
}

// Compaction is the transition that lays the live rows of the sources end to end
// and cuts them into the destinations. The bitmaps must not change afterwards.
func Compaction(sources []rowmap.Source, destinations []Fragment) (*Transition, error) {
	t, err := newTransition(sources, slices.Clone(destinations))
	if err != nil {
		return nil, err
	}
	t.physicalBefore, t.liveBefore, t.movedBefore = []uint64{0}, []uint64{0}, []uint64{0}
	for i, source := range sources {
		t.physicalBefore = append(t.physicalBefore, t.physicalBefore[i]+uint64(source.Rows))
		t.liveBefore = append(t.liveBefore, t.liveBefore[i]+uint64(source.LiveRows()))
	}
	for i, destination := range destinations {
		t.movedBefore = append(t.movedBefore, t.movedBefore[i]+uint64(destination.Rows))
	}
	if live, moved := t.liveBefore[len(sources)], t.movedBefore[len(destinations)]; live != moved {
		return nil, errs.Invalid("the sources have %d live rows, but the destinations have %d", live, moved)
	}
	return t, nil
}

// number fills dst, which is as long as the block, with starts[destination] plus
// each row's offset there, or all ones for a deleted row.
func number[T uint32 | uint64](ctx context.Context, t *Transition, block int, dst, starts []T, w *worker, numberer *rowmap.Numberer[T]) error {
	if t.labels == nil {
		first, _ := t.shape.Block(block)
		numberCompacted(t, first, dst, starts)
		return nil
	}
	return numberer.Number(ctx, t.labels, block, &w.labels, dst, starts)
}

// holder returns the last i with before[i] <= n, which passes over empty fragments.
func holder(before []uint64, n uint64) int {
	return sort.Search(len(before), func(i int) bool { return before[i] > n }) - 1
}

// compacted returns a row's source and offset, and the live rows before it.
func (t *Transition) compacted(row uint64) (source rowmap.Source, offset uint32, position uint64) {
	i := holder(t.physicalBefore, row)
	source, offset = t.sources[i], uint32(row-t.physicalBefore[i])
	position = t.liveBefore[i] + uint64(offset)
	if source.Deleted != nil && offset > 0 {
		position -= source.Deleted.Rank(offset - 1)
	}
	return source, offset, position
}

func (t *Transition) lookupCompacted(row uint64) uint64 {
	source, offset, position := t.compacted(row)
	if source.Deleted != nil && source.Deleted.Contains(offset) {
		return Deleted
	}
	destination := holder(t.movedBefore, position)
	return t.addresses[destination] + position - t.movedBefore[destination]
}

func numberCompacted[T uint32 | uint64](t *Transition, first uint64, dst, starts []T) {
	// Deleted rows are marked first, so that numbering the rest needs no branch.
	clear(dst)
	_, _, position := t.compacted(first)
	for done := 0; done < len(dst); {
		source, offset, _ := t.compacted(first + uint64(done))
		part := dst[done:min(len(dst), done+int(source.Rows-offset))]
		done += len(part)
		if source.Deleted == nil {
			continue
		}
		deleted := source.Deleted.Iterator()
		for deleted.AdvanceIfNeeded(offset); deleted.HasNext(); {
			at := deleted.Next() - offset
			if uint(at) >= uint(len(part)) {
				break
			}
			part[at] = ^T(0)
		}
	}
	for i := 0; i < len(dst) && position < t.movedBefore[len(t.destinations)]; {
		destination := holder(t.movedBefore, position)
		next := starts[destination] + T(position-t.movedBefore[destination])
		position = t.movedBefore[destination+1]
		for end := starts[destination] + T(t.destinations[destination].Rows); i < len(dst) && next != end; i++ {
			mark := dst[i]
			dst[i] = next | mark
			next += mark + 1
		}
	}
}

// rank translates row i of a decoded block by counting from the nearer end.
func (t *Transition) rank(block int, labels *rowmap.Block, i int) uint64 {
	if labels.Deleted(i) {
		return Deleted
	}
	return t.addresses[labels.Labels[i]] + uint64((*mapfile.Block)(labels).Offset(i))
}
