// Package job does what the remap commands do, for Go callers: each function
// takes options and returns a report, whose JSON form is what --json prints.
//
// Tables and files are local paths or, in a program that imports package cloud, s3://,
// gs:// and az:// URLs. A function that fails leaves no output file, and leaves a
// table's rows and indexes as they were.
package job

import (
	"cmp"
	"context"
	"errors"
	"io"
	"os"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/sweep"
)

// The classes of error; test with errors.Is. An error in none is an I/O failure.
var (
	// ErrCorrupt means that stored data is damaged.
	ErrCorrupt = errs.ErrCorrupt
	// ErrInvalid means that an input is well formed but does not fit the job.
	ErrInvalid = errs.ErrInvalid
	// ErrUsage means that options are missing or contradict each other.
	ErrUsage = errs.ErrUsage
	// ErrUnsupported means that the job was refused before it changed anything.
	ErrUnsupported = errs.ErrUnsupported
	// ErrConflict means that another writer got in the way: run the job again.
	ErrConflict = errs.ErrConflict
	// ErrOutcomeUnknown means that a commit may have landed: running it again finds out.
	ErrOutcomeUnknown = errs.ErrOutcomeUnknown
)

// Runtime holds the options that every job takes. The zero value is ready.
type Runtime struct {
	// Threads is the most cores to use; zero means all.
	Threads int
	// Memory is a budget in bytes; zero means 1 GiB.
	Memory int64
	// Warn, if set, receives warnings.
	Warn func(message string)
	// Progress, if set, is told how far a stage of the job has come.
	Progress func(stage string, done, total int64)
	// Copying, if set, is told how many of a job's rows and bytes have been moved.
	Copying func(done, total Amount)
	// StorageOptions configure object storage, under the names that Lance gives them,
	// such as "endpoint" and "region". They come before the environment.
	StorageOptions map[string]string
	// Traffic, if set, counts the requests to object storage.
	Traffic *Traffic

	storage store.Store // nil sends each location where its scheme says
	// quota is that of a run of [Maintain], or nil.
	quota *store.Quota
	// blockRows lets tests cut the row map of a small table into parts.
	blockRows int
	// segmentCost lets them split its indexes.
	segmentCost int64
}

// Traffic counts what jobs ask of object storage. It may be read while they run.
type Traffic struct{ meter store.Meter }

// TrafficReport has the requests so far, repeated ones too, and the bytes of their bodies.
type TrafficReport struct {
	Requests     int64 `json:"requests"`
	BytesRead    int64 `json:"bytes_read"`
	BytesWritten int64 `json:"bytes_written"`
}

// Report returns the counts so far.
func (t *Traffic) Report() TrafficReport {
	return TrafficReport{t.meter.Requests.Load(), t.meter.Received.Load(), t.meter.Sent.Load()}
}

// Amount is some of a table's rows, and about the bytes that they take there.
type Amount struct{ Rows, Bytes int64 }

func (r Runtime) store() store.Store {
	if r.storage != nil {
		return r.storage
	}
	return store.NewRouter(r.StorageOptions, r.memory(), &cmp.Or(r.Traffic, new(Traffic)).meter)
}

func (r Runtime) memory() mem.Budget { return mem.Budget(cmp.Or(r.Memory, sweep.DefaultMemory)) }

// memoryBeside is what the buffers of object storage leave to work on some locations, if any is in a bucket.
func (r Runtime) memoryBeside(locations ...string) mem.Budget {
	left := r.memory()
	for _, location := range locations {
		left = min(left, store.MemoryBeside(location, r.memory()))
	}
	return left
}

func (r Runtime) warn(message string) {
	if r.Warn != nil {
		r.Warn(message)
	}
}

func (r Runtime) progress(stage string) func(done, total int64) {
	return func(done, total int64) {
		if r.Progress != nil {
			r.Progress(stage, done, total)
		}
	}
}

// resourcesFor returns what work on a table may use, beside the buffers of object storage.
func (r Runtime) resourcesFor(root, stage string) reindex.Resources {
	return reindex.Resources{Threads: r.Threads, Memory: r.memoryBeside(root), Progress: r.progress(stage)}
}

func (o CommitOptions) resources(stage string) reindex.Resources {
	return o.resourcesFor(o.Table, stage)
}

func (r Runtime) openTable(ctx context.Context, root string, version uint64) (*table.Snapshot, error) {
	if root == "" {
		return nil, errs.Usage("no table is given")
	}
	s, err := table.Open(ctx, r.store(), root, version)
	if err != nil {
		return nil, err
	}
	s.Memory = r.memoryBeside(root)
	return s, nil
}

// Input is a column of labels or addresses: Parquet, Arrow IPC, CSV or text,
// plain or compressed with gzip or zstd, or raw little-endian numbers.
type Input struct {
	// Path is a file, or "-" for Stream.
	Path   string
	Stream io.Reader
	// Format is needed only for raw numbers, "u16" or "u64", if Path does not end so.
	Format string
	// Column is a name, or a number from 1. The default is "label" or "_rowaddr".
	Column string
	// BlankLines is "null" or "skip". By default row counts must settle what an
	// empty line means.
	BlankLines string
}

func (in Input) open(r Runtime, kind numfile.Kind) (numfile.Input, error) {
	opened := numfile.Input{
		Store: r.store(), Kind: kind, Path: in.Path, Stdin: in.Stream, Format: in.Format, Column: in.Column,
		Blanks: numfile.Blanks(in.BlankLines), Notice: r.warn, Progress: r.progress("reading"),
	}
	return opened, opened.Check()
}

// Output is where a file goes.
type Output struct {
	// Path is a file, which appears whole or not at all, or "-" for Stream.
	Path   string
	Stream io.Writer
}

// write calls fill with the output, and publishes a file only if that succeeds.
func (out Output) write(ctx context.Context, r Runtime, fill func(io.Writer) error) error {
	if out.Path == "-" && out.Stream != nil {
		return fill(out.Stream)
	} else if out.Path == "" || out.Path == "-" {
		return errs.Usage("no output is given")
	}
	// A pipe or a device such as /dev/null must not be replaced by a file.
	if info, err := os.Stat(out.Path); err == nil && info.Mode()&(os.ModeNamedPipe|os.ModeDevice) != 0 {
		device, err := os.OpenFile(out.Path, os.O_WRONLY, 0)
		if err != nil {
			return err
		}
		return errors.Join(fill(device), device.Close())
	}
	draft, err := r.store().Create(ctx, out.Path, store.Replace)
	if err != nil {
		return err
	}
	defer draft.Abort()
	if err := fill(draft); err != nil {
		return err
	}
	return draft.Commit()
}

// refuseToReplace stops an output from taking the place of something that the job reads.
func (out Output) refuseToReplace(inputs ...string) error {
	target, err := os.Stat(out.Path)
	for _, input := range inputs {
		if source, statErr := os.Stat(input); store.SameObject(input, out.Path) ||
			err == nil && statErr == nil && target.Mode().IsRegular() && os.SameFile(source, target) {
			return errs.Usage("the output %s would replace the input %s", out.Path, input)
		}
	}
	return nil
}
