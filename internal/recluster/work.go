package recluster

import (
	"context"
	"fmt"
	"math"
	"path"
	"slices"
	"strings"
	"sync"
	"syscall"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/view"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// Stage is a kind of task. A task needs those of the stages before it.
type Stage int

// The stages, in order.
const (
	Label Stage = iota
	Scatter
	Write
	Index
)

func (s Stage) String() string { return [...]string{"label", "scatter", "write", "index"}[s] }

// Task is one piece of a job. For an index task, Group is a position in the plan's Indexes.
type Task struct {
	Stage       Stage
	Group, Part int
}

// Name is such as "write-0-12".
func (t Task) Name() string {
	if t.Stage == Label || t.Stage == Index {
		return fmt.Sprint(t.Stage, "-", t.Group)
	}
	return fmt.Sprint(t.Stage, "-", t.Group, "-", t.Part)
}

func (g Group) buckets() int { return (g.Destinations + g.PerTask - 1) / g.PerTask }

func (g Group) tasks(position int, stage Stage) (tasks []Task) {
	for part := range [...]int{1, g.Scatters, g.buckets(), 0}[stage] {
		tasks = append(tasks, Task{stage, position, part})
	}
	return tasks
}

// Tasks lists all of them, stage by stage.
func (p *Plan) Tasks() (tasks []Task) {
	for stage := range Index {
		for position, g := range p.Groups {
			tasks = append(tasks, g.tasks(position, stage)...)
		}
	}
	for i, index := range p.Indexes {
		if index.Effect == Rewritten || index.Effect == Rebuilt {
			tasks = append(tasks, Task{Stage: Index, Group: i})
		}
	}
	return tasks
}

// Done reports, for each task, whether it has a result whose files are there.
func (j *Job) Done(ctx context.Context, tasks []Task) ([]bool, error) {
	done := make([]bool, len(tasks))
	return done, parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) error {
		r, err := j.intactResult(ctx, tasks[i].Name())
		done[i] = r != nil
		return err
	})
}

// Resources are what a job may use.
type Resources struct {
	reindex.Resources
	// Labelling is told how many rows have their label.
	Labelling func(done, total int64)
	// Viewing is told how many rows the commit has scanned for a view.
	Viewing func(done, total int64)
	// Copying is told how many rows, and about how many bytes, have been read from the sources and written.
	Copying func(done, total Amount)
}

// Amount is some of a table.
type Amount struct{ Rows, Bytes int64 }

// worker runs tasks in one process.
type worker struct {
	*Job
	Resources
	read *table.Snapshot
	// views is set before any write task runs.
	views *view.Set
	// watch is set before any task runs.
	watch *watch

	mu     sync.Mutex
	groups map[int]*groupState
	// copied counts values, of which each row has one for each column.
	copied, toCopy float64
	total          Amount
}

// groupState is what the tasks of a group share.
type groupState struct {
	Group
	columns []*array.Type
	version lancefile.Version
	// move has a map, and translator is set, once the label task is done.
	move       *rewrite.Move
	translator *sweep.Translator
	// pieceMap takes the place of that map in the commit, if write tasks have cut destinations.
	pieceMap *rowmap.Reader
	// totals has the rows of each destination.
	totals []uint32
	// deletionsRead says that the sources of move have their deletions.
	deletionsRead bool
	// starts has the rows before each source, and last those of all.
	starts []int64
}

func (j *Job) newWorker(ctx context.Context, r Resources) (*worker, error) {
	read, err := j.readVersion(ctx)
	r.Threads = parallel.Threads(r.Threads)
	return &worker{Job: j, Resources: r, read: read, groups: map[int]*groupState{}}, err
}

func (w *worker) close() {
	for _, state := range w.groups {
		if state.move.Map != nil {
			_ = state.move.Map.Close()
		}
		if state.pieceMap != nil {
			_ = state.pieceMap.Close()
		}
	}
}

func (w *worker) needs(ctx context.Context, task Task) (*result, error) {
	r, err := w.intactResult(ctx, task.Name())
	if r == nil && err == nil {
		if err := w.checkOpen(ctx); err != nil {
			return nil, err
		}
		return nil, errs.Invalid("task %s of job %s is not done, or its files are gone; remap job work does it",
			task.Name(), w.ID)
	}
	return r, err
}

func mapIDOf(labelled *result) string {
	return strings.TrimSuffix(path.Base(labelled.Files[0].Path), ".lance")
}

func (w *worker) openMap(ctx context.Context, g int, state *groupState) error {
	labelled, err := w.needs(ctx, Task{Label, g, 0})
	if err != nil {
		return err
	} else if len(labelled.Files) != 1 {
		return errs.Corrupt("%s names no row map", w.resultPath(Task{Label, g, 0}.Name()))
	}
	move := state.move
	move.MapID = mapIDOf(labelled)
	move.Map, move.File, err = w.openRowMap(ctx, w.locate(labelled.Files[0]), state.Rows, state.Destinations)
	if err != nil {
		return err
	}
	if move.Map.Counts().Shape().Destinations != state.Destinations {
		return errs.Corrupt("%s does not fit the plan", move.File.Name())
	}
	state.totals = move.Map.Counts().Totals()
	state.translator, err = move.Translator(1)
	return err
}

