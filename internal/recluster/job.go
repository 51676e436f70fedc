package recluster

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"sync"

	"github.com/google/uuid"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// A job's folder is _remap/jobs/ID, and holds:
//
//	plan.json         the Plan
//	labels.lance      the user's own labels, as a row map of all sources
//	done/NAME.json    the result of a task; the first attempt to create it is the one that counts
//	spill/            the rows that scatter tasks wrote
//	state/            the state of views that write tasks computed
//	committing, aborted
//
// Data files, row maps and index segments are written to their final places, under names with the job's mark.

const maxJobFileBytes = 1 << 30

// Job is a stored plan.
type Job struct {
	*Plan
	Table *table.Table
	// Opened was the latest version when this process planned or opened the job.
	Opened *table.Snapshot

	// results has, by name, those that have been written or read. One is replaced only once its files are gone.
	results sync.Map
}

// NewJob takes a plan for a table.
func NewJob(plan *Plan, latest *table.Snapshot) *Job {
	return &Job{Plan: plan, Table: latest.Table, Opened: latest}
}

func jobsDir(t *table.Table) string { return t.Path(table.OwnDir, table.JobsDir) }

func (j *Job) path(parts ...string) string {
	return store.Join(jobsDir(j.Table), append([]string{j.ID.String()}, parts...)...)
}

// LabelsPath is where a job with the user's own labels needs them, before it is saved.
func (j *Job) LabelsPath() string { return j.path("labels.lance") }

// Save stores the plan.
func (j *Job) Save(ctx context.Context) error { return j.create(ctx, j.path("plan.json"), j.Plan) }

func (j *Job) create(ctx context.Context, path string, value any) error {
	encoded, err := json.Marshal(value)
	if err != nil {
		return err
	}
	return store.WriteAll(ctx, j.Table.Store, path, store.Exclusive, encoded)
}

// load reports whether the file is there.
func (j *Job) load(ctx context.Context, path string, value any) (bool, error) {
	data, err := store.ReadAll(ctx, j.Table.Store, path, maxJobFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return false, nil
	} else if err != nil {
		return false, err
	}
	if err := json.Unmarshal(data, value); err != nil {
		return false, errs.Corrupt("%s is damaged (%w); remap job abort removes the job", path, err)
	}
	return true, nil
}

// ErrNoJob says that a job was never planned, or has been committed or aborted.
var ErrNoJob = errors.New("no such job")

// Open reads a job's plan. If that is damaged, it still returns a job that can be aborted.
func Open(ctx context.Context, latest *table.Snapshot, id uuid.UUID) (*Job, error) {
	j, plan := NewJob(&Plan{ID: id}, latest), new(Plan)
	path := j.path("plan.json")
	if found, err := j.load(ctx, path, plan); err != nil {
		return j, err
	} else if !found {
		return j, errs.Invalid("%w: %s has no unfinished job %s", ErrNoJob, latest.Root, id)
	}
	if err := plan.check(id); err != nil {
		return j, errs.At(err, "%s", path)
	}
	j.Plan = plan
	return j, nil
}

func (p *Plan) check(id uuid.UUID) error {
	if p.Format > PlanFormat {
		return errs.Unsupported("it has format %d, which a newer version of remap wrote", p.Format)
	}
	_, orderErr := hex.DecodeString(p.Order)
	movesRows := p.Spec.Check() == nil && orderErr == nil && len(p.Groups) > 0
	sound := p.Format >= 1 && p.ID == id && p.ReadVersion > 0 && (p.OnlyIndexes() || movesRows)
	for _, g := range p.Groups {
		sound = sound && len(g.Sources) > 0 && g.Destinations > 0 && g.Destinations <= counts.MaxDestinations && g.PerTask > 0 &&
			g.PerTask <= g.Destinations+perSpill && g.Scatters >= 0 && int64(g.Scatters) <= min(max(g.Rows, 1), 1<<24)
	}
	if !sound {
		return errs.Corrupt("it is not the plan of job %s", id)
	}
	return nil
}

// List returns the ids of a table's unfinished jobs.
func List(ctx context.Context, t *table.Table) (ids []uuid.UUID, err error) {
	names, err := t.Store.List(ctx, jobsDir(t))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	slices.Sort(names)
	for _, name := range names {
		id, parseErr := uuid.Parse(name)
		if parseErr != nil {
			continue
		}
		// Some stores go on listing a folder for a while after its last file is gone.
		if there, err := store.Exists(ctx, t.Store, store.Join(jobsDir(t), name, ".")); err != nil {
			return nil, err
		} else if there {
			ids = append(ids, id)
		}
	}
	return ids, err
}

// readVersion returns the version that the job was planned on.
func (j *Job) readVersion(ctx context.Context) (*table.Snapshot, error) {
	read, err := j.Table.At(ctx, j.ReadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		err = errs.Conflict("version %d of %s, which job %s was planned on, has been cleaned up", j.ReadVersion, j.Table.Root, j.ID)
	}
	return read, err
}

// checkOpen fails for a job that has been committed or aborted meanwhile.
func (j *Job) checkOpen(ctx context.Context) error {
	// Removing the folder takes the plan before the rest, so one listing never shows the plan without its marker.
	names, err := j.Table.Store.List(ctx, j.path())
	if errors.Is(err, fs.ErrNotExist) || err == nil && (slices.Contains(names, abortedFile) || !slices.Contains(names, "plan.json")) {
		return errs.Conflict("job %s has been committed or aborted meanwhile", j.ID)
	}
	return err
}
