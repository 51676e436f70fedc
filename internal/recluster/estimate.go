package recluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
)

// estimator asks a worker, which never runs a task, for the shares and sizes that its tasks would have.
type estimator struct {
	*worker
	// observed says that views watch the write tasks.
	observed bool
	// rowBytes has, for each group, what a row of each column decodes to.
	rowBytes [][]int64
	states   []*groupState
}

// Estimate takes the version that was planned on. It reads metadata, and a few rows of each group.
func (p *Plan) Estimate(
	ctx context.Context, read *table.Snapshot, resources engine.Resources, observed bool,
) (mem.Estimate, error) {
	process := engine.Process{Read: read, Tasks: len(p.Tasks), StoredBytes: p.StoredBytes(), Memory: resources.Memory}
	resources = resources.ForWork(read.Root)
	extension, err := reindex.NewExtension(ctx, read, reindex.ChoicesIn(p.Indexes))
	if err != nil {
		return mem.Estimate{}, err
	}
	run := &engine.Run{Resources: resources}
	w := &worker{Plan: p, run: run, read: read, extension: extension, groups: map[int]*groupState{}}
	e := &estimator{worker: w, observed: observed}
	if err := e.measureGroups(ctx); err != nil {
		return mem.Estimate{}, err
	}
	demand, err := e.indexDemand(ctx)
	if err != nil {
		return mem.Estimate{}, err
	}
	covering, err := extension.Demand(ctx, reindex.Resources{Threads: run.Threads, Memory: run.Memory}, p.Indexes)
	if err != nil {
		return mem.Estimate{}, err
	}
	estimate := mem.Estimate{Shortage: cmp.Or(covering.Shortage, demand.Shortage)}
	for _, stage := range engine.Stages {
		tasks := engine.InStage(p.Tasks, stage)
		if len(tasks) == 0 {
			continue
		}
		holding, err := e.rowTasks(ctx, tasks)
		if err != nil {
			return mem.Estimate{}, err
		}
		// Segments are built before the labels, not beside them.
		if stage == engine.Label && covering.Holding.Total() > holding.Total() {
			holding = covering.Holding
		}
		if stage == engine.Index {
			holding.Add(demand.Holding, 1)
		}
		if stage == engine.Index || stage == engine.Join {
			holding[mem.NewFragments] = e.newFragmentBytes()
		}
		estimate.Stages = append(estimate.Stages, process.Stage(string(stage), holding))
	}
	estimate.Stages = append(estimate.Stages, process.Stage("commit", e.committing()))
	return estimate, nil
}

// measureGroups takes each group's first source to be like the others, as write tasks do.
func (e *estimator) measureGroups(ctx context.Context) error {
	e.states = make([]*groupState, len(e.Groups))
	e.rowBytes = make([][]int64, len(e.Groups))
	return parallel.Do(ctx, parallel.IOConcurrency, len(e.Groups), func(_, i int) error {
		state, err := e.group(ctx, i)
		if err != nil {
			return err
		}
		first := e.read.Fragment(state.Sources[0])
		reader, err := e.read.OpenFragment(ctx, first, state.columns...)
		if err != nil {
			return err
		}
		defer reader.Close()
		e.states[i] = state
		for c, column := range state.columns {
			bytes := decodedBytes(column, reader.ColumnBytes[c], first.PhysicalRows)
			sampled, err := sampledBytes(ctx, reader.Sources[c], column, int64(first.PhysicalRows))
			if err != nil {
				return err
			}
			e.rowBytes[i] = append(e.rowBytes[i], max(bytes, sampled))
		}
		return nil
	})
}

// decodedBytes guesses the size of one row, since files do not record it.
func decodedBytes(column *array.Type, stored int64, rows uint64) int64 {
	const nullBytes, usualCompression, leastValueBytes = 1, 3, 16
	fixed := int64(column.RowBytes()) + nullBytes
	if column.Kind == array.Fixed || column.Kind == array.FixedList {
		return fixed
	}
	return fixed + max(usualCompression*stored/int64(max(rows, 1)), leastValueBytes)
}

// sampledBytes measures a row among a column's first, since values that repeat can be far larger than their file.
func sampledBytes(ctx context.Context, source lancefile.Source, column *array.Type, rows int64) (int64, error) {
	if column.Kind == array.Fixed || column.Kind == array.FixedList || rows == 0 {
		return 0, nil
	}
	const mostRows, mostBytes = 1024, 256 << 10
	rows = min(rows, mostRows, int64(source.RowsWithin(0, mostBytes)))
	var bytes int64
	scanner := lancefile.NewScanner([]lancefile.Source{source}, []*array.Type{column}, 0, rows, mostBytes)
	err := scanner.Each(ctx, func() error {
		bytes += int64(scanner.Batch[0].Size())
		return nil
	})
	return bytes / max(rows, 1), err
}

