package posting

import (
	"encoding/binary"
	"math"

	"github.com/rowremap/remap/internal/cast"
)

// A top-k search skips the blocks whose bounds say that they cannot compete.
//
// The impacts of a list are an entry per block, and then one per group of blocks. An entry is
// varints: the last document, a count, and that many pairs of frequency and norm that no posting
// beats in both. A pair is the step in frequency less 1, shifted left. Its low bit says that a byte
// with the step in norm follows; otherwise that step is 1.
const blocksPerGroup = 32

// The constants of BM25.
const (
	k1 = 1.2
	b  = 0.75
)

type impact struct {
	frequency uint32
	norm      uint8
}

// frontier collects the highest frequency for each norm.
type frontier [256]uint32

// drain appends the pairs that no other beats, and empties the frontier. No norm is below least or above most.
func (f *frontier) drain(dst []impact, least, most uint8) []impact {
	var highest uint32
	used := f[least : int(most)+1]
	for i, frequency := range used {
		if frequency > highest {
			dst, highest = append(dst, impact{frequency, least + uint8(i)}), frequency
		}
	}
	clear(used)
	return dst
}

func appendImpacts(dst []byte, last uint32, pairs []impact) []byte {
	dst = binary.AppendUvarint(binary.AppendUvarint(dst, uint64(last)), uint64(len(pairs)))
	var previous impact
	for _, pair := range pairs {
		step := uint64(pair.frequency-previous.frequency-1) << 1
		if pair.norm-previous.norm == 1 {
			dst = binary.AppendUvarint(dst, step)
		} else {
			dst = append(binary.AppendUvarint(dst, step|1), pair.norm-previous.norm)
		}
		previous = pair
	}
	return dst
}

// collect adds postings to the frontier of a block, and returns the range of norms that it used.
func (f *Filter) collect(postings []uint64, tokens uint64) (least, most uint8) {
	// Most frequencies are 1, and of those only the shortest document counts.
	shortest, found := uint64(255), uint(0)
	if tokens == uint64(len(postings)) {
		for _, posting := range postings {
			shortest = min(shortest, posting&255)
		}
	} else {
		for _, posting := range postings {
			f.higher[uint8(found)] = uint32(posting)
			shortest, found = min(shortest, posting&255), found+uint((511-uint64(uint32(posting)))>>63)
		}
	}
	f.block[uint8(shortest)] = 1
	longest := uint32(shortest)
	for _, pair := range f.higher[:found] {
		f.block[uint8(pair)], longest = max(f.block[uint8(pair)], pair>>8), max(longest, pair&255)
	}
	return uint8(shortest), uint8(longest)
}

// bound notes the bounds of a block, whose frequencies add up to tokens.
func (f *Filter) bound(dst *Lists, postings []uint64, tokens uint64) {
	least, most := f.collect(postings, tokens)
	last := uint32(postings[len(postings)-1] >> 32)
	f.pairs = f.block.drain(f.pairs[:0], least, most)
	// Norms round lengths down, so this weight is never too low.
	var weight float64
	for _, pair := range f.pairs {
		frequency := float64(pair.frequency)
		weight = max(weight, frequency/(frequency+k1*(1-b)+f.perToken*float64(lengthOf(pair.norm))))
		f.group[pair.norm] = max(f.group[pair.norm], pair.frequency)
	}
	f.groupLeast, f.groupMost = min(f.groupLeast, least), max(f.groupMost, most)
	f.weights, f.last = append(f.weights, weight), last
	if dst.Impacts != nil {
		entries := dst.Impacts.Items[0]
		entries.Data = appendImpacts(entries.Data, last, f.pairs)
		entries.EndValue()
	}
	if len(f.weights)%blocksPerGroup == 0 {
		f.endGroup()
	}
}

func (f *Filter) endGroup() {
	f.pairs = f.group.drain(f.pairs[:0], f.groupLeast, f.groupMost)
	f.groups = appendImpacts(f.groups, f.last, f.pairs)
	f.groupEnds, f.groupLeast, f.groupMost = append(f.groupEnds, len(f.groups)), 255, 0
}

// endBounds completes the bounds of a list, now that its length is known.
func (f *Filter) endBounds(dst *Lists, length int) {
	if len(f.weights)%blocksPerGroup != 0 {
		f.endGroup()
	}
	if dst.Impacts != nil {
		start := 0
		for _, end := range f.groupEnds {
			dst.Impacts.Items[0].AppendValue(f.groups[start:end])
			start = end
		}
		endList(dst.Impacts)
	}
	// Lance works in float32. Its rounding decides the logarithm of a token that nearly
	// every document has, and the margin covers it elsewhere.
	const margin = 1 + 1e-6
	rarity := (float32(f.documents.Kept)-float32(length)+0.5)/(float32(length)+0.5) + 1
	scale, highest := math.Log(float64(rarity))*(k1+1)*margin, 0.0
	blocks := dst.Blocks.Items[0]
	for i, weight := range f.weights {
		if highest = max(highest, weight); f.BlockSize == SmallBlock {
			le.PutUint32(blocks.Value(blocks.Len-len(f.weights)+i), math.Float32bits(float32(weight*scale)))
		}
	}
	cast.Slice[uint32](dst.MaxScores.Extend(1))[0] = math.Float32bits(float32(highest * scale))
	f.weights, f.groups, f.groupEnds = f.weights[:0], f.groups[:0], f.groupEnds[:0]
}
