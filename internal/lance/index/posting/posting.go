// Package posting drops documents from the posting lists of full-text indexes, and
// renumbers the others.
//
// A list is a row of blocks, each with ascending documents and their frequencies:
//
//	f32           the highest score, unless blocks are large
//	full block    u32 first document, packed steps from it, packed frequencies (patched if large)
//	last block    varint steps from 0, varint frequencies; or with FixedTails, u32 documents and frequencies
package posting

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// The block sizes.
const (
	SmallBlock = 128
	LargeBlock = 256
)

// mostFrequent is how often a document may have one token.
const mostFrequent = 1<<24 - 1

// Format is how the lists of a partition are stored.
type Format struct {
	BlockSize  int
	FixedTails bool
}

// Lists are the columns of some posting lists. Those after Lengths may be nil.
type Lists struct {
	Blocks, MaxScores, Lengths, Impacts *array.Array
	// Positions has a stream per list, and PositionStarts where each block's part of it starts.
	Positions, PositionStarts *array.Array
	// DocumentPositions, of format 1, has an item per posting instead.
	DocumentPositions *array.Array
}

// Filter copies the lists of one partition. After an error it cannot be used again.
type Filter struct {
	Format
	// Tokens sums the frequencies of all postings that were written.
	Tokens uint64

	documents *Documents
	buffers
	positions []uint32

	perToken float64
	// front has the keys that no other beats in each block of a group, and last is the group's last document.
	front     []uint32
	last      uint32
	weights   []float64
	groups    []byte
	groupEnds []int
	// scales saves most logarithms, as short lists share their lengths.
	scales [256]struct {
		length int
		scale  float64
	}
}

// NewFilter takes documents whose lengths are set.
func NewFilter(format Format, documents *Documents) *Filter {
	perToken := k1 * b * float64(documents.Kept) / float64(max(documents.Tokens, 1))
	return &Filter{Format: format, documents: documents, perToken: perToken}
}

func itemsOf(list *array.Array, row int) (first, n int) {
	return list.Offsets[row], list.Offsets[row+1] - list.Offsets[row]
}

func endList(list *array.Array) {
	list.Offsets = append(list.Offsets, list.Items[0].Len)
	list.Len++
}

// Append adds what is left of a list to dst, and reports whether anything is.
func (f *Filter) Append(dst, src *Lists, row int) (bool, error) {
	length := int(array.Values[uint32](src.Lengths)[row])
	first, blocks := itemsOf(src.Blocks, row)
	if blocks != (length+f.BlockSize-1)/f.BlockSize {
		return false, errs.Corrupt("it has %d blocks for %d postings", blocks, length)
	}
	if err := checkPositions(src, row, blocks, length); err != nil {
		return false, err
	}
	written, previous := 0, -1
	for block := range blocks {
		n := min(f.BlockSize, length-block*f.BlockSize)
		before := previous
		if !f.decode(src.Blocks.Items[0].Value(first+block), n, previous) {
			return false, errs.Corrupt("block %d does not hold %d postings", block, n)
		}
		previous = f.keep(f.documents, n, previous)
		if previous < 0 {
			return false, errs.Corrupt("block %d has a frequency that is not from 1 to %d, "+
				"or documents that are out of order or not among the %d", block, mostFrequent, f.documents.Len())
		}
		if src.Positions != nil && !f.keepPositions(src, row, block, n, before) {
			return false, errs.Corrupt("the positions of block %d do not fit its frequencies", block)
		}
		if src.DocumentPositions != nil {
			f.copyPositions(dst, src, src.DocumentPositions.Offsets[row]+block*f.BlockSize, n, before)
		}
		if f.pending >= f.BlockSize {
			written += f.write(dst, f.BlockSize)
		}
	}
	if f.pending > 0 {
		written += f.write(dst, f.pending)
	}
	if written > 0 {
		f.endBounds(dst, written)
		endList(dst.Blocks)
		endPositions(dst)
		array.Append(dst.Lengths, uint32(written))
	}
	return written > 0, nil
}

// decode fills counts, and steps with the distances from each document to the one before.
func (f *Filter) decode(data []byte, n, previous int) (ok bool) {
	if f.BlockSize == SmallBlock {
		data = data[min(4, len(data)):] // the score
	}
	switch {
	case n == f.BlockSize:
		ok = f.readFullBlock(data, n)
	case f.FixedTails:
		ok = f.readFixedTail(data, n)
	default:
		ok = f.readTail(data, n)
	}
	f.steps[0] -= uint32(previous)
	return ok
}

// readFullBlock and readFixedTail make the first step that from document 0, as readTail does.
func (w *buffers) readFullBlock(data []byte, n int) bool {
	if len(data) <= 4 {
		return false
	}
	first := le.Uint32(data)
	data, ok := unpackSized(w.steps[:n], data[4:])
	if !ok {
		return false
	}
	w.steps[0] += first
	if n == LargeBlock {
		data, ok = unpackPatched(w.counts[:n], data)
	} else {
		data, ok = unpackSized(w.counts[:n], data)
	}
	return ok && len(data) == 0
}

func (w *buffers) readFixedTail(data []byte, n int) bool {
	if len(data) != 8*n {
		return false
	}
	steps := w.steps[:n]
	copy(mem.Bytes(steps), data)
	copy(mem.Bytes(w.counts[:n]), data[4*n:])
	for i := n - 1; i > 0; i-- {
		steps[i] -= steps[i-1]
	}
	return true
}

// write makes a block of the first n pending postings, and returns n.
func (f *Filter) write(dst *Lists, n int) int {
	blocks := dst.Blocks.Items[0]
	s := f.split(n)
	f.bound(dst, n, s)
	data := blocks.Data
	steps, frequencies := f.steps[:n], f.counts[:n]
	if f.BlockSize == SmallBlock {
		data = append(data, 0, 0, 0, 0) // endBounds puts the score here
	}
	switch {
	case n == f.BlockSize:
		data = le.AppendUint32(data, f.kept[0])
		data = appendUpTo(data, steps, s.longestStep)
		if n == LargeBlock {
			data = appendPatched(data, frequencies)
		} else {
			data = appendUpTo(data, frequencies, s.highestCount)
		}
	case f.FixedTails:
		data = append(data, mem.Bytes(f.kept[:n])...)
		data = append(data, mem.Bytes(frequencies)...)
	default:
		steps[0] = f.kept[0]
		data = f.appendTail(data, n, f.last)
	}
	blocks.Data = data
	blocks.EndValue()
	f.Tokens += uint64(s.tokens)
	if dst.Positions != nil {
		f.writePositions(dst, int(s.tokens))
	}
	copy(f.keys[:], f.keys[n:f.pending])
	f.pending = copy(f.kept[:], f.kept[n:f.pending])
	return n
}
