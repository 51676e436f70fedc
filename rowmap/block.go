package rowmap

import (
	"bytes"
	"context"
	"iter"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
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
	runs   lancefile.Runs
	column lancefile.LabelScratch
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
	for range b.lastDestination(from, to) {
		n++
	}
	return n
}

// lastDestination yields the live rows in [from, to) that have the label [simd.Null].
func (b *Block) lastDestination(from, to int) iter.Seq[int] {
	const piece = 512
	return func(yield func(int) bool) {
		for ; from < to && len(b.isNull) > 0; from += piece {
			labels := b.Labels[from:min(from+piece, to)]
			for i, left := 0, simd.Count(labels, simd.Null); left > 0; i++ {
				if labels[i] != simd.Null {
					continue
				}
				if left--; !b.isNull[from+i] && !yield(from+i) {
					return
				}
			}
		}
	}
}

// Clone returns a copy of the labels without the working memory.
func (b *Block) Clone() *Block {
	return &Block{Labels: append([]uint16(nil), b.Labels...), isNull: append([]bool(nil), b.isNull...)}
}

// ReadBlock decodes a block into b. The first read of each block compares the
// rows of every label with the counts.
func (r *Reader) ReadBlock(ctx context.Context, block int, b *Block) error {
	runs, err := r.decode(ctx, block, b)
	if runs != nil {
		runs.Expand(b.Labels)
	}
	if err != nil || r.checked[block].Load() {
		return err
	}
	return r.check(block, b, runs)
}

// decode fills b, unless it returns the block's runs.
func (r *Reader) decode(ctx context.Context, block int, b *Block) (*lancefile.Runs, error) {
	shape := r.counts.Shape()
	if block < 0 || block >= shape.Blocks() {
		return nil, errs.Invalid("%s: there is no block %d among %d", r.Name(), block, shape.Blocks())
	}
	if b.work == nil {
		b.work = new(blockScratch)
	}
	first, rows := shape.Block(block)
	b.Labels, b.isNull = mem.Sized(b.Labels, rows), b.isNull[:0]
	out := &b.work.out
	*out = lancefile.Labels{Values: b.Labels}
	if shape.Destinations > simd.Null && r.counts.Through(block)[simd.Null] > r.counts.Before(block)[simd.Null] {
		b.isNull = mem.Sized(b.isNull, rows)
		out.IsNull = b.isNull
	} else if r.counts.Live(block) == rows {
		if stored, err := r.column.ReadRuns(ctx, &b.work.runs, int64(first), rows, &b.work.column); err != nil {
			return nil, err
		} else if stored {
			return &b.work.runs, nil
		}
	}
	if err := r.column.Read(ctx, out, int64(first), &b.work.column); err != nil {
		return nil, err
	}
	if live := rows - out.Nulls; live != r.counts.Live(block) {
		return nil, errs.Corrupt("%s: block %d has %d live rows but the counts say %d", r.Name(), block, live, r.counts.Live(block))
	}
	return nil, nil
}

// check relies on decode's comparison of live rows: if every valid label has
// the rows that the counts give it, no row is left to have an invalid one.
func (r *Reader) check(block int, b *Block, runs *lancefile.Runs) error {
	before, through := r.counts.Before(block), r.counts.Through(block)
	totals := tallies.Get().(*simd.Counters[uint32])
	defer tallies.Put(totals)
	copy(totals[:], before)
	if runs != nil {
		for i, label := range runs.Values {
			totals[label] += uint32(runs.Lengths[i])
		}
	} else {
		expected := changed(make([]uint16, mostCounted+1)[:fewLabels+1], before, through)
		tally(b.Labels, totals, expected)
		if expected == nil || slices.Contains(expected, simd.Null) {
			totals[simd.Null] -= uint32(b.work.out.Nulls)
		}
	}
	for label, equal := 0, bytes.Equal(mem.Bytes(totals[:len(through)]), mem.Bytes(through)); !equal; label++ {
		if totals[label] != through[label] {
			return errs.Corrupt("%s: block %d has %d rows with label %d but the counts say %d",
				r.Name(), block, totals[label]-before[label], label, through[label]-before[label])
		}
	}
	r.checked[block].Store(true)
	return nil
}

// tallies need no clearing, which would cost a first lookup a fifth of its time.
var tallies = sync.Pool{New: func() any { return new(simd.Counters[uint32]) }}
