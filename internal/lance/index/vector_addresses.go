package index

import (
	"context"
	"math"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// translatedAddresses reads the new addresses of an input in order.
type translatedAddresses struct {
	*ivfInput
	column    *lancefile.Column
	translate func(context.Context, []uint64) error
	// batch holds up to batchRows addresses, of which unread are not yet taken. The next batch starts at nextRow.
	batch     *array.Array
	batchRows int
	unread    []uint64
	nextRow   int64
}

// take returns at least one address and at most n.
func (t *translatedAddresses) take(ctx context.Context, n int) ([]uint64, error) {
	if len(t.unread) == 0 {
		if err := t.readBatch(ctx); err != nil {
			return nil, err
		}
	}
	taken := t.unread[:min(n, len(t.unread))]
	t.unread = t.unread[len(taken):]
	return taken, ctx.Err()
}

func (t *translatedAddresses) readBatch(ctx context.Context) error {
	size := int(min(t.endRow-t.nextRow, int64(t.batchRows)))
	t.batch.Reset()
	if cap(t.batch.Data) < 8*size {
		t.batch.Data = make([]byte, 0, 8*size)
	}
	for t.batch.Len < size {
		n := min(size-t.batch.Len, scanBytes/16)
		if err := t.column.Read(ctx, t.batch, t.nextRow, n); err != nil {
			return err
		}
		t.nextRow += int64(n)
	}
	if t.batch.NullCount(0, size) > 0 {
		return errs.Corrupt("an address is null")
	}
	t.unread = array.Values[uint64](t.batch)
	return t.translate(ctx, t.unread)
}

// bytesPerRow is the most that a new address of the input should take in the file.
func (t *translatedAddresses) bytesPerRow() float64 {
	f := t.storage
	// The codes do not grow, so a part of their allowance can save compressing the addresses.
	codeBytes := float64(f.Size()-t.column.StoredSize()) / float64(max(f.Rows, 1))
	return addressLimit(t.column, f.Rows) + 0.04*codeBytes
}

// openAddresses shares the job's batch out among the inputs by their rows, and
// also returns the mean of their bytesPerRow.
func (r *ivfRewrite) openAddresses(ctx context.Context) ([]*translatedAddresses, float64, error) {
	var rows int64
	for _, in := range r.inputs {
		rows += in.endRow - in.firstRow
	}
	var sources []*translatedAddresses
	var bytesPerRow float64
	for i, in := range r.inputs {
		column, err := in.storage.OpenColumn(ctx, in.storage.columns, in.storage.find(ivfAddresses))
		if err != nil {
			return nil, 0, err
		}
		column.Expect(ctx, in.firstRow, in.endRow)
		share := float64(in.endRow-in.firstRow) / float64(max(rows, 1))
		source := &translatedAddresses{
			ivfInput: in, column: column, translate: r.job.Inputs[i].Translate,
			batch: array.New(column.Type), batchRows: max(int(share*float64(r.job.Batch)), 1), nextRow: in.firstRow,
		}
		sources = append(sources, source)
		bytesPerRow += share * source.bytesPerRow()
	}
	return sources, bytesPerRow, nil
}

// writeAddresses also notes which vectors are dead, and how many are left in each partition.
func (r *ivfRewrite) writeAddresses(ctx context.Context, out *newFile) error {
	sources, bytesPerRow, err := r.openAddresses(ctx)
	if err != nil {
		return err
	}
	// Addresses rarely repeat, and MostPerRow bounds the size of those that do.
	out.MostPerRow, out.NoDictionary = bytesPerRow, true
	defer func() { out.MostPerRow, out.NoDictionary = 0, false }()

	column := r.inputs[0].storage.find(ivfAddresses)
	sink := &addressSink{out: out, column: column, page: array.New(out.Columns[column]), pageRows: r.pageBytes() / 8}
	r.buffer = make([]byte, 0, r.pageBytes()+r.readBytes())
	sink.page.Data = r.buffer
	r.made.Vectors = make([]uint32, 0, r.end-r.first)
	for p := r.first; p < r.end; p++ {
		var vectors int64
		for _, source := range sources {
			kept, err := sink.addLive(ctx, source, p)
			if err != nil {
				return err
			}
			if kept < int64(source.storage.model.Lengths[p]) {
				r.made.Dropped = true
			}
			vectors += kept
		}
		if vectors > math.MaxUint32 {
			return errs.Unsupported("partition %d would have %d vectors, more than the format can count", p, vectors)
		}
		r.made.Vectors = append(r.made.Vectors, uint32(vectors))
	}
	return out.page(column, sink.page)
}

// addressSink cuts addresses into the pages of a column.
type addressSink struct {
	out      *newFile
	column   int
	page     *array.Array
	pageRows int
}

// addLive reads the addresses of a partition, and returns how many of them it kept.
func (k *addressSink) addLive(ctx context.Context, source *translatedAddresses, p int) (int64, error) {
	var kept int64
	for row, end := source.rowsOf(p); row < end; {
		addresses, err := source.take(ctx, min(int(end-row), k.pageRows-k.page.Len))
		if err != nil {
			return 0, errs.At(err, "%s: partition %d", source.storage.Name(), p)
		}
		live := source.dead.drop(addresses, row)
		array.Append(k.page, live...)
		row += int64(len(addresses))
		kept += int64(len(live))
		if k.page.Len < k.pageRows {
			continue
		}
		if err := k.out.page(k.column, k.page); err != nil {
			return 0, err
		}
	}
	return kept, nil
}
