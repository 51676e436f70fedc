package lancefile

import (
	"bytes"
	"context"
	"os"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// DefaultReadLimit bounds the bytes that one read of a column may decode to.
const DefaultReadLimit = 4 << 30

// Column reads one top-level column of a file. It belongs to one goroutine.
type Column struct {
	Type *array.Type
	// KeepSymbols leaves strings compressed when a read into an empty array stays within one page.
	KeepSymbols bool
	// Limit is DefaultReadLimit unless it is changed.
	Limit int
	// Fragment is the id that its blobs are given.
	Fragment uint32

	file   *File
	pagers []*pager
	read   func(ctx context.Context, dst *array.Array, first int64, n int) error
	scratch
	// budget is that of the current read.
	budget *budget
	// newTemporaries belong to the page that is being opened.
	newTemporaries []*os.File

	// ahead is nil unless the file is distant.
	ahead    *store.Ahead
	together []*Column
	expected bool
}

// Columns parses the file's own schema.
func (f *File) Columns() ([]*array.Type, error) {
	columns, err := array.Parse(f.Schema.Fields)
	return columns, errs.At(err, "%s", f.Name())
}

// OpenColumn opens one of the columns of the file's own schema.
func (f *File) OpenColumn(ctx context.Context, columns []*array.Type, i int) (*Column, error) {
	return f.OpenStored(ctx, columns[i], storedColumns(f.Version, columns))
}

// OpenStored opens a column of a table's schema, given where the file has each field.
func (f *File) OpenStored(ctx context.Context, t *array.Type, stored map[int32]int) (*Column, error) {
	c := &Column{Type: t, Limit: DefaultReadLimit, file: f}
	c.ahead = store.NewAhead(f.source)
	if c.ahead != nil {
		c.file = f.withSource(c.ahead)
	}
	if err := CheckType(t, f.Version); err != nil {
		return nil, errs.At(err, "%s", f.Name())
	}
	var err error
	if f.Version.hasPageLayouts() {
		err = c.openLeaves(ctx, stored)
	} else {
		c.read, err = c.openNode20(ctx, t, stored)
	}
	if err != nil {
		return nil, errs.At(err, "%s", f.Name())
	}
	return c, nil
}

// Read appends n rows from the row first on. After an error, dst must be reset.
func (c *Column) Read(ctx context.Context, dst *array.Array, first int64, n int) error {
	if first < 0 || first+int64(n) > c.file.Rows {
		return errs.Corrupt("%s has %d rows, but rows %d to %d are asked for",
			c.file.Name(), c.file.Rows, first, first+int64(n))
	}
	if err := c.appendRows(ctx, dst, first, n); err != nil {
		return errs.At(err, "%s: column %q", c.file.Name(), c.Type.Name())
	}
	return nil
}

func (c *Column) appendRows(ctx context.Context, dst *array.Array, first int64, n int) error {
	dst.Expand()
	from := dst.Len
	if err := c.admit(n, c.Type.RowBytes()); err != nil {
		return err
	}
	if n > 0 {
		c.expect(ctx, first, c.file.Rows, false)
		c.budget = budgetOf(ctx)
		for _, p := range c.pagers {
			p.newRead = true
		}
		err := c.read(ctx, dst, first, n)
		c.trim(dst.Size())
		if err != nil {
			return err
		}
	}
	if c.ahead != nil && first+int64(n) == c.file.Rows {
		c.ahead.Rest()
	}
	return checkShape(dst, from, from+n)
}

// checkShape compares what the columns of one field each say of its rows from one on.
func checkShape(a *array.Array, from, end int) error {
	if a.Len != end || len(a.Nulls) > end || a.Kind == array.List && a.Offsets[0] != 0 {
		return errs.Corrupt("field %q has %d values, expected %d", a.Name(), a.Len, end)
	}
	for _, child := range a.Items {
		each := max(a.Width, 1)
		itemsFrom, itemsEnd := from*each, end*each
		if a.Kind == array.List {
			itemsFrom, itemsEnd = a.Offsets[from], a.Offsets[end]
		}
		if err := checkShape(child, itemsFrom, itemsEnd); err != nil {
			return err
		}
		if !IsLeaf(a.Type) && !nullsAreEmpty(a, child, from) {
			return errs.Corrupt("a null row of field %q has values in field %q", a.Name(), child.Name())
		}
	}
	return nil
}

func nullsAreEmpty(a, child *array.Array, from int) bool {
	for row, each := from, max(a.Width, 1); row < len(a.Nulls); row++ {
		skip := bytes.IndexByte(a.Nulls[row:], 1)
		if skip < 0 {
			break
		}
		row += skip
		if a.Kind == array.List && a.Offsets[row] != a.Offsets[row+1] {
			return false
		}
		if a.Kind != array.List && child.NullCount(row*each, (row+1)*each) != each {
			return false
		}
	}
	return true
}

// admit refuses n things of a size if they pass the limit.
func (c *Column) admit(n, size int) error {
	if n < 0 || n > c.Limit/max(size, 1) {
		return errs.Unsupported("one read would decode to more than the limit of %d bytes", c.Limit)
	}
	return nil
}

// admitDecoded is admit for values that become part of the batch, and so must fit its budget too.
func (c *Column) admitDecoded(n, size int) error {
	if c.budget != nil && n > c.budget.total/max(size, 1) {
		return errOverBudget
	}
	if err := c.admit(n, size); err != nil {
		return err
	}
	return c.budget.check(n * size)
}

// RowsWithin estimates how many rows from one on take about that many bytes in
// the file. It is at least 1, and with KeepSymbols stops at the end of a page.
func (c *Column) RowsWithin(first int64, bytes int) int {
	perRow := float64(c.Type.RowBytes())
	most := c.file.Rows - first
	for _, p := range c.pagers {
		if p.rows != c.file.Rows || first >= p.rows {
			perRow += float64(p.bytes) / float64(max(c.file.Rows, 1))
			continue
		}
		page := &p.pages[p.find(first)]
		perRow += float64(page.size()) / float64(page.rows)
		if c.KeepSymbols {
			most = min(most, page.first+page.rows-first)
		}
	}
	return int(max(min(most, int64(float64(bytes)/perRow)), 1))
}

// StoredSize is the bytes of the column's pages.
func (c *Column) StoredSize() (size int64) {
	for _, p := range c.pagers {
		size += p.bytes
	}
	return size
}

// scratch is the working memory of a Column.
type scratch struct {
	stored, index, plain []byte
	rep, def, zeros      []uint16
	keys                 []uint32
	ends                 []int
	fixed                *fixedScratch
	// smallReads counts the latest reads for which stored or plain was far too large.
	smallReads int
}

// trim frees the buffers that an earlier, far larger read has left. Many columns may each have had one.
func (s *scratch) trim(readBytes int) {
	// A scanner takes fewer reads than this to get from one large row to the next, if they are frequent.
	const patience = 64
	keep := max(8*readBytes, 256<<10)
	if max(cap(s.stored), cap(s.plain)) <= keep {
		s.smallReads = 0
		return
	}
	s.smallReads++
	if s.smallReads < patience {
		return
	}
	if cap(s.stored) > keep {
		s.stored = nil
	}
	if cap(s.plain) > keep {
		s.plain = nil
	}
}

func (c *Column) decodeFixed(codec fixedCodec, dst []byte, buffers ...[]byte) error {
	if c.fixed == nil {
		c.fixed = new(fixedScratch)
	}
	return codec.decode(dst, c.fixed, buffers...)
}
