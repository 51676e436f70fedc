package keyrange

import (
	"encoding/binary"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// A sample is stored as its number of rows and their positions, all little-endian u64, and then
// each column in the raw form of package array. A labeller is stored as the samples of its cuts:
// for a curve those of each column's quantiles, and last those of the ranges.

// AppendTo adds the stored form of a sample to a buffer.
func (s *Sample) AppendTo(stored []byte) []byte {
	stored = binary.LittleEndian.AppendUint64(stored, uint64(len(s.Positions)))
	stored = append(stored, mem.Bytes(s.Positions)...)
	for _, column := range s.Keys {
		column.EachRaw(func(part []byte) { stored = append(stored, part...) })
	}
	return stored
}

// DecodeSample returns one that uses the memory of stored, and the bytes that follow it.
func DecodeSample(stored []byte, types []*array.Type) (s *Sample, rest []byte, err error) {
	const word = 8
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

// Encode returns the stored form of a labeller.
func (l *Labeller) Encode() []byte {
	var stored []byte
	if l.curve != nil {
		for _, quantiles := range l.curve.quantiles {
			stored = quantiles.cuts.AppendTo(stored)
		}
	}
	return l.ranges.cuts.AppendTo(stored)
}

// DecodeLabeller takes the arguments that NewLabeller had, with the types of the sample in its place.
func DecodeLabeller(stored []byte, types []*array.Type, n int, alongCurve bool) (*Labeller, error) {
	l := &Labeller{}
	if alongCurve {
		l.curve = &Curve{bits: curveBits(len(types))}
		for _, column := range types {
			cuts, rest, err := DecodeSample(stored, []*array.Type{column})
			if err != nil {
				return nil, err
			}
			l.curve.quantiles = append(l.curve.quantiles, newRanges(cuts))
			stored = rest
		}
		types = []*array.Type{curveType}
	}
	cuts, rest, err := DecodeSample(stored, types)
	if err != nil {
		return nil, err
	}
	if len(rest) > 0 || len(cuts.Positions) >= n {
		return nil, errs.Corrupt("its ranges do not fit the plan")
	}
	l.ranges = newRanges(cuts)
	return l, nil
}
