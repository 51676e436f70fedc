package index

import (
	"bytes"
	"strconv"

	"github.com/apache/arrow-go/v18/arrow"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
)

// NewZoneMap returns a model for Build: a ZONEMAP on a field, with the parameters that Lance gives one by default.
// It is in no store. Its Entry has the field, the details and index version 0, which Lance 13 to 15 all read.
func NewZoneMap(field *array.Type) (*Segment, error) {
	if lancefile.HasBlobs(field) {
		return nil, errs.Unsupported("there are no zone maps over blobs")
	}
	content, err := emptyZoneMap(field)
	if err != nil {
		return nil, err
	}
	entry := &pb.IndexMetadata{
		Fields:       []int32{field.Field.GetId()},
		IndexDetails: &pb.Any{TypeUrl: "/lance.table." + zoneMapType.details, Value: zoneMapDetails(field)},
		IndexVersion: proto.Int32(0),
	}
	return &Segment{
		Entry:    entry,
		Type:     zoneMapType,
		Files:    []string{zoneMapZones.file},
		Rows:     func(uint32) uint32 { return 0 },
		onlyFile: content,
	}, nil
}

// emptyZoneMap returns a file of version 0 without zones.
func emptyZoneMap(field *array.Type) ([]byte, error) {
	var fields []arrow.Field
	for position, name := range zoneMapZones.variants[0] {
		column := arrow.Field{Name: name, Type: arrow.PrimitiveTypes.Uint64}
		switch position {
		case minColumn, maxColumn:
			column.Type = field.ArrowField().Type
			column.Nullable = true
		case nullCountColumn, nanCountColumn:
			column.Type = arrow.PrimitiveTypes.Uint32
		}
		fields = append(fields, column)
	}
	columns, err := array.FromArrow(fields...)
	if err != nil {
		return nil, err
	}
	var content bytes.Buffer
	writer, err := lancefile.NewFileWriter(&content, lancefile.Newest, columns)
	if err != nil {
		return nil, err
	}
	out := &newFile{FileWriter: writer, metadata: map[string][]byte{}}
	out.metadata[zoneRowsKey] = strconv.AppendInt(nil, DefaultZoneRows, 10)
	out.addGlobalSet(nullRowsKey, unionAsSet(nil))
	if _, err := out.Finish(out.metadata); err != nil {
		return nil, err
	}
	return content.Bytes(), nil
}

// zoneMapDetails returns a ZoneMapIndexDetails message.
func zoneMapDetails(field *array.Type) []byte {
	const rowsPerZone, useSeeds, hasNullBitmap = 1, 2, 3
	var details []byte
	add := func(number protowire.Number, value uint64) {
		details = protowire.AppendTag(details, number, protowire.VarintType)
		details = protowire.AppendVarint(details, value)
	}
	// With seeds, Lance's writers put zones into new data files. It asks for that where values are slow to scan.
	isWide := field.Key == nil && (field.Kind != array.Fixed || field.Width > 8)
	add(rowsPerZone, DefaultZoneRows)
	add(useSeeds, protowire.EncodeBool(isWide))
	add(hasNullBitmap, protowire.EncodeBool(true))
	return details
}
