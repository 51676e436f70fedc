package keystats

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

// PartitionWindow has the IVF partitions of some fragments' rows: by fragment, each row's partition plus one,
// or 0 if the index does not have the row. It never changes once it is loaded.
type PartitionWindow map[uint32][]uint32

// MostWindowRows is how many rows one window may have.
func MostWindowRows(s *table.Snapshot, memory mem.Budget) int64 {
	const bytesPerRow = 4
	most := memory.For(mem.LabelPartitions).Count(bytesPerRow)
	if s.StableRowIDs() {
		most = min(most, memory.For(mem.LabelTranslation).Count(reindex.IDRunBytes))
	}
	return most
}

// PartitionOrders has, by the position of a segment, the number that a sort gives each partition,
// so that those near each other in space are near each other.
type PartitionOrders map[int][]uint32

// of fills in an order when it is first needed. A nil map has none.
func (o PartitionOrders) of(ctx context.Context, position int, segment *index.Segment) ([]uint32, error) {
	if order, found := o[position]; found || o == nil {
		return order, nil
	}
	order, err := index.PartitionOrder(ctx, segment)
	if err != nil {
		return nil, err
	}
	o[position] = order
	return order, nil
}

// PartitionLoader reads the partitions of rows from a vector index.
type PartitionLoader struct {
	Snapshot *table.Snapshot
	Index    string
	Threads  int
	Memory   mem.Budget
	// Orders is filled in by Load. If it is nil, partitions keep the numbers that the index has for them.
	Orders PartitionOrders
	// Extension, unless nil, hands visit the segments that the table does not have yet, all with the same centroids.
	Extension func(visit func(index.Input) error) error
}

// Load reads all addresses of each segment that covers any of the fragments.
func (l PartitionLoader) Load(ctx context.Context, fragments []table.RowCount) (PartitionWindow, error) {
	resources := reindex.Resources{Threads: l.Threads, Memory: l.Memory.For(mem.LabelTranslation)}
	follower, err := reindex.Follow(ctx, l.Snapshot, resources)
	if err != nil {
		return nil, err
	}
	defer follower.Close()
	indexes, err := l.Snapshot.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	window := PartitionWindow{}
	wanted := roaring.New()
	for _, fragment := range fragments {
		wanted.Add(fragment.ID)
		window[fragment.ID] = make([]uint32, fragment.Rows)
	}
	for position, served := range indexes.Coverage.Derive() {
		if indexes.Segments[position].Index != l.Index || served == nil || !served.Intersects(wanted) {
			continue
		}
		input, _, err := follower.Open(ctx, position, roaring.And(served, wanted).ToArray())
		if err != nil {
			return nil, err
		}
		if err := l.readSegment(ctx, window, input, position, follower.Batch()); err != nil {
			return nil, err
		}
	}
	if l.Extension == nil {
		return window, nil
	}
	const positionOfExtension = -1
	return window, l.Extension(func(input index.Input) error {
		return l.readSegment(ctx, window, input, positionOfExtension, follower.Batch())
	})
}

// readSegment notes the partition of each of a segment's rows in the window. It translates that many at a time.
func (l PartitionLoader) readSegment(
	ctx context.Context, w PartitionWindow, input index.Input, position, batch int,
) error {
	order, err := l.Orders.of(ctx, position, input.Segment)
	if err != nil {
		return err
	}
	var waiting []uint64
	var numbers []uint32
	flush := func() error {
		if err := input.Translate(ctx, waiting); err != nil {
			return err
		}
		for i, address := range waiting {
			id, offset := sweep.Split(address)
			if rows := w[id]; int(offset) < len(rows) {
				rows[offset] = numbers[i]
			}
		}
		waiting = waiting[:0]
		numbers = numbers[:0]
		return nil
	}
	err = index.Partitions(ctx, input.Segment, func(partition int, addresses []uint64) error {
		if order != nil {
			partition = int(order[partition])
		}
		waiting = append(waiting, addresses...)
		for range addresses {
			numbers = append(numbers, uint32(partition+1))
		}
		if len(waiting) < batch {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
