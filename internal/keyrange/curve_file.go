package keyrange

import (
	"bytes"
	"encoding/binary"
	"hash/crc32"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// A curve that several jobs share is stored on its own. All numbers are little-endian.
//
//	"REMAPCRV"
//	u32    the format's version
//	u16    the number of columns
//	u16    the bits of each column that count
//	for each column:
//	    u32    the length of its type's name in Lance's schemas, and then that name
//	    its quantiles in rising order, as the rows of a sample whose positions are all 0
//	u32    the CRC-32C of all that comes before
//
// Every version must begin with the first two and end with the checksum, which tells a later one from damage.

const (
	curveMagic   = "REMAPCRV"
	curveVersion = 1
	// MostCurveBytes is above the size of any stored curve, which has each value of a sample at most twice.
	MostCurveBytes = 4 * WholeSampleBytes
)

// FitCurve returns the stored form of a curve through a sample that began with NewWholeSample. The same keys have
// the same position on it wherever it is decoded.
func FitCurve(s *Sample) []byte {
	c, _ := NewCurve(s)
	stored := binary.LittleEndian.AppendUint32([]byte(curveMagic), curveVersion)
	stored = binary.LittleEndian.AppendUint16(stored, uint16(len(c.quantiles)))
	stored = binary.LittleEndian.AppendUint16(stored, uint16(c.bits))
	for _, quantiles := range c.quantiles {
		name := quantiles.cuts.Keys[0].LogicalName()
		stored = binary.LittleEndian.AppendUint32(stored, uint32(len(name)))
		stored = append(stored, name...)
		stored = quantiles.cuts.appendRows(stored)
	}
	return binary.LittleEndian.AppendUint32(stored, crc32.Checksum(stored, store.Castagnoli))
}

var errCurveShort = errs.Corrupt("the curve is cut short")

// DecodeCurve takes what FitCurve returned, and goes on using its memory. A curve through columns of other
// types counts as damaged, and one in a later format as unsupported.
func DecodeCurve(stored []byte, types []*array.Type) (*Curve, error) {
	rest, err := curveBody(stored)
	if err != nil {
		return nil, err
	}
	if len(rest) < 4 {
		return nil, errCurveShort
	}
	columns := int(binary.LittleEndian.Uint16(rest))
	c := &Curve{bits: int(binary.LittleEndian.Uint16(rest[2:]))}
	rest = rest[4:]
	if columns != len(types) || columns == 0 {
		return nil, errs.Corrupt("the curve has %d columns, but the key has %d", columns, len(types))
	}
	if most := mostSortedBits(columns); c.bits > most {
		return nil, errs.Corrupt("the curve has %d bits for each column, expected at most %d", c.bits, most)
	}
	for i, column := range types {
		rest, err = c.decodeColumn(rest, column)
		if err != nil {
			return nil, errs.At(err, "key column %d", i+1)
		}
	}
	if len(rest) > 0 {
		return nil, errs.Corrupt("the curve has %d bytes after its last column", len(rest))
	}
	return c, nil
}

// curveBody returns what lies between the version and the checksum, and checks both.
func curveBody(stored []byte) ([]byte, error) {
	const bodyAt = len(curveMagic) + 4
	if !bytes.HasPrefix(stored, []byte(curveMagic)) {
		return nil, errs.Corrupt("it is not a curve")
	}
	end := len(stored) - crc32.Size
	if end < bodyAt {
		return nil, errCurveShort
	}
	if crc32.Checksum(stored[:end], store.Castagnoli) != binary.LittleEndian.Uint32(stored[end:]) {
		return nil, errs.Corrupt("the curve does not match its checksum")
	}
	if version := binary.LittleEndian.Uint32(stored[len(curveMagic):]); version != curveVersion {
		return nil, errs.Unsupported("the curve is in format %d, and this release reads %d", version, curveVersion)
	}
	return stored[bodyAt:end], nil
}

// decodeColumn adds the quantiles of the next column, and returns the bytes that follow them.
func (c *Curve) decodeColumn(stored []byte, column *array.Type) ([]byte, error) {
	if len(stored) < 4 {
		return nil, errCurveShort
	}
	length := binary.LittleEndian.Uint32(stored)
	stored = stored[4:]
	if uint64(length) > uint64(len(stored)) {
		return nil, errCurveShort
	}
	if name := string(stored[:length]); name != column.LogicalName() {
		return nil, errs.Corrupt("the curve is for the type %.50q, but the column has %q", name, column.LogicalName())
	}
	cuts, rest, err := DecodeSample(stored[length:], []*array.Type{column})
	if err != nil {
		return nil, err
	}
	cuts.whole = true
	if want := 1<<c.bits - 1; len(cuts.Positions) != want {
		return nil, errs.Corrupt("the curve has %d quantiles, expected %d", len(cuts.Positions), want)
	}
	for i, position := range cuts.Positions {
		// With a position, a row's cell would depend on where the row is.
		if position != 0 || i > 0 && cuts.compare(i-1, cuts.Keys, i) > 0 {
			return nil, errs.Corrupt("the curve's quantile %d is out of order", i)
		}
	}
	c.quantiles = append(c.quantiles, newRanges(cuts))
	return rest, nil
}
