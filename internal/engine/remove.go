package engine

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/cleanup"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// errCommitted is why a job cannot be aborted.
var errCommitted = errors.New("has been committed")

// derivedVersion is that of a uuid that is made from content, which a job's never is.
const derivedVersion = 5

// Abort removes what the job wrote, and returns how many files and folders that was.
// It refuses a job that has been committed.
func (j *Job) Abort(ctx context.Context, options commit.Options) (int, error) {
	hasFolder, err := store.Exists(ctx, j.Table.Store, j.Path("."))
	if err != nil {
		return 0, err
	}
	if !hasFolder && j.ID.Version() == derivedVersion {
		// Its mark is that of a commit without a job, which no marker would stop.
		return 0, errs.Invalid("%w: %s is the id of a transaction", ErrNoJob, j.ID)
	}
	if hasFolder && !options.DryRun {
		if err := j.stopCommits(ctx, options); err != nil {
			return 0, err
		}
	}
	unused, anyUsed, err := j.unusedOutputs(ctx)
	if err != nil {
		return 0, errs.At(err, "nothing was deleted")
	}
	if anyUsed {
		return 0, errs.Unsupported("job %s %w, so its files are the table's; remap restore undoes a commit",
			j.ID, errCommitted)
	}
	removed := len(unused)
	if hasFolder {
		removed++
	}
	if options.DryRun {
		return removed, nil
	}
	defer options.ReleaseJobHolds(ctx, j.Table, j.ID)
	if err := j.removeOutputs(ctx, unused); err != nil {
		return 0, err
	}
	return removed, j.removeFolder(ctx)
}

// AbortOrWarn is for a caller that has a failure of its own to report.
func (j *Job) AbortOrWarn(ctx context.Context, options commit.Options) {
	if _, err := j.Abort(ctx, options); err != nil {
		options.Warn(fmt.Sprintf("job %s was not removed: %v", j.ID, err))
	}
}

// stopCommits makes sure that no commit of the job lands after it has returned.
func (j *Job) stopCommits(ctx context.Context, options commit.Options) error {
	if err := j.writeMarker(ctx, abortedMarker); err != nil {
		return err
	}
	committing, err := store.Exists(ctx, j.Table.Store, j.Path(committingMarker))
	if err != nil || !committing {
		return err
	}
	latest, err := j.Latest(ctx)
	if err != nil {
		return err
	}
	_, _, err = options.Reserve(ctx, latest, 1)
	return err
}

// EndIfLanded removes what is left of a job whose process was killed after its commit, and reports whether it did.
func (j *Job) EndIfLanded(ctx context.Context, options commit.Options) (bool, error) {
	landed, err := j.Landed(ctx)
	if err != nil || landed == 0 {
		return false, err
	}
	j.end(ctx, options)
	return true, nil
}

// end gives up all that a committed job still has: the attempts that did not count, and its folder.
func (j *Job) end(ctx context.Context, options commit.Options) {
	cleaned := make(chan error)
	go func() {
		ctx := context.WithoutCancel(ctx)
		err := j.removeUnusedOutputs(ctx)
		// The folder goes in any case: while it stays, the same command finds this job and plans no other.
		cleaned <- errors.Join(err, j.removeFolder(ctx))
	}()
	options.ReleaseJobHolds(ctx, j.Table, j.ID)
	if err := <-cleaned; err != nil {
		options.Warn(fmt.Sprintf("the files of job %s were not all removed: %v", j.ID, err))
	}
}

func (j *Job) removeUnusedOutputs(ctx context.Context) error {
	unused, _, err := j.unusedOutputs(ctx)
	if err != nil {
		return err
	}
	return j.removeOutputs(ctx, unused)
}

// output is a file or a folder of the job that a manifest could name.
type output struct {
	location string
	// name is what package cleanup knows it by.
	name string
}

func (j *Job) listOutputs(ctx context.Context) ([]output, error) {
	dirs := []string{
		table.DataDir, table.IndicesDir, table.RowMapsDir,
		path.Join(table.OwnDir, table.OwnMapsDir), path.Join(table.OwnDir, table.WaitingDir),
	}
	found := make([][]output, len(dirs))
	err := parallel.Do(ctx, len(dirs), len(dirs), func(_, i int) error {
		entries, err := j.Table.Store.List(ctx, j.Table.Path(dirs[i]))
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		for _, entry := range entries {
			if strings.Contains(entry, string(j.Mark())) {
				found[i] = append(found[i], output{j.Table.Path(dirs[i], entry), referenceName(dirs[i] + "/" + entry)})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	inBases, err := cleanup.InBases(ctx, j.Opened, j.ID)
	outputs := slices.Concat(found...)
	for _, item := range inBases {
		outputs = append(outputs, output{item.Path, item.Name()})
	}
	return outputs, err
}

// referenceName takes a path relative to the table, or that of a data file or a sidecar anywhere.
func referenceName(file string) string {
	if owner, isSidecar := table.DataFileOfSidecar(file); isSidecar {
		return table.SidecarFolder(owner)
	}
	parts := strings.Split(file, "/")
	switch {
	case len(parts) > 1 && (parts[0] == table.IndicesDir || parts[0] == table.RowMapsDir):
		return parts[1]
	case parts[0] == table.OwnDir:
		return strings.TrimSuffix(path.Base(file), path.Ext(file))
	}
	return path.Base(file)
}

// unusedOutputs returns those that no version names, and whether there are others.
func (j *Job) unusedOutputs(ctx context.Context) (unused []output, anyUsed bool, err error) {
	outputs, err := j.listOutputs(ctx)
	if err != nil {
		return nil, false, err
	}
	var names []string
	for _, o := range outputs {
		names = append(names, o.name)
	}
	used, err := cleanup.Referenced(ctx, j.Opened, j.ReadVersion, names)
	if err != nil {
		return nil, false, err
	}
	return slices.DeleteFunc(outputs, func(o output) bool { return used[o.name] }), len(used) > 0, nil
}

func (j *Job) removeOutputs(ctx context.Context, outputs []output) error {
	return parallel.Do(ctx, parallel.IOConcurrency, len(outputs), func(_, i int) error {
		// It is a file or a folder, and what stays is only litter.
		_ = j.Table.Store.Delete(ctx, outputs[i].location)
		store.RemoveFolder(ctx, j.Table.Store, outputs[i].location)
		return nil
	})
}

func (j *Job) removeFolder(ctx context.Context) error {
	// Once the plan is gone, no task records a result and no commit goes ahead.
	if err := store.Remove(ctx, j.Table.Store, j.Path(planFile)); err != nil {
		return err
	}
	store.RemoveFolder(ctx, j.Table.Store, j.Path())
	return nil
}

// removeOffered removes the files of a lost attempt whose result was offered to storage. A store that tries twice
// reports its own first write as another's, and a commit may have used that result since.
func (j *Job) removeOffered(ctx context.Context, files []File) {
	if len(files) == 0 {
		return
	}
	var names []string
	for _, file := range files {
		names = append(names, referenceName(file.Path))
	}
	used, err := cleanup.Referenced(ctx, j.Opened, j.ReadVersion, names)
	if err != nil || len(used) > 0 {
		return // what stays is only litter
	}
	j.RemoveFiles(ctx, files)
}
