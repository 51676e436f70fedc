package lancefile

import (
	"cmp"
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// Format 2.0 has no chunks and no levels. A page is a tree of encodings whose
// leaves are flat buffers. Strings and lists store where each row ends, as u64,
// plus an adjustment that is above every end if the row is null.

type rangeReader = func(ctx context.Context, dst *array.Array, first int64, n int) error

var endType = array.Of("uint64")

func (c *Column) openNode20(ctx context.Context, t *array.Type, stored map[int32]int) (rangeReader, error) {
	var children []rangeReader
	for i := 0; !IsLeaf(t) && i < len(t.Children); i++ {
		child, err := c.openNode20(ctx, t.Children[i], stored)
		if err != nil {
			return nil, err
		}
		children = append(children, child)
	}
	if t.Kind == array.Struct && !isPacked(t) {
		// A struct has no nulls here, so its own column says nothing.
		return func(ctx context.Context, dst *array.Array, first int64, n int) error {
			for i, read := range children {
				if err := read(ctx, dst.Items[i], first, n); err != nil {
					return err
				}
			}
			dst.Len += n
			return nil
		}, nil
	}
	pages, err := c.newPager(ctx, t, stored)
	if err != nil {
		return nil, err
	}
	if t.Kind == array.List {
		return pages.read, c.openLists20(pages, children[0])
	}
	pages.open = func(ctx context.Context, p *page) (pageReader, error) {
		var encoding pb.ArrayEncoding
		if err := p.describe(arrayEncodingURL, &encoding); err != nil {
			return nil, err
		}
		if t.Blobs != array.NoBlobs {
			return c.openBlobs20(ctx, p, &encoding, t)
		}
		read, err := c.openValues20(ctx, p, &encoding, t)
		return c.spending(read), err
	}
	return pages.read, nil
}

// spending charges the budget with what a leaf's page decodes.
func (c *Column) spending(read pageReader) pageReader {
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		if err := c.admitDecoded(n, dst.RowBytes()); err != nil {
			return err
		}
		before := dst.Size()
		if err := read(ctx, dst, first, n); err != nil {
			return err
		}
		return c.budget.spend(dst.Size() - before)
	}
}

// openLists20 reads the ends of lists, which count from the first item of their page.
func (c *Column) openLists20(pages *pager, items rangeReader) error {
	lists, firstItems := map[*page]*pb.ArrayList{}, map[*page]int64{}
	var total int64
	for i := range pages.pages {
		var encoding pb.ArrayEncoding
		p := &pages.pages[i]
		if err := p.describe(arrayEncodingURL, &encoding); err != nil {
			return err
		}
		lists[p], firstItems[p] = encoding.GetList(), total
		total += int64(encoding.GetList().GetNumItems())
	}
	pages.open = func(ctx context.Context, p *page) (pageReader, error) {
		readEnds, err := c.openEnds20(ctx, p, lists[p].GetOffsets(), lists[p].GetNullOffsetAdjustment())
		return func(ctx context.Context, dst *array.Array, first, n int) error {
			if err := c.budget.spend(8 * n); err != nil {
				return err
			}
			ends, err := readEnds(ctx, dst, first, n)
			if err != nil {
				return err
			}
			if err := c.admitDecoded(ends[n]-ends[0], dst.Items[0].RowBytes()); err != nil {
				return err
			}
			// A null list may still have items, which are passed over.
			from := ends[0]
			for i := range n {
				length := ends[i+1] - ends[i]
				if length > 0 && dst.IsNull(dst.Len) {
					if err := items(ctx, dst.Items[0], firstItems[p]+int64(from), ends[i]-from); err != nil {
						return err
					}
					from, length = ends[i+1], 0
				}
				dst.Offsets = append(dst.Offsets, dst.Offsets[dst.Len]+length)
				dst.Len++
			}
			return items(ctx, dst.Items[0], firstItems[p]+int64(from), ends[n]-from)
		}, err
	}
	return nil
}

// endsReader returns where the first of n rows starts and where each ends, and
// marks the nulls among the next rows of dst.
type endsReader func(ctx context.Context, dst *array.Array, first, n int) ([]int, error)

func (c *Column) openEnds20(
	ctx context.Context, p *page, encoding *pb.ArrayEncoding, adjustment uint64,
) (endsReader, error) {
	read, err := c.openValues20(ctx, p, encoding, endType)
	stored := array.New(endType)
	var ends []int
	return func(ctx context.Context, dst *array.Array, first, n int) ([]int, error) {
		stored.Reset()
		if first == 0 {
			array.Append(stored, uint64(0))
		}
		if err := read(ctx, stored, max(first-1, 0), n+min(first, 1)); err != nil {
			return nil, err
		}
		ends = mem.Sized(ends, n+1)
		for i, end := range array.Values[uint64](stored) {
			if end >= adjustment && adjustment > 0 {
				end -= adjustment
				if i > 0 {
					dst.NullsAt(dst.Len+i-1, 1)[0] = 1
				}
			}
			ends[i] = int(end)
			if ends[i] < 0 || i > 0 && ends[i] < ends[i-1] {
				return nil, errs.Corrupt("row %d ends before it starts", first+i-1)
			}
		}
		return ends, nil
	}, err
}

