package reindex

import (
	"context"
	"errors"
	"iter"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/mem"
)

// Feed builds the segments of one [Host] from the batches that the task offers. It reads the rows that are never
// offered itself, so the segments have the same entries whatever the task scans.
type Feed struct {
	builds []*fedBuild
	// Memory is what the builds leave the task.
	Memory mem.Budget
}

// fedBuild is a coroutine, since the code of index types asks for its rows, and a task hands them out.
type fedBuild struct {
	task *SegmentTask
	// listens is false if the build does not fit beside the task, and waits for its end.
	listens bool
	// resume runs the build until it wants the next offer, or has ended with err.
	resume func() (struct{}, bool)
	stop   func()
	err    error

	// values are those of the rows that are being offered, or nil once there will be no more.
	values *array.Array
	// source and first say where those rows start.
	source uint32
	first  int64
	// left has the rows that the build still lacks.
	left []Stretch
}

var errHostEnded = errors.New("the task that scans its rows has ended")

// LeastToFeed is the share of [mem.FedEntries] that the builds of a task need. It is 0 if the task hosts none.
func (e *Extension) LeastToFeed(host string) (least mem.Budget) {
	for _, task := range e.byHost[host] {
		least += task.build.least
	}
	return least
}

// FedBytes is about what those builds hold, of the memory of the task.
func (e *Extension) FedBytes(ctx context.Context, host string, r Resources) (bytes int64) {
	w := e.carry.newWriter(ctx, r, nil, 1)
	defer w.close()
	for _, task := range e.byHost[host] {
		bytes += w.holdingOf(piece{task: task, part: index.Whole}, task.build.least).Total()
	}
	return min(bytes, r.Memory.For(mem.FedEntries).Bytes())
}

// Feed returns one for the segments of a task that no earlier attempt has written. The caller closes it.
func (e *Extension) Feed(ctx context.Context, run *engine.Run, host string, r Resources) (*Feed, error) {
	var works []*segmentWork
	for _, task := range e.byHost[host] {
		work, err := findWhole(ctx, run, e.carry, task)
		if err != nil {
			return nil, err
		}
		if work.written == nil {
			works = append(works, work)
		}
	}
	f := &Feed{Memory: r.Memory}
	spare := r.Memory.For(mem.FedEntries) - e.LeastToFeed(host)
	for _, work := range works {
		b := &fedBuild{task: work.task, listens: spare >= 0, left: slices.Clone(work.task.build.stretches)}
		memory := r.Memory.For(mem.BuiltEntries)
		if b.listens {
			memory = work.task.build.least + spare.Split(len(works))
			f.Memory -= memory
		}
		b.resume, b.stop = iter.Pull(func(wait func(struct{}) bool) {
			w := e.carry.newWriter(ctx, r, nil, 1)
			defer w.close()
			b.err = errs.At(b.write(ctx, run, w, work, memory, wait), "index %q", work.task.Index())
		})
		f.builds = append(f.builds, b)
	}
	return f, nil
}

// Offer takes a batch of some columns, which starts at an offset in a source, and returns once the builds are done
// with it. Goroutines may offer different columns at once.
func (f *Feed) Offer(source uint32, first int64, columns []*array.Array) error {
	for _, b := range f.builds {
		if !b.listens || !b.task.Covered.Contains(source) {
			continue
		}
		values := findValues(columns, b.task.build.field.Field.Field.Id)
		if values == nil {
			continue
		}
		b.values = values
		b.source = source
		b.first = first
		b.resume()
		if b.err != nil {
			return b.err
		}
	}
	return nil
}

// findValues returns nil unless a field is one of the columns, or a member of their structs.
func findValues(columns []*array.Array, field int32) *array.Array {
	for _, column := range columns {
		if column.Field != nil && column.Field.Id == field {
			return column
		}
		if column.Kind != array.Struct {
			continue
		}
		if member := findValues(column.Items, field); member != nil {
			return member
		}
	}
	return nil
}

// Finish follows the last offer. It returns once all segments are written and recorded.
func (f *Feed) Finish() error {
	for _, b := range f.builds {
		b.values = nil
		b.resume()
		if b.err != nil {
			return b.err
		}
	}
	return nil
}

// Close removes the segments that are not finished.
func (f *Feed) Close() {
	for _, b := range f.builds {
		b.stop()
	}
}

// write starts with the first offer. Wait returns with the next, or false if the feed is closed.
func (b *fedBuild) write(
	ctx context.Context, run *engine.Run, w *writer, work *segmentWork, memory mem.Budget, wait func(struct{}) bool,
) error {
	id := run.Mark().NewID()
	job, err := w.newJob(b.task, id)
	if err != nil {
		return err
	}
	err = w.buildFrom(ctx, b.task, job, memory, func(ctx context.Context, rows *batcher) error {
		for b.values != nil {
			if err := b.takeOffer(ctx, rows); err != nil {
				return err
			}
			if len(b.left) == 0 {
				return nil
			}
			if !wait(struct{}{}) {
				return errHostEnded
			}
		}
		return rows.read(ctx, b.left)
	})
	if err != nil {
		RemoveSegment(ctx, w.Head.Table, id)
		return err
	}
	return work.record(ctx, run, NewSegment{UUID: id, Files: job.Output.Files, Covered: job.Covered})
}

// takeOffer takes those of the offered rows that are left, after reading any that the task has passed over.
func (b *fedBuild) takeOffer(ctx context.Context, rows *batcher) error {
	at := slices.IndexFunc(b.left, func(s Stretch) bool { return uint32(s.Fragment.Id) == b.source })
	if at < 0 {
		return nil
	}
	wanted := b.left[at]
	taken := Stretch{wanted.Fragment, max(wanted.First, b.first), min(wanted.End, b.first+int64(b.values.Len))}
	if taken.First >= taken.End {
		return nil
	}
	passedOver := slices.Clone(b.left[:at])
	if wanted.First < taken.First {
		passedOver = append(passedOver, Stretch{wanted.Fragment, wanted.First, taken.First})
	}
	if len(passedOver) > 0 {
		if err := rows.read(ctx, passedOver); err != nil {
			return err
		}
	}
	b.left = b.left[at:]
	b.left[0].First = taken.End
	if taken.End == wanted.End {
		b.left = b.left[1:]
	}

	values := b.values
	if taken.End-taken.First < int64(values.Len) {
		values = values.Slice(int(taken.First-b.first), int(taken.End-b.first))
	}
	return rows.take(ctx, taken, values)
}
