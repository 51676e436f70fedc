package reindex

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"github.com/google/uuid"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// Built is a segment that was made on an earlier version and never committed.
type Built struct {
	// Entry lists the files, and has the fragments of that version.
	Entry *pb.IndexMetadata
	Dir   string
}

// Joint is segments of one index that are brought to the present together. Where
// two have the same rows, the later one counts.
type Joint struct {
	carry *Carry
	all   []int
}

// NewJoint takes the records that lead from the segments' fragments to the head.
func NewJoint(ctx context.Context, head *table.Snapshot, records []table.Record, segments []Built) (*Joint, error) {
	c := &Carry{
		CarryRequest: CarryRequest{Head: head}, records: records, built: map[string]*index.Segment{}, indexes: &table.Indexes{History: &table.History{}},
		after: coverage.Table{Live: head.Live, History: table.Transitions(records), Tagged: true},
	}
	j := &Joint{carry: c}
	for i, built := range segments {
		segment, err := table.DescribeSegment(built.Entry, head.StableRowIDs())
		if err != nil {
			return nil, err
		}
		segment.Untranslatable = ""
		if c.built[segment.UUID], err = head.OpenSegment(ctx, built.Entry, records); err != nil {
			return nil, err
		}
		c.built[segment.UUID].Dir = built.Dir
		c.indexes.Segments, c.after.Segments, j.all = append(c.indexes.Segments, segment), append(c.after.Segments, segment.Segment), append(j.all, i)
	}
	// Bitmaps say exactly which addresses such segments hold, whatever the kind of record.
	c.records = slices.Clone(records)
	for i := range c.records {
		c.records[i].Legacy = nil
	}
	c.members, c.reach = map[string][]int{segments[0].Entry.Name: j.all}, c.after.Derive()
	return j, nil
}

// Whole returns the live fragments that a segment has rows of, and the segments together all rows.
func (j *Joint) Whole(segment int) *roaring.Bitmap { return j.carry.reach[segment] }

// Touched returns all live fragments that a segment has rows of.
func (j *Joint) Touched(segment int) *roaring.Bitmap {
	return roaring.And(table.Reached(j.carry.records, j.carry.after.Segments[segment].Stored), j.carry.Head.Live)
}

// HoldsRowIDs says that moves leave the segments' files right.
func (j *Joint) HoldsRowIDs() bool { return j.carry.after.Segments[0].HoldsRowIDs }

// HasDeadEntries reports whether the only segment, which holds row ids, has any that are in none
// of some fragments. It is false for a type whose entries cannot be read.
func (j *Joint) HasDeadEntries(ctx context.Context, fragments *roaring.Bitmap) (bool, error) {
	files := *j.carry.built[j.carry.after.Segments[0].UUID]
	files.Rows = noRows
	found, err := j.carry.findDeadEntry(ctx, &files, fragments)
	if errors.Is(err, errs.ErrUnsupported) {
		return false, nil
	}
	return found, err
}

// within returns the segments that have rows of some fragments, and each one's part of those.
func (j *Joint) within(fragments *roaring.Bitmap) (group []int, parts []*roaring.Bitmap) {
	for i, reach := range j.carry.reach {
		if parts = append(parts, roaring.And(reach, fragments)); !parts[i].IsEmpty() {
			group = append(group, i)
		}
	}
	return group, parts
}

// Trace calls visit for each segment that has rows of some fragments. Translate takes the
// addresses of the segment's version to those fragments, or else to index.Dead.
func (j *Joint) Trace(ctx context.Context, r Resources, fragments *roaring.Bitmap, visit func(segment, batch int, translate func(context.Context, []uint64) error) error) error {
	t, err := newTranslation(ctx, j.carry.Head, j.carry.records, r, 1)
	if err != nil {
		return err
	}
	defer t.moves.Close()
	group, parts := j.within(fragments)
	for at, i := range group {
		input, err := j.carry.newInput(ctx, i, group[at+1:], parts)
		if err != nil {
			return err
		}
		translate, err := t.of(input)
		if err == nil {
			err = visit(i, t.batch, translate)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Claim plans one new segment for some fragments that the segments have whole. Rows may give,
// by segment, the present addresses of its rows: an updated row keeps its stable id, and so can be in two.
func (j *Joint) Claim(ctx context.Context, fragments *roaring.Bitmap, rows map[int]*roaring64.Bitmap) error {
	group, parts := j.within(fragments)
	task, err := j.carry.newTask(ctx, group, parts)
	for at := 0; err == nil && at < len(group); at++ {
		task.Inputs[at].rows = rows[group[at]]
	}
	j.carry.Tasks = []*SegmentTask{task}
	return err
}

// Commit writes the claimed segment and those that the index's other segments become, and commits them with a further step.
func (j *Joint) Commit(ctx context.Context, id uuid.UUID, others *Carry, further *pb.UserStep, options commit.Options, r Resources) (*commit.Outcome, error) {
	land := func(kept, made map[*SegmentTask]NewSegment) (*commit.Outcome, error) {
		transaction := txn.NewPlan(others.Head.Version(), others.Step(kept), j.carry.Step(made), further)
		transaction.Uuid = id.String()
		return options.Apply(ctx, others.Head, commit.Plan{Transaction: transaction})
	}
	if options.Unwritten = options.DryRun; options.DryRun {
		return land(nil, nil)
	}
	return others.RunAndLand(ctx, id, r, func(kept map[*SegmentTask]NewSegment) (*commit.Outcome, error) {
		return j.carry.RunAndLand(ctx, id, r, func(made map[*SegmentTask]NewSegment) (*commit.Outcome, error) { return land(kept, made) })
	})
}
