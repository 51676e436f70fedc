package fsst

import (
	"cmp"
	"encoding/binary"
	"slices"
)

// Encoder finds a table for some values and compresses them. The zero value is
// ready for Train, and reusing one avoids allocation.
type Encoder struct {
	table *Table
	// long has the symbols of three bytes and more, by a hash of their first three.
	long [1 << hashBits]longSymbol
	// pairs has the code plus 256 of each two-byte symbol, and singles that of each one-byte symbol.
	pairs   [1 << 16]uint16
	singles [256]uint16

	// While training, a token is a code, or 256 plus an escaped byte.
	counts     [512]int32
	pairCounts [512 * 512]uint16
	seenPairs  []uint32
	gains      map[symbol]int
}

const hashBits = 12

type longSymbol struct {
	bytes, mask  uint64
	code, length uint8
}

type symbol struct {
	bytes  uint64
	length int
}

func hash(word uint64) uint32 { return uint32(word) << 8 * 0x9E3779B1 >> (32 - hashBits) }

// match returns the longest symbol at the start of a word of which left bytes count.
func (e *Encoder) match(word uint64, left int) (code uint8, length int) {
	if s := &e.long[hash(word)]; word&s.mask == s.bytes && int(s.length) <= left {
		return s.code, int(s.length)
	}
	if pair := e.pairs[uint16(word)]; pair != 0 && left > 1 {
		return uint8(pair), 2
	}
	return uint8(e.singles[uint8(word)]), 1
}

func wordAt(data []byte, at int) uint64 {
	if at+8 <= len(data) {
		return binary.LittleEndian.Uint64(data[at:])
	}
	var last [8]byte
	copy(last[:], data[at:])
	return binary.LittleEndian.Uint64(last[:])
}

// EncodeAll appends the values that lie in data between consecutive offsets, and
// sets ends to where each ends in the result. It uses the table of the last Train.
func (e *Encoder) EncodeAll(dst []byte, ends []int, data []byte, offsets []int) []byte {
	out := len(dst)
	dst = dst[:cap(dst)]
	for i := range ends {
		at, end := offsets[i], offsets[i+1]
		if len(dst)-out < 2*(end-at) {
			dst = slices.Grow(dst[:out], max(2*(end-at), out, offsets[len(ends)]-at))
			dst = dst[:cap(dst)]
		}
		for at < end {
			var word uint64
			if at+8 <= len(data) {
				word = binary.LittleEndian.Uint64(data[at : at+8])
			} else {
				word = wordAt(data, at)
			}
			code, length := e.match(word, end-at)
			dst[out] = code
			out++
			if code == escape {
				dst[out] = byte(word)
				out++
			}
			at += length
		}
		ends[i] = out
	}
	return dst[:out]
}

// Train builds a table from a sample. Each round compresses the sample, and keeps
// the symbols, and the joins of neighbouring ones, that would cover most bytes.
func (e *Encoder) Train(data []byte, offsets []int) *Table {
	const rounds = 5
	sample := sampleOf(data, offsets)
	e.install(nil)
	for round := 1; round <= rounds; round++ {
		for i, value := range sample {
			// Early rounds only find the rough shape, so part of the sample is enough.
			if i%rounds < round {
				e.count(value)
			}
		}
		e.install(e.candidates(round < rounds, round))
	}
	return e.table
}

// sampleOf takes 16 to 48 KiB, which the counts of pairs can hold. It is
// spread evenly, and the same for the same values.
func sampleOf(data []byte, offsets []int) (sample [][]byte) {
	const longest = 512
	n, total := len(offsets)-1, 0
	wanted := min(max((offsets[n]-offsets[0])/128, 16<<10), 48<<10)
	for i := 0; i < n && total < wanted; i++ {
		random := uint64(i) * 0x9E3779B97F4A7C15 >> 32
		row := int(random * uint64(n) >> 32)
		value := data[offsets[row]:offsets[row+1]]
		// Long values give several pieces if there are few of them.
		for pieces := max(wanted/longest/n, 1); pieces > 0 && len(value) > 0; pieces-- {
			start := int(random+uint64(pieces)) % (1 + (len(value)-1)/longest) * longest
			sample = append(sample, value[start:min(start+longest, len(value))])
			total += len(sample[len(sample)-1])
		}
	}
	return sample
}

