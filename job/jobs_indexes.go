package job

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/recluster"
)

// PlanIndexJob stores the work of [Indexes] as a job with a task for each index, for [WorkJob] and
// [CommitJob]. It lists no job if there is nothing to do, and an unfinished one if that can go on.
func PlanIndexJob(ctx context.Context, o IndexesOptions) (*JobsReport, error) {
	if o.Adopt != "" || o.Release != "" {
		return nil, errs.Usage("a job neither adopts a segment nor releases a pin")
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	j, err := recluster.PlanIndexes(ctx, latest, options)
	if err != nil {
		return nil, err
	}
	return o.reportJob(ctx, j, options)
}
