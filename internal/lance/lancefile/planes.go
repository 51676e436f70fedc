package lancefile

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/klauspost/compress/huff0"

	"github.com/rowremap/remap/internal/mem"
)

// planeCoder writes byte-split values in a zstd frame (RFC 8878) with one block
// per byte plane.
//
// Each plane needs a Huffman table of its own and gains nothing from matches.
// A zstd encoder cannot be told either, and comes out larger than bit-packing.
type planeCoder struct {
	planes  []byte
	huffman huff0.Scratch
}

// The block types of a zstd frame.
const (
	rawBlock = iota
	repeatBlock
	compressedBlock
)

func appendFrameHeader(dst []byte, plainSize int) []byte {
	const singleSegmentWith32BitSize = 0b10_1_00000
	dst = binary.LittleEndian.AppendUint64(dst, uint64(plainSize))
	dst = append(append(dst, zstdMagic...), singleSegmentWith32BitSize)
	return binary.LittleEndian.AppendUint32(dst, uint32(plainSize))
}

// appendValues takes values of size bytes each.
func (p *planeCoder) appendValues(dst, values []byte, size int) []byte {
	dst = appendFrameHeader(dst, len(values))
	p.planes = mem.Sized(p.planes, len(values))
	splitPlanes(p.planes, values, size)
	for plane := range slices.Chunk(p.planes, len(values)/size) {
		dst = p.appendPlane(dst, plane)
	}
	return appendBlockHeader(dst, rawBlock, 0, true)
}

// splitPlanes stores byte 0 of every value, then byte 1, and so on.
func splitPlanes(planes, values []byte, size int) {
	n := len(values) / size
	for plane := range size {
		out := planes[plane*n : (plane+1)*n]
		for i := range out {
			out[i] = values[i*size+plane]
		}
	}
}

// joinPlanes is the inverse of splitPlanes.
func joinPlanes(values, planes []byte, size int) {
	n := len(values) / size
	for plane := range size {
		for i, b := range planes[plane*n : (plane+1)*n] {
			values[i*size+plane] = b
		}
	}
}

// appendFrame widens 16-bit values to 32 bits.
func (p *planeCoder) appendFrame(dst []byte, values []uint16) []byte {
	dst = appendFrameHeader(dst, 4*len(values))
	p.planes = mem.Sized(p.planes, len(values))
	for shift := 0; shift <= 8; shift += 8 {
		for i, value := range values {
			p.planes[i] = byte(value >> shift)
		}
		dst = p.appendPlane(dst, p.planes)
	}
	// The two upper planes are all zero.
	return append(appendBlockHeader(dst, repeatBlock, 2*len(values), true), 0)
}

func (p *planeCoder) appendPlane(dst, plane []byte) []byte {
	const literalsHeaderSize, huffmanWith18BitSizes, noSequences = 5, 0b11_10, 0
	p.huffman.Reuse = huff0.ReusePolicyNone
	coded, _, err := huff0.Compress4X(plane, &p.huffman)
	size := literalsHeaderSize + len(coded) + 1
	switch {
	case errors.Is(err, huff0.ErrUseRLE):
		return append(appendBlockHeader(dst, repeatBlock, len(plane), false), plane[0])
	case err != nil || size >= len(plane):
		return append(appendBlockHeader(dst, rawBlock, len(plane), false), plane...)
	}
	header := huffmanWith18BitSizes | uint64(len(plane))<<4 | uint64(len(coded))<<22
	dst = appendBlockHeader(dst, compressedBlock, size, false)
	dst = append(binary.LittleEndian.AppendUint32(dst, uint32(header)), byte(header>>32))
	return append(append(dst, coded...), noSequences)
}

func appendBlockHeader(dst []byte, kind, size int, last bool) []byte {
	header := size<<3 | kind<<1
	if last {
		header |= 1
	}
	return append(dst, byte(header), byte(header>>8), byte(header>>16))
}
