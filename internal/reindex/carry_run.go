package reindex

import (
	"cmp"
	"context"
	"slices"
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
	"github.com/rowremap/remap/internal/store"
)

// Resources are what a job may use.
type Resources struct {
	Threads int
	Memory  mem.Budget
	// Progress is told how many bytes are done, and of how many.
	Progress func(done, total int64)
	// Quota, unless nil, bounds the segments that are made of others.
	Quota *store.Quota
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
func (t *SegmentTask) Rebuilds() bool { return t.build != nil || index.ReadsColumn(t.Inputs[0].files) }

// HoldsRowIDs reports whether the task only drops entries, since its segment has no addresses.
func (t *SegmentTask) HoldsRowIDs() bool { return t.Inputs[0].HoldsRowIDs }

// Bytes is about what the task reads: the old segments, as far as the manifest records their size, or else a column.
func (t *SegmentTask) Bytes() (size int64) {
	if t.build != nil {
		return t.build.rows * valueBytes(t.build.field.Field)
	}
	for _, input := range t.Inputs {
		size += entryBytes(input.Entry)
	}
	return size
}

func entryBytes(entry *pb.IndexMetadata) (size int64) {
	for _, file := range entry.Files {
		size += int64(file.SizeBytes)
	}
	return size
}

// Run does some of the tasks, side by side. It calls done, from any goroutine,
// with each segment that is complete, and removes the others again.
func (c *Carry) Run(
	ctx context.Context, r Resources, tasks []*SegmentTask, newID func() uuid.UUID,
	done func(*SegmentTask, NewSegment) error,
) error {
	var pieces []piece
	for _, task := range tasks {
		pieces = append(pieces, piece{task: task, part: index.Whole})
	}
	return c.eachPiece(ctx, r, pieces, func(w *writer, p piece) error {
		segment, err := w.writeWhole(ctx, p.task, newID())
		if err != nil {
			return err
		}
		return done(p.task, segment)
	})
}

func (c *Carry) readColumn(
	ctx context.Context, task *SegmentTask, ids []uint32, memory mem.Budget, visit func(uint32, index.Column) error,
) error {
	field, err := c.fieldOf(task)
	if err != nil {
		return err
	}
	fragments := make([]*pb.DataFragment, len(ids))
	for i, id := range ids {
		fragments[i] = c.fragment(id)
	}
	scans := c.Head.ScanFragments(ctx, memory, fragments, field, false)
	return scans.Each(ctx, 1, func(_, i int, scan table.Scan) error {
		return visit(ids[i], func(each func(*array.Array) error) error { return scan.EachValues(ctx, field, each) })
	})
}

// fragment finds one of the table or of the moves.
func (c *Carry) fragment(id uint32) *pb.DataFragment {
	// Destinations get their ids in order.
	at, found := slices.BinarySearchFunc(c.Fragments, uint64(id), func(f *pb.DataFragment, id uint64) int {
		return cmp.Compare(f.Id, id)
	})
	if !found {
		return c.Head.Fragment(id)
	}
	return c.Fragments[at]
}

func (c *Carry) fragments(ids *roaring.Bitmap) []*pb.DataFragment {
	var fragments []*pb.DataFragment
	for id := range roaring.Values(ids) {
		fragments = append(fragments, c.fragment(id))
	}
	return fragments
}

func (c *Carry) fieldOf(task *SegmentTask) (*table.FieldColumn, error) {
	columns, err := c.Head.Columns()
	if err != nil {
		return nil, err
	}
	if fields := task.Inputs[0].Entry.Fields; len(fields) > 0 {
		if field := table.FindField(columns, fields[0]); field != nil && !field.InList {
			return field, nil
		}
	}
	return nil, errs.Unsupported("its field is missing or lies within a list")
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
		// With entries of a segment that it does not replace, the result is a new object with more data.
		remains := func(input *SegmentInput) bool { return input.built || input.stays }
		unchanged := !slices.ContainsFunc(task.Inputs, remains)
		for _, input := range task.Inputs {
			if input.stays {
				actions = append(actions, withdrawal(input.Entry, roaring.And(input.Stored, sourcesOf(c.Moves))))
			} else if !input.built {
				remove(input.Segment, unchanged)
			}
		}
		segment, written := made[task]
		if !written {
			segment = NewSegment{UUID: uuid.New(), Covered: task.Covered.ToArray()}
		}
		entry := proto.CloneOf(task.Inputs[len(task.Inputs)-1].Entry)
		entry.Uuid = &pb.UUID{Uuid: segment.UUID[:]}
		entry.Files = segment.Files
		entry.BaseId = nil
		entry.DatasetVersion = c.Head.Version()
		entry.CreatedAt = new(uint64(time.Now().UnixMilli()))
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
		if !w.Fragments.IsEmpty() {
			actions = append(actions, withdrawal(w.Entry, w.Fragments))
		}
	}
	if c.indexes.History.Entry != nil {
		actions = append(actions, &pb.TrimFragReuse{})
	}
	return txn.Step("rewrite index files", actions...)
}

func withdrawal(entry *pb.IndexMetadata, fragments *roaring.Bitmap) *pb.AdjustIndexCoverage {
	adjustment := txn.EmptyAdjustment(entry)
	for id := range roaring.Values(fragments) {
		adjustment.RemoveFragments = append(adjustment.RemoveFragments, uint64(id))
	}
	return adjustment
}