func (c *Column) openValues20(
	ctx context.Context, p *page, encoding *pb.ArrayEncoding, t *array.Type,
) (pageReader, error) {
	switch kind := encoding.GetKind().(type) {
	case *pb.ArrayEncoding_Nullable:
		return c.openNullable20(ctx, p, kind.Nullable, t)
	case *pb.ArrayEncoding_Flat:
		if t.Kind == array.Fixed {
			return c.openFlat20(ctx, p, kind.Flat, storedBits(t))
		}
	case *pb.ArrayEncoding_FixedSizeList:
		if t.Kind == array.FixedList && int(kind.FixedSizeList.Dimension) == t.Width {
			items, err := c.openValues20(ctx, p, kind.FixedSizeList.Items, t.Children[0])
			return func(ctx context.Context, dst *array.Array, first, n int) error {
				dst.Len += n
				return items(ctx, dst.Items[0], first*t.Width, n*t.Width)
			}, err
		}
	case *pb.ArrayEncoding_Binary:
		if t.Kind == array.Variable {
			return c.openBinary20(ctx, p, kind.Binary, nil)
		}
	case *pb.ArrayEncoding_Fsst:
		if symbols, err := fsst.Parse(kind.Fsst.SymbolTable); err != nil {
			return nil, err
		} else if t.Kind == array.Variable {
			return c.openBinary20(ctx, p, kind.Fsst.Binary.GetBinary(), symbols)
		}
	case *pb.ArrayEncoding_Dictionary:
		return c.openDictionary20(ctx, p, kind.Dictionary, t)
	case *pb.ArrayEncoding_PackedStruct:
		if size := plainSize(t); t.Kind == array.Struct && size > 0 && len(kind.PackedStruct.Inner) == len(t.Children) {
			read, err := c.openBytes20(ctx, p, &pb.ArrayFlat{Buffer: kind.PackedStruct.Buffer})
			return func(ctx context.Context, dst *array.Array, first, n int) error {
				stored, err := read(ctx, first*size, n*size)
				if err != nil {
					return err
				}
				return decodePacked(dst, n, [][]byte{stored})
			}, err
		}
	case nil:
		return nil, unknownCase("array encoding", encoding)
	}
	return nil, errs.Unsupported("the type %s in the encoding %.100s is not supported", t.Arrow, encoding.String())
}

func (c *Column) openNullable20(
	ctx context.Context, p *page, nullable *pb.ArrayNullable, t *array.Type,
) (pageReader, error) {
	if nullable.GetAllNulls() != nil {
		return func(_ context.Context, dst *array.Array, _, n int) error {
			dst.AppendNulls(n)
			return nil
		}, nil
	}
	some := nullable.GetSomeNulls()
	if some == nil {
		return c.openValues20(ctx, p, nullable.GetNoNulls().GetValues(), t)
	}
	values, err := c.openValues20(ctx, p, some.Values, t)
	validity, validityErr := c.openBytes20(ctx, p, some.Validity.GetFlat())
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		start := dst.Len
		if err := values(ctx, dst, first, n); err != nil {
			return err
		}
		present, err := validity(ctx, first/8, (first%8+n+7)/8)
		if err == nil {
			markNulls(dst, start, n, present, first%8)
		}
		return err
	}, cmp.Or(err, validityErr)
}

// locateBytes20 returns where a flat buffer is, and how it is compressed.
func locateBytes20(p *page, flat *pb.ArrayFlat) (span, pb.Scheme, error) {
	if flat == nil || flat.Buffer.GetBufferType() != 0 {
		return span{}, 0, errs.Unsupported("values that are not flat, or lie outside their page, are not supported")
	}
	name := flat.Compression.GetScheme()
	scheme, known := schemes[name]
	if !known && name != "" && name != "none" {
		return span{}, 0, errs.Unsupported("the compression scheme %.100q is not supported", name)
	}
	where, err := p.buffer(int(flat.Buffer.GetBufferIndex()))
	return where, scheme, err
}

func (c *Column) openBytes20(ctx context.Context, p *page, flat *pb.ArrayFlat) (bytesReader, error) {
	where, scheme, err := locateBytes20(p, flat)
	if err != nil {
		return nil, err
	}
	if scheme == uncompressed {
		return c.openStored(where, &c.stored), nil
	}
	plainBytes, err := c.plainBytes(ctx, where, scheme)
	if err != nil {
		return nil, err
	}
	if plainBytes > heldBytes {
		return c.openLarge(ctx, where, scheme, plainBytes)
	}
	stored, err := c.file.read(ctx, where, &c.stored)
	if err != nil {
		return nil, err
	}
	plain, err := decompress(new([]byte), scheme, stored, c.Limit)
	if err != nil {
		return nil, err
	}
	return bytesReader(func(_ context.Context, offset, size int) ([]byte, error) {
		return plain[offset : offset+size], nil
	}).bounded(int64(len(plain))), nil
}

