package keyrange

import (
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// MostCurveColumns keeps a few bits of each within one word.
const MostCurveColumns = 16

// Curve turns several columns into one key, a position along a Hilbert curve. Each
// column counts by its quantile, so that all weigh the same whatever their type. It may be shared between goroutines.
type Curve struct {
	quantiles []*Ranges
	bits      int
}

var curveType = array.Of("uint64")

// PositionTypes returns those of the keys that a curve gives.
func PositionTypes() []*array.Type { return []*array.Type{curveType} }

// curveBits returns how many bits of each column count.
func curveBits(columns int) int { return min(64/columns, 10) }

// mostSortedBits is the same for a sort. Its cells must be smaller than a zone of 8,192 rows, also where the other
// columns have only a few values, and there 10 bits would not do beyond some millions of rows.
func mostSortedBits(columns int) int { return min(64/columns, 14) }

// NewCurve takes its quantiles from a sample, and returns that with the keys of the curve.
func NewCurve(s *Sample) (*Curve, *Sample) {
	s.thin()
	c := &Curve{bits: curveBits(len(s.Keys))}
	if s.whole {
		// More quantiles than rows would only repeat their keys, which may be long.
		c.bits = min(mostSortedBits(len(s.Keys)), bits.Len(uint(len(s.Positions))))
	}
	for _, column := range s.Keys {
		one := s.with(Keys{column}, s.Positions)
		rows := one.sorted()
		cuts := s.with(Keys{array.New(column.Type)}, nil)
		for step := 1; step < 1<<c.bits && len(rows) > 0; step++ {
			cuts.appendRow(one.Keys, rows[step*len(rows)>>c.bits], 0)
		}
		c.quantiles = append(c.quantiles, newRanges(cuts))
	}
	return c, c.Place(s)
}

// Place returns a sample's rows with the keys of the curve.
func (c *Curve) Place(s *Sample) *Sample {
	s.thin()
	return s.with(c.Keys(s.Keys, new([]uint64)), s.Positions)
}

// Keys returns the position of each row.
func (c *Curve) Keys(columns Keys, scratch *[]uint64) Keys {
	n := columns[0].Len
	axes := make([][]uint16, len(columns))
	for i, column := range columns {
		axes[i] = make([]uint16, n+lanes-1)
		c.quantiles[i].Label(axes[i], Keys{column}, 0, scratch)
	}
	positions := array.New(curveType)
	hilbertIndexes(mem.Cast[uint64](positions.Extend(n)), axes, c.bits)
	return Keys{positions}
}

const (
	// lanes is how many points share a word.
	lanes    = 4
	eachLane = 0x0001_0001_0001_0001
)

// hilbertIndexes follows Skilling, "Programming the Hilbert curve" (2004). It overwrites the axes, which must
// have room for whole words.
func hilbertIndexes(indexes []uint64, axes [][]uint16, width int) {
	first := mem.Cast[uint64](axes[0])
	for bit := width - 1; bit > 0; bit-- {
		for _, axis := range axes {
			turn(first, mem.Cast[uint64](axis), uint(bit))
		}
	}
	// spread moves the bits of a byte apart, to make room for those of the other axes.
	var spread [256]uint64
	for b := 1; b < len(spread); b++ {
		spread[b] = spread[b>>1]<<len(axes) | uint64(b&1)
	}
	clear(indexes)
	highShift := uint(8 * len(axes))
	for _, axis := range axes {
		for i, cell := range axis[:len(indexes)] {
			indexes[i] = indexes[i]<<1 | spread[cell&0xFF] | spread[cell>>8]<<highShift
		}
	}
	// The bits so far are a Gray code.
	for i, index := range indexes {
		index ^= index >> 1
		index ^= index >> 2
		index ^= index >> 4
		index ^= index >> 8
		index ^= index >> 16
		indexes[i] = index ^ index>>32
	}
}

// turn changes what lies below a bit. Where an axis has it set the first axis is inverted, and else the two
// are swapped.
func turn(first, axis []uint64, bit uint) {
	lower := (uint64(1)<<bit - 1) * eachLane
	for i := range axis[:len(first)] {
		set := (axis[i] >> (bit & 63) & eachLane) * 0xFFFF
		swap := (first[i] ^ axis[i]) & lower &^ set
		first[i] ^= swap | lower&set
		axis[i] ^= swap
	}
}
