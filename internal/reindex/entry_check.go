package reindex

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/sweep"
)

// entryCheck counts a new segment's entries against its coverage. Without it, a damaged index
// would be committed under a new name, claiming rows that it does not have.
type entryCheck struct {
	*Carry
	task *SegmentTask
	// passes are the fragments to check, as many at a time as can be counted in memory.
	passes [][]*pb.DataFragment
	memory mem.Budget
	// late has, by destination, the rows that were deleted from the sources after those were read.
	late map[uint32]*roaring.Bitmap
	// rule is nil if each row must be there once. Field is the column that it goes by.
	rule  index.Occurrences
	field *table.FieldColumn
	// written is nil, or counts the first pass while the segment is written.
	written *index.Tally
}

// newEntryCheck has no passes if the index goes by values that cannot be read as a column.
func (w *writer) newEntryCheck(ctx context.Context, task *SegmentTask) (*entryCheck, error) {
	late, err := w.late()
	if err != nil {
		return nil, err
	}
	e := &entryCheck{Carry: w.Carry, task: task, late: late, memory: w.jobMemory()}
	files := task.Inputs[0].files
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
	var lookupBytes int64
	if e.task.HoldsRowIDs() {
		// Moves do not change which ids there are, so those are looked up where they are now.
		ids = roaring.New()
		lookupBytes = IDRunBytes
		for _, input := range e.task.Inputs {
			ids.Or(input.covered)
		}
	}
	const leastMemory = 4 << 20
	room := int64(0)
	for _, fragment := range e.fragments(ids) {
		bytes := index.TallyBytes(fragment.PhysicalRows, !e.onceIsEnough())
		bytes += lookupBytes * int64(fragment.PhysicalRows)
		if len(e.passes) == 0 || bytes > room {
			e.passes = append(e.passes, nil)
			room = max(e.memory.Bytes(), leastMemory)
		}
		last := len(e.passes) - 1
		e.passes[last] = append(e.passes[last], fragment)
		room -= bytes
	}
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
		if err := e.compare(ctx, tally, fragments); err != nil {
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

// compare reads the column only of the fragments whose counts it has to explain.
func (e *entryCheck) compare(ctx context.Context, tally *index.Tally, fragments []*pb.DataFragment) error {
	var unexplained []*pb.DataFragment
	deletions := map[uint32]*roaring.Bitmap{}
	err := e.Head.EachDeletions(ctx, fragments, func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		id := uint32(fragment.Id)
		if late := e.late[id]; late != nil {
			deleted = roaring.Or(deleted, late)
		}
		err := tally.CheckOnce(id, deleted)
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
		err := tally.Check(id, deletions[id], e.rule, column)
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

// lateDeletions returns, by destination, the rows that were deleted from the sources of moves after
// those were read. The commit will mark them as deleted, and a segment built since then lacks them.
func (c *Carry) lateDeletions(ctx context.Context, t *translation) (map[uint32]*roaring.Bitmap, error) {
	late := map[uint32]*roaring.Bitmap{}
	sources := roaring.And(sourcesOf(c.Moves), sourcesOf(t.records))
	translate := t.whole(sources)
	var addresses []uint64
	flush := func() error {
		if err := translate(ctx, addresses); err != nil {
			return err
		}
		for _, address := range addresses {
			if address == index.Dead {
				continue
			}
			id, offset := sweep.Split(address)
			if late[id] == nil {
				late[id] = roaring.New()
			}
			late[id].Add(offset)
		}
		addresses = addresses[:0]
		return nil
	}
	for _, move := range c.Moves {
		for _, source := range move.Sources {
			if !sources.Contains(uint32(source.Id)) {
				continue
			}
			deleted, err := c.deletionsIfChanged(ctx, source)
			if err != nil {
				return nil, err
			}
			for offset := range roaring.Values(deleted) {
				addresses = append(addresses, sweep.Address(uint32(source.Id), offset))
				if len(addresses) < t.batch {
					continue
				}
				if err := flush(); err != nil {
					return nil, err
				}
			}
		}
	}
	if len(addresses) == 0 {
		return late, nil
	}
	return late, flush()
}

// deletionsIfChanged returns all deleted rows of a source, or none if they are those that the move knows of.
func (c *Carry) deletionsIfChanged(ctx context.Context, source *pb.FragmentDigest) (*roaring.Bitmap, error) {
	deleted := roaring.New()
	fragment := c.Head.Fragment(uint32(source.Id))
	switch {
	case fragment == nil:
		deleted.AddRange(0, source.PhysicalRows)
	case fragment.DeletionFile.GetNumDeletedRows() != source.NumDeletedRows:
		return c.Head.Deletions(ctx, fragment)
	}
	return deleted, nil
}
