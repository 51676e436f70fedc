package recluster

import (
	"context"
	"encoding/hex"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/internal/view"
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
		return false, fault.Corrupt("%s is damaged (%w); remap job abort removes the job", path, err)
	}
	return true, nil
}

// ErrNoJob says that a job was never planned, or has been committed or aborted.
var ErrNoJob = errors.New("no such job")

// Open reads a job's plan. If that is damaged, it still returns a job that can be aborted.
func Open(ctx context.Context, t *table.Table, id uuid.UUID) (*Job, error) {
	j, plan := &Job{Plan: &Plan{ID: id}, Table: t}, new(Plan)
	path := j.path("plan.json")
	if found, err := j.load(ctx, path, plan); err != nil {
		return j, err
	} else if !found {
		return j, fault.Invalid("%w: %s has no unfinished job %s", ErrNoJob, t.Root, id)
	}
	if err := plan.check(id); err != nil {
		return j, fault.At(err, "%s", path)
	}
	j.Plan = plan
	return j, nil
}

func (p *Plan) check(id uuid.UUID) error {
	if p.Format > PlanFormat {
		return fault.Unsupported("it has format %d, which a newer version of remap wrote", p.Format)
	}
	_, orderErr := hex.DecodeString(p.Order)
	sound := p.Format == PlanFormat && p.ID == id && p.ReadVersion > 0 && (p.OnlyIndexes() || p.Spec.Check() == nil && orderErr == nil && len(p.Groups) > 0)
	for _, g := range p.Groups {
		sound = sound && len(g.Sources) > 0 && g.Destinations > 0 && g.Destinations <= counts.MaxDestinations && g.PerTask > 0 &&
			g.PerTask <= g.Destinations+perSpill && g.Scatters >= 0 && int64(g.Scatters) <= min(max(g.Rows, 1), 1<<24)
	}
	if !sound {
		return fault.Corrupt("it is not the plan of job %s", id)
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

// Find returns an unfinished job with the same spec, or nil. It removes those
// that can no longer be committed, and says so.
func Find(ctx context.Context, latest *table.Snapshot, spec Spec, options commit.Options) (*Job, error) {
	ids, err := List(ctx, latest.Table)
	for _, id := range ids {
		j, err := Open(ctx, latest.Table, id)
		if err != nil || digest(j.Spec) != digest(spec) {
			continue // being planned or removed, or not ours to judge
		}
		why, err := j.outdated(ctx, latest)
		if err != nil || why == "" {
			return j, err
		}
		if options.DryRun {
			continue
		}
		options.Warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %s", id, why))
		if _, err := j.Abort(ctx, options); err != nil {
			return nil, err
		}
	}
	return nil, err
}

// outdated looks for what would surely make the commit fail.
func (j *Job) outdated(ctx context.Context, latest *table.Snapshot) (why string, err error) {
	if landed, err := j.Landed(ctx); landed != 0 || err != nil {
		return "", err
	}
	if aborted, err := store.Exists(ctx, j.Table.Store, j.path(abortedFile)); aborted || err != nil {
		return "it was aborted", err
	}
	read, err := latest.At(ctx, j.ReadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return fmt.Sprintf("version %d has been cleaned up", j.ReadVersion), nil
	} else if err != nil {
		return "", err
	}
	for _, g := range j.Groups {
		for _, id := range g.Sources {
			sameFile := func(a, b *pb.DataFile) bool { return a.Path == b.Path }
			if now := latest.Fragment(id); now == nil || !slices.EqualFunc(now.Files, read.Fragment(id).GetFiles(), sameFile) {
				return fmt.Sprintf("fragment %d has changed", id), nil
			}
		}
	}
	return "", nil
}

// result is what a task leaves.
type result struct {
	// Files are relative to the table.
	Files []writtenFile `json:"files"`
	// Spill, Fragments and Segment are for the tasks that make them.
	Spill     *spillIndex         `json:"spill,omitempty"`
	Fragments []writtenFragment   `json:"fragments,omitempty"`
	Segment   *rewrite.NewSegment `json:"segment,omitempty"`
	FirstID   uint32              `json:"first_id,omitempty"`
	// Totals are the rows of each destination, for the tasks that need no more of the row map.
	Totals []uint32 `json:"totals,omitempty"`
	// Views have the state of the destinations, and of sources that had none. Their files come last in Files.
	Views []view.Handoff `json:"views,omitempty"`
	// CheckSeconds is how long reading the files back took.
	CheckSeconds float64 `json:"check_seconds,omitempty"`
}

type writtenFile struct {
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

type writtenFragment struct {
	Label int   `json:"label"`
	Rows  int64 `json:"rows"`
}

func (j *Job) resultPath(name string) string { return j.path("done", name+".json") }

// resultOf returns nil for a task that is not done.
func (j *Job) resultOf(ctx context.Context, name string) (*result, error) {
	r := new(result)
	found, err := j.load(ctx, j.resultPath(name), r)
	for _, file := range r.Files {
		// The mark keeps a damaged result from having any other file used or removed.
		if err == nil && (store.CheckRelative(file.Path) != nil || !strings.Contains(file.Path, j.mark())) {
			err = fault.Corrupt("%s names %q, which is not a file of this job", j.resultPath(name), file.Path)
		}
	}
	for _, handoff := range r.Views {
		if err == nil && !slices.Contains(r.Files, writtenFile{handoff.Path, handoff.Bytes}) {
			err = fault.Corrupt("%s names %q, which is not among its files", j.resultPath(name), handoff.Path)
		}
	}
	if !found || err != nil {
		return nil, err
	}
	return r, nil
}

// intactResult is nil too for a result whose files are gone, as they are if stock cleanup took them.
func (j *Job) intactResult(ctx context.Context, name string) (*result, error) {
	r, err := j.resultOf(ctx, name)
	if r == nil || err != nil {
		return nil, err
	}
	err = parallel.Do(ctx, parallel.Waiting, len(r.Files), func(_, i int) error {
		return table.StoredFile{Path: j.Table.Path(r.Files[i].Path), Size: uint64(r.Files[i].Bytes)}.CheckSize(ctx, j.Table.Store)
	})
	if errors.Is(err, fault.ErrCorrupt) {
		return nil, nil
	}
	return r, err
}

// finish records an attempt, and returns the result that counts. It removes the attempt's files if that is another.
func (j *Job) finish(ctx context.Context, name string, r *result) (*result, error) {
	for {
		if err := j.checkOpen(ctx); err != nil {
			j.remove(ctx, r.Files)
			return nil, err
		}
		if err := j.create(ctx, j.resultPath(name), r); !errors.Is(err, fs.ErrExist) {
			return r, err // after any other failure, the result may still have landed
		}
		winner, err := j.intactResult(ctx, name)
		if winner != nil && err == nil && !slices.Equal(winner.Files, r.Files) {
			j.remove(ctx, r.Files)
		}
		if winner != nil || err != nil {
			return winner, err
		}
		if err := j.Table.Store.Delete(ctx, j.resultPath(name)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return nil, err
		}
	}
}

func (j *Job) remove(ctx context.Context, files []writtenFile) {
	for _, file := range files {
		_ = j.Table.Store.Delete(context.WithoutCancel(ctx), j.Table.Path(file.Path)) // what stays is only litter
	}
}

// checkOpen fails for a job that has been committed or aborted meanwhile.
func (j *Job) checkOpen(ctx context.Context) error {
	// Removing the folder takes the plan before the rest, so one listing never shows the plan without its marker.
	names, err := j.Table.Store.List(ctx, j.path())
	if errors.Is(err, fs.ErrNotExist) || err == nil && (slices.Contains(names, abortedFile) || !slices.Contains(names, "plan.json")) {
		return fault.Conflict("job %s has been committed or aborted meanwhile", j.ID)
	}
	return err
}
