package job

import (
	"cmp"
	"context"
	"slices"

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
	spec := reindex.Spec{Withdraw: slices.Sorted(slices.Values(o.Withdraw))}
	j, err := o.kinds().Find(ctx, latest, spec.Query(), options)
	if err != nil {
		return nil, err
	}
	if j != nil {
		return o.reportJob(ctx, j, options)
	}
	split := reindex.Split{TaskBytes: cmp.Or(o.TaskBytes, DefaultTaskBytes), BTreeRanges: o.BTreeRanges}
	plan, err := reindex.NewPlan(ctx, latest, spec, split, options)
	if err != nil {
		return nil, err
	}
	if plan == nil {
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
