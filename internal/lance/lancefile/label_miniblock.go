package lancefile

import (
	"context"
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// packedLevels is how stock Lance and we store the levels of a nullable column.
var packedLevels = fixedCodec{kind: outOfLinePacked, size: 2, width: 1}

// One entry per value, and one that writers may add for null.
const maxLabelDictionary = 1<<16 + 1

type miniBlockLabels struct {
	file           *File
	layout         *pb.MiniBlockLayout
	data           span
	chunks         chunkTable
	values, levels fixedCodec
	dictionary     []uint16
	usual          bool // packed values and levels in small chunks
}

func openMiniBlockLabels(ctx context.Context, f *File, p *page, layout *pb.MiniBlockLayout) (labelPage, error) {
	m := &miniBlockLabels{file: f, layout: layout}
	if err := m.parseCodecs(p.rows); err != nil {
		return nil, err
	}
	usualLevels := layout.DefCompression == nil || m.levels == packedLevels
	m.usual = m.values == packedLabels && usualLevels && !layout.HasLargeChunk
	var err error
	m.chunks, m.data, err = f.chunksOf(ctx, p, layout)
	if err != nil {
		return nil, err
	}
	if layout.Dictionary != nil {
		if err := m.readDictionary(ctx, p); err != nil {
			return nil, errs.At(err, "dictionary")
		}
	}
	return m, nil
}

func (m *miniBlockLabels) parseCodecs(rows int64) error {
	layout := m.layout
	nullable, err := isNullableItem(layout.Layers)
	if err != nil {
		return err
	}
	m.values, err = parseFixed(layout.ValueCompression)
	if err != nil {
		return err
	}
	if layout.DefCompression != nil {
		m.levels, err = parseFixed(layout.DefCompression)
		if err != nil {
			return err
		}
	}
	switch {
	case layout.NumItems != uint64(rows):
		return errs.Corrupt("%d values for %d rows", layout.NumItems, rows)
	case layout.RepCompression != nil, nullable != (layout.DefCompression != nil), nullable && m.levels.size != 2:
		return errs.Corrupt("its levels do not fit its layers")
	case layout.NumBuffers != uint64(m.values.buffers()):
		return errs.Corrupt("%d value buffers, expected %d", layout.NumBuffers, m.values.buffers())
	case layout.Dictionary == nil && m.values.size != 2:
		return errs.Corrupt("%d-bit values, expected 16", 8*m.values.size)
	}
	return nil
}

func (m *miniBlockLabels) readDictionary(ctx context.Context, p *page) error {
	codec, err := parseFixed(m.layout.Dictionary)
	if err != nil {
		return err
	}
	if n := m.layout.NumDictionaryItems; codec.size != 2 || n == 0 || n > maxLabelDictionary {
		return errs.Corrupt("%d entries of %d bits, expected 1 to %d of 16", n, 8*codec.size, maxLabelDictionary)
	}
	stored, err := m.file.pageBuffer(ctx, p, 2)
	if err != nil {
		return err
	}
	m.dictionary = make([]uint16, m.layout.NumDictionaryItems)
	return codec.decode(mem.Bytes(m.dictionary), new(fixedScratch), stored)
}

// chunksWith returns the part of the chunk table that covers n rows from first on.
func (m *miniBlockLabels) chunksWith(first int64, n int) chunkTable {
	return m.chunks[m.chunks.find(first) : m.chunks.find(first+int64(n)-1)+2]
}

func (m *miniBlockLabels) readChunks(ctx context.Context, chunks chunkTable, s *LabelScratch) ([]byte, error) {
	base := int64(chunks[0].offset)
	return m.file.read(ctx, m.data.part(base, int64(chunks[len(chunks)-1].offset)-base), &s.stored)
}

func (m *miniBlockLabels) read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error {
	chunks := m.chunksWith(first, len(out.Values))
	stored, err := m.readChunks(ctx, chunks, s)
	if err != nil {
		return err
	}
	base := chunks[0].offset
	for i, start := range chunks[:len(chunks)-1] {
		end := chunks[i+1]
		at := int(int64(start.value) - first)
		n := int(end.value - start.value)
		data := stored[start.offset-base : end.offset-base]
		if m.usual && n == group && at >= 0 && at+n <= len(out.Values) && m.readUsualChunk(out, at, data) {
			continue
		}
		if err := m.readChunk(out, at, n, data, s); err != nil {
			return errs.At(err, "chunk %d", m.chunks.find(first)+i)
		}
	}
	return nil
}

// readUsualChunk is a short cut for one whole packed group. It reports false for all
// else, faults included. After the header of 8 bytes come any levels, the width as
// u16, and the values.
func (m *miniBlockLabels) readUsualChunk(out *Labels, at int, data []byte) bool {
	const header, levelBytes = 8, group / 8
	le := binary.LittleEndian
	start, sizeAt := header, 2
	nullable := m.layout.DefCompression != nil
	if nullable {
		start, sizeAt = header+levelBytes, 4
	}
	if len(data) < start+2 || nullable && (out.IsNull != nil || le.Uint32(data) != levelBytes<<16|group) {
		return false
	}
	size := int(le.Uint16(data[sizeAt:]))
	width := int(le.Uint16(data[start:]))
	if width > 16 || size != 2+packedSize(width) || padTo8(start+size) != len(data) {
		return false
	}
	values := (*[group]uint16)(out.Values[at:])
	simd.Unpack(values, data[start+2:], width)
	if m.dictionary != nil && !simd.Lookup(values[:], m.dictionary) {
		return false
	}
	if nullable {
		out.Nulls += simd.BlendNulls(values, (*[levelBytes]byte)(data[header:]))
	}
	return true
}

// readChunk decodes a chunk of n rows whose first would be out's row at.
func (m *miniBlockLabels) readChunk(out *Labels, at, n int, stored []byte, s *LabelScratch) error {
	var c chunk
	if err := c.parse(stored, m.layout); err != nil {
		return err
	}
	from, to := max(at, 0), min(at+n, len(out.Values))
	part := out.slice(from, to)
	whole := to-from == n
	values := part.Values
	if !whole {
		s.values = mem.Sized(s.values, n)
		values = s.values
	}
	if err := m.decodeValues(values, &c, s); err != nil {
		return err
	}
	if !whole {
		copy(part.Values, values[from-at:])
	}
	if m.layout.DefCompression == nil {
		return nil
	}
	if c.levels != n {
		return errs.Corrupt("%d levels for %d rows", c.levels, n)
	}
	if whole && out.IsNull == nil && m.levels == packedLevels && n%group == 0 && len(c.def) == n/8 {
		for i := 0; i < n; i += group {
			out.Nulls += simd.BlendNulls((*[group]uint16)(values[i:]), (*[group / 8]byte)(c.def[i/8:]))
		}
		return nil
	}
	s.levels = mem.Sized(s.levels, n)
	if err := m.levels.decode(mem.Bytes(s.levels), &s.fixed, c.def); err != nil {
		return errs.At(err, "levels")
	}
	err := part.applyLevels(s.levels[from-at : to-at])
	out.Nulls += part.Nulls
	return err
}

func (m *miniBlockLabels) decodeValues(dst []uint16, c *chunk, s *LabelScratch) error {
	if m.values == entropyLabels && m.dictionary != nil && m.decodePlanes(dst, c.values[0], s) {
		return nil
	}
	decoded := mem.Bytes(dst)
	if m.values.size != 2 {
		s.indices = mem.Sized(s.indices, len(dst)*m.values.size)
		decoded = s.indices
	}
	if err := m.values.decode(decoded, &s.fixed, c.values[:m.values.buffers()]...); err != nil {
		return err
	}
	if m.dictionary == nil {
		return nil
	}
	var ok bool
	switch m.values.size {
	case 1:
		ok = lookUp(dst, decoded, m.dictionary)
	case 2:
		ok = simd.Lookup(dst, m.dictionary)
	case 4:
		ok = lookUp(dst, mem.Cast[uint32](decoded), m.dictionary)
	default:
		ok = lookUp(dst, mem.Cast[uint64](decoded), m.dictionary)
	}
	if !ok {
		return errs.Corrupt("an index lies outside the dictionary of %d entries", len(m.dictionary))
	}
	return nil
}

// decodePlanes takes the byte planes of indices that fit 16 bits straight to labels.
// It reports false for all else, faults included.
func (m *miniBlockLabels) decodePlanes(dst []uint16, stored []byte, s *LabelScratch) bool {
	n := len(dst)
	planes, err := decompress(&s.indices, entropyLabels.scheme, stored, 4*n)
	if err != nil || len(planes) != 4*n || simd.Count(mem.Cast[uint16](planes[2*n:]), 0) != n {
		return false
	}
	low, high := planes[:n], planes[n:][:n]
	dictionary := m.dictionary
	for i := range dst {
		index := int(low[i]) | int(high[i])<<8
		if index >= len(dictionary) {
			return false
		}
		dst[i] = dictionary[index]
	}
	return true
}

func lookUp[T word](dst []uint16, indices []T, dictionary []uint16) bool {
	dst = dst[:len(indices)]
	for i, index := range indices {
		if uint64(index) >= uint64(len(dictionary)) {
			return false
		}
		dst[i] = dictionary[index]
	}
	return true
}
