package aggregate

import (
	"encoding/binary"
	"math"

	"github.com/rowremap/remap/internal/array"
)

func newExtreme(t *array.Type, highest bool) accumulator {
	if t.Order == array.Bytewise || t.Width > 8 {
		return &bytesExtreme{values: t, highest: highest}
	}
	e := &rankExtreme{values: t}
	if t.Order != array.Unsigned {
		e.flip = 1 << (8*t.Width - 1)
	}
	if !highest {
		e.flip = ^e.flip
	}
	return e
}

// rankExtreme turns values of up to 8 bytes into ranks, of which the highest wins. NaN is above all numbers.
type rankExtreme struct {
	values      *array.Type
	flip        uint64
	best, words []uint64
}

func (e *rankExtreme) grow(groups int) int {
	lengthen(&e.best, groups)
	return 8 * groups
}

// mirror makes the bits of a float order as those of a signed integer do, and is its own inverse.
func (e *rankExtreme) mirror(word uint64) uint64 {
	unused := 64 - 8*e.values.Width
	return word ^ signOf(word<<unused)&(math.MaxInt64>>unused)
}

func (e *rankExtreme) addRows(numbers []uint32, a *array.Array) {
	e.words = widen(e.words, a)
	if a.Order == array.Float {
		unifyFloats(e.words, a.Type, false)
		for row, word := range e.words {
			e.words[row] = e.mirror(word)
		}
	}
	words, best, flip := e.words[:len(numbers)], e.best, e.flip
	for row, null := range a.Nulls {
		words[row] ^= (words[row] ^ flip) & -uint64(null) // the lowest rank
	}
	for row, number := range numbers {
		if rank := words[row] ^ flip; rank > best[number] {
			best[number] = rank
		}
	}
}

func (e *rankExtreme) addState(numbers []uint32, state []*array.Array) { e.addRows(numbers, state[0]) }

func (e *rankExtreme) export(dst []*array.Array, groups []uint32) {
	var value [8]byte
	for _, group := range groups {
		word := e.best[group] ^ e.flip
		if e.values.Order == array.Float {
			word = e.mirror(word)
		}
		binary.LittleEndian.PutUint64(value[:], word)
		dst[0].AppendValue(value[:e.values.Width])
	}
}

// bytesExtreme is for strings, binaries and decimals.
type bytesExtreme struct {
	values  *array.Type
	highest bool
	// best is nil for a group without a value.
	best  [][]byte
	bytes int
}

func (e *bytesExtreme) grow(groups int) int {
	lengthen(&e.best, groups)
	return 24*groups + e.bytes
}

func (e *bytesExtreme) addRows(numbers []uint32, a *array.Array) {
	a.Expand()
	for row, number := range numbers {
		best, value := e.best[number], a.Value(row)
		if a.IsNull(row) || best != nil && (e.values.CompareValues(value, best) > 0) != e.highest {
			continue
		}
		if best == nil || cap(best) < len(value) {
			best, e.bytes = make([]byte, 0, len(value)), e.bytes+len(value)-cap(best)
		}
		e.best[number] = append(best[:0], value...)
	}
}

func (e *bytesExtreme) addState(numbers []uint32, state []*array.Array) { e.addRows(numbers, state[0]) }

func (e *bytesExtreme) export(dst []*array.Array, groups []uint32) {
	for _, group := range groups {
		if best := e.best[group]; best != nil {
			dst[0].AppendValue(best)
		} else {
			dst[0].AppendBlanks(1)
		}
	}
}
