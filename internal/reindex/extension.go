package reindex

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// Extension is the segments that a job builds for those of its sources that an index does not cover. They are never
// committed. The carry takes them across the moves like the table's own, and merges them with those.
type Extension struct {
	// carry is on the job's read version, and has only tasks that build.
	carry *Carry
	// made lacks the segments that are not known to be written. Their models stand in for them.
	made map[*SegmentTask]NewSegment
	// byHost has the tasks of each [Host], index by index, in the order of their rows.
	byHost map[string][][]*SegmentTask
}

// NewExtension returns that of some choices, with nothing written.
func NewExtension(ctx context.Context, read *table.Snapshot, choices Choices) (*Extension, error) {
	c := EmptyCarry(CarryRequest{Head: read, Choices: choices})
	c.after.Live = read.Live
	if err := c.addExtensions(ctx); err != nil {
		return nil, err
	}
	e := &Extension{carry: c, byHost: map[string][][]*SegmentTask{}}
	for _, task := range c.Tasks {
		b := task.build
		if b.host != nil {
			e.addHosted(task)
		}
		// The carry makes such zones anew from the destinations, so an empty segment serves as well.
		if index.ReadsColumn(task.Inputs[0].files) {
			b.stretches = nil
			b.checkedOnceMerged = true
		}
	}
	return e, nil
}

// addHosted takes the tasks of one index after the other.
func (e *Extension) addHosted(task *SegmentTask) {
	host := task.build.host.Task
	indexes := e.byHost[host]
	if len(indexes) == 0 || indexes[len(indexes)-1][0].Index() != task.Index() {
		indexes = append(indexes, nil)
	}
	indexes[len(indexes)-1] = append(indexes[len(indexes)-1], task)
	e.byHost[host] = indexes
}

// Written returns the extension with all its segments. It builds those that no task has, unless the run is a dry one.
func (e *Extension) Written(ctx context.Context, run *engine.Run) (*Extension, error) {
	if len(e.carry.Tasks) == 0 || run.Options.DryRun {
		return e.found(ctx, run)
	}
	made, err := writeSegments(ctx, run, e.carry, e.carry.Tasks)
	return &Extension{carry: e.carry, made: made}, err
}

// found is Written for a dry run.
func (e *Extension) found(ctx context.Context, run *engine.Run) (*Extension, error) {
	found := &Extension{carry: e.carry, made: map[*SegmentTask]NewSegment{}}
	for _, task := range e.carry.Tasks {
		work, err := findWhole(ctx, run, e.carry, task)
		if err != nil {
			return nil, err
		}
		if work.written != nil {
			found.made[task] = *work.written
		}
	}
	return found, nil
}

// Demand is the memory that one process needs to do all cover tasks.
func (e *Extension) Demand(ctx context.Context, r Resources, effects []Effect) (Demand, error) {
	isHosted := func(effect Effect) bool { return len(effect.Hosts) > 0 }
	return e.carry.Demand(ctx, r, slices.DeleteFunc(slices.Clone(effects), isHosted))
}

// Each builds, unless a task has, the segments of an index that have any of some fragments.
// It hands visit each, with what turns its entries into addresses in the read version.
func (e *Extension) Each(
	ctx context.Context, run *engine.Run, name string, fragments *roaring.Bitmap, visit func(index.Input) error,
) error {
	tasks := slices.DeleteFunc(e.tasksOf(name), func(task *SegmentTask) bool {
		return !task.Covered.Intersects(fragments)
	})
	made, err := writeSegments(ctx, run, e.carry, tasks)
	if err != nil {
		return err
	}
	written := &Extension{carry: e.carry, made: made}
	for _, task := range tasks {
		_, files := written.describe(task)
		input := index.Input{Segment: files, Translate: func(context.Context, []uint64) error { return nil }}
		if task.HoldsRowIDs() {
			input.Translate, err = rowIDTranslator(ctx, e.carry.Head, roaring.And(task.Covered, fragments))
			if err != nil {
				return err
			}
		}
		if err := visit(input); err != nil {
			return err
		}
	}
	return nil
}

func (e *Extension) tasksOf(name string) []*SegmentTask {
	return slices.DeleteFunc(slices.Clone(e.carry.Tasks), func(task *SegmentTask) bool { return task.Index() != name })
}

