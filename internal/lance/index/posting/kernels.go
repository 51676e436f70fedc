package posting

import (
	"math"

	"github.com/rowremap/remap/internal/mem"
)

// The loops over a block's postings. Each has a twin in AVX2 and NEON, which
// `go test -bench Kernel ./internal/lance/index/posting` times beside it.

// slack is how far past its last value a vector kernel may read or write.
const slack = 8

// A key orders postings by their norm, in its top byte, and then from the highest
// frequency down, which it holds inverted. No posting has noKey.
const noKey = math.MaxUint32

func frequencyOf(key uint32) uint32 { return ^key & mostFrequent }

// buffers are the postings on their way through a filter.
type buffers struct {
	// The block that is being read or written. Its varints pass through steps, with the counts behind.
	steps  [2*LargeBlock + slack]uint32
	counts [LargeBlock + slack]uint32
	// The postings that are not yet written, with their new documents.
	kept, keys [2*LargeBlock + slack]uint32
	pending    int
	// These are for the vector kernels.
	padded [3 + 8*LargeBlock + 16]byte
	places [LargeBlock]place //nolint:unused // the assembly uses it
}

// keep adds those of a block's n postings that stay to the pending ones. It takes
// the document before the block, and returns the last one, or -1 for a bad block.
func (w *buffers) keep(d *Documents, n, document int) int {
	if vectorized && len(d.places) > 0 {
		return keepVector(w, n, document, &d.places[0], &d.before[0], len(d.places)-1)
	}
	return w.keepScalar(d, n, document)
}

func (w *buffers) keepScalar(d *Documents, n, document int) int {
	places, before := d.places, d.before
	at := uint(w.pending)
	for i, step := range w.steps[:n] {
		count := w.counts[i]
		document += int(step)
		if uint(document) >= uint(len(places)) || step == 0 || count-1 >= mostFrequent {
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
	s := summary{leastKey: noKey}
	previous := w.kept[0]
	for i, document := range w.kept[:n] {
		key := w.keys[uint8(i)]
		step, count := document-previous, frequencyOf(key)
		w.steps[uint8(i)], w.counts[uint8(i)] = step, count
		previous = document
		s.longestStep = max(s.longestStep, step)
		s.highestCount = max(s.highestCount, count)
		s.tokens += count
		s.leastKey = min(s.leastKey, key)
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

// readTail fills steps and counts from varints, which must be all that data holds.
func (w *buffers) readTail(data []byte, n int) bool {
	if size := len(data); vectorized && size > 0 && size <= 8*n && data[size-1] < 0x80 {
		copy(w.padded[3:], data)
		*(*[16]byte)(w.padded[3+size:]) = [16]byte{}
		if readVarintsVector(&w.steps[0], 2*n, &w.padded[3], size) == 2*n {
			copy(w.counts[:n], w.steps[n:])
			return true
		}
	}
	return w.readTailScalar(data, n)
}

func (w *buffers) readTailScalar(data []byte, n int) bool {
	data, ok := readVarints(w.steps[:n], data)
	if !ok {
		return false
	}
	data, ok = readCounts(w.counts[:n], data)
	return ok && len(data) == 0
}

// appendTail appends n steps and counts as varints. No step is above longest.
func (w *buffers) appendTail(dst []byte, n int, longest uint32) []byte {
	if !vectorized || longest >= 1<<28 {
		return w.appendTailScalar(dst, n)
	}
	copy(w.steps[n:], w.counts[:n])
	at := len(dst)
	out := mem.Extend(&dst, 4*(2*n+slack))
	size := writeVarintsVector(&out[0], &w.steps[0], 2*n)
	return dst[:at+size]
}

func (w *buffers) appendTailScalar(dst []byte, n int) []byte {
	dst = appendVarints(dst, w.steps[:n])
	return appendCounts(dst, w.counts[:n])
}
