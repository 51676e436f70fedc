package txn

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyAddField, footprintAddField) }

func applyAddField(s *state, a *pb.AddField) error {
	if _, taken := s.fieldTokens[a.Local]; taken || a.Def.GetLogicalType() == "" {
		return errs.Invalid("the local field %d is added twice, or has no type", a.Local)
	}
	field := proto.CloneOf(a.Def)
	field.Id, field.ParentId = s.nextField, noParent
	if a.Parent != nil {
		parent, err := s.field(a.Parent)
		if err != nil {
			return err
		}
		field.ParentId = parent.Id
	}
	place := fieldName{field.ParentId, field.Name}
	if err := s.checkName(place); err != nil {
		return err
	}
	s.Manifest.Fields = slices.Insert(s.Manifest.Fields, s.positionFor(place), field)
	s.fieldTokens[a.Local] = field.Id
	s.nextField++
	return nil
}

// positionFor keeps the fields depth first. A field that is dropped and added
// again, which is how its type changes, keeps its place among its siblings.
func (s *state) positionFor(place fieldName) int {
	fields := s.Manifest.Fields
	order := func(name string) int {
		return slices.IndexFunc(s.Head.Manifest.Fields, func(f *pb.Field) bool {
			return f.ParentId == place.parent && f.Name == name
		})
	}
	own, end := order(place.name), len(fields)
	for i, field := range fields {
		if own >= 0 && !s.wasReset && field.ParentId == place.parent && order(field.Name) > own {
			return i
		}
		if place.parent != noParent && within(fields, field.Id, place.parent) {
			end = i + 1
		}
	}
	return end
}

func footprintAddField(f *Footprint, a *pb.AddField) {
	if isLocalField(a.Parent) {
		return
	}
	parent := int32(noParent)
	if a.Parent != nil {
		parent = a.Parent.GetCommitted()
		f.readFields([]int32{parent})
	}
	f.write(resource{kind: aFieldName, field: parent, detail: a.Def.GetName()})
	// Readers fill in only whole columns, and only with nulls.
	f.requires = f.requires || !a.Def.GetNullable() || a.Parent != nil
}
