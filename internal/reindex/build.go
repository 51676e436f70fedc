package reindex

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// build is that of a task whose segment is made from rows. The task's only input is the model, none of whose entries
// are read.
type build struct {
	field *table.FieldColumn
	// stretches has the rows that the segment gets, and rows counts them.
	stretches []Stretch
	rows      int64
	// bytes is about the size of the new segment, and least the memory that making it needs.
	bytes int64
	least mem.Budget
	// creates says that the model is in no table, since the index is new.
	creates bool
	// host is nil unless a task that scans the rows builds the segment.
	host *Host
	// checkedOnceMerged is set for a segment of an extension that may lack rows of its fragments. Only the entries
	// of the segment that is made of it can be counted.
	checkedOnceMerged bool
}

// newBuild returns a task that makes a segment like a model, for fragments of the table or of the moves.
func (c *Carry) newBuild(
	ctx context.Context, model table.Segment, files *index.Segment, fragments *roaring.Bitmap,
) (*SegmentTask, error) {
	input := &SegmentInput{
		Segment: model, files: new(*files), built: true,
		held: roaring.New(), excluded: roaring.New(), covered: fragments,
	}
	input.files.Rows = func(id uint32) uint32 { return uint32(c.fragment(id).GetPhysicalRows()) }
	if model.HoldsRowIDs {
		input.files.Rows = noRows
	}
	task := &SegmentTask{Inputs: []*SegmentInput{input}, Covered: fragments}
	field, err := c.fieldOf(task)
	if err != nil {
		return nil, err
	}
	least, err := index.CheckBuild(ctx, input.files, field.Field)
	if err != nil {
		return nil, err
	}
	if err := c.checkColumn(task); err != nil {
		return nil, err
	}
	task.build = &build{field: field, rows: c.physicalRows(fragments), least: least}
	task.build.stretches = wholeFragments(c.fragments(fragments))
	task.build.bytes = c.estimateBuild(task)
	return task, nil
}

// estimateBuild goes by the model's bytes for a row. A small model says little, since its fixed parts dominate.
func (c *Carry) estimateBuild(task *SegmentTask) int64 {
	model, b := task.Inputs[0], task.build
	value := valueBytes(b.field.Field)
	if model.Stored == nil {
		// A new zone map has two values and five numbers for each zone.
		const footerBytes, numbersBytes = 1 << 10, 40
		return footerBytes + zonesOf(c.fragments(task.Covered))*(2*value+numbersBytes)
	}
	if bytes := c.bytesByZones(task); bytes > 0 {
		return bytes
	}
	modelRows := c.physicalRows(roaring.And(model.Stored, c.Head.Live))
	if modelRows == 0 {
		return b.rows * (value + addressBytes)
	}
	// No type takes more for a row than a BITMAP of distinct values, with a set for each.
	const setBytes = 32
	most := b.rows * (value + setBytes)
	return min(int64(float64(entryBytes(model.Entry))*float64(b.rows)/float64(modelRows)), most)
}

// buildKey is [Carry.Key] for such a task. It names the data files, since an update in place replaces some.
func (c *Carry) buildKey(task *SegmentTask) string {
	hash := sha256.New()
	fmt.Fprintf(hash, "built %q %s %d\n", task.Index(), task.Inputs[0].UUID, task.build.field.Field.Field.Id)
	if host := task.build.host; host != nil {
		fmt.Fprintln(hash, *host)
	}
	for _, fragment := range c.fragments(task.Covered) {
		fmt.Fprintln(hash, fragment.Id)
		for _, file := range fragment.Files {
			if !table.IsLineageFile(file) {
				fmt.Fprintln(hash, file.Path)
			}
		}
	}
	return hex.EncodeToString(hash.Sum(nil)[:16])
}

// buildAndCheck takes a job that has the folder and the fragments of the new segment.
func (w *writer) buildAndCheck(ctx context.Context, task *SegmentTask, job *index.Job) error {
	read := func(ctx context.Context, rows *batcher) error { return rows.read(ctx, task.build.stretches) }
	if err := w.buildFrom(ctx, task, job, w.buildMemory(), read); err != nil {
		return err
	}
	if task.build.checkedOnceMerged {
		return nil
	}
	return w.checkEntries(ctx, task, job.Output)
}

// buildFrom writes the segment of the rows that read hands to a batcher.
func (w *writer) buildFrom(
	ctx context.Context, task *SegmentTask, job *index.Job, memory mem.Budget,
	read func(context.Context, *batcher) error,
) error {
	err := index.Build(ctx, &index.BuildJob{
		Model:   task.Inputs[0].files,
		Output:  job.Output,
		Memory:  memory,
		Threads: parallel.Threads(w.threads),
		Covered: job.Covered,
		Rows:    task.build.rows,
		Read: func(ctx context.Context, visit func(index.Batch) error) error {
			return read(ctx, &batcher{writer: w, task: task, visit: visit})
		},
	})
	if errors.Is(err, errs.ErrUnsupported) && !task.build.creates {
		return &BuildRefusal{Index: task.Index(), Cause: err}
	}
	return err
}

// BuildRefusal says that an index cannot take the value of some row, which only building its segment shows.
type BuildRefusal struct {
	Index string
	Cause error
}

func (r *BuildRefusal) Error() string {
	return fmt.Sprintf("%v; a job that is planned with --withdraw %q leaves those rows out of it", r.Cause, r.Index)
}

func (r *BuildRefusal) Unwrap() error { return r.Cause }

// buildMemory includes that of the translation, unless other tasks of the carry need one.
func (w *writer) buildMemory() mem.Budget {
	if slices.ContainsFunc(w.Tasks, func(task *SegmentTask) bool { return task.build == nil }) {
		return w.jobMemory()
	}
	return w.memory.For(mem.BuiltEntries).Split(w.workers)
}
