package keyrange

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// MostCurveColumns keeps a few bits of each within one word.
const MostCurveColumns = 16

// Curve turns several columns into one key, a position along a Hilbert curve. Each
// column counts by its quantile, so that all weigh the same whatever their type.
type Curve struct {
	quantiles []*Ranges
	bits      int
}

var curveType = array.Of("uint64")

// curveBits returns how many bits of each column count.
func curveBits(columns int) int { return min(64/columns, 10) }

// NewCurve takes its quantiles from a sample, and returns that with the keys of the curve.
func NewCurve(s *Sample) (*Curve, *Sample) {
	c := &Curve{bits: curveBits(len(s.Keys))}
	for _, column := range s.Keys {
		one := &Sample{Keys: Keys{column}, Positions: s.Positions}
		rows := one.sorted()
		cuts := NewSample([]*array.Type{column.Type})
		for step := 1; step < 1<<c.bits && len(rows) > 0; step++ {
			cuts.Add(one.Keys, rows[step*len(rows)>>c.bits], 0)
		}
		c.quantiles = append(c.quantiles, newRanges(cuts))
	}
	return c, &Sample{Keys: c.Keys(s.Keys, new([]uint64)), Positions: s.Positions}
}

// Keys returns the position of each row.
func (c *Curve) Keys(columns Keys, scratch *[]uint64) Keys {
	n := columns[0].Len
	cells := make([]uint16, n*len(columns))
	for i, column := range columns {
		c.quantiles[i].Label(cells[i*n:(i+1)*n], Keys{column}, 0, scratch)
	}
	positions, point := array.New(curveType), make([]uint32, len(columns))
	out := mem.Cast[uint64](positions.Extend(n))
	for row := range out {
		for i := range point {
			point[i] = uint32(cells[i*n+row])
		}
		out[row] = hilbertIndex(point, c.bits)
	}
	return Keys{positions}
}

// hilbertIndex follows Skilling, "Programming the Hilbert curve" (2004). It overwrites the point.
func hilbertIndex(point []uint32, width int) (index uint64) {
	for bit := width - 1; bit > 0; bit-- {
		lower := uint32(1)<<bit - 1
		for i := range point {
			// Where the bit is set the first axis is inverted, and else the two are swapped.
			set := -(point[i] >> bit & 1)
			swap := (point[0] ^ point[i]) & lower &^ set
			point[0] ^= swap | lower&set
			point[i] ^= swap
		}
	}
	for bit := width - 1; bit >= 0; bit-- {
		for _, axis := range point {
			index = index<<1 | uint64(axis>>bit&1)
		}
	}
	// The bits so far are a Gray code.
	for shift := 1; shift < 64; shift *= 2 {
		index ^= index >> shift
	}
	return index
}
