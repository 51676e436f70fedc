package lancefile

import (
	"cmp"
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// A full-zip page has its entries back to back in buffer 0. Each is a control
// word rep<<bits_def | def of 0, 1, 2 or 4 bytes, and then its value if it has a
// slot. A value of variable size follows its length, and a null one has neither.
// Unless all rows are equally long, buffer 1 has rows+1 positions in buffer 0.

func controlSize(bits uint32) int { return [...]int{0, 1, 2, 4, 4}[(bits+7)/8] }

type fullZipReader struct {
	*leafReader
	layout          *pb.FullZipLayout
	shape           *shape
	data, positions span
	// The sizes in bytes. One of valueSize and lengthSize is 0.
	control, valueSize, lengthSize, positionSize int
	item                                         itemDecoder
}

func (l *leafReader) openFullZip(p *page, layout *pb.FullZipLayout) (pageReader, error) {
	z := &fullZipReader{
		leafReader: l, layout: layout,
		valueSize: int(layout.GetBitsPerValue() / 8), lengthSize: int(layout.GetBitsPerOffset() / 8),
	}
	var shapeErr, itemErr, err error
	var size int
	z.shape, shapeErr = shapeOf(layout.Layers, l.path)
	z.item, size, itemErr = l.newItemDecoder(layout.ValueCompression, l.leafType())
	z.data, err = p.buffer(0)
	if err := cmp.Or(shapeErr, itemErr, err); err != nil {
		return nil, err
	}
	if layout.BitsRep > 16 || layout.BitsDef > 16 || (layout.BitsRep > 0) != (z.shape.maxRep > 0) ||
		size != z.valueSize || size == 0 && z.lengthSize != 4 && z.lengthSize != 8 {
		return nil, errs.Corrupt("the widths of a full-zip page do not fit its column")
	}
	z.control = controlSize(layout.BitsRep + layout.BitsDef)
	if size > 0 && layout.BitsRep == 0 {
		_, err = p.sizedBuffer(0, int64(z.control+size))
		return z.read, err
	}
	z.positions, err = p.buffer(1)
	if err != nil {
		return nil, err
	}
	z.positionSize = int(z.positions.size / (p.rows + 1))
	if z.positionSize < 1 || z.positionSize > 8 {
		return nil, errs.Corrupt("%d bytes of positions for %d rows", z.positions.size, p.rows)
	}
	return z.read, nil
}

// locate returns the bytes of some rows.
func (z *fullZipReader) locate(ctx context.Context, first, n int) (span, error) {
	if stride := z.control + z.valueSize; z.positionSize == 0 {
		return z.data.part(int64(first*stride), int64(n*stride)), nil
	}
	size := z.positionSize
	stored, err := z.file.read(ctx, z.positions.part(int64(first*size), int64((n+1)*size)), &z.index)
	if err != nil {
		return span{}, err
	}
	start, end := array.Word(stored[:size]), array.Word(stored[n*size:])
	if start > end || end > uint64(z.data.size) {
		return span{}, errs.Corrupt("rows lie from byte %d to %d of its %d", start, end, z.data.size)
	}
	return z.data.part(int64(start), int64(end-start)), nil
}

func (z *fullZipReader) read(ctx context.Context, dst *array.Array, first, n int) error {
	where, err := z.locate(ctx, first, n)
	if err != nil {
		return err
	}
	if err := z.budget.checkStored(where.size); err != nil {
		return err
	}
	dst.Expand()
	start := dst.Len
	onlyValues := z.control == 0 && z.valueSize > 0 && z.valueSize == plainSize(dst.Type)
	if onlyValues && innermost(dst.Type).Kind == array.Fixed && !hasValidity(z.layout.ValueCompression) {
		if err := z.budget.spend(int(where.size)); err != nil {
			return err
		}
		z.place(z.shape, levels{n: n}, start)
		return z.file.source.ReadRange(ctx, extendPlain(dst, n), where.offset)
	}
	stored, err := z.file.read(ctx, where, &z.stored)
	if err != nil {
		return err
	}
	entries, err := z.unzip(dst, stored)
	if err != nil {
		return err
	}
	if err := z.shape.check(entries); err != nil {
		return err
	}
	if _, rows := z.shape.skipRows(entries, entries.n); rows != n {
		return errs.Corrupt("%d rows where %d should be", rows, n)
	}
	before := z.filled()
	z.place(z.shape, entries, start)
	if err := finishLeaf(dst, start, z.shape.slots(entries)); err != nil {
		return err
	}
	return z.budget.spend(z.filled() - before)
}

func hasValidity(c *pb.Compression) bool {
	return c.GetFixedSizeList() != nil && (c.GetFixedSizeList().HasValidity || hasValidity(c.GetFixedSizeList().Values))
}

func (z *fullZipReader) unzip(dst *array.Array, stored []byte) (entries levels, err error) {
	z.rep, z.def = z.rep[:0], z.def[:0]
	size := dst.Size()
	for visible := z.shape.leaf().visible; len(stored) > 0; entries.n++ {
		if len(stored) < z.control {
			return entries, errCutValue
		}
		word := array.Word(stored[:z.control])
		def := uint16(word & (1<<z.layout.BitsDef - 1))
		z.rep = append(z.rep, uint16(word>>z.layout.BitsDef))
		z.def = append(z.def, def)
		stored = stored[z.control:]
		if def > visible {
			continue
		}
		if def > 0 && z.lengthSize > 0 {
			dst.AppendBlanks(1)
		} else {
			value, rest, err := cutValue(stored, z.valueSize, z.lengthSize)
			if err != nil {
				return entries, err
			}
			if err := z.item(dst, value); err != nil {
				return entries, err
			}
			stored = rest
		}
		before := size
		size = dst.Size()
		if err := z.budget.spend(size - before); err != nil {
			return entries, err
		}
		if err := z.admit(size, 1); err != nil {
			return entries, err
		}
	}
	if z.layout.BitsRep > 0 {
		entries.rep = z.rep
	}
	if z.layout.BitsDef > 0 {
		entries.def = z.def
	}
	return entries, nil
}

var errCutValue = errs.Corrupt("a value is cut short")

// cutValue takes a value of a fixed size, or else one that follows its length.
func cutValue(stored []byte, size, lengthSize int) (value, rest []byte, err error) {
	length := uint64(size)
	if lengthSize > 0 && len(stored) >= lengthSize {
		length = array.Word(stored[:lengthSize])
	}
	if len(stored) < lengthSize || length > uint64(len(stored)-lengthSize) {
		return nil, nil, errCutValue
	}
	return stored[lengthSize:][:length], stored[lengthSize:][length:], nil
}
