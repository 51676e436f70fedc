package mapfile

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

// Block holds the labels and the counts of one block of rows, and the memory that reading one
// takes. The zero value is ready; reuse it, since each read replaces the last.
type Block struct {
	// Labels has one entry per row. A deleted row holds [simd.Null], as does a
	// row of the last of 65,536 destinations; Deleted tells them apart.
	Labels []uint16

	isNull []bool // empty unless a live row has the label simd.Null
	counts blockCounts
	work   *blockScratch
}

// blockCounts has, by label, the rows of the whole map before a block and through it.
type blockCounts struct {
	before, through []uint32
	live            int
	// own says that before and through lie in memory, and not in a reader's matrix.
	own    bool
	memory []uint32
}

// useOwnMemory makes before and through writable, and returns both as they are stored.
func (c *blockCounts) useOwnMemory(destinations int) []uint32 {
	c.memory = mem.Sized(c.memory, 2*destinations)
	c.before, c.through = c.memory[:destinations:destinations], c.memory[destinations:]
	c.own = true
	return c.memory
}

type blockScratch struct {
	out    lancefile.Labels
	runs   lancefile.Runs
	column lancefile.LabelScratch
}

// reset makes room for the labels of a block.
func (b *Block) reset(rows int) {
	if b.work == nil {
		b.work = new(blockScratch)
	}
	b.Labels = mem.Sized(b.Labels, rows)
	b.isNull = b.isNull[:0]
	b.work.out = lancefile.Labels{Values: b.Labels}
}

// Deleted reports whether row i of the block has no label.
func (b *Block) Deleted(i int) bool {
	return b.Labels[i] == simd.Null && (len(b.isNull) == 0 || b.isNull[i])
}

// Live returns the number of rows that have a label.
func (b *Block) Live() int { return b.counts.live }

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

// Offset returns the offset of a live row in its destination, by counting from the nearer end of the block.
func (b *Block) Offset(i int) uint32 {
	label := b.Labels[i]
	if n := len(b.Labels); i > n/2 {
		return b.counts.through[label] - uint32(b.Count(i, n, label))
	}
	return b.counts.before[label] + uint32(b.Count(0, i, label))
}

// lastDestination yields the live rows in [from, to) that have the label [simd.Null].
func (b *Block) lastDestination(from, to int) iter.Seq[int] {
	const piece = 512
	return func(yield func(int) bool) {
		for ; from < to && len(b.isNull) > 0; from += piece {
			labels := b.Labels[from:min(from+piece, to)]
			left := simd.Count(labels, simd.Null)
			for i := 0; left > 0; i++ {
				if labels[i] != simd.Null {
					continue
				}
				left--
				if !b.isNull[from+i] && !yield(from+i) {
					return
				}
			}
		}
	}
}

// Clone returns a copy without the working memory.
func (b *Block) Clone() *Block {
	clone := &Block{Labels: slices.Clone(b.Labels), isNull: slices.Clone(b.isNull), counts: b.counts}
	clone.counts.memory = nil
	if b.counts.own {
		copy(clone.counts.useOwnMemory(len(b.counts.before)), b.counts.memory)
	}
	return clone
}

// CloneBytes is at least the memory that a clone takes.
func (b *Block) CloneBytes() int64 {
	const perRow = 3 // a label, and perhaps a null mark
	size := perRow * int64(len(b.Labels))
	if b.counts.own {
		size += 4 * int64(len(b.counts.memory))
	}
	return size
}

// ReadBlock decodes a block into b. The first read of each block compares the
// rows of every label with the counts.
func (r *Reader) ReadBlock(ctx context.Context, block int, b *Block) error {
	runs, err := r.decode(ctx, block, b)
	if err != nil {
		return err
	}
	if runs != nil {
		runs.Expand(b.Labels)
	}
	if r.checked[block].Load() {
		return nil
	}
	return r.check(block, b, runs)
}

// decode fills b, unless it returns the block's runs.
func (r *Reader) decode(ctx context.Context, block int, b *Block) (*lancefile.Runs, error) {
	if block < 0 || block >= len(r.checked) {
		return nil, errs.Invalid("%s: there is no block %d among %d", r.info.Name, block, len(r.checked))
	}
	return r.stored.decode(ctx, block, b)
}

// check relies on decode's comparison of live rows: if every valid label has
// the rows that the counts give it, no row is left to have an invalid one.
func (r *Reader) check(block int, b *Block, runs *lancefile.Runs) error {
	before, through := b.counts.before, b.counts.through
	totals := tallies.Get().(*simd.Counters[uint32])
	defer tallies.Put(totals)
	copy(totals[:], before)
	if runs != nil {
		for i, label := range runs.Values {
			totals[label] += uint32(runs.Lengths[i])
		}
	} else {
		expected := Changed(make([]uint16, mostCounted+1)[:FewLabels+1], before, through)
		Tally(b.Labels, totals, expected)
		if expected == nil || slices.Contains(expected, simd.Null) {
			totals[simd.Null] -= uint32(b.work.out.Nulls)
		}
	}
	if bytes.Equal(mem.Bytes(totals[:len(through)]), mem.Bytes(through)) {
		r.checked[block].Store(true)
		return nil
	}
	label := 0
	for totals[label] == through[label] {
		label++
	}
	return errs.Corrupt("%s has %d rows with label %d but the counts say %d",
		r.stored.describe(block), totals[label]-before[label], label, through[label]-before[label])
}

// tallies need no clearing, which would cost a first lookup a fifth of its time.
var tallies = sync.Pool{New: func() any { return new(simd.Counters[uint32]) }}
