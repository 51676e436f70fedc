package lancefile

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// blobLevelShift is where the position of a null in version 1 has its definition level.
const blobLevelShift = 16

// openBlobPage goes by the page, since a field may have become version 2 after the file was written.
func (l *leafReader) openBlobPage(ctx context.Context, p *page, layout *pb.PageLayout) (pageReader, error) {
	if v1 := layout.GetBlob(); v1 != nil {
		return l.openBlobsV1(ctx, p, v1)
	}
	if !l.file.Version.HasBlobStructs() {
		return nil, errs.Unsupported("the field is marked as a blob, but is not stored as one")
	}
	last := len(l.path) - 1
	stored := array.New(descriptorType(l.leafType(), blobV2Members))
	inner := *l
	inner.path = append(slices.Clone(l.path[:last]), stored.Type)
	inner.arrays = nil
	read, err := inner.openLayout(ctx, p, layout)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		inner.arrays = append(inner.arrays[:0], l.arrays...)
		inner.arrays[last] = stored.Reset()
		if err := read(ctx, stored, first, n); err != nil {
			return err
		}
		if err := checkShape(stored, 0, stored.Len); err != nil {
			return err
		}
		return l.appendBlobsV2(dst, stored)
	}, nil
}

func (c *Column) appendBlobsV2(dst, stored *array.Array) error {
	kinds, uris := stored.Items[0].Data, stored.Items[4]
	positions, sizes := array.Values[uint64](stored.Items[1]), array.Values[uint64](stored.Items[2])
	ids := array.Values[uint32](stored.Items[3])
	uris.Expand()
	for row := range stored.Len {
		if stored.IsNull(row) {
			dst.AppendNulls(1)
			continue
		}
		blob := Blob{
			Kind: BlobKind(kinds[row]), Position: positions[row], Size: sizes[row], ID: ids[row],
			URI: string(uris.Value(row)), Fragment: c.Fragment,
		}
		if blob.Kind > ManagedBaseBlob {
			return errs.Unsupported("blobs of kind %d are not supported", blob.Kind)
		}
		blob.AppendTo(dst)
	}
	return nil
}

func (l *leafReader) openBlobsV1(ctx context.Context, p *page, layout *pb.BlobLayout) (pageReader, error) {
	if err := checkBlobPath(l.path); err != nil {
		return nil, err
	}
	shape, err := shapeOf(layout.Layers, l.path)
	if err != nil {
		return nil, err
	}
	if layout.InnerLayout == nil {
		return nil, errs.Corrupt("a page of blobs has no layout for its descriptors")
	}
	stored := array.New(descriptorType(l.leafType(), blobV1Members))
	inner := &leafReader{
		Column: l.Column, path: []*array.Type{stored.Type}, every: []int{1},
		arrays: []*array.Array{stored}, seen: []int{0},
	}
	read, err := inner.openLayout(ctx, p, layout.InnerLayout)
	if err != nil {
		return nil, err
	}
	var defs []uint16
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		if err := read(ctx, stored.Reset(), first, n); err != nil {
			return err
		}
		start := dst.Len
		if err := l.appendBlobsV1(dst, stored, n); err != nil {
			return err
		}
		defs = mem.Sized(defs, n)
		for row, position := range array.Values[uint64](stored.Items[0]) {
			defs[row] = 0
			if !dst.IsNull(start + row) {
				continue
			}
			level := position >> blobLevelShift
			if level == 0 || level > uint64(shape.maxDef) {
				return errs.Corrupt("a blob of no bytes has the position %d, which stands for no null", position)
			}
			defs[row] = uint16(level)
		}
		l.place(shape, levels{n: n, def: defs}, start)
		return nil
	}, nil
}

func (c *Column) appendBlobsV1(dst, stored *array.Array, n int) error {
	if err := checkShape(stored, 0, n); err != nil {
		return err
	}
	if stored.NullCount(0, n) > 0 {
		return errs.Corrupt("a blob of version 1 has no descriptor")
	}
	sizes := array.Values[uint64](stored.Items[1])
	for row, position := range array.Values[uint64](stored.Items[0]) {
		if sizes[row] == 0 && position != 0 {
			dst.AppendNulls(1)
			continue
		}
		Blob{Position: position, Size: sizes[row], Fragment: c.Fragment}.AppendTo(dst)
	}
	return nil
}

func (c *Column) openBlobs20(
	ctx context.Context, p *page, encoding *pb.ArrayEncoding, t *array.Type,
) (pageReader, error) {
	stored := array.New(descriptorType(t, blobV1Members))
	read, err := c.openValues20(ctx, p, encoding, stored.Type)
	if err != nil {
		return nil, err
	}
	return c.spending(func(ctx context.Context, dst *array.Array, first, n int) error {
		if err := read(ctx, stored.Reset(), first, n); err != nil {
			return err
		}
		return c.appendBlobsV1(dst, stored, n)
	}), nil
}
