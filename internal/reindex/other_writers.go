package reindex

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
)

// CheckOtherWriters is a [commit.Edit] for what no footprint shows. A segment that replaces none
// must not bring back an index that has been dropped, nor join one that has become another.
func (c *Carry) CheckOtherWriters(ctx context.Context, head *table.Snapshot, _ map[string]*string) error {
	hasBuiltFiles := func(input *SegmentInput) bool { return c.isBuilt(input.Segment) }
	for _, task := range c.Tasks {
		if task.build == nil && !slices.ContainsFunc(task.Inputs, hasBuiltFiles) {
			continue
		}
		if err := c.checkDefinition(ctx, head, task); err != nil {
			return err
		}
		if err := c.checkNewSiblings(ctx, head, task); err != nil {
			return err
		}
	}
	return nil
}

func (c *Carry) checkDefinition(ctx context.Context, head *table.Snapshot, task *SegmentTask) error {
	last, found, err := lastSegment(ctx, head, task.Index())
	if err != nil {
		return err
	}
	creates := task.build != nil && task.build.creates
	if creates && found {
		return errs.Conflict("another writer has made an index %q since %s", task.Index(), c.Head)
	}
	if !creates && (!found || !sameDefinition(last, task.Inputs[0].Segment)) {
		return errs.Conflict("another writer has dropped or replaced index %q since %s", task.Index(), c.Head)
	}
	return nil
}

// checkNewSiblings fails if a segment that another writer has added may have entries of the task's rows. Every commit
// refuses two claims on one fragment, but stable row ids stay in a segment when their rows have left its fragments.
func (c *Carry) checkNewSiblings(ctx context.Context, head *table.Snapshot, task *SegmentTask) error {
	indexes, err := head.Indexes(ctx)
	if err != nil {
		return err
	}
	known := c.uuidsOf(c.segmentsOf(task.Index()))
	for _, other := range indexes.Segments {
		if other.Index != task.Index() || slices.Contains(known, other.UUID) {
			continue
		}
		if c.coversSameSource(task, other) {
			return errs.Conflict("another writer has extended index %q since %s", task.Index(), c.Head)
		}
		if c.mayShareUpdatedRows(head, task, other) {
			return errs.Conflict("another writer has extended index %q on version %d, and rows may have been "+
				"updated between that and version %d", task.Index(), other.Entry.DatasetVersion, c.Head.Version())
		}
	}
	return nil
}

// coversSameSource reports whether another segment has a source that the task has an extension's segment for.
func (c *Carry) coversSameSource(task *SegmentTask, other table.Segment) bool {
	return other.Stored != nil && slices.ContainsFunc(task.Inputs, func(input *SegmentInput) bool {
		return c.isBuilt(input.Segment) && other.Stored.Intersects(input.Stored)
	})
}

// mayShareUpdatedRows is for a built segment with row ids. Neither writer saw the other's segment,
// so a row that was updated between their versions would be in both.
func (c *Carry) mayShareUpdatedRows(head *table.Snapshot, task *SegmentTask, other table.Segment) bool {
	version := other.Entry.DatasetVersion
	if task.build == nil || !task.HoldsRowIDs() || task.Inputs[0].Ranked || version == c.Head.Version() {
		return false
	}
	earlier := task.Covered
	if version < c.Head.Version() {
		earlier = other.Stored
	}
	return earlier == nil || hasLostRows(head, earlier)
}

func hasLostRows(s *table.Snapshot, fragments *roaring.Bitmap) bool {
	for id := range roaring.Values(fragments) {
		if fragment := s.Fragment(id); fragment == nil || fragment.DeletionFile != nil {
			return true
		}
	}
	return false
}
