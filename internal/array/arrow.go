package array

import (
	"fmt"
	"math"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	arrowarray "github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// ToArrow returns the rows as an Arrow array, which shares their memory.
func (a *Array) ToArrow() (arrow.Array, error) {
	data, err := a.arrowData(a.Key != nil)
	if err != nil {
		return nil, errs.At(err, "column %q", a.Name())
	}
	return arrowarray.MakeFromData(data), nil
}

func (a *Array) arrowData(asDictionary bool) (arrow.ArrayData, error) {
	a.Expand()
	nulls, buffers := a.NullCount(0, a.Len), []*memory.Buffer{nil}
	if nulls > 0 && !a.Is(arrow.NULL) {
		buffers[0] = memory.NewBufferBytes(AppendBits(nil, a.NullsAt(0, a.Len), true))
	}
	if asDictionary {
		return a.arrowDictionary(buffers[0], nulls)
	}
	if a.Offsets != nil {
		if !a.IsLarge() && a.Offsets[a.Len] > math.MaxInt32 {
			return nil, errs.Unsupported("%d bytes or items do not fit one Arrow array", a.Offsets[a.Len])
		}
		buffers = append(buffers, memory.NewBufferBytes(AppendOffsets(nil, a.Offsets, 0, a.OffsetSize())))
	}
	if a.Is(arrow.BOOL) {
		buffers = append(buffers, memory.NewBufferBytes(AppendBits(nil, a.Data, false)))
	} else if a.IsScalar() && !a.Is(arrow.NULL) {
		buffers = append(buffers, memory.NewBufferBytes(a.Data))
	}
	children := make([]arrow.ArrayData, len(a.Items))
	for i, child := range a.Items {
		var err error
		if children[i], err = child.arrowData(child.Key != nil); err != nil {
			return nil, err
		}
	}
	return arrowarray.NewData(a.Arrow, a.Len, buffers, children, nulls, 0), nil
}

func (a *Array) arrowDictionary(validity *memory.Buffer, nulls int) (arrow.ArrayData, error) {
	var distinct Distinct
	if !distinct.Find(a, a.Len, a.MostKeys(), false) {
		return nil, errs.Unsupported("it has more values than its keys of type %s can number", a.Key.Arrow)
	}
	entries := New(a.Type)
	entries.AppendRows(a, distinct.Firsts)
	entries.Nulls = nil
	values, err := entries.arrowData(false)
	if err != nil {
		return nil, err
	}
	keys := memory.NewBufferBytes(AppendKeys(nil, distinct.Keys, a.Key.Width))
	buffers := []*memory.Buffer{validity, keys}
	dictionary := values.(*arrowarray.Data)
	return arrowarray.NewDataWithDictionary(a.ArrowField().Type, a.Len, buffers, nulls, 0, dictionary), nil
}

// AppendArrow adds rows of a valid Arrow array of the same type.
func (a *Array) AppendArrow(src arrow.Array, from, to int) {
	if extension, ok := src.(arrowarray.ExtensionArray); ok {
		src = extension.Storage()
	}
	for row := from; row < to; row++ {
		if a.Is(arrow.NULL) || src.IsNull(row) {
			a.AppendNulls(1)
			continue
		}
		switch typed := src.(type) {
		case *arrowarray.Dictionary:
			a.AppendArrow(typed.Dictionary(), typed.GetValueIndex(row), typed.GetValueIndex(row)+1)
		case *arrowarray.Struct:
			for i, member := range a.Items {
				member.AppendArrow(typed.Field(i), row, row+1)
			}
			a.Len++
		case arrowarray.ListLike:
			start, end := typed.ValueOffsets(row)
			a.Items[0].AppendArrow(typed.ListValues(), int(start), int(end))
			a.Len++
			if a.Kind == List {
				a.Offsets = append(a.Offsets, a.Items[0].Len)
			}
		default:
			a.AppendValue(a.arrowValue(src.Data(), src.Data().Offset()+row))
		}
	}
}

func (t *Type) arrowValue(data arrow.ArrayData, at int) []byte {
	first := data.Buffers()[1].Bytes()
	switch {
	case t.Is(arrow.BOOL) && bitutil.BitIsSet(first, at):
		return []byte{1}
	case t.Is(arrow.BOOL):
		return []byte{0}
	case t.Kind == Fixed:
		return first[at*t.Width : (at+1)*t.Width]
	case data.Buffers()[2] == nil:
		return nil
	case t.IsLarge():
		return data.Buffers()[2].Bytes()[mem.Cast[uint64](first)[at]:mem.Cast[uint64](first)[at+1]]
	}
	return data.Buffers()[2].Bytes()[mem.Cast[uint32](first)[at]:mem.Cast[uint32](first)[at+1]]
}

// FromArrow returns the columns of a new Lance schema.
func FromArrow(columns ...arrow.Field) ([]*Type, error) {
	var fields []*pb.Field
	var add func(arrow.Field, int32)
	add = func(from arrow.Field, parent int32) {
		field := &pb.Field{
			Name:     from.Name,
			Id:       int32(len(fields)),
			ParentId: parent,
			Nullable: from.Nullable,
			Metadata: map[string][]byte{},
		}
		for key, value := range from.Metadata.ToMap() {
			field.Metadata[key] = []byte(value)
		}
		if extension, ok := from.Type.(arrow.ExtensionType); ok {
			from.Type = extension.StorageType()
			field.Metadata["ARROW:extension:name"] = []byte(extension.ExtensionName())
			field.Metadata["ARROW:extension:metadata"] = []byte(extension.Serialize())
		}
		field.LogicalType = logicalName(from.Type)
		fields = append(fields, field)
		hasStructItems := strings.HasPrefix(field.LogicalType, "fixed_size_list:struct:")
		isVector := from.Type.ID() == arrow.FIXED_SIZE_LIST && !hasStructItems
		if nested, ok := from.Type.(arrow.NestedType); ok && !isVector {
			for _, child := range nested.Fields() {
				add(child, field.Id)
			}
		}
	}
	for _, column := range columns {
		add(column, -1)
	}
	return Parse(fields)
}

func logicalName(values arrow.DataType) string {
	switch typed := values.(type) {
	case *arrow.StructType, *arrow.MapType:
		return typed.Name()
	case *arrow.FixedSizeListType:
		return fmt.Sprintf("fixed_size_list:%s:%d", logicalName(typed.Elem()), typed.Len())
	case arrow.ListLikeType:
		if typed.Elem().ID() == arrow.STRUCT {
			return typed.Name() + ".struct"
		}
		return typed.Name()
	case *arrow.DictionaryType:
		return fmt.Sprintf("dict:%s:%s:false", logicalName(typed.ValueType), logicalName(typed.IndexType))
	case *arrow.FixedSizeBinaryType:
		return fmt.Sprint("fixed_size_binary:", typed.ByteWidth)
	case arrow.DecimalType:
		return fmt.Sprintf("decimal:%d:%d:%d", typed.BitWidth(), typed.GetPrecision(), typed.GetScale())
	case *arrow.TimestampType:
		if typed.TimeZone == "" {
			return fmt.Sprintf("timestamp:%s:-", typed.Unit)
		}
		return fmt.Sprintf("timestamp:%s:%s", typed.Unit, typed.TimeZone)
	}
	for name, named := range namedTypes {
		if arrow.TypeEqual(values, named) {
			return name
		}
	}
	return values.String()
}
