// Package fsst compresses short strings with a static table of symbols (Boncz,
// Neumann and Leis, "FSST: Fast Random Access String Compression", 2020).
//
// A code below 255 stands for a symbol of 1 to 8 bytes, and 255 for the byte after it.
package fsst

import (
	"encoding/binary"
	"slices"

	"github.com/rowremap/remap/internal/errs"
)

const (
	escape     = 255
	maxSymbols = 255
	// Lance stores a table in this many bytes: a u64 header, n symbols as u64, and
	// n lengths. The header has n in byte 0, 1 in byte 3 if values are compressed
	// at all, and the magic in its upper half.
	storedSize = 8 + 256*8 + 256
	magic      = 0x46535354
)

// Table is a set of symbols. It never changes.
type Table struct {
	n       int
	symbols [256]uint64
	// A code that stands for nothing has length 0.
	lengths [256]uint8
}

// Parse returns nil for a table which says that values are stored unchanged.
func Parse(stored []byte) (*Table, error) {
	if len(stored) != storedSize || binary.LittleEndian.Uint32(stored[4:]) != magic {
		return nil, errs.Corrupt("not a table of symbols: %d bytes, expected %d with a header", len(stored), storedSize)
	}
	if stored[3]&1 == 0 {
		return nil, nil
	}
	t := &Table{n: int(stored[0])}
	for code := range t.n {
		t.symbols[code], t.lengths[code] = binary.LittleEndian.Uint64(stored[8+8*code:]), stored[8+8*t.n+code]
		if t.lengths[code] < 1 || t.lengths[code] > 8 {
			return nil, errs.Corrupt("symbol %d has %d bytes, expected 1 to 8", code, t.lengths[code])
		}
	}
	return t, nil
}

// Stored is the inverse of Parse.
func (t *Table) Stored() []byte {
	stored := binary.LittleEndian.AppendUint64(make([]byte, 0, storedSize), magic<<32|1<<24|uint64(t.n))
	for _, symbol := range t.symbols[:t.n] {
		stored = binary.LittleEndian.AppendUint64(stored, symbol)
	}
	return append(stored, t.lengths[:t.n]...)[:storedSize]
}

// Decode appends one value.
func (t *Table) Decode(dst, codes []byte) []byte {
	return t.DecodeAll(dst, make([]int, 1), codes, []int{0, len(codes)})
}

// DecodeAll appends the values that lie in codes between consecutive offsets, and
// sets ends to where each ends in the result.
func (t *Table) DecodeAll(dst []byte, ends []int, codes []byte, offsets []int) []byte {
	at := len(dst)
	dst = dst[:cap(dst)]
	for i := range ends {
		value := codes[offsets[i]:offsets[i+1]]
		// Room for the worst case of a piece, so that long values need no eightfold reserve.
		for len(value) > 0 {
			piece := min(len(value), 4096)
			if len(dst)-at < 8*piece+8 {
				dst = slices.Grow(dst[:at], max(8*piece+8, at))
				dst = dst[:cap(dst)]
			}
			k := 0
			for ; k < piece; k++ {
				code := value[k]
				if code != escape {
					binary.LittleEndian.PutUint64(dst[at:at+8], t.symbols[code])
					at += int(t.lengths[code])
					continue
				}
				k++
				if k < len(value) {
					dst[at] = value[k]
					at++
				}
			}
			value = value[min(k, len(value)):]
		}
		ends[i] = at
	}
	return dst[:at]
}
