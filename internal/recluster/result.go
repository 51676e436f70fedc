package recluster

import (
	"context"
	"errors"
	"io/fs"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/view"
)

// result is what a task leaves.
type result struct {
	// Files are relative to the table, or start with the dataFolder of a base.
	Files []writtenFile `json:"files"`
	// Spill, Fragments and Segment are for the tasks that make them. A label that was cut has several Fragments, in order.
	Spill     *spillIndex         `json:"spill,omitempty"`
	Fragments []writtenFragment   `json:"fragments,omitempty"`
	Segment   *reindex.NewSegment `json:"segment,omitempty"`
	FirstID   uint32              `json:"first_id,omitempty"`
	// Totals are the rows of each destination, for the tasks that need no more of the row map.
	Totals []uint32 `json:"totals,omitempty"`
	// Views have the state of the destinations, and of sources that had none. Their files come last in Files.
	Views []view.Handoff `json:"views,omitempty"`
	// Crowded names, for each of Fragments, the columns whose dictionaries use more than half of their keys.
	Crowded []string `json:"crowded,omitempty"`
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
	if known, ok := j.results.Load(name); ok {
		return known.(*result), nil
	}
	r := new(result)
	found, err := j.load(ctx, j.resultPath(name), r)
	for _, file := range r.Files {
		// The mark keeps a damaged result from having any other file used or removed.
		if err == nil && (store.CheckRelative(file.Path) != nil || !strings.Contains(file.Path, j.mark())) {
			err = errs.Corrupt("%s names %q, which is not a file of this job", j.resultPath(name), file.Path)
		}
	}
	for _, handoff := range r.Views {
		if err == nil && !slices.Contains(r.Files, writtenFile{handoff.Path, handoff.Bytes}) {
			err = errs.Corrupt("%s names %q, which is not among its files", j.resultPath(name), handoff.Path)
		}
	}
	if !found || err != nil {
		return nil, err
	}
	j.results.Store(name, r)
	return r, nil
}

// intactResult is nil too for a result whose files are gone, as they are if stock cleanup took them.
func (j *Job) intactResult(ctx context.Context, name string) (*result, error) {
	_, known := j.results.Load(name)
	r, err := j.resultOf(ctx, name)
	if r == nil || err != nil {
		return nil, err
	}
	err = parallel.Do(ctx, parallel.IOConcurrency, len(r.Files), func(_, i int) error {
		return table.StoredFile{Path: j.locate(r.Files[i]), Size: uint64(r.Files[i].Bytes)}.CheckSize(ctx, j.Table.Store)
	})
	if !errors.Is(err, errs.ErrCorrupt) {
		return r, err
	}
	if j.results.Delete(name); known {
		return j.intactResult(ctx, name) // another attempt may have replaced it
	}
	return nil, nil
}

// finish records an attempt, and returns the result that counts. It removes the attempt's files if that is another.
func (j *Job) finish(ctx context.Context, name string, r *result) (*result, error) {
	// Until its result has been offered to storage, no other process knows of the attempt's files.
	remove := j.remove
	for {
		if err := j.checkOpen(ctx); errors.Is(err, errs.ErrConflict) {
			remove(ctx, r.Files)
			return nil, err
		} else if err != nil {
			return nil, err // a commit may yet use the result; the job's end removes the files otherwise
		}
		remove = j.removeOffered
		if err := j.create(ctx, j.resultPath(name), r); err == nil {
			j.results.Store(name, r)
			return r, nil
		} else if !errors.Is(err, fs.ErrExist) {
			return r, err // the result may still have landed
		}
		j.results.Delete(name)
		winner, err := j.intactResult(ctx, name)
		if winner != nil && err == nil && !slices.Equal(winner.Files, r.Files) {
			remove(ctx, r.Files)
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
		_ = j.Table.Store.Delete(context.WithoutCancel(ctx), j.locate(file)) // what stays is only litter
	}
}
