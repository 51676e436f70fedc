// Package counts holds the cumulative matrix of a row map: for each block of
// source rows and each destination, how many rows the destination has received
// by the end of that block. With it, translation can start at any block.
//
// The stored form is little-endian:
//
//	offset  type   value
//	0       4 B    "LSPC"
//	4       u32    version, 1
//	8       u32    representation, 0 for dense
//	12      u32    destinations
//	16      u32    rows per block
//	20      u64    physical source rows
//	28      u32... one row of counts per block, block after block
//
// Labels 1 0 1 | 1 null in blocks of three give the rows [1 2] and [1 3].
//
// A [Matrix] never changes and may be shared between goroutines.
package counts

import (
	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// Limits on a matrix.
const (
	// MaxDestinations is 65,536, the number of values that a 16-bit label has.
	MaxDestinations = countsfmt.MaxDestinations
	// MaxBlockRows is 2^22. It bounds the memory that one decoded block takes.
	MaxBlockRows = countsfmt.MaxBlockRows
	// MaxBytes is 8 GiB. It bounds the stored size: 140 billion rows over 1,000 destinations.
	MaxBytes = countsfmt.MaxBytes
)

// DefaultBlockRows is the block size that stock Lance uses.
const DefaultBlockRows = 1 << 16

// The classes of error that this package returns; test with errors.Is.
var (
	ErrCorrupt     = errs.ErrCorrupt
	ErrInvalid     = errs.ErrInvalid
	ErrUnsupported = errs.ErrUnsupported
)

// Shape is the size of a matrix.
type Shape struct {
	Destinations int
	BlockRows    int
	Rows         uint64 // physical source rows
}

// Blocks is the number of blocks; the last may be short.
func (s Shape) Blocks() int { return countsfmt.Shape(s).Blocks() }

// Block returns the first row of a block and its number of rows.
func (s Shape) Block(block int) (first uint64, rows int) { return countsfmt.Shape(s).Block(block) }

// Bytes is the stored size of a matrix of this shape.
func (s Shape) Bytes() int64 { return countsfmt.Shape(s).Bytes() }

// Matrix is a checked set of counts. The slices that it returns are read-only.
type Matrix struct {
	shape   Shape
	encoded []byte
	cells   []uint32 // a view of encoded
	zeros   []uint32
	live    []uint32 // per block
}

func newMatrix(shape Shape, encoded []byte) *Matrix {
	return &Matrix{
		shape:   shape,
		encoded: encoded,
		cells:   mem.Cast[uint32](encoded[countsfmt.HeaderSize:]),
		zeros:   make([]uint32, shape.Destinations),
		live:    make([]uint32, 0, shape.Blocks()),
	}
}

// Decode checks the stored form and returns a matrix that keeps using data.
func Decode(data []byte) (*Matrix, error) {
	matrix, err := decode(data)
	return matrix, errs.At(err, "counts")
}

func decode(data []byte) (*Matrix, error) {
	shape, err := countsfmt.ParseHeader(data, int64(len(data)))
	if err != nil {
		return nil, err
	}
	matrix := newMatrix(Shape(shape), data)
	for range shape.Blocks() {
		if err := matrix.acceptBlock(errs.Corrupt); err != nil {
			return nil, err
		}
	}
	return matrix, nil
}

// acceptBlock checks the first row of counts that has not been checked yet.
func (m *Matrix) acceptBlock(malformed countsfmt.Malformed) error {
	block := len(m.live)
	live, err := countsfmt.Shape(m.shape).CheckBlock(block, m.Before(block), m.Through(block), malformed)
	if err != nil {
		return err
	}
	m.live = append(m.live, uint32(live))
	return nil
}

// Shape returns the size of the matrix.
func (m *Matrix) Shape() Shape { return m.shape }

// Bytes returns the stored form.
func (m *Matrix) Bytes() []byte { return m.encoded }

// Before returns, by label, the rows in all blocks before this one.
func (m *Matrix) Before(block int) []uint32 {
	if block == 0 {
		return m.zeros
	}
	return m.Through(block - 1)
}

// Through returns, by label, the rows up to the end of this block.
func (m *Matrix) Through(block int) []uint32 {
	n := m.shape.Destinations
	return m.cells[block*n : (block+1)*n : (block+1)*n]
}

// Totals returns the number of rows in each destination.
func (m *Matrix) Totals() []uint32 { return m.Before(m.shape.Blocks()) }

// Live returns the number of rows in a block that have a label.
func (m *Matrix) Live(block int) int { return int(m.live[block]) }

// LiveRows returns the number of rows in all destinations.
func (m *Matrix) LiveRows() uint64 {
	var sum uint64
	for _, live := range m.live {
		sum += uint64(live)
	}
	return sum
}
