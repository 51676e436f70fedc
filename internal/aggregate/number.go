package aggregate

import (
	"bytes"
	"encoding/binary"
	"math/bits"

	"github.com/zeebo/xxh3"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/cast"
)

// Rows get the number of their group, which indexes the accumulators. Two numbers are set aside.
const (
	// ignored takes the rows that do not count, so that no loop needs a branch for them.
	ignored = iota
	// nullKey is also the one group that there is without keys.
	nullKey
	firstKey
)

// slots is a hash table from words to numbers, with linear probing.
type slots struct {
	table []slot
	used  int
}

type slot struct {
	word   uint64
	number uint32 // 0 in a free slot
}

// home spreads consecutive words evenly, so that a range of ids has no collisions.
func home(word uint64, shift int) uint64 { return word * 0x9E3779B97F4A7C15 >> (shift & 63) }

func (s *slots) shift() int { return bits.LeadingZeros64(uint64(len(s.table) - 1)) }

func (s *slots) insert(word uint64, number uint32) {
	s.used++
	s.reserve(s.used)
	s.place(slot{word, number})
}

func (s *slots) reserve(words int) {
	// A small table is kept sparse, since a second probe costs a mispredicted branch.
	const least, small = 256, 1 << 16
	if size := max(2*words, min(3*words, small), least); size > len(s.table) {
		old := s.table
		s.table = make([]slot, 1<<bits.Len(uint(size-1)))
		for _, entry := range old {
			if entry.number != 0 {
				s.place(entry)
			}
		}
	}
}

func (s *slots) place(entry slot) {
	at := home(entry.word, s.shift())
	for s.table[at].number != 0 {
		at = (at + 1) & uint64(len(s.table)-1)
	}
	s.table[at] = entry
}

// known numbers words up to the first new one, and returns its position. It makes no calls, to keep to registers.
func known[T cast.Integer](s *slots, numbers []uint32, words []T) int {
	table, shift := s.table, s.shift()
	if numbers = numbers[:len(words)]; len(table) == 0 {
		return 0
	}
	mask := uint64(len(table) - 1)
	for row, word := range words {
		at := home(uint64(word), shift)
		for table[at&mask].word != uint64(word) && table[at&mask].number != 0 {
			at++
		}
		if numbers[row] = table[at&mask].number; numbers[row] == 0 {
			return row
		}
	}
	return len(words)
}

// numberWords calls add for the number of each new word.
func numberWords[T cast.Integer](s *slots, numbers []uint32, words []T, add func(word uint64) uint32) {
	for row := known(s, numbers, words); row < len(words); row += known(s, numbers[row:], words[row:]) {
		s.insert(uint64(words[row]), add(uint64(words[row])))
	}
}

// keyColumn numbers the distinct values of one key.
type keyColumn struct {
	slots
	// values has the value of each number.
	values *array.Array
	words  []uint64
}

func newKeyColumn(t *array.Type) *keyColumn {
	k := &keyColumn{values: array.New(t)}
	k.values.AppendNulls(firstKey)
	return k
}

func (k *keyColumn) number(numbers []uint32, a *array.Array) {
	switch a.Expand(); {
	case a.Order == array.Float:
		k.words = widen(k.words, a)
		unifyFloats(k.words, a.Type, true)
		numberWords(&k.slots, numbers, k.words, k.addWord)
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

func (k *keyColumn) addWord(word uint64) uint32 {
	var value [8]byte
	binary.LittleEndian.PutUint64(value[:], word)
	k.values.AppendValue(value[:k.values.Width])
	return uint32(k.values.Len - 1)
}

func (k *keyColumn) numberBytes(numbers []uint32, a *array.Array) {
	for row := range numbers {
		value := a.Value(row)
		hash := xxh3.Hash(value)
		if numbers[row] = k.find(hash, value); numbers[row] == 0 {
			numbers[row] = uint32(k.values.Len)
			k.insert(hash, numbers[row])
			k.values.AppendValue(value)
		}
	}
}

func (k *keyColumn) find(hash uint64, value []byte) uint32 {
	for at := home(hash, k.shift()); len(k.table) > 0; at++ {
		entry := k.table[at&uint64(len(k.table)-1)]
		if entry.number == 0 || entry.word == hash && bytes.Equal(k.values.Value(int(entry.number)), value) {
			return entry.number
		}
	}
	return 0
}

// keyPairs numbers the distinct pairs of two numbers: that of the keys so far, and that of the next.
type keyPairs struct {
	slots
	pairs, words []uint64
}

func (p *keyPairs) number(numbers, next []uint32) {
	p.words = cast.Sized(p.words, len(numbers))
	for row, number := range numbers {
		p.words[row] = uint64(number)<<32 | uint64(next[row])
	}
	numberWords(&p.slots, numbers, p.words, func(pair uint64) uint32 {
		p.pairs = append(p.pairs, pair)
		return uint32(len(p.pairs) - 1)
	})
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
	switch buffer = cast.Sized(buffer, a.Len); a.Width {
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

func widenWords[T cast.Integer](dst []uint64, src []T) {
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
