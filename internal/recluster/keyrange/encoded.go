package keyrange

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// Encoded is a sample as one task stores it for others.
type Encoded struct {
	// Positions are little-endian u64.
	Positions []byte `json:"positions"`
	// Keys has each column in the raw form of package array.
	Keys [][]byte `json:"keys"`
}

// Encode returns the stored form of a sample.
func (s *Sample) Encode() Encoded {
	encoded := Encoded{Positions: mem.Bytes(s.Positions)}
	for _, column := range s.Keys {
		var raw []byte
		column.EachRaw(func(part []byte) { raw = append(raw, part...) })
		encoded.Keys = append(encoded.Keys, raw)
	}
	return encoded
}

// Decode returns a sample that uses the memory of e.
func (e Encoded) Decode(types []*array.Type) (*Sample, error) {
	if len(e.Keys) != len(types) || len(e.Positions)%8 != 0 {
		return nil, errs.Corrupt("its sample does not fit the key")
	}
	s := NewSample(types)
	s.Positions = mem.Cast[uint64](e.Positions)
	for i, column := range s.Keys {
		if _, err := column.SetRaw(e.Keys[i], len(s.Positions)); err != nil {
			return nil, errs.At(err, "its sample")
		}
	}
	return s, nil
}

// AddAll takes the rows of a later sample.
func (s *Sample) AddAll(later *Sample) {
	for i, column := range later.Keys {
		s.Keys[i].AppendRange(column, 0, column.Len)
	}
	s.Positions = append(s.Positions, later.Positions...)
}
