package reindex

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
)

// A move leaves stable row ids right, but it also purges deleted rows. Their entries stay in
// the segment, and readers mask them only while its bitmap names a fragment that is gone or has
// deletions. Unmasked, they take the places of live rows in a top-k search.
//
// So a segment with such dead entries is written anew without them. One that keeps its files,
// because that costs less, the move is deferred, its type cannot be rewritten or its index may be
// withdrawn, keeps the sources in its bitmap.

// planDeadEntries adds a task for each segment with row ids that has dead entries.
func (c *Carry) planDeadEntries(ctx context.Context) error {
	c.withoutDeadEntries = map[string]bool{}
	for i, segment := range c.indexes.Segments {
		if !segment.HoldsRowIDs || c.isBuilt(segment) || c.carries(segment.UUID) || !c.mayHaveDeadEntries(i) {
			continue
		}
		if slices.Contains(c.Choices.ByIndex[segment.Index].Keeps, segment.UUID) {
			continue
		}
		if slices.Contains(c.Withdraw, segment.Index) {
			continue // its files are not even read, so that a damaged index cannot stop the move
		}
		// A segment that is not supported keeps its files.
		if err := ignoreUnsupported(c.planDeadEntriesOf(ctx, i)); err != nil {
			return errs.At(err, "index %q, which --withdraw %[1]q would leave as it is", segment.Index)
		}
	}
	return nil
}

// planDeadEntriesOf adds the task that drops a segment's dead entries, unless it has none or masking them costs less.
func (c *Carry) planDeadEntriesOf(ctx context.Context, i int) error {
	segment := c.indexes.Segments[i]
	files, err := c.Head.OpenSegment(ctx, segment.Entry, nil)
	if err != nil {
		return err
	}
	files.Rows = noRows
	found, keeps, err := c.judgeDeadEntries(ctx, i, files)
	if err != nil {
		return err
	}
	if !found {
		c.withoutDeadEntries[segment.UUID] = true
		return nil
	}
	if keeps {
		choice := c.Chosen().ByIndex[segment.Index]
		choice.Keeps = append(slices.Clip(choice.Keeps), segment.UUID)
		c.chosen[segment.Index] = choice
		return nil
	}
	input := &SegmentInput{
		Segment: segment, files: files, held: roaring.New(), excluded: roaring.New(), covered: c.coveredNow[i],
	}
	c.Tasks = append(c.Tasks, &SegmentTask{Inputs: []*SegmentInput{input}, Covered: c.coveredAfter[i]})
	return nil
}

// judgeDeadEntries reports whether a segment has any, and whether it is then to keep its files.
// It counts them only if that could come out so.
func (c *Carry) judgeDeadEntries(ctx context.Context, i int, files *index.Segment) (found, keeps bool, err error) {
	segment := c.indexes.Segments[i]
	// Without moves, the dead entries are masked only if the bitmap names a fragment that is gone.
	isMasked := len(c.Moves) == 0 && !roaring.AndNot(segment.Stored, c.Head.Live).IsEmpty()
	if !c.mayChoose(segment.Index) || !isMasked && !c.movesLittle(i) {
		found, err = c.findDeadEntry(ctx, files, c.coveredNow[i])
		return found, false, err
	}
	if err := index.Check(ctx, files); err != nil {
		return false, false, err
	}
	dead, err := c.unpurgedRows(c.coveredNow[i]).deadShare(ctx, files)
	return dead > 0, c.prefersKeeping(entryBytes(segment.Entry), dead), err
}

// mayHaveDeadEntries goes by metadata. Without moves any segment may, since stock compaction leaves no trace.
func (c *Carry) mayHaveDeadEntries(i int) bool {
	stored := c.after.Segments[i].Stored
	if stored == nil || c.coveredNow[i].IsEmpty() {
		return false
	}
	touched, dropsRows := false, false
	for _, move := range c.Moves {
		covered := int(stored.AndCardinality(roaring.BitmapOf(table.IDs(move.Sources)...)))
		if covered == 0 {
			continue
		}
		if covered < len(move.Sources) {
			return false // it loses these destinations, which is for the proposal to report
		}
		touched = true
		for _, source := range move.Sources {
			dropsRows = dropsRows || source.NumDeletedRows > 0
		}
	}
	namesRetired := !roaring.AndNot(stored, roaring.Or(c.Head.Live, sourcesOf(c.Moves))).IsEmpty()
	return len(c.Moves) == 0 || dropsRows || touched && namesRetired
}

// unpurgedRows returns those of some fragments, less the ones that the moves will purge.
// A deleted row of a fragment that stays is masked as before, and so is no reason to write anything.
func (c *Carry) unpurgedRows(fragments *roaring.Bitmap) idRows {
	return idRows{head: c.Head, fragments: fragments, deletedIn: c.Head, keepDeleted: c.after.Live}
}

// findDeadEntry looks for an id that is not of such a row.
func (c *Carry) findDeadEntry(ctx context.Context, files *index.Segment, fragments *roaring.Bitmap) (bool, error) {
	// Files that cannot be read spare reading the ids of the rows.
	if err := index.Check(ctx, files); err != nil {
		return false, err
	}
	anyDead := func(ids []uint64) bool { return slices.Contains(ids, index.Dead) }
	return c.unpurgedRows(fragments).anyFiltered(ctx, files, anyDead)
}

// noRows is the Rows of a segment with row ids, which are in no fragment.
func noRows(uint32) uint32 { return 0 }

// Revise fits proposed adjustments to a carry. A segment that the carry
// replaces or splits needs none, and one without dead entries need not go on naming the sources.
func (c *Carry) Revise(proposed []coverage.Adjustment) []coverage.Adjustment {
	var revised []coverage.Adjustment
	for _, adjustment := range proposed {
		if c.carries(adjustment.UUID) {
			continue
		}
		if c.withoutDeadEntries[adjustment.UUID] {
			isAdjusted := func(s table.Segment) bool { return s.UUID == adjustment.UUID }
			at := slices.IndexFunc(c.indexes.Segments, isAdjusted)
			adjustment.Remove = roaring.And(c.after.Segments[at].Stored, sourcesOf(c.Moves)).ToArray()
		}
		revised = append(revised, adjustment)
	}
	return revised
}
