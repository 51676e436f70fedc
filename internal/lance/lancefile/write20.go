package lancefile

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// page20 gathers the buffers of a page of format 2.0.
type page20 struct {
	*Encoder
	buffers [][]byte
}

func (e *Encoder) writeNode20(a *array.Array) error {
	// Stock Lance looks at the first page of every struct, so one without rows gets a page too.
	if a.Len == 0 && IsLeaf(a.Type) && a.Kind != array.Struct {
		return nil
	}
	p := &page20{Encoder: e}
	var err error
	switch {
	case a.Blobs != array.NoBlobs:
		return p.writeBlobs(a)
	case a.Kind == array.Struct && a.NullCount(0, a.Len) > 0:
		return errs.Unsupported("file format 2.0 cannot hold the null rows of the struct %q", a.Name())
	case a.Kind == array.Struct && !isPacked(a.Type):
		err = e.w.emit(a.Type, a.Len, &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Struct{Struct: &pb.Empty{}}})
	case a.Kind == array.List && a.Len == 0:
	case a.Kind == array.List && e.w.heldLists[a.Field.Id] != nil:
		appendShape(e.w.heldLists[a.Field.Id], a)
	case a.Kind == array.List:
		err = p.writeList(a)
	case e.w.held[a.Field.Id] != nil:
		return splitting(a, func(part *array.Array) error { return e.w.held[a.Field.Id].add(e, []*array.Array{part}) })
	default:
		return splitting(a, p.writeLeaf)
	}
	if err != nil {
		return err
	}
	for _, child := range a.Items {
		if err := e.writeNode20(child); err != nil {
			return err
		}
	}
	return nil
}

// writeList writes a list's own column, which says where each row's items end.
func (p *page20) writeList(a *array.Array) error {
	ends, adjustment := p.ends(a)
	list := &pb.ArrayList{Offsets: ends, NullOffsetAdjustment: adjustment, NumItems: uint64(a.Offsets[a.Len])}
	return p.w.emit(a.Type, a.Len, &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_List{List: list}}, p.buffers...)
}

func (p *page20) writeLeaf(a *array.Array) error {
	// Stock Lance takes a dictionary for strings below this many distinct values.
	const fewStrings = 99
	var encoding *pb.ArrayEncoding
	a.Expand()
	p.buffers = nil
	switch {
	case a.Key != nil && !p.distinct.Find(a, a.Len, a.MostKeys(), true),
		a.Kind == array.Variable && !a.IsLarge() && len(a.Data) > math.MaxInt32:
		return errSplit
	case a.Key != nil:
		entries := array.New(a.Type)
		entries.AppendRows(a, p.distinct.Firsts)
		encoding = p.dictionary(array.AppendKeys(nil, p.distinct.Keys, a.Key.Width), a.Key.Width, entries)
	case a.Is(arrow.STRING) && a.Len >= leastDictionaryValues && p.distinct.Find(a, a.Len, fewStrings, false):
		keys, entries := array.AppendKeys(nil, p.distinct.Keys, 1), array.New(a.Type)
		for row := range keys {
			keys[row]++
			if a.IsNull(row) {
				keys[row] = 0
			}
		}
		entries.AppendRows(a, p.distinct.Firsts)
		entries.Nulls = nil
		encoding = p.dictionary(keys, 1, entries)
	default:
		encoding = p.values(a, p.settingsOf(a.Type, a.Type))
	}
	return p.w.emit(a.Type, a.Len, encoding, p.buffers...)
}

func (p *page20) flat(data []byte, bits int) *pb.ArrayEncoding {
	p.buffers = append(p.buffers, data)
	return &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Flat{Flat: &pb.ArrayFlat{
		BitsPerValue: uint64(bits), Buffer: &pb.ArrayFlat_Buffer{BufferIndex: uint32(len(p.buffers) - 1)},
	}}}
}

func nullable20(nullable *pb.ArrayNullable) *pb.ArrayEncoding {
	return &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Nullable{Nullable: nullable}}
}

