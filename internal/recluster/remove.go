package recluster

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
)

// Abort removes what the job wrote, and returns how many files and folders that was.
// It refuses a job that has been committed.
func (j *Job) Abort(ctx context.Context, options commit.Options) (int, error) {
	ids, err := List(ctx, j.Table)
	if err != nil {
		return 0, err
	}
	if slices.Contains(ids, j.ID) && !options.DryRun {
		if err := j.leave(ctx, abortedFile); err != nil {
			return 0, err
		}
	}
	latest, latestErr := j.latest(ctx)
	committing, err := store.Exists(ctx, j.Table.Store, j.path(committingFile))
	if err = cmp.Or(latestErr, err); err == nil && committing && !options.DryRun {
		_, _, err = options.Reserve(ctx, latest, 1)
	}
	if err != nil {
		return 0, err
	}
	used, err := j.usedNames(ctx)
	if err != nil {
		return 0, err
	} else if len(used) > 0 {
		return 0, fault.Unsupported("job %s has been committed, so its files are the table's; remap restore undoes a commit", j.ID)
	}
	defer options.Dismiss(ctx, j.Table, j.ID)
	return j.removeUnused(ctx, used, options.DryRun)
}

// usedNames returns the job's files and folders that any version since its plan names.
func (j *Job) usedNames(ctx context.Context) (map[string]bool, error) {
	versions, err := j.Table.Versions(ctx)
	used := map[string]bool{}
	note := func(name string) {
		if strings.Contains(name, j.mark()) {
			used[name] = true
		}
	}
	versions = slices.DeleteFunc(versions, func(version uint64) bool { return version <= j.ReadVersion })
	reading := table.ReadAhead(j.Table, len(versions), func(i int) (*table.Snapshot, error) { return j.Table.At(ctx, versions[i]) })
	defer reading.Close(func(*table.Snapshot) {})
	for i := range versions {
		s, err := reading.Take(i)
		if errors.Is(err, fs.ErrNotExist) {
			continue
		} else if err != nil {
			return nil, err
		}
		for _, fragment := range s.Manifest.Fragments {
			for _, file := range fragment.Files {
				note(file.Path)
			}
		}
		for _, entry := range s.Indices {
			note(table.UUIDText(entry.Uuid))
		}
		// The records of a job outlast its fragments.
		if i == len(versions)-1 {
			records, _, err := s.OwnRecords(ctx)
			if err != nil {
				return nil, err
			}
			for _, record := range records {
				note(record.GetStablePartition().GetMapId())
			}
		}
	}
	return used, err
}

// end gives up all that a committed job still has.
func (j *Job) end(ctx context.Context, options commit.Options) {
	cleaned := make(chan error)
	go func() { cleaned <- j.clean(context.WithoutCancel(ctx)) }()
	options.Dismiss(ctx, j.Table, j.ID)
	if err := <-cleaned; err != nil {
		options.Warn(fmt.Sprintf("the files of job %s were not all removed: %v", j.ID, err))
	}
}

// clean removes the attempts that did not count, and the job's folder.
func (j *Job) clean(ctx context.Context) error {
	used, err := j.usedNames(ctx)
	for g := 0; err == nil && g < len(j.Groups); g++ {
		var r *result
		if r, err = j.resultOf(ctx, Task{Label, g, 0}.Name()); r != nil && len(r.Files) > 0 {
			used[mapIDOf(r)] = true
		}
	}
	if err == nil {
		_, err = j.removeUnused(ctx, used, false)
	}
	return err
}

func (j *Job) removeUnused(ctx context.Context, used map[string]bool, dryRun bool) (removed int, err error) {
	s := j.Table.Store
	dirs := []string{j.Table.Path(table.DataDir), j.Table.Path(table.IndicesDir), j.Table.Path(table.RowMapsDir), j.Table.Path(table.OwnDir, table.OwnMapsDir), jobsDir(j.Table)}
	var count atomic.Int64
	err = parallel.Do(ctx, len(dirs), len(dirs), func(_, i int) error {
		names, err := s.List(ctx, dirs[i])
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		names = slices.DeleteFunc(names, func(name string) bool {
			return !strings.Contains(name, j.mark()) || used[name] || used[strings.TrimSuffix(name, ".lance")]
		})
		if count.Add(int64(len(names))); dryRun || dirs[i] == jobsDir(j.Table) {
			return nil
		}
		return parallel.Do(ctx, parallel.Waiting, len(names), func(_, k int) error {
			_ = s.Delete(ctx, store.Join(dirs[i], names[k])) // it is a file or a folder
			store.RemoveFolder(ctx, s, store.Join(dirs[i], names[k]))
			return nil
		})
	})
	if removed = int(count.Load()); dryRun || err != nil {
		return removed, err
	}
	// Once the plan is gone, no task records a result and no commit goes ahead.
	if err := s.Delete(ctx, j.path("plan.json")); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return removed, err
	}
	store.RemoveFolder(ctx, s, j.path())
	return removed, nil
}
