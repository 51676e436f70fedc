package lancefile

import (
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/fsst"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

// Chunks have the sizes that stock Lance gives them, which balance scans against takes.
const (
	flatChunkBytes  = 8<<10 - 6
	mostChunkValues = 4 * group
)

// valueScratch is the working memory for encoding values.
type valueScratch struct {
	lengths, padded, keys, loose []byte
	planes                       planeCoder
	distinct                     array.Distinct
	strings                      *fsst.Encoder
	coded                        array.Array
	sample                       *array.Array
	positions                    []int
}

func always(n int) func(int) int { return func(int) int { return n } }

// flatChunk is how many values of that many bits go in a chunk.
func flatChunk(valueBits int) func(int) int {
	return always(min(max(1<<bits.Len(uint(8*flatChunkBytes/max(valueBits, 1)))>>1, 2), mostChunkValues))
}

func isInteger(t *array.Type) bool {
	bits := storedBits(t)
	return t.Kind == array.Fixed && (bits == 8 || bits == 16 || bits == 32 || bits == 64)
}

func (p *leafPage) chooseValues(a *array.Array, longest int) valueEncoding {
	switch {
	case isInteger(a.Type):
		return p.chooseIntegers(a.Data, measure(a.Data, a.Width))
	case a.Kind == array.Variable:
		return p.compressed(p.variableChunks(p.withSymbols(a, longest)), p.general)
	case a.Kind == array.FixedList:
		vector := vectorLayoutOf(a)
		sizes := vector.sizes(nil, 8)
		encode := func(buffers [][]byte, from, to int) {
			vector.encode(a, from, to, func(i int) *[]byte { return &buffers[i] })
		}
		return valueEncoding{vector.describe(), len(sizes), flatChunk(sum(sizes)), encode}
	case a.Kind == array.Struct:
		encode := func(buffers [][]byte, from, to int) { buffers[0] = appendPlainItems(buffers[0], a, from, to) }
		return valueEncoding{describePacked(a.Type), 1, flatChunk(8 * plainSize(a.Type)), encode}
	}
	valueBits := storedBits(a.Type)
	encode := func(buffers [][]byte, from, to int) { buffers[0] = appendFlat(buffers[0], a, from, to) }
	return p.compressed(valueEncoding{flatCompression(valueBits), 1, flatChunk(valueBits), encode}, p.general)
}

func sum(values []int) (total int) {
	for _, value := range values {
		total += value
	}
	return total
}

func (p *leafPage) chooseIntegers(values []byte, stats integerStats) valueEncoding {
	codec, bytes := stats.best()
	if p.named == "none" {
		codec.kind = flat
	}
	chosen := p.compressed(p.integerChunks(codec, values), p.general)
	split := fixedCodec{kind: byteSplit, size: stats.size}
	var other valueEncoding
	switch {
	case stats.size < 4:
		return chosen
	case !p.general.isNone():
		// Packing hides from a compressor the bytes that values have in common.
		plain := p.compressed(p.integerChunks(fixedCodec{kind: flat, size: stats.size}, values), p.general)
		if codec.kind == inlinePacked && p.sampledSize(plain, stats.n) < p.sampledSize(chosen, stats.n) {
			chosen = plain
		}
		other = p.compressed(p.integerChunks(split, values), p.general)
	case p.MostPerRow > 0 && float64(bytes) > p.MostPerRow*float64(stats.n):
		split.scheme = pb.Scheme_SCHEME_ZSTD
		other = valueEncoding{split.describe(), 1, always(mostChunkValues), func(buffers [][]byte, from, to int) {
			buffers[0] = p.planes.appendValues(buffers[0], values[from*split.size:to*split.size], split.size)
		}}
	default:
		return chosen
	}
	// Split values are slower to read, so they must save an eighth, unless the size is held to a limit.
	size, otherSize := p.sampledSize(chosen, stats.n), p.sampledSize(other, stats.n)
	if otherSize < size-size/8 || otherSize < size && p.MostPerRow > 0 {
		return other
	}
	return chosen
}

// sampledSize encodes a few pieces of n values.
func (p *leafPage) sampledSize(values valueEncoding, n int) (size int) {
	for start := 0; start < n; start += max(n/4, mostChunkValues) {
		for from, end := start, min(start+mostChunkValues, n); from < end; from += values.most(from) {
			c := p.encodeChunk(values, from, min(from+values.most(from), end), levels{}, fixedCodec{}, fixedCodec{})
			size += 16 + len(c.values[0]) + len(c.values[1])
		}
	}
	return size
}

func (p *leafPage) integerChunks(codec fixedCodec, values []byte) valueEncoding {
	most := flatChunk(8 * codec.size)
	switch codec.kind {
	case inlinePacked:
		most = always(group)
	case runLength:
		most = always(mostChunkValues)
	}
	return valueEncoding{codec.describe(), codec.buffers(), most, func(buffers [][]byte, from, to int) {
		if part := values[from*codec.size : to*codec.size]; codec.kind == runLength {
			buffers[0], buffers[1] = appendRuns(buffers[0], buffers[1], part, codec.size)
		} else {
			buffers[0] = p.appendBlock(buffers[0], codec, part)
		}
	}}
}

// compressed applies general compression to the first buffer of each chunk.
func (p *leafPage) compressed(inner valueEncoding, how compression) valueEncoding {
	if how.isNone() {
		return inner
	}
	return valueEncoding{how.around(inner.described), inner.buffers, inner.most, func(buffers [][]byte, from, to int) {
		inner.encode(buffers, from, to)
		p.loose, buffers[0] = buffers[0], p.compress(p.loose[:0], buffers[0], how)
	}}
}

// withSymbols returns strings compressed with a table of symbols where Lance would do that.
func (p *leafPage) withSymbols(a *array.Array, longest int) *array.Array {
	const leastBytes, leastLength = 32 << 10, 5
	wanted := p.named == "fsst" || p.named == "" && isText(a.Type) && longest >= leastLength
	if !wanted || a.Symbols != nil || len(a.Data)+4*a.Len < leastBytes {
		return a
	}
	return p.encodeSymbols(a)
}

// encodeSymbols returns an array that is valid until the next call, or a if symbols gain nothing.
func (s *valueScratch) encodeSymbols(a *array.Array) *array.Array {
	if s.strings == nil {
		s.strings = new(fsst.Encoder)
	}
	coded := &s.coded
	coded.Type, coded.Len, coded.Nulls, coded.Offsets = a.Type, a.Len, a.Nulls, mem.Sized(coded.Offsets, a.Len+1)
	coded.Symbols, coded.Offsets[0] = s.strings.Train(a.Data, a.Offsets), 0
	coded.Data = s.strings.EncodeAll(coded.Data[:0], coded.Offsets[1:], a.Data, a.Offsets)
	if len(coded.Data) >= len(a.Data) {
		return a
	}
	return coded
}

func describeVariable(a *array.Array) *pb.Compression {
	variable := &pb.Variable{Offsets: flatCompression(8 * a.OffsetSize())}
	described := &pb.Compression{Kind: &pb.Compression_Variable{Variable: variable}}
	if a.Symbols == nil {
		return described
	}
	coded := &pb.Fsst{SymbolTable: a.Symbols.Stored(), Values: described}
	return &pb.Compression{Kind: &pb.Compression_Fsst{Fsst: coded}}
}

func (p *leafPage) variableChunks(a *array.Array) valueEncoding {
	size := a.OffsetSize()
	most := func(from int) int {
		n := 2
		for ; n < a.Len-from && n < mostChunkValues; n *= 2 {
			if end := min(from+2*n, a.Len); a.Offsets[end]-a.Offsets[from]+(end-from+1)*size > p.chunkBytes {
				break
			}
		}
		return n
	}
	return valueEncoding{describeVariable(a), 1, most, func(buffers [][]byte, from, to int) {
		out := array.AppendOffsets(buffers[0], a.Offsets[from:to+1], (to-from+1)*size-a.Offsets[from], size)
		out = append(out, a.Data[a.Offsets[from]:a.Offsets[to]]...)
		buffers[0] = append(out, padding[:-len(out)&(size-1)]...)
	}}
}

func describePacked(t *array.Type) *pb.Compression {
	packed := &pb.PackedStruct{Values: flatCompression(8 * plainSize(t))}
	for _, member := range t.Children {
		packed.BitsPerValue = append(packed.BitsPerValue, uint64(8*plainSize(member)))
	}
	return &pb.Compression{Kind: &pb.Compression_PackedStruct{PackedStruct: packed}}
}

// appendPlainItems is the inverse of decodePlainItem.
func appendPlainItems(dst []byte, a *array.Array, from, to int) []byte {
	switch a.Kind {
	case array.FixedList:
		return appendPlainItems(dst, a.Items[0], from*a.Width, to*a.Width)
	case array.Struct:
		for row := from; row < to; row++ {
			for _, member := range a.Items {
				dst = appendPlainItems(dst, member, row, row+1)
			}
		}
		return dst
	}
	return append(dst, a.Data[from*a.Width:to*a.Width]...)
}
