package reindex

import (
	"context"
	"encoding/json"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/sweep"
)

// fingerprint sets the entries that a piece writes against its share of the rows.
//
// It leaves out the rows that were deleted in one version, on which all parts agree. Those that
// were deleted later are expected. Only a segment that was built since can lack them, and it is then read.
type fingerprint struct {
	*index.Fingerprint
	writer    *writer
	task      *SegmentTask
	deletedIn *table.Snapshot
	// deleted has those rows by fragment. It is empty for row ids, whose entries of such rows are dropped.
	deleted map[uint32]*roaring.Bitmap
	// rule is nil if each row is expected once.
	rule index.UsualCount
}

// rewritePart takes a job that cannot translate yet, and the version that all parts agree on.
// It returns the part's note, and its balance if it could take one.
func (w *writer) rewritePart(
	ctx context.Context, p piece, job *index.Job, scratch *index.Output, read *table.Snapshot,
) (json.RawMessage, *uint64, error) {
	if err := w.addTranslation(ctx, job, p.task, read); err != nil {
		return nil, nil, err
	}
	f, err := w.newFingerprint(ctx, p.task, read)
	if err != nil {
		return nil, nil, err
	}
	tallies := index.TalliesEntries(p.task.Inputs[0].files)
	if f != nil && tallies {
		job.Tally = f.Tally()
	}
	note, err := index.RewritePart(ctx, job, p.part, scratch)
	if err != nil || f == nil {
		return note, nil, err
	}
	if !tallies {
		if err := f.addStored(ctx, scratch); err != nil {
			return nil, nil, err
		}
	}
	balance, err := f.balance(ctx, p.part)
	return note, &balance, err
}

// newFingerprint returns nil where none can be taken, and the segment's entries are then read.
func (w *writer) newFingerprint(
	ctx context.Context, task *SegmentTask, deletedIn *table.Snapshot,
) (*fingerprint, error) {
	f := &fingerprint{writer: w, task: task, deletedIn: deletedIn}
	if !w.expectsEachRowOnce(task) {
		files := task.Inputs[0].files
		err := w.checkColumnIn(task, f.fragments())
		if files.Derived || errors.Is(err, errs.ErrUnsupported) {
			return nil, nil
		}
		if err != nil {
			return nil, err
		}
		f.rule, err = index.UsualCountOf(ctx, files)
		if err != nil {
			return nil, err
		}
	}
	if !task.HoldsRowIDs() {
		fits, err := f.readDeletions(ctx)
		if err != nil || !fits {
			return nil, err
		}
	}
	f.Fingerprint = index.NewFingerprint(f.deleted)
	return f, nil
}

// fragments returns those whose rows the new segment must have. Moves do
// not change which row ids there are, so those are taken from where they are now.
func (f *fingerprint) fragments() *roaring.Bitmap {
	if f.task.HoldsRowIDs() {
		return f.task.Inputs[0].covered
	}
	return f.task.Covered
}

func (c *Carry) checkColumnIn(task *SegmentTask, fragments *roaring.Bitmap) error {
	field, err := c.fieldOf(task)
	if err != nil {
		return err
	}
	for _, fragment := range c.fragments(fragments) {
		if err := table.CheckReadable(fragment, field.Column); err != nil {
			return err
		}
	}
	return nil
}

// readDeletions reads none, and reports false, if they do not fit a worker's memory.
func (f *fingerprint) readDeletions(ctx context.Context) (bool, error) {
	var withDeletions []*pb.DataFragment
	memory := f.writer.memory.For(mem.FingerprintDeletions).Split(f.writer.workers)
	for _, fragment := range f.deletedIn.FragmentsIn(f.task.Covered) {
		if fragment.DeletionFile == nil {
			continue
		}
		if !memory.Take(deletionsBytes(fragment)) {
			return false, nil
		}
		withDeletions = append(withDeletions, fragment)
	}
	f.deleted = map[uint32]*roaring.Bitmap{}
	return true, f.deletedIn.EachDeletions(ctx, withDeletions, func(of *pb.DataFragment, rows *roaring.Bitmap) error {
		f.deleted[uint32(of.Id)] = rows
		return nil
	})
}

// addStored is for zones, whose rows pass through no translation.
func (f *fingerprint) addStored(ctx context.Context, written *index.Output) error {
	tally := f.Tally()
	return index.Addresses(ctx, f.writer.newFiles(f.task, written), func(addresses []uint64) error {
		tally.Add(addresses)
		return nil
	})
}

