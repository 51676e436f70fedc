package array

import (
	"bytes"
	"slices"

	"github.com/rowremap/remap/internal/cast"
)

// AppendRange adds consecutive rows of an array of the same type.
func (a *Array) AppendRange(src *Array, from, to int) {
	if !a.adoptSymbols(src) {
		a.appendExpanded(src.Slice(from, to))
		return
	}
	if nulls := src.Nulls[min(from, len(src.Nulls)):min(to, len(src.Nulls))]; bytes.IndexByte(nulls, 1) >= 0 {
		copy(a.NullsAt(a.Len, len(nulls)), nulls)
	}
	a.Len += to - from
	switch a.Kind {
	case Fixed:
		a.Data = append(a.Data, src.Data[from*a.Width:to*a.Width]...)
	case Variable, List:
		shift, ends := a.Offsets[len(a.Offsets)-1]-src.Offsets[from], cast.Extend(&a.Offsets, to-from)
		for i, end := range src.Offsets[from+1 : to+1] {
			ends[i] = end + shift
		}
		if a.Kind == List {
			a.Items[0].AppendRange(src.Items[0], src.Offsets[from], src.Offsets[to])
		} else {
			a.Data = append(a.Data, src.Data[src.Offsets[from]:src.Offsets[to]]...)
		}
	case FixedList:
		a.Items[0].AppendRange(src.Items[0], from*a.Width, to*a.Width)
	case Struct:
		for i, member := range a.Items {
			member.AppendRange(src.Items[i], from, to)
		}
	}
}

// adoptSymbols reports whether values of src can be appended as they are stored.
func (a *Array) adoptSymbols(src *Array) bool {
	if a.Len == 0 {
		a.Symbols = src.Symbols
	}
	return a.Symbols == src.Symbols
}

func (a *Array) appendExpanded(own *Array) {
	a.Expand()
	own.Expand()
	a.AppendRange(own, 0, own.Len)
}

// AppendRows adds the given rows of an array of the same type, in the given order.
func (a *Array) AppendRows(src *Array, rows []uint32) {
	if !a.adoptSymbols(src) {
		part := New(src.Type)
		part.AppendRows(src, rows)
		a.appendExpanded(part)
		return
	}
	if nulls := src.Nulls; len(nulls) > 0 {
		out := a.NullsAt(a.Len, len(rows))[:len(rows)]
		for i, row := range rows {
			if int(row) < len(nulls) {
				out[i] = nulls[row]
			}
		}
	}
	switch a.Kind {
	case Fixed:
		gatherFixed(cast.Extend(&a.Data, len(rows)*a.Width), src.Data, a.Width, rows)
	case Variable:
		a.gatherVariable(src, rows)
	case List:
		for _, row := range rows {
			a.Items[0].AppendRange(src.Items[0], src.Offsets[row], src.Offsets[row+1])
			a.Offsets = append(a.Offsets, a.Items[0].Len)
		}
	case FixedList:
		a.gatherFixedLists(src, rows)
	case Struct:
		for i, member := range a.Items {
			member.AppendRows(src.Items[i], rows)
		}
	}
	a.Len += len(rows)
}

func (a *Array) gatherFixedLists(src *Array, rows []uint32) {
	items, from := a.Items[0], src.Items[0]
	if items.Kind == Fixed && len(from.Nulls) == 0 {
		gatherFixed(items.Extend(len(rows)*a.Width), from.Data, a.Width*items.Width, rows)
		return
	}
	for _, row := range rows {
		items.AppendRange(from, int(row)*a.Width, int(row+1)*a.Width)
	}
}

func gatherFixed(dst, src []byte, width int, rows []uint32) {
	switch width {
	case 1:
		gather(dst, src, rows)
	case 2:
		gather(cast.Slice[uint16](dst), cast.Slice[uint16](src), rows)
	case 4:
		gather(cast.Slice[uint32](dst), cast.Slice[uint32](src), rows)
	case 8:
		gather(cast.Slice[uint64](dst), cast.Slice[uint64](src), rows)
	default:
		for i, row := range rows {
			copy(dst[i*width:], src[int(row)*width:int(row+1)*width])
		}
	}
}

func gather[T cast.Integer](dst, src []T, rows []uint32) {
	dst = dst[:len(rows)]
	for i, row := range rows {
		dst[i] = src[row]
	}
}

func (a *Array) gatherVariable(src *Array, rows []uint32) {
	// Short values move as one block of this size, and the next value overwrites the excess.
	const block = 32
	at, offsets := len(a.Data), src.Offsets
	ends, end := cast.Extend(&a.Offsets, len(rows))[:len(rows)], at
	for i, row := range rows {
		end += offsets[row+1] - offsets[row]
		ends[i] = end
	}
	a.Data = slices.Grow(a.Data, end-at+block)[:end]
	out, in := a.Data[:end+block], src.Data
	for i, row := range rows {
		start, size := offsets[row], ends[i]-at
		if size <= block && start+block <= len(in) {
			*(*[block]byte)(out[at:]) = [block]byte(in[start:])
		} else {
			copy(out[at:], in[start:start+size])
		}
		at = ends[i]
	}
}
