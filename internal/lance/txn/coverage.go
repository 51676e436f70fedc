package txn

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Loss is an index that rewrites cost coverage.
type Loss struct {
	Index, Reason string
	// Untranslatable says that readers cannot take its files across the rewrites.
	Untranslatable bool
}

// SameSegments reports whether an index has the same entries in two index sections.
func SameSegments(a, b []*pb.IndexMetadata, name string) bool {
	other := func(entry *pb.IndexMetadata) bool { return entry.Name != name }
	a = slices.DeleteFunc(slices.Clone(a), other)
	b = slices.DeleteFunc(slices.Clone(b), other)
	return slices.EqualFunc(a, b, equal[*pb.IndexMetadata])
}

func (s *state) noteNewValues(at cell) {
	if s.rewritten[at.field] == nil {
		s.rewritten[at.field] = roaring.New()
	}
	s.rewritten[at.field].Add(uint32(at.fragment))
}

func (s *state) userIndices() []*pb.IndexMetadata {
	isSystem := func(entry *pb.IndexMetadata) bool { return table.IsSystemIndex(entry.Name) }
	return slices.DeleteFunc(slices.Clone(s.Indices), isSystem)
}

// coverageTable describes the working copy, with a segment for each of userIndices.
func (s *state) coverageTable() (coverage.Table, error) {
	after := coverage.Table{
		Live:         roaring.BitmapOf(table.FragmentIDs(s.Manifest.Fragments)...),
		History:      s.History.Transitions(),
		Tagged:       s.History.Tagged(),
		Opaque:       s.History.Opaque,
		StableRowIDs: s.Head.StableRowIDs(),
	}
	for _, entry := range s.userIndices() {
		segment, err := table.DescribeSegment(entry, after.StableRowIDs)
		if err != nil {
			return after, err
		}
		if at := s.positionAtHead(segment.UUID); at >= 0 {
			segment.Untranslatable = s.Indexes.Segments[at].Untranslatable
			segment.NeedsEveryRow = s.Indexes.Segments[at].NeedsEveryRow
		}
		after.Segments = append(after.Segments, segment.Segment)
	}
	return after, nil
}

// positionAtHead is -1 for a segment that this operation adds.
func (s *state) positionAtHead(id string) int {
	return slices.IndexFunc(s.Indexes.Segments, func(segment table.Segment) bool { return segment.UUID == id })
}

// finishCoverage settles the stored bitmaps, and checks what readers will derive from them.
func (s *state) finishCoverage() error {
	after, err := s.coverageTable()
	if err != nil {
		return err
	}
	entries := s.userIndices()
	atHead := s.Indexes.Coverage.Derive()
	if err := s.checkUnmixed(after); err != nil {
		return err
	}
	if err := s.inheritGains(after, entries); err != nil {
		return err
	}
	s.coverEmptied(after)
	stated, err := s.applyAdjustments(after, entries, atHead)
	if err != nil {
		return err
	}
	derived := after.Derive()
	if err := s.checkStated(after, stated, derived); err != nil {
		return err
	}
	if err := s.findLosses(after, atHead, derived); err != nil {
		return err
	}
	if err := s.storeCoverage(after, entries); err != nil {
		return err
	}
	if err := s.checkNoNewOverlap(after); err != nil {
		return err
	}
	s.noteUnmasked(after, atHead)
	s.SegmentsBefore = s.Indexes.Segments
	s.CoveredBefore = CoveredByIndex(s.Indexes.Coverage, atHead)
	s.CoveredAfter = CoveredByIndex(after, after.Derive())
	return nil
}

// applyAdjustments changes the stored bitmaps in after. It returns the live fragments that the
// actions say each segment covers, or nil for a segment that they do not adjust.
func (s *state) applyAdjustments(
	after coverage.Table, entries []*pb.IndexMetadata, atHead []*roaring.Bitmap,
) ([]*roaring.Bitmap, error) {
	stated := make([]*roaring.Bitmap, len(entries))
	for i, entry := range entries {
		change, adjusted := s.adjustments[entry]
		if !adjusted {
			continue
		}
		before := after.Segments[i].Stored
		if at := s.positionAtHead(after.Segments[i].UUID); at >= 0 {
			before = atHead[at]
		}
		stated[i] = roaring.And(roaring.Or(roaring.AndNot(before, change.remove), change.add), after.Live)
		stored, err := s.adjusted(after, after.Segments[i], change, stated[i])
		if err != nil {
			return nil, errs.At(err, "index %q", entry.Name)
		}
		after.Segments[i].Stored = stored
	}
	return stated, nil
}

