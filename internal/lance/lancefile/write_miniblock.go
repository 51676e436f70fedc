package lancefile

import (
	"math/bits"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// valueEncoding turns a page's values into the buffers of its chunks.
type valueEncoding struct {
	described *pb.Compression
	buffers   int
	// most returns how many values from one on a chunk should have: a power of two, or all that are left.
	most func(from int) int
	// encode appends to the empty buffers.
	encode func(buffers [][]byte, from, to int)
}

// storedDictionary is the third buffer of a page.
type storedDictionary struct {
	described *pb.Compression
	entries   int
	data      []byte
}

// The levels of a chunk take at most about this many bits, which leaves room for its values.
const chunkLevelBits = 12 << 13

func (p *leafPage) writeMiniBlock(values valueEncoding, dictionary *storedDictionary) error {
	layout := &pb.MiniBlockLayout{
		ValueCompression: values.described, Layers: p.layers, NumBuffers: uint64(values.buffers),
		NumItems: uint64(p.values.Len), HasLargeChunk: p.w.file.version.hasLargeChunks(),
	}
	var repCodec, defCodec fixedCodec
	if p.entries.rep != nil {
		repCodec = p.levelCodec(p.entries.rep, p.shape.maxRep)
		layout.RepCompression, layout.RepetitionIndexDepth = repCodec.describe(), 1
	}
	if p.entries.def != nil {
		defCodec = p.levelCodec(p.entries.def, p.shape.maxDef)
		layout.DefCompression = defCodec.describe()
	}
	index, err := p.buildChunks(values, repCodec, defCodec)
	if err != nil {
		return err
	}
	buffers := [][]byte{p.chunks.words, p.chunks.data}
	if dictionary != nil {
		layout.Dictionary, layout.NumDictionaryItems = dictionary.described, uint64(dictionary.entries)
		buffers = append(buffers, dictionary.data)
	}
	if index != nil {
		buffers = append(buffers, mem.Bytes(index))
	}
	page := &pb.PageLayout{Kind: &pb.PageLayout_MiniBlock{MiniBlock: layout}}
	return p.w.emit(p.values.Type, p.rows, page, buffers...)
}

// buildChunks returns the repetition index of a list.
func (p *leafPage) buildChunks(values valueEncoding, repCodec, defCodec fixedCodec) (index []uint64, err error) {
	p.chunks.reset()
	p.chunks.large = p.w.file.version.hasLargeChunks()
	mostLevels := min(chunkLevelBits/max(bits.Len16(p.shape.maxRep)+bits.Len16(p.shape.maxDef), 1), 1<<14)
	for from, entry := 0, 0; from < p.values.Len; {
		var c chunk
		n := min(values.most(from), p.values.Len-from)
		var end int
		for ; ; n = 1 << (bits.Len(uint(n-1)) - 1) {
			end = p.entryAfter(entry, from, n)
			if end-entry <= mostLevels {
				c = p.encodeChunk(values, from, from+n, p.entries.slice(entry, end), repCodec, defCodec)
				if p.chunks.fits(&c, values.buffers) {
					break
				}
			}
			// Only the last chunk may have a single value.
			if n <= 2 {
				return nil, errSplit
			}
		}
		if from == 0 {
			p.chunks.reserve(min(c.size(values.buffers)*(p.values.Len/n), p.values.Size()))
		}
		p.chunks.add(n, &c, values.buffers)
		if p.entries.rep != nil {
			index = p.appendIndex(index, entry, end)
		}
		from, entry = from+n, end
	}
	markLastChunk(p.chunks.words, p.chunks.large)
	return index, nil
}

// entryAfter returns the end of the entries that have n slots, the first of which is slot from.
func (p *leafPage) entryAfter(entry, from, n int) int {
	if from+n == p.values.Len {
		return p.entries.n
	} else if p.entries.n == p.values.Len {
		return entry + n
	}
	for n > 0 {
		entry, n = entry+n, n-p.shape.slots(p.entries.slice(entry, entry+n))
	}
	return entry
}

func (p *leafPage) encodeChunk(
	values valueEncoding, from, to int, entries levels, repCodec, defCodec fixedCodec,
) (c chunk) {
	for i := range p.parts {
		p.parts[i] = p.parts[i][:0]
	}
	if entries.rep != nil {
		p.parts[0] = p.appendBlock(p.parts[0], repCodec, mem.Bytes(entries.rep))
		c.levels, c.rep = entries.n, p.parts[0]
	}
	if entries.def != nil {
		p.parts[1] = p.appendBlock(p.parts[1], defCodec, mem.Bytes(entries.def))
		c.levels, c.def = entries.n, p.parts[1]
	}
	values.encode(p.parts[2:], from, to)
	copy(c.values[:], p.parts[2:])
	return c
}

// appendIndex adds the rows that end in a chunk, and the entries of one that goes on.
func (p *leafPage) appendIndex(index []uint64, from, to int) []uint64 {
	ended, open := simd.Count(p.entries.rep[from+1:min(to+1, p.entries.n)], p.shape.maxRep), 0
	if to == p.entries.n {
		ended++
	}
	for to < p.entries.n && open < to-from && p.entries.rep[to-open] != p.shape.maxRep {
		open++
	}
	return append(index, uint64(ended), uint64(open))
}
