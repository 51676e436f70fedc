package txn

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func init() { register(applyAddIndexSegment, footprintAddIndexSegment) }

func applyAddIndexSegment(s *state, a *pb.AddIndexSegment) error {
	entry := &pb.IndexMetadata{
		Uuid: a.Uuid, Name: a.Name, IndexDetails: a.IndexDetails, IndexVersion: a.IndexVersion,
		CreatedAt: a.CreatedAt, Files: a.Files, DatasetVersion: s.Prepared.Version(),
	}
	if a.DatasetVersion != nil {
		entry.DatasetVersion = *a.DatasetVersion
	}
	reused := func(other *pb.IndexMetadata) bool { return equal(other.Uuid, a.Uuid) }
	switch {
	case a.Name == table.HistoryName:
		return errHistoryIsNoIndex
	case a.Name == "", len(a.Uuid.GetUuid()) != len(uuid.UUID{}), len(a.Fields) == 0 && !table.IsSystemIndex(a.Name):
		return errs.Invalid("a segment needs a name, a uuid of 16 bytes and a field")
	case slices.ContainsFunc(s.Indices, reused) || slices.ContainsFunc(s.Head.Indices, reused):
		return errs.Invalid("the uuid %s is in use already", table.UUIDText(a.Uuid))
	case entry.DatasetVersion > s.Prepared.Version():
		return errs.Invalid("the segment's dataset version %d is ahead of the read version %d",
			entry.DatasetVersion, s.Prepared.Version())
	}
	var err error
	if entry.Fields, err = s.fieldIDs(slices.Concat(a.Fields, a.CoveringFields)); err != nil {
		return err
	}
	entry.CoveringFields = entry.Fields[len(a.Fields):]
	if entry.BaseId, err = s.baseID(a.Base); err != nil {
		return err
	}
	hasOldEntries := a.DataUnchanged
	if a.CoveredFragments != nil {
		covered, err := s.fragmentSet(a.CoveredFragments.Fragments)
		if err != nil {
			return err
		}
		if entry.FragmentBitmap, err = covered.ToBytes(); err != nil {
			return err
		}
		// Fragments that come with the plan have its moved rows.
		hasOldEntries = hasOldEntries || !roaring.AndNot(covered, s.Head.Live).IsEmpty()
	}
	predecessors := s.takeReplaced(entry.Name)
	// As in stock Lance, a segment that replaces just one other is the same object with new addresses.
	// One that merges several is a new object.
	if len(predecessors) == 1 {
		entry.ClusteringId, entry.Metadata = predecessors[0].ClusteringId, predecessors[0].Metadata
	}
	s.insertSegment(proto.CloneOf(entry), s.placeFor(entry, predecessors, hasOldEntries))
	return nil
}

// takeReplaced returns the segments of an index that were removed as unchanged since its last addition.
func (s *state) takeReplaced(name string) []*pb.IndexMetadata {
	var taken, others []*pb.IndexMetadata
	for _, old := range s.replaced {
		if old.Name == name {
			taken = append(taken, old)
		} else {
			others = append(others, old)
		}
	}
	s.replaced = others
	return taken
}

// Stock Lance adds new rows to an index's last segment, so the order of its segments matters.
// A place is a position among those of the head.

// placeFor gives a successor the place of its last predecessor.
func (s *state) placeFor(entry *pb.IndexMetadata, predecessors []*pb.IndexMetadata, hasOldEntries bool) int {
	place := -1
	for _, old := range predecessors {
		place = max(place, s.placeOf(old))
	}
	if place >= 0 {
		return place
	}
	if hasOldEntries && s.Head.HasNarrowKeys(entry) {
		// It comes before the last, since it might have no keys left for new values.
		for at, last := range slices.Backward(s.Head.Indices) {
			if last.Name == entry.Name {
				return at - 1
			}
		}
	}
	return len(s.Head.Indices)
}

func (s *state) placeOf(entry *pb.IndexMetadata) int {
	if place, added := s.places[table.UUIDText(entry.Uuid)]; added {
		return place
	}
	return slices.IndexFunc(s.Head.Indices, func(old *pb.IndexMetadata) bool { return equal(old.Uuid, entry.Uuid) })
}

// insertSegment puts one before those of its index that have a later place, or else at the end.
func (s *state) insertSegment(entry *pb.IndexMetadata, place int) {
	isLater := func(other *pb.IndexMetadata) bool { return other.Name == entry.Name && s.placeOf(other) > place }
	at := slices.IndexFunc(s.Indices, isLater)
	if at < 0 {
		at = len(s.Indices)
	}
	s.Indices = slices.Insert(s.Indices, at, entry)
	if s.places == nil {
		s.places = map[string]int{}
	}
	s.places[table.UUIDText(entry.Uuid)] = place
}

func (s *state) fragmentSet(refs []*pb.Ref) (*roaring.Bitmap, error) {
	set := roaring.New()
	for _, ref := range refs {
		id, err := s.fragmentID(ref)
		if err != nil {
			return nil, err
		}
		set.Add(uint32(id))
	}
	return set, nil
}

// checkSiblings waits for the end of the operation, which may replace all segments of an index.
func (s *state) checkSiblings() error {
	first := map[string]*pb.IndexMetadata{}
	for _, entry := range s.Indices {
		other, seen := first[entry.Name]
		if !seen {
			first[entry.Name] = entry
		} else if !SameSegments(s.Head.Indices, s.Indices, entry.Name) &&
			(!slices.Equal(other.Fields, entry.Fields) || table.IndexType(other) != table.IndexType(entry)) {
			return errs.Invalid("the segments of index %q would differ in their fields or their type", entry.Name)
		}
	}
	return nil
}

func footprintAddIndexSegment(f *Footprint, a *pb.AddIndexSegment) {
	f.write(segmentResource(a.Uuid))
	c := claim{index: a.Name, definition: a}
	if a.CoveredFragments != nil {
		c.fragments = roaring.New()
	}
	f.claim(c, a.CoveredFragments.GetFragments(), a.Fields, a.CoveringFields)
}

func segmentResource(id *pb.UUID) resource { return named("the index segment %s", table.UUIDText(id)) }
