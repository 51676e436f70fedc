package keyrange

import (
	"encoding/binary"
	"math/bits"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// A sample is stored as its number of rows and their positions, all little-endian u64, and then
// each column in the raw form of package array. A whole sample has its ceiling before all that, as a u64.
// A labeller is stored as the rows of its cuts, without a ceiling: for a curve those of each column's
// quantiles, and last those of the ranges.

const word = 8

// AppendTo adds the stored form of a sample to a buffer.
func (s *Sample) AppendTo(stored []byte) []byte {
	if s.whole {
		s.thin()
		stored = binary.LittleEndian.AppendUint64(stored, s.ceiling)
	}
	return s.appendRows(stored)
}

func (s *Sample) appendRows(stored []byte) []byte {
	stored = binary.LittleEndian.AppendUint64(stored, uint64(len(s.Positions)))
	stored = append(stored, mem.Bytes(s.Positions)...)
	for _, column := range s.Keys {
		column.EachRaw(func(part []byte) { stored = append(stored, part...) })
	}
	return stored
}

// DecodeSample returns one that uses the memory of stored, and the bytes that follow it.
func DecodeSample(stored []byte, types []*array.Type) (s *Sample, rest []byte, err error) {
	if len(stored) < word || binary.LittleEndian.Uint64(stored) >= uint64(len(stored)/word) {
		return nil, nil, errs.Corrupt("its sample of keys is cut short")
	}
	rows := int(binary.LittleEndian.Uint64(stored))
	s = NewSample(types)
	s.Positions = mem.Cast[uint64](stored[word:][:word*rows])
	rest = stored[word+word*rows:]
	for _, column := range s.Keys {
		rest, err = column.SetRaw(rest, rows)
		if err != nil {
			return nil, nil, errs.At(err, "its sample of keys")
		}
	}
	return s, rest, nil
}

// DecodeWholeSample is DecodeSample for one that began with NewWholeSample.
func DecodeWholeSample(stored []byte, types []*array.Type) (s *Sample, rest []byte, err error) {
	if len(stored) < word {
		return nil, nil, errs.Corrupt("its sample of keys is cut short")
	}
	s, rest, err = DecodeSample(stored[word:], types)
	if err != nil {
		return nil, nil, err
	}
	s.whole = true
	s.ceiling = binary.LittleEndian.Uint64(stored)
	for _, column := range s.Keys {
		s.bytes += len(column.Data)
	}
	return s, rest, nil
}

// Encode returns the stored form of a labeller.
func (l *Labeller) Encode() []byte {
	var stored []byte
	if l.curve != nil {
		for _, quantiles := range l.curve.quantiles {
			stored = quantiles.cuts.appendRows(stored)
		}
	}
	return l.ranges.cuts.appendRows(stored)
}

// DecodeLabeller takes the arguments that NewLabeller had, with the types of the sample in its place.
func DecodeLabeller(stored []byte, types []*array.Type, n int, alongCurve bool) (*Labeller, error) {
	return decodeLabeller(stored, types, n, alongCurve, false)
}

// DecodeWholeLabeller is DecodeLabeller for one that was made of a whole sample.
func DecodeWholeLabeller(stored []byte, types []*array.Type, n int, alongCurve bool) (*Labeller, error) {
	return decodeLabeller(stored, types, n, alongCurve, true)
}

func decodeLabeller(stored []byte, types []*array.Type, n int, alongCurve, whole bool) (*Labeller, error) {
	l := &Labeller{}
	if alongCurve {
		l.curve = &Curve{bits: curveBits(len(types))}
		for _, column := range types {
			cuts, rest, err := DecodeSample(stored, []*array.Type{column})
			if err != nil {
				return nil, err
			}
			cuts.whole = whole
			if whole {
				l.curve.bits = min(mostSortedBits(len(types)), bits.Len(uint(len(cuts.Positions))))
			}
			l.curve.quantiles = append(l.curve.quantiles, newRanges(cuts))
			stored = rest
		}
		types = PositionTypes()
	}
	cuts, rest, err := DecodeSample(stored, types)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 || len(cuts.Positions) >= n {
		return nil, errs.Corrupt("its ranges do not fit the plan")
	}
	cuts.whole = whole
	l.ranges = newRanges(cuts)
	return l, nil
}
