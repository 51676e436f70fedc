package view

import (
	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// checksum covers rows of state in their order, however they are cut into batches.
type checksum struct {
	rows    int64
	columns []xxh3.Hasher
	nulls   uint64
	lengths []uint64
}

func (c *checksum) add(state []*array.Array, from, to int) {
	if c.columns == nil {
		c.columns = make([]xxh3.Hasher, 2*len(state))
	}
	for i, a := range state {
		if a.Kind == array.Fixed {
			_, _ = c.columns[2*i].Write(a.Data[from*a.Width : to*a.Width]) // it never fails
		} else {
			c.lengths = c.lengths[:0]
			for row := from; row < to; row++ {
				c.lengths = append(c.lengths, uint64(a.Offsets[row+1]-a.Offsets[row]))
			}
			_, _ = c.columns[2*i].Write(a.Data[a.Offsets[from]:a.Offsets[to]])
			_, _ = c.columns[2*i+1].Write(mem.Bytes(c.lengths))
		}
		for row, some := from, a.NullCount(from, to) > 0; some && row < to; row++ {
			if a.IsNull(row) {
				c.nulls += array.HashAt(uint64(i+1), uint64(c.rows)+uint64(row-from))
			}
		}
	}
	c.rows += int64(to - from)
}

func (c *checksum) value() uint64 {
	sum := c.nulls
	for i := range c.columns {
		sum += array.HashAt(c.columns[i].Sum64(), uint64(i))
	}
	return sum
}

func (c *checksum) reset() {
	for i := range c.columns {
		c.columns[i].Reset()
	}
	c.rows, c.nulls = 0, 0
}
