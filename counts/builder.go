package counts

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// Builder makes a [Matrix] block by block.
type Builder struct {
	matrix *Matrix
}

// NewBuilder starts a matrix of the given shape.
func NewBuilder(shape Shape) (*Builder, error) {
	if err := shape.check(errs.Invalid); err != nil {
		return nil, err
	}
	if shape.BlockRows > MaxBlockRows {
		return nil, errs.Unsupported("%d rows per block, above the limit of %d", shape.BlockRows, MaxBlockRows)
	}
	encoded := append(mem.Huge[byte](int(shape.Bytes()))[:0], magic...)
	for _, word := range []uint32{version, dense, uint32(shape.Destinations), uint32(shape.BlockRows)} {
		encoded = binary.LittleEndian.AppendUint32(encoded, word)
	}
	encoded = binary.LittleEndian.AppendUint64(encoded, shape.Rows)
	return &Builder{newMatrix(shape, encoded[:shape.Bytes()])}, nil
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
