package job

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"reflect"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
)

// This file runs the kinds of job that write nothing but index segments. Those that commit what the user brings
// have an id that follows from it, so that the same command commits once. They therefore meet the folder of an earlier
// run under their own id.

func (o CommitOptions) spec() reindex.Spec {
	return reindex.Spec{Withdraw: slices.Sorted(slices.Values(o.Withdraw))}
}

// saveInputs stores what a job needs beside its plan.
type saveInputs func(context.Context, *engine.Job) error

// commitPlan makes every check before it writes anything. Save may be nil.
func (o CommitOptions) commitPlan(
	ctx context.Context, latest *table.Snapshot, options commit.Options, plan *reindex.Plan, save saveInputs,
) (*commit.Outcome, error) {
	outcome, err := plan.Prepare(ctx, latest, options, reindex.Split{})
	if outcome != nil || err != nil {
		return outcome, err
	}
	if !plan.WritesSegments() {
		// Such an index job only trims the history, which is not worth the versions of a pin.
		o.Pin = o.Pin && plan.KindName != reindex.KindName
		land := func() (*commit.Outcome, error) { return plan.CommitUnstored(ctx, options) }
		return o.holding(ctx, latest, options, plan.ID, plan.ReadVersion, plan.KindName, land)
	}
	j, err := o.resumeOrSave(ctx, engine.NewJob(plan, latest), options, save)
	if err != nil {
		return nil, err
	}
	return o.finishOrRemove(ctx, j, options)
}

// resumeOrSave returns an unfinished job that does the same as a new one, or else stores the new one.
func (o CommitOptions) resumeOrSave(
	ctx context.Context, fresh *engine.Job, options commit.Options, save saveInputs,
) (*engine.Job, error) {
	if fresh.KindName == reindex.KindName {
		return fresh, fresh.Save(ctx) // its id is new, and an earlier one was looked for before it was planned
	}
	if err := o.abortIfDifferent(ctx, fresh, options); err != nil {
		return nil, err
	}
	query := engine.Query{Kind: fresh.KindName, Options: fresh.Kind.Options()}
	// It looks again after saving: another run may have been first, or a killed abort may have left its marker.
	const mostTries = 4
	saved := false
	for range mostTries {
		found, err := o.kinds().Find(ctx, fresh.Opened, query, options)
		if err != nil {
			return nil, err
		}
		if found != nil && saved {
			return fresh, nil
		}
		if found != nil {
			return found, nil
		}
		if save != nil {
			if err := save(ctx, fresh); err != nil {
				return nil, err
			}
		}
		err = fresh.Save(ctx)
		if err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
		saved = err == nil
	}
	return nil, errs.Conflict("job %s is being run with other options, or aborted, by another process", fresh.ID)
}

// abortIfDifferent removes a job that has the id of a new one, but other options or a damaged plan.
func (o CommitOptions) abortIfDifferent(ctx context.Context, fresh *engine.Job, options commit.Options) error {
	earlier, err := o.kinds().Open(ctx, fresh.Opened, fresh.ID)
	switch {
	case errors.Is(err, engine.ErrNoJob):
		return nil
	case errors.Is(err, ErrCorrupt):
		o.warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %v", fresh.ID, err))
	case err != nil:
		return err
	case reflect.DeepEqual(earlier.Kind.Options(), fresh.Kind.Options()):
		return nil
	default:
		o.warn(fmt.Sprintf("starting afresh, since job %s was given other options or files", fresh.ID))
	}
	_, err = earlier.Abort(ctx, options)
	return err
}

// finishOrRemove leaves a job only after a failure that running it again may not meet.
func (o CommitOptions) finishOrRemove(
	ctx context.Context, j *engine.Job, options commit.Options,
) (*commit.Outcome, error) {
	outcome, err := o.finishJob(ctx, j, options)
	isFinal := errors.Is(err, ErrUnsupported) || errors.Is(err, ErrInvalid) || errors.Is(err, ErrCorrupt)
	if isFinal && !errors.Is(err, ErrOutcomeUnknown) {
		o.abortOrWarn(ctx, j, options)
	}
	return outcome.Outcome, err
}

func (o CommitOptions) abortOrWarn(ctx context.Context, j *engine.Job, options commit.Options) {
	if _, err := j.Abort(ctx, options); err != nil {
		o.warn(fmt.Sprintf("job %s was not removed: %v", j.ID, err))
	}
}

// endEarlierJob removes the job that an earlier run left, if this run has shown that it has no future:
// the change is in the table, or it conflicts. Failure is how this run ended.
func (o CommitOptions) endEarlierJob(
	ctx context.Context, latest *table.Snapshot, options commit.Options, id uuid.UUID, failure error,
) {
	if o.DryRun || failure != nil && !errors.Is(failure, ErrConflict) {
		return
	}
	j, err := o.kinds().Open(ctx, latest, id)
	if err != nil {
		return // there is none, or it is left for cleanup
	}
	landed, err := j.Landed(ctx)
	if err != nil {
		return
	}
	if landed == 0 {
		o.abortOrWarn(ctx, j, options)
		return
	}
	// The commit of a job that has landed only ends it.
	if _, err := j.Commit(ctx, options, o.jobResources()); err != nil {
		o.warn(fmt.Sprintf("job %s was not removed: %v", j.ID, err))
	}
}
