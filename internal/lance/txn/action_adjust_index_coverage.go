package txn

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyAdjustIndexCoverage, footprintAdjustIndexCoverage) }

// adjustment is what all actions on one segment state. It is settled at the end
// of the operation, once the fragments and the history are known.
type adjustment struct{ add, remove *roaring.Bitmap }

// EmptyAdjustment names a segment, and is yet to be given its fragments.
func EmptyAdjustment(entry *pb.IndexMetadata) *pb.AdjustIndexCoverage {
	return &pb.AdjustIndexCoverage{
		Uuid:           entry.Uuid,
		Name:           entry.Name,
		Fields:         CommittedFields(keyFields(entry)...),
		CoveringFields: CommittedFields(entry.CoveringFields...),
	}
}

func applyAdjustIndexCoverage(s *state, a *pb.AdjustIndexCoverage) error {
	entry, err := s.segment(a.Uuid, a.Name)
	if err != nil {
		return err
	}
	if len(entry.FragmentBitmap) == 0 {
		return errs.Invalid("segment %s has no recorded coverage, so there is none to adjust", table.UUIDText(a.Uuid))
	}
	fields, err := s.fieldIDs(slices.Concat(a.Fields, a.CoveringFields))
	if err != nil {
		return err
	}
	if !slices.Equal(fields, entry.Fields) || len(a.CoveringFields) != len(entry.CoveringFields) {
		return errs.Invalid("the action lists the fields %v, but segment %s has %v",
			fields, table.UUIDText(a.Uuid), entry.Fields)
	}
	add, err := s.fragmentSet(a.AddFragments)
	if err != nil {
		return err
	}
	remove := roaring.New()
	for _, id := range a.RemoveFragments {
		if _, err := s.fragmentID(Committed(id)); err != nil {
			return err
		}
		remove.Add(uint32(id))
	}
	if add.Intersects(remove) {
		return errs.Invalid("fragment %d is both added and removed", roaring.And(add, remove).Minimum())
	}
	if earlier, ok := s.adjustments[entry]; ok {
		add, remove = roaring.Or(roaring.AndNot(earlier.add, remove), add),
			roaring.Or(roaring.AndNot(earlier.remove, add), remove)
	}
	s.adjustments[entry] = adjustment{add, remove}
	return nil
}

func footprintAdjustIndexCoverage(f *Footprint, a *pb.AdjustIndexCoverage) {
	f.write(segmentResource(a.Uuid))
	if len(a.AddFragments) > 0 {
		f.claim(claim{index: a.Name, fragments: roaring.New()}, a.AddFragments, a.Fields, a.CoveringFields)
	}
}
