package store

import (
	"context"
	"sync"
)

// The blocks of a cache are small enough for a look-up of one row, and a scan asks for several at once.
const cacheBlockBytes, cacheAhead = 256 << 10, 16

// cachedFile keeps the blocks that were read last.
type cachedFile struct {
	*objectFile
	mu     sync.Mutex
	blocks map[int64]*extent
	order  []int64 // the oldest first
}

// Cached returns a view of a file for reads that nobody can announce, from any number of goroutines.
func Cached(file File) File {
	distant, ok := file.(*objectFile)
	if !ok {
		return file
	}
	return &cachedFile{objectFile: distant, blocks: map[int64]*extent{}}
}

func (c *cachedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	return c.readThrough(ctx, dst, offset, c.blockAt)
}

func (c *cachedFile) blockAt(ctx context.Context, offset int64) *extent {
	c.mu.Lock()
	defer c.mu.Unlock()
	block := offset / cacheBlockBytes
	// A reader that starts at the first block, or has come through the two before, is taken to be scanning.
	count, ahead := int64(1), min(cacheAhead, c.router.caching.total/cacheBlockBytes/8)
	if (block == 0 || c.blocks[block-1] != nil && c.blocks[block-2] != nil) && c.blocks[block+ahead/2] == nil {
		count += ahead
	}
	var wanted []*extent
	for b := block; b < block+count && b*cacheBlockBytes < c.tailStart(); b++ {
		if c.blocks[b] == nil {
			if c.add(b) == nil {
				break
			}
			wanted = append(wanted, c.blocks[b])
		}
	}
	e := c.blocks[block]
	if load(ctx, wanted); e != nil {
		e.users.Add(1)
	}
	return e
}

// add returns nil if others have all the memory.
func (c *cachedFile) add(block int64) *extent {
	where := Range{block * cacheBlockBytes, min(cacheBlockBytes, c.tailStart()-block*cacheBlockBytes)}
	e := c.newExtent(where, &c.router.caching)
	if e == nil && len(c.order) > 0 {
		c.dropOldest()
		e = c.newExtent(where, &c.router.caching)
	}
	if e != nil {
		c.blocks[block], c.order = e, append(c.order, block)
		c.onClose(c, c.clear)
	}
	return e
}

func (c *cachedFile) dropOldest() {
	c.blocks[c.order[0]].release()
	delete(c.blocks, c.order[0])
	c.order = c.order[1:]
}

func (c *cachedFile) clear() {
	c.mu.Lock()
	defer c.mu.Unlock()
	for len(c.order) > 0 {
		c.dropOldest()
	}
}
