package job

import (
	"cmp"
	"context"
	"fmt"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// PlanIndexJob stores the work of [Indexes] as a job with tasks, for [WorkJob] and
// [CommitJob]. It lists no job if there is nothing to do, and an unfinished one if that can go on.
func PlanIndexJob(ctx context.Context, o IndexesOptions) (*JobsReport, error) {
	if o.Adopt != "" || o.Release != "" {
		return nil, errs.Usage("a job neither adopts a segment nor releases a pin")
	}
	if o.FromVersion != 0 || len(o.Match) > 0 {
		return nil, errs.Usage("the indexes of an earlier version are brought back by one process, with Indexes")
	}
	if o.TaskBytes < 0 {
		return nil, errs.Usage("the task size cannot be negative")
	}
	if err := o.checkExtend(); err != nil {
		return nil, err
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	split := reindex.Split{TaskBytes: cmp.Or(o.TaskBytes, DefaultTaskBytes), BTreeRanges: o.BTreeRanges}
	plan := reindex.NewCatchUp(latest, o.spec(), nil)
	if o.Extend {
		extension, err := o.planExtension(ctx, latest, o.spec(), split.TaskBytes)
		if err != nil {
			return nil, err
		}
		plan = extension.plan
	}
	stored, err := o.findOrSave(ctx, latest, options, plan, split)
	if err != nil {
		return nil, err
	}
	report, err := o.reportJob(ctx, stored.job, options)
	if err != nil {
		return nil, err
	}
	for _, planned := range report.Jobs {
		planned.MemoryEstimate = stored.estimate
	}
	return report, nil
}

// findOrSave returns an unfinished job that does the same as a plan, or else the plan's own if it has anything to do.
func (o CommitOptions) findOrSave(
	ctx context.Context, latest *table.Snapshot, options commit.Options, plan *reindex.Plan, split reindex.Split,
) (plannedJob, error) {
	j, err := o.kinds().Find(ctx, latest, plan.Query(), options)
	if err != nil {
		return plannedJob{}, err
	}
	if j != nil {
		o.warnOfOtherSplit(j, split)
		split = storedSplit(j)
	}
	trial := options
	trial.DryRun = true
	trial.Warn = func(string) {}
	outcome, err := plan.Prepare(ctx, latest, trial, split)
	if err != nil {
		return plannedJob{}, err
	}
	estimate, err := o.estimateSegments(ctx, latest, plan, outcome)
	if err != nil {
		return plannedJob{}, err
	}
	if estimate.Shortage != nil {
		o.warn(fmt.Sprintf("the job's workers need more memory than this process has: %v", estimate.Shortage))
	}
	if j == nil && outcome.Status != commit.NothingToDo {
		j = engine.NewJob(plan, latest)
		if !o.DryRun {
			if err := plan.Save(ctx, j); err != nil {
				return plannedJob{}, err
			}
		}
	}
	return plannedJob{job: j, estimate: o.reportEstimate(estimate)}, nil
}

// storedSplit is zero for a job that an older version planned, or a command that runs in one process.
func storedSplit(j *engine.Job) reindex.Split {
	switch plan := j.Kind.(type) {
	case *recluster.Plan:
		return plan.Split
	case *reindex.Plan:
		return plan.Split
	}
	return reindex.Split{}
}

// warnOfOtherSplit is for an unfinished job that is returned in place of a new one.
func (o CommitOptions) warnOfOtherSplit(j *engine.Job, asked reindex.Split) {
	const firstWithSplit = 3
	stored := storedSplit(j)
	if stored == asked || j.Format < firstWithSplit {
		return
	}
	how := "without --task-size"
	if stored.TaskBytes > 0 {
		how = fmt.Sprintf("with --task-size %d and --btree-ranges=%t", stored.TaskBytes, stored.BTreeRanges)
	}
	o.warn(fmt.Sprintf("the unfinished job %s was planned %s, and keeps its tasks; "+
		"to cut it otherwise, remove it with remap job abort and plan again", j.ID, how))
}
