package simd

import (
	"encoding/binary"
	"math/bits"

	"github.com/rowremap/remap/internal/mem"
)

// The twins work on four 16-bit lanes at a time in one uint64. They are
// unrolled by hand, because the compiler does not unroll loops.

const eachLane = 0x0001_0001_0001_0001

// lanes is one 16-bit word of each of a group's 64 lanes.
type lanes [16]uint64

// field returns the 64 values that the r-th fields of all lanes hold.
func field(values *[Group]uint16, r int) *lanes {
	return (*lanes)(mem.Cast[uint64](values[:])[32*(r&7)+16*(r>>3&1):])
}

func wordsAt(packed []uint64, word int) *lanes { return (*lanes)(packed[16*word:]) }

// lowBits has the lowest n bits of every lane set.
func lowBits(n int) uint64 { return (1<<(n&31) - 1) * eachLane }

func unpackGo(dst *[Group]uint16, src []byte, width int) {
	packed := mem.Cast[uint64](src)
	for r := range 16 {
		word, shift := r*width>>4, r*width&15
		if inFirst := 16 - shift; inFirst >= width {
			extractWhole(field(dst, r), wordsAt(packed, word), shift, lowBits(width))
		} else {
			both := (*[32]uint64)(packed[16*word:])
			extractSplit(field(dst, r), both, shift, lowBits(inFirst), lowBits(width-inFirst))
		}
	}
}

func extractWhole(out, in *lanes, shift int, mask uint64) {
	shift &= 15
	for i := 0; i <= 8; i += 8 {
		out[i], out[i+1] = in[i]>>shift&mask, in[i+1]>>shift&mask
		out[i+2], out[i+3] = in[i+2]>>shift&mask, in[i+3]>>shift&mask
		out[i+4], out[i+5] = in[i+4]>>shift&mask, in[i+5]>>shift&mask
		out[i+6], out[i+7] = in[i+6]>>shift&mask, in[i+7]>>shift&mask
	}
}

// extractSplit multiplies to shift left, as amd64 has one register for shift counts.
func extractSplit(out *lanes, in *[32]uint64, shift int, firstMask, secondMask uint64) {
	shift &= 15
	scale := uint64(1<<16) >> shift
	for i := 0; i <= 12; i += 4 {
		out[i] = in[i]>>shift&firstMask | in[i+16]&secondMask*scale
		out[i+1] = in[i+1]>>shift&firstMask | in[i+17]&secondMask*scale
		out[i+2] = in[i+2]>>shift&firstMask | in[i+18]&secondMask*scale
		out[i+3] = in[i+3]>>shift&firstMask | in[i+19]&secondMask*scale
	}
}

func packGo(dst []byte, src *[Group]uint16, width int) {
	clear(dst)
	packed := mem.Cast[uint64](dst)
	for r := 0; r < 16 && width > 0; r++ {
		word, shift := r*width>>4, r*width&15
		inFirst := min(width, 16-shift)
		in := field(src, r)
		first := wordsAt(packed, word)
		mask := lowBits(inFirst)
		for i := range in {
			first[i] |= in[i] & mask << shift
		}
		if inFirst < width {
			second := wordsAt(packed, word+1)
			mask := lowBits(width - inFirst)
			for i := range in {
				second[i] = in[i] >> (inFirst & 15) & mask
			}
		}
	}
}

func blendNullsGo(labels *[Group]uint16, levels *[Group / 8]byte) int {
	values := (*[Group / 4]uint64)(mem.Cast[uint64](labels[:]))
	nulls := 0
	for i, word := range (*lanes)(mem.Cast[uint64](levels[:])) {
		nulls += bits.OnesCount64(word)
		blend := func(r int) { values[i+32*(r&7)+16*(r>>3)] |= word >> r & eachLane * Null }
		blend(0)
		blend(1)
		blend(2)
		blend(3)
		blend(4)
		blend(5)
		blend(6)
		blend(7)
		blend(8)
		blend(9)
		blend(10)
		blend(11)
		blend(12)
		blend(13)
		blend(14)
		blend(15)
	}
	return nulls
}

func countGo(labels []uint16, label uint16) int {
	const low15 = 0x7FFF * eachLane
	wanted := uint64(label) * eachLane
	// differs has a 1 in each lane that is not the label.
	differs := func(four uint64) uint64 {
		x := four ^ wanted
		return (x&low15 + low15 | x) >> 15 & eachLane
	}
	total := 0
	words := mem.Cast[uint64](labels)
	for i := 0; i < len(words)-3; i += 4 {
		w := (*[4]uint64)(words[i : i+4])
		total += 16 - int((differs(w[0])+differs(w[1])+differs(w[2])+differs(w[3]))*eachLane>>48)
	}
	for _, l := range labels[len(labels)&^15:] {
		if l == label {
			total++
		}
	}
	return total
}

func lookupGo(values, table []uint16) bool {
	for ; len(values) >= 4; values = values[4:] {
		a, b, c, d := int(values[0]), int(values[1]), int(values[2]), int(values[3])
		if a >= len(table) || b >= len(table) || c >= len(table) || d >= len(table) {
			return false
		}
		values[0], values[1], values[2], values[3] = table[a], table[b], table[c], table[d]
	}
	for i, v := range values {
		if int(v) >= len(table) {
			return false
		}
		values[i] = table[v]
	}
	return true
}