// storeCoverage takes stale values out of the bitmaps in after, and writes those that changed into the entries.
func (s *state) storeCoverage(after coverage.Table, entries []*pb.IndexMetadata) error {
	for i, entry := range entries {
		stored, err := s.withoutStaleValues(after, after.Segments[i], entry)
		if err != nil {
			return err
		}
		after.Segments[i].Stored = stored
		was, err := table.StoredCoverage(entry)
		if err != nil {
			return err
		}
		if stored == nil || stored.Equals(was) {
			continue
		}
		entry.FragmentBitmap, err = stored.ToBytes()
		if err != nil {
			return err
		}
	}
	return nil
}

// headWithEmptied is the coverage at the head, with the sources that have lost all their rows since the plan.
func (s *state) headWithEmptied() coverage.Table {
	var sources [][]uint32
	for _, group := range s.Groups {
		sources = append(sources, table.FragmentIDs(group.Sources))
	}
	return table.CoverEmptied(s.Indexes.Coverage, sources)
}

// coverEmptied adds such sources to the segments that follow the rewrites with the files that they have.
// Readers of the history give a segment the destinations only if it names every source.
func (s *state) coverEmptied(after coverage.Table) {
	head := s.headWithEmptied()
	deferred := slices.ContainsFunc(s.Groups, func(group Group) bool { return group.Transition != nil })
	for i, segment := range after.Segments {
		at := s.positionAtHead(segment.UUID)
		follows := segment.HoldsRowIDs || deferred && segment.Untranslatable == ""
		if at < 0 || !follows || segment.Stored == nil || head.Segments[at].Stored == nil {
			continue
		}
		emptied := roaring.AndNot(head.Segments[at].Stored, s.Indexes.Segments[at].Stored)
		after.Segments[i].Stored = roaring.Or(segment.Stored, emptied)
	}
}

// checkUnmixed refuses a new segment with addresses beside one with row ids, or the reverse, as Lance 15 does.
func (s *state) checkUnmixed(after coverage.Table) error {
	for _, added := range after.Segments {
		if s.positionAtHead(added.UUID) >= 0 {
			continue
		}
		for _, sibling := range after.Segments {
			if sibling.Index == added.Index && sibling.HoldsRowIDs != added.HoldsRowIDs {
				return errs.Unsupported("index %q would mix segments that hold row ids "+
					"with segments that hold addresses; rebuild it", added.Index)
			}
		}
	}
	return nil
}

// checkNoNewOverlap refuses two claims on one live fragment: stock Lance finds its rows twice, and takes the table
// for damaged. Rows that were claimed twice before may still be, so that an old overlap stops no other change.
func (s *state) checkNoNewOverlap(after coverage.Table) error {
	before := Overlaps(s.Indexes.Coverage.Segments)
	overlaps := Overlaps(after.Segments)
	for _, name := range slices.Sorted(maps.Keys(overlaps)) {
		added := roaring.And(overlaps[name], after.Live)
		if old := before[name]; old != nil {
			added.AndNot(s.afterGroups(old, after.Live))
		}
		if !added.IsEmpty() {
			return errs.Invalid("two segments of index %q would claim fragments %s",
				name, coverage.FormatIDs(added.ToArray()))
		}
	}
	return nil
}

// Overlaps returns, for each index that has any, the fragments that several of its segments name.
// It goes by the stored bitmaps, as stock Lance's validate does. Segments that share a fragment
// only through the history each have their own part of its rows.
func Overlaps(segments []coverage.Segment) map[string]*roaring.Bitmap {
	claimed, overlaps := map[string]*roaring.Bitmap{}, map[string]*roaring.Bitmap{}
	for _, segment := range segments {
		if segment.Stored == nil {
			continue
		}
		name := segment.Index
		if claimed[name] == nil {
			claimed[name], overlaps[name] = roaring.New(), roaring.New()
		}
		overlaps[name].Or(roaring.And(claimed[name], segment.Stored))
		claimed[name].Or(segment.Stored)
	}
	maps.DeleteFunc(overlaps, func(_ string, twice *roaring.Bitmap) bool { return twice.IsEmpty() })
	return overlaps
}

