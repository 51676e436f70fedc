package column

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/cast"
)

// A Snappy block is its plain size as a varint, then elements whose first byte ends
// in their kind:
//
//	00  literal: (size-1)<<2, then the bytes; 63<<2 means that size-1 follows as u32
//	01  near copy of 4 to 11 bytes: distance>>8<<5 | (size-4)<<2, then the distance's low byte
//	10  copy: (size-1)<<2, then the distance as u16

// addressCompressor writes Snappy blocks of addresses. What repeats in those is the
// upper bytes of the last address in the same fragment. Looking only there comes within
// a few percent of a general encoder's size, at many times its speed.
type addressCompressor struct {
	last [1 << 12]uint32 // by the low bits of a fragment id: the index of its latest address
}

// compress returns the block for prefix followed by the addresses, in the memory of buffer.
func (c *addressCompressor) compress(buffer, prefix []byte, addresses []uint64) []byte {
	const mostPerAddress, slack = 9, 32
	block := cast.Sized(buffer, len(prefix)+mostPerAddress*len(addresses)+slack)[:0]
	block = appendLiteral(binary.AppendUvarint(block, uint64(len(prefix)+8*len(addresses))), prefix)
	if size := c.encode(block[len(block):cap(block)], addresses); size < 8*len(addresses) {
		return block[:len(block)+size]
	}
	return appendLiteral(block, cast.Bytes(addresses))
}

func appendLiteral(block, data []byte) []byte {
	if len(data) == 0 {
		return block
	}
	return append(binary.LittleEndian.AppendUint32(append(block, 63<<2), uint32(len(data)-1)), data...)
}

// encode stores each address as a literal of its low bytes, and a copy of the rest.
func (c *addressCompressor) encode(dst []byte, addresses []uint64) (size int) {
	clear(c.last[:])
	for i, address := range addresses {
		slot := &c.last[address>>32%uint64(len(c.last))]
		distance, differing := 8*(i-int(*slot)), address^addresses[*slot]
		*slot = uint32(i)
		out := (*[12]byte)(dst[size:])
		binary.LittleEndian.PutUint64(out[1:], address)
		if differing >= 1<<32 || uint(distance-1) >= 1<<16-1 {
			out[0], size = 7<<2, size+9
			continue
		}
		shared := 4 - below(int(differing), 1<<24) - below(int(differing), 1<<16) - below(int(differing), 1<<8)
		copied, near := distance<<8|(shared-1)<<2|2, below(distance, 1<<11)
		copied ^= (copied ^ (distance&0xFF<<8 | distance>>8<<5 | (shared-4)<<2 | 1)) & near
		out[0] = byte(7-shared) << 2
		binary.LittleEndian.PutUint32(out[(9-shared)&7:], uint32(copied))
		size += 12 - shared + near
	}
	return size
}

// below is -1 if a < b, and else 0. Addresses would make a branch unpredictable.
func below(a, b int) int { return (a - b) >> 63 }
