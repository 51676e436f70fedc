package rowmap

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/simd"
)

// Options describe a map to be written.
type Options struct {
	// Sources are in scan order. The writer only reads their bitmaps.
	Sources []Source
	// Destinations is 1 to 65,536; every label must be below it.
	Destinations int
	// BlockRows is the number of rows per block; zero means 65,536.
	BlockRows int
	// Compact trades decoding speed for a smaller file.
	Compact bool
	// TableVersion, unless zero, is noted in the map as the version that was read.
	TableVersion uint64
}

// Writer streams a row map. Its memory is the counts and a few blocks. After an
// error it only returns that error.
type Writer struct {
	options Options
	draft   store.Draft // nil unless Create made the writer
	file    *lancefile.Writer
	column  *lancefile.LabelWriter
	counts  *counts.Builder
	shape   counts.Shape
	totals  *simd.Counters[uint32]
	every   []uint16 // all labels, if they are few
	matrix  *counts.Matrix
	err     error

	// The batch being filled: the physical rows from first on. Its levels are 1
	// for a deleted row, and are known for the whole batch from the start.
	first          uint64
	filled         int
	values, levels []uint16
	deletions      deletionCursor
	hasGaps        bool     // whether a bitmap deletes one of its rows
	before         []uint32 // the totals without it
	distinct       []uint16
}

var errFinished = errors.New("the row map writer is already closed")

// Create starts a map at a local path. The file appears on Close, whole, and
// replaces any that was there.
func Create(ctx context.Context, path string, options Options) (*Writer, error) {
	draft, err := store.Local{}.Create(ctx, path, store.Replace)
	if err != nil {
		return nil, err
	}
	w, err := NewWriter(draft, options)
	if err != nil {
		draft.Abort()
		return nil, err
	}
	w.draft = draft
	return w, nil
}

// NewWriter starts a map on a stream, which holds a valid map only after Close.
func NewWriter(out io.Writer, options Options) (*Writer, error) {
	rows, err := CheckSources(options.Sources)
	if err != nil {
		return nil, err
	}
	blockRows := cmp.Or(options.BlockRows, counts.DefaultBlockRows)
	shape := counts.Shape{Destinations: options.Destinations, BlockRows: blockRows, Rows: rows}
	builder, err := counts.NewBuilder(shape)
	if err != nil {
		return nil, err
	}
	file := lancefile.NewWriter(out, lancefile.V21, 1)
	w := &Writer{
		options:   options,
		file:      file,
		column:    lancefile.NewLabelWriter(file, options.Destinations, options.Compact),
		counts:    builder,
		shape:     shape,
		totals:    new(simd.Counters[uint32]),
		values:    make([]uint16, min(rows, lancefile.LabelBatch)),
		levels:    make([]uint16, min(rows, lancefile.LabelBatch)),
		deletions: deletionCursor{sources: options.Sources},
		before:    make([]uint32, options.Destinations),
		distinct:  make([]uint16, min(options.Destinations, lancefile.MaxDistinct)+1),
	}
	if options.Destinations <= mapfile.FewLabels {
		for label := range options.Destinations {
			w.every = append(w.every, uint16(label))
		}
	}
	w.hasGaps = w.deletions.fill(w.levels)
	return w, nil
}

// Write takes the labels of the next live rows, and puts nulls in between.
func (w *Writer) Write(labels []uint16) error {
	if w.err != nil {
		return w.err
	}
	for len(labels) > 0 {
		if len(w.values) == 0 {
			return w.fail(errs.Invalid("too many labels: %s", w.describeEnd("live", Source.LiveRows)))
		}
		var used, filled int
		if w.hasGaps {
			used, filled = spread(w.values[w.filled:], w.levels[w.filled:], labels)
		} else {
			used = copy(w.values[w.filled:], labels)
			filled = used
		}
		labels = labels[used:]
		if err := w.advance(filled); err != nil {
			return err
		}
	}
	return nil
}

// spread copies labels to the rows whose level is 0, until either runs out.
func spread(values, levels, labels []uint16) (used, filled int) {
	levels = levels[:len(values)]
	for ; filled < len(values) && uint(used) < uint(len(labels)); filled++ {
		live := levels[filled] ^ 1
		values[filled] = labels[used] & -live
		used += int(live)
	}
	return used, filled
}

// WritePhysical takes the next physical rows: a label for each, which is ignored
// where deleted is true. For a source that has a bitmap, the two must agree.
func (w *Writer) WritePhysical(labels []uint16, deleted []bool) error {
	if len(labels) != len(deleted) {
		return w.fail(errs.Invalid("%d labels but %d deletion marks", len(labels), len(deleted)))
	}
	if w.err != nil {
		return w.err
	}
	for len(labels) > 0 {
		if len(w.values) == 0 {
			end := w.describeEnd("physical", func(s Source) uint32 { return s.Rows })
			return w.fail(errs.Invalid("too many labels: %s", end))
		}
		source, offset := w.deletions.locate(w.first + uint64(w.filled))
		n := min(len(labels), len(w.values)-w.filled, int(source.Rows-offset))
		values, levels := w.values[w.filled:][:n], w.levels[w.filled:][:n]
		for i, gone := range deleted[:n] {
			var level uint16
			if gone {
				level = 1
			}
			if source.Deleted != nil && level != levels[i] {
				return w.fail(w.disagreement(w.filled+i, gone))
			}
			values[i], levels[i] = labels[i]&(level-1), level
		}
		labels, deleted = labels[n:], deleted[n:]
		if err := w.advance(n); err != nil {
			return err
		}
	}
	return nil
}

