package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyRemoveIndexSegment, footprintRemoveIndexSegment) }

func applyRemoveIndexSegment(s *state, a *pb.RemoveIndexSegment) error {
	entry, err := s.segment(a.Uuid, a.Name)
	if err != nil {
		return err
	}
	s.Indices = slices.DeleteFunc(s.Indices, func(other *pb.IndexMetadata) bool { return other == entry })
	if a.DataUnchanged {
		s.replaced = append(s.replaced, entry)
	}
	return nil
}

func footprintRemoveIndexSegment(f *Footprint, a *pb.RemoveIndexSegment) {
	f.write(segmentResource(a.Uuid))
	if a.Name == table.MemWALName {
		f.write(theLog)
	}
}