func withoutNulls(values *pb.ArrayEncoding) *pb.ArrayEncoding {
	noNulls := &pb.ArrayNullable_NoNulls{Values: values}
	return nullable20(&pb.ArrayNullable{Kind: &pb.ArrayNullable_NoNulls_{NoNulls: noNulls}})
}

func (p *page20) dictionary(keys []byte, size int, entries *array.Array) *pb.ArrayEncoding {
	return &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Dictionary{Dictionary: &pb.ArrayDictionary{
		Indices:            withoutNulls(p.flat(keys, 8*size)),
		Items:              p.values(entries, settings{}),
		NumDictionaryItems: uint32(entries.Len),
	}}}
}

func (p *page20) ends(a *array.Array) (encoding *pb.ArrayEncoding, adjustment uint64) {
	stored, adjustment := array.AppendOffsets(nil, a.Offsets[1:], 0, 8), uint64(a.Offsets[a.Len]+1)
	ends := mem.Cast[uint64](stored)
	for row, null := range a.Nulls {
		ends[row] += uint64(null) * adjustment
	}
	return withoutNulls(p.flat(stored, 64)), adjustment
}

func (p *page20) values(a *array.Array, asked settings) *pb.ArrayEncoding {
	nulls := a.NullCount(0, a.Len)
	switch {
	case a.Kind == array.Variable:
		return p.binary(a, asked)
	case a.Kind == array.Struct:
		return p.packed(a)
	case nulls == a.Len:
		return nullable20(&pb.ArrayNullable{Kind: &pb.ArrayNullable_AllNulls{AllNulls: &pb.Empty{}}})
	}
	some := &pb.ArrayNullable_SomeNulls{}
	if nulls > 0 {
		some.Validity = p.flat(array.AppendBits(nil, a.NullsAt(0, a.Len), true), 1)
	}
	switch {
	case a.Kind == array.FixedList:
		list := &pb.ArrayFixedSizeList{Dimension: uint32(a.Width), Items: p.values(a.Items[0], asked)}
		some.Values = &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_FixedSizeList{FixedSizeList: list}}
	case storedBits(a.Type) == 1:
		some.Values = p.flat(appendFlat(nil, a, 0, a.Len), 1)
	default:
		some.Values = p.flat(a.Data, storedBits(a.Type))
	}
	if nulls == 0 {
		return withoutNulls(some.Values)
	}
	return nullable20(&pb.ArrayNullable{Kind: &pb.ArrayNullable_SomeNulls_{SomeNulls: some}})
}

func (p *page20) binary(a *array.Array, asked settings) *pb.ArrayEncoding {
	if asked.named == "fsst" && !a.IsLarge() {
		a = p.encodeSymbols(a)
	}
	binary := &pb.ArrayBinary{}
	binary.Indices, binary.NullAdjustment = p.ends(a)
	if !asked.general.isNone() {
		binary.Bytes = p.flat(p.compress(nil, a.Data, asked.general), 8)
		binary.Bytes.GetFlat().Compression = &pb.ArrayFlat_Compression{Scheme: asked.named}
	} else {
		binary.Bytes = p.flat(a.Data, 8)
	}
	encoding := &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Binary{Binary: binary}}
	if a.Symbols == nil {
		return encoding
	}
	coded := &pb.ArrayFsst{Binary: encoding, SymbolTable: a.Symbols.Stored()}
	return &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_Fsst{Fsst: coded}}
}

func (p *page20) packed(a *array.Array) *pb.ArrayEncoding {
	packed := &pb.ArrayPackedStruct{Buffer: p.flat(appendPlainItems(nil, a, 0, a.Len), 8).GetFlat().Buffer}
	for _, member := range a.Items {
		// A member's encoding only gives its width, and names buffers that are not there.
		one := array.New(member.Type)
		one.AppendBlanks(1)
		packed.Inner = append(packed.Inner, (&page20{Encoder: p.Encoder}).values(one, settings{}))
	}
	return &pb.ArrayEncoding{Kind: &pb.ArrayEncoding_PackedStruct{PackedStruct: packed}}
}
