package index

import (
	"context"
	"iter"
	"math"
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
)

// deadVectors has a bit for each row of auxiliary.idx.
type deadVectors []uint64

func (d deadVectors) has(row int64) bool { return d[row>>6]>>(row&63)&1 != 0 }

// liveRuns yields the stretches without a dead one among n rows, counted from the row first.
func (d deadVectors) liveRuns(first int64, n int) iter.Seq2[int, int] {
	return func(yield func(from, to int) bool) {
		from := 0
		for base := -int(first & 63); base < n; base += 64 {
			for word := d[(first+int64(base))>>6]; word != 0; word &= word - 1 {
				at := base + bits.TrailingZeros64(word)
				if at >= n {
					break
				}
				if at > from && !yield(from, at) {
					return
				}
				from = max(from, at+1)
			}
		}
		if from < n {
			yield(from, n)
		}
	}
}

// ivfInput is a segment that is being rewritten.
type ivfInput struct {
	*ivfSegment
	dead deadVectors
}

// ivfRewrite writes the addresses first, which tells what the other columns must drop.
type ivfRewrite struct {
	job    *Job
	inputs []ivfInput
	// lengths are those of the new partitions.
	lengths []uint32
	dropped bool
	// buffer serves each column's pages in turn.
	buffer []byte
	// memory is what the bits of dead leave of the budget.
	memory mem.Budget
}

func rewriteIVF(ctx context.Context, job *Job) error {
	var segments []*Segment
	for _, in := range job.Inputs {
		segments = append(segments, in.Segment)
	}
	return openAllIVF(ctx, segments, func(opened []*ivfSegment) error {
		first := opened[0]
		r := &ivfRewrite{job: job, lengths: make([]uint32, first.partitions()), memory: job.Memory}
		for _, v := range opened {
			words := int(v.storage.Rows/64 + 1)
			if r.memory -= mem.Budget(8 * words); r.memory < job.Memory/4 {
				return errs.Unsupported("%s: its %d vectors need more than this job's %d bytes of memory", v.storage.Name(), v.storage.Rows, job.Memory)
			}
			r.inputs = append(r.inputs, ivfInput{v, make(deadVectors, words)})
		}
		// Whether pages can be kept shows only once the file is begun, so it keeps its format.
		err := job.Output.write(ctx, ivfStorageFile, first.storage.Version, first.storage.file, func(out *newFile) error { return r.writeStorage(ctx, out) })
		if err != nil {
			return err
		}
		if first.graphs == nil && first.index.listedRows() > 0 {
			// The lengths that Lance's merge left here would be stale. An ordinary segment has zeros.
			return job.Output.write(ctx, ivfIndexFile, first.index.Version, first.index.file, func(out *newFile) error {
				return first.index.writeBuffers(ctx, out, make([]uint32, first.partitions()))
			})
		}
		if first.graphs == nil || !r.dropped {
			return job.Output.copy(ctx, ivfIndexFile, segments[0], ivfIndexFile)
		}
		return job.Output.write(ctx, ivfIndexFile, first.index.Version, first.index.file, func(out *newFile) error { return r.writeGraphs(ctx, out) })
	})
}

// pageBytes is the size of the new pages. A small segment is done before large buffers would pay.
func (r *ivfRewrite) pageBytes() int {
	size := int64(0)
	for _, in := range r.inputs {
		size += in.storage.Size() + in.index.Size()
	}
	return int(min(max(size/128, 256<<10), int64(r.job.pageBytes(8))))
}

// readBytes is the size of each input's batches.
func (r *ivfRewrite) readBytes() int { return min(scanBytes, max(r.pageBytes()/len(r.inputs), 16<<10)) }

func (r *ivfRewrite) writeStorage(ctx context.Context, out *newFile) error {
	first := r.inputs[0].storage
	err := r.writeAddresses(ctx, out, first.find(ivfAddresses))
	for column := 0; err == nil && column < len(out.Columns); column++ {
		switch {
		case out.Columns[column].Name() == ivfAddresses:
		case r.dropped || len(r.inputs) > 1:
			err = r.writeCodes(ctx, out, column)
		default:
			err = out.CopyColumn(ctx, column, first.File)
		}
	}
	if err != nil {
		return err
	}
	return first.writeBuffers(ctx, out, r.lengths)
}

