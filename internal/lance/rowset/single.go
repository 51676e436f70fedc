package rowset

import "encoding/binary"

// A sized set of one address, as each key of a unique column has, always takes these 30 bytes:
//
//	 0  u32  1 entry
//	 4  u32  the fragment
//	 8  u32  18 bytes of bitmap
//	12  u32  the cookie, and u32 1 container
//	20  u16  the upper half of the offset, u16 0 for 1 value, and u32 16 for its position
//	28  u16  the lower half of the offset
const (
	singleBytes       = 30
	singleBitmapBytes = 18
	oneContainer      = 1<<32 | cookieWithoutRuns
	oneValue          = 16 << 32
)

// AppendSingle appends what a [SetWriter] does for a sized set of one address.
func AppendSingle(dst []byte, address uint64) []byte {
	le := binary.LittleEndian
	dst = le.AppendUint64(dst, address>>32<<32|1)
	dst = le.AppendUint32(dst, singleBitmapBytes)
	dst = le.AppendUint64(dst, oneContainer)
	dst = le.AppendUint64(dst, oneValue|address>>16&0xFFFF)
	return le.AppendUint16(dst, uint16(address))
}

// Single returns the address of a sized set that has exactly that form. Any other takes a [Scanner].
func Single(data []byte) (address uint64, ok bool) {
	if len(data) != singleBytes {
		return 0, false
	}
	le := binary.LittleEndian
	container := le.Uint64(data[20:])
	if le.Uint32(data) != 1 || le.Uint32(data[8:]) != singleBitmapBytes {
		return 0, false
	}
	if le.Uint64(data[12:]) != oneContainer || container&^0xFFFF != oneValue {
		return 0, false
	}
	return uint64(le.Uint32(data[4:]))<<32 | container&0xFFFF<<16 | uint64(le.Uint16(data[28:])), true
}
