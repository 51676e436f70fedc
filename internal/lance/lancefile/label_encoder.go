package lancefile

import (
	"encoding/binary"
	"math"
	"math/bits"
	"slices"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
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
	indexOf     []uint16 // by value: its place in the dictionary, if it has one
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
func (e *labelEncoder) encode(values, levels, distinct []uint16) *encodedLabels {
	nulls := simd.Count(levels, 1)
	if nulls == len(values) {
		e.best.labelEncoding = labelEncoding{allNull: true}
		e.best.chunks.reset()
		return &e.best
	}
	e.best.cost = math.MaxInt
	try := func(codec fixedCodec, stored, dictionary []uint16, extraCost int) {
		e.trial.labelEncoding = labelEncoding{nullable: nulls > 0, values: codec, dictionary: dictionary}
		e.encodeChunks(&e.trial, stored, levels)
		e.trial.cost = len(e.trial.chunks.data) + len(e.trial.chunks.words) + extraCost
		if !e.trial.chunks.oversized && e.trial.cost < e.best.cost {
			e.best, e.trial = e.trial, e.best
		}
	}
	try(packedLabels, values, nil, 0)
	width := 16
	if distinct != nil {
		width = bits.Len16(distinct[len(distinct)-1])
	}
	if width > 0 && mayHaveFewerRuns(values, levels, len(values)*width/8/3) {
		try(runLabels, values, nil, 0)
	}
	dictionaryCost := 2*len(distinct) + pageCost
	indexBytes := len(values) * bits.Len(uint(len(distinct)-1)) / 8
	savesBits := distinct != nil && len(distinct) <= 1<<width/2
	narrowed := savesBits && (e.identity != nil || dictionaryCost+indexBytes < e.best.cost)
	if narrowed {
		e.findIndices(values, distinct)
		try(packedLabels, e.indices, distinct, dictionaryCost)
	}
	switch {
	case e.identity == nil:
	case narrowed:
		try(entropyLabels, e.indices, distinct, dictionaryCost)
	case len(values) == LabelBatch || e.previous == entropyLabels:
		// The batches that follow are likely to share this dictionary.
		try(entropyLabels, values, e.identity, 2*len(e.identity)/16)
	default:
		try(entropyLabels, values, e.identity, 2*len(e.identity))
	}
	e.previous = e.best.values
	return &e.best
}

// eachLane has a 1 in each of the four 16-bit lanes of a word.
const eachLane = 0x0001_0001_0001_0001

func widthOf(values []uint16) int {
	var all uint64
	for ; len(values) >= 32; values = values[32:] {
		w := (*[8]uint64)(mem.Cast[uint64](values[:32]))
		all |= w[0] | w[1] | w[2] | w[3] | w[4] | w[5] | w[6] | w[7]
	}
	for _, value := range values {
		all |= uint64(value)
	}
	return bits.Len16(uint16(all | all>>16 | all>>32 | all>>48))
}

// mayHaveFewerRuns estimates from a few rows of every group, and errs towards yes.
func mayHaveFewerRuns(values, levels []uint16, limit int) bool {
	const sample = 32
	runs, sampled := 0, 0
	for start := 0; start < len(values); start += group + sample/2 {
		part := values[start:min(start+sample, len(values))]
		current := part[0]
		for i, value := range part {
			if levels[start+i] != 0 {
				value = current
			}
			if value != current {
				runs++
			}
			current = value
		}
		sampled += len(part)
	}
	return runs*len(values) <= limit*sampled*5/4
}

func (e *labelEncoder) findIndices(values, dictionary []uint16) {
	e.indexOf[0] = 0 // for nulls
	for index, value := range dictionary {
		e.indexOf[value] = uint16(index)
	}
	e.indices = append(e.indices[:0], values...)
	simd.Lookup(e.indices, e.indexOf)
}

func (e *labelEncoder) encodeChunks(out *encodedLabels, values, levels []uint16) {
	perChunk := entropyChunkValues
	switch out.values {
	case packedLabels:
		perChunk = group
	case runLabels:
		perChunk = runChunkValues
	}
	out.chunks.reset()
	c := &e.chunk
	for start := 0; start < len(values); start += perChunk {
		end := min(start+perChunk, len(values))
		c.levels, c.def = 0, nil
		c.values[0], c.values[1] = c.values[0][:0], c.values[1][:0]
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
		if raw := mem.Bytes(part); len(raw) <= packedSize(1) {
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
		limit := min(start+255, len(values))
		length := runLengthOf(values[start:limit], levels[start:limit])
		runs = binary.LittleEndian.AppendUint16(runs, values[start])
		lengths = append(lengths, byte(length))
		start += length
	}
	return runs, lengths
}

func runLengthOf(values, levels []uint16) int {
	words, levelWords := mem.Cast[uint64](values), mem.Cast[uint64](levels)
	first := uint64(values[0]) * eachLane
	for i, four := range words {
		if others := (four ^ first) &^ (levelWords[i] * 0xFFFF); others != 0 {
			return 4*i + bits.TrailingZeros64(others)/16
		}
	}
	end := 4 * len(words)
	for end < len(values) && (values[end] == values[0] || levels[end] == 1) {
		end++
	}
	return end
}
