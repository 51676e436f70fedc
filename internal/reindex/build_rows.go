package reindex

import (
	"context"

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

// Stretch is the physical rows of a fragment from First up to End.
type Stretch struct {
	Fragment   *pb.DataFragment
	First, End int64
}

func wholeFragments(fragments []*pb.DataFragment) []Stretch {
	stretches := make([]Stretch, len(fragments))
	for i, fragment := range fragments {
		stretches[i] = Stretch{Fragment: fragment, End: int64(fragment.PhysicalRows)}
	}
	return stretches
}

// batcher pairs the values of a build with their entries.
type batcher struct {
	*writer
	task  *SegmentTask
	visit func(index.Batch) error

	// fragment is the one that the next row is in, at the offset next. The cursor and deleted have come that far.
	fragment *pb.DataFragment
	next     int64
	cursor   rowids.Cursor
	deleted  roaring.IntPeekable
	entries  []uint64
}

// read takes the values of some rows from the data files.
func (b *batcher) read(ctx context.Context, stretches []Stretch) error {
	const batchBytes = 512 << 10
	field := b.task.build.field
	scans := b.Head.NewScans(ctx, b.memory.Split(b.workers), batchBytes, len(stretches), func(i int) table.Span {
		s := stretches[i]
		columns := []*array.Type{field.Column}
		return table.Span{Fragment: s.Fragment, First: s.First, End: s.End, Columns: columns, Deletions: true}
	})
	return scans.Each(ctx, 1, func(_, i int, scan table.Scan) error {
		if err := b.seek(ctx, stretches[i], scan.Deleted); err != nil {
			return err
		}
		return scan.EachValues(ctx, field, b.add)
	})
}

// take is read for rows whose values the caller has.
func (b *batcher) take(ctx context.Context, rows Stretch, values *array.Array) error {
	if rows.Fragment == b.fragment && rows.First == b.next {
		return b.add(values)
	}
	deleted, err := b.Head.Deletions(ctx, rows.Fragment)
	if err != nil {
		return err
	}
	if err := b.seek(ctx, rows, deleted); err != nil {
		return err
	}
	return b.add(values)
}

// seek goes to the first of some rows. It takes the deleted rows of their fragment.
func (b *batcher) seek(ctx context.Context, rows Stretch, deleted *roaring.Bitmap) error {
	all, err := b.entriesOf(ctx, b.task, rows.Fragment)
	if err != nil {
		return err
	}
	b.fragment = rows.Fragment
	b.next = rows.First
	b.cursor = all.Cursor()
	b.cursor.Skip(uint64(rows.First))
	b.deleted = deleted.Iterator()
	b.deleted.AdvanceIfNeeded(uint32(rows.First))
	return nil
}

// add takes the values of the next rows.
func (b *batcher) add(values *array.Array) error {
	first, end := b.next, b.next+int64(values.Len)
	if uint64(end) > b.fragment.PhysicalRows {
		return errs.Corrupt("fragment %d has more values than its %d rows", b.fragment.Id, b.fragment.PhysicalRows)
	}
	b.entries = mem.Sized(b.entries, values.Len)
	b.cursor.Fill(b.entries)
	for b.deleted.HasNext() && int64(b.deleted.PeekNext()) < end {
		b.entries[int64(b.deleted.Next())-first] = index.Dead
	}
	b.next = end
	batch := index.Batch{Fragment: uint32(b.fragment.Id), First: uint32(first), Values: values, Entries: b.entries}
	return b.visit(batch)
}

// entriesOf returns what a segment stores for each physical row of a fragment.
func (c *Carry) entriesOf(ctx context.Context, task *SegmentTask, fragment *pb.DataFragment) (rowids.Sequence, error) {
	if !task.HoldsRowIDs() {
		first := sweep.Address(uint32(fragment.Id), 0)
		return rowids.Sequence{{First: first, Rows: uint32(fragment.PhysicalRows), Step: 1}}, nil
	}
	ids, err := c.Head.RowIDs(ctx, fragment)
	if err != nil {
		return nil, err
	}
	if ids.Len() != fragment.PhysicalRows {
		return nil, errs.Corrupt("fragment %d has %d row ids for %d rows",
			fragment.Id, ids.Len(), fragment.PhysicalRows)
	}
	return ids, nil
}
