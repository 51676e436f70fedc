package recluster

import (
	"context"
	"io"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// worker does a job's tasks, or its commit, in one process.
type worker struct {
	*Plan
	run *engine.Run
	// read is the version that the job was planned on.
	read      *table.Snapshot
	conflicts *conflicts
	// extension does not know which of its segments are written.
	extension *reindex.Extension
	progress  *progress
	// curve is that of the spec's CurveFile.
	curve lazy[*keyrange.Curve]
	// writes is set before any write task runs.
	writes WriteObserver

	mu     sync.Mutex
	groups map[int]*groupState
}

// Start implements [engine.Kind].
func (p *Plan) Start(ctx context.Context, run *engine.Run) (engine.Worker, error) {
	run.Options.Withdraw = slices.Concat(run.Options.Withdraw, p.Spec.Withdraw)
	extension, err := reindex.NewExtension(ctx, run.Read, reindex.ChoicesIn(p.Indexes))
	if err != nil {
		return nil, err
	}
	conflicts := newConflicts(p, run.Read, extension, run.Options.Withdraw)
	return &worker{
		Plan: p, run: run, read: run.Read, conflicts: conflicts, extension: extension, progress: newProgress(p, run),
		groups: map[int]*groupState{},
	}, nil
}

// Check implements [engine.Worker].
func (w *worker) Check(ctx context.Context, latest *table.Snapshot) error {
	return w.conflicts.check(ctx, latest)
}

// Close implements [engine.Worker].
func (w *worker) Close() {
	for _, state := range w.groups {
		state.close()
	}
}

// Do implements [engine.Worker].
func (w *worker) Do(ctx context.Context, tasks []engine.Task) error {
	var covers, ofRows, ofIndexes []engine.Task
	for _, task := range tasks {
		switch {
		case reindex.IsCoverTask(task, w.Indexes):
			covers = append(covers, task)
		case reindex.IsTask(task, w.Indexes):
			ofIndexes = append(ofIndexes, task)
		default:
			ofRows = append(ofRows, task)
		}
	}
	// These come first, since labels may go by their partitions.
	if len(covers) > 0 {
		if err := w.extension.Do(ctx, w.run, w.Indexes, covers); err != nil {
			return err
		}
	}
	if err := w.doRowTasks(ctx, ofRows); err != nil {
		return err
	}
	if len(ofIndexes) == 0 {
		return nil
	}
	change := func() (reindex.Change, error) { return w.changeForIndexes(ctx) }
	return reindex.Do(ctx, w.run, w.Indexes, ofIndexes, change)
}

func (w *worker) doRowTasks(ctx context.Context, tasks []engine.Task) error {
	if slices.ContainsFunc(tasks, func(task engine.Task) bool { return task.Op == opWrite }) {
		w.writes = w.Hooks.Observer.Writing(ctx, w.run.Head, w.read)
	}
	if len(tasks) > 0 && tasks[0].Stage != engine.Label {
		defer w.forgetPartitions()
	}
	workers, each := w.shareOut(tasks)
	return w.run.SideBySide(ctx, workers, tasks, func(task engine.Task) (engine.Result, error) {
		state, err := w.group(ctx, task.Group)
		if err != nil {
			return nil, err
		}
		switch task.Op {
		case opLabel:
			return w.label(ctx, state, task.Part, each)
		case opSample:
			return w.sample(ctx, state, task.Part, each)
		case opRowIDs:
			return &engine.Output{}, w.writeLineage(ctx, state.position, each)
		case opRemoveSpills:
			return &engine.Output{}, w.removeSpills(ctx, state, task.Part)
		case opJoinMap:
			return w.joinMap(ctx, state, task, each)
		case opCopyMapPart:
			return &engine.Output{}, w.run.LeaveToCommit(ctx, w.copyMapPart(ctx, state, task.Part))
		default:
			return w.moveRows(ctx, state, task, each)
		}
	})
}

// moveRows does a scatter or a write task, and builds the segments of the extension that it hosts.
func (w *worker) moveRows(ctx context.Context, state *groupState, task engine.Task, s share) (engine.Result, error) {
	feed, err := w.extension.Feed(ctx, w.run, task.Name, reindex.Resources{Threads: s.threads, Memory: s.memory})
	if err != nil {
		return nil, err
	}
	defer feed.Close()
	s.memory = feed.Memory
	var result engine.Result
	if task.Op == opScatter {
		result, err = w.scatter(ctx, state, task.Part, s, feed)
	} else {
		result, err = w.write(ctx, state, task.Part, s, feed)
	}
	if err != nil {
		return result, err
	}
	return result, feed.Finish()
}

// forgetPartitions frees what labelling by a vector index has loaded.
func (w *worker) forgetPartitions() {
	for _, state := range w.groups {
		state.partitions.latest = nil
	}
}

// share is what one task may use.
type share struct {
	threads int
	memory  mem.Budget
}

// The files that a process keeps open besides its tasks, and those of each lane of a task besides its destinations.
const otherFiles, filesPerLane = 32, 6

// shareOut runs as many tasks at once as cores, memory and open files allow.
func (w *worker) shareOut(tasks []engine.Task) (workers int, each share) {
	filesPerTask := filesPerLane
	var mapBytes, entryBytes int64
	for _, task := range tasks {
		g := w.Groups[task.Group]
		entryBytes = max(entryBytes, w.extension.LeastToFeed(task.Name).Bytes())
		if task.Op == opWrite {
			filesPerTask = max(filesPerTask, g.PerTask+filesPerLane)
		}
		if !w.sorts(g) && (task.Op == opLabel || task.Op == opScatter && w.samplesInParts(g)) {
			mapBytes = max(mapBytes, g.countsBytes())
		}
	}
	files := store.OpenFileLimit() - otherFiles
	if !w.reopensPermutations() {
		files -= len(w.Groups)
	}
	memory := w.run.Memory
	threads := w.threadsWithinMemory()
	fitting := min(memory.For(mem.MapCounts).Count(mapBytes), memory.For(mem.FedEntries).Count(entryBytes))
	workers = max(min(threads, len(tasks), files/filesPerTask, int(fitting)), 1)

	each.threads = max(min(threads/workers, (files/workers-filesPerTask)/filesPerLane), 1)
	each.memory = memory.Split(workers)
	// A job that was planned with more memory than this process has goes on above its budget.
	each.memory.Take(min(mapBytes, each.memory.For(mem.MapCounts).Bytes()))
	return workers, each
}

// countsBytes is the size of the counts that writing a group's map, or its largest part, holds.
func (g Group) countsBytes() int64 {
	shape := g.mapShape()
	if g.MapParts > 0 {
		blocks := (shape.Blocks() + g.MapParts - 1) / g.MapParts
		shape.Rows = uint64(blocks) * uint64(shape.BlockRows)
	}
	return shape.Bytes()
}

// threadsWithinMemory leaves each thread room for several rows, since a batch has at least one.
func (w *worker) threadsWithinMemory() int {
	// Averages hide the large rows among small ones, so each thread is taken to meet some of a mebibyte.
	const rowsPerThread, assumedRowBytes = 16, 1 << 20
	threads := min(int64(w.run.Threads), max(w.run.Memory.Count(rowsPerThread*assumedRowBytes), 2))
	for _, g := range w.Groups {
		rowBytes := max(g.Bytes/max(g.Rows, 1), 1)
		threads = min(threads, w.run.Memory.Count(rowsPerThread*rowBytes))
	}
	return int(max(threads, 1))
}

// writeFile creates a file of the job, if fill succeeds. Fill returns its size.
func (w *worker) writeFile(ctx context.Context, path string, fill func(io.Writer) (int64, error)) (engine.File, error) {
	draft, err := w.read.Store.Create(ctx, path, store.Exclusive)
	if err != nil {
		return engine.File{}, err
	}
	defer draft.Abort()
	size, err := fill(draft)
	if err != nil {
		return engine.File{}, err
	}
	return engine.File{Path: w.read.Relative(path), Bytes: size}, draft.Commit()
}

func (w *worker) newID() string { return w.Mark().NewID().String() }
