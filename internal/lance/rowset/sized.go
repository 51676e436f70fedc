package rowset

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
)

// A sized set is upstream's RowAddrTreeMap: a u32 number of entries, then for each
// a u32 fragment id, a u32 size and a portable bitmap. A size of 0 is the whole fragment.

func eachSizedEntry(data []byte, read func(fragment uint32, bitmap []byte) error) error {
	if len(data) < 4 {
		return errCutShort
	}
	le := binary.LittleEndian
	entries, rest := le.Uint32(data), data[4:]
	for previous := int64(-1); entries > 0; entries-- {
		if len(rest) < 8 || int(le.Uint32(rest[4:])) > len(rest)-8 {
			return errCutShort
		}
		fragment, end := le.Uint32(rest), 8+int(le.Uint32(rest[4:]))
		if int64(fragment) <= previous {
			return errOutOfOrder(fragment, previous)
		}
		if err := read(fragment, rest[8:end]); err != nil {
			return errs.At(err, "fragment %d", fragment)
		}
		previous, rest = int64(fragment), rest[end:]
	}
	if len(rest) > 0 {
		return errStray(len(rest), "a set of addresses")
	}
	return nil
}

// SetWriter appends a treemap or a sized set, one fragment at a time in rising order.
type SetWriter struct {
	Data    []byte
	Sized   bool
	Entries int
	start   int
}

// Begin starts a set at the end of Data.
func (w *SetWriter) Begin() {
	w.start = len(w.Data)
	w.Entries = 0
	w.Data = append(w.Data, 0, 0, 0, 0)
	if !w.Sized {
		w.Data = append(w.Data, 0, 0, 0, 0)
	}
}

// Add takes the strictly increasing offsets of a fragment, at least one.
func (w *SetWriter) Add(fragment uint32, offsets []uint32) {
	le := binary.LittleEndian
	w.Entries++
	le.PutUint32(w.Data[w.start:], uint32(w.Entries))
	w.Data = le.AppendUint32(w.Data, fragment)
	if !w.Sized {
		w.Data = appendSmallest(w.Data, offsets)
		return
	}
	start := len(w.Data) + 4
	w.Data = appendSmallest(le.AppendUint32(w.Data, 0), offsets)
	le.PutUint32(w.Data[start-4:], uint32(len(w.Data)-start))
}

// appendSmallest is AppendSorted, or run containers where those are smaller, as they are after clustering.
func appendSmallest(dst []byte, values []uint32) []byte {
	if len(values) < 4 {
		return AppendSorted(dst, values)
	}
	containers, plain, runs := 0, 0, 1
	for rest := values; len(rest) > 0; containers++ {
		n := sameKey(rest)
		plain, rest = plain+min(2*n, bitsetBytes), rest[n:]
	}
	for i := 1; i < len(values) && 4*runs < plain; i++ {
		if values[i] != values[i-1]+1 {
			runs++
		}
	}
	if 4*runs+6*containers >= plain {
		return AppendSorted(dst, values)
	}
	le, start := binary.LittleEndian, len(dst)
	dst = le.AppendUint32(dst, uint32(containers-1)<<16|cookieWithRuns)
	for left := containers; left > 0; left -= 8 {
		dst = append(dst, 0xFF>>max(8-left, 0))
	}
	keys, positions := len(dst), len(dst)+4*containers
	dst = append(dst, make([]byte, 4*containers)...)
	if containers >= positionsFrom {
		dst = append(dst, make([]byte, 4*containers)...)
	}
	for i := range containers {
		part := values[:sameKey(values)]
		values = values[len(part):]
		le.PutUint32(dst[keys+4*i:], part[0]>>16|uint32(len(part)-1)<<16)
		if containers >= positionsFrom {
			le.PutUint32(dst[positions+4*i:], uint32(len(dst)-start))
		}
		dst = appendRuns(dst, part)
	}
	return dst
}

func appendRuns(dst []byte, values []uint32) []byte {
	start := len(dst)
	dst = append(dst, 0, 0)
	for len(values) > 0 {
		n := 1
		for n < len(values) && values[n] == values[0]+uint32(n) {
			n++
		}
		dst, values = binary.LittleEndian.AppendUint32(dst, values[0]&0xFFFF|uint32(n-1)<<16), values[n:]
	}
	binary.LittleEndian.PutUint16(dst[start:], uint16((len(dst)-start)/4))
	return dst
}
