// Package array holds columns in memory while rows are moved between files.
//
// An [Array] is laid out as in Arrow, but can be appended to and reused, and has
// a byte where Arrow has a bit. Dictionary columns hold their values, not their keys.
package array

import (
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// Kind is how an array is laid out.
type Kind uint8

// The kinds.
const (
	// Fixed has Width bytes per row in Data. The null type has none, and a boolean is 0 or 1.
	Fixed Kind = iota
	// Variable has the bytes of row i in Data, from Offsets[i] to Offsets[i+1].
	Variable
	// List has the items of row i in its child, from Offsets[i] to Offsets[i+1]. A map is one.
	List
	// FixedList has Width items per row in its child.
	FixedList
	// Struct has a child per member.
	Struct
)

// Order is how the values of a Fixed or Variable type compare.
type Order uint8

// The orders. Signed covers decimals, dates and times.
const (
	Bytewise Order = iota
	Unsigned
	Signed
	Float
)

// Type is a node of a schema.
type Type struct {
	// Field is nil for the items of a vector, which have no field of their own.
	Field    *pb.Field
	Kind     Kind
	Order    Order
	Width    int
	Children []*Type
	// Arrow is the type of the values, which for a dictionary is not that of the column.
	Arrow arrow.DataType
	// Key is the type of a dictionary's keys, and else nil.
	Key *Type
	// Blobs says what the values of a Variable type stand for, if its field is a blob.
	Blobs BlobForm
}

// BlobForm is how a blob field is read. Its payloads are never held in an array.
type BlobForm uint8

// The forms. A descriptor says where a payload lies, and a digest is equal for equal payloads.
const (
	NoBlobs BlobForm = iota
	BlobDescriptors
	BlobDigests
)

// The limits on a schema.
const (
	maxDepth      = 64
	maxFixedBytes = 1 << 28
)

// Name is the field's name.
func (t *Type) Name() string { return t.Field.GetName() }

// Is reports whether the values have one of these Arrow types.
func (t *Type) Is(ids ...arrow.Type) bool { return slices.Contains(ids, t.Arrow.ID()) }

// IsLarge reports whether Arrow gives the type 64-bit offsets.
func (t *Type) IsLarge() bool { return t.Is(arrow.LARGE_STRING, arrow.LARGE_BINARY, arrow.LARGE_LIST) }

// IsScalar reports whether the type has no children.
func (t *Type) IsScalar() bool { return t.Kind == Fixed || t.Kind == Variable }

// Setting returns a value of the field's metadata.
func (t *Type) Setting(key string) string { return string(t.Field.GetMetadata()[key]) }

// Parse turns a list of fields, in which parents come first, into its top-level columns.
func Parse(fields []*pb.Field) ([]*Type, error) {
	root := &Type{}
	byID, depths := map[int32]*Type{-1: root}, map[int32]int{}
	for _, field := range fields {
		parent := byID[field.ParentId]
		if parent == nil || byID[field.Id] != nil {
			return nil, errs.Corrupt("field %d (%q) is listed twice, or before its parent", field.Id, field.Name)
		}
		depths[field.Id] = depths[field.ParentId] + 1
		if depths[field.Id] > maxDepth {
			return nil, errs.Unsupported("field %q is nested deeper than the limit of %d", field.Name, maxDepth)
		}
		byID[field.Id] = &Type{Field: field}
		parent.Children = append(parent.Children, byID[field.Id])
	}
	for _, field := range slices.Backward(fields) {
		if err := byID[field.Id].resolve(field.LogicalType); err != nil {
			return nil, errs.At(err, "field %q", field.Name)
		}
	}
	return root.Children, nil
}

// Of returns the type with this name in Lance's schemas, which must be a valid one without fields below it.
func Of(logical string) *Type {
	t := &Type{}
	if err := t.resolve(logical); err != nil {
		panic(err)
	}
	return t
}

var namedTypes = map[string]arrow.DataType{
	"null": arrow.Null, "bool": arrow.FixedWidthTypes.Boolean,
	"int8": arrow.PrimitiveTypes.Int8, "int16": arrow.PrimitiveTypes.Int16,
	"int32": arrow.PrimitiveTypes.Int32, "int64": arrow.PrimitiveTypes.Int64,
	"uint8": arrow.PrimitiveTypes.Uint8, "uint16": arrow.PrimitiveTypes.Uint16,
	"uint32": arrow.PrimitiveTypes.Uint32, "uint64": arrow.PrimitiveTypes.Uint64,
	"halffloat": arrow.FixedWidthTypes.Float16,
	"float":     arrow.PrimitiveTypes.Float32, "double": arrow.PrimitiveTypes.Float64,
	"string": arrow.BinaryTypes.String, "large_string": arrow.BinaryTypes.LargeString,
	"binary": arrow.BinaryTypes.Binary, "large_binary": arrow.BinaryTypes.LargeBinary,
	"date32:day": arrow.FixedWidthTypes.Date32, "date64:ms": arrow.FixedWidthTypes.Date64,
	"time32:s": arrow.FixedWidthTypes.Time32s, "time32:ms": arrow.FixedWidthTypes.Time32ms,
	"time64:us": arrow.FixedWidthTypes.Time64us, "time64:ns": arrow.FixedWidthTypes.Time64ns,
	"duration:s": arrow.FixedWidthTypes.Duration_s, "duration:ms": arrow.FixedWidthTypes.Duration_ms,
	"duration:us": arrow.FixedWidthTypes.Duration_us, "duration:ns": arrow.FixedWidthTypes.Duration_ns,
}

// Extension types with a name of their own are handled as what stores them.
var storedAs = map[string]string{
	"json":           "large_binary",
	"blob":           "large_binary",
	"lance.bfloat16": "fixed_size_binary:2",
}

// resolve needs the children resolved.
func (t *Type) resolve(logical string) error {
	if stored, ok := storedAs[logical]; ok {
		logical = stored
	}
	parts := strings.Split(logical, ":")
	size, _ := strconv.Atoi(parts[len(parts)-1])
	switch family := strings.TrimSuffix(parts[0], ".struct"); {
	case len(parts) > maxDepth || size > maxFixedBytes:
	case family == "struct":
		members := make([]arrow.Field, len(t.Children))
		for i, child := range t.Children {
			members[i] = child.ArrowField()
		}
		t.Kind, t.Arrow = Struct, arrow.StructOf(members...)
	case family == "list" || family == "large_list" || family == "map":
		t.resolveList(family)
	case family == "fixed_size_list" && len(parts) > 2 && size > 0:
		return t.resolveFixedList(strings.Join(parts[1:len(parts)-1], ":"), size)
	case len(t.Children) > 0:
	case family == "dict" && len(parts) == 4:
		t.Key = &Type{}
		if t.Key.resolve(parts[2]) == nil && arrow.IsInteger(t.Key.Arrow.ID()) &&
			t.resolve(parts[1]) == nil && t.IsScalar() {
			return nil
		}
		t.Arrow = nil
	default:
		t.resolveScalar(scalarType(logical, parts, size))
	}
	if t.Arrow == nil {
		return errs.Unsupported("the type %.80q with %d fields below it is not supported", logical, len(t.Children))
	}
	return nil
}

func (t *Type) resolveList(family string) {
	t.Kind = List
	if len(t.Children) != 1 {
		return
	}
	switch item := t.Children[0]; {
	case family == "list":
		t.Arrow = arrow.ListOfField(item.ArrowField())
	case family == "large_list":
		t.Arrow = arrow.LargeListOfField(item.ArrowField())
	case item.Kind == Struct && len(item.Children) == 2:
		key := item.Children[0].ArrowField()
		key.Nullable = false
		t.Arrow = arrow.MapOfFields(key, item.Children[1].ArrowField())
	}
}

func (t *Type) resolveFixedList(items string, size int) error {
	if len(t.Children) == 0 {
		t.Children = []*Type{{}}
		if err := t.Children[0].resolve(items); err != nil {
			return err
		}
	}
	t.Kind, t.Width, t.Arrow = FixedList, size, arrow.FixedSizeListOfField(int32(size), t.Children[0].ArrowField())
	if len(t.Children) > 1 || t.RowBytes() > maxFixedBytes {
		return errs.Unsupported("a fixed-size list of more than one field, or of more than %d bytes, is not supported",
			maxFixedBytes)
	}
	return nil
}

// RowBytes is about the bytes that a null row takes.
func (t *Type) RowBytes() int {
	below := 0
	for _, child := range t.Children {
		below += child.RowBytes()
	}
	if t.Kind == FixedList {
		return t.Width * max(below, 1)
	}
	return max(t.Width, 1) + below
}

func scalarType(logical string, parts []string, size int) arrow.DataType {
	switch {
	case parts[0] == "fixed_size_binary" && len(parts) == 2 && size > 0:
		return &arrow.FixedSizeBinaryType{ByteWidth: size}
	case parts[0] == "decimal" && len(parts) == 4:
		precision, _ := strconv.Atoi(parts[2])
		return map[string]arrow.DataType{
			"128": &arrow.Decimal128Type{Precision: int32(precision), Scale: int32(size)},
			"256": &arrow.Decimal256Type{Precision: int32(precision), Scale: int32(size)},
		}[parts[1]]
	case parts[0] == "timestamp" && len(parts) > 2:
		duration, ok := namedTypes["duration:"+parts[1]].(*arrow.DurationType)
		if zone := strings.Join(parts[2:], ":"); ok && zone != "-" {
			return &arrow.TimestampType{Unit: duration.Unit, TimeZone: zone}
		} else if ok {
			return &arrow.TimestampType{Unit: duration.Unit}
		}
	}
	return namedTypes[logical]
}

func (t *Type) resolveScalar(values arrow.DataType) {
	t.Arrow = values
	switch typed := values.(type) {
	case arrow.BinaryDataType:
		t.Kind = Variable
	case *arrow.FixedSizeBinaryType:
		t.Width = typed.ByteWidth
	case arrow.FixedWidthDataType:
		t.Width, t.Order = (typed.BitWidth()+7)/8, Signed
		if arrow.IsFloating(typed.ID()) || typed.ID() == arrow.FLOAT16 {
			t.Order = Float
		} else if arrow.IsUnsignedInteger(typed.ID()) || typed.ID() == arrow.BOOL {
			t.Order = Unsigned
		}
	}
}

// ArrowField describes the column to Arrow.
func (t *Type) ArrowField() arrow.Field {
	field := arrow.Field{Name: "item", Type: t.Arrow, Nullable: true}
	if t.Key != nil {
		field.Type = &arrow.DictionaryType{IndexType: t.Key.Arrow, ValueType: t.Arrow}
	}
	if t.Field != nil {
		metadata := map[string]string{}
		for key, value := range t.Field.Metadata {
			metadata[key] = string(value)
		}
		field.Name, field.Nullable, field.Metadata = t.Field.Name, t.Field.Nullable, arrow.MetadataFrom(metadata)
	}
	return field
}

// Fields is the inverse of Parse.
func Fields(columns ...*Type) (fields []*pb.Field) {
	for _, t := range columns {
		if t.Field != nil {
			fields = append(append(fields, t.Field), Fields(t.Children...)...)
		}
	}
	return fields
}
