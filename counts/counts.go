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
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// Limits on a matrix.
const (
	// MaxDestinations is the number of values that a 16-bit label has.
	MaxDestinations = 1 << 16
	// MaxBlockRows bounds the memory that one decoded block takes.
	MaxBlockRows = 1 << 22
	// MaxBytes bounds the stored size: 140 billion rows over 1,000 destinations.
	MaxBytes = 8 << 30
)

// DefaultBlockRows is the block size that stock Lance uses.
const DefaultBlockRows = 1 << 16

// The classes of error that this package returns; test with errors.Is.
var (
	ErrCorrupt     = errs.ErrCorrupt
	ErrInvalid     = errs.ErrInvalid
	ErrUnsupported = errs.ErrUnsupported
)

const (
	magic      = "LSPC"
	version    = 1
	dense      = 0
	headerSize = 28
)

// Shape is the size of a matrix.
type Shape struct {
	Destinations int
	BlockRows    int
	Rows         uint64 // physical source rows
}

// Blocks is the number of blocks; the last may be short.
func (s Shape) Blocks() int {
	if s.Rows == 0 {
		return 0
	}
	return int((s.Rows-1)/uint64(s.BlockRows) + 1)
}

// Block returns the first row of a block and its number of rows.
func (s Shape) Block(block int) (first uint64, rows int) {
	first = uint64(block) * uint64(s.BlockRows)
	return first, int(min(uint64(s.BlockRows), s.Rows-first))
}

// Bytes is the stored size of a matrix of this shape.
func (s Shape) Bytes() int64 {
	return headerSize + 4*int64(s.Blocks())*int64(s.Destinations)
}

// check reports a shape outside the format through malformed, and one outside
// the limits as unsupported.
func (s Shape) check(malformed func(string, ...any) error) error {
	switch {
	case s.Destinations < 1 || s.Destinations > MaxDestinations:
		return malformed("%d destinations, expected 1 to %d", s.Destinations, MaxDestinations)
	case s.BlockRows < 1:
		return malformed("%d rows per block, expected at least 1", s.BlockRows)
	case min(uint64(s.BlockRows), s.Rows) > MaxBlockRows:
		return errs.Unsupported("%d rows per block, above the limit of %d", s.BlockRows, MaxBlockRows)
	case s.Rows/uint64(s.BlockRows) > MaxBytes || s.Bytes() > MaxBytes:
		return errs.Unsupported("the counts of %d rows over %d destinations in blocks of %d would pass the limit of %d bytes",
			s.Rows, s.Destinations, s.BlockRows, int64(MaxBytes))
	}
	return nil
}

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
		cells:   mem.Cast[uint32](encoded[headerSize:]),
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
	if len(data) < headerSize {
		return nil, errs.Corrupt("%d bytes, expected a header of %d", len(data), headerSize)
	}
	word := func(at int) uint32 { return binary.LittleEndian.Uint32(data[at:]) }
	switch {
	case string(data[:4]) != magic:
		return nil, errs.Corrupt("they start with %q, expected %q", data[:4], magic)
	case word(4) != version:
		return nil, errs.Unsupported("version %d is not supported, only version %d", word(4), version)
	case word(8) != dense:
		return nil, errs.Unsupported("representation %d is not supported, only %d (dense)", word(8), dense)
	}
	shape := Shape{Destinations: int(word(12)), BlockRows: int(word(16)), Rows: binary.LittleEndian.Uint64(data[20:])}
	if err := shape.check(errs.Corrupt); err != nil {
		return nil, err
	}
	if int64(len(data)) != shape.Bytes() {
		return nil, errs.Corrupt("%d bytes, expected %d for %d blocks and %d destinations",
			len(data), shape.Bytes(), shape.Blocks(), shape.Destinations)
	}
	matrix := newMatrix(shape, data)
	for range shape.Blocks() {
		if err := matrix.acceptBlock(errs.Corrupt); err != nil {
			return nil, err
		}
	}
	return matrix, nil
}

// acceptBlock checks the first row of counts that has not been checked yet.
func (m *Matrix) acceptBlock(malformed func(string, ...any) error) error {
	block := len(m.live)
	before := m.Before(block)
	through := m.Through(block)[:len(before)]
	added, rising := simd.Increase(before, through)
	for label := 0; !rising; label++ {
		if through[label] < before[label] {
			return malformed("block %d: the count of label %d falls from %d to %d", block, label, before[label], through[label])
		}
	}
	if _, rows := m.shape.Block(block); added > uint64(rows) {
		return malformed("block %d adds %d rows but has only %d", block, added, rows)
	}
	m.live = append(m.live, uint32(added))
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
