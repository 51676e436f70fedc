package reindex

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// newFingerprint returns nil where a part cannot take one, and the join then reads the segment's entries.
//
// It leaves out the rows that were deleted in the version read, on which all parts agree. Those that
// were deleted later are expected. Only a segment that was built since can lack them, and it is then read.
func (w *writer) newFingerprint(
	ctx context.Context, task *SegmentTask, read *table.Snapshot,
) (*index.Fingerprint, error) {
	if !w.expectsEachRowOnce(task) {
		return nil, nil
	}
	var withDeletions []*pb.DataFragment
	memory := w.memory.For(mem.FingerprintDeletions).Split(w.workers)
	for _, fragment := range read.FragmentsIn(task.Covered) {
		if fragment.DeletionFile == nil {
			continue
		}
		if !memory.Take(deletionsBytes(fragment)) {
			return nil, nil
		}
		withDeletions = append(withDeletions, fragment)
	}
	deleted := map[uint32]*roaring.Bitmap{}
	err := read.EachDeletions(ctx, withDeletions, func(fragment *pb.DataFragment, rows *roaring.Bitmap) error {
		deleted[uint32(fragment.Id)] = rows
		return nil
	})
	if err != nil {
		return nil, err
	}
	return index.NewFingerprint(deleted), nil
}

// expectsEachRowOnce reports whether a segment that has each row once needs no closer look.
func (c *Carry) expectsEachRowOnce(task *SegmentTask) bool {
	files := task.Inputs[0].files
	if !index.TalliesEntries(files) {
		return false
	}
	if index.HasEachRowOnce(files) {
		return true
	}
	field, err := c.fieldOf(task)
	return err == nil && files.Type.UsuallyOnce && field.Field.Kind != array.List
}

// deletionsBytes is about the memory of a fragment's deleted rows: two bytes each, or a bit for every row.
func deletionsBytes(fragment *pb.DataFragment) int64 {
	asBits := int64(fragment.PhysicalRows / 8)
	if fragment.DeletionFile.NumDeletedRows == 0 {
		return asBits // old writers did not count them
	}
	return min(2*int64(fragment.DeletionFile.NumDeletedRows), asBits)
}
