package permfile

import (
	"errors"
	"io"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// WriterBytes is the most memory that a [Writer] holds, besides some 200 bytes for each block.
const WriterBytes = 16 << 20

// Writer streams a permutation. It belongs to one goroutine. After an error it only returns that error.
type Writer struct {
	out     output
	info    Info
	sources sourceRows
	unique  *bijection
	blocks  []extent
	err     error
	// isPart says that candidates for a merge are only listed.
	isPart bool
	// added counts the positions so far.
	added uint64

	// The block being filled.
	block     int
	deleted   []uint64
	positions []uint64
	live      int

	encoder encoder
	encoded []byte
	listed  []byte
	bitmap  []uint64

	// Blocks with candidates for a merge wait in the spool, since only the last block shows which merges pay.
	spool      spool
	waiting    []waitingBlock
	candidates []*candidate
}

type waitingBlock struct {
	block      int
	offset     int64
	size       int
	candidates []*candidate
}

var errFinished = errors.New("the permutation writer is already closed")

// NewWriter starts a permutation on a stream, which holds a valid one only after Close. The caller must call
// Close or Abort.
func NewWriter(out io.Writer, options Options) (*Writer, error) {
	w, err := newWriter(out, options)
	if err != nil {
		return nil, err
	}
	if live := w.sources.live; options.DeletedOf == nil && live != w.info.Live {
		return nil, w.otherLiveRows(live)
	}
	w.unique = newBijection(w.info.Live, exactPositions)
	if err := w.startBlock(); err != nil {
		return nil, err
	}
	return w, nil
}

func newWriter(out io.Writer, options Options) (*Writer, error) {
	info, err := options.info()
	if err != nil {
		return nil, err
	}
	sources := options.sourceRows()
	blocks := make([]extent, info.Shape.Blocks())
	return &Writer{out: output{out: out}, info: info, sources: sources, blocks: blocks}, nil
}

func (w *Writer) otherLiveRows(live uint64) error {
	return errs.Invalid("the sources have %d live rows, but the destinations have %d", live, w.info.Live)
}

func (w *Writer) startBlock() (err error) {
	w.positions = w.positions[:0]
	if w.block == len(w.blocks) {
		return nil
	}
	first, rows := w.info.Shape.Block(w.block)
	w.deleted, err = w.sources.appendDeleted(w.deleted[:0], first, rows)
	w.live = rows - len(w.deleted)
	return err
}

// Write takes the positions of the next live rows.
func (w *Writer) Write(positions []uint64) error {
	if w.err != nil {
		return w.err
	}
	return w.fail(w.add(positions))
}

// add also writes the blocks without live rows that follow.
func (w *Writer) add(positions []uint64) error {
	for w.block < len(w.blocks) {
		taken := positions[:min(len(positions), w.live-len(w.positions))]
		positions = positions[len(taken):]
		if i := w.unique.add(taken); i >= 0 {
			return errs.Invalid("%s %s", w.describeLive(len(w.positions)+i), w.unique.fault(taken[i]))
		}
		w.positions = append(w.positions, taken...)
		w.added += uint64(len(taken))
		if len(w.positions) < w.live {
			return nil
		}
		if err := w.writeBlock(); err != nil {
			return err
		}
		w.block++
		if err := w.startBlock(); err != nil {
			return err
		}
	}
	if len(positions) > 0 {
		return errs.Invalid("too many positions: the sources have %d live rows", w.info.Live)
	}
	return nil
}

// describeLive names a live row of the current block.
func (w *Writer) describeLive(i int) string {
	offset := uint64(i)
	for _, deleted := range w.deleted {
		if deleted <= offset {
			offset++
		}
	}
	first, _ := w.info.Shape.Block(w.block)
	return w.sources.describe(first + offset)
}

func (w *Writer) writeBlock() error {
	w.encoded = w.appendDeleted(w.encoded[:0])
	w.encoded = w.encoder.appendSequence(w.encoded, w.positions)
	known := len(w.candidates)
	for _, s := range w.encoder.stretches {
		if err := w.consider(s); err != nil {
			return err
		}
	}
	if len(w.candidates) == known || w.isPart {
		var err error
		w.blocks[w.block], err = w.out.writeExtent(w.encoded)
		return err
	}
	offset, err := w.spool.add(w.encoded)
	if err != nil {
		return err
	}
	found := append([]*candidate{}, w.candidates[known:]...)
	w.waiting = append(w.waiting, waitingBlock{w.block, offset, len(w.encoded), found})
	return nil
}

// appendDeleted weighs the size of each form against the time to read it.
func (w *Writer) appendDeleted(dst []byte) []byte {
	dst = appendNumbers(dst, uint64(len(w.deleted)))
	if len(w.deleted) == 0 {
		return dst
	}
	words := wordsFor(len(w.deleted) + w.live)
	bitmap := w.bitmapOf(w.deleted, 0, words)
	start := len(dst)
	dst = appendNonzero(append(dst, deletedBytes), bitmap)
	size := len(dst) - start
	w.listed = w.encoder.appendSequence(append(w.listed[:0], deletedSequence), w.deleted)
	// A sequence is several times as slow to read. It has to save half, unless the positions are only a few ranges,
	// so that the deleted rows are most of the block.
	limit := min(size, len(bitmap))
	if rangesSize(w.positions, len(bitmap)) >= len(bitmap) {
		limit /= 2
	}
	if len(w.listed) <= limit {
		return append(dst[:start], w.listed...)
	}
	// The whole bitmap is the quickest, and beside unordered positions a bit for each row hardly counts.
	isUnordered := nextPossibleStretch(w.positions, 0) == len(w.positions)
	if isUnordered || size > len(bitmap) {
		return append(append(dst[:start], deletedBitmap), bitmap...)
	}
	return dst
}

// bitmapOf returns words, from a first one on, that are valid until the next call.
func (w *Writer) bitmapOf(values []uint64, firstWord uint64, words int) []byte {
	w.bitmap = zeros(w.bitmap, words)
	setBits(w.bitmap, values, firstWord)
	return mem.Bytes(w.bitmap)
}

// consider makes a stretch of the current block a candidate, if it may gain and the writer has room for one more.
func (w *Writer) consider(s stretch) error {
	const spareCandidates = 1 << 14
	positions := w.positions[s.from:s.to]
	if !mayGainByMerging(positions, s.toByte-s.fromByte) || len(w.candidates) > spareCandidates+w.block {
		return nil
	}
	c := &candidate{stretch: s, first: positions[0], last: positions[len(positions)-1]}
	w.candidates = append(w.candidates, c)
	if w.isPart {
		return nil
	}
	var err error
	c.bitmap, err = w.spool.add(w.bitmapOf(positions, c.firstWord(), int(c.endWord()-c.firstWord())))
	return err
}

// fail keeps the first error, and returns it.
func (w *Writer) fail(err error) error {
	if w.err == nil {
		w.err = err
	}
	return w.err
}

// Close ends the permutation. It fails unless every live row has a position of its own.
func (w *Writer) Close() error {
	defer w.Abort()
	if err := w.Write(nil); err != nil {
		return err
	}
	return w.fail(w.finish())
}

func (w *Writer) finish() error {
	if w.block < len(w.blocks) {
		return errs.Invalid("too few positions: they end before %s", w.describeLive(len(w.positions)))
	}
	if w.added != w.info.Live {
		return w.otherLiveRows(w.added)
	}
	if fault := w.unique.lateFault(); fault != "" {
		return errs.Invalid("%s", fault)
	}
	builder := merger{spool: &w.spool}
	for _, m := range findMerges(w.candidates) {
		if err := builder.write(&w.out, m); err != nil {
			return err
		}
	}
	if err := w.writeWaiting(); err != nil {
		return err
	}
	return w.out.finish(appendFooter(nil, w.info, w.blocks), Magic)
}

// writeWaiting copies the blocks from the spool, with references in place of the segments that merges hold.
func (w *Writer) writeWaiting() error {
	var spooled []byte
	for _, waiting := range w.waiting {
		spooled = mem.Sized(spooled, waiting.size)
		err := w.spool.readAt(spooled, waiting.offset)
		if err != nil {
			return err
		}
		w.encoded = w.encoded[:0]
		copied := 0
		for _, c := range waiting.candidates {
			if c.width > 0 {
				w.encoded = append(w.encoded, spooled[copied:c.fromByte]...)
				w.encoded = c.appendSegment(w.encoded)
				copied = c.toByte
			}
		}
		w.encoded = append(w.encoded, spooled[copied:]...)
		w.blocks[waiting.block], err = w.out.writeExtent(w.encoded)
		if err != nil {
			return err
		}
	}
	return nil
}

// Abort gives the permutation up. After Close it does nothing, so it can be deferred.
func (w *Writer) Abort() {
	w.spool.release()
	_ = w.fail(errFinished)
}

// Size returns the number of bytes written so far.
func (w *Writer) Size() int64 { return w.out.size }
