package array

import (
	"bytes"
	"slices"

	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/mem"
)

// Array is the rows of one column.
//
// A null row is empty or all zeros, and the members of a null struct are null.
// So equal rows have equal bytes, and no list has items that no row refers to.
type Array struct {
	*Type
	Len int
	// Nulls has 1 for a null row. Rows past its end are not null.
	Nulls   []byte
	Data    []byte
	Offsets []int
	Items   []*Array
	// Symbols, unless nil, says that the values of a Variable array are still compressed.
	Symbols *fsst.Table
}

// New returns an empty array.
func New(t *Type) *Array {
	a := &Array{Type: t}
	if t.Kind == Variable || t.Kind == List {
		a.Offsets = []int{0}
	}
	for _, child := range t.Children {
		a.Items = append(a.Items, New(child))
	}
	return a
}

// Reset empties the array and keeps its memory.
func (a *Array) Reset() *Array {
	a.Len, a.Nulls, a.Data, a.Offsets, a.Symbols = 0, a.Nulls[:0], a.Data[:0], a.Offsets[:min(1, len(a.Offsets))], nil
	for _, child := range a.Items {
		child.Reset()
	}
	return a
}

// Free empties the array and lets go of its memory.
func (a *Array) Free() {
	a.Len, a.Nulls, a.Data, a.Symbols = 0, nil, nil, nil
	if a.Offsets != nil {
		a.Offsets = []int{0}
	}
	for _, child := range a.Items {
		child.Free()
	}
}

// Reserve makes room in an array of scalars, or of vectors of them, for that many rows and bytes of values in all.
func (a *Array) Reserve(rows, bytes int) {
	if a.Kind == FixedList {
		a.Items[0].Reserve(rows*a.Width, bytes)
		return
	}
	if cap(a.Data) < bytes {
		a.Data = append(mem.Huge[byte](bytes)[:0], a.Data...)
	}
	if a.Kind == Variable && cap(a.Offsets) <= rows {
		a.Offsets = append(mem.Huge[int](rows + 1)[:0], a.Offsets...)
	}
}

// Size is the number of bytes in use.
func (a *Array) Size() int {
	size := len(a.Nulls) + len(a.Data) + 8*len(a.Offsets)
	for _, child := range a.Items {
		size += child.Size()
	}
	return size
}

// Capacity is the number of bytes that the array holds on to, used or not.
func (a *Array) Capacity() int {
	size := cap(a.Nulls) + cap(a.Data) + 8*cap(a.Offsets)
	for _, child := range a.Items {
		size += child.Capacity()
	}
	return size
}

// RangeSize is the part of Size that the rows from one up to another take.
func (a *Array) RangeSize(from, to int) int {
	size := min(to, len(a.Nulls)) - min(from, len(a.Nulls))
	switch a.Kind {
	case Fixed:
		return size + (to-from)*a.Width
	case Variable:
		return size + 8*(to-from) + a.Offsets[to] - a.Offsets[from]
	case List:
		size += 8 * (to - from)
		from, to = a.Offsets[from], a.Offsets[to]
	case FixedList:
		from, to = from*a.Width, to*a.Width
	}
	for _, child := range a.Items {
		size += child.RangeSize(from, to)
	}
	return size
}

// IsNull reports whether a row is null.
func (a *Array) IsNull(row int) bool { return uint(row) < uint(len(a.Nulls)) && a.Nulls[row] != 0 }

// NullCount counts the null rows from one row up to another.
func (a *Array) NullCount(from, to int) int {
	return bytes.Count(a.Nulls[min(from, len(a.Nulls)):min(to, len(a.Nulls))], []byte{1})
}

// NullsAt returns the entries of Nulls for n rows from one on, for the caller to set.
// The rows need not have been appended yet.
func (a *Array) NullsAt(from, n int) []byte {
	if missing := from + n - len(a.Nulls); missing > 0 {
		clear(mem.Extend(&a.Nulls, missing))
	}
	return a.Nulls[from : from+n]
}

// Value returns the bytes of a row of a scalar array. They are valid until the array changes.
func (a *Array) Value(row int) []byte {
	if a.Kind == Fixed {
		return a.Data[row*a.Width : (row+1)*a.Width]
	}
	return a.Data[a.Offsets[row]:a.Offsets[row+1]]
}

