package reindex

import (
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
)

// Segments with stable row ids follow a move with the files that they have, unless they would share a destination.
// Such segments are merged. Only a vector segment is split instead. The ids of its moved rows stay alive, and
// Lance 13 and 14 would find those rows twice in an INVERTED one. In a scalar one they would find a row by its old
// value, once it is updated and their optimize_indices has added it to the small segment.

// planRowIDMerges adds the tasks that merge such segments, and those that the choices take.
// What it cannot merge is left to the proposal, which reports the loss.
func (c *Carry) planRowIDMerges(ctx context.Context) error {
	byName := map[string][]int{}
	for i, segment := range c.indexes.Segments {
		if segment.HoldsRowIDs && !slices.Contains(c.Withdraw, segment.Index) {
			byName[segment.Index] = append(byName[segment.Index], i)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		tasks, err := c.rowIDMergesOf(ctx, name, byName[name])
		if errors.Is(err, errs.ErrUnsupported) {
			continue
		}
		if err != nil {
			return errs.At(err, "index %q", name)
		}
		c.Tasks = append(c.Tasks, tasks...)
	}
	return nil
}

func (c *Carry) rowIDMergesOf(ctx context.Context, name string, siblings []int) ([]*SegmentTask, error) {
	if len(siblings) == 1 {
		return nil, nil
	}
	if err := c.checkCanFollow(siblings, siblings); err != nil {
		return nil, err
	}
	p := indexPlan{name: name, choice: c.Choices.ByIndex[name]}
	for _, i := range siblings {
		if c.isBuilt(c.indexes.Segments[i]) || len(c.sharingDestinations(i, siblings)) > 1 {
			p.stale = append(p.stale, i)
		}
	}
	if c.mayChoose(name) {
		kept, err := c.chooseSplitRowIDs(ctx, p.stale)
		if err != nil {
			return nil, err
		}
		taken, err := c.chooseTakenRowIDs(ctx, siblings, p.stale, coveredBy(p.choice))
		if err != nil {
			return nil, err
		}
		p.choice.Keeps = c.uuidsOf(kept)
		p.choice.Takes = c.uuidsOf(taken)
		c.chosen[name] = p.choice
	}
	if err := c.planTasks(ctx, &p, siblings); err != nil {
		return nil, err
	}
	return p.tasks, nil
}

// chooseSplitRowIDs returns those of some segments that cost less split than merged.
func (c *Carry) chooseSplitRowIDs(ctx context.Context, written []int) ([]int, error) {
	var kept []int
	for _, i := range written {
		if !c.canSplit(i) || !c.movesLittle(i) {
			continue
		}
		cheaper, err := c.splittingIsCheaper(ctx, i)
		if err != nil {
			return nil, err
		}
		if cheaper {
			kept = append(kept, i)
		}
	}
	return kept, nil
}

// splittingIsCheaper reads a segment's ids. Those that are not of a live row in a fragment that stays would be dead.
func (c *Carry) splittingIsCheaper(ctx context.Context, i int) (bool, error) {
	entry := c.indexes.Segments[i].Entry
	files, err := c.Head.OpenSegment(ctx, entry, nil)
	if err != nil {
		return false, err
	}
	files.Rows = noRows
	staying := roaring.AndNot(c.coveredNow[i], sourcesOf(c.Moves))
	dead, err := idRows{head: c.Head, fragments: staying, deletedIn: c.Head}.deadShare(ctx, files)
	if err != nil {
		return false, err
	}
	return c.prefersKeeping(entryBytes(entry), dead), nil
}

// chooseTakenRowIDs takes the fragments that the job builds segments for.
func (c *Carry) chooseTakenRowIDs(ctx context.Context, siblings, written []int, built *roaring.Bitmap) ([]int, error) {
	others := slices.DeleteFunc(slices.Clone(siblings), func(i int) bool { return slices.Contains(written, i) })
	purged, err := c.withSupersededEntries(ctx, others, built)
	if err != nil {
		return nil, err
	}
	written = union(written, purged)
	merged, err := c.chooseMerged(ctx, c.idle(siblings, written), written)
	return union(purged, merged), err
}

// carries reports whether a task replaces or splits the table's segment with that uuid.
func (c *Carry) carries(id string) bool {
	isIt := func(input *SegmentInput) bool { return input.UUID == id && !input.built }
	return slices.ContainsFunc(c.Tasks, func(task *SegmentTask) bool { return slices.ContainsFunc(task.Inputs, isIt) })
}

// dropSettledFindings leaves out of the proposal what it found of segments that are merged.
func (c *Carry) dropSettledFindings() {
	isLeft := func(id string) bool { return !c.carries(id) }
	isSettled := func(finding coverage.Finding) bool { return !slices.ContainsFunc(finding.Segments, isLeft) }
	c.Proposal.Findings = slices.DeleteFunc(slices.Clone(c.Proposal.Findings), isSettled)
}
