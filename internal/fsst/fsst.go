// Package fsst compresses short strings with a static table of symbols (Boncz,
// Neumann and Leis, "FSST: Fast Random Access String Compression", 2020).
//
// A code below 255 stands for a symbol of 1 to 8 bytes, and 255 for the byte after it.
package fsst

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/fault"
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
		return nil, fault.Corrupt("not a table of symbols: %d bytes, expected %d with a header", len(stored), storedSize)
	}
	if stored[3]&1 == 0 {
		return nil, nil
	}
	t := &Table{n: int(stored[0])}
	for code := range t.n {
		t.symbols[code], t.lengths[code] = binary.LittleEndian.Uint64(stored[8+8*code:]), stored[8+8*t.n+code]
		if t.lengths[code] < 1 || t.lengths[code] > 8 {
			return nil, fault.Corrupt("symbol %d has %d bytes, expected 1 to 8", code, t.lengths[code])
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

// piece is how many codes are decoded at once, with room for the worst case.
const piece = 1 << 10

// Decode appends one value.
func (t *Table) Decode(dst, codes []byte) []byte {
	var ends [1]int
	return t.DecodeAll(dst, ends[:], codes, []int{0, len(codes)})
}

// DecodeAll appends the values that lie in codes between consecutive offsets, and
// sets ends to where each ends in the result.
func (t *Table) DecodeAll(dst []byte, ends []int, codes []byte, offsets []int) []byte {
	// The codes of many values go through one loop, since lengths are hard to predict.
	var places [piece + 2]uint16
	from, last := offsets[0], offsets[len(ends)]
	for i := 0; i < len(ends); {
		start := len(dst)
		used := t.decodePiece((*[8*piece + 8]byte)(cast.Extend(&dst, 8*piece+8)), &places, codes[from:last])
		for ; i < len(ends) && offsets[i+1] <= from+used; i++ {
			ends[i] = start + int(places[offsets[i+1]-from])
		}
		dst, from = dst[:start+int(places[used])], from+used
	}
	return dst
}

// decodePiece returns how many codes it took, and notes where in out each of them, and the next, starts.
func (t *Table) decodePiece(out *[8*piece + 8]byte, places *[piece + 2]uint16, codes []byte) int {
	at, k := uint(0), 0
	for part := codes[:min(len(codes), piece)]; k < len(part); k++ {
		code := part[k]
		places[k] = uint16(at)
		at %= 8 * piece // never changes it, and spares the checks of bounds
		if code != escape {
			binary.LittleEndian.PutUint64(out[at:at+8], t.symbols[code])
			at += uint(t.lengths[code])
		} else if k+1 < len(codes) {
			k++
			out[at], places[k] = codes[k], uint16(at)
			at++
		}
	}
	places[k] = uint16(at)
	return k
}
