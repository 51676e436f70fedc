package rowset

import (
	"encoding/binary"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/fault"
)

// A treemap is a set of row addresses: a u64 number of entries, then for each a
// u32 fragment id and a portable bitmap of offsets.

// ParseTreemap returns the offsets by fragment.
func ParseTreemap(data []byte) (map[uint32]*roaring.Bitmap, error) {
	if len(data) < 8 {
		return nil, errCutShort
	}
	entries, rest := binary.LittleEndian.Uint64(data), data[8:]
	offsets := map[uint32]*roaring.Bitmap{}
	for range entries {
		if len(rest) < 4 {
			return nil, errCutShort
		}
		fragment := binary.LittleEndian.Uint32(rest)
		if offsets[fragment] != nil {
			return nil, fault.Corrupt("a set of addresses lists fragment %d twice", fragment)
		}
		var err error
		if offsets[fragment], rest, err = parsePrefix(rest[4:]); err != nil {
			return nil, fault.At(err, "fragment %d", fragment)
		}
	}
	if len(rest) > 0 {
		return nil, fault.Corrupt("%d stray bytes after a set of addresses", len(rest))
	}
	return offsets, nil
}
