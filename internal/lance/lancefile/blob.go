package lancefile

import (
	"encoding/binary"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// A blob field has one column, of packed structs that say where its payloads lie:
//
//	version 1   position u64, size u64                                       in the same file
//	version 2   kind u8, position u64, size u64, blob_id u32, blob_uri utf8  by its kind
//
// In version 1, an empty value is (0, 0), and a null has size 0 and another position: 1 in format 2.0, and from
// format 2.1 on its definition level shifted by 16 bits. Version 2 has ordinary levels.
//
// A field of the table's schema cannot be read as it stands. [WithBlobs] gives it the type of binary values,
// each of which is an encoded [Blob]. Those can be sorted and spilled like any others.

// BlobKind says where a payload lies.
type BlobKind uint8

// The kinds. Version 1 has only the first.
const (
	// InlineBlob lies in the data file.
	InlineBlob BlobKind = iota
	// PackedBlob is a range of the data file's sidecar with its ID, and DedicatedBlob is all of one.
	PackedBlob
	DedicatedBlob
	// ExternalBlob lies in a file that is not the table's.
	ExternalBlob
	// ManagedBlob has a URI relative to the data file's base, and ManagedBaseBlob to the base with its ID.
	ManagedBlob
	ManagedBaseBlob
)

// Blob is the descriptor of a value that is not null.
type Blob struct {
	Kind           BlobKind
	Position, Size uint64
	ID             uint32
	URI            string
	// Fragment is the id of the one that it was read from. Files do not store it.
	Fragment uint32
}

// blobHeaderBytes precede the URI in an encoded Blob.
const blobHeaderBytes = 1 + 8 + 8 + 4 + 4

// AppendTo adds the blob to an array of a type from [WithBlobs].
func (b Blob) AppendTo(a *array.Array) {
	encoded := mem.Extend(&a.Data, blobHeaderBytes+len(b.URI))
	encoded[0] = byte(b.Kind)
	binary.LittleEndian.PutUint64(encoded[1:], b.Position)
	binary.LittleEndian.PutUint64(encoded[9:], b.Size)
	binary.LittleEndian.PutUint32(encoded[17:], b.ID)
	binary.LittleEndian.PutUint32(encoded[21:], b.Fragment)
	copy(encoded[blobHeaderBytes:], b.URI)
	a.EndValue()
}

// blobAt is the inverse of [Blob.AppendTo]. It checks the length, since the row may have been in a spill.
func blobAt(a *array.Array, row int) (Blob, error) {
	encoded := a.Value(row)
	if len(encoded) < blobHeaderBytes {
		return Blob{}, errs.Corrupt("a blob's descriptor has only %d bytes", len(encoded))
	}
	return Blob{
		Kind:     BlobKind(encoded[0]),
		Position: binary.LittleEndian.Uint64(encoded[1:]),
		Size:     binary.LittleEndian.Uint64(encoded[9:]),
		ID:       binary.LittleEndian.Uint32(encoded[17:]),
		Fragment: binary.LittleEndian.Uint32(encoded[21:]),
		URI:      string(encoded[blobHeaderBytes:]),
	}, nil
}

// BlobsIn returns those that are not null among the rows from one up to another.
func BlobsIn(a *array.Array, from, to int) ([]Blob, error) {
	blobs := make([]Blob, 0, to-from)
	for row := from; row < to; row++ {
		if a.IsNull(row) {
			continue
		}
		blob, err := blobAt(a, row)
		if err != nil {
			return nil, err
		}
		blobs = append(blobs, blob)
	}
	return blobs, nil
}

// ReplaceBlobs hands change the blobs that are not null, some at a time, and keeps what it makes of them.
func ReplaceBlobs(a *array.Array, change func([]Blob) error) error {
	const step = 4096
	replaced := array.New(a.Type)
	for from := 0; from < a.Len; from += step {
		to := min(from+step, a.Len)
		blobs, err := BlobsIn(a, from, to)
		if err != nil {
			return err
		}
		if err := change(blobs); err != nil {
			return err
		}
		for row := from; row < to; row++ {
			if a.IsNull(row) {
				replaced.AppendNulls(1)
				continue
			}
			blobs[0].AppendTo(replaced)
			blobs = blobs[1:]
		}
	}
	*a = *replaced
	return nil
}

// WithBlobs returns a column whose blob fields are read in that form, or t itself if it has none of a known type.
func WithBlobs(t *array.Type, form array.BlobForm) *array.Type {
	if isKnownBlob(t) {
		return &array.Type{Field: t.Field, Kind: array.Variable, Arrow: arrow.BinaryTypes.LargeBinary, Blobs: form}
	}
	if isBlob(t) || IsLeaf(t) || !HasBlobs(t) {
		return t
	}
	changed := *t
	changed.Children = nil
	for _, child := range t.Children {
		changed.Children = append(changed.Children, WithBlobs(child, form))
	}
	return &changed
}

func isKnownBlob(t *array.Type) bool {
	return IsBlobV2(t) || isBlob(t) && t.Is(arrow.LARGE_BINARY) && t.Key == nil
}

// IsBlobV2 reports whether a blob field is written in version 2. Its older files may still have version 1.
func IsBlobV2(t *array.Type) bool { return IsBlobV2Field(t.Field) }

// IsBlobV2Field is IsBlobV2 for a field of a schema that has not been parsed.
func IsBlobV2Field(field *pb.Field) bool {
	extension := string(field.GetMetadata()["ARROW:extension:name"])
	return extension == "lance.blob.v2" && field.GetLogicalType() == "struct"
}

// BlobFields returns those in some columns from [WithBlobs].
func BlobFields(columns ...*array.Type) (fields []*array.Type) {
	for _, t := range columns {
		if t.Blobs != array.NoBlobs {
			fields = append(fields, t)
		}
		fields = append(fields, BlobFields(t.Children...)...)
	}
	return fields
}

// BlobArrays returns the values of a column's [BlobFields].
func BlobArrays(rows *array.Array) (arrays []*array.Array) {
	if rows.Blobs != array.NoBlobs {
		return []*array.Array{rows}
	}
	for _, child := range rows.Items {
		arrays = append(arrays, BlobArrays(child)...)
	}
	return arrays
}

// CheckBlobsWritable refuses a column from [WithBlobs] whose blobs a file of that version cannot hold.
func CheckBlobsWritable(t *array.Type, version Version) (err error) {
	eachLeaf(t, nil, 0, func(path []*array.Type, _ int) {
		leaf := path[len(path)-1]
		switch {
		case err != nil || leaf.Blobs == array.NoBlobs:
		case IsBlobV2(leaf) && !version.HasBlobStructs():
			err = errs.Unsupported("file format %s has no blobs of version 2", version)
		case !IsBlobV2(leaf) && version.HasBlobStructs():
			// Stock Lance would take the field for version 2, and then fail to update a table of an older format.
			err = errs.Unsupported("its blobs of version 1 cannot go into file format %s, which other fragments "+
				"have; move those apart with --fragments", version)
		}
	})
	if err != nil {
		return errs.At(err, "column %q", t.Name())
	}
	return CheckBlobsReadable(t, version)
}

// CheckBlobsReadable refuses a column from [WithBlobs] whose blobs cannot be found in a file of that version.
func CheckBlobsReadable(t *array.Type, version Version) (err error) {
	eachLeaf(t, nil, 0, func(path []*array.Type, _ int) {
		leaf := path[len(path)-1]
		if err != nil || leaf.Blobs == array.NoBlobs || IsBlobV2(leaf) || !version.hasPageLayouts() {
			return
		}
		err = checkBlobPath(path)
	})
	return errs.At(err, "column %q", t.Name())
}

// checkBlobPath refuses version 1 in a list from format 2.1 on, where files do not record the lists.
func checkBlobPath(path []*array.Type) error {
	if slices.ContainsFunc(path[:len(path)-1], func(t *array.Type) bool { return t.Kind != array.Struct }) {
		return errs.Unsupported("from file format 2.1 on, stock Lance cannot read blobs of version 1 in a list")
	}
	return nil
}

// blobMember is one of a descriptor, with the number that Lance's schemas have for its encoding.
type blobMember struct {
	name, logicalType string
	encoding          int32
}

var (
	blobV1Members = []blobMember{{"position", "uint64", 1}, {"size", "uint64", 1}}
	blobV2Members = []blobMember{
		{"kind", "uint8", 1}, {"position", "uint64", 1}, {"size", "uint64", 1}, {"blob_id", "uint32", 1},
		{"blob_uri", "string", 2},
	}
)

// descriptorType returns the packed struct that stores a blob field.
func descriptorType(t *array.Type, members []blobMember) *array.Type {
	field := &pb.Field{
		Name: t.Name(), Id: t.Field.Id, ParentId: t.Field.ParentId, LogicalType: "struct", Nullable: t.Field.Nullable,
		Metadata: map[string][]byte{settingPrefix + "packed": []byte("true"), settingPrefix + "blob": []byte("true")},
	}
	stored := &array.Type{Field: field, Kind: array.Struct}
	var arrowFields []arrow.Field
	for _, member := range members {
		child := array.Of(member.logicalType)
		child.Field = &pb.Field{
			Name: member.name, Id: -1, ParentId: -1, LogicalType: member.logicalType, Encoding: member.encoding,
		}
		stored.Children = append(stored.Children, child)
		arrowFields = append(arrowFields, child.ArrowField())
	}
	stored.Arrow = arrow.StructOf(arrowFields...)
	return stored
}

// fileFields returns the schema of a file, which has the descriptors for a blob field of version 2.
func fileFields(columns []*array.Type) (fields []*pb.Field) {
	for _, t := range columns {
		if t.Blobs != array.NoBlobs && IsBlobV2(t) {
			fields = append(fields, array.Fields(descriptorType(t, blobV2Members))...)
		} else if t.Field != nil {
			fields = append(fields, t.Field)
			fields = append(fields, fileFields(t.Children)...)
		}
	}
	return fields
}
