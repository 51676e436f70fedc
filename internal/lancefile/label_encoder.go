package lancefile

import (
	"encoding/binary"
	"math/bits"
	"slices"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/simd"
)

var (
	packedLabels = fixedCodec{kind: inlinePacked, size: 2}
	runLabels    = fixedCodec{kind: runLength, size: 2}
	// Stock Lance splits only values of 32 bits and more, so these are dictionary indices.
	entropyLabels = fixedCodec{kind: byteSplit, size: 4, scheme: pb.Scheme_SCHEME_ZSTD}
)

const (
	runChunkValues     = 4096
	entropyChunkValues = 16384 // the most that fit a chunk's 32 KiB
	// pageCost is about what the metadata and padding of one more page take.
	pageCost = 256
)

// labelEncoding is what the batches of one page have in common.
type labelEncoding struct {
	allNull, nullable bool
	values            fixedCodec
	dictionary        []uint16
}

func (e labelEncoding) equal(other labelEncoding) bool {
	return e.allNull == other.allNull && e.nullable == other.nullable && e.values == other.values &&
		slices.Equal(e.dictionary, other.dictionary)
}

type encodedLabels struct {
	labelEncoding
	chunks chunkBuilder
	cost   int // in bytes
}

// labelEncoder picks the smallest encoding for each batch.
type labelEncoder struct {
	identity []uint16 // every value in order; nil unless entropy coding is on

	best, trial encodedLabels
	indexOf     []uint16 // by value: 1 + its place in dictionary, or 0
	dictionary  []uint16
	indices     []uint16
	previous    fixedCodec
	def         []byte
	chunk       chunk
	planes      planeCoder
}

func newLabelEncoder(limit int, compact bool) *labelEncoder {
	e := &labelEncoder{indexOf: make([]uint16, limit)}
	for value := 0; compact && value < limit; value++ {
		e.identity = append(e.identity, uint16(value))
	}
	return e
}

// encode returns a result that is valid until the next call.
func (e *labelEncoder) encode(values, levels []uint16) *encodedLabels {
	nulls := simd.Count(levels, 1)
	if nulls == len(values) {
		e.best.labelEncoding = labelEncoding{allNull: true}
		e.best.chunks.reset()
		return &e.best
	}
	e.best.cost = -1
	try := func(codec fixedCodec, stored, dictionary []uint16, extraCost int) {
		e.trial.labelEncoding = labelEncoding{nullable: nulls > 0, values: codec, dictionary: dictionary}
		e.encodeChunks(&e.trial, stored, levels)
		e.trial.cost = len(e.trial.chunks.data) + len(e.trial.chunks.words) + extraCost
		if !e.trial.chunks.oversized && (e.best.cost < 0 || e.trial.cost < e.best.cost) {
			e.best, e.trial = e.trial, e.best
		}
	}
	try(packedLabels, values, nil, 0)
	width := widthOf(values)
	if hasFewerRuns(values, levels, len(values)*width/8/3) {
		try(runLabels, values, nil, 0)
	}
	narrowed := e.buildDictionary(values, levels, 1<<width/2)
	if narrowed {
		try(packedLabels, e.indices, e.dictionary, 2*len(e.dictionary)+pageCost)
	}
	switch {
	case e.identity == nil:
	case narrowed:
		try(entropyLabels, e.indices, e.dictionary, 2*len(e.dictionary)+pageCost)
	case len(values) == LabelBatch || e.previous == entropyLabels:
		// The batches that follow are likely to share this dictionary.
		try(entropyLabels, values, e.identity, 2*len(e.identity)/16)
	default:
		try(entropyLabels, values, e.identity, 2*len(e.identity))
	}
	e.previous = e.best.values
	return &e.best
}

func widthOf(values []uint16) int {
	var all uint64
	for _, four := range cast.Slice[uint64](values) {
		all |= four
	}
	for _, value := range values[len(values)&^3:] {
		all |= uint64(value)
	}
	return bits.Len16(uint16(all | all>>16 | all>>32 | all>>48))
}

