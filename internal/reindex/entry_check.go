package reindex

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// entryCheck counts a new segment's entries against its coverage. Without it, a damaged index
// would be committed under a new name, claiming rows that it does not have.
type entryCheck struct {
	*Carry
	task *SegmentTask
	// passes are the fragments to check, as many at a time as can be counted in memory.
	passes [][]*pb.DataFragment
	memory mem.Budget
	// translation is called only if deleted rows have to be followed to their destinations.
	translation func() (*translation, error)
	// rule is nil if each row must be there once. Field is the column that it goes by.
	rule  index.Occurrences
	field *table.FieldColumn
	// written is nil, or counts the first pass while the segment is written.
	written *index.Tally
}

// newEntryCheck has no passes if the index goes by values that cannot be read as a column.
func (w *writer) newEntryCheck(ctx context.Context, task *SegmentTask) (*entryCheck, error) {
	const leastMemory = 4 << 20
	e := &entryCheck{Carry: w.Carry, task: task, translation: w.translation, memory: max(w.jobMemory(), leastMemory)}
	files := task.Inputs[0].files
	var err error
	e.rule, err = index.OccurrencesOf(ctx, files)
	if err != nil {
		return nil, err
	}
	if e.rule != nil {
		e.field, err = w.fieldOf(task)
		if files.Derived || errors.Is(err, errs.ErrUnsupported) {
			return e, nil
		}
		if err != nil {
			return nil, err
		}
	}
	e.planPasses()
	return e, nil
}

// countWhileWriting returns the tally of the first pass, or nil if a rewrite cannot fill it.
func (e *entryCheck) countWhileWriting() *index.Tally {
	if len(e.passes) > 0 && !e.task.HoldsRowIDs() && index.TalliesEntries(e.task.Inputs[0].files) {
		e.written = index.NewTally(e.passes[0])
	}
	return e.written
}

// checkEntries reads the addresses of a segment that has been written.
func (w *writer) checkEntries(ctx context.Context, task *SegmentTask, written *index.Output) error {
	check, err := w.newEntryCheck(ctx, task)
	if err != nil {
		return err
	}
	return check.run(ctx, w.newFiles(task, written))
}

func (e *entryCheck) planPasses() {
	ids := e.task.Covered
	if e.task.HoldsRowIDs() {
		// Moves do not change which ids there are, so those are looked up where they are now.
		ids = roaring.New()
		for _, input := range e.task.Inputs {
			ids.Or(input.covered)
		}
	}
	// All late deletions may lie in one pass, as far as its fragments have rows for them.
	allLateBytes := offsetBytes * e.countLateDeletions()
	var passBytes, passLateBytes int64
	for _, fragment := range e.fragments(ids) {
		bytes := e.bytesToCheck(fragment)
		lateBytes := mostOffsetsBytes(fragment.PhysicalRows)
		passBytes += bytes
		passLateBytes += lateBytes
		if len(e.passes) == 0 || !e.memory.Fits(passBytes+min(passLateBytes, allLateBytes)) {
			e.passes = append(e.passes, nil)
			passBytes = bytes
			passLateBytes = lateBytes
		}
		last := len(e.passes) - 1
		e.passes[last] = append(e.passes[last], fragment)
	}
}

// bytesToCheck is what a pass holds for a fragment, apart from late deletions.
func (e *entryCheck) bytesToCheck(fragment *pb.DataFragment) int64 {
	bytes := index.TallyBytes(fragment.PhysicalRows, !e.onceIsEnough())
	if e.task.HoldsRowIDs() {
		bytes += IDRunBytes * int64(fragment.PhysicalRows)
	}
	if e.rule != nil && fragment.DeletionFile != nil {
		bytes += deletionsBytes(fragment) // they wait until the column is read
	}
	return bytes
}

// run takes the new segment, and reads its addresses for each pass that is not counted yet.
func (e *entryCheck) run(ctx context.Context, made *index.Segment) error {
	for _, fragments := range e.passes {
		tally := e.written
		e.written = nil
		if tally == nil {
			var err error
			tally, err = e.count(ctx, made, fragments)
			if err != nil {
				return err
			}
		}
		if err := e.checkPass(ctx, tally, fragments); err != nil {
			return err
		}
	}
	return nil
}