// Work does those of the tasks that are not done, stage by stage, and returns how many that was.
func (j *Job) Work(ctx context.Context, tasks []Task, options commit.Options, r Resources) (ran int, err error) {
	var done []bool
	var latest *table.Snapshot
	if err := parallel.All(ctx,
		func() (err error) { done, err = j.Done(ctx, tasks); return err },
		func() (err error) { latest, err = j.latest(ctx); return err },
	); err != nil {
		return 0, err
	}
	w, err := j.newWorker(ctx, r)
	if err != nil {
		return 0, err
	}
	defer w.close()
	var stages [Index + 1][]Task
	for i, task := range tasks {
		if !done[i] {
			stages[task.Stage], ran = append(stages[task.Stage], task), ran+1
			w.expect(task)
		}
	}
	if options.DryRun || ran == 0 {
		return ran, nil
	}
	w.watch, err = j.newWatch(w.read, options)
	if err != nil {
		return 0, err
	}
	if err := w.watch.check(ctx, latest); err != nil {
		return 0, err
	}
	if len(stages[Write]) > 0 {
		w.views = view.NewSet(ctx, latest, w.read)
	}
	for stage := Label; err == nil && stage < Index; stage++ {
		err = w.runSideBySide(ctx, stages[stage])
	}
	if err == nil && len(stages[Index]) > 0 {
		err = w.runIndexTasks(ctx, stages[Index], options)
	}
	return ran, err
}

// share is what one task may use.
type share struct {
	threads int
	memory  mem.Budget
}

// runSideBySide runs as many tasks at once as cores and open files allow.
func (w *worker) runSideBySide(ctx context.Context, tasks []Task) error {
	const besides, perLane = 32, 4
	files := perLane
	for _, task := range tasks {
		if task.Stage == Write {
			files = max(files, w.Groups[task.Group].PerTask+perLane)
		}
	}
	limit := openFileLimit() - besides - len(w.Groups)
	threads := w.threadsWithinMemory()
	workers := max(min(threads, len(tasks), limit/files), 1)
	each := share{
		threads: max(min(threads/workers, (limit/workers-files)/perLane), 1),
		memory:  store.MemoryBeside(w.Table.Root, w.Memory).Split(workers),
	}
	return parallel.Do(ctx, workers, len(tasks), func(_, i int) error {
		if err := w.watch.beforeTask(ctx); err != nil {
			return err
		}
		task := tasks[i]
		state, err := w.group(ctx, task.Group, w.Groups[task.Group].needsOf(task.Stage))
		r := &result{}
		if err == nil {
			err = [...]func(context.Context, *groupState, Task, share, *result) error{w.label, w.scatter, w.write}[task.Stage](ctx, state, task, each, r)
		}
		if err != nil {
			w.remove(ctx, r.Files)
			return errs.At(err, "task %s", task.Name())
		}
		_, err = w.finish(ctx, task.Name(), r)
		return err
	})
}

// threadsWithinMemory leaves each thread room for several rows, since a batch has at least one.
func (w *worker) threadsWithinMemory() int {
	// Averages hide the large rows among small ones, so each thread is taken to meet some of a mebibyte.
	const rowsPerThread, assumedRowBytes = 16, 1 << 20
	threads := min(int64(w.Threads), max(w.Memory.Count(rowsPerThread*assumedRowBytes), 2))
	for _, g := range w.Groups {
		rowBytes := max(g.Bytes/max(g.Rows, 1), 1)
		threads = min(threads, w.Memory.Count(rowsPerThread*rowBytes))
	}
	return int(max(threads, 1))
}

func openFileLimit() int {
	var limit syscall.Rlimit
	if syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit) != nil {
		return 256
	}
	return int(min(limit.Cur, 1<<20))
}

func (w *worker) runIndexTasks(ctx context.Context, tasks []Task, options commit.Options) error {
	if err := w.watch.beforeTask(ctx); err != nil {
		return err
	}
	planned, _, err := w.assemble(ctx, options)
	if err != nil {
		return err
	}
	latest, err := w.latest(ctx)
	if err != nil {
		return err
	}
	var names []string
	for _, task := range tasks {
		names = append(names, w.Indexes[task.Group].Name)
	}
	options.Withdraw = slices.Concat(options.Withdraw, w.Spec.Withdraw)
	if _, _, err := w.carryIndexes(ctx, planned, latest, options, names); err != nil {
		_, err = w.explain(ctx, planned, latest, options, err)
		return err
	}
	for i := 0; err == nil && i < len(tasks); i++ {
		_, err = w.finish(ctx, tasks[i].Name(), &result{})
	}
	return err
}

// expect adds a task to the total of the progress. Rows that are spilled are copied twice, and count half each time.
func (w *worker) expect(task Task) {
	if task.Stage == Scatter || task.Stage == Write {
		g := w.Groups[task.Group]
		part := g.passWeight() / float64(len(g.tasks(0, task.Stage)))
		w.toCopy += part * float64(g.LiveRows)
		w.total.Rows, w.total.Bytes = int64(math.Round(w.toCopy)), w.total.Bytes+int64(part*float64(g.Bytes))
	}
}

func (g Group) passWeight() float64 { return 1 / float64(1+min(g.Scatters, 1)) }

func (w *worker) copiedRows(state *groupState, rows, columns int) {
	w.mu.Lock()
	defer w.mu.Unlock()
	w.copied += state.passWeight() * float64(rows*columns) / float64(len(state.columns))
	part := min(w.copied/max(w.toCopy, 1), 1)
	w.Copying(Amount{int64(part * float64(w.total.Rows)), int64(part * float64(w.total.Bytes))}, w.total)
}