// translatedAddresses reads the new addresses of an input in order.
type translatedAddresses struct {
	column    *lancefile.Column
	translate func(context.Context, []uint64) error
	batch     *array.Array
	unread    []uint64
	next, end int64
	most      int
}

// take returns at least one address and at most n.
func (t *translatedAddresses) take(ctx context.Context, n int) ([]uint64, error) {
	if len(t.unread) == 0 {
		size := int(min(t.end-t.next, int64(t.most)))
		if t.batch.Reset(); cap(t.batch.Data) < 8*size {
			t.batch.Data = make([]byte, 0, 8*size)
		}
		for t.batch.Len < size {
			if err := t.column.Read(ctx, t.batch, t.next+int64(t.batch.Len), min(size-t.batch.Len, scanBytes/16)); err != nil {
				return nil, err
			}
		}
		if t.batch.NullCount(0, size) > 0 {
			return nil, errs.Corrupt("an address is null")
		}
		t.unread, t.next = array.Values[uint64](t.batch), t.next+int64(size)
		if err := t.translate(ctx, t.unread); err != nil {
			return nil, err
		}
	}
	part := t.unread[:min(n, len(t.unread))]
	t.unread = t.unread[len(part):]
	return part, ctx.Err()
}

func (r *ivfRewrite) writeAddresses(ctx context.Context, out *newFile, column int) error {
	// Addresses rarely repeat, and MostPerRow bounds the size of those that do.
	out.NoDictionary = true
	defer func() { out.MostPerRow, out.NoDictionary = 0, false }()
	sources, rows := make([]translatedAddresses, len(r.inputs)), int64(0)
	for _, in := range r.inputs {
		rows += in.storage.Rows
	}
	for i, in := range r.inputs {
		f := in.storage
		old, err := f.OpenColumn(ctx, f.columns, f.find(ivfAddresses))
		if err != nil {
			return err
		}
		share := float64(f.Rows) / float64(max(rows, 1))
		// The codes do not grow, so a part of their allowance can save compressing the addresses.
		out.MostPerRow += share*addressLimit(old, f.Rows) + 0.04*float64(f.Size()-old.StoredSize())/float64(max(rows, 1))
		sources[i] = translatedAddresses{
			column: old, translate: r.job.Inputs[i].Translate, batch: array.New(old.Type),
			end: f.Rows, most: max(int(share*float64(r.job.Batch)), 1),
		}
	}
	page, pageRows := array.New(out.Columns[column]), r.pageBytes()/8
	r.buffer = make([]byte, 0, r.pageBytes()+r.readBytes())
	page.Data = r.buffer
	for p := range r.lengths {
		kept := 0
		for i, in := range r.inputs {
			for row, end := in.storage.starts[p], in.storage.starts[p+1]; row < end; {
				addresses, err := sources[i].take(ctx, min(int(end-row), pageRows-page.Len))
				if err != nil {
					return errs.At(err, "%s: partition %d", in.storage.Name(), p)
				}
				live := in.dead.drop(addresses, row)
				array.Append(page, live...)
				row, kept, r.dropped = row+int64(len(addresses)), kept+len(live), r.dropped || len(live) < len(addresses)
				if page.Len == pageRows {
					if err := out.page(column, page); err != nil {
						return err
					}
				}
			}
		}
		if r.lengths[p] = uint32(kept); kept > math.MaxUint32 {
			return errs.Unsupported("partition %d would have %d vectors, more than the format can count", p, kept)
		}
	}
	return out.page(column, page)
}

// drop notes which of the addresses from a row on are Dead, and moves the others to the front.
func (d deadVectors) drop(addresses []uint64, row int64) []uint64 {
	n := 0
	for i, address := range addresses {
		if at := row + int64(i); address == Dead {
			d[at>>6] |= 1 << (at & 63)
		} else {
			addresses[n] = address
			n++
		}
	}
	return addresses[:n]
}
