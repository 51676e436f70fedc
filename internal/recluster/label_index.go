package recluster

import (
	"context"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/mem"
)

var partitionType = keystats.PartitionType

// sharedWindow is the window that a group's tasks in this process loaded last. Loading one reads all
// addresses of the index, so it is as large as memory allows, and the next tasks start from it.
type sharedWindow struct {
	mu     sync.Mutex
	latest keystats.PartitionWindow
	// orders is nil unless the job sorts.
	orders keystats.PartitionOrders
}

// partitionReader gives one task the partitions of its rows.
type partitionReader struct {
	*mapWriter
	// window is guarded by the mutex of the group's sharedWindow.
	window keystats.PartitionWindow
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
	mostRows := keystats.MostWindowRows(p.read, p.share.memory)
	starts := p.state.starts
	end := first + 1
	for end < len(p.state.Sources) && starts[end] < lastRow && starts[end+1]-starts[first] <= mostRows {
		end++
	}
	return end
}

// load reads the window of the sources from first up to end. The caller holds the mutex of the sharedWindow.
func (p *partitionReader) load(ctx context.Context, first, end int) (keystats.PartitionWindow, error) {
	shared := &p.state.partitions
	if p.state.sorted && shared.orders == nil {
		shared.orders = keystats.PartitionOrders{}
	}
	sources := roaring.BitmapOf(p.state.Sources[first:end]...)
	// The segments of one group have the same centroids.
	loader := keystats.PartitionLoader{
		Snapshot: p.read,
		Index:    p.Spec.ByIndex,
		Threads:  p.share.threads,
		Memory:   p.share.memory,
		Orders:   shared.orders,
		Extension: func(visit func(index.Input) error) error {
			return p.extension.Each(ctx, p.run, p.Spec.ByIndex, sources, visit)
		},
	}
	return loader.Load(ctx, p.state.sources[first:end])
}
