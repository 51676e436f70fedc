package txn

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// An update in place takes a fragment out of a segment's bitmap, and leaves its entries in the files. Lance 13 and 14
// may mask those only while the fragment is there. Once it has moved, they take the places of live rows in a top-k
// search.

// Suspect is a segment, and the fragments whose entries in it a deferred rewrite would unmask, if it has any.
type Suspect struct {
	Segment   table.Segment
	Fragments *roaring.Bitmap
}

// MayUnmask returns those of some sources that the segment at a position may have had once. Covered is what Derive
// gives. Looking takes a read of all its addresses, so this leaves out the sources that were evidently appended later.
func MayUnmask(
	head *table.Snapshot, segments []table.Segment, covered []*roaring.Bitmap, at int, sources *roaring.Bitmap,
) *roaring.Bitmap {
	segment := segments[at]
	suspects := roaring.New()
	if !segment.Ranked || segment.HoldsRowIDs || covered[at] == nil || covered[at].IsEmpty() {
		return suspects
	}
	uncovered := roaring.And(sources, head.Live)
	for i, other := range segments {
		isEarlier := other.Index == segment.Index && other.Entry.DatasetVersion <= segment.Entry.DatasetVersion
		if isEarlier && covered[i] != nil {
			uncovered.AndNot(covered[i])
		}
	}
	for id := range roaring.Values(uncovered) {
		if id < segment.Stored.Maximum() || slices.ContainsFunc(head.Fragment(id).Files, hasReplacedColumn) {
			suspects.Add(id)
		}
	}
	return suspects
}

// hasReplacedColumn goes by the negative field id that Lance leaves in its place.
func hasReplacedColumn(file *pb.DataFile) bool {
	return slices.ContainsFunc(file.Fields, func(id int32) bool { return id < 0 })
}

// noteUnmasked fills in Suspects.
func (s *state) noteUnmasked(after coverage.Table, atHead []*roaring.Bitmap) {
	deferred := roaring.New()
	for _, group := range s.Groups {
		if group.Transition != nil {
			deferred.AddMany(table.FragmentIDs(group.Sources))
		}
	}
	if deferred.IsEmpty() {
		return
	}
	for _, segment := range after.Segments {
		at := s.positionAtHead(segment.UUID)
		if at < 0 || segment.Stored == nil || segment.Stored.IsEmpty() {
			continue
		}
		fragments := MayUnmask(s.Head, s.Indexes.Segments, atHead, at, deferred)
		// Readers drop such entries of a segment that they translate.
		if !fragments.IsEmpty() && !after.Translates(segment.Stored) {
			s.Suspects = append(s.Suspects, Suspect{s.Indexes.Segments[at], fragments})
		}
	}
}
