package lancefile

import (
	"cmp"
	"context"
	"slices"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
)

// ScanAddresses hands visit the last column, which must be uint64 without nulls,
// in batches that are valid only during the call.
func (f *File) ScanAddresses(ctx context.Context, visit func([]uint64)) error {
	if fields := f.Schema.Fields; len(fields) == 0 || fields[len(fields)-1].LogicalType != "uint64" {
		return fault.Unsupported("%s: its last column is not of type uint64", f.Name())
	}
	pages, _, err := f.pages(ctx, f.StoredColumns()-1)
	scan := &addressScan{file: f, visit: visit}
	for i := 0; err == nil && i < len(pages); i++ {
		err = fault.At(scan.page(ctx, &pages[i]), "page %d", i)
	}
	return fault.At(err, "%s", f.Name())
}

type addressScan struct {
	file            *File
	visit           func([]uint64)
	stored, decoded []byte
	scratch         fixedScratch
}

var errAddressEncoding = fault.Unsupported("addresses in this encoding are not supported")

func (s *addressScan) page(ctx context.Context, p *page) error {
	if s.file.Version == V20 {
		return s.plainPage(ctx, p)
	}
	var layout pb.PageLayout
	if err := p.describe(pageLayoutURL, &layout); err != nil {
		return err
	}
	if value := layout.GetConstant().GetInlineValue(); len(value) == 8 && len(p.buffers) == 0 && p.rows <= maxChunkValues {
		s.visit(slices.Repeat(cast.Slice[uint64](value), int(p.rows)))
		return nil
	}
	blocks := layout.GetMiniBlock()
	if blocks == nil || blocks.Dictionary != nil || blocks.DefCompression != nil || blocks.RepCompression != nil {
		return errAddressEncoding
	}
	codec, err := parseFixed(blocks.ValueCompression)
	if err != nil || codec.size != 8 {
		return cmp.Or(err, errAddressEncoding)
	}
	chunks, data, err := s.file.chunksOf(ctx, p, blocks)
	if err != nil {
		return err
	}
	stored, err := s.file.read(ctx, data, &s.stored)
	for i := 0; err == nil && i < len(chunks)-1; i++ {
		var c chunk
		s.decoded = cast.Sized(s.decoded, 8*int(chunks[i+1].value-chunks[i].value))
		if err = c.parse(stored[chunks[i].offset:chunks[i+1].offset], blocks); err == nil {
			err = codec.decode(s.decoded, &s.scratch, c.values[:codec.buffers()]...)
		}
		if err == nil {
			s.visit(cast.Slice[uint64](s.decoded))
		}
	}
	return err
}

func (s *addressScan) plainPage(ctx context.Context, p *page) error {
	var encoding pb.ArrayEncoding
	if err := p.describe(arrayEncodingURL, &encoding); err != nil {
		return err
	}
	values := encoding.GetNullable().GetNoNulls().GetValues()
	if values == nil {
		return errAddressEncoding
	}
	buffer, err := p.flatBuffer20(values, 64)
	if err != nil {
		return err
	}
	stored, err := s.file.read(ctx, buffer.part(0, 8*p.rows), &s.stored)
	if err == nil {
		s.visit(cast.Slice[uint64](stored))
	}
	return err
}
