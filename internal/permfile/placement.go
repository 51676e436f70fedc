package permfile

import (
	"math/bits"
	"sync"

	"github.com/rowremap/remap/internal/mem"
)

// placement takes the numbers of a block's live rows, in order, and puts each at its row.
//
// Numbers that come from a bitmap go straight to their rows. All others are decoded side by side at the end of the
// rows, and finish then spreads them.
type placement struct {
	rows []uint64
	// deleted has a bit for each row, unless all are live.
	deleted []uint64
	// next is the first row that is not final.
	next int
	// missing counts the numbers that are yet to come, and waiting those that lie before them and are yet to be spread.
	missing, waiting int
}

// allLive returns a placement without deleted rows.
func allLive(rows []uint64) *placement { return &placement{rows: rows, missing: len(rows)} }

// take returns the room for the next numbers, side by side.
func (p *placement) take(count int) []uint64 {
	room := p.rows[len(p.rows)-p.missing:][:count]
	p.missing -= count
	p.waiting += count
	return room
}

// isDirect reports whether put skips deleted rows. Once numbers wait, it could overwrite them.
func (p *placement) isDirect() bool { return len(p.deleted) > 0 && p.waiting == 0 }

// upcoming is the memory that put writes next.
func (p *placement) upcoming() []uint64 {
	if p.isDirect() {
		return p.rows[p.next:]
	}
	return p.rows[len(p.rows)-p.missing:]
}

// indexOverread is how many indexes the kernels read past those that they are given.
const indexOverread = 16

// put adds base to each index, which gives the next numbers. The indexes have a capacity of indexOverread more.
func (p *placement) put(indexes []uint16, base uint64) {
	_ = indexes[:len(indexes)+indexOverread]
	if !p.isDirect() {
		widen(p.upcoming(), indexes, base)
		p.take(len(indexes))
		return
	}
	p.missing -= len(indexes)
	if vectorized {
		indexes = p.placeSteps(indexes, base)
	}
	p.placeGo(indexes, base, len(p.rows))
}

// gone is 1 for a deleted row, and else 0.
func (p *placement) gone(row int) uint64 { return p.deleted[uint(row)/64] >> (uint(row) % 64) & 1 }

// placeGo stops before the row end at the latest, and returns the indexes that are left.
func (p *placement) placeGo(indexes []uint16, base uint64, end int) []uint16 {
	rows := p.rows[:end]
	row, used := p.next, 0
	for ; row < len(rows) && used < len(indexes); row++ {
		gone := p.gone(row)
		rows[row] = (base + uint64(indexes[used])) | -gone
		used += int(gone ^ 1)
	}
	p.next = row
	return indexes[used:]
}

// placeSteps is placeGo up to the last whole step of 8 rows. It may overwrite later rows.
func (p *placement) placeSteps(indexes []uint16, base uint64) []uint16 {
	const step = 8
	indexes = p.placeGo(indexes, base, min((p.next+step-1)&^(step-1), len(p.rows)))
	steps := (len(p.rows) - p.next) / step
	if len(indexes) == 0 || steps == 0 {
		return indexes
	}
	deleted := &mem.Bytes(p.deleted)[p.next/step]
	steps, used := placeVector(&p.rows[p.next], &indexes[0], len(indexes), deleted, steps, base, placing())
	// The last step may have gone past the indexes.
	row := p.next + step*steps
	for used > len(indexes) {
		row--
		used -= int(p.gone(row) ^ 1)
	}
	p.next = row
	return indexes[used:]
}

// placeTable has a byte shuffle for each byte of deleted rows, which takes the next indexes to those 8 rows and
// widens them. It is all ones for a deleted row.
type placeTable [256][8]uint64

var placing = sync.OnceValue(func() *placeTable {
	// A shuffle clears a byte whose selector has the highest bit.
	const firstIndex, nextIndex = 0x8080_8080_8080_0100, 0x0202
	table := new(placeTable)
	for deleted := range table {
		selectors := uint64(firstIndex)
		for row := range 8 {
			if deleted>>row&1 == 1 {
				table[deleted][row] = NoPosition
				continue
			}
			table[deleted][row] = selectors
			selectors += nextIndex
		}
	}
	return table
})

// finish comes after the last number. It gives the deleted rows all ones.
func (p *placement) finish() {
	if len(p.deleted) == 0 {
		return
	}
	for ; p.next%64 != 0 && p.next < len(p.rows); p.next++ {
		if p.gone(p.next) == 1 {
			p.rows[p.next] = NoPosition
			continue
		}
		p.rows[p.next] = p.rows[len(p.rows)-p.waiting]
		p.waiting--
	}
	if p.next < len(p.rows) {
		spread(p.rows[p.next:], p.deleted[p.next/64:], p.waiting)
	}
}

// list takes the bits that are set as positions from a first one on, and puts their numbers. It reports false
// unless there are count of them, all in range.
func (x *bitIndexes) list(out *placement, count int, words []uint64, first uint64, n *Numbering) bool {
	// Each turn takes bits of one destination, to all of which the numbering adds the same.
	size := 64 * uint64(len(words))
	isSparse := float64(count) <= sparseShare*float64(size)
	for from := nextBit(words, 0); from < size; {
		if first+from >= n.live() {
			return false
		}
		shift, end := n.shift(first + from)
		start := from &^ 63
		to := min(end-first, start+64*indexWords, size)
		part := words[start/64 : (to+63)/64]
		// The first and the last word may have bits of other turns.
		head, tail := part[0], part[len(part)-1]
		part[0] &= ^uint64(0) << (from % 64)
		part[len(part)-1] &= ^uint64(0) >> (63 - (to-1)%64)
		listed := x.putBits(out, count, part, first+start+shift, isSparse)
		part[0], part[len(part)-1] = head, tail
		if listed > count {
			return false
		}
		count -= listed
		from = nextBit(words, to)
	}
	return count == 0
}

// putBits puts base plus the index of each bit that is set, unless there are more than most. It returns how many
// there are.
func (x *bitIndexes) putBits(out *placement, most int, words []uint64, base uint64, isSparse bool) int {
	next := out.upcoming()
	if vectorized && !hasCompressKernel && isSparse && !out.isDirect() && len(next) >= numberBitsRoom(len(words)) {
		listed := numberBits(next, words, base)
		out.take(min(listed, most))
		return listed
	}
	listed := x.fill(words, next)
	if listed <= most {
		out.put(x[:listed], base)
	}
	return listed
}

// nextBit returns the first bit that is set from one on, or the number of bits.
func nextBit(words []uint64, from uint64) uint64 {
	for ; from/64 < uint64(len(words)); from = from&^63 + 64 {
		if rest := words[from/64] >> (from % 64); rest != 0 {
			return from + uint64(bits.TrailingZeros64(rest))
		}
	}
	return from
}
