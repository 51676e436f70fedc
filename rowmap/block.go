package rowmap

import (
	"context"

	"github.com/rowremap/remap/internal/mapfile"
)

// Block holds the labels of one block of rows, and the memory that reading one
// takes. The zero value is ready; reuse it, since each read replaces the last.
//
// Its one exported field is
//
//	Labels []uint16
//
// with an entry per row. A deleted row holds simd.Null, as does a
// row of the last of 65,536 destinations; Deleted tells them apart.
type Block mapfile.Block

func (b *Block) impl() *mapfile.Block { return (*mapfile.Block)(b) }

// Deleted reports whether row i of the block has no label.
func (b *Block) Deleted(i int) bool { return b.impl().Deleted(i) }

// Count returns how many of the block's live rows in [from, to) have a label.
func (b *Block) Count(from, to int, label uint16) int { return b.impl().Count(from, to, label) }

// Clone returns a copy of the labels without the working memory.
func (b *Block) Clone() *Block { return (*Block)(b.impl().Clone()) }

// ReadBlock decodes a block into b. The first read of each block compares the
// rows of every label with the counts.
func (r *Reader) ReadBlock(ctx context.Context, block int, b *Block) error {
	return r.impl().ReadBlock(ctx, block, b.impl())
}
