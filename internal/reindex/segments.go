package reindex

import (
	"context"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

type segmentResult struct {
	engine.Output
	Segment *NewSegment `json:"segment"`
}

// segmentSlot is where a task's segment is recorded, and the result that is there, if any.
type segmentSlot struct {
	name   string
	result *segmentResult
}

// writeSegments returns the segments of some tasks, and writes those that no earlier attempt has.
func writeSegments(
	ctx context.Context, run *engine.Run, carry *Carry, tasks []*SegmentTask,
) (map[*SegmentTask]NewSegment, error) {
	made := map[*SegmentTask]NewSegment{}
	for len(tasks) > 0 {
		slots, err := fillSlots(ctx, run, carry, tasks)
		if err != nil {
			return nil, err
		}
		var again []*SegmentTask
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
					run.ResultPath(slots[i].name))
			}
			made[task] = segment
		}
		tasks = again
	}
	return made, nil
}

// fillSlots returns a slot with a result for each task.
func fillSlots(
	ctx context.Context, run *engine.Run, carry *Carry, tasks []*SegmentTask,
) ([]segmentSlot, error) {
	slots := make([]segmentSlot, len(tasks))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) (err error) {
		slots[i], err = findSlot(ctx, run, carry, tasks[i])
		return err
	})
	if err != nil {
		return nil, err
	}
	var missing []*SegmentTask
	for i, task := range tasks {
		if slots[i].result == nil {
			missing = append(missing, task)
		}
	}
	if len(missing) == 0 {
		return slots, nil
	}
	record := func(task *SegmentTask, segment NewSegment) error {
		attempt := &segmentResult{Segment: &segment}
		for _, file := range segment.Files {
			name := path.Join(table.IndicesDir, segment.UUID.String(), file.Path)
			attempt.Files = append(attempt.Files, engine.File{Path: name, Bytes: int64(file.SizeBytes)})
		}
		slot := &slots[slices.Index(tasks, task)]
		slot.result = attempt
		return run.Record(ctx, slot.name, attempt)
	}
	return slots, carry.Run(ctx, ResourcesOf(run), missing, run.Mark().NewID, record)
}

// findSlot passes over outdated segments. A result is never replaced, so the
// successor of such a segment is named after it, and all workers find the same one.
func findSlot(ctx context.Context, run *engine.Run, carry *Carry, task *SegmentTask) (segmentSlot, error) {
	first := "segment-" + carry.Key(task)
	for name := first; ; {
		found := &segmentResult{}
		recorded, err := run.Load(ctx, name, found)
		if err != nil {
			return segmentSlot{}, err
		}
		if !recorded {
			return segmentSlot{name: name}, nil
		}
		if !carry.Outdated(task, found.Segment) {
			return segmentSlot{name, found}, nil
		}
		next := first + "-after-" + found.Segment.UUID.String()
		if next == name {
			return segmentSlot{}, errs.Corrupt("%s follows itself; remap job abort removes the job", run.ResultPath(name))
		}
		name = next
	}
}
