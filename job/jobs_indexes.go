package job

import (
	"cmp"
	"context"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/reindex"
)

// PlanIndexJob stores the work of [Indexes] as a job with tasks, for [WorkJob] and
// [CommitJob]. It lists no job if there is nothing to do, and an unfinished one if that can go on.
func PlanIndexJob(ctx context.Context, o IndexesOptions) (*JobsReport, error) {
	if o.Adopt != "" || o.Release != "" {
		return nil, errs.Usage("a job neither adopts a segment nor releases a pin")
	}
	if o.TaskBytes < 0 {
		return nil, errs.Usage("the task size cannot be negative")
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	j, err := o.kinds().Find(ctx, latest, reindex.CatchUpQuery(o.spec()), options)
	if err != nil {
		return nil, err
	}
	if j != nil {
		return o.reportJob(ctx, j, options)
	}
	plan := reindex.NewCatchUp(latest, o.spec())
	trial := options
	trial.DryRun = true
	trial.Warn = func(string) {}
	split := reindex.Split{TaskBytes: cmp.Or(o.TaskBytes, DefaultTaskBytes), BTreeRanges: o.BTreeRanges}
	outcome, err := plan.Prepare(ctx, latest, trial, split)
	if err != nil {
		return nil, err
	}
	if outcome.Status == commit.NothingToDo {
		return o.reportJob(ctx, nil, options)
	}
	j = engine.NewJob(plan, latest)
	if !o.DryRun {
		if err := j.Save(ctx); err != nil {
			return nil, err
		}
	}
	return o.reportJob(ctx, j, options)
}
