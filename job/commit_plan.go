package job

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
)

// This file runs the kinds of job that write nothing but index segments. Unasked, a job is removed only
//   - once its transaction has landed,
//   - when it has a conflict, or its indexes have changed,
//   - when the process that saved it meets a refusal, which running it again would meet too, or
//   - when an index refuses a value of its rows.

func (o CommitOptions) spec() reindex.Spec {
	return reindex.Spec{Withdraw: slices.Sorted(slices.Values(o.Withdraw))}
}

// planner returns a plan that is yet to be prepared.
type planner func(latest *table.Snapshot) (*reindex.Plan, error)

// resumeOrCommit finishes an unfinished job that does the same, or else commits a new plan.
func (o CommitOptions) resumeOrCommit(
	ctx context.Context, latest *table.Snapshot, options commit.Options, newPlan planner,
) (*commit.Outcome, error) {
	return o.resumeOrCheckAndCommit(ctx, latest, options, newPlan, func() error { return nil })
}

// resumeOrCheckAndCommit makes a costly check of the inputs only if there is no job for them, since the
// run that stored a job has made it.
func (o CommitOptions) resumeOrCheckAndCommit(
	ctx context.Context, latest *table.Snapshot, options commit.Options, newPlan planner, check func() error,
) (*commit.Outcome, error) {
	plan, err := newPlan(latest)
	if err != nil {
		return nil, err
	}
	j, err := o.kinds().Find(ctx, latest, plan.Query(), options)
	if err != nil {
		return nil, err
	}
	if j == nil {
		if err := check(); err != nil {
			return nil, err
		}
		return o.commitPlan(ctx, latest, options, plan)
	}
	outcome, err := o.finishJob(ctx, j, options)
	if _, refusesValue := errors.AsType[*reindex.BuildRefusal](err); refusesValue || isStopped(err) {
		j.AbortOrWarn(ctx, options) // no later run could finish it
	} else if isRefusal(err) {
		o.warn(fmt.Sprintf("job %s stays with its finished work; remap job abort removes it", j.ID))
	}
	if err == nil && o.DryRun {
		return o.withFreshEstimate(ctx, latest, options, plan, outcome.Outcome)
	}
	if !conflictsWithTable(err) {
		return outcome.Outcome, err
	}

	o.warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %v", j.ID, err))
	latest, err = j.Latest(ctx)
	if err != nil {
		return nil, err
	}
	// Another run may have committed the same transaction meanwhile, which a plan on this version would not see.
	landed, err := j.Landed(ctx)
	if err != nil {
		return nil, err
	}
	if landed != 0 {
		return &commit.Outcome{Status: commit.AlreadyCommitted, Version: landed}, nil
	}
	plan, err = newPlan(latest)
	if err != nil {
		return nil, err
	}
	return o.commitPlan(ctx, latest, options, plan)
}

// commitPlan makes every check before it stores a job or writes a segment.
func (o CommitOptions) commitPlan(
	ctx context.Context, latest *table.Snapshot, options commit.Options, plan *reindex.Plan,
) (*commit.Outcome, error) {
	outcome, err := plan.Prepare(ctx, latest, options, reindex.Split{})
	if err != nil {
		return nil, err
	}
	if outcome != nil && outcome.Status != commit.DryRun {
		return outcome, nil
	}
	estimate, err := o.estimateSegments(ctx, latest, plan, outcome)
	if err != nil {
		return nil, err
	}
	if estimate.Shortage != nil {
		return nil, estimate.Shortage
	}
	if outcome != nil {
		outcome.Estimate = estimate
		return outcome, nil
	}
	if plan.WritesSegments() {
		return o.saveAndFinish(ctx, latest, options, plan)
	}
	// Such an index job only trims the history, which is not worth the versions of a pin.
	o.Pin = o.Pin && plan.KindName != reindex.KindName
	land := func() (*commit.Outcome, error) { return plan.CommitUnstored(ctx, options) }
	return o.holding(ctx, latest, options, plan.TransactionID(), plan.ReadVersion, plan.KindName, land)
}

func (o CommitOptions) saveAndFinish(
	ctx context.Context, latest *table.Snapshot, options commit.Options, plan *reindex.Plan,
) (*commit.Outcome, error) {
	j := engine.NewJob(plan, latest)
	if err := plan.Save(ctx, j); err != nil {
		_, _ = j.Abort(context.WithoutCancel(ctx), options) // what stays is only litter
		return nil, err
	}
	outcome, err := o.finishJob(ctx, j, options)
	if isRefusal(err) || isStopped(err) {
		j.AbortOrWarn(ctx, options)
	}
	return outcome.Outcome, err
}

func isRefusal(err error) bool {
	refused := errors.Is(err, ErrUnsupported) || errors.Is(err, ErrInvalid) || errors.Is(err, ErrCorrupt)
	return refused && !errors.Is(err, ErrOutcomeUnknown)
}

// conflictsWithTable is false of a run whose job has been aborted, which must neither start again nor end other jobs.
func conflictsWithTable(err error) bool {
	return errors.Is(err, ErrConflict) && !errors.Is(err, engine.ErrEnded)
}

// endOtherJobs removes those of other runs, if this one has shown that their transaction is in the table or
// conflicts. Failure is how this run ended.
func (o CommitOptions) endOtherJobs(
	ctx context.Context, latest *table.Snapshot, options commit.Options, transaction uuid.UUID, failure error,
) {
	if !o.DryRun && (failure == nil || conflictsWithTable(failure)) {
		o.kinds().EndJobsOf(ctx, latest, transaction, options)
	}
}
