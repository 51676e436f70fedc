package sweep

import (
	"context"
	"sync/atomic"

	"github.com/rowremap/remap/rowmap"
)

// blockCache keeps decoded blocks for point lookups, each in the slot that its
// number gives. Entries never change, so readers need no lock.
type blockCache []atomic.Pointer[cachedBlock]

// newBlockCache has a slot for each block if memory could fill them all.
func newBlockCache(blocks, blockRows int, memory int64) blockCache {
	const most = 1 << 16
	return make(blockCache, max(1, min(int64(blocks), memory/int64(cachedRowSize*blockRows), most)))
}

// cachedRowSize counts a label, and at most a null mark.
const cachedRowSize = 3

type cachedBlock struct {
	block  int // of the stage
	labels *rowmap.Block
}

func (c blockCache) slot(block int) *atomic.Pointer[cachedBlock] { return &c[block%len(c)] }

func (c blockCache) get(block int) *rowmap.Block {
	if entry := c.slot(block).Load(); entry != nil && entry.block == block {
		return entry.labels
	}
	return nil
}

func (e *cachedBlock) size() int64 {
	if e == nil {
		return 0
	}
	return cachedRowSize * int64(len(e.labels.Labels))
}

func (s *stage) cachedBlock(ctx context.Context, p *part, block int) (*rowmap.Block, error) {
	if labels := s.cache.get(p.firstBlock + block); labels != nil {
		return labels, nil
	}
	w := takeWorker()
	defer idle.Put(w)
	if err := p.labels.ReadBlock(ctx, block, &w.labels); err != nil {
		return nil, err
	}
	entry := &cachedBlock{p.firstBlock + block, w.labels.Clone()}
	slot := s.cache.slot(entry.block)
	s.spare.Add(slot.Swap(nil).size())
	if s.reserve(entry.size()) {
		s.spare.Add(slot.Swap(entry).size())
	}
	return entry.labels, nil
}
