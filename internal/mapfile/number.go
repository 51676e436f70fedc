package mapfile

import (
	"context"

	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/simd"
)

// Number is rowmap.Number.
func Number[T uint32 | uint64](
	ctx context.Context, r *Reader, block int, b *Block, dst, starts []T, counters *simd.Counters[T],
) error {
	runs, err := r.decode(ctx, block, b)
	if err != nil {
		return err
	}
	if runs != nil {
		runs.Expand(b.Labels)
	}
	setCounters(counters, starts, b.counts.before)
	return number(r, block, b, runs, dst, starts, counters)
}

// Numberer is rowmap.Numberer.
type Numberer[T uint32 | uint64] struct {
	counters *simd.Counters[T]
	at       counterPlace[T]
}

// counterPlace says that counters stand at the start of a block.
type counterPlace[T any] struct {
	reader *Reader
	starts *T
	block  int
}

// Number uses b as working memory. Starts must not change between calls.
func (n *Numberer[T]) Number(ctx context.Context, r *Reader, block int, b *Block, dst, starts []T) error {
	runs, err := r.decode(ctx, block, b)
	if err != nil {
		return err
	}
	if n.counters == nil {
		n.counters = new(simd.Counters[T])
	}
	if n.at != (counterPlace[T]{r, &starts[0], block}) {
		setCounters(n.counters, starts, b.counts.before)
	}
	n.at = counterPlace[T]{}
	if err := number(r, block, b, runs, dst, starts, n.counters); err != nil {
		return err
	}
	n.at = counterPlace[T]{r, &starts[0], block + 1}
	return nil
}

func setCounters[T uint32 | uint64](counters *simd.Counters[T], starts []T, counts []uint32) {
	next, starts := counters[:len(counts)], starts[:len(counts)]
	for label, count := range counts {
		next[label] = starts[label] + T(count)
	}
}

// number takes the counters from the start of a decoded block to its end.
func number[T uint32 | uint64](
	r *Reader, block int, b *Block, runs *lancefile.Runs, dst, starts []T, counters *simd.Counters[T],
) error {
	through := b.counts.through
	switch {
	case runs != nil:
		simd.SweepRuns(dst[:len(b.Labels):len(dst)], runs.Values, runs.Lengths, counters)
	case len(through) == 2 && b.work.out.Nulls == 0:
		simd.SweepTwo(dst, b.Labels, counters)
		return r.check(block, b, nil)
	default:
		// The kernel takes the rows of the last of 65,536 destinations for deleted.
		last := counters[simd.Null]
		simd.Sweep(dst, b.Labels, counters)
		for i := range b.lastDestination(0, len(b.Labels)) {
			dst[i] = last
			last++
		}
		counters[simd.Null] = last
	}
	if !reached(counters[:len(through)], starts, through) {
		return r.check(block, b, runs)
	}
	r.checked[block].Store(true)
	return nil
}

// reached reports whether each counter stands at its start plus its count.
func reached[T uint32 | uint64](counters, starts []T, counts []uint32) bool {
	var mismatch T
	for ; len(counts) >= 4; counters, starts, counts = counters[4:], starts[4:], counts[4:] {
		c, s := (*[4]T)(counters), (*[4]T)(starts)
		n := (*[4]uint32)(counts)
		mismatch |= (c[0] - s[0] - T(n[0])) | (c[1] - s[1] - T(n[1])) |
			(c[2] - s[2] - T(n[2])) | (c[3] - s[3] - T(n[3]))
	}
	for label, count := range counts {
		mismatch |= counters[label] - starts[label] - T(count)
	}
	return mismatch == 0
}
