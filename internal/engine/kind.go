package engine

import (
	"context"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// Kind is the plan of one kind of job: a struct that embeds [Plan], and is stored as JSON.
type Kind interface {
	// Base returns the embedded Plan.
	Base() *Plan
	// Options returns what the user asked for. An unfinished job with the same is resumed.
	Options() any
	// Start readies one process for the job's tasks or its commit. It should read little,
	// since a process may do a single task.
	Start(ctx context.Context, run *Run) (Worker, error)
}

// Worker does a job's work in one process.
type Worker interface {
	// Check fails with a conflict that the commit would surely meet on a version. It is called
	// with ever later ones, and by one goroutine at a time.
	Check(ctx context.Context, latest *table.Snapshot) error
	// Do does some tasks of one stage, and records their results. All that they need is done.
	Do(ctx context.Context, tasks []Task) error
	// Commit does what is left of the stages Index and Join, and commits. All earlier ones are done.
	Commit(ctx context.Context) (Outcome, error)
	Close()
}

// Outcome is how a job ended.
type Outcome struct {
	*commit.Outcome
	// BytesWritten is the size of the new data files, and CheckSeconds the time that reading them back took.
	BytesWritten int64
	CheckSeconds float64
	// Resumed counts the tasks that an earlier run had done. Only [Job.Finish] sets it.
	Resumed int
}

// Kinds has, by the name of a kind, what decodes and checks its stored plans. Plans before
// format 3 have neither a kind nor a list of tasks, which the entry for "" must fill in.
type Kinds map[string]func(stored []byte) (Kind, error)

// Resources are what a process may use.
type Resources struct {
	Threads int
	Memory  mem.Budget
	// Progress returns what is told how far an activity, such as "choosing labels", has come.
	Progress func(activity string) func(done, total int64)
	// Quota, unless nil, bounds the data files and the segments that take the place of others.
	Quota *store.Quota
}