// Values returns the rows of a Fixed array whose width is that of T.
func Values[T mem.Integer](a *Array) []T { return mem.Cast[T](a.Data) }

// Append adds numbers to a Fixed array whose width is that of T.
func Append[T mem.Integer](a *Array, values ...T) {
	copy(a.Extend(len(values)), mem.Bytes(values))
}

// Extend adds n rows to a Fixed array, and returns their bytes for the caller to fill.
func (a *Array) Extend(n int) []byte {
	a.Len += n
	return mem.Extend(&a.Data, n*a.Width)
}

// AppendValue adds a row to a scalar array.
func (a *Array) AppendValue(value []byte) {
	copy(mem.Extend(&a.Data, len(value)), value)
	a.EndValue()
}

// EndValue makes a row of the bytes that were appended to Data.
func (a *Array) EndValue() {
	a.Len++
	if a.Kind == Variable {
		mem.Extend(&a.Offsets, 1)[0] = len(a.Data)
	}
}

// AppendNulls adds n null rows.
func (a *Array) AppendNulls(n int) {
	nulls := a.NullsAt(a.Len, n)
	for i := range nulls {
		nulls[i] = 1
	}
	a.AppendBlanks(n)
}

// AppendBlanks adds what n null rows hold, without marking them.
func (a *Array) AppendBlanks(n int) {
	a.Len += n
	switch a.Kind {
	case Fixed:
		clear(mem.Extend(&a.Data, n*a.Width))
	case Variable, List:
		end := a.Offsets[len(a.Offsets)-1]
		ends := mem.Extend(&a.Offsets, n)
		for i := range ends {
			ends[i] = end
		}
	case FixedList:
		if a.Items[0].Kind == Struct {
			a.Items[0].AppendNulls(n * a.Width)
		} else {
			a.Items[0].AppendBlanks(n * a.Width)
		}
	case Struct:
		for _, member := range a.Items {
			member.AppendNulls(n)
		}
	}
}

// BlankNulls discards whatever a file kept under the null rows from one on. The
// array must have no List below it.
func (a *Array) BlankNulls(from int) {
	if a.Kind == Variable {
		a.blankVariable(from)
		return
	}
	for row := from; row < len(a.Nulls); row++ {
		skip := bytes.IndexByte(a.Nulls[row:], 1)
		if skip < 0 {
			break
		}
		row += skip
		if a.Kind != Struct {
			a.blank(row, row+1)
			continue
		}
		for _, member := range a.Items {
			member.NullsAt(row, 1)[0] = 1
		}
	}
	for i := 0; a.Kind == Struct && i < len(a.Items); i++ {
		a.Items[i].BlankNulls(from)
	}
}

func (a *Array) blank(from, to int) {
	switch a.Kind {
	case Fixed:
		clear(a.Data[from*a.Width : to*a.Width])
	case FixedList:
		items := a.Items[0]
		clear(items.Nulls[min(from*a.Width, len(items.Nulls)):min(to*a.Width, len(items.Nulls))])
		items.blank(from*a.Width, to*a.Width)
	}
}

func (a *Array) blankVariable(from int) {
	for from < len(a.Nulls) && (a.Nulls[from] == 0 || a.Offsets[from] == a.Offsets[from+1]) {
		from++
	}
	if from >= len(a.Nulls) {
		return
	}
	start, kept := a.Offsets[from], a.Offsets[from]
	for row := from; row < a.Len; row++ {
		end := a.Offsets[row+1]
		if !a.IsNull(row) {
			kept += copy(a.Data[kept:], a.Data[start:end])
		}
		start, a.Offsets[row+1] = end, kept
	}
	a.Data = a.Data[:kept]
}

// Expand decompresses the values, if they are compressed.
func (a *Array) Expand() {
	if a.Symbols != nil {
		codes := slices.Clone(a.Offsets)
		a.Data, a.Symbols = a.Symbols.DecodeAll(nil, a.Offsets[1:], a.Data, codes), nil
	}
}

// Slice returns a copy of some rows.
func (a *Array) Slice(from, to int) *Array {
	part := New(a.Type)
	part.AppendRange(a, from, to)
	return part
}