// adjusted returns a segment's new stored bitmap. One that holds addresses never
// gets a destination: stock Lance would take it for rewritten, and trim the
// history that it needs.
func (s *state) adjusted(
	after coverage.Table, segment coverage.Segment, change adjustment, stated *roaring.Bitmap,
) (*roaring.Bitmap, error) {
	backed := segment.Stored.Clone()
	for _, group := range s.Groups {
		sources := roaring.BitmapOf(table.FragmentIDs(group.Sources)...)
		followsByRowIDs := segment.HoldsRowIDs && roaring.AndNot(sources, segment.Stored).IsEmpty() && !overlaid(group)
		if group.Transition != nil || followsByRowIDs {
			backed.AddMany(table.FragmentIDs(group.Destinations))
		}
	}
	if unbacked := roaring.AndNot(roaring.And(change.add, after.Live), backed); !unbacked.IsEmpty() {
		return nil, errs.Unsupported("no rewrite in this operation backs the addition of fragments %s",
			coverage.FormatIDs(unbacked.ToArray()))
	}
	// One that is split goes on naming its sources, as if they had been deleted: that is what makes readers mask them.
	isSplit := change.add.IsEmpty() && s.splits(after, segment)
	switch {
	case segment.HoldsRowIDs && isSplit:
		return roaring.AndNot(segment.Stored, roaring.And(change.remove, after.Live)), nil
	case segment.HoldsRowIDs:
		return roaring.Or(roaring.AndNot(segment.Stored, change.remove), roaring.And(change.add, after.Live)), nil
	case segment.Ranked && stated.IsEmpty():
		return roaring.New(), nil
	}
	// A fragment that is covered through the history goes by way of its origins.
	removed := after.Origins(roaring.And(change.remove, after.Live))
	if change.add.IsEmpty() && !segment.Ranked && !isSplit {
		removed.Or(change.remove)
	}
	return withdrawn(after, segment, removed), nil
}

// splits reports whether the operation adds a segment beside one that stays, and leaves no history.
func (s *state) splits(after coverage.Table, segment coverage.Segment) bool {
	isNewSibling := func(other coverage.Segment) bool {
		return other.Index == segment.Index && s.positionAtHead(other.UUID) < 0
	}
	return !after.Tagged && slices.ContainsFunc(after.Segments, isNewSibling)
}

func overlaid(group Group) bool {
	return slices.ContainsFunc(group.Sources, func(source *pb.DataFragment) bool { return len(source.Overlays) > 0 })
}

// withdrawn empties a ranked segment if its retired rows would otherwise be served unmasked.
func withdrawn(after coverage.Table, segment coverage.Segment, removed *roaring.Bitmap) *roaring.Bitmap {
	rest := roaring.AndNot(segment.Stored, removed)
	retired := roaring.AndNot(roaring.And(segment.Stored, removed), after.Live)
	if segment.Ranked && !segment.HoldsRowIDs && !retired.IsEmpty() && !after.Translates(rest) {
		return roaring.New()
	}
	return rest
}

// withoutStaleValues takes out the fragments in which an indexed field got new values.
func (s *state) withoutStaleValues(
	after coverage.Table, segment coverage.Segment, entry *pb.IndexMetadata,
) (*roaring.Bitmap, error) {
	stale := roaring.New()
	for changed, fragments := range s.rewritten {
		for _, indexed := range entry.Fields {
			if within(s.Manifest.Fields, changed, indexed) || within(s.Manifest.Fields, indexed, changed) {
				stale.Or(fragments)
			}
		}
	}
	switch {
	case stale.IsEmpty() || s.positionAtHead(segment.UUID) < 0:
		return segment.Stored, nil
	case segment.Stored == nil:
		return nil, errs.Unsupported("index %q has no recorded coverage, "+
			"so it cannot give up the fragments whose values change; remove it first", entry.Name)
	}
	return withdrawn(after, segment, after.Origins(stale)), nil
}

// checkStated lets a segment derive more than is stated only where it shares the
// fragment with a sibling, which no action can state.
func (s *state) checkStated(after coverage.Table, stated, derived []*roaring.Bitmap) error {
	for i, want := range stated {
		if want == nil {
			continue
		}
		extra := roaring.AndNot(derived[i], want)
		for k, sibling := range after.Segments {
			if k != i && sibling.Index == after.Segments[i].Index && derived[k] != nil {
				extra.AndNot(roaring.AndNot(derived[k], s.Head.Live))
			}
		}
		if !extra.IsEmpty() || !roaring.AndNot(want, derived[i]).IsEmpty() {
			return errs.Unsupported("the actions state that segment %s of index %q covers fragments %s, "+
				"but readers would derive %s", after.Segments[i].UUID, after.Segments[i].Index,
				coverage.FormatIDs(want.ToArray()), coverage.FormatIDs(derived[i].ToArray()))
		}
	}
	return nil
}

