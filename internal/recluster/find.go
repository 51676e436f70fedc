package recluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// Find returns an unfinished job with the same spec, or nil. It removes those
// that can no longer be committed, and says so.
func Find(ctx context.Context, latest *table.Snapshot, spec Spec, options commit.Options) (*Job, error) {
	ids, err := List(ctx, latest.Table)
	if err != nil {
		return nil, err
	}
	for _, id := range ids {
		j, err := Open(ctx, latest, id)
		if HasNoUsablePlan(err) {
			continue
		} else if err != nil {
			return nil, errs.At(err, "cannot tell whether job %s is to be resumed", id)
		}
		if digest(j.Spec) != digest(spec) {
			continue
		}
		goesOn, err := j.resumeOrDiscard(ctx, latest, options)
		if err != nil {
			return nil, err
		}
		if goesOn {
			return j, nil
		}
	}
	return nil, nil
}

// HasNoUsablePlan takes an error of Open. It is true of a job that is being planned or removed, whose plan is
// damaged, or that a newer version planned. A plan that storage failed to give may be any.
func HasNoUsablePlan(err error) bool {
	return errors.Is(err, ErrNoJob) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported)
}

// resumeOrDiscard removes a job that does not go on.
func (j *Job) resumeOrDiscard(ctx context.Context, latest *table.Snapshot, options commit.Options) (bool, error) {
	landed, err := j.Landed(ctx)
	if err != nil {
		return false, err
	}
	if landed != 0 && !j.OnlyIndexes() {
		return true, nil
	}
	if landed != 0 {
		// Its process was killed after the commit, and there may be new work since.
		_, _, err := j.Commit(ctx, options, Resources{})
		return false, err
	}
	why, err := j.outdated(ctx, latest, options)
	if err != nil || why == "" || options.DryRun {
		return why == "", err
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

// outdated looks for what would surely make the commit fail.
func (j *Job) outdated(ctx context.Context, latest *table.Snapshot, options commit.Options) (why string, err error) {
	if aborted, err := store.Exists(ctx, j.Table.Store, j.path(abortedFile)); aborted || err != nil {
		return "it was aborted", err
	}
	read, err := latest.At(ctx, j.ReadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("version %d has been cleaned up", j.ReadVersion), nil
	} else if err != nil {
		return "", err
	}
	if j.OnlyIndexes() && !sameIndexes(read, latest) {
		return "the indexes have changed", nil
	}
	if j.OnlyIndexes() {
		return "", nil
	}
	err = j.conflict(ctx, read, latest, options)
	if errors.Is(err, errs.ErrConflict) {
		return err.Error(), nil
	}
	return "", err
}
