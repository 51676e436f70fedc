package recluster

import (
	"context"
	"path"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/table"
)

// writeSegments returns the segments of some tasks, and writes those that no earlier attempt has.
func (j *Job) writeSegments(ctx context.Context, carry *rewrite.Carry, r Resources, tasks []*rewrite.SegmentTask) (map[*rewrite.SegmentTask]rewrite.NewSegment, error) {
	name := func(task *rewrite.SegmentTask) string { return "segment-" + carry.Key(task) }
	results := make([]*result, len(tasks))
	err := parallel.Do(ctx, parallel.Waiting, len(tasks), func(_, i int) (err error) {
		results[i], err = j.intactResult(ctx, name(tasks[i]))
		return err
	})
	var missing []*rewrite.SegmentTask
	for i, task := range tasks {
		if results[i] == nil {
			missing = append(missing, task)
		}
	}
	if err == nil && len(missing) > 0 {
		err = carry.Run(ctx, r.Resources, missing, j.newID, func(task *rewrite.SegmentTask, segment rewrite.NewSegment) (err error) {
			attempt := &result{Segment: &segment}
			for _, file := range segment.Files {
				attempt.Files = append(attempt.Files, writtenFile{path.Join(table.IndicesDir, segment.UUID.String(), file.Path), int64(file.SizeBytes)})
			}
			results[slices.Index(tasks, task)], err = j.finish(ctx, name(task), attempt)
			return err
		})
	}
	if err != nil {
		return nil, err
	}
	made := map[*rewrite.SegmentTask]rewrite.NewSegment{}
	for i, task := range tasks {
		segment, fits := fitSegment(results[i].Segment, task)
		if !fits {
			return nil, fault.Corrupt("%s does not fit the plan; remap job abort removes the job", j.resultPath(name(task)))
		}
		made[task] = segment
	}
	return made, nil
}

// fitSegment takes a segment that may have been written on an earlier version than the task was planned on.
func fitSegment(written *rewrite.NewSegment, task *rewrite.SegmentTask) (segment rewrite.NewSegment, fits bool) {
	if written == nil {
		return segment, false
	}
	// It may cover more, since a fragment can be deleted after its segment was written.
	segment = *written
	covered := roaring.BitmapOf(segment.Covered...)
	if task.HoldsRowIDs() {
		// Rows keep their ids when other writers move them, so it has those of the old segment's new fragments.
		covered.Or(task.Covered)
		segment.Covered = covered.ToArray()
	}
	return segment, roaring.AndNot(task.Covered, covered).IsEmpty()
}
