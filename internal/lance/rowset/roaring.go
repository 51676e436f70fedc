// Package rowset reads and writes the sets of rows and fragments that Lance
// stores as Roaring bitmaps.
package rowset

import (
	"encoding/binary"
	"math/bits"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// The portable format (github.com/RoaringBitmap/RoaringFormatSpec) has a cookie,
// a u16 key and a u16 cardinality-1 per container, their positions, and the
// containers: sorted u16 values, a bitset, or u16 pairs of start and length-1.
const (
	cookieWithoutRuns = 12346
	cookieWithRuns    = 12347
	mostInArray       = 4096
	bitsetBytes       = 8192
	// A bitmap with runs and fewer containers than this leaves the positions out.
	positionsFrom = 4
)

// Parse reads a portable 32-bit bitmap that takes all of data.
func Parse(data []byte) (*roaring.Bitmap, error) {
	bitmap, size, err := parsePrefix(data)
	if err == nil && size < len(data) {
		return nil, errStray(len(data)-size, "a Roaring bitmap")
	}
	return bitmap, err
}

// parsePrefix checks the bytes itself: the library trusts them when it reads,
// and its own validation refuses run containers that other writers do produce.
func parsePrefix(data []byte) (*roaring.Bitmap, int, error) {
	size, err := eachContainer(data, func(container) {})
	if err != nil {
		return nil, 0, err
	}
	bitmap := roaring.New()
	if err := bitmap.UnmarshalBinary(data[:size]); err != nil {
		return nil, 0, errs.Corrupt("Roaring bitmap: %w", err)
	}
	return bitmap, size, nil
}

var errCutShort = errs.Corrupt("a Roaring bitmap is cut short")

// header is the start of a portable bitmap.
type header struct {
	keys []uint16 // key and cardinality-1, by turns
	runs []byte   // a bit per container; nil if none is a run container
	size int
}

func parseHeader(data []byte) (h header, err error) {
	if len(data) < 8 {
		return h, errCutShort
	}
	le := binary.LittleEndian
	containers, at := int(le.Uint32(data[4:])), 8
	withRuns := le.Uint16(data) == cookieWithRuns
	if withRuns {
		containers = int(le.Uint16(data[2:])) + 1
		at = 4 + (containers+7)/8
	} else if le.Uint32(data) != cookieWithoutRuns || containers > 1<<16 {
		return h, errs.Corrupt("not a Roaring bitmap: it starts with % x", data[:8])
	}
	h.size = at + 4*containers
	if !withRuns || containers >= positionsFrom {
		h.size += 4 * containers
	}
	if h.size > len(data) {
		return h, errCutShort
	}
	if withRuns {
		h.runs = data[4:at]
	}
	h.keys = mem.Cast[uint16](data[at : at+4*containers])
	return h, nil
}

// container is the stored form of the values that share their upper 16 bits.
type container struct {
	key         uint16
	cardinality int
	isRuns      bool
	data        []byte
}

// eachContainer visits the containers of the bitmap at the start of data, each
// checked, and returns the bitmap's size.
func eachContainer(data []byte, visit func(container)) (int, error) {
	h, err := parseHeader(data)
	if err != nil {
		return 0, err
	}
	at := h.size
	for i := range len(h.keys) / 2 {
		c := container{
			key:         h.keys[2*i],
			cardinality: int(h.keys[2*i+1]) + 1,
			isRuns:      h.runs != nil && h.runs[i/8]>>(i%8)&1 == 1,
		}
		size := min(2*c.cardinality, bitsetBytes)
		if c.isRuns {
			at += 2
			if at > len(data) {
				return 0, errCutShort
			}
			size = 4 * int(binary.LittleEndian.Uint16(data[at-2:]))
		}
		at += size
		if at > len(data) {
			return 0, errCutShort
		}
		c.data = data[at-size : at]
		if i > 0 && c.key <= h.keys[2*i-2] || !c.valid() {
			return 0, errs.Corrupt("container %d of a Roaring bitmap is out of order or miscounted", i)
		}
		visit(c)
	}
	return at, nil
}

func (c container) valid() bool {
	values, found := mem.Cast[uint16](c.data), 0
	switch {
	case c.isRuns:
		for i, next := 0, 0; i < len(values); i += 2 {
			start, length := int(values[i]), int(values[i+1])+1
			if start < next || start+length > 1<<16 {
				return false
			}
			next, found = start+length, found+length
		}
	case c.cardinality > mostInArray:
		for _, word := range mem.Cast[uint64](c.data) {
			found += bits.OnesCount64(word)
		}
	default:
		for found = 1; found < len(values) && values[found-1] < values[found]; {
			found++
		}
	}
	return found == c.cardinality
}

// AppendSorted appends the portable form of strictly increasing values.
func AppendSorted(dst []byte, values []uint32) []byte {
	le := binary.LittleEndian
	if n := len(values); 0 < n && n <= 16 && values[0]>>16 == values[n-1]>>16 {
		// Most fragments of a sparse set take this way.
		dst = le.AppendUint64(dst, 1<<32|cookieWithoutRuns)
		dst = le.AppendUint64(dst, 16<<32|uint64(n-1)<<16|uint64(values[0]>>16))
		for _, value := range values {
			dst = le.AppendUint16(dst, uint16(value))
		}
		return dst
	}
	containers := 0
	for rest := values; len(rest) > 0; containers++ {
		rest = rest[sameKey(rest):]
	}
	start := len(dst)
	dst = le.AppendUint32(le.AppendUint32(dst, cookieWithoutRuns), uint32(containers))
	dst = append(dst, make([]byte, 8*containers)...)
	for i := range containers {
		part := values[:sameKey(values)]
		values = values[len(part):]
		le.PutUint32(dst[start+8+4*i:], part[0]>>16|uint32(len(part)-1)<<16)
		le.PutUint32(dst[start+8+4*(containers+i):], uint32(len(dst)-start))
		at := len(dst)
		dst = append(dst, make([]byte, min(2*len(part), bitsetBytes))...)
		if len(part) > mostInArray {
			bitset := (*[bitsetBytes / 8]uint64)(mem.Cast[uint64](dst[at:]))
			for _, value := range part {
				bitset[uint16(value)>>6] |= 1 << (value & 63)
			}
			continue
		}
		array := mem.Cast[uint16](dst[at:])[:len(part)]
		for k, value := range part {
			array[k] = uint16(value)
		}
	}
	return dst
}

// sameKey returns how many sorted values share the first one's container.
func sameKey(values []uint32) int {
	last := values[0] | 0xFFFF
	if values[len(values)-1] <= last {
		return len(values)
	}
	low, high := 1, min(len(values), 1<<16)
	for low < high {
		if middle := (low + high) / 2; values[middle] <= last {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low
}
