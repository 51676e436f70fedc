package keyrange

import (
	"cmp"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
)

const (
	// KeyBytes is how much of a string or binary counts, unless a sample is whole. Keys that agree that far are one.
	KeyBytes = 256
	// WholeSampleBytes bounds the values of a whole sample. While it is being taken it may have twice as many.
	WholeSampleBytes = 8 << 20
	// wholeValueBytes is how much of a value a whole sample keeps, so that a few cannot crowd out the rest.
	// Rows are still compared with a cut by all their bytes, so this can only make ranges less even.
	wholeValueBytes = 64 << 10
)

// Keys are the key columns of some rows, which must be scalar.
type Keys []*array.Array

// Sample is the keys of some rows, in source order.
type Sample struct {
	Keys Keys
	// Positions count the physical rows of all sources before each.
	Positions []uint64

	whole bool
	// A whole sample has the rows whose positions hash lowest, as many as fit. All are below the ceiling.
	ceiling uint64
	// bytes is the size of the values, in a whole sample.
	bytes int
}

// NewSample returns an empty one, whose ranges go by the first KeyBytes of each value.
func NewSample(types []*array.Type) *Sample { return &Sample{Keys: array.NewAll(types)} }

// NewWholeSample returns an empty one, whose ranges go by the whole key. It leaves out rows to keep to
// WholeSampleBytes. Which those are does not depend on the parts that it was put together from.
func NewWholeSample(types []*array.Type) *Sample {
	return &Sample{Keys: array.NewAll(types), whole: true, ceiling: math.MaxUint64}
}

// compare orders one of the sample's rows and a row of other keys.
func (s *Sample) compare(i int, other Keys, k int) int {
	for c, column := range s.Keys {
		var order int
		if s.whole || column.IsNull(i) || other[c].IsNull(k) {
			order = array.Compare(column, i, other[c], k)
		} else {
			order = column.CompareValues(prefix(column.Value(i), KeyBytes), prefix(other[c].Value(k), KeyBytes))
		}
		if order != 0 {
			return order
		}
	}
	return 0
}

func prefix(value []byte, bytes int) []byte { return value[:min(len(value), bytes)] }

// Add takes one row.
func (s *Sample) Add(keys Keys, row int, position uint64) {
	if !s.whole {
		s.appendRow(keys, row, position)
		return
	}
	if hashOf(position) >= s.ceiling {
		return
	}
	s.appendRow(keys, row, position)
	s.bytes += s.rowBytes(len(s.Positions) - 1)
	if s.bytes > 2*WholeSampleBytes {
		s.thin()
	}
}

func (s *Sample) appendRow(keys Keys, row int, position uint64) {
	kept := KeyBytes
	if s.whole {
		kept = wholeValueBytes
	}
	for c, column := range keys {
		if column.Kind == array.Variable && !column.IsNull(row) {
			s.Keys[c].AppendValue(prefix(column.Value(row), kept))
		} else {
			s.Keys[c].AppendRange(column, row, row+1)
		}
	}
	s.Positions = append(s.Positions, position)
}

// AddAll takes the rows of a later sample of the same kind.
func (s *Sample) AddAll(later *Sample) {
	for i, column := range later.Keys {
		s.Keys[i].AppendRange(column, 0, column.Len)
	}
	s.Positions = append(s.Positions, later.Positions...)
	s.ceiling = min(s.ceiling, later.ceiling)
	s.bytes += later.bytes
	if s.bytes > 2*WholeSampleBytes {
		s.thin()
	}
}

// hashOf gives no two positions the same hash.
func hashOf(position uint64) uint64 { return array.HashAt(position, 1) }

func (s *Sample) rowBytes(row int) (bytes int) {
	for _, column := range s.Keys {
		bytes += len(column.Value(row))
	}
	return bytes
}

// thin lowers the ceiling of a whole sample until the rows below it fit, and drops the others.
func (s *Sample) thin() {
	if !s.whole || s.ceiling == math.MaxUint64 && s.bytes <= WholeSampleBytes {
		return
	}
	rows := make([]uint32, len(s.Positions))
	for i := range rows {
		rows[i] = uint32(i)
	}
	slices.SortFunc(rows, func(i, k uint32) int { return cmp.Compare(hashOf(s.Positions[i]), hashOf(s.Positions[k])) })
	s.bytes = 0
	for i, row := range rows {
		hash := hashOf(s.Positions[row])
		bytes := s.rowBytes(int(row))
		if hash >= s.ceiling || s.bytes+bytes > WholeSampleBytes {
			s.ceiling = min(s.ceiling, hash)
			rows = rows[:i]
			break
		}
		s.bytes += bytes
	}
	slices.Sort(rows)
	keys := array.NewAll(typesOf(s.Keys))
	for c, column := range s.Keys {
		keys[c].AppendRows(column, rows)
	}
	positions := make([]uint64, len(rows))
	for i, row := range rows {
		positions[i] = s.Positions[row]
	}
	s.Keys, s.Positions = keys, positions
}

// with returns other rows that compare as the sample's do.
func (s *Sample) with(keys Keys, positions []uint64) *Sample {
	return &Sample{Keys: keys, Positions: positions, whole: s.whole, ceiling: math.MaxUint64}
}

// sorted returns the rows by key, and by position within a key.
func (s *Sample) sorted() []int {
	rows, ranks := make([]int, len(s.Positions)), RanksOf(nil, s.Keys[0])
	for i := range rows {
		rows[i] = i
	}
	slices.SortFunc(rows, func(i, k int) int {
		if ranks[i] != ranks[k] {
			return cmp.Compare(ranks[i], ranks[k])
		}
		return cmp.Or(s.compare(i, s.Keys, k), i-k)
	})
	return rows
}
