package posting

import (
	"encoding/binary"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/mem"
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

func appendImpacts(dst []byte, last uint32, front []uint32) []byte {
	dst = binary.AppendUvarint(dst, uint64(last))
	dst = binary.AppendUvarint(dst, uint64(len(front)))
	previous := uint32(mostFrequent)
	for _, key := range front {
		step := uint64(frequencyOf(key)-frequencyOf(previous)-1) << 1
		if norms := key>>24 - previous>>24; norms == 1 {
			dst = binary.AppendUvarint(dst, step)
		} else {
			dst = binary.AppendUvarint(dst, step|1)
			dst = append(dst, byte(norms))
		}
		previous = key
	}
	return dst
}

// appendFront appends the keys that no other beats, which go from the least one to the highest frequency.
func appendFront(dst, keys []uint32, least, highest uint32) []uint32 {
	dst = append(dst, least)
	for frequencyOf(least) < highest {
		least = leastAbove(keys, frequencyOf(least))
		dst = append(dst, least)
	}
	return dst
}

// bound notes the bounds of a block of the first n pending postings.
func (f *Filter) bound(dst *Lists, n int, s summary) {
	start := len(f.front)
	f.front = appendFront(f.front, f.keys[:n], s.leastKey, s.highestCount)
	f.last = f.kept[n-1]
	// Norms round lengths down, so this weight is never too low.
	var weight float64
	for _, key := range f.front[start:] {
		frequency := float64(frequencyOf(key))
		length := float64(lengthOf(uint8(key >> 24)))
		if w := frequency / (frequency + k1*(1-b) + f.perToken*length); w > weight {
			weight = w
		}
	}
	f.weights = append(f.weights, weight)
	if dst.Impacts != nil {
		entries := dst.Impacts.Items[0]
		entries.Data = appendImpacts(entries.Data, f.last, f.front[start:])
		entries.EndValue()
	}
	if len(f.weights)%blocksPerGroup == 0 {
		f.endGroup()
	}
}

func (f *Filter) endGroup() {
	front := f.front
	if len(f.weights)%blocksPerGroup != 1 {
		least, highest := uint32(noKey), uint32(0)
		for _, key := range front {
			least = min(least, key)
			highest = max(highest, frequencyOf(key))
		}
		f.front = slices.Grow(front, len(front)+slack)
		front = appendFront(f.front, f.front, least, highest)[len(front):]
	}
	f.groups = appendImpacts(f.groups, f.last, front)
	f.groupEnds = append(f.groupEnds, len(f.groups))
	f.front = f.front[:0]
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
	scale := f.scale(length)
	highest := 0.0
	blocks := dst.Blocks.Items[0]
	for i, weight := range f.weights {
		highest = max(highest, weight)
		if f.BlockSize == SmallBlock {
			le.PutUint32(blocks.Value(blocks.Len-len(f.weights)+i), math.Float32bits(float32(weight*scale)))
		}
	}
	mem.Cast[uint32](dst.MaxScores.Extend(1))[0] = math.Float32bits(float32(highest * scale))
	f.weights, f.groups, f.groupEnds = f.weights[:0], f.groups[:0], f.groupEnds[:0]
}

// scale turns the weights of a list into scores.
func (f *Filter) scale(length int) float64 {
	known := &f.scales[length%len(f.scales)]
	if known.length != length {
		// Lance works in float32. Its rounding decides the logarithm of a token that nearly
		// every document has, and the margin covers it elsewhere.
		const margin = 1 + 1e-6
		rarity := (float32(f.documents.Kept)-float32(length)+0.5)/(float32(length)+0.5) + 1
		known.length = length
		known.scale = math.Log(float64(rarity)) * (k1 + 1) * margin
	}
	return known.scale
}
