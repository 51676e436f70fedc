package rowmap

import (
	"context"

	"github.com/rowremap/remap/internal/cast"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/simd"
)

// Block holds the labels of one block of rows, and the memory that reading one
// takes. The zero value is ready; reuse it, since each read replaces the last.
type Block struct {
	// Labels has one entry per row. A deleted row holds [simd.Null], as does a
	// row of the last of 65,536 destinations; Deleted tells them apart.
	Labels []uint16

	isNull []bool // empty unless a live row has the label simd.Null
	work   *blockScratch
}

type blockScratch struct {
	out    lancefile.Labels
	column lancefile.LabelScratch
	totals *simd.Counters[uint32]
}

// Deleted reports whether row i of the block has no label.
func (b *Block) Deleted(i int) bool {
	return b.Labels[i] == simd.Null && (len(b.isNull) == 0 || b.isNull[i])
}

// Count returns how many of the block's live rows in [from, to) have a label.
func (b *Block) Count(from, to int, label uint16) int {
	if label != simd.Null {
		return simd.Count(b.Labels[from:to], label)
	}
	n := 0
	for i := from; i < to && len(b.isNull) > 0; i++ {
		if b.Labels[i] == simd.Null && !b.isNull[i] {
			n++
		}
	}
	return n
}

// Clone returns a copy of the labels without the working memory.
func (b *Block) Clone() *Block {
	return &Block{Labels: append([]uint16(nil), b.Labels...), isNull: append([]bool(nil), b.isNull...)}
}

// ReadBlock decodes a block into b. The first read of each block compares the
// rows of every label with the counts.
func (r *Reader) ReadBlock(ctx context.Context, block int, b *Block) error {
	if err := r.decode(ctx, block, b); err != nil || r.checked[block].Load() {
		return err
	}
	return r.check(block, b)
}

func (r *Reader) decode(ctx context.Context, block int, b *Block) error {
	shape := r.counts.Shape()
	if block < 0 || block >= shape.Blocks() {
		return fault.Invalid("%s: there is no block %d among %d", r.Name(), block, shape.Blocks())
	}
	if b.work == nil {
		b.work = new(blockScratch)
	}
	first, rows := shape.Block(block)
	b.Labels, b.isNull = cast.Sized(b.Labels, rows), b.isNull[:0]
	out := &b.work.out
	*out = lancefile.Labels{Values: b.Labels}
	if shape.Destinations > simd.Null && r.counts.Through(block)[simd.Null] > r.counts.Before(block)[simd.Null] {
		b.isNull = cast.Sized(b.isNull, rows)
		out.IsNull = b.isNull
	}
	if err := r.column.Read(ctx, out, int64(first), &b.work.column); err != nil {
		return err
	}
	if live := rows - out.Nulls; live != r.counts.Live(block) {
		return fault.Corrupt("%s: block %d has %d live rows but the counts say %d", r.Name(), block, live, r.counts.Live(block))
	}
	return nil
}

// check relies on decode's comparison of live rows: if every valid label has
// the rows that the counts give it, no row is left to have an invalid one.
func (r *Reader) check(block int, b *Block) error {
	if b.work.totals == nil {
		b.work.totals = new(simd.Counters[uint32])
	}
	before, through := r.counts.Before(block), r.counts.Through(block)
	totals := b.work.totals
	copy(totals[:], before)
	simd.Tally(b.Labels, totals)
	totals[simd.Null] -= uint32(b.work.out.Nulls)
	for label, want := range through {
		if totals[label] != want {
			return fault.Corrupt("%s: block %d has %d rows with label %d but the counts say %d",
				r.Name(), block, totals[label]-before[label], label, want-before[label])
		}
	}
	r.checked[block].Store(true)
	return nil
}

// Number decodes a block into b and gives each of its rows a number in dst:
// starts[label] plus the rows with that label before it in the whole map, or all
// ones for a deleted row. No live row's number may reach all ones. The counters
// are working memory. Every call checks the block against the counts.
//
// With starts[label] = fragment id << 32, the numbers are row addresses.
func Number[T uint32 | uint64](ctx context.Context, r *Reader, block int, b *Block, dst, starts []T, counters *simd.Counters[T]) error {
	if err := r.decode(ctx, block, b); err != nil {
		return err
	}
	before := r.counts.Before(block)
	through, next := r.counts.Through(block)[:len(before)], counters[:len(before)]
	starts = starts[:len(before)]
	for label, count := range before {
		next[label] = starts[label] + T(count)
	}
	simd.Sweep(dst, b.Labels, counters)
	if len(before) > simd.Null {
		// The kernel took the last destination's rows for deleted.
		last := starts[simd.Null] + T(before[simd.Null])
		for i, null := range b.isNull {
			if b.Labels[i] == simd.Null && !null {
				dst[i] = last
				last++
			}
		}
		next[simd.Null] = last
	}
	var mismatch T
	for label, count := range through {
		mismatch |= next[label] ^ (starts[label] + T(count))
	}
	if mismatch != 0 {
		return r.check(block, b)
	}
	r.checked[block].Store(true)
	return nil
}