func (e *entryCheck) count(
	ctx context.Context, made *index.Segment, fragments []*pb.DataFragment,
) (*index.Tally, error) {
	toAddresses := func(context.Context, []uint64) error { return nil }
	if e.task.HoldsRowIDs() {
		var err error
		toAddresses, err = rowIDTranslator(ctx, e.Head, roaring.BitmapOf(table.FragmentIDs(fragments)...))
		if err != nil {
			return nil, err
		}
	}
	tally := index.NewTally(fragments)
	return tally, index.Addresses(ctx, made, func(entries []uint64) error {
		if err := toAddresses(ctx, entries); err != nil {
			return err
		}
		tally.Add(entries)
		return nil
	})
}

// onceIsEnough reports whether a fragment needs no closer look if each of its rows is there once.
func (e *entryCheck) onceIsEnough() bool {
	return e.rule == nil || e.task.Inputs[0].files.Type.UsuallyOnce && e.field.Field.Kind != array.List
}

// checkPass works out late deletions only for counts that are wrong without them, which is rare.
func (e *entryCheck) checkPass(ctx context.Context, tally *index.Tally, fragments []*pb.DataFragment) error {
	failure := e.compare(ctx, tally, fragments, nil)
	if !errors.Is(failure, errs.ErrCorrupt) {
		return failure
	}
	late, err := e.lateDeletions(ctx, fragments)
	if err != nil {
		return err
	}
	if len(late) == 0 {
		return failure
	}
	return e.compare(ctx, tally, fragments, late)
}

// compare reads the column only of the fragments whose counts it has to explain. Late rows count as deleted.
func (e *entryCheck) compare(
	ctx context.Context, tally *index.Tally, fragments []*pb.DataFragment, late rowset.Union,
) error {
	withLate := func(id uint32, deleted *roaring.Bitmap) *roaring.Bitmap {
		if late[id] == nil {
			return deleted
		}
		return roaring.Or(deleted, late[id])
	}
	var unexplained []*pb.DataFragment
	deletions := map[uint32]*roaring.Bitmap{}
	err := e.Head.EachDeletions(ctx, fragments, func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		id := uint32(fragment.Id)
		err := tally.CheckOnce(id, withLate(id, deleted))
		if e.rule == nil || err == nil && e.onceIsEnough() {
			return e.damage(err)
		}
		if table.CheckReadable(fragment, e.field.Column) == nil {
			unexplained = append(unexplained, fragment)
			deletions[id] = deleted
		}
		return nil
	})
	if err != nil || len(unexplained) == 0 {
		return err
	}
	scans := e.Head.ScanFragments(ctx, e.memory, unexplained, e.field, false)
	return scans.Each(ctx, 1, func(_, i int, scan table.Scan) error {
		id := uint32(unexplained[i].Id)
		var mismatch error
		column := func(visit func(*array.Array) error) error {
			return scan.EachValues(ctx, e.field, func(values *array.Array) error {
				mismatch = visit(values)
				return mismatch
			})
		}
		err := tally.Check(id, withLate(id, deletions[id]), e.rule, column)
		if mismatch != nil {
			return e.damage(mismatch)
		}
		return err
	})
}

// damage blames the old segment for a count that is wrong, if there is one.
func (e *entryCheck) damage(mismatch error) error {
	if mismatch == nil {
		return nil
	}
	if e.task.build != nil {
		return errs.Corrupt("in the segment that was built from the rows, %s", mismatch.Error())
	}
	return errs.Corrupt("%s is damaged: in the segment made of it, %s; rebuild or drop the index",
		e.task.Inputs[0].files.Dir, mismatch.Error())
}

// newFiles describes a segment that a task has written.
func (c *Carry) newFiles(task *SegmentTask, output *index.Output) *index.Segment {
	return task.Inputs[len(task.Inputs)-1].files.Written(output)
}
