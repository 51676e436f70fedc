package lancefile

import (
	"context"
	"encoding/binary"
	"math"
	"math/bits"
	"sort"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// A mini-block page keeps its values in chunks. Buffer 0 has one word per chunk,
// u16 or (with large chunks) u32: the chunk takes ((word >> 4) + 1) * 8 bytes of
// buffer 1 and holds 1 << (word & 15) values. The last chunk holds the rest.
//
// A chunk is a header, the repetition levels, the definition levels and the
// value buffers, each padded to 8 bytes. The header has the number of levels as
// u16, the u16 size of each kind of level that the page has, and the size of
// each value buffer as u16 or (with large chunks) u32.

const (
	maxSmallChunkBytes = 32 << 10
	maxChunkValues     = 1 << 16
	maxValueBuffers    = 4
)

// chunkStart is where a chunk begins, in values and in bytes of its page.
type chunkStart struct{ value, offset uint32 }

// chunkTable locates the chunks of a page. It ends with the page's totals.
type chunkTable []chunkStart

// chunksOf returns a mini-block page's chunk table, and where its chunks lie.
func (f *File) chunksOf(ctx context.Context, p *page, layout *pb.MiniBlockLayout) (chunkTable, span, error) {
	data, err := p.buffer(1)
	if err != nil {
		return nil, data, err
	}
	words, err := f.read(ctx, p.buffers[0], new([]byte))
	if err != nil {
		return nil, data, err
	}
	chunks, err := parseChunkTable(words, layout, data.size)
	return chunks, data, err
}

func parseChunkTable(words []byte, layout *pb.MiniBlockLayout, dataSize int64) (chunkTable, error) {
	wordSize := 2
	if layout.HasLargeChunk {
		wordSize = 4
	}
	if layout.NumItems > math.MaxUint32 || dataSize > math.MaxUint32 {
		return nil, errs.Unsupported("a page of %d values in %d bytes is above the limit of 2^32",
			layout.NumItems, dataSize)
	}
	chunks := len(words) / wordSize
	if len(words)%wordSize != 0 || chunks == 0 {
		return nil, errs.Corrupt("%d bytes of chunk words, expected a positive multiple of %d", len(words), wordSize)
	}
	table := make(chunkTable, chunks+1)
	var values, size uint64
	for i := range chunks {
		word := uint64(binary.LittleEndian.Uint16(words[i*wordSize:]))
		if layout.HasLargeChunk {
			word = uint64(binary.LittleEndian.Uint32(words[i*wordSize:]))
		}
		size += (word>>4 + 1) * 8
		if i < chunks-1 {
			values += 1 << (word & 15)
		} else if layout.NumItems-values <= maxChunkValues {
			values = layout.NumItems
		} else {
			return nil, errs.Corrupt("the last chunk would hold %d values, more than any chunk can",
				layout.NumItems-values)
		}
		if values > layout.NumItems || size > uint64(dataSize) {
			return nil, errs.Corrupt("chunk %d ends at value %d and byte %d, but the page has %d and %d",
				i, values, size, layout.NumItems, dataSize)
		}
		table[i+1] = chunkStart{uint32(values), uint32(size)}
	}
	return table, nil
}

// find returns the chunk that holds a value.
func (t chunkTable) find(value int64) int {
	return sort.Search(len(t)-1, func(i int) bool { return int64(t[i+1].value) > value })
}

// chunk is the parts of one chunk.
type chunk struct {
	levels   int
	rep, def []byte
	values   [maxValueBuffers][]byte
}

func (c *chunk) parse(data []byte, layout *pb.MiniBlockLayout) error {
	if layout.NumBuffers > maxValueBuffers {
		return errs.Corrupt("%d value buffers in a chunk, expected at most %d", layout.NumBuffers, maxValueBuffers)
	}
	var header [6 + 4*maxValueBuffers]byte // enough for any header, so that short data fails below
	copy(header[:], data)
	at := 0
	next := func(present, wide bool) int {
		switch {
		case !present:
			return 0
		case wide:
			at += 4
			return int(binary.LittleEndian.Uint32(header[at-4:]))
		}
		at += 2
		return int(binary.LittleEndian.Uint16(header[at-2:]))
	}
	c.levels = next(true, false)
	var sizes [2 + maxValueBuffers]int
	sizes[0] = next(layout.RepCompression != nil, false)
	sizes[1] = next(layout.DefCompression != nil, false)
	for i := range layout.NumBuffers {
		sizes[2+i] = next(true, layout.HasLargeChunk)
	}
	for i, size := range sizes[:2+layout.NumBuffers] {
		at = padTo8(at)
		if at+size > len(data) {
			return errs.Corrupt("its header names %d bytes but it has %d", at+size, len(data))
		}
		switch part := data[at : at+size : at+size]; i {
		case 0:
			c.rep = part
		case 1:
			c.def = part
		default:
			c.values[i-2] = part
		}
		at += size
	}
	return nil
}

func padTo8(n int) int { return (n + 7) &^ 7 }

// chunkBuilder gathers the chunks of a page and their words.
type chunkBuilder struct {
	words, data []byte
	large       bool
	oversized   bool // some chunk does not fit its word
}

func (b *chunkBuilder) reset() { b.words, b.data, b.oversized = b.words[:0], b.data[:0], false }

// size is at least the bytes that a chunk takes.
func (c *chunk) size(buffers int) int {
	size := 24 + padTo8(len(c.rep)) + padTo8(len(c.def))
	for _, values := range c.values[:buffers] {
		size += padTo8(len(values))
	}
	return size
}

// fits reports whether a chunk's size fits its word.
func (b *chunkBuilder) fits(c *chunk, buffers int) bool {
	return c.size(buffers) <= maxSmallChunkBytes || b.large && c.size(buffers) < math.MaxInt32
}

// reserve makes room in an empty builder, and some to spare for later pages.
func (b *chunkBuilder) reserve(bytes int) {
	if cap(b.data) < bytes {
		b.data = mem.Huge[byte](max(bytes+bytes/4, 2*cap(b.data)))[:0]
	}
}

// add appends a chunk of n values. Levels that the page does not have are nil.
func (b *chunkBuilder) add(n int, c *chunk, buffers int) {
	le := binary.LittleEndian
	start := len(b.data)
	b.data = le.AppendUint16(b.data, uint16(c.levels))
	for _, levels := range [...][]byte{c.rep, c.def} {
		if levels != nil {
			b.data = le.AppendUint16(b.data, uint16(len(levels)))
		}
	}
	for _, values := range c.values[:buffers] {
		b.data = b.appendWord(b.data, len(values))
	}
	for _, part := range append([][]byte{nil, c.rep, c.def, 3 + maxValueBuffers: nil}[:3], c.values[:buffers]...) {
		copy(mem.Extend(&b.data, len(part)), part)
		b.data = append(b.data, padding[:-len(b.data)&7]...)
	}
	size := len(b.data) - start
	b.oversized = b.oversized || size > maxSmallChunkBytes
	b.words = b.appendWord(b.words, (size/8-1)<<4|bits.TrailingZeros(uint(n))&15)
}

func (b *chunkBuilder) appendWord(dst []byte, word int) []byte {
	if b.large {
		return binary.LittleEndian.AppendUint32(dst, uint32(word))
	}
	return binary.LittleEndian.AppendUint16(dst, uint16(word))
}

// markLastChunk clears the value count in the last word, as the format asks.
func markLastChunk(words []byte, large bool) {
	if large {
		words = words[:len(words)-2]
	}
	words[len(words)-2] &^= 15
}
