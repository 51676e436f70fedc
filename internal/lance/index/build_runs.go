package index

import (
	"context"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
)

// collector gathers the entries of a new segment in memory.
type collector interface {
	// add takes the rows that are not Dead.
	add(ctx context.Context, batch Batch) error
	// bytes is the most that the collector will hold if it is now written.
	bytes() int64
	// write makes a whole segment of what was added, which may be nothing, and empties the collector.
	write(ctx context.Context, to *Output) error
}

// runsDir is where the runs lie, within the new segment's folder, so that cleanup finds those of a job that was killed.
const runsDir = "staging"

// MostMergedRuns bounds the memory of a merge, which holds a few pages of each input.
const MostMergedRuns = 8

// buildInRuns writes a segment of its own whenever the collector has filled the memory, and merges those runs.
func buildInRuns(ctx context.Context, job *BuildJob, c collector) error {
	r := &runs{job: job}
	defer r.removeAll(ctx)
	pending := false
	add := func(batch Batch) error {
		if err := c.add(ctx, batch); err != nil {
			return err
		}
		pending = c.bytes() < job.Memory.Bytes()
		if pending {
			return nil
		}
		return r.add(func(to *Output) error { return c.write(ctx, to) })
	}
	if err := job.Read(ctx, func(batch Batch) error { return inSteps(batch, job.Memory, add) }); err != nil {
		return err
	}
	if len(r.written) == 0 {
		return c.write(ctx, job.Output)
	}
	if pending {
		if err := r.add(func(to *Output) error { return c.write(ctx, to) }); err != nil {
			return err
		}
	}
	return r.mergeAll(ctx)
}

// inSteps cuts a batch that would take a collector far beyond its memory, as one of narrow values can.
func inSteps(batch Batch, memory mem.Budget, add func(Batch) error) error {
	const stepsInMemory, bytesPerEntry, fewestEntries = 8, 48, 1 << 10
	most := max(int(memory.Split(stepsInMemory).Count(bytesPerEntry)), fewestEntries)
	if batch.items() <= most {
		return add(batch)
	}
	rows := max(batch.Values.Len*most/batch.items(), 1)
	step := Batch{Fragment: batch.Fragment, Values: array.New(batch.Values.Type)}
	for from := 0; from < batch.Values.Len; from += rows {
		to := min(from+rows, batch.Values.Len)
		step.First = batch.First + uint32(from)
		step.Values.Reset().AppendRange(batch.Values, from, to)
		step.Entries = batch.Entries[from:to]
		if err := add(step); err != nil {
			return err
		}
	}
	return nil
}

// items counts the items of lists, and otherwise the rows.
func (b Batch) items() int {
	if b.Values.Kind == array.List {
		return b.Values.Items[0].Len
	}
	return b.Values.Len
}

// runs are segments that each have some rows of a job.
type runs struct {
	job *BuildJob
	// written has those that are not merged yet, and started counts all.
	written []*Segment
	started int
}

func (r *runs) add(write func(to *Output) error) error {
	final := r.job.Output
	dir := store.Join(final.Dir, runsDir, strconv.Itoa(r.started))
	to := &Output{Store: final.Store, Dir: dir, Version: final.Version}
	r.started++
	if err := write(to); err != nil {
		return err
	}
	run := r.job.Model.Written(to)
	// Many builds may merge their runs at once, and none counts on open files for that.
	run.Store = store.Reopening(run.Store, dir)
	r.written = append(r.written, run)
	return nil
}

// mergeAll merges the oldest runs first, and no more of them than it must, so that few entries are written often.
func (r *runs) mergeAll(ctx context.Context) error {
	for at := 0; len(r.written) > MostMergedRuns; at++ {
		if at+1 >= len(r.written) {
			at = 0
		}
		count := min(MostMergedRuns, len(r.written)-MostMergedRuns+1, len(r.written)-at)
		group := slices.Clone(r.written[at : at+count])
		if err := r.add(func(to *Output) error { return r.merge(ctx, group, to) }); err != nil {
			return err
		}
		// The merged run takes the place of its inputs, so that the order of entries does not depend on the memory.
		last := len(r.written) - 1
		r.written = slices.Replace(r.written[:last], at, at+count, r.written[last])
		for _, run := range group {
			store.RemoveFolder(ctx, run.Store, run.Dir)
		}
	}
	return r.merge(ctx, r.written, r.job.Output)
}

func (r *runs) merge(ctx context.Context, group []*Segment, to *Output) error {
	job := &Job{Output: to, Memory: r.job.Memory, Batch: scanBytes / 8, Covered: r.job.Covered, sortedKeys: true}
	for _, run := range group {
		job.Inputs = append(job.Inputs, Input{run, func(context.Context, []uint64) error { return nil }})
	}
	return Rewrite(ctx, job)
}

func (r *runs) removeAll(ctx context.Context) {
	if r.started > 0 {
		store.RemoveFolder(context.WithoutCancel(ctx), r.job.Output.Store, store.Join(r.job.Output.Dir, runsDir))
	}
}
