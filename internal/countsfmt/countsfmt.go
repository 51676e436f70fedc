// Package countsfmt has the rules of a row map's stored counts, for package counts, which holds them whole, and for
// those who read or write them a block at a time. Package counts documents the layout.
package countsfmt

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/simd"
)

// The limits that package counts publishes.
const (
	MaxDestinations = 1 << 16
	MaxBlockRows    = 1 << 22
	MaxBytes        = 8 << 30
)

// HeaderSize is the number of bytes before the first row of counts.
const HeaderSize = 28

const (
	magic   = "LSPC"
	version = 1
	dense   = 0
)

// Shape is the size of a matrix. It converts to and from counts.Shape.
type Shape struct {
	Destinations int
	BlockRows    int
	Rows         uint64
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

// Offset is where the counts through a block are stored.
func (s Shape) Offset(block int) int64 { return HeaderSize + 4*int64(block)*int64(s.Destinations) }

// Bytes is the stored size of a matrix of this shape.
func (s Shape) Bytes() int64 { return s.Offset(s.Blocks()) }

// Malformed makes the error for counts that break a rule: errs.Corrupt for stored ones, errs.Invalid for given ones.
type Malformed func(format string, args ...any) error

// check reports a shape outside the limits as unsupported.
func (s Shape) check(malformed Malformed) error {
	switch {
	case s.Destinations < 1 || s.Destinations > MaxDestinations:
		return malformed("%d destinations, expected 1 to %d", s.Destinations, MaxDestinations)
	case s.BlockRows < 1:
		return malformed("%d rows per block, expected at least 1", s.BlockRows)
	case min(uint64(s.BlockRows), s.Rows) > MaxBlockRows:
		return s.blockTooLarge()
	case s.Rows/uint64(s.BlockRows) > MaxBytes || s.Bytes() > MaxBytes:
		return errs.Unsupported(
			"the counts of %d rows over %d destinations in blocks of %d would pass the limit of %d bytes",
			s.Rows, s.Destinations, s.BlockRows, int64(MaxBytes))
	}
	return nil
}

func (s Shape) blockTooLarge() error {
	return errs.Unsupported("%d rows per block, above the limit of %d", s.BlockRows, MaxBlockRows)
}

// Header returns the stored header, or an error if counts of this shape cannot be written.
func (s Shape) Header() ([]byte, error) {
	if err := s.check(errs.Invalid); err != nil {
		return nil, err
	}
	if s.BlockRows > MaxBlockRows {
		return nil, s.blockTooLarge()
	}
	header := []byte(magic)
	for _, word := range []uint32{version, dense, uint32(s.Destinations), uint32(s.BlockRows)} {
		header = binary.LittleEndian.AppendUint32(header, word)
	}
	return binary.LittleEndian.AppendUint64(header, s.Rows), nil
}

// ParseHeader takes the start of stored counts, and the size of all of them.
func ParseHeader(data []byte, size int64) (Shape, error) {
	if len(data) < HeaderSize {
		return Shape{}, errs.Corrupt("%d bytes, expected a header of %d", len(data), HeaderSize)
	}
	word := func(at int) uint32 { return binary.LittleEndian.Uint32(data[at:]) }
	switch {
	case string(data[:4]) != magic:
		return Shape{}, errs.Corrupt("they start with %q, expected %q", data[:4], magic)
	case word(4) != version:
		return Shape{}, errs.Unsupported("version %d is not supported, only version %d", word(4), version)
	case word(8) != dense:
		return Shape{}, errs.Unsupported("representation %d is not supported, only %d (dense)", word(8), dense)
	}
	shape := Shape{Destinations: int(word(12)), BlockRows: int(word(16)), Rows: binary.LittleEndian.Uint64(data[20:])}
	if err := shape.check(errs.Corrupt); err != nil {
		return Shape{}, err
	}
	if size != shape.Bytes() {
		return Shape{}, errs.Corrupt("%d bytes, expected %d for %d blocks and %d destinations",
			size, shape.Bytes(), shape.Blocks(), shape.Destinations)
	}
	return shape, nil
}

// CheckBlock takes the counts before and through a block, and returns its live rows.
func (s Shape) CheckBlock(block int, before, through []uint32, malformed Malformed) (live int, err error) {
	added, rising := simd.Increase(before, through)
	if !rising {
		label := FirstFall(before, through)
		return 0, malformed("block %d: the count of label %d falls from %d to %d",
			block, label, before[label], through[label])
	}
	if _, rows := s.Block(block); added > uint64(rows) {
		return 0, malformed("block %d adds %d rows but has only %d", block, added, rows)
	}
	return int(added), nil
}

// FirstFall returns the lowest label whose count is less after than before, or -1.
func FirstFall(before, after []uint32) int {
	for label, count := range before {
		if after[label] < count {
			return label
		}
	}
	return -1
}
