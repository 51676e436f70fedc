package lancefile

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// vectorLayout is how a fixed-size list of numbers, nested or not, is stored: a
// bitmap for each depth that has null items, in which 1 is present, and then the
// numbers. In a chunk these are a buffer each, and in an item they are joined.
type vectorLayout struct {
	depths []vectorDepth
	// bits is the width of a number, and 0 if they are all null and left out.
	bits int
}

type vectorDepth struct {
	// items counts those of one row at this depth.
	items    int
	validity bool
}

func parseVector(described *pb.Compression, t *array.Type) (v vectorLayout, err error) {
	items := 1
	for list := described.GetFixedSizeList(); list != nil; list = described.GetFixedSizeList() {
		if t.Kind != array.FixedList || list.ItemsPerValue != uint64(t.Width) {
			return v, errMisfit(described, t)
		}
		items *= t.Width
		v.depths = append(v.depths, vectorDepth{items, list.HasValidity})
		described, t = list.Values, t.Children[0]
	}
	allNull := described.GetConstant() != nil && v.depths[len(v.depths)-1].validity
	v.bits = int(flatBits(described))
	if !allNull && (t.Kind != array.Fixed || v.bits != storedBits(t)) {
		err = errMisfit(described, t)
	}
	return v, err
}

// vectorLayoutOf suits the rows of an array.
func vectorLayoutOf(a *array.Array) (v vectorLayout) {
	for items := 1; a.Kind == array.FixedList; a = a.Items[0] {
		items *= a.Width
		v.depths = append(v.depths, vectorDepth{items, a.Items[0].NullCount(0, a.Items[0].Len) > 0})
	}
	v.bits = storedBits(a.Type)
	return v
}

func (v vectorLayout) describe() *pb.Compression {
	described := flatCompression(v.bits)
	for at := len(v.depths) - 1; at >= 0; at-- {
		width := v.depths[at].items
		if at > 0 {
			width /= v.depths[at-1].items
		}
		described = &pb.Compression{Kind: &pb.Compression_FixedSizeList{FixedSizeList: &pb.FixedSizeList{
			ItemsPerValue: uint64(width), HasValidity: v.depths[at].validity, Values: described,
		}}}
	}
	return described
}

// sizes appends the bytes of each buffer of n rows.
func (v vectorLayout) sizes(dst []int, n int) []int {
	items := 0
	for _, depth := range v.depths {
		items = n * depth.items
		if depth.validity {
			dst = append(dst, (items+7)/8)
		}
	}
	return append(dst, (items*v.bits+7)/8)
}

func (v vectorLayout) itemSize() (total int) {
	for _, size := range v.sizes(nil, 1) {
		total += size
	}
	return total
}

func (v vectorLayout) decodeItem(dst *array.Array, stored []byte) error {
	buffers := make([][]byte, 0, maxValueBuffers)
	for _, size := range v.sizes(make([]int, 0, maxValueBuffers), 1) {
		buffers = append(buffers, stored[:size])
		stored = stored[size:]
	}
	return v.decode(dst, 1, buffers)
}

func (v vectorLayout) decode(dst *array.Array, n int, buffers [][]byte) error {
	for i, size := range v.sizes(make([]int, 0, maxValueBuffers), n) {
		if len(buffers[i]) < size {
			return errs.Corrupt("%d bytes for %d vectors, expected %d", len(buffers[i]), n, size)
		}
	}
	return v.decodeDepth(dst, n, v.depths, buffers)
}

func (v vectorLayout) decodeDepth(dst *array.Array, n int, depths []vectorDepth, buffers [][]byte) error {
	switch {
	case len(depths) > 0:
	case v.bits == 0:
		dst.AppendBlanks(n)
		return nil
	default:
		return decodeFlat(dst, n, buffers)
	}
	dst.Len += n
	items, start := dst.Items[0], dst.Items[0].Len
	n *= dst.Width
	if !depths[0].validity {
		return v.decodeDepth(items, n, depths[1:], buffers)
	}
	err := v.decodeDepth(items, n, depths[1:], buffers[1:])
	markNulls(items, start, n, buffers[0], 0)
	return err
}

// markNulls applies a bitmap in which 1 is present, from its bit skip on, to n rows from one on.
func markNulls(a *array.Array, from, n int, validity []byte, skip int) {
	for _, present := range validity[skip/8 : (skip+n+7)/8] {
		if present != 0xFF {
			array.SpreadBits(a.NullsAt(from, n), validity, skip, true)
			a.BlankNulls(from)
			return
		}
	}
}

// encode appends the buffers of some rows, each to the one of that number.
func (v vectorLayout) encode(a *array.Array, from, to int, buffer func(int) *[]byte) {
	used := 0
	for _, depth := range v.depths {
		a = a.Items[0]
		if depth.validity {
			*buffer(used) = array.AppendBits(*buffer(used), a.NullsAt(from*depth.items, (to-from)*depth.items), true)
			used++
		}
	}
	items := v.depths[len(v.depths)-1].items
	*buffer(used) = appendFlat(*buffer(used), a, from*items, to*items)
}

func appendFlat(dst []byte, a *array.Array, from, to int) []byte {
	if storedBits(a.Type) == 1 {
		return array.AppendBits(dst, a.Data[from:to], false)
	}
	return append(dst, a.Data[from*a.Width:to*a.Width]...)
}
