package posting

import (
	"encoding/binary"
	"math"
	"math/bits"

	"github.com/rowremap/remap/internal/mem"
)

// Packed values come in 32 rows of 4 or 8 lanes. Each lane is a bit string, lowest bit first,
// and the 32-bit words of the lanes alternate. Here a uint64 works on two lanes at once.

var le = binary.LittleEndian

func bothLanes(width uint) uint64 { return (1<<(width&63) - 1) * (1<<32 + 1) }

// unpack fills dst, and returns the rest of src.
func unpack(dst []uint32, src []byte, width byte) (rest []byte, ok bool) {
	size := len(dst) / 8 * int(width)
	if width > 32 || size > len(src) {
		return nil, false
	}
	if width == 0 {
		clear(dst)
		return src, true
	}
	for lane := 0; lane < len(dst)/32; lane += 4 {
		if vectorized {
			unpackVector(&dst[lane], &src[4*lane], int(width), len(dst)/8)
		} else {
			unpackFour(mem.Cast[uint64](dst[lane:]), mem.Cast[uint64](src[4*lane:size]), len(dst)/64, uint(width))
		}
	}
	return src[size:], true
}

func unpackFour(out, in []uint64, stride int, width uint) {
	mask := bothLanes(width)
	shift, at := uint(0), 0
	a, b := in[0], in[1]
	for row := 0; row < len(out)-1; row += stride {
		x, y := a>>(shift&63), b>>(shift&63)
		shift += width
		if shift >= 32 {
			at += stride
			if at < len(in)-1 {
				a, b = in[at], in[at+1]
			}
			shift -= 32
			had := (width - shift) & 63
			low := bothLanes(had)
			x, y = x&low|a<<had&^low, y&low|b<<had&^low
		}
		out[row], out[row+1] = x&mask, y&mask
	}
}

// appendPacked packs values, none of which may be wider than width.
func appendPacked(dst []byte, values []uint32, width int) []byte {
	packed := mem.Extend(&dst, len(values)/8*width)
	for lane := 0; lane < len(values)/32 && width > 0; lane += 4 {
		if vectorized {
			packVector(&values[lane], &packed[4*lane], width, len(values)/8)
		} else {
			packFour(mem.Cast[uint64](packed[4*lane:]), mem.Cast[uint64](values[lane:]), len(values)/64, uint(width))
		}
	}
	return dst
}

func packFour(out, in []uint64, stride int, width uint) {
	var a, b uint64
	shift, at := uint(0), 0
	for row := 0; row < len(in)-1; row += stride {
		x, y := in[row], in[row+1]
		if shift+width < 32 {
			a, b = a|x<<(shift&63), b|y<<(shift&63)
			shift += width
			continue
		}
		room := (32 - shift) & 63
		low := bothLanes(room)
		out[at], out[at+1] = a|x&low<<(shift&63), b|y&low<<(shift&63)
		a, b = x&^low>>room, y&^low>>room
		shift = width - room
		at += stride
	}
}

// unpackSized reads a byte with the width, and then the values.
func unpackSized(dst []uint32, src []byte) (rest []byte, ok bool) {
	if len(src) == 0 {
		return nil, false
	}
	return unpack(dst, src[1:], src[0])
}

func appendSized(dst []byte, values []uint32) []byte {
	var all uint64
	for pairs := mem.Cast[uint64](values); len(pairs) >= 4; pairs = pairs[4:] {
		all |= pairs[0] | pairs[1] | pairs[2] | pairs[3]
	}
	return appendUpTo(dst, values, uint32(all|all>>32))
}

// appendUpTo is appendSized for values whose highest is known.
func appendUpTo(dst []byte, values []uint32, highest uint32) []byte {
	width := bits.Len32(highest)
	return appendPacked(append(dst, byte(width)), values, width)
}

// Patched values are a byte with the width, one with the number of exceptions, the packed low
// bits of all values, and for each exception a byte with its place and a varint with its high bits.
const mostExceptions = 31

