package posting

import (
	"bytes"
	"encoding/binary"
	"errors"
	"math"
	"math/bits"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
)

var formats = []Format{{SmallBlock, false}, {SmallBlock, true}, {LargeBlock, false}}

func packBitByBit(values []uint32, width int) []byte {
	lanes, words := len(values)/32, make([]uint32, len(values)/32*width)
	for i, value := range values {
		for bit := range width {
			at := i/lanes*width + bit
			words[at/32*lanes+i%lanes] |= value >> bit & 1 << (at % 32)
		}
	}
	return mem.Bytes(words)
}

func TestPacking(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, n := range []int{SmallBlock, LargeBlock} {
		for width := range 33 {
			values, got := make([]uint32, n), make([]uint32, n)
			for i := range values {
				values[i] = random.Uint32() >> (32 - width) >> (random.IntN(min(width, 16)+1) * (i % 2))
			}
			if !bytes.Equal(appendPacked(nil, values, width), packBitByBit(values, width)) {
				t.Errorf("%d values of width %d are packed wrongly", n, width)
			}
			values[n/3] = math.MaxUint32 >> (width % 5 * 7)
			for i, codec := range []struct {
				write func([]byte, []uint32) []byte
				read  func([]uint32, []byte) ([]byte, bool)
			}{
				{appendSized, unpackSized}, {appendPatched, unpackPatched},
				{appendVarints, readVarints}, {appendCounts, readCounts},
			} {
				for _, values := range [][]uint32{values, slices.Repeat(values[:2], n/2)} {
					rest, ok := codec.read(got, codec.write(nil, values))
					if !ok || len(rest) > 0 || !slices.Equal(got, values) {
						t.Errorf("codec %d changes %d values of width %d", i, n, width)
					}
				}
			}
		}
	}
}

func newLists() *Lists {
	listOf := func(items string) *array.Array {
		return array.New(&array.Type{Kind: array.List, Children: []*array.Type{array.Of(items)}})
	}
	return &Lists{
		Blocks: listOf("large_binary"), Impacts: listOf("large_binary"),
		MaxScores: array.New(array.Of("float")), Lengths: array.New(array.Of("uint32")),
		Positions: array.New(array.Of("large_binary")), PositionStarts: listOf("uint32"),
	}
}

type entry struct {
	document, length uint32
	positions        []uint32
}

func sized(values []uint32) []byte {
	width := bits.Len32(slices.Max(values))
	return append([]byte{byte(width)}, packBitByBit(values, width)...)
}

func varints(values ...uint32) (data []byte) {
	for _, value := range values {
		data = binary.AppendUvarint(data, uint64(value))
	}
	return data
}

func impactsOf(entries []entry) []byte {
	var pairs []uint32
	for norm, highest := 0, 0; norm < 100; norm++ {
		before := highest
		for _, e := range entries {
			if int(normOf(e.length)) == norm {
				highest = max(highest, len(e.positions))
			}
		}
		if highest > before {
			pairs = append(pairs, uint32(norm<<24|(mostFrequent-highest)))
		}
	}
	return appendImpacts(nil, entries[len(entries)-1].document, pairs)
}

// plainly stores a list, with scores of 0.
func plainly(format Format, entries []entry) *Lists {
	l := newLists()
	for block := range slices.Chunk(entries, format.BlockSize) {
		var documents, steps, counts, positions []uint32
		for i, e := range block {
			documents = append(documents, e.document)
			steps = append(steps, e.document-block[max(i-1, 0)].document)
			counts = append(counts, uint32(len(e.positions)))
			positions = append(positions, e.positions...)
		}
		data := make([]byte, 4*(LargeBlock/format.BlockSize-1))
		switch {
		case len(block) == LargeBlock:
			data = appendPatched(slices.Concat(mem.Bytes(documents[:1]), sized(steps)), counts)
		case len(block) == format.BlockSize:
			data = slices.Concat(data, mem.Bytes(documents[:1]), sized(steps), sized(counts))
		case format.FixedTails:
			data = slices.Concat(data, mem.Bytes(documents), mem.Bytes(counts))
		default:
			data = append(data, varints(slices.Concat(documents[:1], steps[1:], counts)...)...)
		}
		l.Blocks.Items[0].AppendValue(data)
		l.Impacts.Items[0].AppendValue(impactsOf(block))
		array.Append(l.PositionStarts.Items[0], uint32(len(l.Positions.Data)))
		for ; len(positions) >= positionGroup; positions = positions[positionGroup:] {
			l.Positions.Data = append(l.Positions.Data, sized(positions[:positionGroup])...)
		}
		l.Positions.Data = append(l.Positions.Data, varints(positions...)...)
	}
	for group := range slices.Chunk(entries, blocksPerGroup*format.BlockSize) {
		l.Impacts.Items[0].AppendValue(impactsOf(group))
	}
	endList(l.Blocks)
	endList(l.Impacts)
	endPositions(l)
	array.Append(l.Lengths, uint32(len(entries)))
	return l
}

