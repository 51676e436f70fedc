package aggregate

import (
	"bytes"
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// Rows get the number of their group, which indexes the accumulators. Two numbers are set aside.
const (
	// ignored takes the rows that do not count, so that no loop needs a branch for them.
	ignored = iota
	// nullKey is also the one group that there is without keys.
	nullKey
	firstKey
)

// slots numbers words in the order in which they come, with linear probing. The table has only
// the numbers, since a query spends more time on touching fresh memory than on look-ups.
type slots struct {
	table []uint32 // 0 in a free slot
	words []uint64 // by number
}

func newSlots() slots { return slots{make([]uint32, 256), make([]uint64, firstKey)} }

func (s *slots) size() int { return 4*len(s.table) + 8*len(s.words) }

// home spreads consecutive words evenly, so that a range of ids has no collisions.
func home(word uint64, shift int) uint64 { return word * 0x9E3779B97F4A7C15 >> (shift & 63) }

func (s *slots) shift() int { return bits.LeadingZeros64(uint64(len(s.table) - 1)) }

// insert gives a word the next number.
func (s *slots) insert(word uint64) uint32 {
	s.reserve(len(s.words))
	s.words = append(s.words, word)
	return s.place(len(s.words) - 1)
}

func (s *slots) reserve(words int) {
	// A small table is kept sparse, since a second probe costs a mispredicted branch.
	const small = 1 << 14
	if size := max(3*words, min(8*words, small)); size > len(s.table) {
		s.table = make([]uint32, 1<<bits.Len(uint(size-1)))
		s.words = slices.Grow(s.words, max(words+firstKey-len(s.words), 0))
		clear(s.table) // a page that is read before it is written faults twice
		for number := firstKey; number < len(s.words); number++ {
			s.place(number)
		}
	}
}

func (s *slots) place(number int) uint32 {
	at := home(s.words[number], s.shift())
	for s.table[at] != 0 {
		at = (at + 1) & uint64(len(s.table)-1)
	}
	s.table[at] = uint32(number)
	return uint32(number)
}

// known numbers words up to the first new one, and returns its position. It makes no calls, to keep to registers.
func known[T mem.Integer](s *slots, numbers []uint32, words []T) int {
	table, seen, shift := s.table, s.words, s.shift()
	numbers = numbers[:len(words)]
	for row, word := range words {
		at := home(uint64(word), shift)
		for table[at] != 0 && seen[table[at]] != uint64(word) {
			at = (at + 1) & uint64(len(table)-1)
		}
		numbers[row] = table[at]
		if numbers[row] == 0 {
			return row
		}
	}
	return len(words)
}

// numberWords tells added of each new word.
func numberWords[T mem.Integer](s *slots, numbers []uint32, words []T, added func(word uint64)) {
	for row := known(s, numbers, words); row < len(words); row += 1 + known(s, numbers[row+1:], words[row+1:]) {
		numbers[row] = s.insert(uint64(words[row]))
		added(uint64(words[row]))
	}
}

// keyColumn numbers the distinct values of one key.
type keyColumn struct {
	slots
	// values has the value of each number.
	values *array.Array
	batch  []uint64
}

func newKeyColumn(t *array.Type) *keyColumn {
	k := &keyColumn{slots: newSlots(), values: array.New(t)}
	k.values.AppendNulls(firstKey)
	return k
}

func (k *keyColumn) number(numbers []uint32, a *array.Array) {
	a.Expand()
	switch {
	case a.Order == array.Float:
		k.batch = widen(k.batch, a)
		unifyFloats(k.batch, a.Type, true)
		numberWords(&k.slots, numbers, k.batch, k.addWord)
	case a.Width == 1:
		numberWords(&k.slots, numbers, a.Data, k.addWord)
	case a.Width == 2:
		numberWords(&k.slots, numbers, array.Values[uint16](a), k.addWord)
	case a.Width == 4:
		numberWords(&k.slots, numbers, array.Values[uint32](a), k.addWord)
	case a.Width == 8:
		numberWords(&k.slots, numbers, array.Values[uint64](a), k.addWord)
	default:
		k.numberBytes(numbers, a)
	}
	mark(numbers, a.Nulls, nullKey)
}

func (k *keyColumn) addWord(word uint64) {
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], word)
	k.values.AppendValue(value[:k.values.Width])
}

func (k *keyColumn) numberBytes(numbers []uint32, a *array.Array) {
	for row := range numbers {
		value := a.Value(row)
		hash := xxh3.Hash(value)
		numbers[row] = k.find(hash, value)
		if numbers[row] == 0 {
			numbers[row] = k.insert(hash)
			k.values.AppendValue(value)
		}
	}
}

func (k *keyColumn) find(hash uint64, value []byte) uint32 {
	for at := home(hash, k.shift()); ; at++ {
		number := k.table[at&uint64(len(k.table)-1)]
		if number == 0 || k.words[number] == hash && bytes.Equal(k.values.Value(int(number)), value) {
			return number
		}
	}
}

// keyPairs numbers the distinct pairs of two numbers: that of the keys so far, and that of the next.
type keyPairs struct {
	slots
	batch []uint64
}

func (p *keyPairs) number(numbers, next []uint32) {
	p.batch = mem.Sized(p.batch, len(numbers))
	for row, number := range numbers {
		p.batch[row] = uint64(number)<<32 | uint64(next[row])
	}
	numberWords(&p.slots, numbers, p.batch, func(uint64) {})
}

// mark gives a number to the rows whose flag is set.
func mark(numbers []uint32, flags []byte, number uint32) {
	numbers = numbers[:len(flags)]
	for row, flag := range flags {
		numbers[row] ^= (numbers[row] ^ number) & -uint32(flag)
	}
}

// widen returns the bits of values of 1, 2, 4 or 8 bytes, in the memory of buffer.
func widen(buffer []uint64, a *array.Array) []uint64 {
	buffer = mem.Sized(buffer, a.Len)
	switch a.Width {
	case 1:
		widenWords(buffer, a.Data)
	case 2:
		widenWords(buffer, array.Values[uint16](a))
	case 4:
		widenWords(buffer, array.Values[uint32](a))
	default:
		copy(buffer, array.Values[uint64](a))
	}
	return buffer
}

func widenWords[T mem.Integer](dst []uint64, src []T) {
	dst = dst[:len(src)]
	for i, value := range src {
		dst[i] = uint64(value)
	}
}

// unifyFloats makes all NaNs one, and if asked the two zeros, as SQL has them equal.
func unifyFloats(words []uint64, t *array.Type, zeros bool) {
	nan, sign := array.Word(t.NaN()), uint64(1)<<(8*t.Width-1)
	infinity := nan & (nan - 1)
	for i, word := range words {
		if word&^sign > infinity {
			words[i] = nan
		} else if zeros && word == sign {
			words[i] = 0
		}
	}
}
