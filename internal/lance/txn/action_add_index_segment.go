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
	isSibling := func(old *pb.IndexMetadata) bool { return old.Name == a.Name }
	hasOldEntries := a.DataUnchanged || slices.ContainsFunc(s.replaced, isSibling)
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
	s.inheritMetadata(entry)
	at := len(s.Indices)
	if hasOldEntries && s.Head.HasNarrowKeys(entry) {
		at = s.beforeLastSegment(entry.Name)
	}
	s.Indices = slices.Insert(s.Indices, at, proto.CloneOf(entry))
	return nil
}

// beforeLastSegment returns the position of an index's last segment at the head, or the end if that has been removed.
// Stock Lance adds new values to the last one, and another in its place might have no keys left for them.
func (s *state) beforeLastSegment(name string) int {
	for _, last := range slices.Backward(s.Head.Indices) {
		if last.Name != name {
			continue
		}
		at := slices.IndexFunc(s.Indices, func(entry *pb.IndexMetadata) bool { return equal(entry.Uuid, last.Uuid) })
		if at >= 0 {
			return at
		}
		break
	}
	return len(s.Indices)
}

// inheritMetadata follows stock Lance. A segment that replaces just one other, with its data
// unchanged, is the same object with new addresses. One that merges several is a new object.
func (s *state) inheritMetadata(entry *pb.IndexMetadata) {
	var sources, others []*pb.IndexMetadata
	for _, old := range s.replaced {
		if old.Name == entry.Name {
			sources = append(sources, old)
		} else {
			others = append(others, old)
		}
	}
	s.replaced = others
	if len(sources) == 1 {
		entry.ClusteringId, entry.Metadata = sources[0].ClusteringId, sources[0].Metadata
	}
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
