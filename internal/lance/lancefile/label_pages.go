package lancefile

import (
	"context"
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// openLabelPage opens a page of format 2.1 or 2.2.
func openLabelPage(ctx context.Context, f *File, p *page) (labelPage, error) {
	var layout pb.PageLayout
	if err := p.describe(pageLayoutURL, &layout); err != nil {
		return nil, err
	}
	switch kind := layout.Kind.(type) {
	case *pb.PageLayout_MiniBlock:
		return openMiniBlockLabels(ctx, f, p, kind.MiniBlock)
	case *pb.PageLayout_Constant:
		return openConstantLabels(ctx, f, p, kind.Constant)
	case *pb.PageLayout_FullZip:
		return openZippedLabels(f, p, kind.FullZip)
	}
	return nil, unknownCase("page layout", &layout)
}

func isNullableItem(layers []pb.Layer) (bool, error) {
	if len(layers) != 1 || layers[0] != pb.Layer_LAYER_VALID_ITEM && layers[0] != pb.Layer_LAYER_NULLABLE_ITEM {
		return false, errs.Corrupt("the layers %v are not those of a plain column", layers)
	}
	return layers[0] == pb.Layer_LAYER_NULLABLE_ITEM, nil
}

// sizedBuffer returns a page buffer that must hold perRow bytes for each row.
func (p *page) sizedBuffer(index int, perRow int64) (span, error) {
	buffer, err := p.buffer(index)
	if err != nil {
		return span{}, err
	}
	if buffer.size%perRow != 0 || buffer.size/perRow != p.rows {
		return span{}, errs.Corrupt("buffer %d has %d bytes, expected %d for each of %d rows",
			index, buffer.size, perRow, p.rows)
	}
	return buffer, nil
}

type nullLabels struct{}

func (nullLabels) read(_ context.Context, out *Labels, _ int64, _ *LabelScratch) error {
	for i := range out.Values {
		out.setNull(i)
	}
	return nil
}

// constantLabels has one value, and raw u16 definition levels if it has nulls.
type constantLabels struct {
	file   *File
	value  uint16
	levels span
}

func openConstantLabels(ctx context.Context, f *File, p *page, layout *pb.ConstantLayout) (labelPage, error) {
	nullable, err := isNullableItem(layout.Layers)
	if err != nil {
		return nil, err
	}
	value := layout.InlineValue
	if value == nil && len(p.buffers)%2 == 1 {
		// The value is a buffer of its own: a count of one part, its size, the part.
		stored, err := f.read(ctx, p.buffers[0], new([]byte))
		if err != nil {
			return nil, err
		}
		value = stored[min(8, len(stored)):]
	}
	if value == nil && nullable {
		return nullLabels{}, nil
	}
	if len(value) != 2 || layout.DefCompression != nil {
		return nil, errs.Corrupt("a constant of %d bytes, expected 2 with raw levels", len(value))
	}
	constant := constantLabels{file: f, value: binary.LittleEndian.Uint16(value)}
	if nullable {
		constant.levels, err = p.sizedBuffer(len(p.buffers)%2+1, 2)
	}
	return constant, err
}

func (c constantLabels) read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error {
	for i := range out.Values {
		out.Values[i] = c.value
	}
	if c.levels.size == 0 {
		return nil
	}
	levels, err := c.file.read(ctx, c.levels.part(2*first, 2*int64(len(out.Values))), &s.storedLevels)
	if err != nil {
		return err
	}
	return out.applyLevels(mem.Cast[uint16](levels))
}

// zippedLabels has, per row, a level byte if the page has nulls, and the value.
type zippedLabels struct {
	file   *File
	data   span
	stride int
}

func openZippedLabels(f *File, p *page, layout *pb.FullZipLayout) (labelPage, error) {
	if _, err := isNullableItem(layout.Layers); err != nil {
		return nil, err
	}
	flat := layout.GetBitsPerValue() == 16 && flatBits(layout.ValueCompression) == 16
	if !flat || layout.BitsRep != 0 || layout.BitsDef > 8 {
		return nil, errs.Corrupt("a full-zip page that does not hold flat 16-bit values: %v", layout)
	}
	zipped := zippedLabels{file: f, stride: 2 + int(layout.BitsDef+7)/8}
	var err error
	zipped.data, err = p.sizedBuffer(0, int64(zipped.stride))
	return zipped, err
}

func (z zippedLabels) read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error {
	stored, err := z.file.read(ctx, z.data.part(first*int64(z.stride), int64(len(out.Values)*z.stride)), &s.stored)
	if err != nil {
		return err
	}
	if z.stride == 2 {
		copy(mem.Bytes(out.Values), stored)
		return nil
	}
	s.levels = mem.Sized(s.levels, len(out.Values))
	for i := range out.Values {
		s.levels[i] = uint16(stored[3*i])
		out.Values[i] = binary.LittleEndian.Uint16(stored[3*i+1:])
	}
	return out.applyLevels(s.levels)
}

// plainLabels is a format 2.0 page: flat values, and a bitmap in which 1 is present.
type plainLabels struct {
	file             *File
	values, validity span
}

func openLabelPage20(_ context.Context, f *File, p *page) (labelPage, error) {
	values := new(pb.ArrayEncoding)
	if err := p.describe(arrayEncodingURL, values); err != nil {
		return nil, err
	}
	plain := plainLabels{file: f}
	var err error
	switch kind := values.GetNullable().GetKind().(type) {
	case *pb.ArrayNullable_AllNulls:
		return nullLabels{}, nil
	case *pb.ArrayNullable_NoNulls_:
		values = kind.NoNulls.Values
	case *pb.ArrayNullable_SomeNulls_:
		values = kind.SomeNulls.Values
		plain.validity, err = p.flatBuffer20(kind.SomeNulls.Validity, 1)
		if err != nil {
			return nil, errs.At(err, "validity")
		}
	}
	plain.values, err = p.flatBuffer20(values, 16)
	return plain, err
}

// flatBuffer20 returns the buffer of uncompressed values of the given width.
func (p *page) flatBuffer20(encoding *pb.ArrayEncoding, bits int64) (span, error) {
	stored := encoding.GetFlat()
	if stored == nil {
		return span{}, unknownCase("array encoding", encoding)
	}
	scheme := stored.Compression.GetScheme()
	if scheme != "" && scheme != "none" || stored.Buffer.GetBufferType() != 0 {
		return span{}, errs.Unsupported("flat integers that are compressed or lie outside their page are not supported")
	}
	buffer, err := p.buffer(int(stored.Buffer.GetBufferIndex()))
	if err != nil {
		return span{}, err
	}
	if stored.BitsPerValue != uint64(bits) || buffer.size*8/bits < p.rows {
		return span{}, errs.Corrupt("%d bytes of %d-bit values, expected %d values of %d bits",
			buffer.size, stored.BitsPerValue, p.rows, bits)
	}
	return buffer, nil
}

func (p plainLabels) read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error {
	n := int64(len(out.Values))
	stored, err := p.file.read(ctx, p.values.part(2*first, 2*n), &s.stored)
	if err != nil {
		return err
	}
	copy(mem.Bytes(out.Values), stored)
	if p.validity.size == 0 {
		return nil
	}
	skip := int(first % 8)
	validity, err := p.file.read(ctx, p.validity.part(first/8, (int64(skip)+n+7)/8), &s.storedLevels)
	if err != nil {
		return err
	}
	s.levels = mem.Sized(s.levels, len(out.Values))
	for i := range s.levels {
		s.levels[i] = uint16(^validity[(skip+i)>>3] >> ((skip + i) & 7) & 1)
	}
	return out.applyLevels(s.levels)
}
