package array

import (
	"bytes"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/cast"
)

// Distinct numbers the distinct values of scalar arrays. The zero value is ready,
// and reusing one avoids allocation.
type Distinct struct {
	// Keys has, for each row, the number of its value. Firsts has, for each value, its first row.
	Keys, Firsts []uint32
	slots        []slot
}

type slot struct {
	hash uint64
	key  uint32 // plus one
}

// Find numbers the values of a's first n rows, and gives up at more than limit of
// them. A null counts as what it holds, or with nullApart as a value of its own.
func (d *Distinct) Find(a *Array, n, limit int, nullApart bool) bool {
	d.Keys, d.Firsts, d.slots = cast.Sized(d.Keys, n), d.Firsts[:0], cast.Sized(d.slots, 256)
	clear(d.slots)
	// The hash of a word is the word itself, stirred reversibly, so it settles equality.
	var words []uint64
	if a.Kind == Fixed && a.Width == 8 {
		words = Values[uint64](a)
	}
	nullKey := -1
	for row := range n {
		if nullApart && a.IsNull(row) {
			if nullKey < 0 {
				nullKey, d.Firsts = len(d.Firsts), append(d.Firsts, uint32(row))
			}
			d.Keys[row] = uint32(nullKey)
			continue
		}
		var hash uint64
		var value []byte
		if words != nil {
			hash = stir(words[row])
		} else {
			value = a.Value(row)
			hash = xxh3.Hash(value)
		}
		mask := uint64(len(d.slots) - 1)
		at := hash & mask
		for s := d.slots[at]; s.key != 0 && (s.hash != hash || words == nil && !bytes.Equal(value, a.Value(int(d.Firsts[s.key-1])))); s = d.slots[at] {
			at = (at + 1) & mask
		}
		if key := d.slots[at].key; key != 0 {
			d.Keys[row] = key - 1
			continue
		}
		d.Keys[row], d.Firsts = uint32(len(d.Firsts)), append(d.Firsts, uint32(row))
		if d.slots[at] = (slot{hash, uint32(len(d.Firsts))}); len(d.Firsts) > limit {
			return false
		} else if 3*len(d.Firsts) > len(d.slots) {
			d.grow()
		}
	}
	return len(d.Firsts) <= limit
}

func (d *Distinct) grow() {
	old := append([]slot(nil), d.slots...)
	d.slots = cast.Sized(d.slots, 4*len(old))
	clear(d.slots)
	mask := uint64(len(d.slots) - 1)
	for _, s := range old {
		at := s.hash & mask
		for s.key != 0 && d.slots[at].key != 0 {
			at = (at + 1) & mask
		}
		if s.key != 0 {
			d.slots[at] = s
		}
	}
}

// stir spreads the bits of a word, and takes no two words to the same.
func stir(word uint64) uint64 {
	word *= 0x9E3779B97F4A7C15
	return bits.RotateLeft64((word^word>>32)*0xD6E8FEB86659FD93, 32)
}
