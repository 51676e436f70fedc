// Package reindex takes index segments across moves of rows: it chooses what happens to each, and writes the new ones.
package reindex

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strconv"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

// CarryRequest asks for the index files that hold old addresses to be rewritten.
type CarryRequest struct {
	Head *table.Snapshot
	// Moves are yet to be committed, and make Fragments. With any, only the segments
	// that they touch are carried, and those must be. With none, all are that can be.
	Moves     []table.Record
	Fragments []*pb.DataFragment
	// Withdraw names the indexes that may lose coverage where they cannot be carried.
	Withdraw []string
	// Yield, unless nil, limits the carry to one index, and has that give up some fragments.
	Yield *Yield
}

// Yield is the fragments that a new segment takes over.
type Yield struct {
	Index     string
	Fragments *roaring.Bitmap
}

// Carry is what will happen to each segment that holds old addresses.
type Carry struct {
	CarryRequest
	Tasks []*SegmentTask
	// Superseded segments cover nothing that a sibling does not, and are removed.
	Superseded []table.Segment
	// Withdrawn segments give up the fragments that they would need new files for.
	Withdrawn []Withdrawal
	// Kept says, by index, why its segments go on depending on the history.
	Kept map[string]string

	// settled has the uuids of the segments with row ids that were found to need no masking.
	settled map[string]bool
	indexes *table.Indexes
	records []table.Record
	// built has, by uuid, the files of segments that are not in the table.
	built map[string]*index.Segment
	// members has, by index, the positions of its segments that hold addresses.
	members map[string][]int
	// after is the table once the moves are made, if readers could translate every segment.
	after coverage.Table
	// served and reach are what each segment covers now, and would after rewriting.
	served, reach []*roaring.Bitmap
}

// Withdrawal is a segment and the fragments that it gives up.
type Withdrawal struct {
	table.Segment
	Fragments *roaring.Bitmap
	Reason    string
}

// SegmentTask makes one new segment.
type SegmentTask struct {
	Inputs  []*SegmentInput
	Covered *roaring.Bitmap
}

// SegmentInput is an old segment, and which of its entries stay.
type SegmentInput struct {
	table.Segment
	files *index.Segment
	// built says that the segment is not in the table.
	built bool
	// An entry stays if it starts in held, passes through none of barred, and ends in covered.
	held, barred, covered *roaring.Bitmap
	// rows, unless nil, has the present addresses of the only rows whose stable ids stay.
	rows *roaring64.Bitmap
}

// PlanCarry writes nothing. It reads metadata, file footers, and the row ids of segments that may have dead ones.
func PlanCarry(ctx context.Context, request CarryRequest) (*Carry, error) {
	c, err := newCarry(ctx, request)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(c.members))
	plans := make([]indexPlan, len(names))
	err = parallel.Do(ctx, c.Head.SideBySide(), len(names), func(_, i int) (err error) {
		plans[i], err = c.planIndex(ctx, c.members[names[i]])
		return errs.At(err, "index %q", names[i])
	})
	for i := 0; err == nil && i < len(names); i++ {
		err = c.take(names[i], plans[i])
	}
	if err != nil {
		return nil, err
	}
	if err := c.planDeadEntries(ctx); err != nil {
		return nil, err
	}
	return c, nil
}

func newCarry(ctx context.Context, request CarryRequest) (*Carry, error) {
	indexes, err := request.Head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	if indexes.History.Opaque {
		return nil, errs.Unsupported("the history of %s has records that are not understood", request.Head)
	}
	if request.Head.Manifest.ReaderFeatureFlags&table.FlagOverlays != 0 {
		return nil, errs.Unsupported("%s has overlays, which are not supported", request.Head)
	}
	c := &Carry{CarryRequest: request, Kept: map[string]string{}, indexes: indexes, records: slices.Concat(indexes.History.Records, request.Moves)}
	var sources [][]uint32
	for _, move := range request.Moves {
		sources = append(sources, table.IDs(move.Sources))
	}
	c.served, c.after = indexes.Coverage.Derive(), table.CoverEmptied(indexes.Coverage, sources)
	c.after.Live, c.after.History, c.after.Segments = request.Head.Live.Clone(), table.Transitions(c.records), slices.Clone(c.after.Segments)
	for _, move := range request.Moves {
		c.after.Live.AndNot(roaring.BitmapOf(table.IDs(move.Sources)...))
	}
	c.after.Live.AddMany(table.FragmentIDs(request.Fragments))
	c.members = map[string][]int{}
	for i, segment := range indexes.Segments {
		if c.after.Segments[i].Untranslatable = ""; request.Yield == nil && !segment.HoldsRowIDs || request.Yield != nil && request.Yield.Index == segment.Index {
			c.members[segment.Index] = append(c.members[segment.Index], i)
		}
	}
	c.after.Tagged = true
	c.reach = c.yielded(c.after.Derive())
	return c, nil
}

