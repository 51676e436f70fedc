package recluster

import (
	"context"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/recluster/keyrange"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

var partitionType = array.Of("uint32")

// partitions knows the IVF partition of each row, for as many sources at a time as memory allows.
type partitions struct {
	*mapWriter
	follower *reindex.Follower
	// lastSource is the last that has rows of the task.
	lastSource int

	mu sync.Mutex
	// loaded has, by fragment, each row's partition plus one, or 0 if the index does not have the row.
	loaded map[uint32][]uint32
}

func (m *mapWriter) partitionKeys(ctx context.Context) (keyReader, error) {
	resources := reindex.Resources{Threads: m.share.threads, Memory: m.share.memory.For(mem.LabelTranslation)}
	follower, err := reindex.Follow(ctx, m.read, resources)
	if err != nil {
		return keyReader{}, err
	}
	all := &partitions{mapWriter: m, follower: follower}
	for source := range m.deleted {
		all.lastSource = max(all.lastSource, source)
	}
	read := func(ctx context.Context, p piece, visit func(keyrange.Keys, int64)) error {
		numbers, err := all.of(ctx, p.source)
		if err != nil {
			return errs.At(err, "index %q", m.Spec.ByIndex)
		}
		numbers = numbers[p.first:p.end]
		visit(keyrange.Keys{{Type: partitionType, Len: len(numbers), Data: mem.Bytes(numbers)}}, p.first)
		return nil
	}
	return keyReader{types: []*array.Type{partitionType}, read: read, close: func() { _ = follower.Close() }}, nil
}

// of returns the partitions of a source's rows, and loads those of the next sources with them.
func (p *partitions) of(ctx context.Context, source int) ([]uint32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	id := p.state.Sources[source]
	if numbers, found := p.loaded[id]; found {
		return numbers, nil
	}
	const bytesPerRow = 4
	mostRows := p.share.memory.For(mem.LabelPartitions).Count(bytesPerRow)
	end := source + 1
	for end <= p.lastSource && p.state.starts[end+1]-p.state.starts[source] <= mostRows {
		end++
	}
	p.loaded = nil
	loading := map[uint32][]uint32{}
	for _, s := range p.state.sources[source:end] {
		loading[s.ID] = make([]uint32, s.Rows)
	}
	indexes, err := p.read.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	for position, served := range indexes.Coverage.Derive() {
		if indexes.Segments[position].Index != p.Spec.ByIndex || served == nil || !served.Contains(id) {
			continue
		}
		if err := p.readSegment(ctx, position, p.state.Sources[source:end], loading); err != nil {
			return nil, err
		}
	}
	p.loaded = loading
	return loading[id], nil
}

// readSegment notes the partition of each row of some fragments.
func (p *partitions) readSegment(
	ctx context.Context, position int, fragments []uint32, into map[uint32][]uint32,
) error {
	input, _, err := p.follower.Open(ctx, position, fragments)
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
			if rows := into[id]; int(offset) < len(rows) {
				rows[offset] = numbers[i]
			}
		}
		waiting = waiting[:0]
		numbers = numbers[:0]
		return nil
	}
	err = index.Partitions(ctx, input.Segment, func(partition int, addresses []uint64) error {
		waiting = append(waiting, addresses...)
		for range addresses {
			numbers = append(numbers, uint32(partition+1))
		}
		if len(waiting) < p.follower.Batch() {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}
