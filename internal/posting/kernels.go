package posting

import "math"

// The loops over a block's postings. Each has a twin in AVX2 and NEON, which
// `go test -bench Kernel ./internal/posting` times beside it.

// slack is how far past its last value a vector kernel may read or write.
const slack = 8

// A key orders postings by their norm, in its top byte, and then from the highest
// frequency down, which it holds inverted. No posting has noKey.
const noKey = math.MaxUint32

func frequencyOf(key uint32) uint32 { return ^key & mostFrequent }

// buffers are the postings on their way through a filter.
type buffers struct {
	// The block that is being read or written.
	steps, counts [LargeBlock + slack]uint32
	// The postings that are not yet written, with their new documents.
	kept, keys [2*LargeBlock + slack]uint32
	pending    int
}

// keep adds those of a block's n postings that stay to the pending ones. It takes
// the document before the block, and returns the last one, or -1 for a bad block.
func (w *buffers) keep(d *Documents, n, document int) int {
	// A gather takes signed offsets, and reads the place after each too.
	if vectorized && uint(len(d.places)-1) < math.MaxInt32 && cap(d.places) > len(d.places) {
		return keepVector(w, n, document, &d.places[0], &d.before[0], len(d.places)-1)
	}
	return w.keepScalar(d, n, document)
}

func (w *buffers) keepScalar(d *Documents, n, document int) int {
	places, before, at := d.places, d.before, uint(w.pending)
	for i, step := range w.steps[:n] {
		count := w.counts[i]
		if document += int(step); uint(document) >= uint(len(places)) || step == 0 || count-1 >= mostFrequent {
			return -1
		}
		p := uint32(places[document])
		w.kept[at%(2*LargeBlock)] = before[uint(document)/runLength] + uint32(uint8(p)>>1)
		w.keys[at%(2*LargeBlock)] = (p<<16 | mostFrequent) ^ count
		at += uint(p & 1)
	}
	w.pending = int(at)
	return document
}

// summary describes a block that is about to be written.
type summary struct {
	longestStep, highestCount, tokens, leastKey uint32
}

// split fills steps and counts from the first n pending postings. The first step is 0.
func (w *buffers) split(n int) (s summary) {
	if vectorized {
		splitVector(w, n, &s)
		return s
	}
	return w.splitScalar(n)
}

func (w *buffers) splitScalar(n int) summary {
	s, previous := summary{leastKey: noKey}, w.kept[0]
	for i, document := range w.kept[:n] {
		key := w.keys[uint8(i)]
		step, count := document-previous, frequencyOf(key)
		w.steps[uint8(i)], w.counts[uint8(i)], previous = step, count, document
		s = summary{max(s.longestStep, step), max(s.highestCount, count), s.tokens + count, min(s.leastKey, key)}
	}
	return s
}

// leastAbove returns the least of the keys whose frequency is above some other, or noKey.
// There must be a key, and slack after the last.
func leastAbove(keys []uint32, frequency uint32) uint32 {
	if vectorized {
		return leastAboveVector(&keys[:len(keys)+slack][0], len(keys), frequency)
	}
	return leastAboveScalar(keys, frequency)
}

func leastAboveScalar(keys []uint32, frequency uint32) uint32 {
	least := uint32(noKey)
	for _, key := range keys {
		least = min(least, key|uint32(int32(frequencyOf(key)-frequency-1)>>31))
	}
	return least
}
