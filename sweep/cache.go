package sweep

import (
	"context"
	"sync/atomic"

	"github.com/rowremap/remap/rowmap"
)

// blockCache keeps decoded blocks for point lookups, each in the slot that its
// number gives. Entries never change, so readers need no lock.
type blockCache [256]atomic.Pointer[cachedBlock]

type cachedBlock struct {
	block  int // of the stage
	labels *rowmap.Block
}

func (c *blockCache) slot(block int) *atomic.Pointer[cachedBlock] { return &c[block%len(c)] }

func (c *blockCache) get(block int) *rowmap.Block {
	if entry := c.slot(block).Load(); entry != nil && entry.block == block {
		return entry.labels
	}
	return nil
}

func (e *cachedBlock) size() int64 {
	if e == nil {
		return 0
	}
	return 3 * int64(len(e.labels.Labels)) // a label, and at most a null mark
}

func (s *stage) cachedBlock(ctx context.Context, p *part, block int) (*rowmap.Block, error) {
	if labels := s.cache.get(p.firstBlock + block); labels != nil {
		return labels, nil
	}
	w := s.worker()
	defer s.workers.Put(w)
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
