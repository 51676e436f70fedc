package recluster

import (
	"context"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
)

// segmentSlot is where a task's segment is recorded, and the result that is there, if any.
type segmentSlot struct {
	name   string
	result *result
}

// writeSegments returns the segments of some tasks, and writes those that no earlier attempt has.
func (j *Job) writeSegments(
	ctx context.Context, carry *reindex.Carry, r Resources, tasks []*reindex.SegmentTask,
) (map[*reindex.SegmentTask]reindex.NewSegment, error) {
	made := map[*reindex.SegmentTask]reindex.NewSegment{}
	for len(tasks) > 0 {
		slots, err := j.fillSlots(ctx, carry, r, tasks)
		if err != nil {
			return nil, err
		}
		var again []*reindex.SegmentTask
		for i, task := range tasks {
			written := slots[i].result.Segment
			if carry.Outdated(task, written) {
				// A worker that had planned on an earlier version finished first.
				again = append(again, task)
				continue
			}
			segment, fits := task.Fit(written)
			if !fits {
				return nil, errs.Corrupt("%s does not fit the plan; remap job abort removes the job",
					j.resultPath(slots[i].name))
			}
			made[task] = segment
		}
		tasks = again
	}
	return made, nil
}

// fillSlots returns a slot with a result for each task.
func (j *Job) fillSlots(
	ctx context.Context, carry *reindex.Carry, r Resources, tasks []*reindex.SegmentTask,
) ([]segmentSlot, error) {
	slots := make([]segmentSlot, len(tasks))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) (err error) {
		slots[i], err = j.findSlot(ctx, carry, tasks[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	var missing []*reindex.SegmentTask
	for i, task := range tasks {
		if slots[i].result == nil {
			missing = append(missing, task)
		}
	}
	if len(missing) == 0 {
		return slots, nil
	}
	record := func(task *reindex.SegmentTask, segment reindex.NewSegment) (err error) {
		attempt := &result{Segment: &segment}
		for _, file := range segment.Files {
			name := path.Join(table.IndicesDir, segment.UUID.String(), file.Path)
			attempt.Files = append(attempt.Files, writtenFile{name, int64(file.SizeBytes)})
		}
		slot := &slots[slices.Index(tasks, task)]
		slot.result, err = j.finish(ctx, slot.name, attempt)
		return err
	}
	return slots, carry.Run(ctx, r.Resources, missing, j.newID, record)
}

// findSlot passes over outdated segments. A result is never replaced, so the
// successor of such a segment is named after it, and all workers find the same one.
func (j *Job) findSlot(ctx context.Context, carry *reindex.Carry, task *reindex.SegmentTask) (segmentSlot, error) {
	first := "segment-" + carry.Key(task)
	for name := first; ; {
		found, err := j.intactResult(ctx, name)
		if err != nil {
			return segmentSlot{}, err
		}
		if found == nil || !carry.Outdated(task, found.Segment) {
			return segmentSlot{name, found}, nil
		}
		next := first + "-after-" + found.Segment.UUID.String()
		if next == name {
			return segmentSlot{}, errs.Corrupt("%s follows itself; remap job abort removes the job", j.resultPath(name))
		}
		name = next
	}
}
