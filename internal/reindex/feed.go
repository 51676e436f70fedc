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
	indexes []*fedIndex
	// Memory is what the builds leave the task.
	Memory mem.Budget
}

// fedIndex is the builds of one index. They run one after the other, in the same memory.
type fedIndex struct {
	field int32
	// listens is false if the builds do not fit beside the task, and wait for its end.
	listens bool
	// builds are those that have not ended.
	builds []*fedBuild
}

// fedBuild is a coroutine, since the code of index types asks for its rows, and a task hands them out.
type fedBuild struct {
	task *SegmentTask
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
	for _, tasks := range e.byHost[host] {
		least += tasks[0].build.least
	}
	return least
}

// FedBytes is about what those builds hold, of the memory of the task.
func (e *Extension) FedBytes(ctx context.Context, host string, r Resources) (bytes int64) {
	w := e.carry.newWriter(ctx, r, nil, 1)
	defer w.close()
	for _, tasks := range e.byHost[host] {
		bytes += w.holdingOf(piece{task: tasks[0], part: index.Whole}, tasks[0].build.least).Total()
	}
	return min(bytes, r.Memory.For(mem.FedEntries).Bytes())
}

// Feed returns one for the segments of a task that no earlier attempt has written. The caller closes it.
func (e *Extension) Feed(ctx context.Context, run *engine.Run, host string, r Resources) (*Feed, error) {
	unwritten, err := e.unwritten(ctx, run, host)
	if err != nil {
		return nil, err
	}
	f := &Feed{Memory: r.Memory}
	spare := r.Memory.For(mem.FedEntries) - e.LeastToFeed(host)
	for _, works := range unwritten {
		first := works[0].task.build
		fed := &fedIndex{field: first.field.Field.Field.Id, listens: spare >= 0}
		memory := r.Memory.For(mem.BuiltEntries)
		if fed.listens {
			memory = first.least + spare.Split(len(unwritten))
			f.Memory -= memory
		}
		for _, work := range works {
			b := &fedBuild{task: work.task, left: slices.Clone(work.task.build.stretches)}
			b.resume, b.stop = iter.Pull(func(wait func(struct{}) bool) {
				w := e.carry.newWriter(ctx, r, nil, 1)
				defer w.close()
				b.err = errs.At(b.write(ctx, run, w, work, memory, wait), "index %q", work.task.Index())
			})
			fed.builds = append(fed.builds, b)
		}
		f.indexes = append(f.indexes, fed)
	}
	return f, nil
}

// unwritten returns the segments that a host has yet to write, for each index that has any.
func (e *Extension) unwritten(ctx context.Context, run *engine.Run, host string) ([][]*segmentWork, error) {
	var byIndex [][]*segmentWork
	for _, tasks := range e.byHost[host] {
		var works []*segmentWork
		for _, task := range tasks {
			work, err := findWhole(ctx, run, e.carry, task)
			if err != nil {
				return nil, err
			}
			if work.written == nil {
				works = append(works, work)
			}
		}
		if len(works) > 0 {
			byIndex = append(byIndex, works)
		}
	}
	return byIndex, nil
}

// Offer takes a batch of some columns, which starts at an offset in a source, and returns once the builds are done
// with it. Goroutines may offer different columns at once.
func (f *Feed) Offer(source uint32, first int64, columns []*array.Array) error {
	for _, fed := range f.indexes {
		values := findValues(columns, fed.field)
		if !fed.listens || values == nil {
			continue
		}
		if err := fed.offer(source, first, values); err != nil {
			return err
		}
	}
	return nil
}

// offer hands rows to each build that lacks any of them. Those before it end first, and read what they still lack.
func (x *fedIndex) offer(source uint32, first int64, values *array.Array) error {
	isOffered := func(s Stretch) bool {
		return uint32(s.Fragment.Id) == source && max(s.First, first) < min(s.End, first+int64(values.Len))
	}
	for {
		at := slices.IndexFunc(x.builds, func(b *fedBuild) bool { return slices.ContainsFunc(b.left, isOffered) })
		if at < 0 {
			return nil
		}
		if err := x.finish(at); err != nil {
			return err
		}
		b := x.builds[0]
		b.values = values
		b.source = source
		b.first = first
		if _, waits := b.resume(); waits {
			return nil
		}
		x.builds = x.builds[1:]
		if b.err != nil {
			return b.err
		}
	}
}

// finish runs that many builds to their end.
func (x *fedIndex) finish(builds int) error {
	for range builds {
		b := x.builds[0]
		x.builds = x.builds[1:]
		b.values = nil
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
	for _, fed := range f.indexes {
		if err := fed.finish(len(fed.builds)); err != nil {
			return err
		}
	}
	return nil
}

// Close removes the segments that are not finished.
func (f *Feed) Close() {
	for _, fed := range f.indexes {
		for _, b := range fed.builds {
			b.stop()
		}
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

// takeOffer takes those of the offered rows that are left, of which there must be some.
// It first reads any that the task has passed over.
func (b *fedBuild) takeOffer(ctx context.Context, rows *batcher) error {
	at := slices.IndexFunc(b.left, func(s Stretch) bool { return uint32(s.Fragment.Id) == b.source })
	wanted := b.left[at]
	taken := Stretch{wanted.Fragment, max(wanted.First, b.first), min(wanted.End, b.first+int64(b.values.Len))}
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
