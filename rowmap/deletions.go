package rowmap

import (
	"sort"

	"github.com/RoaringBitmap/roaring/v2"
)

// deletionCursor walks the sources' deletion bitmaps as one run of physical rows.
type deletionCursor struct {
	sources []Source
	starts  []uint64 // the first row of each source reached so far
	offset  uint32   // the next row of the last of those

	iterator roaring.ManyIntIterable
	pending  []uint32 // deleted offsets at or after offset
	buffer   [1024]uint32
}

// fill sets levels to 1 for those of the next rows that are deleted, and else to 0.
// It reports whether any is.
func (c *deletionCursor) fill(levels []uint16) (found bool) {
	clear(levels)
	for len(levels) > 0 {
		if len(c.starts) == 0 || c.offset == c.sources[len(c.starts)-1].Rows {
			c.nextSource()
			continue
		}
		n := min(uint32(len(levels)), c.sources[len(c.starts)-1].Rows-c.offset)
		for c.refill() && c.pending[0]-c.offset < n {
			used := 0
			for ; used < len(c.pending) && c.pending[used]-c.offset < n; used++ {
				levels[c.pending[used]-c.offset] = 1
			}
			c.pending = c.pending[used:]
			found = true
		}
		levels = levels[n:]
		c.offset += n
	}
	return found
}

func (c *deletionCursor) nextSource() {
	start := uint64(c.offset)
	if len(c.starts) > 0 {
		start += c.starts[len(c.starts)-1]
	}
	c.iterator = nil
	c.offset = 0
	if deleted := c.sources[len(c.starts)].Deleted; deleted != nil {
		c.iterator = deleted.ManyIterator()
	}
	c.starts = append(c.starts, start)
}

func (c *deletionCursor) refill() bool {
	if len(c.pending) == 0 && c.iterator != nil {
		c.pending = c.buffer[:c.iterator.NextMany(c.buffer[:])]
	}
	return len(c.pending) > 0
}

// locate returns the source and offset of a row that fill has passed.
func (c *deletionCursor) locate(row uint64) (Source, uint32) {
	i := sort.Search(len(c.starts), func(i int) bool { return c.starts[i] > row }) - 1
	return c.sources[i], uint32(row - c.starts[i])
}
