package engine

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// An abort must never remove the files of a commit that is about to land. So each
// first writes its own marker and then looks for the other's. A commit does that on
// each attempt. An abort that finds a commit's marker takes the next version itself,
// which any attempt that missed its marker was aiming for.
const (
	committingMarker = "committing"
	abortedMarker    = "aborted"
)

func (j *Job) writeMarker(ctx context.Context, marker string) error {
	err := store.WriteAll(ctx, j.Table.Store, j.Path(marker), store.Exclusive, nil)
	if errors.Is(err, fs.ErrExist) {
		return nil
	}
	return err
}

// Commit has the worker commit, unless that has happened already, and then removes the job's folder.
func (j *Job) Commit(ctx context.Context, options commit.Options, resources Resources) (Outcome, error) {
	landed, err := j.Landed(ctx)
	if err != nil {
		return Outcome{}, err
	}
	outcome := Outcome{Outcome: &commit.Outcome{Status: commit.AlreadyCommitted, Version: landed}}
	if landed == 0 {
		outcome, err = j.commit(ctx, options, resources)
		if err != nil {
			return Outcome{}, err
		}
	}
	if !options.DryRun {
		j.end(ctx, options)
	}
	return outcome, nil
}

func (j *Job) commit(ctx context.Context, options commit.Options, resources Resources) (Outcome, error) {
	if !options.DryRun {
		options.Edits = append(slices.Clip(options.Edits), j.guardAttempts())
	}
	run, worker, err := j.start(ctx, j.Opened, nil, options, resources)
	if err != nil {
		return Outcome{}, err
	}
	defer worker.Close()

	if err := run.requireWork(ctx, worker); err != nil {
		return Outcome{}, err
	}
	if err := j.checkOpen(ctx); err != nil {
		return Outcome{}, err
	}
	return worker.Commit(ctx)
}

// requireWork fails unless the stages before Index are done. It goes by the tasks that no other needs,
// since the commit runs alone and should read little.
func (r *Run) requireWork(ctx context.Context, worker Worker) error {
	tasks := neededByCommit(r.Tasks)
	missing := r.requireAll(ctx, withoutNeeded(tasks))
	if !errors.Is(missing, errs.ErrInvalid) {
		return missing
	}
	// A task may be missing because it met a conflict, which doing it again would not help.
	if conflict := worker.Check(ctx, r.Head); errors.Is(conflict, errs.ErrConflict) {
		return conflict
	}
	// The first that is missing is the one to name.
	if err := r.requireAll(ctx, tasks); err != nil {
		return err
	}
	return missing
}

// guardAttempts returns what stops an attempt at the commit of an aborted job. The marker waits for
// the first attempt, so that a job that fails before that can be aborted without a new version.
func (j *Job) guardAttempts() commit.Edit {
	marked := false
	return func(ctx context.Context, _ *table.Snapshot, _ map[string]*string) error {
		if err := j.checkOpen(ctx); err != nil || marked {
			return err
		}
		if err := j.writeMarker(ctx, committingMarker); err != nil {
			return err
		}
		marked = true
		return j.checkOpen(ctx)
	}
}

// Finish does all that is left of a job in this process. After a conflict it removes the job.
func (j *Job) Finish(ctx context.Context, options commit.Options, resources Resources) (Outcome, error) {
	outcome, err := j.workAndCommit(ctx, options, resources)
	if errors.Is(err, errs.ErrConflict) {
		j.AbortOrWarn(ctx, options)
	}
	return outcome, err
}

func (j *Job) workAndCommit(ctx context.Context, options commit.Options, resources Resources) (Outcome, error) {
	// The commit does the stages Index and Join, on the latest version and on all threads.
	tasks := neededByCommit(j.Tasks)
	ran, err := j.Work(ctx, tasks, options, resources)
	if err != nil {
		return j.unlessLanded(ctx, options, err)
	}
	outcome, err := j.Commit(ctx, options, resources)
	if err != nil {
		return j.unlessLanded(ctx, options, err)
	}
	outcome.Resumed = len(tasks) - ran
	return outcome, nil
}

// unlessLanded returns a failure, unless another run of the same command has committed the job and so caused it.
func (j *Job) unlessLanded(ctx context.Context, options commit.Options, failure error) (Outcome, error) {
	if errors.Is(failure, errs.ErrOutcomeUnknown) {
		return Outcome{}, failure
	}
	landed, err := j.Landed(ctx)
	if err != nil || landed == 0 {
		return Outcome{}, failure
	}
	return j.Commit(ctx, options, Resources{})
}
