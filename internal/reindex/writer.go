package reindex

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"sync/atomic"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// writer is what the goroutines share that write the pieces of a carry.
type writer struct {
	*Carry
	workers int
	threads int
	// memory is that of all of them.
	memory mem.Budget
	quota  *store.Quota

	// translation is made when it is first needed, which for a join is seldom.
	translation func() (*translation, error)
	opened      *translation
	// idSets has what reads the row ids that stay, once for all pieces with the same fragments.
	idSets sync.Map
	// idBytes is the most that those would take.
	idBytes  int64
	idPasses idPasses
}

// newWriter returns one that the caller closes.
func (c *Carry) newWriter(ctx context.Context, r Resources, pieces []piece, workers int) *writer {
	w := &writer{Carry: c, workers: workers, threads: r.Threads, memory: r.Memory, idBytes: c.idSetsBytes(pieces)}
	w.quota = r.Quota
	w.idPasses = chooseIDPasses(w.memory, w.idBytes, workers)
	w.translation = sync.OnceValues(func() (_ *translation, err error) {
		records := table.Downstream(c.records, heldBy(pieces))
		w.opened, err = newPartTranslation(ctx, c.Head, records, r, workers, addressesOf(pieces))
		return w.opened, err
	})
	return w
}

func (w *writer) close() {
	if w.opened != nil {
		_ = w.opened.moves.Close() // they were only read
	}
}

func heldBy(pieces []piece) *roaring.Bitmap {
	held := roaring.New()
	for _, p := range pieces {
		for _, input := range p.task.Inputs {
			held.Or(input.held)
		}
	}
	return held
}

// addressesOf returns 0, which stands for all that moved, unless there are only parts.
func addressesOf(pieces []piece) int64 {
	var addresses int64
	for _, p := range pieces {
		if p.isWhole() {
			return 0
		}
		addresses += p.addresses()
	}
	return max(addresses, 1)
}

// filesMemory is what the code of index types may take in all goroutines together.
func (c *Carry) filesMemory(r Resources) mem.Budget {
	return r.Memory.For(mem.IndexFiles)
}

// eachPiece calls write side by side.
func (c *Carry) eachPiece(ctx context.Context, r Resources, pieces []piece, write func(*writer, piece) error) error {
	workers, err := c.workersFor(ctx, r, pieces)
	if err != nil {
		return err
	}
	w := c.newWriter(ctx, r, pieces, workers)
	defer w.close()

	var total int64
	for _, p := range pieces {
		total += p.bytes()
	}
	// The largest go first, so that the last to finish is a small one.
	pieces = slices.Clone(pieces)
	slices.SortStableFunc(pieces, func(a, b piece) int { return cmp.Compare(b.bytes(), a.bytes()) })
	var finished atomic.Int64
	r.Progress(0, total)
	return parallel.Do(ctx, workers, len(pieces), func(_, i int) error {
		if err := write(w, pieces[i]); err != nil {
			return errs.At(err, "index %q", pieces[i].task.Index())
		}
		r.Progress(finished.Add(pieces[i].bytes()), total)
		return nil
	})
}

// workersFor leaves each worker the memory that the most demanding piece needs, and the open files.
func (c *Carry) workersFor(ctx context.Context, r Resources, pieces []piece) (int, error) {
	threads := parallel.Threads(r.Threads)
	workers := min(threads, len(pieces))
	// A few pieces more than threads would leave some idle at the end. They all start at once where the
	// runtime keeps them to that many cores.
	if len(pieces) < 2*threads && threads >= parallel.Threads(0) {
		workers = len(pieces)
	}
	workers = min(workers, workersWithinOpenFiles(pieces))
	if workers <= 1 {
		return 1, nil
	}
	onePerTask := slices.CompactFunc(slices.Clone(pieces), func(a, b piece) bool { return a.task == b.task })
	least := make([]mem.Budget, len(onePerTask))
	err := parallel.Do(ctx, c.Head.SideBySide(), len(least), func(_, i int) (err error) {
		least[i], err = c.leastMemory(ctx, onePerTask[i].task, onePerTask[i].part.Of)
		return err
	})
	fitting := c.filesMemory(r).Count(slices.Max(least).Bytes())
	return int(max(min(int64(workers), fitting), 1)), err
}

