package array

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// The raw form is an array's memory, for files that live no longer than a job. Each
// node, parents first, has its rows and the sizes of Nulls and Data as u64, then
// Nulls, Offsets and Data.

// EachRaw hands write the parts of the raw form.
func (a *Array) EachRaw(write func([]byte)) {
	a.Expand()
	write(mem.Bytes([]uint64{uint64(a.Len), uint64(len(a.Nulls)), uint64(len(a.Data))}))
	write(a.Nulls)
	write(AppendOffsets(nil, a.Offsets, 0, 8))
	write(a.Data)
	for _, child := range a.Items {
		child.EachRaw(write)
	}
}

var errRaw = errs.Corrupt("its rows are damaged")

// SetRaw makes the array that many rows, whose memory is that of their raw form.
// It returns the bytes after them.
func (a *Array) SetRaw(raw []byte, rows int) ([]byte, error) {
	const header = 24
	if len(raw) < header || binary.LittleEndian.Uint64(raw) != uint64(rows) {
		return nil, errRaw
	}
	nulls := binary.LittleEndian.Uint64(raw[8:])
	data := binary.LittleEndian.Uint64(raw[16:])
	raw = raw[header:]
	offsets := 0
	if a.Offsets != nil {
		offsets = 8 * (min(rows, len(raw)) + 1)
	}
	if nulls > uint64(rows) || data > uint64(len(raw)) || int(nulls+data)+offsets > len(raw) {
		return nil, errRaw
	}
	if a.Kind == Fixed && data != uint64(rows*a.Width) {
		return nil, errRaw
	}
	a.Len = rows
	a.Nulls, raw = raw[:nulls:nulls], raw[nulls:]
	if a.Offsets != nil {
		a.Offsets = a.Offsets[:0]
		previous := uint64(0)
		for _, offset := range mem.Cast[uint64](raw[:offsets]) {
			if offset < previous || offset > uint64(len(raw))<<20 {
				return nil, errRaw
			}
			a.Offsets = append(a.Offsets, int(offset))
			previous = offset
		}
		rows = int(previous)
		if a.Offsets[0] != 0 || a.Kind == Variable && previous != data {
			return nil, errRaw
		}
	} else if a.Kind == FixedList {
		rows *= a.Width
	}
	a.Data, raw = raw[offsets:][:data:data], raw[offsets:][data:]
	for _, child := range a.Items {
		var err error
		if raw, err = child.SetRaw(raw, rows); err != nil {
			return nil, err
		}
	}
	return raw, nil
}
