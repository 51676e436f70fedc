package numfile

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/mem"
)

// A Snappy block is its plain size as a varint, then elements whose first byte ends
// in their kind:
//
//	00  literal: (size-1)<<2, then the bytes; 63<<2 means that size-1 follows as u32
//	01  near copy of 4 to 11 bytes: distance>>8<<5 | (size-4)<<2, then the distance's low byte
//	10  copy: (size-1)<<2, then the distance as u16

// addressCompressor writes Snappy blocks of addresses. What repeats in those is the
// upper bytes of the last address in the same fragment, so it looks only there.
// BenchmarkSnappy on an AMD EPYC: 5.7 ns an address, against 18 ns for s2.EncodeSnappy, whose blocks are 5% larger,
// and 39 ns for snappy.Encode.
type addressCompressor struct {
	// The latest address with these low bits of its fragment id, and its position in the block.
	last [1 << 12]struct {
		address uint64
		at      int
	}
}

// compress returns the block for prefix followed by the addresses, in the memory of buffer.
func (c *addressCompressor) compress(buffer, prefix []byte, addresses []uint64) []byte {
	const mostPerAddress, slack = 9, 32
	block := mem.Sized(buffer, len(prefix)+mostPerAddress*len(addresses)+slack)[:0]
	block = binary.AppendUvarint(block, uint64(len(prefix)+8*len(addresses)))
	block = appendLiteral(block, prefix)
	size := c.encode(block[len(block):cap(block)], addresses)
	if size < 8*len(addresses) {
		return block[:len(block)+size]
	}
	return appendLiteral(block, mem.Bytes(addresses))
}

func appendLiteral(block, data []byte) []byte {
	if len(data) == 0 {
		return block
	}
	block = append(block, 63<<2)
	block = binary.LittleEndian.AppendUint32(block, uint32(len(data)-1))
	return append(block, data...)
}

// encode stores each address as a literal of its low bytes, and a copy of the rest.
func (c *addressCompressor) encode(dst []byte, addresses []uint64) (size int) {
	clear(c.last[:])
	const farthest = 1<<16 - 1
	for i, address := range addresses {
		slot := &c.last[address>>32%uint64(len(c.last))]
		at := 8*i + farthest + 1 // so that an empty slot is too far
		distance := at - slot.at
		differing := address ^ slot.address
		slot.address = address
		slot.at = at
		out := (*[12]byte)(dst[size : size+12])
		binary.LittleEndian.PutUint64(out[1:], address)
		if differing>>32|uint64(distance>>16) != 0 {
			// There is nothing to copy: a literal of all 8 bytes.
			out[0] = 7 << 2
			size += 9
			continue
		}
		// The literal has the 1 to 4 low bytes that differ.
		own := 4 + below(int(differing), 1<<24) + below(int(differing), 1<<16) + below(int(differing), 1<<8)
		out[0] = byte(own-1) << 2
		// A near copy differs from the other kind in its first byte, and has no third.
		near := below(distance, 1<<11)
		copied := distance<<8 + (7-own)<<2 + 2 + near&(distance>>3&0xE0-3<<2-1)
		binary.LittleEndian.PutUint32(out[(1+own)&7:], uint32(copied))
		size += own + 4 + near
	}
	return size
}

// below is -1 if a < b, and else 0. Addresses would make a branch unpredictable.
func below(a, b int) int { return (a - b) >> 63 }