// newJob returns one that cannot translate.
func (w *writer) newJob(task *SegmentTask, id uuid.UUID) (*index.Job, error) {
	version, err := w.Head.FileVersion()
	if err != nil {
		return nil, err
	}
	job := &index.Job{
		Output:  &index.Output{Store: w.Head.Store, Dir: w.Head.Path(table.IndicesDir, id.String()), Version: version},
		Memory:  w.jobMemory(),
		Covered: task.Covered.ToArray(),
		Read: func(ctx context.Context, ids []uint32, visit func(uint32, index.Column) error) error {
			return w.readColumn(ctx, task, ids, w.memory.Split(w.workers), visit)
		},
	}
	if task.build == nil {
		job.Output.Quota = w.quota
	}
	for _, input := range task.Inputs {
		job.Inputs = append(job.Inputs, index.Input{Segment: input.files})
	}
	return job, nil
}

func (w *writer) jobMemory() mem.Budget { return w.memory.For(mem.IndexFiles).Split(w.workers) }

// addTranslation lets a job translate. Row ids are dropped if their rows are deleted in the given version.
func (w *writer) addTranslation(
	ctx context.Context, job *index.Job, task *SegmentTask, deletedIn *table.Snapshot,
) error {
	if task.revival != nil {
		return task.revival.addTranslation(ctx, job)
	}
	t, err := w.translation()
	if err != nil {
		return err
	}
	job.Batch = t.batch
	for i, input := range task.Inputs {
		if input.HoldsRowIDs && w.idPasses.areNeeded() {
			job.Batch = w.idPasses.batch
		}
		if input.HoldsRowIDs {
			job.Inputs[i].Translate, err = w.rowIDFilter(ctx, input, deletedIn)
		} else {
			job.Inputs[i].Translate, err = t.of(input)
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// writeWhole writes and checks a segment. If that fails, it removes the folder.
func (w *writer) writeWhole(ctx context.Context, task *SegmentTask, id uuid.UUID) (NewSegment, error) {
	job, err := w.newJob(task, id)
	if err != nil {
		return NewSegment{}, err
	}
	write := w.rewriteAndCheck
	if task.build != nil {
		write = w.buildAndCheck
	}
	if err := write(ctx, task, job); err != nil {
		RemoveSegment(ctx, w.Head.Table, id)
		return NewSegment{}, err
	}
	return NewSegment{UUID: id, Files: job.Output.Files, Covered: job.Covered}, nil
}

func (w *writer) rewriteAndCheck(ctx context.Context, task *SegmentTask, job *index.Job) error {
	if err := w.addTranslation(ctx, job, task, w.Head); err != nil {
		return err
	}
	if task.HoldsRowIDs() && !task.choosesAmongRowIDs() {
		return w.filterAndCheck(ctx, task, job)
	}
	check, err := w.newEntryCheck(ctx, task)
	if err != nil {
		return err
	}
	job.Tally = check.countWhileWriting()
	if err := index.Rewrite(ctx, job); err != nil {
		return err
	}
	job.Tally = nil // the next pass needs its memory
	return check.run(ctx, w.newFiles(task, job.Output))
}

// filterAndCheck is for row ids. Counting those takes finding the row of each, which a fingerprint usually spares.
func (w *writer) filterAndCheck(ctx context.Context, task *SegmentTask, job *index.Job) error {
	f, err := w.newFingerprint(ctx, task, w.Head)
	if err != nil {
		return err
	}
	if f != nil {
		job.Tally = f.Tally()
	}
	if err := index.Rewrite(ctx, job); err != nil {
		return err
	}
	if f != nil {
		balance, err := f.balance(ctx, index.Whole)
		if err != nil || balance == 0 {
			return err
		}
	}
	return w.checkEntries(ctx, task, job.Output)
}
