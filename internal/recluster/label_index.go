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
	*worker
	state    *groupState
	follower *reindex.Follower
	memory   mem.Budget

	mu sync.Mutex
	// loaded has, by fragment, each row's partition plus one, or 0 if the index does not have the row.
	loaded map[uint32][]uint32
}

func (w *worker) partitionKeys(ctx context.Context, state *groupState, share share) (keyReader, func(), error) {
	follower, err := reindex.Follow(ctx, w.read, reindex.Resources{Threads: share.threads, Memory: share.memory.For(mem.LabelTranslation)})
	if err != nil {
		return keyReader{}, nil, err
	}
	all := &partitions{worker: w, state: state, follower: follower, memory: share.memory.For(mem.LabelPartitions)}
	return keyReader{[]*array.Type{partitionType}, func(ctx context.Context, p piece, visit func(keyrange.Keys, int64)) error {
		rows, err := all.of(ctx, p.source)
		if err == nil {
			visit(keyrange.Keys{{Type: partitionType, Len: int(p.end - p.first), Data: mem.Bytes(rows[p.first:p.end])}}, p.first)
		}
		return err
	}}, func() { _ = follower.Close() }, nil
}

func (p *partitions) of(ctx context.Context, source int) ([]uint32, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if rows, ok := p.loaded[p.state.Sources[source]]; ok {
		return rows, nil
	}
	end := source + 1
	for end < len(p.state.Sources) && p.memory.Fits(4*(p.state.starts[end+1]-p.state.starts[source])) {
		end++
	}
	p.loaded = map[uint32][]uint32{}
	for _, s := range p.state.move.Sources[source:end] {
		p.loaded[s.ID] = make([]uint32, s.Rows)
	}
	indexes, err := p.read.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	for i, served := range indexes.Coverage.Derive() {
		if segment := indexes.Segments[i]; err == nil && segment.Index == p.Spec.ByIndex && served != nil && served.Contains(p.state.Sources[0]) {
			err = p.load(ctx, i, p.state.Sources[source:end])
		}
	}
	return p.loaded[p.state.Sources[source]], errs.At(err, "index %q", p.Spec.ByIndex)
}

func (p *partitions) load(ctx context.Context, position int, fragments []uint32) error {
	input, _, err := p.follower.Open(ctx, position, fragments)
	if err != nil {
		return err
	}
	var waiting []uint64
	var numbers []uint32
	flush := func() error {
		err := input.Translate(ctx, waiting)
		for i, address := range waiting {
			if id, offset := sweep.Split(address); int(offset) < len(p.loaded[id]) {
				p.loaded[id][offset] = numbers[i]
			}
		}
		waiting, numbers = waiting[:0], numbers[:0]
		return err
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