// isRun reports whether sixteen labels are all the same. Counting such rows one
// by one would make each wait for the store of the one before.
func isRun(w *[4]uint64) bool {
	return w[0] == w[3] && w[0] == w[1] && w[0] == w[2] && w[0] == bits.RotateLeft64(w[0], 16)
}

func sweepGo[T uint32 | uint64](dst []T, labels []uint16, next *Counters[T]) {
	_ = next[0]
	take := func(label uint16) T {
		value := next[label]
		next[label] = max(value+1, value) // all ones stays all ones
		return value
	}
	words := mem.Cast[uint64](labels)
	whole := len(labels) &^ 15
	for i := 0; i < whole; i += 16 {
		in := (*[16]uint16)(labels[i : i+16])
		out := (*[16]T)(dst[i : i+16])
		if isRun((*[4]uint64)(words[i>>2:i>>2+4])) && in[0] != Null {
			v := next[in[0]]
			next[in[0]] = v + 16
			for k := 0; k <= 12; k, v = k+4, v+4 {
				out[k], out[k+1], out[k+2], out[k+3] = v, v+1, v+2, v+3
			}
			continue
		}
		out[0] = take(in[0])
		out[1] = take(in[1])
		out[2] = take(in[2])
		out[3] = take(in[3])
		out[4] = take(in[4])
		out[5] = take(in[5])
		out[6] = take(in[6])
		out[7] = take(in[7])
		out[8] = take(in[8])
		out[9] = take(in[9])
		out[10] = take(in[10])
		out[11] = take(in[11])
		out[12] = take(in[12])
		out[13] = take(in[13])
		out[14] = take(in[14])
		out[15] = take(in[15])
	}
	for i := whole; i < len(labels); i++ {
		dst[i] = take(labels[i])
	}
}

func sweepTwoGo[T uint32 | uint64](dst []T, labels []uint16, zero, one T) (T, T) {
	both := zero + one
	take := func(label uint16, row T) T {
		value := both + row - one
		if label != 0 {
			value = one
		}
		one += T(label)
		return value
	}
	whole := len(labels) &^ 7
	for i := 0; i < whole; i, both = i+8, both+8 {
		in := (*[8]uint16)(labels[i : i+8])
		out := (*[8]T)(dst[i : i+8])
		out[0] = take(in[0], 0)
		out[1] = take(in[1], 1)
		out[2] = take(in[2], 2)
		out[3] = take(in[3], 3)
		out[4] = take(in[4], 4)
		out[5] = take(in[5], 5)
		out[6] = take(in[6], 6)
		out[7] = take(in[7], 7)
	}
	for i := whole; i < len(labels); i, both = i+1, both+1 {
		dst[i] = take(labels[i], 0)
	}
	return both - one, one
}

func sweepRunsGo[T uint32 | uint64](dst []T, labels []uint16, lengths []byte, next *Counters[T]) int {
	at := 0
	for i, label := range labels {
		v, end := next[label], min(at+int(lengths[i]), len(dst))
		next[label] = v + T(end-at)
		// Eight at a time may pass the end of the run: the next run overwrites them.
		for ; at < end && at+8 <= len(dst); at, v = at+8, v+8 {
			out := (*[8]T)(dst[at : at+8])
			out[0], out[1], out[2], out[3], out[4], out[5], out[6], out[7] = v, v+1, v+2, v+3, v+4, v+5, v+6, v+7
		}
		for ; at < end; at, v = at+1, v+1 {
			dst[at] = v
		}
		at = end
	}
	return at
}

func increaseGo(before, after []uint32) (uint64, bool) {
	var sum, signs uint64
	after = after[:len(before)]
	for i, count := range before {
		difference := uint64(after[i]) - uint64(count)
		sum, signs = sum+difference, signs|difference
	}
	return sum, signs>>63 == 0
}

func tallyGo(labels []uint16, totals *Counters[uint32]) {
	_ = totals[0]
	words := mem.Cast[uint64](labels)
	whole := len(labels) &^ 15
	for i := 0; i < whole; i += 16 {
		in := (*[16]uint16)(labels[i : i+16])
		if isRun((*[4]uint64)(words[i>>2 : i>>2+4])) {
			totals[in[0]] += 16
			continue
		}
		for k := 0; k <= 8; k += 8 {
			totals[in[k]]++
			totals[in[k+1]]++
			totals[in[k+2]]++
			totals[in[k+3]]++
			totals[in[k+4]]++
			totals[in[k+5]]++
			totals[in[k+6]]++
			totals[in[k+7]]++
		}
	}
	for _, label := range labels[whole:] {
		totals[label]++
	}
}

func locateGo(rows []uint32, addresses []uint64, spans []Span) int {
	rows = rows[:len(addresses)]
	mask := uint64(len(spans) - 1)
	for i, address := range addresses {
		span := &spans[address>>32&mask]
		offset := address - span.Address
		if offset >= uint64(span.Rows) {
			return i
		}
		rows[i] = span.First + uint32(offset)
	}
	return len(addresses)
}

func gatherGo(dst []uint64, rows []uint32, table []byte, entrySize int, shifts []uint64, pageBits uint) {
	allOnes := uint32(1)<<(8*entrySize) - 1
	dst = dst[:len(rows)]
	for i, row := range rows {
		at := int(row) * entrySize
		entry := uint64(binary.LittleEndian.Uint32(table[at:at+4:len(table)]) & allOnes)
		dst[i] = shifts[entry>>(pageBits&63)] + entry
	}
}
