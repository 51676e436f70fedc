package lancefile

import (
	"math/bits"

	"github.com/rowremap/remap/internal/cast"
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

// unpackGroup fills dst with one group of values of size bytes each.
func unpackGroup(dst, src []byte, size, width int) {
	switch size {
	case 1:
		unpackLanes(dst, src, width)
	case 2:
		simd.Unpack((*[group]uint16)(cast.Slice[uint16](dst)), src, width)
	case 4:
		unpackLanes(cast.Slice[uint32](dst), cast.Slice[uint32](src), width)
	default:
		unpackLanes(cast.Slice[uint64](dst), cast.Slice[uint64](src), width)
	}
}

func unpackLanes[T word](dst, src []T, width int) {
	if width == 0 {
		clear(dst[:group])
		return
	}
	size := bitsOf[T]()
	lanes, mask := group/size, ^T(0)>>(size-width)
	for r := range size {
		out := dst[128*(r&7)+16*laneOrder[r>>3]:][:lanes]
		at, shift := r*width/size*lanes, r*width%size
		first := src[at:][:len(out)]
		if shift+width <= size {
			for l := range out {
				out[l] = first[l] >> (shift & 63) & mask
			}
			continue
		}
		second := src[at+lanes:][:len(out)]
		for l := range out {
			out[l] = (first[l]>>(shift&63) | second[l]<<((size-shift)&63)) & mask
		}
	}
}

// packGroup is the inverse of unpackGroup. Every value must fit the width.
func packGroup(dst, src []byte, size, width int) {
	switch size {
	case 1:
		packLanes(dst, src, width)
	case 2:
		simd.Pack(dst, (*[group]uint16)(cast.Slice[uint16](src)), width)
	case 4:
		packLanes(cast.Slice[uint32](dst), cast.Slice[uint32](src), width)
	default:
		packLanes(cast.Slice[uint64](dst), cast.Slice[uint64](src), width)
	}
}

func packLanes[T word](dst, src []T, width int) {
	size := bitsOf[T]()
	lanes := group / size
	clear(dst[:width*lanes])
	for r := 0; r < size && width > 0; r++ {
		in := src[128*(r&7)+16*laneOrder[r>>3]:][:lanes]
		at, shift := r*width/size*lanes, r*width%size
		first := dst[at:][:len(in)]
		if shift+width <= size {
			for l, value := range in {
				first[l] |= value << (shift & 63)
			}
			continue
		}
		second := dst[at+lanes:][:len(in)]
		for l, value := range in {
			first[l] |= value << (shift & 63)
			second[l] = value >> ((size - shift) & 63)
		}
	}
}
