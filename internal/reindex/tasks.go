package reindex

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/engine"
)

// opSegments writes the new segments of one index. The task's Group is a position in the plan's effects.
const opSegments = "segments"

// Tasks returns those that write a job's new segments, stage by stage. The ones
// of the index stage need the given tasks.
func Tasks(effects []Effect, needs ...string) []engine.Task {
	var tasks []engine.Task
	for i, index := range effects {
		if index.Effect == Rewritten || index.Effect == Rebuilt {
			name := fmt.Sprint("index-", i)
			tasks = append(tasks, engine.Task{Name: name, Stage: engine.Index, Op: opSegments, Group: i, Needs: needs})
		}
	}
	return tasks
}

// IsTask reports whether a stored task is one that Tasks could have returned.
func IsTask(task engine.Task, effects []Effect) bool {
	return task.Op == opSegments && task.Group >= 0 && task.Group < len(effects)
}

// Do does tasks that Tasks returned. It calls change only for those that need to know the destinations.
func Do(
	ctx context.Context, run *engine.Run, effects []Effect, tasks []engine.Task, change func() (Change, error),
) error {
	if err := run.Watch(ctx); err != nil {
		return err
	}
	c, err := change()
	if err != nil {
		return err
	}
	latest, err := run.Latest(ctx)
	if err != nil {
		return err
	}
	carry, err := planWithIDs(ctx, run, c, latest)
	if err != nil {
		_, err = explain(ctx, run, c, latest, err)
		return err
	}
	chosen := slices.DeleteFunc(slices.Clone(carry.Tasks), func(segment *SegmentTask) bool {
		return !slices.ContainsFunc(tasks, func(task engine.Task) bool { return effects[task.Group].Name == segment.Index() })
	})
	if _, err := writeSegments(ctx, run, carry, chosen); err != nil {
		_, err = explain(ctx, run, c, latest, err)
		return err
	}
	for _, task := range tasks {
		if err := run.Record(ctx, task.Name, &engine.Output{}); err != nil {
			return err
		}
	}
	return nil
}