func (e *Encoder) count(value []byte) {
	previous := -1
	for at := 0; at < len(value); {
		code, length := e.match(wordAt(value, at), len(value)-at)
		token := int(code)
		if code == escape {
			token = 256 + int(value[at])
		} else if length > 1 {
			e.counts[256+int(value[at])]++
		}
		e.counts[token]++
		if previous >= 0 {
			pair := previous<<9 | token
			e.pairCounts[pair]++
			if e.pairCounts[pair] == 1 {
				e.seenPairs = append(e.seenPairs, uint32(pair))
			}
		}
		previous, at = token, at+length
	}
}

// candidates returns symbols, best first, and clears the counts.
func (e *Encoder) candidates(join bool, least int) []symbol {
	if e.gains == nil {
		e.gains = map[symbol]int{}
	}
	clear(e.gains)
	symbolOf := func(token uint32) symbol {
		if token >= 256 {
			return symbol{uint64(token - 256), 1}
		}
		return symbol{e.table.symbols[token], int(e.table.lengths[token])}
	}
	for token, count := range e.counts {
		// Single bytes are favoured, since an escape doubles them and is slow to decode.
		if s := symbolOf(uint32(token)); count > 0 && s.length == 1 {
			e.gains[s] += 8 * int(count)
		} else if int(count) >= least {
			e.gains[s] += (s.length + 1) * int(count)
		}
	}
	for _, pair := range e.seenPairs {
		first, second, count := symbolOf(pair>>9), symbolOf(pair&511), int(e.pairCounts[pair])
		e.pairCounts[pair] = 0
		if join && count >= least && first.length < 8 {
			joined := symbol{first.bytes | second.bytes<<(8*first.length), min(first.length+second.length, 8)}
			e.gains[joined] += joined.length * count
		}
	}
	e.counts, e.seenPairs = [512]int32{}, e.seenPairs[:0]
	type ranked struct {
		symbol
		gain int
	}
	all := make([]ranked, 0, len(e.gains))
	for s, gain := range e.gains {
		all = append(all, ranked{s, gain})
	}
	slices.SortFunc(all, func(a, b ranked) int {
		return cmp.Or(b.gain-a.gain, cmp.Compare(a.bytes, b.bytes), a.length-b.length)
	})
	best := make([]symbol, len(all))
	for i := range all {
		best[i] = all[i].symbol
	}
	return best
}

// install makes a table of the first symbols that find a place.
func (e *Encoder) install(symbols []symbol) {
	if old := e.table; old != nil {
		for _, bytes := range old.symbols[:old.n] {
			e.pairs[uint16(bytes)] = 0
		}
	}
	for i := range e.long {
		e.long[i] = longSymbol{bytes: 1} // matches nothing
	}
	for i := range e.singles {
		e.singles[i] = escape
	}
	t := &Table{}
	for _, s := range symbols {
		switch long := &e.long[hash(s.bytes)]; {
		case t.n == maxSymbols || s.length > 2 && long.length != 0:
			continue
		case s.length > 2:
			*long = longSymbol{s.bytes, ^uint64(0) >> (64 - 8*s.length), uint8(t.n), uint8(s.length)}
		case s.length == 2:
			e.pairs[uint16(s.bytes)] = 256 + uint16(t.n)
		default:
			e.singles[uint8(s.bytes)] = uint16(t.n)
		}
		t.symbols[t.n], t.lengths[t.n] = s.bytes, uint8(s.length)
		t.n++
	}
	e.table = t
}
