package reindex

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
)

// indexPlan is what the stale segments of one index need.
type indexPlan struct {
	name string
	// stale has the segments that hold old addresses, or that a takeover takes fragments from.
	// Of those with row ids, it has the ones that are built or would share a destination.
	stale      []int
	tasks      []*SegmentTask
	superseded []table.Segment
	choice     Choice
	// obstacle, unless nil, says why they cannot be rewritten. Tasks and superseded then do not count.
	obstacle error
}

// planIndex reads what the choice needs of an index's files. It changes nothing of the carry.
func (c *Carry) planIndex(ctx context.Context, name string) (indexPlan, error) {
	p := indexPlan{name: name, choice: c.Choices.ByIndex[name]}
	siblings := c.candidates[name]
	for _, i := range siblings {
		old, err := c.holdsOldAddresses(ctx, i)
		if err != nil {
			return p, err
		}
		if old || c.isTakenOver(i) {
			p.stale = append(p.stale, i)
		}
	}
	p.obstacle = c.checkCanFollow(p.stale, siblings)
	if p.obstacle != nil {
		return p, nil
	}
	if c.mayChoose(name) {
		if err := c.chooseByCost(ctx, &p, siblings); err != nil {
			return p, err
		}
	}
	err := c.planTasks(ctx, &p, siblings)
	if errors.Is(err, errs.ErrUnsupported) {
		p.obstacle = err
		return p, nil
	}
	return p, err
}

// planTasks follows the choice of an index whose stale segments are known.
func (c *Carry) planTasks(ctx context.Context, p *indexPlan, siblings []int) error {
	groups, superseded := c.groupStale(union(p.stale, c.among(siblings, p.choice.Takes)), siblings)
	tasks, err := c.mergedTasks(ctx, groups)
	if err != nil {
		return err
	}
	for _, i := range c.among(p.stale, p.choice.Keeps) {
		if c.canSplit(i) {
			c.split(i, tasks)
		}
	}
	p.tasks = tasks
	p.superseded = superseded
	return nil
}

// chooseByCost settles the choice of an index whose stale segments are known.
func (c *Carry) chooseByCost(ctx context.Context, p *indexPlan, siblings []int) error {
	kept, err := c.chooseKept(ctx, p.stale)
	if err != nil {
		return err
	}
	spent, err := c.chooseSpent(ctx, c.idle(siblings, p.stale))
	if err != nil {
		return err
	}
	written := union(p.stale, spent)
	merged, err := c.chooseMerged(ctx, c.idle(siblings, written), written)
	if err != nil {
		return err
	}
	p.choice.Keeps = c.uuidsOf(kept)
	p.choice.Takes = c.uuidsOf(union(spent, merged))
	return nil
}

// split has a segment give only its moved rows to the task that would take all of them.
func (c *Carry) split(i int, tasks []*SegmentTask) {
	staying := roaring.AndNot(c.coveredNow[i], sourcesOf(c.Moves))
	for _, task := range tasks {
		for _, input := range task.Inputs {
			if input.UUID != c.indexes.Segments[i].UUID {
				continue
			}
			input.stays = true
			input.held = roaring.And(input.held, sourcesOf(c.Moves))
			input.covered = roaring.AndNot(input.covered, staying)
			task.Covered.AndNot(staying)
		}
	}
}

// mergedTasks returns one task for some groups of an index's segments if that is exact, since it costs no more.
func (c *Carry) mergedTasks(ctx context.Context, groups [][]int) ([]*SegmentTask, error) {
	if len(groups) > 1 && c.Takeover == nil {
		merged, err := c.newOptionalTask(ctx, union(groups...), c.coveredAfter)
		if err == nil {
			return []*SegmentTask{merged}, nil
		}
		if !errors.Is(err, index.ErrNotMergeable) {
			return nil, err
		}
	}
	var all []*SegmentTask
	for _, group := range groups {
		tasks, err := c.tasksOf(ctx, group)
		if err != nil {
			return nil, err
		}
		all = append(all, tasks...)
	}
	return all, nil
}

// tasksOf returns one task that merges a group of segments, or one for each if that loses nothing.
func (c *Carry) tasksOf(ctx context.Context, group []int) ([]*SegmentTask, error) {
	merged, err := c.newTask(ctx, group, c.coveredAfter)
	if err == nil {
		return []*SegmentTask{merged}, nil
	}
	if !errors.Is(err, index.ErrNotMergeable) || len(c.Moves) > 0 || c.indexes.Coverage.Tagged {
		return nil, err
	}
	// Readers of a version 0 history do not count segments together either.
	untagged := c.after
	untagged.Tagged = false
	coveredAlone := c.deriveCoverage(untagged)
	var tasks []*SegmentTask
	for _, i := range group {
		task, err := c.newTask(ctx, []int{i}, coveredAlone)
		if err != nil {
			return nil, err
		}
		tasks = append(tasks, task)
	}
	return tasks, nil
}

// newTask checks that a group's files can become one segment. Covered has, by segment, its part of the new one.
func (c *Carry) newTask(ctx context.Context, group []int, covered []*roaring.Bitmap) (*SegmentTask, error) {
	task := &SegmentTask{Covered: roaring.New()}
	for at, i := range group {
		input, err := c.newInput(ctx, i, group[at+1:], covered)
		if err != nil {
			return nil, err
		}
		task.Inputs = append(task.Inputs, input)
		task.Covered.Or(covered[i])
	}
	task.boundOpenFiles()
	if err := index.Check(ctx, task.inputFiles()...); err != nil {
		return nil, err
	}
	if task.Rebuilds() {
		return task, c.checkColumn(task)
	}
	return task, nil
}

// newOptionalTask is newTask for segments that no move forces together.
func (c *Carry) newOptionalTask(ctx context.Context, group []int, covered []*roaring.Bitmap) (*SegmentTask, error) {
	task, err := c.newTask(ctx, group, covered)
	if err != nil {
		return nil, err
	}
	return task, index.CheckOptional(ctx, task.inputFiles()...)
}

func (t *SegmentTask) inputFiles() []*index.Segment {
	var files []*index.Segment
	for _, input := range t.Inputs {
		files = append(files, input.files)
	}
	return files
}

// newInput is describeInput with the segment's files.
func (c *Carry) newInput(ctx context.Context, i int, later []int, covered []*roaring.Bitmap) (*SegmentInput, error) {
	// Moves do not change which ids there are, so those are taken from where they are now.
	idsMove := c.indexes.Segments[i].HoldsRowIDs && len(c.Moves) > 0
	if idsMove {
		covered = c.coveredNow
	}
	input := c.describeInput(i, later, covered[i])
	if idsMove {
		input.held = roaring.New()
	}
	input.files, input.built = c.built[input.UUID]
	if !input.built {
		files, err := c.Head.OpenSegment(ctx, input.Entry, c.records)
		if err != nil {
			return nil, err
		}
		input.files = files
		input.files.MergesGraphs = c.mergesGraphs
	}
	if input.HoldsRowIDs {
		input.files.Rows = noRows
	}
	return input, nil
}

// checkColumn is for a segment that is made anew from the rows.
func (c *Carry) checkColumn(task *SegmentTask) error {
	field, err := c.fieldOf(task)
	if err != nil {
		return err
	}
	// The type is checked apart from the fragments, since a planned destination has no files yet.
	if err := lancefile.CheckType(field.Column, lancefile.Newest); err != nil {
		return err
	}
	for id := range roaring.Values(task.Covered) {
		if err := table.CheckReadable(c.fragment(id), field.Column); err != nil {
			return err
		}
	}
	return nil
}
