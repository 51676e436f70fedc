package recluster

import (
	"context"
	"encoding/json"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Observer watches the rows that a job writes, as views do to keep their state. It sees them
// while they are read back, and may leave a note in each write task for the commit.
type Observer interface {
	// Writing is called before a process runs write tasks.
	Writing(ctx context.Context, latest, read *table.Snapshot) WriteObserver
	// Committing may change the options of the commit. The job calls done after that.
	Committing(notes []Note, options *commit.Options) (done func(), err error)
}

// WriteObserver is shared by the write tasks of one process.
type WriteObserver interface {
	// StartTask returns nil if there is nothing to watch.
	StartTask(threads int, memory mem.Budget) TaskObserver
}

// TaskObserver watches one write task. Goroutines share it.
type TaskObserver interface {
	// Reads reports whether it needs a column.
	Reads(column *array.Type) bool
	// Fragment takes a new fragment. Scan goes through those of its columns that Reads asked for.
	Fragment(fragment *pb.DataFragment, scan func(visit func(columns []*array.Array, rows int) error) error) error
	// Finish takes the task's share of the sources. It asks newPath where to write files, relative to the
	// table. After an error, the note has those that may be there.
	Finish(ctx context.Context, sources []*pb.DataFragment, newPath func() string) (Note, error)
	Close()
}

// Note is what an observer passes from a write task to the commit.
type Note struct {
	Content json.RawMessage
	Files   []engine.File
	// Location is that of the task's result, for messages. The job sets it.
	Location string
}
