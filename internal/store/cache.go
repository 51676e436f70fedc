package store

import (
	"context"
	"slices"
	"sync"
)

// The blocks of a cache are small enough for a look-up of one row, and a scan asks for several at once.
const (
	cacheBlockBytes = 256 << 10
	cacheAhead      = 32
)

// blockCache has the blocks that were fetched last, of all files.
type blockCache struct {
	budget
	mu    sync.Mutex
	order []cachedBlock // the oldest first
}

type cachedBlock struct {
	file   *cachedFile
	number int64
}

func (b cachedBlock) drop() {
	b.file.blocks[b.number].release()
	delete(b.file.blocks, b.number)
}

// cachedFile's blocks are guarded by the cache's lock.
type cachedFile struct {
	*objectFile
	cache  *blockCache
	blocks map[int64]*extent
}

// Cached returns a view of a file for reads that nobody can announce, from any number of goroutines.
func Cached(file File) File {
	distant, ok := file.(*objectFile)
	if !ok {
		return file
	}
	return &cachedFile{distant, &distant.router.caching, map[int64]*extent{}}
}

func (c *cachedFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	return c.readThrough(ctx, dst, offset, c.blockAt)
}

func (c *cachedFile) blockAt(ctx context.Context, offset int64) *extent {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	block := offset / cacheBlockBytes
	// A reader that starts at the first block, or has come through the two before, is taken to be scanning.
	scanning := block == 0 || c.blocks[block-1] != nil && c.blocks[block-2] != nil
	ahead := min(cacheAhead, c.cache.total/cacheBlockBytes/4)
	count := int64(1)
	if scanning && c.blocks[block+ahead/2] == nil {
		count += ahead
	}
	var wanted []*extent
	var first *extent
	for b := block; b < block+count && b*cacheBlockBytes < c.tailStart(); b++ {
		if c.blocks[b] == nil {
			if c.add(b) == nil {
				break
			}
			wanted = append(wanted, c.blocks[b])
		}
		if b == block { // making room for the next may drop it
			first = c.blocks[b]
			first.users.Add(1)
		}
	}
	load(ctx, wanted)
	return first
}

// add returns nil if blocks that are being read or fetched have all the memory.
func (c *cachedFile) add(block int64) *extent {
	where := Range{block * cacheBlockBytes, min(cacheBlockBytes, c.tailStart()-block*cacheBlockBytes)}
	e := c.newExtent(where, &c.cache.budget)
	for e == nil {
		if len(c.cache.order) == 0 {
			return nil
		}
		c.cache.order[0].drop()
		c.cache.order = c.cache.order[1:]
		e = c.newExtent(where, &c.cache.budget)
	}
	c.blocks[block] = e
	c.cache.order = append(c.cache.order, cachedBlock{c, block})
	c.onClose(c, c.clear)
	return e
}

func (c *cachedFile) clear() {
	c.cache.mu.Lock()
	defer c.cache.mu.Unlock()
	c.cache.order = slices.DeleteFunc(c.cache.order, func(b cachedBlock) bool {
		if b.file == c {
			b.drop()
		}
		return b.file == c
	})
}
