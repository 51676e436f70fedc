package lancefile

import (
	"cmp"
	"context"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

type miniBlockReader struct {
	*leafReader
	layout *pb.MiniBlockLayout
	shape  *shape
	data   span
	chunks chunkTable
	// starts has, for each chunk and for the end, the rows that start before it.
	starts   []int
	rep, def levelDecoder
	values   decoder
	symbols  *fsst.Table
	// dictionary is nil unless the chunks hold its keys, in the codec keyCodec. They then need no values decoder.
	dictionary *dictionary
	keyCodec   fixedCodec
	// partial has the values of the chunk partialChunk, of which only some rows were wanted.
	partial      *array.Array
	partialChunk int
}

func (l *leafReader) openMiniBlock(ctx context.Context, p *page, layout *pb.MiniBlockLayout) (pageReader, error) {
	m := &miniBlockReader{leafReader: l, layout: layout, partial: array.New(l.leafType()), partialChunk: -1}
	var shapeErr, repErr, defErr, err error
	m.shape, shapeErr = shapeOf(layout.Layers, l.path)
	m.rep, repErr = l.newLevelDecoder(layout.RepCompression)
	m.def, defErr = l.newLevelDecoder(layout.DefCompression)
	m.chunks, m.data, err = l.file.chunksOf(ctx, p, layout)
	if err := cmp.Or(shapeErr, repErr, defErr, err); err != nil {
		return nil, err
	}
	if layout.Dictionary != nil {
		err = errs.At(m.openDictionary(ctx, p), "dictionary")
	} else {
		m.values, err = l.newDecoder(layout.ValueCompression, l.leafType(), false)
	}
	if err != nil {
		return nil, err
	}
	if m.values.buffers != int(layout.NumBuffers) {
		return nil, errs.Corrupt("%d value buffers, expected %d", layout.NumBuffers, m.values.buffers)
	}
	if err := m.findRowStarts(ctx, p); err != nil {
		return nil, err
	}
	if coded := layout.ValueCompression.GetFsst(); coded != nil && layout.Dictionary == nil {
		m.symbols, err = fsst.Parse(coded.SymbolTable)
	}
	return m.read, err
}

func (m *miniBlockReader) openDictionary(ctx context.Context, p *page) error {
	where, err := p.buffer(2)
	if err != nil {
		return err
	}
	entries := int(m.layout.NumDictionaryItems)
	m.dictionary, err = m.readDictionary(ctx, where, m.layout.Dictionary, m.leafType(), entries)
	if err != nil {
		return err
	}
	m.keyCodec, err = parseFixed(m.layout.ValueCompression)
	m.values.buffers = m.keyCodec.buffers()
	return err
}

// findRowStarts reads the repetition index of a list, which has two u64 per chunk:
// the rows that end in it, and the entries of a row that goes on in the next.
func (m *miniBlockReader) findRowStarts(ctx context.Context, p *page) error {
	m.starts = make([]int, len(m.chunks))
	for i, chunk := range m.chunks {
		m.starts[i] = int(chunk.value)
	}
	if m.shape.maxRep > 0 {
		stored, err := m.file.pageBuffer(ctx, p, len(p.buffers)-1)
		if err != nil {
			return err
		}
		index := mem.Cast[uint64](stored)
		if m.layout.RepetitionIndexDepth != 1 || len(index) != 2*(len(m.chunks)-1) {
			return errs.Corrupt("its repetition index has %d bytes for %d chunks", len(stored), len(m.chunks)-1)
		}
		ended := 0
		for i := 1; i < len(m.starts); i++ {
			ended += int(min(index[2*i-2], maxChunkValues))
			m.starts[i] = ended + int(min(index[2*i-1], 1))
			if m.starts[i] < m.starts[i-1] {
				return errs.Corrupt("its repetition index loses a row at chunk %d", i)
			}
		}
	}
	if rows := m.starts[len(m.starts)-1]; int64(rows) != p.rows {
		return errs.Corrupt("its chunks have %d rows, expected %d", rows, p.rows)
	}
	return nil
}

// holder returns the chunk in which a row starts.
func (m *miniBlockReader) holder(row int) int { return sort.SearchInts(m.starts, row+1) - 1 }

func (m *miniBlockReader) read(ctx context.Context, dst *array.Array, first, n int) error {
	from, to := m.holder(first), m.holder(first+n-1)+1
	if m.shape.maxRep > 0 {
		to = min(m.holder(first+n)+1, len(m.chunks)-1)
	}
	// Fewer rows would still need the chunks at both ends.
	if err := m.budget.checkStored(int64(m.chunks[to-1].offset) - int64(m.chunks[from+1].offset)); err != nil {
		return err
	}
	base := m.chunks[from].offset
	stored, err := m.file.read(ctx, m.data.part(int64(base), int64(m.chunks[to].offset-base)), &m.stored)
	if err != nil {
		return err
	}
	dst.Expand()
	if m.KeepSymbols && dst.Len == 0 {
		dst.Symbols = m.symbols
	}
	for i := from; i < to; i++ {
		before := m.filled()
		chunk := stored[m.chunks[i].offset-base : m.chunks[i+1].offset-base]
		if err := m.readChunk(ctx, dst, i, chunk, first-m.starts[i], first+n-m.starts[i], i == from); err != nil {
			return errs.At(err, "chunk %d", i)
		}
		if err := m.budget.spend(m.filled() - before); err != nil {
			return err
		}
		if err := m.admit(dst.Size(), 1); err != nil {
			return errs.At(err, "chunk %d", i)
		}
	}
	return nil
}

// readChunk appends the rows from first up to end, counted from the first that starts in the chunk.
func (m *miniBlockReader) readChunk(
	ctx context.Context, dst *array.Array, i int, stored []byte, first, end int, isFirst bool,
) error {
	var c chunk
	if err := c.parse(stored, m.layout); err != nil {
		return err
	}
	n := int(m.chunks[i+1].value - m.chunks[i].value)
	entries, err := m.decodeLevels(&c, n, m.starts[i+1]-m.starts[i])
	if err != nil {
		return err
	}
	from := 0
	if isFirst {
		from, _ = m.shape.skipRows(entries, first)
	}
	to, _ := m.shape.skipRows(entries, end)
	start, skipped, slots := dst.Len, m.shape.slots(entries.slice(0, from)), m.shape.slots(entries.slice(from, to))
	// The nulls come first, so that a dictionary can pass over their keys.
	m.place(m.shape, entries.slice(from, to), start)
	if err := m.appendSlots(ctx, dst, i, c.values[:m.values.buffers], skipped, skipped+slots); err != nil {
		return err
	}
	return finishLeaf(dst, start, slots)
}

// appendSlots appends the values of chunk i from one up to another.
func (m *miniBlockReader) appendSlots(
	ctx context.Context, dst *array.Array, i int, buffers [][]byte, from, to int,
) error {
	n := int(m.chunks[i+1].value - m.chunks[i].value)
	switch {
	case from == to:
		return nil
	case m.dictionary != nil:
		size := m.keyCodec.size
		m.index = mem.Sized(m.index, n*size)
		if err := m.decodeFixed(m.keyCodec, m.index, buffers...); err != nil {
			return err
		}
		return m.dictionary.appendStored(ctx, dst, m.index[from*size:to*size], size)
	case to-from == n:
		return m.values.decode(dst, n, buffers)
	}
	if m.partialChunk != i || m.partial.Symbols != dst.Symbols {
		m.partial.Reset().Symbols, m.partialChunk = dst.Symbols, -1
		if err := m.values.decode(m.partial, n, buffers); err != nil {
			return err
		}
		m.partialChunk = i
	}
	dst.AppendRange(m.partial, from, to)
	return nil
}

func (m *miniBlockReader) decodeLevels(c *chunk, values, rows int) (entries levels, err error) {
	entries.n = c.levels
	if m.layout.RepCompression == nil {
		entries.n = values
	}
	entries.rep, err = m.rep(&m.scratch.rep, c.rep, entries.n)
	if err != nil {
		return entries, err
	}
	entries.def, err = m.def(&m.scratch.def, c.def, entries.n)
	if err != nil {
		return entries, err
	}
	if err := m.shape.check(entries); err != nil {
		return entries, err
	}
	if _, started := m.shape.skipRows(entries, rows+1); started != rows || m.shape.slots(entries) != values {
		return entries, errs.Corrupt("its levels have %d rows and %d values, expected %d and %d",
			started, m.shape.slots(entries), rows, values)
	}
	return entries, nil
}