// describe returns the segment of a task as if it were in the table, and its files.
func (e *Extension) describe(task *SegmentTask) (table.Segment, *index.Segment) {
	model := task.Inputs[0]
	files := new(*model.files)
	made, written := e.made[task]
	if written {
		dir := e.carry.Head.Path(table.IndicesDir, made.UUID.String())
		files = files.Written(&index.Output{Store: e.carry.Head.Store, Dir: dir, Files: made.Files})
	} else {
		made.UUID = uuid.NewSHA1(uuid.Nil, []byte(e.carry.buildKey(task)))
		made.Files = []*pb.IndexFile{{SizeBytes: uint64(task.build.bytes)}}
	}
	segment := model.Segment
	segment.UUID = made.UUID.String()
	segment.Stored = task.Covered
	segment.Untranslatable = ""
	segment.Entry = proto.CloneOf(model.Entry)
	segment.Entry.Uuid = &pb.UUID{Uuid: made.UUID[:]}
	segment.Entry.Files = made.Files
	segment.Entry.BaseId = nil
	segment.Entry.DatasetVersion = e.carry.Head.Version()
	files.Entry = segment.Entry
	return segment, files
}

// addBuilt puts the segments of the extension after those of the table. Other writers may have changed the index
// since the extension's version, so each gets only the fragments that are still uncovered, and only if it still fits.
func (c *Carry) addBuilt(ctx context.Context) error {
	if c.Extension == nil || len(c.Extension.carry.Tasks) == 0 {
		return nil
	}
	covered := txn.CoveredByIndex(c.indexes.Coverage, c.indexes.Coverage.Derive())
	all := *c.indexes
	all.Segments = slices.Clone(all.Segments)
	all.Coverage.Segments = slices.Clone(all.Coverage.Segments)
	c.built = map[string]*index.Segment{}
	for _, task := range c.Extension.carry.Tasks {
		segment, files := c.Extension.describe(task)
		last, found, err := lastSegment(ctx, c.Head, segment.Index)
		if err != nil {
			return err
		}
		if !found || covered[segment.Index] == nil || !sameDefinition(last, segment) {
			continue
		}
		segment.Stored = roaring.AndNot(segment.Stored, covered[segment.Index])
		if !segment.Stored.Intersects(c.Head.Live) {
			continue
		}
		// The segment that is made of it is measured against the destinations.
		current, err := c.Head.OpenSegment(ctx, last.Entry, c.records)
		if err != nil {
			return err
		}
		files.Rows = current.Rows
		c.built[segment.UUID] = files
		all.Segments = append(all.Segments, segment)
		all.Coverage.Segments = append(all.Coverage.Segments, segment.Segment)
	}
	c.indexes = &all
	return nil
}

// opCover builds one segment of an extension. The task's Group is a position in the plan's effects,
// and its Part one in that effect's Covers.
const opCover = "cover"

func (e Effect) coverTasks() int { return len(e.Covers) - len(e.Hosts) }

// CoverTasks returns those that build the segments of an extension which have no host. They need no other task.
func CoverTasks(effects []Effect) []engine.Task {
	var tasks []engine.Task
	for i, effect := range effects {
		for part := range effect.coverTasks() {
			name := fmt.Sprint("cover-", i, "-", part)
			tasks = append(tasks, engine.Task{Name: name, Stage: engine.Label, Op: opCover, Group: i, Part: part})
		}
	}
	return tasks
}

// NeedCovers makes each task that writes segments wait for the extension, since planning any carry takes all of it.
// They wait for the hosts already.
func NeedCovers(tasks []engine.Task, effects []Effect) {
	var families []string
	for i, effect := range effects {
		if effect.coverTasks() > 0 {
			families = append(families, fmt.Sprint("cover-", i))
		}
	}
	for i, task := range tasks {
		if task.Op == opSegments {
			tasks[i].Needs = slices.Concat(task.Needs, families)
		}
	}
}

// IsCoverTask reports whether a stored task is one that CoverTasks could have returned.
func IsCoverTask(task engine.Task, effects []Effect) bool {
	if task.Op != opCover || task.Stage != engine.Label || task.Group < 0 || task.Group >= len(effects) {
		return false
	}
	return task.Part >= 0 && task.Part < effects[task.Group].coverTasks()
}

// Do does such tasks.
func (e *Extension) Do(ctx context.Context, run *engine.Run, effects []Effect, tasks []engine.Task) error {
	if err := run.Watch(ctx); err != nil {
		return err
	}
	var builds []*SegmentTask
	for _, task := range tasks {
		builds = append(builds, e.tasksOf(effects[task.Group].Name)[task.Part])
	}
	if _, err := writeSegments(ctx, run, e.carry, builds); err != nil {
		return err
	}
	return recordDone(ctx, run, tasks)
}
