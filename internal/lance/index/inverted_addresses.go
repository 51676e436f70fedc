package index

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index/posting"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
)

// documentsAtOnce keeps the buffers for reading documents small.
const documentsAtOnce = 16 << 10

// textAddresses gives the new addresses of a segment's documents in order. It reads
// ahead across partitions, so that small ones share a call to translate.
type textAddresses struct {
	*textSegment
	translate func(ctx context.Context, addresses []uint64) error
	batch     int

	// Reading goes on at a row of the first of the unread partitions, whose addresses may be open.
	unread []uint64
	row    int64
	docs   *file
	column *lancefile.Column
	// ready is the part of buffer that is not yet written.
	buffer, ready []uint64
}

// fill reads and translates the next batch.
func (a *textAddresses) fill(ctx context.Context) error {
	a.buffer = a.buffer[:0]
	for len(a.buffer) < a.batch && len(a.unread) > 0 {
		if err := a.readPartition(ctx); err != nil {
			return err
		}
	}
	if len(a.buffer) == 0 {
		return errs.Corrupt("the documents of %s changed while they were read", a.Dir)
	}
	a.ready = a.buffer
	if a.hidden.IsEmpty() && !slices.Contains(a.buffer, textTombstone) {
		return a.translate(ctx, a.buffer)
	}
	return a.translateVisible(ctx)
}

// translateVisible makes the hidden documents Dead without translating them,
// since their addresses may have no meaning left.
func (a *textAddresses) translateVisible(ctx context.Context) error {
	hidden := roaring.New()
	visible := a.buffer[:0]
	for i, address := range a.buffer {
		if a.isHidden(address) {
			hidden.AddInt(i)
		} else {
			visible = append(visible, address)
		}
	}
	if err := a.translate(ctx, visible); err != nil {
		return err
	}
	// They go back to their places from the end, so that none is overwritten before it has moved.
	left := len(visible)
	for i := len(a.buffer) - 1; i >= 0; i-- {
		if hidden.ContainsInt(i) {
			a.buffer[i] = Dead
		} else {
			left--
			a.buffer[i] = visible[left]
		}
	}
	return nil
}

func (a *textAddresses) openPartition(ctx context.Context) error {
	var err error
	a.docs, err = a.open(ctx, partitionFile(a.unread[0], textDocs), "_rowid")
	if err != nil {
		return err
	}
	a.column, err = a.docs.OpenColumn(ctx, a.docs.columns, 0)
	return err
}

// readPartition adds addresses to the buffer, up to the end of the batch or of the partition.
func (a *textAddresses) readPartition(ctx context.Context) error {
	if a.docs == nil {
		if err := a.openPartition(ctx); err != nil {
			return err
		}
	}
	end := min(a.docs.Rows, a.row+int64(a.batch-len(a.buffer)))
	if need := len(a.buffer) + int(end-a.row); need > cap(a.buffer) {
		room := min(max(need, 2*len(a.buffer)), a.batch)
		a.buffer = append(slices.Grow([]uint64(nil), room), a.buffer...)
	}
	// The column is read straight into the buffer.
	read := array.New(a.column.Type)
	read.Data = mem.Bytes(a.buffer[:cap(a.buffer)])[:8*len(a.buffer)]
	read.Len = len(a.buffer)
	for a.row < end {
		n := min(end-a.row, documentsAtOnce)
		if err := ctx.Err(); err != nil {
			return err
		}
		if err := a.column.Read(ctx, read, a.row, int(n)); err != nil {
			return err
		}
		a.row += n
	}
	if read.NullCount(0, read.Len) > 0 {
		return errs.Corrupt("%s: an address is null", a.docs.Name())
	}
	a.buffer = mem.Cast[uint64](read.Data[:cap(read.Data)])[:read.Len]
	if end == a.docs.Rows {
		a.close()
		a.unread = a.unread[1:]
		a.row = 0
	}
	return nil
}

func (a *textAddresses) close() {
	if a.docs != nil {
		_ = a.docs.Close()
	}
	a.docs, a.column = nil, nil
}

// write writes the column of addresses of the next partition, and notes which documents stay.
func (a *textAddresses) write(
	ctx context.Context, f *newFile, p *textPartition, documents *posting.Documents, pageBytes int,
) error {
	old, err := p.docs.OpenColumn(ctx, p.docs.columns, 0)
	if err != nil {
		return err
	}
	// The column may also take most of the growth that is allowed to the far larger posting lists.
	f.MostPerRow = addressLimit(old, p.docs.Rows) + 0.05*float64(p.lists.Size())/float64(max(p.docs.Rows, 1))
	// An address repeats only if the documents are items of lists.
	f.NoDictionary = p.rank() == 0
	defer func() { f.MostPerRow, f.NoDictionary = 0, false }()
	const step = 4096
	page := array.New(old.Type)
	page.Data = make([]byte, 0, min(pageBytes+8*step, 8*int(p.docs.Rows)))
	for left := int(p.docs.Rows); left > 0; {
		if len(a.ready) == 0 {
			if err := a.fill(ctx); err != nil {
				return err
			}
		}
		part := a.ready[:min(left, len(a.ready), step)]
		array.Append(page, documents.Add(part, Dead)...)
		a.ready = a.ready[len(part):]
		left -= len(part)
		if page.Size() >= pageBytes || left == 0 {
			if err := f.page(0, page); err != nil {
				return err
			}
		}
	}
	return nil
}