func (w *Writer) disagreement(at int, null bool) error {
	if null {
		return errs.Invalid("%s is live, but its label is null", w.describeRow(at))
	}
	return errs.Invalid("%s is deleted, but it has a label", w.describeRow(at))
}

// advance takes note of rows that were added to the batch, and writes it once it is full.
func (w *Writer) advance(rows int) error {
	w.filled += rows
	if w.filled < len(w.values) {
		return nil
	}
	return w.fail(w.flush())
}

// flush counts and encodes the full batch, and starts the next.
func (w *Writer) flush() error {
	for at := 0; at < len(w.values); {
		row := w.first + uint64(at)
		start, rows := w.shape.Block(int(row / uint64(w.shape.BlockRows)))
		left := rows - int(row-start)
		end := min(at+left, len(w.values))
		mapfile.Tally(w.values[at:end], w.totals, w.every)
		w.totals[0] -= uint32(simd.Count(w.levels[at:end], 1))
		if end == at+left {
			if err := w.counts.Add(w.totals[:w.shape.Destinations]); err != nil {
				return errs.Invalid("a destination would have 2^32 rows or more: %w", err)
			}
		}
		at = end
	}
	if err := w.checkRange(); err != nil {
		return err
	}
	distinct := mapfile.Changed(w.distinct, w.before, w.totals[:])
	if err := w.column.Write(w.values, w.levels, distinct); err != nil {
		return err
	}
	copy(w.before, w.totals[:])
	w.first += uint64(len(w.values))
	next := min(w.shape.Rows-w.first, lancefile.LabelBatch)
	w.filled = 0
	w.values, w.levels = w.values[:next], w.levels[:next]
	w.hasGaps = w.deletions.fill(w.levels)
	return nil
}

// checkRange compares the rows tallied under valid labels with the live rows.
func (w *Writer) checkRange() error {
	tallied, rising := simd.Increase(w.before, w.totals[:])
	if rising && tallied == uint64(len(w.levels)-simd.Count(w.levels, 1)) {
		return nil
	}
	for at, label := range w.values {
		if int(label) >= w.shape.Destinations {
			return errs.Invalid("%s has label %d, but %d destinations allow only 0 to %d",
				w.describeRow(at), label, w.shape.Destinations, w.shape.Destinations-1)
		}
	}
	return errs.Invalid("a destination would have 2^32 rows or more")
}

func (w *Writer) describeRow(at int) string {
	source, offset := w.deletions.locate(w.first + uint64(at))
	return fmt.Sprintf("row %d of fragment %d", offset, source.ID)
}

func (w *Writer) describeEnd(kind string, rowsOf func(Source) uint32) string {
	var rows uint64
	for _, source := range w.options.Sources {
		rows += uint64(rowsOf(source))
	}
	if rows == 0 {
		return fmt.Sprintf("the sources have no %s rows", kind)
	}
	source, offset := w.deletions.locate(w.shape.Rows - 1)
	return fmt.Sprintf("the sources have %d %s rows and end at row %d of fragment %d", rows, kind, offset, source.ID)
}

// fail keeps the first error, and returns it.
func (w *Writer) fail(err error) error {
	if w.err == nil {
		w.err = err
	}
	return w.err
}

// Close ends the map. It fails, and leaves no file, if a live row has no label.
func (w *Writer) Close() error {
	defer w.Abort()
	if w.err != nil {
		return w.err
	}
	for len(w.values) > 0 {
		for at := w.filled; at < len(w.values); at++ {
			if w.levels[at] == 0 {
				return w.fail(errs.Invalid("too few labels: they end before %s", w.describeRow(at)))
			}
		}
		clear(w.values[w.filled:])
		if err := w.advance(len(w.values) - w.filled); err != nil {
			return err
		}
	}
	return w.fail(w.finish())
}

func (w *Writer) finish() error {
	matrix, err := w.counts.Matrix()
	if err != nil {
		return err
	}
	w.column.Finish()
	countsBuffer := w.file.AddGlobalBuffer(matrix.Bytes())
	note := mapfile.Note{Sources: asFragments(w.options.Sources), TableVersion: w.options.TableVersion}
	if err := w.file.Finish(mapfile.Schema(countsBuffer, note), int64(w.shape.Rows)); err != nil {
		return err
	}
	if w.draft != nil {
		if err := w.draft.Commit(); err != nil {
			return err
		}
	}
	w.matrix = matrix
	return nil
}

// Abort gives the map up. After Close it does nothing, so it can be deferred.
func (w *Writer) Abort() {
	if w.draft != nil {
		w.draft.Abort()
	}
	_ = w.fail(errFinished)
}

// Counts returns the counts after a successful Close, and nil before.
func (w *Writer) Counts() *counts.Matrix { return w.matrix }

// Size returns the number of bytes written so far.
func (w *Writer) Size() int64 { return w.file.Size() }
