package txn

import (
	"slices"
	"strconv"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Field ids that are no field of the schema.
const (
	noParent  = -1
	deadField = -2
	// The hidden columns of row ids, updated versions and created versions.
	firstLineageField, lastLineageField = -5, -3
)

func isLineageField(id int32) bool { return firstLineageField <= id && id <= lastLineageField }

// fieldName is a field's place in the schema.
type fieldName struct {
	parent int32
	name   string
}

// cell is one field's data in one fragment.
type cell struct {
	fragment uint64
	field    int32
}

func fieldByID(fields []*pb.Field, id int32) *pb.Field {
	if at := slices.IndexFunc(fields, func(f *pb.Field) bool { return f.Id == id }); at >= 0 {
		return fields[at]
	}
	return nil
}

// columnOf returns the top-level field that a field lies in. Files, indexes and
// actions name nested data at different depths, so they are compared by column.
func columnOf(fields []*pb.Field, id int32) int32 {
	for range fields { // a damaged schema may have a cycle
		field := fieldByID(fields, id)
		if field == nil || field.ParentId == noParent {
			break
		}
		id = field.ParentId
	}
	return id
}

// within reports whether inner is outer, or lies in it.
func within(fields []*pb.Field, inner, outer int32) bool {
	for range fields {
		field := fieldByID(fields, inner)
		if inner == outer || field == nil {
			break
		}
		inner = field.ParentId
	}
	return inner == outer
}

// referencedFieldID is the highest id that stock Lance knows to be in use.
func referencedFieldID(manifest *pb.Manifest) int32 {
	highest := int32(-1)
	if manifest.MaxAllocatedFieldId != nil {
		highest = *manifest.MaxAllocatedFieldId
	}
	for _, field := range manifest.Fields {
		highest = max(highest, field.Id)
	}
	for _, fragment := range manifest.Fragments {
		for _, file := range FilesOf(fragment) {
			for _, id := range file.Fields {
				highest = max(highest, id)
			}
		}
	}
	return highest
}

func highestFieldID(manifest *pb.Manifest) int32 {
	highest := referencedFieldID(manifest)
	if noted, err := strconv.ParseInt(manifest.TableMetadata[table.FieldCounterKey], 10, 32); err == nil {
		highest = max(highest, int32(noted))
	}
	return highest
}

// keepFieldCounter records highest in the manifest, if nothing there shows it.
func keepFieldCounter(manifest *pb.Manifest, highest int32) {
	if manifest.MaxAllocatedFieldId != nil {
		manifest.MaxAllocatedFieldId = &highest
	}
	delete(manifest.TableMetadata, table.FieldCounterKey)
	if referencedFieldID(manifest) < highest {
		setKey(&manifest.TableMetadata, table.FieldCounterKey, strconv.Itoa(int(highest)))
	}
}

func setKey[V any](target *map[string]V, key string, value V) {
	if *target == nil {
		*target = map[string]V{}
	}
	(*target)[key] = value
}

// FilesOf returns a fragment's data files and those of its overlays.
func FilesOf(fragment *pb.DataFragment) []*pb.DataFile {
	files := slices.Clone(fragment.Files)
	for _, overlay := range fragment.Overlays {
		if overlay.DataFile != nil {
			files = append(files, overlay.DataFile)
		}
	}
	return files
}

var systemColumns = []string{
	"_rowid", "_rowaddr", "_rowoffset", "_row_created_at_version", "_row_last_updated_at_version",
}

func (s *state) checkName(place fieldName) error {
	if place.name == "" || place.parent == noParent && slices.Contains(systemColumns, place.name) {
		return errs.Invalid("%q cannot be a field's name", place.name)
	}
	taken := func(f *pb.Field) bool { return f.ParentId == place.parent && f.Name == place.name }
	if slices.ContainsFunc(s.Manifest.Fields, taken) {
		return errs.Invalid("there already is a field %q", place.name)
	}
	return nil
}

// pruneFiles drops a fragment's files that hold no field of the schema any more.
func (s *state) pruneFiles(fragment *pb.DataFragment) {
	live := func(id int32) bool { return isLineageField(id) || fieldByID(s.Manifest.Fields, id) != nil }
	dead := func(file *pb.DataFile) bool { return !slices.ContainsFunc(file.GetFields(), live) }
	deadOverlay := func(overlay *pb.DataOverlayFile) bool { return dead(overlay.DataFile) }
	fragment.Files = slices.DeleteFunc(fragment.Files, dead)
	fragment.Overlays = slices.DeleteFunc(fragment.Overlays, deadOverlay)
}

// finishSchema refuses a table that readers could not scan: they can fill a
// column without data only with nulls.
func (s *state) finishSchema() error {
	keepFieldCounter(s.Manifest, s.nextField-1)
	fields := s.Manifest.Fields
	if len(fields) == 0 && s.wasReset {
		return errs.Invalid("the table would have no field; a reset must be followed by AddField")
	} else if len(fields) == 0 {
		return errs.Invalid("the table would have no field")
	}
	columns, schemaChanged := map[int32]int32{}, !slices.EqualFunc(fields, s.Head.Manifest.Fields, equal[*pb.Field])
	for _, field := range fields {
		columns[field.Id] = columnOf(fields, field.Id)
	}
	for _, fragment := range s.Manifest.Fragments {
		if !schemaChanged && equal(fragment, s.Head.Fragment(uint32(fragment.Id))) {
			continue
		}
		if len(fragment.Files) == 0 {
			return errs.Invalid("fragment %d would have no data file", fragment.Id)
		}
		stored := map[int32]bool{}
		for _, file := range fragment.Files {
			for _, id := range file.Fields {
				if column, live := columns[id]; live {
					stored[column] = true
				}
			}
		}
		for _, field := range fields {
			if field.ParentId == noParent && !field.Nullable && !stored[field.Id] {
				return errs.Invalid("fragment %d would have no data for the column %q, which cannot be null",
					fragment.Id, field.Name)
			}
		}
	}
	return nil
}

func equal[M proto.Message](a, b M) bool { return proto.Equal(a, b) }