func unpackPatched(dst []uint32, src []byte) (rest []byte, ok bool) {
	if len(src) < 2 {
		return nil, false
	}
	width, exceptions := src[0], src[1]
	rest, ok = unpack(dst, src[2:], width)
	if !ok {
		return nil, false
	}
	for range exceptions {
		if len(rest) == 0 || int(rest[0]) >= len(dst) {
			return nil, false
		}
		var high [1]uint32
		at := rest[0]
		rest, ok = readVarints(high[:], rest[1:])
		if !ok {
			return nil, false
		}
		dst[at] |= high[0] << width
	}
	return rest, true
}

func appendPatched(dst []byte, values []uint32) []byte {
	var ofWidth [33]int
	widest := 0
	for _, value := range values {
		ofWidth[bits.Len32(value)]++
		widest = max(widest, bits.Len32(value))
	}
	best, bestSize, bestExceptions := widest, len(values)/8*widest, 0
	for width := widest - 1; width >= 0; width-- {
		size, exceptions := len(values)/8*width, 0
		for wider := width + 1; wider <= widest; wider++ {
			size += ofWidth[wider] * (1 + (wider-width+6)/7)
			exceptions += ofWidth[wider]
		}
		if exceptions <= mostExceptions && size < bestSize {
			best, bestSize, bestExceptions = width, size, exceptions
		}
	}
	dst = append(dst, byte(best), byte(bestExceptions))
	if bestExceptions == 0 {
		return appendPacked(dst, values, best)
	}
	var low [LargeBlock]uint32
	for i, value := range values {
		low[i] = value & (1<<best - 1)
	}
	dst = appendPacked(dst, low[:len(values)], best)
	for i, value := range values {
		if value != low[i] {
			dst = append(dst, byte(i))
			dst = binary.AppendUvarint(dst, uint64(value>>best))
		}
	}
	return dst
}

func readVarints(dst []uint32, src []byte) (rest []byte, ok bool) {
	at := 0
	for i := range dst {
		// Sizes vary at random, so those up to 3 bytes take no branch.
		if at+4 <= len(src) {
			if word := le.Uint32(src[at:]); word&0x808080 != 0x808080 {
				ends := ^word & 0x808080
				word &= ends ^ (ends - 1)
				dst[i] = word&0x7f | word>>1&0x3f80 | word>>2&0x1fc000
				at += bits.TrailingZeros32(ends)/8 + 1
				continue
			}
		}
		value, size := binary.Uvarint(src[at:])
		if size <= 0 || value > math.MaxUint32 {
			return nil, false
		}
		dst[i] = uint32(value)
		at += size
	}
	return src[at:], true
}

// readCounts is readVarints for values that end a block, and that mostly take a byte each.
func readCounts(dst []uint32, src []byte) (rest []byte, ok bool) {
	if len(src) != len(dst) {
		return readVarints(dst, src)
	}
	var all byte
	for i, value := range src {
		dst[i] = uint32(value)
		all |= value
	}
	return nil, all < 0x80
}

func appendVarints(dst []byte, values []uint32) []byte {
	at := len(dst)
	mem.Extend(&dst, binary.MaxVarintLen32*len(values))
	for _, value := range values {
		if value >= 1<<21 {
			at += binary.PutUvarint(dst[at:], uint64(value))
			continue
		}
		second, third := (0x7f-value)>>31, (0x3fff-value)>>31
		le.PutUint32(dst[at:], value&0x7f|value&0x3f80<<1|value&0x1fc000<<2|second<<7|third<<15)
		at += int(1 + second + third)
	}
	return dst[:at]
}

// appendCounts is appendVarints for values that mostly take a byte each.
func appendCounts(dst []byte, values []uint32) []byte {
	var all uint32
	out := mem.Extend(&dst, len(values))[:len(values)]
	for i, value := range values {
		out[i] = byte(value)
		all |= value
	}
	if all >= 0x80 {
		return appendVarints(dst[:len(dst)-len(values)], values)
	}
	return dst
}