func (s *state) findLosses(after coverage.Table, atHead, derived []*roaring.Bitmap) error {
	if len(s.Groups) == 0 {
		return nil
	}
	findings, err := s.explain(after)
	if err != nil {
		return err
	}
	was := CoveredByIndex(s.Indexes.Coverage, atHead)
	is := CoveredByIndex(after, derived)
	for _, name := range slices.Sorted(maps.Keys(is)) {
		lost := roaring.New()
		if was[name] != nil && is[name] != nil {
			lost = roaring.And(was[name], after.Live)
			for _, group := range s.Groups {
				if slices.ContainsFunc(table.FragmentIDs(group.Sources), was[name].Contains) {
					lost.AddMany(table.FragmentIDs(group.Destinations))
				}
			}
			lost = roaring.AndNot(roaring.And(lost, after.Live), is[name])
		}
		if !lost.IsEmpty() || is[name] == nil && !s.Indexes.Coverage.Tagged {
			finding := findings[name]
			plainly := fmt.Sprintf("index %q would not cover fragments %s", name, coverage.FormatIDs(lost.ToArray()))
			s.Lost = append(s.Lost, Loss{
				Index:          name,
				Reason:         cmp.Or(finding.Message, plainly),
				Untranslatable: finding.Kind == coverage.Untranslatable,
			})
		}
	}
	return nil
}

// explain says, by index, why the rewrites cost coverage. It refuses to leave a
// segment that would fail, or answer wrongly, afterwards.
func (s *state) explain(after coverage.Table) (map[string]coverage.Finding, error) {
	before := s.headWithEmptied()
	before.Live = before.Live.Clone()
	before.Segments = slices.Clone(before.Segments)
	if !after.Tagged {
		// Without a tagged history readers translate nothing, so what they could not is no reason.
		for i := range before.Segments {
			before.Segments[i].Untranslatable = ""
			before.Segments[i].NeedsEveryRow = false
		}
	}
	var rewrites []coverage.Rewrite
	for _, group := range s.Groups {
		rewrite := coverage.Rewrite{Sources: table.FragmentIDs(group.Sources)}
		for _, source := range group.Sources {
			rewrite.DropsRows = rewrite.DropsRows || s.deletedRows(source) > 0
		}
		before.Live.AddMany(rewrite.Sources)
		rewrites = append(rewrites, rewrite)
	}
	proposal, err := before.Propose(rewrites...)
	if err != nil {
		return nil, err
	}
	reasons := map[string]coverage.Finding{}
	for _, finding := range proposal.Findings {
		if err := checkStillSafe(after, finding); err != nil {
			return nil, err
		}
		if finding.Loses && reasons[finding.Index].Message == "" {
			reasons[finding.Index] = finding
		}
	}
	return reasons, nil
}

// checkStillSafe refuses a finding whose segment stays in the table, where it would fail or answer wrongly.
func checkStillSafe(after coverage.Table, finding coverage.Finding) error {
	at := slices.IndexFunc(after.Segments, func(s coverage.Segment) bool { return s.UUID == finding.Segments[0] })
	if at < 0 {
		return nil
	}
	segment := after.Segments[at]
	switch {
	case finding.Kind == coverage.Untranslatable && segment.NeedsEveryRow && after.Translates(segment.Stored):
		return errs.Unsupported("%s; its searches would fail, so the plan must withdraw all of its coverage",
			finding.Message)
	case finding.Kind == coverage.UnknownCoverage && !after.Tagged && !segment.HoldsRowIDs:
		return errs.Unsupported("%s; it would miss the rewritten rows, so the plan must remove it", finding.Message)
	}
	return nil
}

// CoveredByIndex joins what Derive gave. It has nil for an index in which some segment's coverage is unknown.
func CoveredByIndex(t coverage.Table, derived []*roaring.Bitmap) map[string]*roaring.Bitmap {
	covered := map[string]*roaring.Bitmap{}
	for i, segment := range t.Segments {
		switch sofar, seen := covered[segment.Index]; {
		case !seen || derived[i] == nil:
			covered[segment.Index] = derived[i]
		case sofar != nil:
			covered[segment.Index] = roaring.Or(sofar, derived[i])
		}
	}
	return covered
}