func (e *estimator) indexDemand(ctx context.Context) (reindex.Demand, error) {
	if !slices.ContainsFunc(e.Tasks, func(task engine.Task) bool { return reindex.IsTask(task, e.Indexes) }) {
		return reindex.Demand{}, nil
	}
	planned, err := e.sketch(ctx, e.read, reindex.ChoicesIn(e.Indexes))
	if err != nil {
		return reindex.Demand{}, err
	}
	carry, err := planned.PlanCarry(ctx, e.read, e.Spec.Withdraw)
	if err != nil {
		return reindex.Demand{}, err
	}
	return carry.Demand(ctx, reindex.Resources{Threads: e.run.Threads, Memory: e.run.Memory}, e.Indexes)
}

// rowTasks returns what the tasks of a stage hold, if the largest of them run side by side.
func (e *estimator) rowTasks(ctx context.Context, tasks []engine.Task) (mem.Holding, error) {
	tasks = slices.DeleteFunc(tasks, e.isIndexTask)
	all := mem.Holding{}
	if len(tasks) == 0 {
		return all, nil
	}
	workers, each := e.shareOut(tasks)
	holdings := make([]mem.Holding, len(tasks))
	hostsAt := func(i int) bool { return e.extension.LeastToFeed(tasks[i].Name) > 0 }
	for i, task := range tasks {
		// The tasks of a group are alike, but for the segments that they build.
		hosts := hostsAt(i)
		if i > 0 && task.Group == tasks[i-1].Group && task.Op == tasks[i-1].Op && !hosts && !hostsAt(i-1) {
			holdings[i] = holdings[i-1]
			continue
		}
		own := each
		if hosts {
			own.memory = each.memory.Without(mem.FedEntries)
		}
		holding, err := e.task(ctx, task, own)
		if err != nil {
			return nil, err
		}
		if hosts {
			resources := reindex.Resources{Threads: each.threads, Memory: each.memory}
			holding["new index entries"] = e.extension.FedBytes(ctx, task.Name, resources)
		}
		if task.Op == opScatter || task.Op == opWrite {
			state := e.states[task.Group]
			files := 0
			if task.Op == opWrite {
				files = min(state.PerTask, state.Destinations)
			}
			holding[mem.Columns] = columnsBytes(len(state.columns), files)
		}
		holdings[i] = holding
	}
	slices.SortStableFunc(holdings, func(a, b mem.Holding) int { return cmp.Compare(b.Total(), a.Total()) })
	for _, holding := range holdings[:workers] {
		all.Add(holding, 1)
	}
	return all, nil
}

// columnsBytes is for the readers of a task, and the writers of its data files, however few its rows are.
func columnsBytes(columns, files int) int64 {
	const readBytes, writtenBytes = 6 << 10, 600
	return int64(columns) * (readBytes + writtenBytes*int64(files))
}

// MostColumnsBytes bounds what a table of that many columns adds to the tasks of one process, without any I/O.
func (p *Plan) MostColumnsBytes(columns int) (bytes int64) {
	for _, g := range p.Groups {
		bytes += columnsBytes(columns, g.Destinations)
	}
	return bytes
}

// newFragmentBytes is for the entries of all destinations, in the actions, the transaction and the manifest.
func (e *estimator) newFragmentBytes() (bytes int64) {
	const fragmentBytes, columnBytes = 3 << 10, 330
	for _, state := range e.states {
		bytes += int64(state.Destinations) * (fragmentBytes + columnBytes*int64(len(state.columns)))
	}
	return bytes
}

// committing is for checking the maps, and for giving rows their ids.
func (e *estimator) committing() mem.Holding {
	all := mem.Holding{mem.NewFragments: e.newFragmentBytes()}
	for _, state := range e.states {
		all.Add(mem.Holding{"row maps": openMapBytes(state.Group), "deletions": deletionBytes(state, state.Rows)}, 1)
		files := min(max(len(state.Sources), state.Destinations), parallel.IOConcurrency)
		all["footers"] = max(all["footers"], int64(files)*2*lancefile.DefaultTail)
		if e.read.StableRowIDs() {
			const use = "stable row ids"
			all[use] = max(all[use], rewrite.LineageBytes(state.LiveRows, state.Destinations, e.run.Resources))
		}
	}
	return all
}

// StoredBytes is the size of the sources, and of the index files that the job replaces.
func (p *Plan) StoredBytes() (bytes int64) {
	for _, g := range p.Groups {
		bytes += g.Bytes
	}
	for _, effect := range p.Indexes {
		bytes += effect.Bytes
	}
	return bytes
}