func (c *Carry) yielded(reach []*roaring.Bitmap) []*roaring.Bitmap {
	for i := 0; c.Yield != nil && i < len(reach); i++ {
		if reach[i] != nil && c.after.Segments[i].Index == c.Yield.Index {
			reach[i].AndNot(c.Yield.Fragments)
		}
	}
	return reach
}

// yields is also true of an untrained segment, and of one without recorded coverage.
func (c *Carry) yields(i int) bool {
	return c.Yield != nil && (c.reach[i] == nil || c.reach[i].IsEmpty() || c.served[i].Intersects(c.Yield.Fragments))
}

// indexPlan is what the stale segments of an index need, or why they cannot have it.
type indexPlan struct {
	stale      []int
	tasks      []*SegmentTask
	superseded []table.Segment
	failure    error
}

// planIndex changes nothing of the carry.
func (c *Carry) planIndex(ctx context.Context, members []int) (p indexPlan, err error) {
	for _, i := range members {
		if old, err := c.holdsOldAddresses(ctx, i); err != nil {
			return p, err
		} else if old || c.yields(i) {
			p.stale = append(p.stale, i)
		}
	}
	p.tasks, p.superseded, p.failure = c.tasksOf(ctx, p.stale, members)
	return p, nil
}

func (c *Carry) take(name string, p indexPlan) error {
	switch err := p.failure; {
	case err == nil:
		c.Tasks, c.Superseded = append(c.Tasks, p.tasks...), append(c.Superseded, p.superseded...)
	case !errors.Is(err, errs.ErrUnsupported):
		return errs.At(err, "index %q", name)
	case c.Yield != nil && slices.Contains(c.Withdraw, name):
		for _, i := range c.members[name] {
			c.Superseded = append(c.Superseded, c.indexes.Segments[i])
		}
	case slices.Contains(c.Withdraw, name):
		for _, i := range p.stale {
			c.withdraw(i, err)
		}
	case errors.Is(err, index.ErrNotMergeable) && len(c.Moves) == 0 && c.Yield == nil:
		c.Kept[name] = err.Error()
	default:
		return errs.Unsupported("coverage would be lost: index %q cannot be rewritten: %s. To accept scans of those rows, pass --withdraw %s",
			name, err.Error(), strconv.Quote(name))
	}
	return nil
}

// tasksOf groups stale segments with the siblings that they would share a destination with.
func (c *Carry) tasksOf(ctx context.Context, stale, members []int) (tasks []*SegmentTask, superseded []table.Segment, err error) {
	if err := c.checkWhole(stale, members); err != nil {
		return nil, nil, err
	}
	for left := slices.Clone(stale); len(left) > 0; {
		group := c.sharing(left[0], members)
		left = slices.DeleteFunc(left, func(i int) bool { return slices.Contains(group, i) })
		// The last segment of an index is rewritten even if empty, so that the index stays defined.
		if c.reach[group[0]].IsEmpty() && len(c.Moves) == 0 && (len(superseded)+1 < len(members) || c.Yield != nil) {
			superseded = append(superseded, c.indexes.Segments[group[0]])
			continue
		}
		task, err := c.newTask(ctx, group, c.reach)
		if errors.Is(err, index.ErrNotMergeable) && len(c.Moves) == 0 && !c.indexes.Coverage.Tagged {
			// Readers of a version 0 history do not count segments together either.
			alone := c.after
			alone.Tagged = false
			for i, reach := 0, c.yielded(alone.Derive()); i < len(group); i++ {
				if task, err = c.newTask(ctx, group[i:i+1], reach); err != nil {
					return nil, nil, err
				}
				tasks = append(tasks, task)
			}
			continue
		}
		if tasks = append(tasks, task); err != nil {
			return nil, nil, err
		}
	}
	return tasks, superseded, nil
}

