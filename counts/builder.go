package counts

import (
	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// Builder makes a [Matrix] block by block.
type Builder struct {
	matrix *Matrix
}

// NewBuilder starts a matrix of the given shape.
func NewBuilder(shape Shape) (*Builder, error) {
	header, err := countsfmt.Shape(shape).Header()
	if err != nil {
		return nil, err
	}
	encoded := mem.Huge[byte](int(shape.Bytes()))
	copy(encoded, header)
	return &Builder{newMatrix(shape, encoded)}, nil
}

// Add takes, by label, the rows up to the end of the next block.
func (b *Builder) Add(through []uint32) error {
	m := b.matrix
	if len(m.live) == m.shape.Blocks() {
		return errs.Invalid("more than the %d blocks that %d rows make", m.shape.Blocks(), m.shape.Rows)
	}
	if len(through) != m.shape.Destinations {
		return errs.Invalid("%d counts for %d destinations", len(through), m.shape.Destinations)
	}
	copy(m.Through(len(m.live)), through)
	return m.acceptBlock(errs.Invalid)
}

// Matrix returns the matrix once every block has been added.
func (b *Builder) Matrix() (*Matrix, error) {
	if m := b.matrix; len(m.live) != m.shape.Blocks() {
		return nil, errs.Invalid("counts for %d of %d blocks", len(m.live), m.shape.Blocks())
	}
	return b.matrix, nil
}
