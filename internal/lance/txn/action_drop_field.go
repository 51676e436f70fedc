package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyDropField, footprintDropField) }

func applyDropField(s *state, a *pb.DropField) error {
	field, err := s.field(a.Field)
	if err != nil {
		return err
	}
	if slices.ContainsFunc(s.Manifest.Fields, func(child *pb.Field) bool { return child.ParentId == field.Id }) {
		return errs.Invalid("field %q still has children; drop them first", field.Name)
	}
	s.Manifest.Fields = slices.DeleteFunc(s.Manifest.Fields, func(other *pb.Field) bool { return other == field })
	s.Indices = slices.DeleteFunc(s.Indices, func(entry *pb.IndexMetadata) bool {
		return !table.IsSystemIndex(entry.Name) && slices.Contains(entry.Fields, field.Id)
	})
	for _, fragment := range s.fragments {
		s.pruneFiles(fragment)
	}
	return nil
}

func footprintDropField(f *Footprint, a *pb.DropField) {
	for _, id := range committedFields(a.Field) {
		f.write(resource{kind: aField, field: id})
		f.dropped = append(f.dropped, id)
	}
}