// hasFewerRuns gives up as soon as the rows so far are well over their share of limit.
func hasFewerRuns(values, levels []uint16, limit int) bool {
	runs, current := 0, values[0]
	for start := 0; start < len(values); start += group {
		for i := start; i < min(start+group, len(values)); i++ {
			if values[i] != current && levels[i] == 0 {
				runs, current = runs+1, values[i]
			}
		}
		if runs > limit*start/len(values)+2*group {
			return false
		}
	}
	return runs < limit
}

// buildDictionary sets dictionary and indices if there are at most limit distinct values.
func (e *labelEncoder) buildDictionary(values, levels []uint16, limit int) bool {
	for _, value := range e.dictionary {
		e.indexOf[value] = 0
	}
	e.dictionary = e.dictionary[:0]
	for i, value := range values {
		if e.indexOf[value]|levels[i] == 0 {
			if len(e.dictionary) >= limit {
				return false
			}
			e.dictionary = append(e.dictionary, value)
			e.indexOf[value] = 1
		}
	}
	// Sorted, so that batches with the same values share a page.
	slices.Sort(e.dictionary)
	for index, value := range e.dictionary {
		e.indexOf[value] = uint16(index + 1)
	}
	e.indices = cast.Sized(e.indices, len(values))
	for i, value := range values {
		e.indices[i] = (e.indexOf[value] - 1) & (levels[i] - 1)
	}
	return true
}

func (e *labelEncoder) encodeChunks(out *encodedLabels, values, levels []uint16) {
	perChunk := map[fixedKind]int{inlinePacked: group, runLength: runChunkValues, byteSplit: entropyChunkValues}[out.values.kind]
	out.chunks.reset()
	c := &e.chunk
	for start := 0; start < len(values); start += perChunk {
		end := min(start+perChunk, len(values))
		c.levels, c.def, c.values[0], c.values[1] = 0, nil, c.values[0][:0], c.values[1][:0]
		if out.nullable {
			e.def = appendPackedLevels(e.def[:0], levels[start:end])
			c.levels, c.def = end-start, e.def
		}
		switch part := values[start:end]; out.values {
		case packedLabels:
			width := widthOf(part)
			c.values[0] = appendGroup16(binary.LittleEndian.AppendUint16(c.values[0], uint16(width)), part, width)
		case runLabels:
			c.values[0], c.values[1] = appendLabelRuns(c.values[0], c.values[1], part, levels[start:end])
		default:
			c.values[0] = e.planes.appendFrame(c.values[0], part)
		}
		out.chunks.add(end-start, c, out.values.buffers())
	}
}

// appendGroup16 packs up to a group of values, filled up with zeros.
func appendGroup16(dst []byte, values []uint16, width int) []byte {
	start := len(dst)
	dst = slices.Grow(dst, packedSize(width))[:start+packedSize(width)]
	if len(values) == group {
		simd.Pack(dst[start:], (*[group]uint16)(values), width)
		return dst
	}
	var padded [group]uint16
	copy(padded[:], values)
	simd.Pack(dst[start:], &padded, width)
	return dst
}

func appendPackedLevels(dst []byte, levels []uint16) []byte {
	for part := range slices.Chunk(levels, group) {
		// Readers take a remainder for raw when both forms are equally long.
		if raw := cast.Bytes(part); len(raw) <= packedSize(1) {
			dst = append(dst, raw...)
		} else {
			dst = appendGroup16(dst, part, 1)
		}
	}
	return dst
}

// appendLabelRuns lets a null extend the run before it, since its value means nothing.
func appendLabelRuns(runs, lengths []byte, values, levels []uint16) (_, _ []byte) {
	for start := 0; start < len(values); {
		end, limit := start+1, min(start+255, len(values))
		for end < limit && (values[end]^values[start])&(levels[end]-1) == 0 {
			end++
		}
		runs, lengths = binary.LittleEndian.AppendUint16(runs, values[start]), append(lengths, byte(end-start))
		start = end
	}
	return runs, lengths
}
