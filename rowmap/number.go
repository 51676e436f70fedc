package rowmap

import (
	"context"

	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/simd"
)

// Number decodes a block into b and gives each of its rows a number in dst:
// starts[label] plus the rows with that label before it in the whole map, or all
// ones for a deleted row. No live row's number may reach all ones. The counters
// are working memory. Every call checks the block against the counts.
//
// With starts[label] = fragment id << 32, the numbers are row addresses.
func Number[T uint32 | uint64](
	ctx context.Context, r *Reader, block int, b *Block, dst, starts []T, counters *simd.Counters[T],
) error {
	return mapfile.Number(ctx, r.impl(), block, b.impl(), dst, starts, counters)
}

// Numberer is [Number] for a caller who needs no labels and owns no counters. It is
// quicker on runs, and on consecutive blocks of a map with many destinations. The
// zero value is ready. It belongs to one goroutine.
type Numberer[T uint32 | uint64] struct {
	impl mapfile.Numberer[T]
}

// Number uses b as working memory. Starts must not change between calls.
func (n *Numberer[T]) Number(ctx context.Context, r *Reader, block int, b *Block, dst, starts []T) error {
	return n.impl.Number(ctx, r.impl(), block, b.impl(), dst, starts)
}
