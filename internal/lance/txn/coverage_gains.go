package txn

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// inheritGains gives a new segment with row ids the fragments that the one it replaces has gained
// since the plan. A stock writer adds a fragment to such a segment only when it moves rows there
// that the segment has, with their ids and indexed values unchanged, so the successor has them too.
func (s *state) inheritGains(after coverage.Table, entries []*pb.IndexMetadata) error {
	for _, planned := range s.Prepared.Indices {
		id := table.UUIDText(planned.Uuid)
		at := s.positionAtHead(id)
		stays := slices.ContainsFunc(after.Segments, func(segment coverage.Segment) bool { return segment.UUID == id })
		if at < 0 || stays {
			continue
		}
		old := s.Indexes.Segments[at]
		was, err := table.StoredCoverage(planned)
		if err != nil {
			return err
		}
		if !old.HoldsRowIDs || was == nil || old.Stored == nil {
			continue
		}
		needed := s.afterGroups(roaring.And(was, s.Prepared.Live), after.Live)
		for i, successor := range after.Segments {
			isNew := s.positionAtHead(successor.UUID) < 0 && entries[i].DatasetVersion == s.Prepared.Version()
			if !isNew || successor.Index != old.Index || !successor.HoldsRowIDs || successor.Stored == nil {
				continue
			}
			if !needed.IsEmpty() && roaring.AndNot(needed, successor.Stored).IsEmpty() {
				after.Segments[i].Stored = roaring.Or(successor.Stored, roaring.AndNot(old.Stored, was))
				break
			}
		}
	}
	return nil
}

// afterGroups returns the fragments that have the rows of some others once the operation's rewrites are made.
func (s *state) afterGroups(fragments, live *roaring.Bitmap) *roaring.Bitmap {
	moved := fragments.Clone()
	for _, group := range s.Groups {
		sources := roaring.BitmapOf(table.FragmentIDs(group.Sources)...)
		if sources.Intersects(fragments) {
			moved.AndNot(sources)
			moved.Or(roaring.And(roaring.BitmapOf(table.FragmentIDs(group.Destinations)...), live))
		}
	}
	return moved
}
