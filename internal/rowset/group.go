package rowset

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/rowremap/remap/internal/cast"
)

// Grouper sorts row addresses by fragment. The zero value is ready, and reusing
// one avoids allocation. It belongs to one goroutine.
type Grouper struct {
	ends    []uint32 // by bucket
	offsets []uint32
	sorted  []uint64
}

// Each calls visit for each fragment in increasing order, with its distinct
// offsets sorted. It leaves out addresses of all ones. There must be fewer than
// 2^32 addresses, and the offsets are valid only during the call.
func (g *Grouper) Each(addresses []uint64, visit func(fragment uint32, offsets []uint32)) {
	// One above the id, so that the deleted address wraps to zero.
	lowest, highest := uint32(math.MaxUint32), uint32(0)
	for _, address := range addresses {
		lowest, highest = min(lowest, uint32(address>>32)), max(highest, uint32(address>>32)+1)
	}
	if highest == 0 {
		return
	}
	span := highest - lowest
	g.offsets = cast.Sized(g.offsets, len(addresses))
	// A counting sort costs a step per id, and a comparison sort about this.
	if uint64(span) > 8*uint64(len(addresses))*uint64(bits.Len(uint(len(addresses)))) || span > 1<<24 {
		g.eachByComparing(addresses, visit)
		return
	}
	g.ends = cast.Sized(g.ends, int(span)+1) // the last bucket takes the deleted
	ends, offsets := g.ends, g.offsets
	clear(ends)
	for _, address := range addresses {
		ends[min(uint32(address>>32)-lowest, span)]++
	}
	var start uint32
	for bucket, size := range ends {
		ends[bucket], start = start, start+size
	}
	for _, address := range addresses {
		end := &ends[min(uint32(address>>32)-lowest, span)]
		offsets[*end] = uint32(address)
		*end++
	}
	start = 0
	for bucket, end := range ends[:span] {
		if end > start {
			visit(lowest+uint32(bucket), distinct(offsets[start:end]))
		}
		start = end
	}
}

func (g *Grouper) eachByComparing(addresses []uint64, visit func(uint32, []uint32)) {
	g.sorted = append(g.sorted[:0], addresses...)
	slices.Sort(g.sorted)
	for rest := g.sorted; len(rest) > 0 && rest[0]>>32 != math.MaxUint32; {
		n := 0
		for ; n < len(rest) && rest[n]>>32 == rest[0]>>32; n++ {
			g.offsets[n] = uint32(rest[n])
		}
		visit(uint32(rest[0]>>32), distinct(g.offsets[:n]))
		rest = rest[n:]
	}
}

// distinct is quick for what a stable partition gives: offsets already in order.
func distinct(offsets []uint32) []uint32 {
	for i := 1; i < len(offsets); i++ {
		if offsets[i-1] >= offsets[i] {
			slices.Sort(offsets)
			return slices.Compact(offsets)
		}
	}
	return offsets
}

// AppendTreemap appends the addresses as a treemap.
func (g *Grouper) AppendTreemap(dst []byte, addresses []uint64) []byte {
	start, entries := len(dst), uint64(0)
	dst = append(dst, make([]byte, 8)...)
	g.Each(addresses, func(fragment uint32, offsets []uint32) {
		dst = AppendSorted(binary.LittleEndian.AppendUint32(dst, fragment), offsets)
		entries++
	})
	binary.LittleEndian.PutUint64(dst[start:], entries)
	return dst
}