// checkWhole refuses an index that could not claim all that it serves now.
func (c *Carry) checkWhole(stale, members []int) error {
	served, reach := roaring.New(), roaring.New()
	for _, i := range members {
		if c.reach[i] == nil && slices.Contains(stale, i) {
			return errs.Unsupported("it has no recorded coverage, so it is unknown which rows it holds; rebuild it")
		} else if c.reach[i] != nil {
			served.Or(c.served[i])
			reach.Or(c.reach[i])
		}
	}
	for _, move := range c.Moves {
		sources, made := roaring.BitmapOf(table.IDs(move.Sources)...), roaring.And(roaring.BitmapOf(table.IDs(move.Destinations)...), c.after.Live)
		if sources.Intersects(served) && !roaring.AndNot(made, reach).IsEmpty() {
			sources.And(c.Head.Live)
			return errs.Unsupported("it does not cover fragments %s, so it loses every destination; rewriting them apart from %s avoids that",
				coverage.FormatIDs(roaring.AndNot(sources, served).ToArray()), coverage.FormatIDs(roaring.And(sources, served).ToArray()))
		}
	}
	return nil
}

// sharing returns, in order, the segments that are joined to one by fragments that they reach together.
func (c *Carry) sharing(first int, members []int) []int {
	indirect := func(i int) *roaring.Bitmap { return roaring.AndNot(c.reach[i], c.after.Segments[i].Stored) }
	group := []int{first}
	for next := 0; next < len(group); next++ {
		for _, i := range members {
			if c.reach[i] != nil && !slices.Contains(group, i) && indirect(i).Intersects(c.reach[group[next]]) {
				group = append(group, i)
			}
		}
	}
	slices.Sort(group)
	return group
}

// newInput takes the later segments that this one is merged with. Where two name the same fragment, the later has its rows.
func (c *Carry) newInput(ctx context.Context, i int, later []int, reach []*roaring.Bitmap) (input *SegmentInput, err error) {
	input = &SegmentInput{Segment: c.indexes.Segments[i], barred: roaring.New()}
	for _, other := range c.members[input.Index] {
		if stored := c.after.Segments[other].Stored; slices.Contains(later, other) {
			input.barred.Or(stored)
		} else if stored != nil {
			input.barred.Or(roaring.AndNot(stored, input.Stored))
		}
	}
	input.held, input.covered = roaring.AndNot(c.origins(input.Stored), input.barred), roaring.AndNot(reach[i], input.barred)
	// When stock Lance merges a segment under a tagged history, it writes the addresses of the time and keeps the old bitmap.
	for _, record := range c.records {
		if slices.ContainsFunc(table.IDs(record.Sources), input.held.Contains) {
			input.held.Or(roaring.AndNot(roaring.BitmapOf(table.IDs(record.Destinations)...), input.barred))
		}
	}
	if input.files, input.built = c.built[input.UUID]; !input.built {
		input.files, err = c.Head.OpenSegment(ctx, input.Entry, c.records)
	}
	if err == nil && input.HoldsRowIDs {
		input.files.Rows = noRows
	}
	return input, err
}

func (c *Carry) newTask(ctx context.Context, group []int, reach []*roaring.Bitmap) (*SegmentTask, error) {
	task := &SegmentTask{Covered: roaring.New()}
	var files []*index.Segment
	for at, i := range group {
		input, err := c.newInput(ctx, i, group[at+1:], reach)
		if err != nil {
			return nil, err
		}
		task.Inputs, files = append(task.Inputs, input), append(files, input.files)
		task.Covered.Or(reach[i])
	}
	err := index.Check(ctx, files...)
	if err == nil && index.ReadsColumn(files[0]) {
		err = c.checkColumn(task)
	}
	return task, err
}

func (c *Carry) checkColumn(task *SegmentTask) error {
	field, err := c.fieldOf(task)
	for id := range roaring.Values(task.Covered) {
		if err == nil {
			err = table.CheckReadable(c.fragment(id), field.Column)
		}
	}
	return err
}

func (c *Carry) withdraw(i int, why error) {
	segment := c.indexes.Segments[i]
	w := Withdrawal{Segment: segment, Reason: fmt.Sprintf("index %q gives up the rows that moved: %s", segment.Index, why.Error())}
	switch {
	case segment.Stored == nil:
		c.Superseded = append(c.Superseded, segment)
		return
	case len(c.Moves) > 0 && !c.indexes.Coverage.Tagged:
		// Its bitmap may go on naming the sources, as it would after they were deleted.
		w.Fragments = roaring.New()
	case segment.Ranked || c.served[i].IsEmpty():
		w.Fragments = roaring.Or(segment.Stored, c.served[i])
	default:
		// It keeps the fragments that no record has touched.
		touched := sourcesOf(c.records)
		for _, record := range c.records {
			if builtBefore(segment, record) {
				touched.AddMany(table.IDs(record.Destinations))
			}
		}
		w.Fragments = roaring.Or(roaring.And(segment.Stored, touched), roaring.AndNot(c.served[i], segment.Stored))
	}
	c.Withdrawn = append(c.Withdrawn, w)
}
