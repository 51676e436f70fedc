package permfile

import (
	"bytes"
	"context"
	"io"
	"math"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// Several tasks can copy a permutation, each to a part that has only some consecutive blocks. The parts, laid end to
// end, need only a footer to be a whole file. What that takes is in each part's summary:
//
//	n first block, n end block, n sum of the hashes of its positions, n that sum for its share of all positions,
//	the extents of its blocks, and for each candidate for a merge: n first, n last, n size of its segment
//	a trailer as that of a whole permutation, but with "RMPS"
const summaryMagic = "RMPS"

// Part is what [CopyPart] has written.
type Part struct {
	Bytes   int64
	Summary []byte
}

type summary struct {
	firstBlock, endBlock int
	sum, expected        uint64
	blocks               []byte
	candidates           []*candidate
}

// summing returns a check that only adds up hashes, the same in every process.
func summing(live uint64) *bijection { return &bijection{live: live} }

// shareOf returns where one of some even parts of a number starts.
func shareOf(total uint64, part, parts int) uint64 {
	return total/uint64(parts)*uint64(part) + min(uint64(part), total%uint64(parts))
}

// EndOfPart returns the source row before which one of some even parts of the blocks ends.
func (r *Reader) EndOfPart(part, parts int) uint64 {
	shape := r.info.Shape
	return min(shareOf(uint64(shape.Blocks()), part+1, parts)*uint64(shape.BlockRows), shape.Rows)
}

// CopyPart is [Copy] for one such part. The options must not change the size of blocks. Only the
// deletions among the part's rows are looked at.
func CopyPart(ctx context.Context, out io.Writer, r *Reader, options Options, part, parts int) (Part, error) {
	w, err := newWriter(out, options)
	if err != nil {
		return Part{}, err
	}
	defer w.Abort()
	if w.info.Shape.BlockRows != r.info.Shape.BlockRows || part < 0 || part >= parts {
		return Part{}, errs.Invalid("%s has no part %d of %d in blocks of %d rows",
			r.info.Name, part, parts, w.info.Shape.BlockRows)
	}
	first := int(shareOf(uint64(len(w.blocks)), part, parts))
	end := int(shareOf(uint64(len(w.blocks)), part+1, parts))
	w.isPart = true
	w.unique = summing(w.info.Live)
	w.blocks = w.blocks[:end]
	w.block = first
	if err := w.startBlock(); err != nil {
		return Part{}, err
	}
	write := func(_ uint64, _, live []uint64) error { return w.Write(live) }
	if err := r.within(first, end).eachBlockOf(ctx, first, end, w.sources, ExactDeletions, write); err != nil {
		return Part{}, err
	}
	expected := w.unique.sumOf(shareOf(w.info.Live, part, parts), shareOf(w.info.Live, part+1, parts))
	data := appendNumbers(nil, uint64(first), uint64(end), w.unique.sum, expected)
	for _, block := range w.blocks[first:] {
		data = block.appendTo(data)
	}
	for _, c := range w.candidates {
		data = appendNumbers(data, c.first, c.last, uint64(c.toByte-c.fromByte))
	}
	data, err = withTrailer(data, summaryMagic)
	return Part{Bytes: w.Size(), Summary: data}, err
}

func withTrailer(footer []byte, magic string) ([]byte, error) {
	var whole bytes.Buffer
	err := (&output{out: &whole}).finish(footer, magic)
	return whole.Bytes(), err
}

func (p Part) parse(ctx context.Context, blocks int) (summary, error) {
	data, _, err := readFooter(ctx, store.Bytes{Data: p.Summary}, summaryMagic, usualTail)
	if err != nil {
		return summary{}, errs.At(err, "summary")
	}
	c := cursor{data: data}
	var s summary
	s.firstBlock = int(c.number("the first block", uint64(blocks)))
	s.endBlock = max(int(c.number("the last block", uint64(blocks))), s.firstBlock)
	s.sum = c.number("a sum", math.MaxUint64)
	s.expected = c.number("a sum", math.MaxUint64)
	s.blocks = c.bytes("the list of blocks", extentSize*(s.endBlock-s.firstBlock))
	for len(c.data) > 0 {
		found := new(candidate)
		found.first = c.number("the start of a stretch", maxRows)
		found.last = c.number("the end of a stretch", maxRows)
		found.toByte = int(c.number("the size of a stretch", math.MaxUint32))
		s.candidates = append(s.candidates, found)
	}
	return s, errs.At(c.err, "summary")
}

// CheckPart decodes a stored part of a copy of r, and compares its positions with the summary.
func CheckPart(ctx context.Context, r *Reader, stored store.File, part Part) error {
	s, err := part.parse(ctx, r.info.Shape.Blocks())
	if err != nil {
		return errs.At(err, "%s", stored.Name())
	}
	info := r.info
	info.Name = stored.Name()
	blocks := append(make([]byte, extentSize*s.firstBlock), s.blocks...)
	copied := newReader(info, &file{cached: store.Cached(stored), end: uint64(stored.Size()), blocks: blocks})
	found := summing(info.Live)
	err = copied.eachBlockOf(ctx, s.firstBlock, s.endBlock, newSourceRows(info.Sources), AnyDeletions,
		func(_ uint64, _, live []uint64) error {
			found.add(live) // the reader has checked their range
			return nil
		})
	if err != nil {
		return err
	}
	if found.sum != s.sum {
		return errs.Corrupt("%s does not have the positions that were written to it", stored.Name())
	}
	return nil
}

// JoinParts returns the footer that makes a whole file of all parts of a copy, laid end to end. It fails unless
// each position belongs to one row. Parts have no merges; the footer is nil if those would make [Copy] write a
// much smaller file. The sources' deletions are not looked at.
func JoinParts(ctx context.Context, options Options, parts []Part) (footer []byte, err error) {
	info, err := options.info()
	if err != nil {
		return nil, err
	}
	var blocks []extent
	var candidates []*candidate
	var size, balance uint64
	for i, part := range parts {
		s, err := part.parse(ctx, info.Shape.Blocks())
		if err != nil {
			return nil, errs.At(err, "part %d", i)
		}
		if s.firstBlock != len(blocks) {
			return nil, errs.Corrupt("part %d starts at block %d, expected %d", i, s.firstBlock, len(blocks))
		}
		start := size
		for at := 0; at < len(s.blocks); at += extentSize {
			block := parseExtent(s.blocks[at:])
			block.offset = size
			size += uint64(block.size)
			blocks = append(blocks, block)
		}
		if size-start != uint64(part.Bytes) {
			return nil, errs.Corrupt("part %d has %d bytes, but its blocks have %d", i, part.Bytes, size-start)
		}
		balance += s.sum - s.expected
		candidates = append(candidates, s.candidates...)
	}
	switch {
	case len(blocks) != info.Shape.Blocks():
		return nil, errs.Corrupt("the parts have %d blocks, expected %d", len(blocks), info.Shape.Blocks())
	case balance != 0:
		return nil, errs.Corrupt("the parts do not give each position to one row")
	}
	// A file this small meets the bound for merged runs as it is.
	const fewBitsPerRow = 3
	if 8*size > fewBitsPerRow*info.Shape.Rows && savedByMerging(candidates) > size/16 {
		return nil, nil
	}
	return withTrailer(appendFooter(nil, info, blocks), Magic)
}

// savedByMerging is about the bytes that merges would save.
func savedByMerging(candidates []*candidate) (bytes uint64) {
	for _, m := range findMerges(candidates) {
		if len(m.members) > 1 {
			bytes += uint64(max(m.saving(labelWidth(len(m.ends))), 0))
		}
	}
	return bytes
}
