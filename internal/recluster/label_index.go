package recluster

import (
	"context"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

var partitionType = array.Of("uint32")

// partitionWindow has the IVF partitions of some consecutive sources' rows: by fragment, each row's
// partition plus one, or 0 if the index does not have the row. It never changes once it is loaded.
// For a sort, partitions are numbered anew so that those near each other in space are near each other.
type partitionWindow map[uint32][]uint32

// sharedWindow is the window that a group's tasks in this process loaded last. Loading one reads all
// addresses of the index, so it is as large as memory allows, and the next tasks start from it.
type sharedWindow struct {
	mu     sync.Mutex
	latest partitionWindow
	// orders has, by the position of a segment, the new number of each partition.
	orders map[int][]uint32
}

// partitionReader gives one task the partitions of its rows.
type partitionReader struct {
	*mapWriter
	// window is guarded by the mutex of the group's sharedWindow.
	window partitionWindow
}

func (m *mapWriter) partitionKeys() keyReader {
	reader := &partitionReader{mapWriter: m}
	read := func(ctx context.Context, p piece, visit func(keyrange.Keys, int64) error) error {
		numbers, err := reader.keys(ctx, p)
		if err != nil {
			return err
		}
		return visit(keyrange.Keys{numbers}, p.first)
	}
	release := func() {
		if m.state.MapParts == 0 {
			m.state.partitions.latest = nil // no other task needs it
		}
	}
	return keyReader{types: []*array.Type{partitionType}, read: read, close: release}
}

// keys returns the partitions of some rows, as a column that must not be changed.
func (p *partitionReader) keys(ctx context.Context, rows piece) (*array.Array, error) {
	numbers, err := p.of(ctx, rows.source)
	if err != nil {
		return nil, errs.At(err, "index %q", p.Spec.ByIndex)
	}
	numbers = numbers[rows.first:rows.end]
	return &array.Array{Type: partitionType, Len: len(numbers), Data: mem.Bytes(numbers)}, nil
}

// of returns the partitions of a source's rows.
func (p *partitionReader) of(ctx context.Context, source int) ([]uint32, error) {
	shared := &p.state.partitions
	shared.mu.Lock()
	defer shared.mu.Unlock()
	id := p.state.Sources[source]
	if numbers, found := p.window[id]; found {
		return numbers, nil
	}
	if _, found := shared.latest[id]; !found {
		// The old ones go first, to make room.
		p.window, shared.latest = nil, nil
		loaded, err := p.load(ctx, source, p.endOfWindow(source))
		if err != nil {
			return nil, err
		}
		shared.latest = loaded
	}
	p.window = shared.latest
	return p.window[id], nil
}

// endOfWindow goes as far as memory allows, and as this process has tasks.
func (p *partitionReader) endOfWindow(first int) int {
	lastRow := p.rows.to
	for _, task := range p.run.Pending {
		if task.Group == p.state.position && (task.Op == opSample || task.Op == opScatter) && p.state.MapParts > 0 {
			lastRow = max(lastRow, p.state.partRows(task.Part).to)
		}
	}
	const bytesPerRow = 4
	mostRows := p.share.memory.For(mem.LabelPartitions).Count(bytesPerRow)
	if p.read.StableRowIDs() {
		mostRows = min(mostRows, p.share.memory.For(mem.LabelTranslation).Count(reindex.IDRunBytes))
	}
	starts := p.state.starts
	end := first + 1
	for end < len(p.state.Sources) && starts[end] < lastRow && starts[end+1]-starts[first] <= mostRows {
		end++
	}
	return end
}

// load reads the window of the sources from first up to end.
func (p *partitionReader) load(ctx context.Context, first, end int) (partitionWindow, error) {
	resources := reindex.Resources{Threads: p.share.threads, Memory: p.share.memory.For(mem.LabelTranslation)}
	follower, err := reindex.Follow(ctx, p.read, resources)
	if err != nil {
		return nil, err
	}
	defer follower.Close()
	indexes, err := p.read.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	window := partitionWindow{}
	for _, source := range p.state.sources[first:end] {
		window[source.ID] = make([]uint32, source.Rows)
	}
	sources := roaring.BitmapOf(p.state.Sources[first:end]...)
	// Those of one group have the same centroids.
	for position, served := range indexes.Coverage.Derive() {
		if indexes.Segments[position].Index != p.Spec.ByIndex || served == nil || !served.Intersects(sources) {
			continue
		}
		fragments := roaring.And(served, sources).ToArray()
		input, _, err := follower.Open(ctx, position, fragments)
		if err != nil {
			return nil, err
		}
		if err := p.readSegment(ctx, window, input, position, follower.Batch()); err != nil {
			return nil, err
		}
	}
	const positionOfExtension = -1
	return window, p.extension.Each(ctx, p.run, p.Spec.ByIndex, sources, func(input index.Input) error {
		return p.readSegment(ctx, window, input, positionOfExtension, follower.Batch())
	})
}

// orderOf returns nil unless the job sorts. The caller holds the mutex of the sharedWindow.
func (p *partitionReader) orderOf(ctx context.Context, position int, segment *index.Segment) ([]uint32, error) {
	shared := &p.state.partitions
	if order, found := shared.orders[position]; found || !p.state.sorted {
		return order, nil
	}
	order, err := index.PartitionOrder(ctx, segment)
	if err != nil {
		return nil, err
	}
	if shared.orders == nil {
		shared.orders = map[int][]uint32{}
	}
	shared.orders[position] = order
	return order, nil
}

// readSegment notes the partition of each of a segment's rows in the window. It translates that many at a time.
func (p *partitionReader) readSegment(
	ctx context.Context, w partitionWindow, input index.Input, position, batch int,
) error {
	order, err := p.orderOf(ctx, position, input.Segment)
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
