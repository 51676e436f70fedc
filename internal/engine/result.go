package engine

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"reflect"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Result is what a task leaves for later ones: a struct that embeds [Output], and is stored as JSON.
type Result interface{ output() *Output }

// Output is the files that a task wrote. A task whose files are gone is not done.
type Output struct {
	Files []File `json:"files"`
	// Scratch is read only by the tasks, before the index stage, that need this one.
	// Once those are done it may be removed.
	Scratch []File `json:"scratch,omitempty"`
}

func (o *Output) all() []File { return slices.Concat(o.Files, o.Scratch) }

func (o *Output) output() *Output { return o }

// File is one that a task wrote.
type File struct {
	// Path is relative to the table, or starts with a key of the plan's Folders. It has the job's mark.
	Path  string `json:"path"`
	Bytes int64  `json:"bytes"`
}

// storedResult is a file under done/. It is replaced only once the files that it names are gone.
type storedResult struct {
	Output
	// encoded is nil if there was no room to keep it.
	encoded []byte
}

// mostKeptBytes bounds the texts above shortBytes of the results that a process keeps. A task may need a result of
// each of an earlier stage, with a number for each of its own stage, which together grow with the square of the table.
var mostKeptBytes, shortBytes int64 = 4 << 20, 2 << 10

// Locate returns where a file lies.
func (j *Job) Locate(file File) string {
	folder, name, _ := strings.Cut(file.Path, "/")
	if outside, found := j.Folders[folder]; found {
		return store.Join(outside, name)
	}
	return j.Table.Path(file.Path)
}

// ResultPath returns the location of a result, for messages.
func (j *Job) ResultPath(name string) string { return j.Path("done", name+".json") }

// readResult returns nil for a result that has not been recorded.
func (j *Job) readResult(ctx context.Context, name string) (*storedResult, error) {
	if known, found := j.results.Load(name); found {
		return known.(*storedResult), nil
	}
	stored, err := j.fetchResult(ctx, name)
	if stored == nil || err != nil {
		return nil, err
	}
	j.remember(name, stored)
	return stored, nil
}

func (j *Job) remember(name string, stored *storedResult) {
	size := int64(len(stored.encoded))
	// A short one takes no more than its task does in the plan, and costs as much to read again as a long one.
	if size > shortBytes && j.keptBytes.Add(size) > mostKeptBytes {
		stored.encoded = nil
	}
	j.results.Store(name, stored)
}

