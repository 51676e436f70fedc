package posting

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// The positions of a block are packed groups of positionGroup, and varints for the rest. Each is
// a step from the one before in the same document, so dropping a document changes no other.
const positionGroup = 128

func checkPositions(src *Lists, row, blocks, length int) error {
	if src.Positions != nil {
		if _, n := itemsOf(src.PositionStarts, row); n != blocks {
			return errs.Corrupt("it has positions for %d of %d blocks", n, blocks)
		}
	}
	if src.DocumentPositions != nil {
		if _, n := itemsOf(src.DocumentPositions, row); n != length {
			return errs.Corrupt("it has positions for %d of %d postings", n, length)
		}
	}
	return nil
}

// keepPositions sets aside the positions that stay of the block that was read, which follows a document.
func (f *Filter) keepPositions(src *Lists, row, block, n, document int) bool {
	first, blocks := itemsOf(src.PositionStarts, row)
	starts := array.Values[uint32](src.PositionStarts.Items[0])[first:]
	data := src.Positions.Value(row)
	start, end := int(starts[block]), len(data)
	if block+1 < blocks {
		end = int(starts[block+1])
	}
	total := 0
	for _, count := range f.counts[:n] {
		total += int(count)
	}
	if start > end || end > len(data) || total > positionGroup*(end-start) {
		return false
	}
	all := mem.Extend(&f.positions, total)
	if !decodePositions(all, data[start:end]) {
		return false
	}
	// The positions from run up to at all stay, and have yet to move down to kept.
	kept, run, at := 0, 0, 0
	for i, step := range f.steps[:n] {
		next := at + int(f.counts[i])
		document += int(step)
		if !f.documents.Stays(document) {
			kept += copy(all[kept:], all[run:at])
			run = next
		}
		at = next
	}
	kept += copy(all[kept:], all[run:])
	f.positions = f.positions[:len(f.positions)-total+kept]
	return true
}

// decodePositions fills dst, and reports whether that is just what data holds.
func decodePositions(dst []uint32, data []byte) (ok bool) {
	for ; len(dst) >= positionGroup; dst = dst[positionGroup:] {
		data, ok = unpackSized(dst[:positionGroup], data)
		if !ok {
			return false
		}
	}
	data, ok = readCounts(dst, data)
	return ok && len(data) == 0
}

// writePositions makes the first n positions that were set aside those of a block.
func (f *Filter) writePositions(dst *Lists, n int) {
	stream := dst.Positions
	rest := f.positions[:n]
	array.Append(dst.PositionStarts.Items[0], uint32(len(stream.Data)-stream.Offsets[stream.Len]))
	for ; len(rest) >= positionGroup; rest = rest[positionGroup:] {
		stream.Data = appendSized(stream.Data, rest[:positionGroup])
	}
	stream.Data = appendCounts(stream.Data, rest)
	left := copy(f.positions, f.positions[n:])
	f.positions = f.positions[:left]
}

// copyPositions is keepPositions and writePositions for format 1. The block's items start at first.
func (f *Filter) copyPositions(dst, src *Lists, first, n, document int) {
	to, from := dst.DocumentPositions.Items[0], src.DocumentPositions.Items[0]
	run := first
	for i, step := range f.steps[:n] {
		document += int(step)
		if !f.documents.Stays(document) {
			to.AppendRange(from, run, first+i)
			run = first + i + 1
		}
	}
	to.AppendRange(from, run, first+n)
}

func endPositions(dst *Lists) {
	if dst.Positions != nil {
		dst.Positions.EndValue()
		endList(dst.PositionStarts)
	}
	if dst.DocumentPositions != nil {
		endList(dst.DocumentPositions)
	}
}
