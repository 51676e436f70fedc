package sweep

import (
	"context"
	"sync/atomic"
)

// blockCache keeps decoded blocks for point lookups, each in the slot that its
// number gives. Entries never change, so readers need no lock.
type blockCache []atomic.Pointer[cachedBlock]

// newBlockCache has a slot for each block if memory could fill them all.
func newBlockCache(blocks, blockRows int, memory int64) blockCache {
	const most, usualRowBytes = 1 << 16, 3
	return make(blockCache, max(1, min(int64(blocks), memory/int64(usualRowBytes*blockRows), most)))
}

type cachedBlock struct {
	block   int // of the stage
	decoded decodedBlock
}

func (c blockCache) slot(block int) *atomic.Pointer[cachedBlock] { return &c[block%len(c)] }

func (c blockCache) get(block int) decodedBlock {
	if entry := c.slot(block).Load(); entry != nil && entry.block == block {
		return entry.decoded
	}
	return nil
}

func (e *cachedBlock) size() int64 {
	if e == nil {
		return 0
	}
	return e.decoded.keptBytes()
}

func (s *stage) cachedBlock(ctx context.Context, p *part, block int) (decodedBlock, error) {
	if decoded := s.cache.get(p.firstBlock + block); decoded != nil {
		return decoded, nil
	}
	w := takeWorker()
	defer idle.Put(w)
	decoded, err := p.mapping.decode(ctx, w, block)
	if err != nil {
		return nil, err
	}
	entry := &cachedBlock{p.firstBlock + block, decoded.keep()}
	slot := s.cache.slot(entry.block)
	s.spare.Add(slot.Swap(nil).size())
	if s.reserve(entry.size()) {
		s.spare.Add(slot.Swap(entry).size())
	}
	return entry.decoded, nil
}
