// Package simd holds the inner loops of row map decoding and translation.
//
// Every kernel has a plain Go twin that defines its result. AVX2 or NEON code
// is chosen at start-up where it pays; the build tag purego leaves it out.
// Kernels allocate nothing, keep no reference to their arguments, and panic
// only where indexing a slice would: on a buffer that is too short.
package simd

import "math/bits"

// Group is the number of values in one packed group.
const Group = 1024

// Null is the label that stands for a deleted row.
const Null = 0xFFFF

// Counters holds, for each label, the next value that [Sweep] hands out. With
// one entry for every uint16, indexing it needs no bounds check.
type Counters[T uint32 | uint64] [1 << 16]T

// Kernels names the code in use: "avx2", "neon" or "go".
func Kernels() string {
	if vectorized {
		return vectorName
	}
	return "go"
}

// Unpack decodes one group of values of width bits, 0 to 16, from the first
// 128*width bytes of src.
//
// The group is in FastLanes order: 64 lanes of 16-bit words, where lane l owns
// words l, 64+l, 128+l and so on. Those words form one bit string, lowest bit
// first, whose r-th field is value 128*(r%8) + 64*(r/8) + l.
func Unpack(dst *[Group]uint16, src []byte, width int) {
	src = src[:checkedSize(width):len(src)]
	switch {
	case width == 0:
		clear(dst[:])
	case vectorized:
		unpackVector(dst, &src[0], width)
	default:
		unpackGo(dst, src, width)
	}
}

// Pack is the inverse of [Unpack]. Every value must fit in width bits.
func Pack(dst []byte, src *[Group]uint16, width int) {
	dst = dst[:checkedSize(width):len(dst)]
	if vectorized && width > 0 {
		packVector(&dst[0], src, width)
	} else {
		packGo(dst, src, width)
	}
}

func checkedSize(width int) int {
	if uint(width) > 16 {
		panic("simd: packed width is not in 0..16")
	}
	return Group / 8 * width
}

// BlendNulls overwrites a label with [Null] wherever its level is 1, and
// returns how many it overwrote. The levels are a packed group of width 1.
func BlendNulls(labels *[Group]uint16, levels *[Group / 8]byte) int {
	if vectorized {
		return blendNullsVector(labels, levels)
	}
	return blendNullsGo(labels, levels)
}

// Count returns how many labels equal label.
func Count(labels []uint16, label uint16) int {
	const step, longest = 64, 1 << 18 // no 16-bit lane overflows in one call
	total := 0
	for vectorized && len(labels) >= step {
		n := min(len(labels), longest) &^ (step - 1)
		total += countVector(&labels[0], n, label)
		labels = labels[n:]
	}
	return total + countGo(labels, label)
}

// Lookup replaces each value v with table[v]. It reports false, and leaves
// values undefined, if one is outside the table.
func Lookup(values, table []uint16) bool {
	const step = 16
	if n := len(values) &^ (step - 1); vectorized && n > 0 && 0 < len(table) && len(table) <= 16 {
		var planes [32]byte // low bytes, then high bytes, for a byte shuffle each
		for i, entry := range table {
			planes[i], planes[16+i] = byte(entry), byte(entry>>8)
		}
		if highest := lookupVector(&values[0], n, &planes); highest >= len(table) {
			return false
		}
		values = values[n:]
	}
	return lookupGo(values, table)
}

// Sweep gives each row the next value of its label's counter: dst[i] becomes
// next[labels[i]], which then goes up by one. A row labelled [Null] gets all
// ones, and next[Null] is overwritten. No other counter may reach all ones.
func Sweep[T uint32 | uint64](dst []T, labels []uint16, next *Counters[T]) {
	const step = 16
	dst = dst[:len(labels):len(dst)]
	next[Null] = ^T(0)
	if n := len(labels) &^ (step - 1); vectorized && n > 0 {
		switch first := any(&dst[0]).(type) {
		case *uint64:
			sweep64Vector(first, &labels[0], n, any(&next[0]).(*uint64))
		case *uint32:
			sweep32Vector(first, &labels[0], n, any(&next[0]).(*uint32))
		}
		dst, labels = dst[n:], labels[n:]
	}
	sweepGo(dst, labels, next)
}

