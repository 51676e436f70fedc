package mapfile

import (
	"context"
	"fmt"
	"io"
	"math"
	"strconv"
	"syscall"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/simd"
)

// Options tune how a map is opened.
type Options struct {
	// Rows and Destinations are hints that size the first read, or zero.
	Rows         uint64
	Destinations int
	// Held is the size of the largest counts that are read whole. Of larger ones, each block reads its own two rows.
	// It also bounds the tables that are kept of the labels' pages.
	Held int64
}

// Values for Options.Held.
const (
	HoldAll = math.MaxInt64
	// HoldSmall is enough for 68 million rows over 1,000 destinations.
	HoldSmall = 4 << 20
)

// expectedTail is the size of a first read that has the metadata, and the counts if they will be held.
func (o Options) expectedTail() int64 {
	shape := counts.Shape{Destinations: o.Destinations, BlockRows: counts.DefaultBlockRows, Rows: o.Rows}
	if shape.Bytes() > o.Held {
		return lancefile.DefaultTail + 4*int64(o.Destinations)
	}
	return lancefile.MapTail(o.Rows, o.Destinations)
}

// requestedTail allows for the aligned start of the first read.
func (o Options) requestedTail() int64 { return o.expectedTail() + 64 }

// tail is expectedTail for a file that is open.
func (o Options) tail(file store.File) int64 {
	// On a local file a second read costs less than bytes that may not be needed.
	if _, local := file.(syscall.Conn); local {
		return 4 << 10
	}
	usual := o.expectedTail()
	if o.Destinations > 0 || o.Held != HoldAll || store.Held(file) >= min(file.Size(), usual) {
		return usual
	}
	// Over 1,000 destinations the counts take 4% of a map of uniform labels, and
	// 11% of one with 16 labels per block.
	const least, most = 4 << 20, 96 << 20
	return min(max(least, file.Size()/6), most)
}

// OpenFile opens a map's file so that the request for its size brings what [NewReader] reads first.
func OpenFile(ctx context.Context, s store.Store, path string, options Options) (store.OpenFile, error) {
	return store.OpenEnd(ctx, s, path, options.requestedTail())
}

// NewReader checks a map's schema and totals, and its counts if it holds them. It reads no labels. If
// source is an [io.Closer], Close closes it.
func NewReader(ctx context.Context, source store.File, options Options) (*Reader, error) {
	f, err := readFile(ctx, source, options)
	if err != nil {
		return nil, err
	}
	return newReader(f.Info, f), nil
}

// file is the storage of a map that is one file.
type file struct {
	Info
	source store.File
	lance  *lancefile.File
	column *lancefile.LabelReader
	// storedCounts is read block by block if Counts is nil.
	storedCounts *lancefile.Global
}

func readFile(ctx context.Context, source store.File, options Options) (*file, error) {
	lance, err := lancefile.Open(ctx, source, options.tail(source))
	if err != nil {
		return nil, err
	}
	info := Info{Name: source.Name(), Size: source.Size(), Format: lance.Version}
	f := &file{Info: info, source: source, lance: lance}
	if err := f.openCounts(ctx, options.Held); err != nil {
		return nil, errs.At(err, "%s", f.Name)
	}
	if text, present := lance.Schema.Metadata[noteKey]; present {
		f.Note, err = parseNote(string(text), f.Shape.Rows)
		if err != nil {
			return nil, errs.At(err, "%s: schema metadata %q", f.Name, noteKey)
		}
	}
	f.column, err = lance.Labels(ctx, 0)
	if err != nil {
		return nil, err
	}
	if options.Held != HoldAll {
		f.column.HoldAtMost(options.Held)
	}
	return f, nil
}

// findCounts checks that a Lance file is a row map.
func findCounts(lance *lancefile.File) (*lancefile.Global, error) {
	fields := lance.Schema.Fields
	if len(fields) != 1 || lance.StoredColumns() != 1 {
		return nil, errs.Corrupt("not a row map: %d fields and %d columns, expected one",
			len(fields), lance.StoredColumns())
	}
	if f := fields[0]; f.Name != labelColumn || f.LogicalType != "uint16" || !f.Nullable {
		return nil, errs.Corrupt(
			"not a row map: its column is %q of type %s (nullable: %v), expected a nullable uint16 %q",
			f.Name, f.LogicalType, f.Nullable, labelColumn)
	}
	index, err := strconv.Atoi(string(lance.Schema.Metadata[countsKey]))
	if err != nil {
		return nil, errs.Corrupt("not a row map: the schema metadata %q is missing or is no number", countsKey)
	}
	return lance.Global(index)
}

func (f *file) openCounts(ctx context.Context, held int64) (err error) {
	f.storedCounts, err = findCounts(f.lance)
	if err != nil {
		return err
	}
	if f.storedCounts.Size() <= max(held, countsfmt.HeaderSize) {
		err = f.readAllCounts(ctx)
	} else {
		err = errs.At(f.readTotals(ctx), "counts")
	}
	if err != nil {
		return err
	}
	if f.Shape.Rows != uint64(f.lance.Rows) {
		return errs.Corrupt("the counts are for %d rows but the file has %d", f.Shape.Rows, f.lance.Rows)
	}
	return nil
}

