package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

const (
	planFile     = "plan.json"
	maxFileBytes = 1 << 30
)

// Job is a plan and its table.
type Job struct {
	*Plan
	// Kind is nil for a job whose plan cannot be read, which can only be aborted.
	Kind  Kind
	Table *table.Table
	// Opened was the latest version when this process planned or opened the job.
	Opened *table.Snapshot
	// results has, by name, each *storedResult that has been written or read.
	results sync.Map
	// keptBytes is the size of their long texts, with those that were not kept.
	keptBytes atomic.Int64
}

// NewJob takes a plan for a table.
func NewJob(kind Kind, latest *table.Snapshot) *Job {
	return &Job{Plan: kind.Base(), Kind: kind, Table: latest.Table, Opened: latest}
}

func jobsDir(t *table.Table) string { return t.Path(table.OwnDir, table.JobsDir) }

// Path returns a location in the job's folder.
func (j *Job) Path(parts ...string) string {
	return store.Join(jobsDir(j.Table), append([]string{j.ID.String()}, parts...)...)
}

// Save stores the plan. Only then do other processes see the job.
func (j *Job) Save(ctx context.Context) error {
	encoded, err := json.Marshal(j.Kind)
	if err != nil {
		return err
	}
	return store.WriteAll(ctx, j.Table.Store, j.Path(planFile), store.Exclusive, encoded)
}

// ErrNoJob says that a job was never planned, or has been committed or aborted.
var ErrNoJob = errors.New("no such job")

// Open reads a job's plan. If that fails, it still returns a job that can be aborted.
func (kinds Kinds) Open(ctx context.Context, latest *table.Snapshot, id uuid.UUID) (*Job, error) {
	unread := &Job{Plan: &Plan{ID: id}, Table: latest.Table, Opened: latest}
	location := unread.Path(planFile)
	stored, err := store.ReadAll(ctx, latest.Store, location, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return unread, errs.Invalid("%w: %s has no unfinished job %s", ErrNoJob, latest.Root, id)
	}
	if err != nil {
		return unread, err
	}
	kind, err := kinds.Decode(stored)
	if err != nil {
		return unread, errs.At(err, "%s", location)
	}
	if kind.Base().ID != id {
		return unread, errs.Corrupt("%s: it is not the plan of job %s", location, id)
	}
	return NewJob(kind, latest), nil
}

// HasNoUsablePlan takes an error of Open. It is true of a job that is being planned or removed, whose plan is
// damaged, or that a newer version planned. A plan that storage failed to give may be any.
func HasNoUsablePlan(err error) bool {
	return errors.Is(err, ErrNoJob) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, errs.ErrUnsupported)
}

// List returns the ids of a table's unfinished jobs.
func List(ctx context.Context, t *table.Table) ([]uuid.UUID, error) {
	names, err := t.Store.List(ctx, jobsDir(t))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	slices.Sort(names)
	var ids []uuid.UUID
	for _, name := range names {
		id, err := uuid.Parse(name)
		if err != nil {
			continue
		}
		// Some stores go on listing a folder for a while after its last file is gone.
		exists, err := store.Exists(ctx, t.Store, store.Join(jobsDir(t), name, "."))
		if err != nil {
			return nil, err
		}
		if exists {
			ids = append(ids, id)
		}
	}
	return ids, nil
}

// Latest opens the table's newest version.
func (j *Job) Latest(ctx context.Context) (*table.Snapshot, error) {
	return j.Table.Reopen(ctx)
}

// Landed returns the version that has the job's transaction, or 0. Another job may have committed it.
func (j *Job) Landed(ctx context.Context) (uint64, error) {
	if j.Kind == nil {
		return commit.JobLanded(ctx, j.Table, j.ID)
	}
	return commit.Landed(ctx, j.Table, j.ReadVersion, j.TransactionID().String())
}

// OpenReadVersion returns the version that the job was planned on.
func (j *Job) OpenReadVersion(ctx context.Context) (*table.Snapshot, error) {
	read, err := j.Table.At(ctx, j.ReadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, j.CleanedUp(j.ReadVersion)
	}
	return read, err
}

// CleanedUp returns the conflict of a job that has lost a version which it was planned on.
func (j *Job) CleanedUp(version uint64) error {
	return errs.Conflict("version %d of %s, which job %s was planned on, has been cleaned up; "+
		"plan it again, with --pin to keep its version from cleanup", version, j.Table.Root, j.ID)
}

// ErrEnded is the conflict of a process whose job another has ended. It says nothing about the table.
var ErrEnded = errors.New("has been committed or aborted meanwhile")

// checkOpen fails for a job that has been committed or aborted meanwhile.
func (j *Job) checkOpen(ctx context.Context) error {
	// Removing the folder takes the plan before the rest, so one listing never shows the plan without its marker.
	names, err := j.Table.Store.List(ctx, j.Path())
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if slices.Contains(names, abortedMarker) || !slices.Contains(names, planFile) {
		return errs.Conflict("job %s %w", j.ID, ErrEnded)
	}
	return nil
}
