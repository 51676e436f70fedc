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
	made := map[*rewrite.SegmentTask]rewrite.NewSegment{}
	for i := 0; err == nil && i < len(tasks); i++ {
		// It may cover more, since a fragment can be deleted after its segment was written.
		if results[i].Segment == nil || !roaring.AndNot(tasks[i].Covered, roaring.BitmapOf(results[i].Segment.Covered...)).IsEmpty() {
			return nil, fault.Corrupt("%s does not fit the plan; remap job abort removes the job", j.resultPath(name(tasks[i])))
		}
		made[tasks[i]] = *results[i].Segment
	}
	return made, err
}
