package lancefile

import (
	"math/bits"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// Bit-packing takes 1,024 values of T bits to 128*W bytes, in FastLanes order.
// There are L = 1024/T lanes. Lane l owns the words l, L+l, 2L+l and so on,
// which form one bit string, lowest bit first. Its r-th field of W bits is value
// 128*(r%8) + 16*laneOrder[r/8] + l.

const group = simd.Group

var laneOrder = [8]int{0, 4, 2, 6, 1, 5, 3, 7}

type word interface {
	uint8 | uint16 | uint32 | uint64
}

func bitsOf[T word]() int { return bits.Len64(uint64(^T(0))) }

func packedSize(width int) int { return group / 8 * width }

// A row is one word of every lane, so eight bytes of it can be handled at once whatever T is.
type laneRow = [group / 64]uint64

// rowOf is the place, among the rows of plain values of that many bits, of each lane's r-th field.
func rowOf(values []byte, r, valueBits int) *laneRow {
	return rowAt(values[(16*(r&7)+2*laneOrder[r>>3])*valueBits:], 0)
}

func rowAt(data []byte, row int) *laneRow {
	return (*laneRow)(mem.Cast[uint64](data[row*group/8:][:group/8]))
}

// lowBitsOf has the n lowest bits of each value in a word.
func lowBitsOf(valueBits, n int) uint64 {
	return [...]uint64{1: 0x0101010101010101, 2: 0x0001000100010001, 4: 1<<32 | 1, 8: 1}[valueBits/8] * (1<<n - 1)
}

// unpackGroup fills dst with one group of values of size bytes each.
func unpackGroup(dst, src []byte, size, width int) {
	if size == 2 {
		simd.Unpack((*[group]uint16)(mem.Cast[uint16](dst)), src, width)
		return
	} else if width == 0 {
		clear(dst[:group*size])
		return
	}
	valueBits := 8 * size
	for r, at, shift := 0, 0, 0; r < valueBits; r++ {
		out, low := rowOf(dst, r, valueBits), min(width, valueBits-shift)
		if mask := lowBitsOf(valueBits, low); low == width {
			shiftRow(out, rowAt(src, at), -shift, mask)
		} else {
			joinRows(out, rowAt(src, at), rowAt(src, at+1), low, valueBits, mask, lowBitsOf(valueBits, width))
		}
		shift += width
		if shift >= valueBits {
			at, shift = at+1, shift-valueBits
		}
	}
}

// shiftRow rotates each word to the left, and keeps the bits of a mask.
func shiftRow(out, in *laneRow, by int, mask uint64) {
	for i := 0; i < len(in)-3; i += 4 {
		out[i], out[i+1] = bits.RotateLeft64(in[i], by)&mask, bits.RotateLeft64(in[i+1], by)&mask
		out[i+2], out[i+3] = bits.RotateLeft64(in[i+2], by)&mask, bits.RotateLeft64(in[i+3], by)&mask
	}
}

// joinRows makes fields of the highest low bits of the values in one row, and the lowest of those in the next.
func joinRows(out, first, second *laneRow, low, valueBits int, lowMask, mask uint64) {
	firstMask, secondMask := lowMask<<(valueBits-low), (mask&^lowMask)>>low
	if valueBits == 64 {
		// With the two parts in one word, a single rotation puts both in place.
		for i := 0; i < len(out)-1; i += 2 {
			out[i] = bits.RotateLeft64(first[i]&firstMask|second[i]&secondMask, low)
			out[i+1] = bits.RotateLeft64(first[i+1]&firstMask|second[i+1]&secondMask, low)
		}
		return
	}
	for i := range out {
		out[i] = first[i]&firstMask>>((valueBits-low)&63) | second[i]&secondMask<<(low&63)
	}
}

// packGroup is the inverse of unpackGroup. Every value must fit the width.
func packGroup(dst, src []byte, size, width int) {
	if size == 2 {
		simd.Pack(dst, (*[group]uint16)(mem.Cast[uint16](src)), width)
		return
	}
	valueBits := 8 * size
	for r, at, shift := 0, 0, 0; r < valueBits && width > 0; r++ {
		in := rowOf(src, r, valueBits)
		out := rowAt(dst, at)
		low := min(width, valueBits-shift)
		if mask := lowBitsOf(valueBits, low) << shift; shift == 0 {
			*out = *in
		} else {
			addRow(out, in, shift, mask)
		}
		if low < width {
			shiftRow(rowAt(dst, at+1), in, -low, lowBitsOf(valueBits, width-low))
		}
		shift += width
		if shift >= valueBits {
			at, shift = at+1, shift-valueBits
		}
	}
}

// addRow is shiftRow, but keeps the bits that out has.
func addRow(out, in *laneRow, by int, mask uint64) {
	for i := 0; i < len(in)-3; i += 4 {
		out[i] |= bits.RotateLeft64(in[i], by) & mask
		out[i+1] |= bits.RotateLeft64(in[i+1], by) & mask
		out[i+2] |= bits.RotateLeft64(in[i+2], by) & mask
		out[i+3] |= bits.RotateLeft64(in[i+3], by) & mask
	}
}