func (f *file) readAllCounts(ctx context.Context) error {
	data, err := f.storedCounts.ReadAll(ctx)
	if err != nil {
		return err
	}
	f.Counts, err = counts.Decode(data)
	if err != nil {
		return err
	}
	f.Shape = f.Counts.Shape()
	f.Totals = f.Counts.Totals()
	return nil
}

// readTotals takes counts that have a block. It checks the totals against the block before them, and callers
// compare them with the destinations that they know of.
func (f *file) readTotals(ctx context.Context) error {
	header := make([]byte, countsfmt.HeaderSize)
	if err := f.storedCounts.ReadRange(ctx, header, 0); err != nil {
		return err
	}
	shape, err := countsfmt.ParseHeader(header, f.storedCounts.Size())
	if err != nil {
		return err
	}
	f.Shape = counts.Shape(shape)
	var last blockCounts
	if err := f.readTwoRows(ctx, shape.Blocks()-1, &last); err != nil {
		return err
	}
	f.Totals = last.through
	return nil
}

// readTwoRows reads the counts before and through a block, and checks them as far as they go by themselves.
func (f *file) readTwoRows(ctx context.Context, block int, c *blockCounts) (err error) {
	shape := countsfmt.Shape(f.Shape)
	both := c.useOwnMemory(shape.Destinations)
	if block == 0 {
		clear(c.before)
		err = f.storedCounts.ReadRange(ctx, mem.Bytes(c.through), shape.Offset(0))
	} else {
		err = f.storedCounts.ReadRange(ctx, mem.Bytes(both), shape.Offset(block-1))
	}
	if err != nil {
		return err
	}
	c.live, err = shape.CheckBlock(block, c.before, c.through, errs.Corrupt)
	if err != nil {
		return err
	}
	if first, _ := shape.Block(block); sum(c.before) > first {
		return errs.Corrupt("block %d follows %d rows but %d are counted before it", block, first, sum(c.before))
	}
	return nil
}

// checkAgainstTotals stands in for the rows of counts that follow a block. It keeps every address within its
// destination.
func (f *file) checkAgainstTotals(block int, through []uint32) error {
	added, rising := simd.Increase(through, f.Totals)
	if !rising {
		label := countsfmt.FirstFall(through, f.Totals)
		return errs.Corrupt("block %d: the count of label %d is %d, above its total of %d",
			block, label, through[label], f.Totals[label])
	}
	first, rows := f.Shape.Block(block)
	if left := f.Shape.Rows - first - uint64(rows); added > left {
		return errs.Corrupt("the blocks after block %d add %d rows but have only %d", block, added, left)
	}
	return nil
}

func (f *file) readCounts(ctx context.Context, block int, b *Block) error {
	c := &b.counts
	if f.Counts != nil {
		c.before, c.through = f.Counts.Before(block), f.Counts.Through(block)
		c.live = f.Counts.Live(block)
		c.own = false
		return nil
	}
	if err := f.readTwoRows(ctx, block, c); err != nil {
		return errs.At(err, "%s: counts", f.Name)
	}
	return errs.At(f.checkAgainstTotals(block, c.through), "%s: counts", f.Name)
}

func (f *file) decode(ctx context.Context, block int, b *Block) (*lancefile.Runs, error) {
	if err := f.readCounts(ctx, block, b); err != nil {
		return nil, err
	}
	return f.decodeLabels(ctx, block, b)
}

// decodeLabels is decode for a block that has its counts.
func (f *file) decodeLabels(ctx context.Context, block int, b *Block) (*lancefile.Runs, error) {
	first, rows := f.Shape.Block(block)
	b.reset(rows)
	c, work := &b.counts, b.work
	switch {
	case f.Shape.Destinations > simd.Null && c.through[simd.Null] > c.before[simd.Null]:
		b.isNull = mem.Sized(b.isNull, rows)
		work.out.IsNull = b.isNull
	case c.live == rows:
		asRuns, err := f.column.ReadRuns(ctx, &work.runs, int64(first), rows, &work.column)
		if err != nil {
			return nil, err
		}
		if asRuns {
			return &work.runs, nil
		}
	}
	if err := f.column.Read(ctx, &work.out, int64(first), &work.column); err != nil {
		return nil, err
	}
	if live := rows - work.out.Nulls; live != c.live {
		return nil, errs.Corrupt("%s has %d live rows but the counts say %d", f.describe(block), live, c.live)
	}
	return nil, nil
}

func (f *file) describe(block int) string { return fmt.Sprintf("%s: block %d", f.Name, block) }

func (f *file) Close() error {
	if closer, ok := f.source.(io.Closer); ok {
		return closer.Close()
	}
	return nil
}
