package txn

import (
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyAlterField, footprintAlterField) }

// A change of type is a DropField and an AddField, because an id stands for its data.
func applyAlterField(s *state, a *pb.AlterField) error {
	field, err := s.field(a.Field)
	if err != nil {
		return err
	}
	if a.Name != nil && *a.Name != field.Name {
		if err := s.checkName(fieldName{field.ParentId, *a.Name}); err != nil {
			return err
		}
		field.Name = *a.Name
	}
	if a.Nullable != nil {
		field.Nullable = *a.Nullable
	}
	return nil
}

func footprintAlterField(f *Footprint, a *pb.AlterField) {
	for _, id := range committedFields(a.Field) {
		f.readFields([]int32{id})
		f.write(resource{kind: itsDefinition, field: id})
		if a.Name != nil {
			f.write(resource{kind: aFieldName, field: fieldByID(f.fields, id).GetParentId(), detail: *a.Name})
		}
		if a.Nullable != nil && !*a.Nullable {
			f.write(resource{kind: itsNulls, field: id})
			f.requires = true
		}
	}
}
