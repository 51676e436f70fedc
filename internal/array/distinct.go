package array

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/mem"
)

// Distinct numbers the distinct values of scalar arrays. The zero value is ready,
// and reusing one avoids allocation.
type Distinct struct {
	// Keys has, for each row, the number of its value. Firsts has, for each value, its first row.
	Keys, Firsts []uint32
	slots, old   []slot
}

// slot holds a short value itself, padded with zeros, and of a longer one the hash.
type slot struct {
	low, high uint64
	size      uint32
	key       uint32 // plus one
}

const shortValue = 16

// shortMasks keep the first n bytes of two words.
var shortMasks = func() (masks [shortValue + 1][2]uint64) {
	for n := range masks {
		masks[n] = [2]uint64{1<<(8*n) - 1, 1<<(8*max(n-8, 0)) - 1}
	}
	return masks
}()

func (s slot) hash() uint64 {
	high, low := bits.Mul64(s.low^0x9E3779B97F4A7C15, s.high^0xD6E8FEB86659FD93+uint64(s.size))
	return (high ^ low) * 0x9E3779B97F4A7C15 >> 32
}

// Find numbers the values of a's first n rows, and gives up at more than limit of
// them. A null counts as what it holds, or with nullApart as a value of its own.
func (d *Distinct) Find(a *Array, n, limit int, nullApart bool) bool {
	d.Keys = mem.Sized(d.Keys, n)
	d.Firsts = d.Firsts[:0]
	d.slots = mem.Sized(d.slots, 1024)
	clear(d.slots)
	nullKey, data, end := -1, a.Data[:cap(a.Data)], 0
	for row := range n {
		start := end
		end += a.Width
		if a.Offsets != nil {
			start, end = a.Offsets[row], a.Offsets[row+1]
		}
		if nullApart && a.IsNull(row) {
			if nullKey < 0 {
				nullKey = len(d.Firsts)
				d.Firsts = append(d.Firsts, uint32(row))
			}
			d.Keys[row] = uint32(nullKey)
			continue
		}
		want := slot{size: uint32(min(end-start, shortValue+1))}
		switch {
		case want.size > shortValue:
			want.low = xxh3.Hash(data[start:end])
		case start+shortValue <= len(data):
			value, mask := data[start:start+shortValue], &shortMasks[want.size]
			want.low = binary.LittleEndian.Uint64(value) & mask[0]
			want.high = binary.LittleEndian.Uint64(value[8:]) & mask[1]
		default:
			want.low, want.high = Word(data[start:min(start+8, end)]), Word(data[min(start+8, end):end])
		}
		mask := uint64(len(d.slots) - 1)
		at := want.hash() & mask
		s := &d.slots[at]
		for s.key != 0 && (s.low != want.low || s.high != want.high || s.size != want.size ||
			want.size > shortValue && !bytes.Equal(data[start:end], a.Value(int(d.Firsts[s.key-1])))) {
			at = (at + 1) & mask
			s = &d.slots[at]
		}
		if s.key != 0 {
			d.Keys[row] = s.key - 1
			continue
		}
		d.Keys[row] = uint32(len(d.Firsts))
		d.Firsts = append(d.Firsts, uint32(row))
		*s = want
		s.key = uint32(len(d.Firsts))
		if len(d.Firsts) > limit {
			return false
		}
		if 3*len(d.Firsts) > len(d.slots) {
			d.grow()
		}
	}
	return len(d.Firsts) <= limit
}

func (d *Distinct) grow() {
	d.old = slices.DeleteFunc(append(d.old[:0], d.slots...), func(s slot) bool { return s.key == 0 })
	d.slots = mem.Sized(d.slots, 4*len(d.slots))
	clear(d.slots)
	mask := uint64(len(d.slots) - 1)
	for _, s := range d.old {
		at := s.hash() & mask
		for d.slots[at].key != 0 {
			at = (at + 1) & mask
		}
		d.slots[at] = s
	}
}

// stir spreads the bits of a word, and takes no two words to the same.
func stir(word uint64) uint64 {
	word *= 0x9E3779B97F4A7C15
	return bits.RotateLeft64((word^word>>32)*0xD6E8FEB86659FD93, 32)
}
