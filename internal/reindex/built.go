package reindex

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Built is a segment that was made on an earlier version and never committed.
type Built struct {
	// Entry lists the files, and has the fragments of that version.
	Entry *pb.IndexMetadata
	Dir   string
}

// BuiltSet is such segments of one index, which are brought to the present together.
// Where two have the same rows, the later one counts.
type BuiltSet struct {
	// carry has them in place of the table's segments.
	carry *Carry
}

// NewBuiltSet takes the records that lead from the segments' fragments to the head.
func NewBuiltSet(
	ctx context.Context, head *table.Snapshot, records []table.Record, segments []Built,
) (*BuiltSet, error) {
	c := EmptyCarry(CarryRequest{Head: head})
	c.built = map[string]*index.Segment{}
	c.candidates = map[string][]int{}
	c.after = coverage.Table{Live: head.Live, History: table.Transitions(records), Tagged: true}
	for i, built := range segments {
		segment, err := table.DescribeSegment(built.Entry, head.StableRowIDs())
		if err != nil {
			return nil, err
		}
		segment.Untranslatable = ""
		files, err := head.OpenSegment(ctx, built.Entry, records)
		if err != nil {
			return nil, err
		}
		files.Dir = built.Dir
		c.built[segment.UUID] = files
		c.indexes.Segments = append(c.indexes.Segments, segment)
		c.after.Segments = append(c.after.Segments, segment.Segment)
		c.candidates[segment.Index] = append(c.candidates[segment.Index], i)
	}
	// Bitmaps say exactly which addresses such segments hold, whatever the kind of record.
	c.records = slices.Clone(records)
	for i := range c.records {
		c.records[i].Legacy = nil
	}
	c.coveredAfter = c.after.Derive()
	return &BuiltSet{c}, nil
}

// Covered returns the live fragments that a segment has rows of, and the segments together all rows.
func (b *BuiltSet) Covered(segment int) *roaring.Bitmap { return b.carry.coveredAfter[segment] }

// Touched returns all live fragments that a segment has rows of.
func (b *BuiltSet) Touched(segment int) *roaring.Bitmap {
	reached := table.Reached(b.carry.records, b.carry.after.Segments[segment].Stored)
	return roaring.And(reached, b.carry.Head.Live)
}

// HoldsRowIDs says that moves leave the segments' files right.
func (b *BuiltSet) HoldsRowIDs() bool { return b.carry.after.Segments[0].HoldsRowIDs }

// HasDeadEntries reports whether the only segment, which holds row ids, has any that are in none
// of some fragments. It is false for a type whose entries cannot be read.
func (b *BuiltSet) HasDeadEntries(ctx context.Context, fragments *roaring.Bitmap) (bool, error) {
	files := *b.carry.built[b.carry.after.Segments[0].UUID]
	files.Rows = noRows
	found, err := b.carry.findDeadEntry(ctx, &files, fragments)
	if errors.Is(err, errs.ErrUnsupported) {
		return false, nil
	}
	return found, err
}

// within returns the segments that have rows of some fragments, and by segment its part of those.
func (b *BuiltSet) within(fragments *roaring.Bitmap) (group []int, parts []*roaring.Bitmap) {
	for i, covered := range b.carry.coveredAfter {
		part := roaring.And(covered, fragments)
		parts = append(parts, part)
		if !part.IsEmpty() {
			group = append(group, i)
		}
	}
	return group, parts
}

// Trace calls visit for each segment that has rows of some fragments. Translate takes about batch
// addresses of the segment's version to those fragments, or else to index.Dead.
func (b *BuiltSet) Trace(
	ctx context.Context, r Resources, fragments *roaring.Bitmap,
	visit func(segment, batch int, translate func(context.Context, []uint64) error) error,
) error {
	t, err := newTranslation(ctx, b.carry.Head, b.carry.records, r, 1)
	if err != nil {
		return err
	}
	defer t.moves.Close()
	group, parts := b.within(fragments)
	for at, i := range group {
		input := b.carry.describeInput(i, group[at+1:], parts[i])
		translate, err := t.of(input)
		if err != nil {
			return err
		}
		if err := visit(i, t.batch, translate); err != nil {
			return err
		}
	}
	return nil
}

// Adopt adds a task to the carry of a takeover, which makes one new segment of the set for the takeover's
// fragments. Traced, unless nil, says which rows are whose: an updated row keeps its stable id, and so can be in two.
func (c *Carry) Adopt(ctx context.Context, set *BuiltSet, traced *TracedRows) error {
	group, parts := set.within(c.Takeover.Fragments)
	task, err := set.carry.newTask(ctx, group, parts)
	if err != nil {
		return err
	}
	if traced != nil {
		for at, i := range group {
			task.Inputs[at].rows = traced.of(i)
		}
	}
	c.Adopted = set.carry
	c.Adopted.Tasks = []*SegmentTask{task}
	c.Adopted.keySalt = fmt.Sprint("adopted on ", c.Head.Version())
	return nil
}
