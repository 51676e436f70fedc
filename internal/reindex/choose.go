package reindex

import (
	"cmp"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// This file chooses from metadata alone, and does no I/O. What needs a segment's files is in plan_index.go.

func (c *Carry) isCandidate(segment table.Segment) bool {
	if c.Takeover != nil {
		return segment.Index == c.Takeover.Index
	}
	return !segment.HoldsRowIDs
}

func (c *Carry) tableAfterMoves() coverage.Table {
	var sources [][]uint32
	for _, move := range c.Moves {
		sources = append(sources, table.IDs(move.Sources))
	}
	after := table.CoverEmptied(c.indexes.Coverage, sources)
	after.Live = roaring.AndNot(c.Head.Live, sourcesOf(c.Moves))
	after.Live.AddMany(table.FragmentIDs(c.Fragments))
	after.History = table.Transitions(c.records)
	after.Tagged = true
	after.Segments = slices.Clone(after.Segments)
	for i := range after.Segments {
		after.Segments[i].Untranslatable = ""
	}
	return after
}

// deriveCoverage returns what each segment covers in a table, less what a takeover takes.
func (c *Carry) deriveCoverage(t coverage.Table) []*roaring.Bitmap {
	covered := t.Derive()
	if c.Takeover == nil {
		return covered
	}
	for _, i := range c.candidates[c.Takeover.Index] {
		if covered[i] != nil {
			covered[i].AndNot(c.takenFragments())
		}
	}
	return covered
}

func (c *Carry) takenFragments() *roaring.Bitmap {
	if c.Takeover.Replaces {
		return c.Head.Live
	}
	return c.Takeover.Fragments
}

// isTakenOver is also true of an untrained segment, and of one without recorded coverage.
func (c *Carry) isTakenOver(i int) bool {
	if c.Takeover == nil {
		return false
	}
	return c.coveredAfter[i] == nil || c.coveredAfter[i].IsEmpty() || c.coveredNow[i].Intersects(c.takenFragments())
}

// groupStale returns the sets of an index's segments that each become one new segment, and the
// segments that need no successor.
func (c *Carry) groupStale(stale, siblings []int) (groups [][]int, superseded []table.Segment) {
	for left := slices.Clone(stale); len(left) > 0; {
		group := c.sharingDestinations(left[0], siblings)
		left = slices.DeleteFunc(left, func(i int) bool { return slices.Contains(group, i) })
		// The last segment of an index is rewritten even if empty, so that the index stays defined.
		othersRemain := len(superseded)+1 < len(siblings) || c.Takeover != nil
		if c.coveredAfter[group[0]].IsEmpty() && len(c.Moves) == 0 && othersRemain {
			superseded = append(superseded, c.indexes.Segments[group[0]])
		} else {
			groups = append(groups, group)
		}
	}
	// Stock Lance adds new rows to the last segment, so the successor of that one comes last.
	slices.SortFunc(groups, func(a, b []int) int { return cmp.Compare(slices.Max(a), slices.Max(b)) })
	return groups, superseded
}

// sharingDestinations returns, in order, a segment and the siblings that cover a fragment only together with it.
func (c *Carry) sharingDestinations(first int, siblings []int) []int {
	group := []int{first}
	for next := 0; next < len(group); next++ {
		for _, i := range siblings {
			if c.coveredAfter[i] == nil || slices.Contains(group, i) {
				continue
			}
			throughHistory := roaring.AndNot(c.coveredAfter[i], c.after.Segments[i].Stored)
			if throughHistory.Intersects(c.coveredAfter[group[next]]) {
				group = append(group, i)
			}
		}
	}
	slices.Sort(group)
	return group
}

// checkCanFollow fails with the reason why an index's new segments would not cover all rows that it covers now.
func (c *Carry) checkCanFollow(stale, siblings []int) error {
	now, after := roaring.New(), roaring.New()
	for _, i := range siblings {
		if c.coveredAfter[i] != nil {
			now.Or(c.coveredNow[i])
			after.Or(c.coveredAfter[i])
		} else if slices.Contains(stale, i) {
			return errs.Unsupported("it has no recorded coverage, so it is unknown which rows it holds; rebuild it")
		}
	}
	for _, move := range c.Moves {
		sources := roaring.And(roaring.BitmapOf(table.IDs(move.Sources)...), c.Head.Live)
		destinations := roaring.And(roaring.BitmapOf(table.IDs(move.Destinations)...), c.after.Live)
		if !sources.Intersects(now) || roaring.AndNot(destinations, after).IsEmpty() {
			continue
		}
		uncovered := coverage.FormatIDs(roaring.AndNot(sources, now).ToArray())
		covered := coverage.FormatIDs(roaring.And(sources, now).ToArray())
		return errs.Unsupported("it does not cover fragments %s, so it loses every destination; "+
			"rewriting them apart from %s avoids that", uncovered, covered)
	}
	return nil
}

// describeInput says which entries of a segment stay. Later has the segments that come after it in a merge:
// where two name the same fragment, the later one has its rows.
func (c *Carry) describeInput(i int, later []int, covered *roaring.Bitmap) *SegmentInput {
	input := &SegmentInput{Segment: c.indexes.Segments[i], excluded: roaring.New()}
	for _, sibling := range c.candidates[input.Index] {
		stored := c.after.Segments[sibling].Stored
		// The segments of an extension that name the same fragment each have some of its rows.
		shareRows := c.Extension != nil && c.isBuilt(input.Segment) && c.isBuilt(c.indexes.Segments[sibling])
		if slices.Contains(later, sibling) && !shareRows {
			input.excluded.Or(stored)
		} else if stored != nil {
			input.excluded.Or(roaring.AndNot(stored, input.Stored))
		}
	}
	input.covered = roaring.AndNot(covered, input.excluded)
	input.held = roaring.AndNot(c.origins(input.Stored), input.excluded)
	// When stock Lance merges a segment under a tagged history, it writes the addresses
	// of the time and keeps the old bitmap.
	for _, record := range c.records {
		if slices.ContainsFunc(table.IDs(record.Sources), input.held.Contains) {
			destinations := roaring.BitmapOf(table.IDs(record.Destinations)...)
			input.held.Or(roaring.AndNot(destinations, input.excluded))
		}
	}
	return input
}

// addIndexPlan takes the plan of one index, or does what is left if its files cannot be rewritten.
func (c *Carry) addIndexPlan(p indexPlan) {
	if p.obstacle == nil {
		c.chosen[p.name] = p.choice
		c.Tasks = append(c.Tasks, p.tasks...)
		c.Superseded = append(c.Superseded, p.superseded...)
		return
	}
	historyServesIt := errors.Is(p.obstacle, index.ErrNotMergeable) && len(c.Moves) == 0 && c.Takeover == nil
	if historyServesIt && !slices.Contains(c.Withdraw, p.name) {
		c.Kept[p.name] = p.obstacle.Error()
		return
	}
	reason := fmt.Sprintf("index %q cannot be rewritten: %v", p.name, p.obstacle)
	c.losses = append(c.losses, txn.Loss{Index: p.name, Reason: reason})
	if c.Takeover != nil {
		for _, i := range c.candidates[p.name] {
			c.Superseded = append(c.Superseded, c.indexes.Segments[i])
		}
		return
	}
	for _, i := range p.stale {
		segment := c.indexes.Segments[i]
		if c.isBuilt(segment) {
			continue
		}
		if segment.Stored == nil {
			c.Superseded = append(c.Superseded, segment)
			continue
		}
		reason := fmt.Sprintf("index %q gives up the rows that moved: %v", p.name, p.obstacle)
		c.Withdrawn = append(c.Withdrawn, Withdrawal{segment, c.withdrawnFragments(i), reason})
	}
}

// withdrawnFragments returns what leaves the bitmap of a stale segment that keeps its files.
func (c *Carry) withdrawnFragments(i int) *roaring.Bitmap {
	segment := c.indexes.Segments[i]
	if len(c.Moves) > 0 && !c.indexes.Coverage.Tagged {
		// Its bitmap may go on naming the sources, as it would after they were deleted.
		return roaring.New()
	}
	if segment.Ranked || c.coveredNow[i].IsEmpty() {
		return roaring.Or(segment.Stored, c.coveredNow[i])
	}
	// It keeps the fragments that no record has touched.
	touched := sourcesOf(c.records)
	for _, record := range c.records {
		if builtBefore(segment, record) {
			touched.AddMany(table.IDs(record.Destinations))
		}
	}
	return roaring.Or(roaring.And(segment.Stored, touched), roaring.AndNot(c.coveredNow[i], segment.Stored))
}

// proposedLosses returns those of the segments that keep their files.
func proposedLosses(proposal coverage.Proposal) []txn.Loss {
	var losses []txn.Loss
	for _, finding := range proposal.Findings {
		if finding.Loses {
			losses = append(losses, txn.Loss{
				Index: finding.Index, Reason: finding.Message, Untranslatable: finding.Kind == coverage.Untranslatable,
			})
		}
	}
	return losses
}

// lossByReplacing has a loss if the new segment covers less than the index that it replaces.
func (c *Carry) lossByReplacing() []txn.Loss {
	if !c.Takeover.Replaces {
		return nil
	}
	name := c.Takeover.Index
	// An index without recorded coverage may hold any row.
	covered := cmp.Or(txn.CoveredByIndex(c.indexes.Coverage, c.coveredNow)[name], c.Head.Live)
	lost := roaring.AndNot(covered, c.Takeover.Fragments)
	if lost.IsEmpty() {
		return nil
	}
	reason := fmt.Sprintf("index %q has another type, column or version, and the segment does not cover "+
		"its fragments %s", name, coverage.FormatIDs(lost.ToArray()))
	return []txn.Loss{{Index: name, Reason: reason}}
}
