package lancefile

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/rowremap/remap/internal/mem"
)

// integerStats say what each encoding of some integers would take.
type integerStats struct {
	n, size, runs int
	// packed is the bytes of inline packing, and width that of the widest value.
	packed, width int
}

func measure(values []byte, size int) integerStats {
	switch size {
	case 1:
		return measureWords(values)
	case 2:
		return measureWords(mem.Cast[uint16](values))
	case 4:
		return measureWords(mem.Cast[uint32](values))
	}
	return measureWords(mem.Cast[uint64](values))
}

func measureWords[T word](values []T) integerStats {
	s := integerStats{n: len(values), size: bitsOf[T]() / 8, runs: countRuns(values)}
	for part := range slices.Chunk(values, group) {
		width := widestOf(part)
		s.packed, s.width = s.packed+s.size+packedSize(width), max(s.width, width)
	}
	return s
}

func widestOf[T word](values []T) int {
	var all uint64
	words := mem.Cast[uint64](values)
	for ; len(words) >= 4; words = words[4:] {
		all |= words[0] | words[1] | words[2] | words[3]
	}
	for shift := 32; shift >= bitsOf[T](); shift /= 2 {
		all |= all >> shift
	}
	rest := T(all)
	for _, value := range values[len(values)&^(4*64/bitsOf[T]()-1):] {
		rest |= value
	}
	return bits.Len64(uint64(rest))
}

// countRuns counts long runs once for each 255 values. It stops early, at the
// number of values, if runs are so short that they cannot pay.
func countRuns[T word](values []T) int {
	runs := 1 + len(values)/255
	for at := 1; at < len(values); at += 16 * group {
		part := values[at-1 : min(at+16*group, len(values))]
		previous := part[0]
		for _, value := range part[1:] {
			if value != previous {
				runs++
			}
			previous = value
		}
		if runs > len(values)/2+group {
			return len(values)
		}
	}
	return runs
}

// best returns the smallest encoding for chunks, and its bytes.
func (s integerStats) best() (fixedCodec, int) {
	codec, bytes := fixedCodec{kind: flat, size: s.size}, s.n*s.size
	if s.packed < bytes {
		codec.kind, bytes = inlinePacked, s.packed
	}
	if coded := s.runs * (s.size + 1); coded < bytes {
		codec.kind, bytes = runLength, coded
	}
	return codec, bytes
}

// appendBlock is the inverse of decode from one buffer.
func (s *valueScratch) appendBlock(dst []byte, codec fixedCodec, values []byte) []byte {
	switch codec.kind {
	case runLength:
		start := len(dst) + 8
		dst, s.lengths = appendRuns(binary.LittleEndian.AppendUint64(dst, 0), s.lengths[:0], values, codec.size)
		binary.LittleEndian.PutUint64(dst[start-8:], uint64(len(dst)-start))
		return append(dst, s.lengths...)
	case inlinePacked, outOfLinePacked:
		for part := range slices.Chunk(values, group*codec.size) {
			dst = s.appendGroup(dst, codec, part)
		}
		return dst
	case byteSplit:
		splitPlanes(mem.Extend(&dst, len(values)), values, codec.size)
		return dst
	}
	return append(dst, values...)
}

func (s *valueScratch) appendGroup(dst []byte, codec fixedCodec, values []byte) []byte {
	width := codec.width
	if codec.kind == inlinePacked {
		width = widestOfBytes(values, codec.size)
		dst = binary.LittleEndian.AppendUint64(dst, uint64(width))[:len(dst)+codec.size]
	} else if len(values) < group*codec.size && len(values) <= packedSize(width) {
		return append(dst, values...)
	}
	if len(values) < group*codec.size {
		s.padded = mem.Sized(s.padded, group*codec.size)
		clear(s.padded[copy(s.padded, values):])
		values = s.padded
	}
	packGroup(mem.Extend(&dst, packedSize(width)), values, codec.size, width)
	return dst
}

func widestOfBytes(values []byte, size int) int {
	switch size {
	case 1:
		return widestOf(values)
	case 2:
		return widestOf(mem.Cast[uint16](values))
	case 4:
		return widestOf(mem.Cast[uint32](values))
	}
	return widestOf(mem.Cast[uint64](values))
}

func appendRuns(dst, lengths, values []byte, size int) (_, _ []byte) {
	switch size {
	case 1:
		return appendWordRuns(dst, lengths, values)
	case 2:
		return appendWordRuns(dst, lengths, mem.Cast[uint16](values))
	case 4:
		return appendWordRuns(dst, lengths, mem.Cast[uint32](values))
	}
	return appendWordRuns(dst, lengths, mem.Cast[uint64](values))
}

func appendWordRuns[T word](dst, lengths []byte, values []T) (_, _ []byte) {
	for len(values) > 0 {
		n, most := 1, min(len(values), 255)
		for n < most && values[n] == values[0] {
			n++
		}
		dst = append(dst, mem.Bytes(values[:1])...)
		lengths = append(lengths, byte(n))
		values = values[n:]
	}
	return dst, lengths
}
