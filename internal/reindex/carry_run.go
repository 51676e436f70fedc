package reindex

import (
	"cmp"
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Resources are what a job may use.
type Resources struct {
	Threads int
	Memory  mem.Budget
	// Progress is told how many bytes are done, and of how many.
	Progress func(done, total int64)
}

// NewSegment is the folder that a task has written, or is to write.
type NewSegment struct {
	UUID    uuid.UUID       `json:"uuid"`
	Files   []*pb.IndexFile `json:"files"`
	Covered []uint32        `json:"covered"`
}

// Index is the name of the task's index.
func (t *SegmentTask) Index() string { return t.Inputs[0].Index }

// Rebuilds reports whether the task makes its segment from the rows and not from the old files.
func (t *SegmentTask) Rebuilds() bool { return index.ReadsColumn(t.Inputs[0].files) }

// HoldsRowIDs reports whether the task only drops entries, since its segment has no addresses.
func (t *SegmentTask) HoldsRowIDs() bool { return t.Inputs[0].HoldsRowIDs }

// Bytes is the size of the old segments, as far as the manifest records it.
func (t *SegmentTask) Bytes() (size int64) {
	for _, input := range t.Inputs {
		for _, file := range input.Entry.Files {
			size += int64(file.SizeBytes)
		}
	}
	return size
}

// Run does some of the tasks, side by side. It calls done, from any goroutine,
// with each segment that is complete, and removes the others again.
func (c *Carry) Run(ctx context.Context, r Resources, tasks []*SegmentTask, newID func() uuid.UUID, done func(*SegmentTask, NewSegment) error) error {
	r.Memory = store.MemoryBeside(c.Head.Root, r.Memory)
	held, total := roaring.New(), int64(0)
	for _, task := range tasks {
		for _, input := range task.Inputs {
			held.Or(input.held)
		}
		total += task.Bytes()
	}
	workers := min(parallel.Threads(r.Threads), len(tasks))
	t, err := newTranslation(ctx, c.Head, table.Downstream(c.records, held), r, max(workers, 1))
	if err != nil {
		return err
	}
	defer t.moves.Close()
	late, err := c.lateDeletions(ctx, t)
	if err != nil {
		return err
	}
	// The largest go first, so that the last to finish is a small one.
	tasks = slices.SortedStableFunc(slices.Values(tasks), func(a, b *SegmentTask) int { return cmp.Compare(b.Bytes(), a.Bytes()) })
	var finished atomic.Int64
	r.Progress(0, total)
	return parallel.Do(ctx, workers, len(tasks), func(_, i int) error {
		made := NewSegment{UUID: newID(), Covered: tasks[i].Covered.ToArray()}
		err := c.runTask(ctx, tasks[i], t, late, &made)
		if err != nil {
			RemoveSegment(ctx, c.Head.Table, made.UUID)
			return errs.At(err, "index %q", tasks[i].Index())
		}
		r.Progress(finished.Add(tasks[i].Bytes()), total)
		return done(tasks[i], made)
	})
}

func (c *Carry) runTask(
	ctx context.Context, task *SegmentTask, t *translation, late map[uint32]*roaring.Bitmap, made *NewSegment,
) error {
	version, err := c.Head.FileVersion()
	if err != nil {
		return err
	}
	check, err := c.newEntryCheck(ctx, task, late, t.jobMemory)
	if err != nil {
		return err
	}
	job := &index.Job{
		Output: &index.Output{Store: c.Head.Store, Dir: c.Head.Path(table.IndicesDir, made.UUID.String()), Version: version},
		Memory: t.jobMemory, Batch: t.batch, Covered: made.Covered, Tally: check.written,
		Read: func(ctx context.Context, ids []uint32, visit func(uint32, index.Column) error) error {
			return c.readColumn(ctx, task, ids, 4*t.jobMemory, visit)
		},
	}
	for _, input := range task.Inputs {
		translate, err := c.translateOf(ctx, input, t)
		if err != nil {
			return err
		}
		job.Inputs = append(job.Inputs, index.Input{Segment: input.files, Translate: translate})
	}
	if err := index.Rewrite(ctx, job); err != nil {
		return err
	}
	made.Files, job.Tally = job.Output.Files, nil // the next pass needs its memory
	return check.run(ctx, c.newFiles(task, job.Output))
}

func (c *Carry) translateOf(ctx context.Context, input *SegmentInput, t *translation) (translateFunc, error) {
	if input.HoldsRowIDs {
		return rowIDFilter(ctx, c.Head, input)
	}
	return t.of(input)
}

func (c *Carry) readColumn(ctx context.Context, task *SegmentTask, ids []uint32, memory mem.Budget, visit func(uint32, index.Column) error) error {
	field, err := c.fieldOf(task)
	if err != nil {
		return err
	}
	fragments := make([]*pb.DataFragment, len(ids))
	for i, id := range ids {
		fragments[i] = c.fragment(id)
	}
	return c.Head.ScanFragments(ctx, memory, fragments, field, false).Each(ctx, 1, func(_, i int, scan table.Scan) error {
		return visit(ids[i], func(each func(*array.Array) error) error { return scan.EachValues(ctx, field, each) })
	})
}

func (c *Carry) fragment(id uint32) *pb.DataFragment {
	if at := slices.IndexFunc(c.Fragments, func(f *pb.DataFragment) bool { return f.Id == uint64(id) }); at >= 0 {
		return c.Fragments[at]
	}
	return c.Head.Fragment(id)
}

func (c *Carry) fieldOf(task *SegmentTask) (*table.FieldColumn, error) {
	columns, err := c.Head.Columns()
	if fields := task.Inputs[0].Entry.Fields; err == nil && len(fields) > 0 {
		if field := table.FindField(columns, fields[0]); field != nil && !field.InList {
			return field, nil
		}
	}
	return nil, cmp.Or(err, errs.Unsupported("its field is missing or lies within a list"))
}

// RemoveSegment deletes a folder that no version names. What it cannot delete is only litter.
func RemoveSegment(ctx context.Context, t *table.Table, id uuid.UUID) {
	store.RemoveFolder(context.WithoutCancel(ctx), t.Store, t.Path(table.IndicesDir, id.String()))
}

// Step returns the actions that put the new segments in place of the old, and trim the history.
func (c *Carry) Step(made map[*SegmentTask]NewSegment) *pb.UserStep {
	var actions []proto.Message
	remove := func(segment table.Segment, unchanged bool) {
		removal := &pb.RemoveIndexSegment{Uuid: segment.Entry.Uuid, Name: segment.Index, DataUnchanged: unchanged}
		actions = append(actions, removal)
	}
	for _, task := range c.Tasks {
		// With an adopted segment among the inputs, the result is a new object with more data.
		unchanged := !slices.ContainsFunc(task.Inputs, func(input *SegmentInput) bool { return input.built })
		for _, input := range task.Inputs {
			if !input.built {
				remove(input.Segment, unchanged)
			}
		}
		segment, written := made[task]
		if !written {
			segment = NewSegment{UUID: uuid.New(), Covered: task.Covered.ToArray()}
		}
		entry := proto.CloneOf(task.Inputs[len(task.Inputs)-1].Entry)
		entry.Uuid, entry.Files, entry.BaseId = &pb.UUID{Uuid: segment.UUID[:]}, segment.Files, nil
		entry.DatasetVersion, entry.CreatedAt = c.Head.Version(), new(uint64(time.Now().UnixMilli()))
		covered := []*pb.Ref{}
		for _, id := range segment.Covered {
			covered = append(covered, WireRef(refOf(c.Head, id)))
		}
		actions = append(actions, txn.SegmentAction(entry, covered))
	}
	for _, segment := range c.Superseded {
		remove(segment, true)
	}
	for _, w := range c.Withdrawn {
		adjustment := txn.EmptyAdjustment(w.Entry)
		for id := range roaring.Values(w.Fragments) {
			adjustment.RemoveFragments = append(adjustment.RemoveFragments, uint64(id))
		}
		if len(adjustment.RemoveFragments) > 0 {
			actions = append(actions, adjustment)
		}
	}
	if c.indexes.History.Entry != nil {
		actions = append(actions, &pb.TrimFragReuse{})
	}
	return txn.Step("rewrite index files", actions...)
}