// fetchResult is readResult from storage.
func (j *Job) fetchResult(ctx context.Context, name string) (*storedResult, error) {
	location := j.ResultPath(name)
	encoded, err := store.ReadAll(ctx, j.Table.Store, location, maxFileBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	stored := &storedResult{encoded: encoded}
	if err := Unmarshal(encoded, &stored.Output); err != nil {
		return nil, errs.At(err, "%s", location)
	}
	for _, file := range stored.all() {
		// The mark keeps a damaged result from having any other file used or removed.
		if store.CheckRelative(file.Path) != nil || !strings.Contains(file.Path, string(j.Mark())) {
			return nil, errs.Corrupt("%s names %q, which is not a file of this job", location, file.Path)
		}
	}
	return stored, nil
}

// readIntact also returns nil for a result whose files are gone, as they are if stock cleanup took them.
func (j *Job) readIntact(ctx context.Context, name string) (*storedResult, error) {
	_, remembered := j.results.Load(name)
	stored, err := j.readResult(ctx, name)
	if stored == nil || err != nil {
		return nil, err
	}
	intact, err := j.hasFiles(ctx, stored.Files)
	if err != nil {
		return nil, err
	}
	if intact {
		return stored, nil
	}
	j.results.Delete(name)
	if remembered {
		return j.readIntact(ctx, name) // another attempt may have replaced it
	}
	return nil, nil
}

// hasFiles reports whether files are there, each with its size.
func (j *Job) hasFiles(ctx context.Context, files []File) (bool, error) {
	err := parallel.Do(ctx, parallel.IOConcurrency, len(files), func(_, i int) error {
		return table.StoredFile{Path: j.Locate(files[i]), Size: uint64(files[i].Bytes)}.CheckSize(ctx, j.Table.Store)
	})
	if errors.Is(err, errs.ErrCorrupt) {
		return false, nil
	}
	return err == nil, err
}

// decodeResult reports whether the result is there. One that was not kept may have gone since.
func (j *Job) decodeResult(ctx context.Context, name string, stored *storedResult, into Result) (bool, error) {
	if stored.encoded == nil {
		var err error
		stored, err = j.fetchResult(ctx, name)
		if stored == nil || err != nil {
			j.results.Delete(name)
			return false, err
		}
	}
	// Decoding keeps the fields that the JSON leaves out.
	reflect.ValueOf(into).Elem().SetZero()
	return true, errs.At(Unmarshal(stored.encoded, into), "%s", j.ResultPath(name))
}

// decodeRequired is decodeResult for a result that must be there.
func (j *Job) decodeRequired(ctx context.Context, name string, stored *storedResult, into Result) error {
	found, err := j.decodeResult(ctx, name, stored, into)
	if found || err != nil {
		return err
	}
	return j.whyMissing(ctx, name)
}

// whyMissing returns the error for a result that should be there.
func (j *Job) whyMissing(ctx context.Context, name string) error {
	if err := j.checkOpen(ctx); err != nil {
		return err
	}
	return j.NotDone(name)
}

// Load reads a result, and reports whether it is there with all of its files. Besides its tasks,
// a kind may name any step so that one process does it for all.
func (j *Job) Load(ctx context.Context, name string, into Result) (bool, error) {
	stored, err := j.readIntact(ctx, name)
	if stored == nil || err != nil {
		return false, err
	}
	return j.decodeResult(ctx, name, stored, into)
}

// LoadEvenIfGone is Load without a look at the files.
func (j *Job) LoadEvenIfGone(ctx context.Context, name string, into Result) (bool, error) {
	stored, err := j.readResult(ctx, name)
	if stored == nil || err != nil {
		return false, err
	}
	return j.decodeResult(ctx, name, stored, into)
}

// Record stores the result of an attempt. If another attempt was first, it removes this one's
// files, and overwrites result with the one that counts.
func (j *Job) Record(ctx context.Context, name string, result Result) error {
	encoded, err := json.Marshal(result)
	if err != nil {
		return err
	}
	attempt := &storedResult{Output: *result.output(), encoded: encoded}
	winner, err := j.offer(ctx, name, attempt)
	if err != nil || winner == attempt {
		return err
	}
	return j.decodeRequired(ctx, name, winner, result)
}

// offer returns the result that counts.
func (j *Job) offer(ctx context.Context, name string, attempt *storedResult) (*storedResult, error) {
	// Until its result has been offered to storage, no other process knows of the attempt's files.
	remove := j.RemoveFiles
	for {
		err := j.checkOpen(ctx)
		if errors.Is(err, errs.ErrConflict) {
			remove(ctx, attempt.all())
		}
		if err != nil {
			return nil, err // else a commit may yet use the result, or the job's end removes the files
		}

		remove = j.removeOffered
		err = store.WriteAll(ctx, j.Table.Store, j.ResultPath(name), store.Exclusive, attempt.encoded)
		if err == nil {
			j.remember(name, attempt)
			return attempt, nil
		}
		if !errors.Is(err, fs.ErrExist) {
			return nil, err // the files stay, since the result may still have landed
		}

		j.results.Delete(name)
		winner, err := (&doneCheck{job: j}).result(ctx, name)
		if err != nil {
			return nil, err
		}
		if winner != nil {
			remove(ctx, filesOnlyIn(attempt.all(), winner.all()))
			return winner, nil
		}
		// The earlier result has lost its files, so it gives way.
		if err := store.Remove(ctx, j.Table.Store, j.ResultPath(name)); err != nil {
			return nil, err
		}
	}
}

// filesOnlyIn goes by paths, since two attempts may share a file whose name is fixed.
func filesOnlyIn(files, others []File) []File {
	shared := map[string]bool{}
	for _, file := range others {
		shared[file.Path] = true
	}
	return slices.DeleteFunc(slices.Clone(files), func(file File) bool { return shared[file.Path] })
}

// RemoveFiles deletes files that nothing needs.
func (j *Job) RemoveFiles(ctx context.Context, files []File) {
	for _, file := range files {
		_ = j.Table.Store.Delete(context.WithoutCancel(ctx), j.Locate(file)) // what stays is only litter
	}
}
