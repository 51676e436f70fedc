package engine

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// Query describes a job that a command is about to plan.
type Query struct {
	Kind string
	// Options are as [Kind] returns them.
	Options any
	// Recurs says that the same command may find new work after a commit. A job whose process was
	// killed after its commit is then ended and passed over. Otherwise it is found, and reports that commit.
	Recurs bool
	// Outdated, unless nil, returns why a job is not worth resuming although it could commit, or "".
	Outdated func(read, latest *table.Snapshot) string
}

// Find returns an unfinished job that is the one asked for, or nil. It removes those
// that can no longer be committed, and says so.
func (kinds Kinds) Find(ctx context.Context, latest *table.Snapshot, q Query, options commit.Options) (*Job, error) {
	ids, err := List(ctx, latest.Table)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		j, err := kinds.Open(ctx, latest, id)
		if HasNoUsablePlan(err) {
			continue
		}
		if err != nil {
			return nil, errs.At(err, "cannot tell whether job %s is to be resumed", id)
		}
		if j.KindName != q.Kind || !sameJSON(j.Kind.Options(), q.Options) {
			continue
		}
		resumes, err := j.resumeOrDiscard(ctx, q, options)
		if err != nil {
			return nil, err
		}
		if resumes {
			return j, nil
		}
	}
	return nil, nil
}

// EndJobsOf removes the unfinished jobs that were to commit a transaction which has landed, or which conflicts.
func (kinds Kinds) EndJobsOf(
	ctx context.Context, latest *table.Snapshot, transaction uuid.UUID, options commit.Options,
) {
	ids, err := List(ctx, latest.Table)
	if err != nil {
		return // they are left for cleanup
	}
	for _, id := range ids {
		j, err := kinds.Open(ctx, latest, id)
		if err != nil || j.TransactionID() != transaction {
			continue
		}
		landed, err := j.Landed(ctx)
		if err != nil {
			continue
		}
		if landed == 0 {
			j.AbortOrWarn(ctx, options)
		} else {
			j.end(ctx, options)
		}
	}
}

// sameJSON compares options as they are stored, where an empty list is the same as none.
func sameJSON(one, other any) bool {
	a, errA := json.Marshal(one)
	b, errB := json.Marshal(other)
	return errA == nil && errB == nil && bytes.Equal(a, b)
}

// resumeOrDiscard removes a job that does not go on.
func (j *Job) resumeOrDiscard(ctx context.Context, q Query, options commit.Options) (bool, error) {
	landed, err := j.Landed(ctx)
	if err != nil {
		return false, err
	}
	if landed != 0 {
		if q.Recurs && !options.DryRun {
			j.end(ctx, options)
		}
		return !q.Recurs, nil
	}
	why, err := j.whyOutdated(ctx, q, options)
	if err != nil {
		return false, err
	}
	if why == "" || options.DryRun {
		return why == "", nil
	}
	_, err = j.Abort(ctx, options)
	if errors.Is(err, errCommitted) {
		// Its process was killed after the commit, whose version stock cleanup has removed since.
		j.end(ctx, options)
		return false, nil
	}
	options.Warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %s", j.ID, why))
	return false, err
}

// whyOutdated returns "" for a job that may go on.
func (j *Job) whyOutdated(ctx context.Context, q Query, options commit.Options) (string, error) {
	aborted, err := store.Exists(ctx, j.Table.Store, j.Path(abortedMarker))
	if err != nil {
		return "", err
	}
	if aborted {
		return "it was aborted", nil
	}
	run, worker, err := j.start(ctx, j.Opened, nil, options, Resources{})
	if errors.Is(err, errs.ErrConflict) {
		return err.Error(), nil
	}
	if err != nil {
		return "", err
	}
	defer worker.Close()
	err = worker.Check(ctx, j.Opened)
	if errors.Is(err, errs.ErrConflict) {
		return err.Error(), nil
	}
	if err != nil || q.Outdated == nil {
		return "", err
	}
	return q.Outdated(run.Read, j.Opened), nil
}