// balance follows the rewrite. The balances of all parts of a sound segment usually add up to 0.
func (f *fingerprint) balance(ctx context.Context, part index.Part) (uint64, error) {
	if f.rule == nil && !f.task.HoldsRowIDs() {
		return f.Balance(f.writer.fragments(f.task.Covered), part), nil
	}
	// Row ids and columns are read by whole fragments.
	all := f.fragments().ToArray()
	first, end := part.Range(int64(len(all)))
	if err := f.expectFragments(ctx, all[first:end]); err != nil {
		return 0, err
	}
	return f.Balance(nil, part), nil
}

func (f *fingerprint) expectFragments(ctx context.Context, fragments []uint32) error {
	if f.task.HoldsRowIDs() {
		rows := idRows{head: f.writer.Head, fragments: roaring.BitmapOf(fragments...), deletedIn: f.deletedIn}
		return rows.each(ctx, func(fragment uint32, ids rowids.Sequence, deleted *roaring.Bitmap) error {
			return f.expectRows(ctx, fragment, ids, deleted)
		})
	}
	for _, id := range fragments {
		rows := uint32(f.writer.fragment(id).PhysicalRows)
		addresses := rowids.Sequence{{First: sweep.Address(id, 0), Rows: rows, Step: 1}}
		if err := f.expectRows(ctx, id, addresses, f.deleted[id]); err != nil {
			return err
		}
	}
	return nil
}

// expectRows takes what a segment stores for each physical row of a fragment. Deleted may be nil.
func (f *fingerprint) expectRows(
	ctx context.Context, fragment uint32, entries rowids.Sequence, deleted *roaring.Bitmap,
) error {
	counts := func(offset uint32) bool { return deleted == nil || !deleted.Contains(offset) }
	if f.rule == nil {
		for offset, entry := range entries.All() {
			if counts(offset) {
				f.Expect(entry, 1)
			}
		}
		return nil
	}
	cursor := entries.Cursor()
	rows := entries.Len()
	offset := uint32(0)
	expectValues := func(values *array.Array) error {
		if uint64(offset)+uint64(values.Len) > rows {
			return errs.Corrupt("fragment %d has more values than its %d rows", fragment, rows)
		}
		for row := range values.Len {
			entry := cursor.Next()
			if counts(offset) {
				f.Expect(entry, f.rule(values, row))
			}
			offset++
		}
		return nil
	}
	visit := func(_ uint32, column index.Column) error { return column(expectValues) }
	return f.writer.readColumn(ctx, f.task, []uint32{fragment}, f.writer.jobMemory(), visit)
}

// expectsEachRowOnce reports whether a segment that has each row once needs no closer look.
func (c *Carry) expectsEachRowOnce(task *SegmentTask) bool {
	files := task.Inputs[0].files
	if index.HasEachRowOnce(files) {
		return true
	}
	field, err := c.fieldOf(task)
	return err == nil && files.Type.UsuallyOnce && field.Field.Kind != array.List
}

// choosesAmongRowIDs reports whether a task is more than one segment that loses its dead row ids. Which entries
// stay then depends on where each row is now, so it is neither cut into parts nor checked by a fingerprint.
func (t *SegmentTask) choosesAmongRowIDs() bool {
	byAddress := slices.ContainsFunc(t.Inputs, func(input *SegmentInput) bool { return input.rows != nil })
	return t.HoldsRowIDs() && (len(t.Inputs) > 1 || byAddress)
}

// deletionsBytes is about the memory of a fragment's deleted rows.
func deletionsBytes(fragment *pb.DataFragment) int64 {
	most := mostOffsetsBytes(fragment.PhysicalRows)
	if fragment.DeletionFile.NumDeletedRows == 0 {
		return most // old writers did not count them
	}
	return min(offsetBytes*int64(fragment.DeletionFile.NumDeletedRows), most)
}

// offsetBytes is the most that a Roaring bitmap takes for each offset.
const offsetBytes = 2

// mostOffsetsBytes is for a bitmap of any of a fragment's rows: a bit for each, but more in a container that is short.
func mostOffsetsBytes(rows uint64) int64 {
	const containerRows, containerBytes = 1 << 16, 8 << 10
	whole := int64(rows / containerRows)
	rest := int64(rows % containerRows)
	return whole*containerBytes + min(offsetBytes*rest, containerBytes)
}