// sample returns a token's postings before and after a share of n documents is dropped.
func sample(n int, density, dropped float64) (documents *Documents, before, after []entry) {
	random := rand.New(rand.NewPCG(uint64(n), 7))
	documents = NewDocuments(n)
	for document := range n {
		e := entry{uint32(document), 1 + random.Uint32N(500), nil}
		stays := random.Float64() >= dropped
		for e.positions == nil || random.IntN(3) == 0 {
			run := slices.Repeat([]uint32{random.Uint32N(300)}, 1+random.IntN(200)/199*300)
			e.positions = append(e.positions, run...)
		}
		if random.Float64() < density {
			before = append(before, e)
			e.document = uint32(documents.Kept)
			if stays {
				after = append(after, e)
			}
		}
		documents.Add([]uint64{map[bool]uint64{true: 1}[stays]}, 0)
		documents.SetLengths(document, []uint32{e.length})
	}
	return documents, before, after
}

func TestFilterWritesWhatAFreshBuildWould(t *testing.T) {
	for _, format := range formats {
		for _, c := range []struct {
			n                int
			density, dropped float64
		}{
			{1, 1, 0}, {256, 1, 0}, {8192, 1, 0}, {300, 1, 1},
			{10000, 1, 0.05}, {10000, 0.3, 0.5}, {40000, 0.002, 0.3}, {9000, 1, 0.99},
		} {
			documents, before, after := sample(c.n, c.density, c.dropped)
			filter := NewFilter(format, documents)
			src, want := plainly(format, before), plainly(format, after)
			for range 2 {
				got := newLists()
				kept := testkit.Must(filter.Append(got, src, 0))
				if kept != (len(after) > 0) {
					t.Fatalf("%v %v: kept is %v", format, c, kept)
				}
				if !kept {
					continue
				}
				checkScores(t, format, documents, after, got)
				for i, pair := range [][2]*array.Array{
					{got.Blocks.Items[0], want.Blocks.Items[0]}, {got.Impacts.Items[0], want.Impacts.Items[0]},
					{got.Lengths, want.Lengths}, {got.Positions, want.Positions},
					{got.PositionStarts.Items[0], want.PositionStarts.Items[0]},
				} {
					if !bytes.Equal(pair[0].Data, pair[1].Data) || !slices.Equal(pair[0].Offsets, pair[1].Offsets) {
						t.Errorf("%v %v: column %d differs", format, c, i)
					}
				}
			}
		}
	}
}

// checkScores wants bounds that hold and are close, and then clears those of the blocks.
func checkScores(t *testing.T, format Format, documents *Documents, entries []entry, got *Lists) {
	all, has := float64(documents.Kept), float64(len(entries))
	rarity := math.Log(float64(float32((all-has+0.5)/(has+0.5)) + 1))
	check := func(stored []byte, entries []entry) {
		var want float64
		for _, e := range entries {
			count := float64(len(e.positions))
			want = max(want, rarity*2.2*count/(count+1.2*(0.25+0.75*float64(e.length)*all/float64(documents.Tokens))))
		}
		if bound := float64(math.Float32frombits(le.Uint32(stored))); bound < want || bound > 1.13*want {
			t.Errorf("%v: the bound is %v for a score of %v", format, bound, want)
		}
		clear(stored[:4])
	}
	check(got.MaxScores.Data, entries)
	for i := 0; format.BlockSize == SmallBlock && i < got.Blocks.Items[0].Len; i++ {
		check(got.Blocks.Items[0].Value(i), entries[i*SmallBlock:min(len(entries), (i+1)*SmallBlock)])
	}
}

func TestFilterRefuses(t *testing.T) {
	documents, _, _ := sample(10, 1, 0)
	one := []uint32{1}
	for _, format := range formats {
		for _, entries := range [][]entry{
			{{10, 1, one}}, {{3, 1, one}, {3, 1, one}}, {{3, 1, one}, {2, 1, one}}, {{3, 1, nil}, {4, 1, one}},
		} {
			_, err := NewFilter(format, documents).Append(newLists(), plainly(format, entries), 0)
			testkit.WantError(t, err, errs.ErrCorrupt, "block 0")
		}
	}
}

func FuzzFilter(f *testing.F) {
	documents, entries, _ := sample(600, 1, 0.3)
	for i, format := range formats {
		for _, n := range []int{5, format.BlockSize} {
			l := plainly(format, entries[:n])
			f.Add(uint8(i), uint16(n), l.Blocks.Items[0].Data, l.Positions.Data, uint32(0))
		}
	}
	f.Fuzz(func(t *testing.T, format uint8, n uint16, block, positions []byte, start uint32) {
		l := newLists()
		l.Blocks.Items[0].AppendValue(block)
		l.Positions.Data = positions
		array.Append(l.PositionStarts.Items[0], start)
		array.Append(l.Lengths, uint32(n))
		endList(l.Blocks)
		endPositions(l)
		_, err := NewFilter(formats[int(format)%len(formats)], documents).Append(newLists(), l, 0)
		if err != nil && !errors.Is(err, errs.ErrCorrupt) {
			t.Error(err)
		}
	})
}