// SweepTwo is [Sweep] for labels that are all 0 or 1, or else the result is undefined.
// It keeps the two counters in registers, where no row waits for a store.
func SweepTwo[T uint32 | uint64](dst []T, labels []uint16, next *Counters[T]) {
	next[0], next[1] = sweepTwoGo(dst[:len(labels):len(dst)], labels, next[0], next[1])
}

// SweepRuns is [Sweep] for rows given as runs, none of them deleted: labels[i]
// stands for lengths[i] rows. It stops at the end of dst, and returns the rows
// that it filled. The rest of dst is undefined.
func SweepRuns[T uint32 | uint64](dst []T, labels []uint16, lengths []byte, next *Counters[T]) int {
	const overshoot = 256 // the most that the vector code stores for one run
	lengths = lengths[:len(labels):len(lengths)]
	var runs, rows int
	if vectorized && len(labels) > 0 && len(dst) >= overshoot {
		switch first := any(&dst[0]).(type) {
		case *uint64:
			counters := any(&next[0]).(*uint64)
			runs, rows = sweepRuns64Vector(first, len(dst)-overshoot, &labels[0], &lengths[0], len(labels), counters)
		case *uint32:
			counters := any(&next[0]).(*uint32)
			runs, rows = sweepRuns32Vector(first, len(dst)-overshoot, &labels[0], &lengths[0], len(labels), counters)
		}
	}
	return rows + sweepRunsGo(dst[rows:], labels[runs:], lengths[runs:], next)
}

// Increase returns the sum of after[i] - before[i], and false if one is negative.
func Increase(before, after []uint32) (uint64, bool) {
	const step = 8
	after = after[:len(before):len(after)]
	var sum, fallen uint64
	if n := len(before) &^ (step - 1); vectorized && n > 0 {
		sum, fallen = increaseVector(&before[0], &after[0], n)
		before, after = before[n:], after[n:]
	}
	rest, ok := increaseGo(before, after)
	return sum + rest, ok && fallen == 0
}

// Span says that Rows addresses from Address on are the rows from First on.
type Span struct {
	Address     uint64
	Rows, First uint32
}

// Locate turns addresses into rows, and has the processor start fetching
// table[row*entrySize] for each. An address picks its span by the low bits of its
// upper half, so len(spans) must be a power of two. Locate stops at the first
// address that is not in its span, and returns how many it handled.
func Locate(rows []uint32, addresses []uint64, spans []Span, table []byte, entrySize int) int {
	rows, _ = rows[:len(addresses):len(rows)], spans[0]
	if vectorized && len(addresses) > 0 && len(table) > 0 {
		return locateVector(&rows[0], &addresses[0], len(addresses), &spans[0], len(spans)-1, &table[0], entrySize)
	}
	return locateGo(rows, addresses, spans)
}

// Gather looks rows up in a table of little-endian entries of 1 to 4 bytes, which
// has 4 bytes to read at each. The high bits of an entry pick one of shifts, whose
// length must be a power of two, and dst[i] becomes the sum of the two.
//
// Meanwhile the processor starts fetching next and the memory after dst, which a
// caller who works through a long batch needs next.
func Gather(dst []uint64, rows []uint32, table []byte, entrySize int, shifts, next []uint64) {
	pageBits := 8*entrySize - bits.TrailingZeros(uint(len(shifts)))
	if entrySize < 1 || entrySize > 4 || pageBits < 0 || bits.OnesCount(uint(len(shifts))) != 1 {
		panic("simd: the shifts do not fit the entry size")
	}
	dst = dst[:len(rows):len(dst)]
	if vectorized && len(rows) > 0 && len(table) >= 4 {
		if len(next) == 0 {
			next = dst
		}
		last := len(table) - 4
		n := gatherVector(&dst[0], &rows[0], len(rows), &table[0], last, entrySize,
			&shifts[0], uint(pageBits), &next[0])
		dst, rows = dst[n:], rows[n:]
	}
	gatherGo(dst, rows, table, entrySize, shifts, uint(pageBits))
}

// Tally adds one to totals[label] for each label, [Null] included.
func Tally(labels []uint16, totals *Counters[uint32]) {
	tallyGo(labels, totals)
}
