// Package keyrange chooses a destination for each row from its key.
package keyrange

import (
	"cmp"
	"math"
	"math/bits"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// KeyBytes is how much of a string or binary counts. Keys that agree that far are one key.
const KeyBytes = 256

// Keys are the key columns of some rows, which must be scalar.
type Keys []*array.Array

func compare(a Keys, i int, b Keys, k int) int {
	for c, column := range a {
		var order int
		if column.IsNull(i) || b[c].IsNull(k) {
			order = array.Compare(column, i, b[c], k)
		} else {
			order = column.CompareValues(counted(column.Value(i)), counted(b[c].Value(k)))
		}
		if order != 0 {
			return order
		}
	}
	return 0
}

func counted(value []byte) []byte { return value[:min(len(value), KeyBytes)] }

// Sample is the keys of some rows, in source order.
type Sample struct {
	Keys Keys
	// Positions count the physical rows of all sources before each.
	Positions []uint64
}

// NewSample returns an empty one.
func NewSample(types []*array.Type) *Sample {
	s := &Sample{}
	for _, t := range types {
		s.Keys = append(s.Keys, array.New(t))
	}
	return s
}

// Add takes one row.
func (s *Sample) Add(keys Keys, row int, position uint64) {
	for c, column := range keys {
		if column.Kind == array.Variable && !column.IsNull(row) {
			s.Keys[c].AppendValue(counted(column.Value(row)))
		} else {
			s.Keys[c].AppendRange(column, row, row+1)
		}
	}
	s.Positions = append(s.Positions, position)
}

// AddAll takes the rows of a later sample.
func (s *Sample) AddAll(later *Sample) {
	for i, column := range later.Keys {
		s.Keys[i].AppendRange(column, 0, column.Len)
	}
	s.Positions = append(s.Positions, later.Positions...)
}

// sorted returns the rows by key, and by position within a key.
func (s *Sample) sorted() []int {
	rows, ranks := make([]int, len(s.Positions)), ranksOf(nil, s.Keys[0])
	for i := range rows {
		rows[i] = i
	}
	slices.SortFunc(rows, func(i, k int) int {
		if ranks[i] != ranks[k] {
			return cmp.Compare(ranks[i], ranks[k])
		}
		return cmp.Or(compare(s.Keys, i, s.Keys, k), i-k)
	})
	return rows
}

// ranksOf gives a null the lowest rank, which a value may have too.
func ranksOf(buffer []uint64, column *array.Array) []uint64 {
	ranks := mem.Sized(buffer, column.Len)
	if column.Width == 8 && column.Order == array.Signed {
		for row, value := range array.Values[uint64](column) {
			ranks[row] = value ^ 1<<63
		}
	} else if column.Width == 4 && column.Order == array.Signed {
		for row, value := range array.Values[uint32](column) {
			ranks[row] = uint64(value^1<<31) << 32
		}
	} else {
		for row := range ranks {
			ranks[row] = column.Rank(column.Value(row))
		}
	}
	for row, null := range column.Nulls {
		ranks[row] &= uint64(null) - 1
	}
	return ranks
}

// Ranges gives rows the number of cuts at or below them. It may be shared between goroutines.
type Ranges struct {
	// A cut is the key and the position from which a destination starts.
	cuts *Sample
	// ranks has that of each cut's first column, and is filled up to a power of two.
	ranks []uint64
}

// NewRanges cuts a sample into at most n ranges of about equal size. A key is split,
// by position, only if it is larger than a range.
func NewRanges(s *Sample, n int) *Ranges {
	rows := s.sorted()
	cuts := NewSample(typesOf(s.Keys))
	for start := 0; len(cuts.Positions) < n-1; {
		size := (len(rows) - start) / (n - len(cuts.Positions))
		at := start + max(size, 1)
		if at >= len(rows) {
			break
		}
		// The rows from first up to end have the key at which an even cut would fall.
		first := sort.Search(at, func(i int) bool { return compare(s.Keys, rows[i], s.Keys, rows[at]) >= 0 })
		end := sort.Search(len(rows), func(i int) bool { return compare(s.Keys, rows[i], s.Keys, rows[at]) > 0 })
		large := (end-first)*n > len(rows)+len(rows)/4
		position := uint64(0)
		switch {
		case first > start && (at-first <= end-at && !large || at-first <= size/4):
			at = first
		case !large || end-at <= size/4:
			at = end
		default:
			position = s.Positions[rows[at]]
		}
		if at == len(rows) {
			break
		}
		cuts.Add(s.Keys, rows[at], position)
		start = at
	}
	return newRanges(cuts)
}

func newRanges(cuts *Sample) *Ranges {
	ranks := append(ranksOf(nil, cuts.Keys[0]), math.MaxUint64)
	for bits.OnesCount(uint(len(ranks))) != 1 {
		ranks = append(ranks, math.MaxUint64)
	}
	return &Ranges{cuts: cuts, ranks: ranks}
}

func typesOf(keys Keys) (types []*array.Type) {
	for _, column := range keys {
		types = append(types, column.Type)
	}
	return types
}

// Label fills labels for consecutive rows, the first of which has the given position.
func (r *Ranges) Label(labels []uint16, keys Keys, position uint64, scratch *[]uint64) {
	*scratch = ranksOf(*scratch, keys[0])
	ranks, cuts := r.ranks, len(r.cuts.Positions)
	for row, rank := range *scratch {
		// Without a branch, since keys come at random.
		below := 0
		for step := len(ranks) / 2; step > 0; step /= 2 {
			_, less := bits.Sub64(ranks[below+step-1], rank, 0)
			below += step & -int(less)
		}
		if ranks[below] == rank {
			below += sort.Search(cuts-below, func(i int) bool {
				cut := below + i
				if ranks[cut] > rank {
					return true
				}
				byKey := compare(r.cuts.Keys, cut, keys, row)
				return byKey > 0 || byKey == 0 && r.cuts.Positions[cut] > position+uint64(row)
			})
		}
		labels[row] = uint16(below)
	}
}
