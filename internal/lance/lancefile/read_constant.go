package lancefile

import (
	"cmp"
	"context"
	"slices"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// A constant page has one value or none. The value is inline, or is buffer 0: a
// u32 number of parts, a u32 size for each, and the parts, which for a string are
// two offsets and the bytes. Two more buffers, if there are any, hold the levels.

type constantReader struct {
	*leafReader
	shape   *shape
	entries levels
	// value has one row, or is nil if all are null.
	value *dictionary
	// The last read started at this row and entry. The next is likely to repeat or follow it.
	row, entry int
}

func (l *leafReader) openConstant(ctx context.Context, p *page, layout *pb.ConstantLayout) (pageReader, error) {
	c := &constantReader{leafReader: l, entries: levels{n: int(p.rows)}}
	var err error
	t := l.leafType()
	if t.Kind == array.Struct && len(t.Children) == 0 || len(p.buffers) == 0 && layout.InlineValue == nil {
		c.shape = &shape{layers: make([]layer, len(l.path))}
		if t.Kind != array.Struct && len(l.path) > 1 || slices.ContainsFunc(l.path, isList) {
			return nil, errs.Corrupt("a nested column has neither values nor levels")
		}
		return c.read, nil
	}
	if c.shape, err = shapeOf(layout.Layers, l.path); err != nil {
		return nil, err
	}
	if err := c.readValue(ctx, p, layout.InlineValue); err != nil {
		return nil, err
	}
	if len(p.buffers) >= 2 {
		var repErr error
		c.entries.rep, repErr = c.readLevels(ctx, p, len(p.buffers)-2, layout.RepCompression, layout.NumRepValues)
		c.entries.def, err = c.readLevels(ctx, p, len(p.buffers)-1, layout.DefCompression, layout.NumDefValues)
		if err := cmp.Or(repErr, err); err != nil {
			return nil, err
		}
	}
	if c.entries.rep != nil {
		c.entries.n = len(c.entries.rep)
	}
	_, rows := c.shape.skipRows(c.entries, c.entries.n)
	if int64(rows) != p.rows || c.entries.def != nil && len(c.entries.def) != c.entries.n {
		return nil, errs.Corrupt("its levels do not fit its %d rows", p.rows)
	}
	if c.value == nil && slices.Contains(c.entries.def, 0) {
		return nil, errs.Corrupt("its levels call for a value, but it has none")
	}
	return c.read, c.shape.check(c.entries)
}

func (c *constantReader) readValue(ctx context.Context, p *page, value []byte) error {
	t := c.leafType()
	if value == nil && len(p.buffers)%2 == 0 {
		return nil
	}
	if value == nil && t.Kind == array.Variable && staysOutside(p.buffers[0].size, 1) {
		return c.openOutsideValue(ctx, p.buffers[0])
	}
	if value == nil {
		stored, err := c.file.pageBuffer(ctx, p, 0)
		if err != nil {
			return err
		}
		start, end, err := locateConstant(stored, len(stored), t)
		if err != nil {
			return err
		}
		value = stored[start:end]
	}
	if !t.IsScalar() || t.Kind == array.Fixed && len(value) != t.Width {
		return errs.Corrupt("a constant of %d bytes does not fit the type %s", len(value), t.Arrow)
	}
	if t.Is(arrow.BOOL) {
		value = []byte{value[0] & 1}
	}
	entries := array.New(t)
	entries.AppendValue(value)
	c.value = c.newDictionary(entries, nil)
	return nil
}

// openOutsideValue leaves a long string in the file, since every column of a scan may have one.
func (c *constantReader) openOutsideValue(ctx context.Context, where span) error {
	read, err := c.openLarge(ctx, where, uncompressed, where.size)
	if err != nil {
		return err
	}
	entries := array.New(c.leafType())
	head, err := read(ctx, 0, 12+2*entries.OffsetSize())
	if err != nil {
		return err
	}
	start, end, err := locateConstant(head, int(where.size), entries.Type)
	if err != nil {
		return err
	}
	entries.Len, entries.Offsets = 1, []int{start, end}
	c.value = c.newDictionary(entries, read)
	return nil
}

// locateConstant returns where the value lies in a buffer of that many bytes, given its first ones.
func locateConstant(head []byte, bytes int, t *array.Type) (start, end int, err error) {
	words := mem.Cast[uint32](head)
	if t.Kind == array.Fixed && len(words) >= 2 && words[0] == 1 {
		return 8, bytes, nil
	}
	size := t.OffsetSize()
	header := 12 + 2*size
	if t.Kind == array.Variable && len(head) >= header && words[0] == 2 && int(words[1]) == 2*size {
		from, to := array.Word(head[12:12+size]), array.Word(head[12+size:header])
		if from <= to && to <= uint64(bytes-header) {
			return header + int(from), header + int(to), nil
		}
	}
	return 0, 0, errs.Corrupt("a constant in %d bytes does not fit the type %s", bytes, t.Arrow)
}

func (c *constantReader) readLevels(
	ctx context.Context, p *page, buffer int, described *pb.Compression, n uint64,
) ([]uint16, error) {
	stored, err := c.file.pageBuffer(ctx, p, buffer)
	if err != nil || described == nil {
		return mem.Cast[uint16](stored), err
	}
	decode, err := c.newLevelDecoder(described)
	if err != nil {
		return nil, err
	}
	return decode(new([]uint16), stored, int(n))
}

func (c *constantReader) read(ctx context.Context, dst *array.Array, first, n int) error {
	if first < c.row {
		c.row, c.entry = 0, 0
	}
	from, _ := c.shape.skipRows(c.entries.slice(c.entry, c.entries.n), first-c.row)
	from += c.entry
	length, _ := c.shape.skipRows(c.entries.slice(from, c.entries.n), n)
	c.row, c.entry = first, from
	entries := c.entries.slice(from, from+length)
	dst.Expand()
	start := dst.Len
	slots := c.shape.slots(entries)
	before := c.filled()
	// An entry without a slot is a null or empty list, which takes an offset.
	if err := c.budget.check(8 * (entries.n - slots)); err != nil {
		return err
	}
	if err := c.admitDecoded(slots, dst.RowBytes()+8*min(len(dst.Offsets), 1)); err != nil {
		return err
	}
	c.place(c.shape, entries, start)
	switch {
	case c.value != nil:
		c.keys = mem.Sized(c.keys, slots)
		clear(c.keys)
		if err := c.value.append(ctx, dst, c.keys); err != nil {
			return err
		}
	case dst.Kind == array.Struct && len(dst.Items) == 0:
		dst.Len += slots // a struct without members is stored as nulls, but has none
	default:
		dst.AppendNulls(slots)
	}
	if err := finishLeaf(dst, start, slots); err != nil {
		return err
	}
	return c.budget.spend(c.filled() - before)
}