func (c *Column) openFlat20(ctx context.Context, p *page, flat *pb.ArrayFlat, bits int) (pageReader, error) {
	if flat.BitsPerValue != uint64(bits) {
		return nil, errs.Corrupt("values of %d bits, expected %d", flat.BitsPerValue, bits)
	}
	read, err := c.openBytes20(ctx, p, flat)
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		stored, err := read(ctx, first*bits/8, (first*bits%8+n*bits+7)/8)
		if err == nil && bits == 1 {
			array.SpreadBits(dst.Extend(n), stored, first%8, false)
		} else if err == nil {
			copy(dst.Extend(n), stored)
		}
		return err
	}, err
}

func (c *Column) openBinary20(
	ctx context.Context, p *page, binary *pb.ArrayBinary, symbols *fsst.Table,
) (pageReader, error) {
	readEnds, err := c.openEnds20(ctx, p, binary.GetIndices(), binary.GetNullAdjustment())
	readBytes, bytesErr := c.openBytes20(ctx, p, binary.GetBytes().GetFlat())
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		start := dst.Len
		ends, err := readEnds(ctx, dst, first, n)
		if err != nil {
			return err
		}
		base := ends[0]
		if err := c.budget.check(ends[n] - base); err != nil {
			return err
		}
		data, err := readBytes(ctx, base, ends[n]-base)
		if err != nil {
			return err
		}
		for i := range ends {
			ends[i] -= base
		}
		appendValues(dst, data, ends, symbols)
		dst.BlankNulls(start)
		return nil
	}, cmp.Or(err, bytesErr)
}

// openDictionary20 reads a column of Arrow's dictionary type, whose null is an entry,
// or strings with u8 keys, of which 0 is null and the others count from 1.
func (c *Column) openDictionary20(
	ctx context.Context, p *page, dictionary *pb.ArrayDictionary, t *array.Type,
) (pageReader, error) {
	entries, keys := array.New(t), array.New(cmp.Or(t.Key, array.Of("uint8")))
	if t.Key == nil {
		entries.AppendNulls(1)
	}
	readKeys, err := c.openValues20(ctx, p, dictionary.Indices, keys.Type)
	if err != nil {
		return nil, err
	}
	outside, err := c.readEntries20(ctx, p, dictionary.Items, entries, int(dictionary.NumDictionaryItems))
	if err != nil {
		return nil, err
	}
	values := c.newDictionary(entries, outside)
	return func(ctx context.Context, dst *array.Array, first, n int) error {
		if err := readKeys(ctx, keys.Reset(), first, n); err != nil {
			return err
		}
		return values.appendStored(ctx, dst, keys.Data, keys.Width)
	}, nil
}

// readEntries20 appends the n entries of a dictionary. Of a large one it appends only the offsets and
// the nulls, and returns what reads the bytes.
func (c *Column) readEntries20(
	ctx context.Context, p *page, encoding *pb.ArrayEncoding, entries *array.Array, n int,
) (bytesReader, error) {
	if err := c.admit(n, entries.RowBytes()); err != nil {
		return nil, err
	}
	if binary := encoding.GetBinary(); binary != nil && entries.Kind == array.Variable {
		outside, err := c.openOutside20(ctx, p, binary, entries, n)
		if outside != nil || err != nil {
			return outside, err
		}
	}
	read, err := c.openValues20(ctx, p, encoding, entries.Type)
	if err != nil {
		return nil, err
	}
	return nil, read(ctx, entries, 0, n)
}

// openOutside20 does nothing, and returns nil, for a dictionary that is better held in memory.
func (c *Column) openOutside20(
	ctx context.Context, p *page, binary *pb.ArrayBinary, entries *array.Array, n int,
) (bytesReader, error) {
	where, scheme, err := locateBytes20(p, binary.GetBytes().GetFlat())
	if err != nil {
		return nil, err
	}
	plain, err := c.plainBytes(ctx, where, scheme)
	if err != nil || !staysOutside(plain, n) {
		return nil, err
	}
	readEnds, err := c.openEnds20(ctx, p, binary.GetIndices(), binary.GetNullAdjustment())
	if err != nil {
		return nil, err
	}
	ends, err := readEnds(ctx, entries, 0, n)
	if err != nil {
		return nil, err
	}
	if int64(ends[n]) > plain {
		return nil, errs.Corrupt("the entries of its dictionary pass their %d bytes", plain)
	}
	entries.Offsets = append(entries.Offsets, ends[1:]...)
	entries.Len += n
	return c.openLarge(ctx, where, scheme, plain)
}
