package index

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// btreeBounds works out a lookup file from sorted values.
type btreeBounds struct {
	pageSize int
	// lookup has the file's four columns.
	lookup []*array.Array
	// The page that is open has this many values and nulls so far, and this last one.
	filled, nulls int
	last          *array.Array
}

func newBTreeBounds(b *btree) *btreeBounds {
	bounds := &btreeBounds{pageSize: b.pageSize, last: array.New(b.lookup.columns[1])}
	for _, t := range b.lookup.columns {
		bounds.lookup = append(bounds.lookup, array.New(t))
	}
	return bounds
}

func (b *btreeBounds) add(values *array.Array, rows []uint32) {
	for len(rows) > 0 {
		part := rows[:min(len(rows), b.pageSize-b.filled)]
		if b.filled == 0 {
			b.lookup[0].AppendRows(values, part[:1])
		}
		for i := 0; len(values.Nulls) > 0 && i < len(part); i++ {
			if values.IsNull(int(part[i])) {
				b.nulls++
			}
		}
		b.last.Reset().AppendRows(values, part[len(part)-1:])
		if rows, b.filled = rows[len(part):], b.filled+len(part); b.filled == b.pageSize {
			b.endPage()
		}
	}
}

func (b *btreeBounds) endPage() {
	if b.filled > 0 {
		b.lookup[1].AppendRange(b.last, 0, 1)
		array.Append(b.lookup[2], uint32(b.nulls))
		array.Append(b.lookup[3], uint32(b.lookup[3].Len))
		b.lookup[0].Expand()
		b.lookup[1].Expand()
		b.filled, b.nulls = 0, 0
	}
}

// compare fails unless a stored lookup file leads to every page that has a value.
func (b *btreeBounds) compare(ctx context.Context, stored *file) error {
	pages := b.lookup[0].Len
	if stored.Rows != int64(pages) {
		return errs.Corrupt("%s lists %d pages, but there are %d", stored.Name(), stored.Rows, pages)
	}
	return stored.each(ctx, func(batch []*array.Array) error {
		for row, number := range array.Values[uint32](batch[3]) {
			page := int(number)
			if page >= pages || array.Compare(batch[0], row, b.lookup[0], page) > 0 || array.Compare(batch[1], row, b.lookup[1], page) < 0 ||
				array.Compare(batch[2], row, b.lookup[2], page) != 0 {
				return errs.Corrupt("the bounds of page %d in %s do not fit its values, so lookups miss", page, stored.Name())
			}
		}
		return nil
	}, 0, 1, 2, 3)
}

// btreeWriter writes sorted entries.
type btreeWriter struct {
	*btreeBounds
	out         *newFile
	values, ids *array.Array
	pageBytes   int
	mostPerID   float64
}

func newBTreeWriter(ctx context.Context, out *newFile, job *Job, old *btree) (*btreeWriter, error) {
	entries := old.entries[0]
	ids, err := entries.OpenColumn(ctx, entries.columns, 1)
	if err != nil {
		return nil, err
	}
	w := &btreeWriter{
		btreeBounds: newBTreeBounds(old), out: out, values: array.New(out.Columns[0]), ids: array.New(out.Columns[1]),
		pageBytes: job.pageBytes(2), mostPerID: addressLimit(ids, entries.Rows),
	}
	// Growing to a page would cost more than filling it. Memory that is never touched costs nothing.
	room := int(min(int64(w.pageBytes), 8*entries.Rows))
	w.ids.Reserve(room/8, room)
	w.values.Reserve(room/8, room)
	return w, nil
}

func (w *btreeWriter) add(values *array.Array, rows []uint32, ids []uint64) error {
	// Strings keep the symbols that they came with, which are those of one page.
	if w.values.Symbols != values.Symbols || w.values.Size()+values.Size()*len(rows)/max(values.Len, 1) > w.pageBytes {
		if err := w.out.page(0, w.values); err != nil {
			return err
		}
	}
	w.btreeBounds.add(values, rows)
	w.values.AppendRows(values, rows)
	return w.addIDs(ids)
}

func (w *btreeWriter) addIDs(ids []uint64) error {
	for len(ids) > 0 {
		// Whole chunks, since a short one takes as much room.
		n := min(len(ids), w.pageBytes/8&^1023-w.ids.Len)
		if array.Append(w.ids, ids[:n]...); n < len(ids) {
			if err := w.writeIDs(); err != nil {
				return err
			}
		}
		ids = ids[n:]
	}
	return nil
}

func (w *btreeWriter) writeIDs() error {
	w.out.MostPerRow = w.mostPerID
	defer func() { w.out.MostPerRow = 0 }()
	return w.out.page(1, w.ids)
}

func (w *btreeWriter) finish() error {
	w.endPage()
	if err := w.out.page(0, w.values); err != nil {
		return err
	}
	return w.writeIDs()
}
