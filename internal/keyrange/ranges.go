// Package keyrange chooses a destination for each row from its key.
package keyrange

import (
	"math"
	"math/bits"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// RanksOf returns the [array.Type.Rank] of each row, in the memory of buffer. It gives a null the lowest rank, which
// a value may have too.
func RanksOf(buffer []uint64, column *array.Array) []uint64 {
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
	// ranks has that of each cut's first column, and after them enough of the highest for a search to end on.
	ranks []uint64
	guide guide
	// tieEnds has, for each of those, the end of the cuts with that rank.
	tieEnds []int
}

// NewRanges cuts a sample into at most n ranges of about equal size. A key is split,
// by position, only if it is larger than a range.
func NewRanges(s *Sample, n int) *Ranges {
	s.thin()
	rows := s.sorted()
	cuts := s.with(array.NewAll(typesOf(s.Keys)), nil)
	for start := 0; len(cuts.Positions) < n-1; {
		size := (len(rows) - start) / (n - len(cuts.Positions))
		at := start + max(size, 1)
		if at >= len(rows) {
			break
		}
		// The rows from first up to end have the key at which an even cut would fall.
		first := sort.Search(at, func(i int) bool { return s.compare(rows[i], s.Keys, rows[at]) >= 0 })
		end := sort.Search(len(rows), func(i int) bool { return s.compare(rows[i], s.Keys, rows[at]) > 0 })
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
		cuts.appendRow(s.Keys, rows[at], position)
		start = at
	}
	return newRanges(cuts)
}

func newRanges(cuts *Sample) *Ranges {
	ranks := RanksOf(nil, cuts.Keys[0])
	guide := newGuide(ranks)
	for range guide.firstStep + 1 {
		ranks = append(ranks, math.MaxUint64)
	}
	tieEnds := make([]int, len(ranks))
	end := len(cuts.Positions)
	for i := len(ranks) - 1; i >= 0; i-- {
		if i+1 < end && ranks[i] != ranks[i+1] {
			end = i + 1
		}
		tieEnds[i] = end
	}
	return &Ranges{cuts: cuts, ranks: ranks, guide: guide, tieEnds: tieEnds}
}

func typesOf(keys Keys) (types []*array.Type) {
	for _, column := range keys {
		types = append(types, column.Type)
	}
	return types
}

// Label fills labels for consecutive rows, the first of which has the given position.
func (r *Ranges) Label(labels []uint16, keys Keys, position uint64, scratch *[]uint64) {
	*scratch = RanksOf(*scratch, keys[0])
	ranks, guide := r.ranks, r.guide
	for row, rank := range *scratch {
		below := int(guide.before[guide.cellOf(rank)])
		// Without a branch, since keys come at random.
		for step := guide.firstStep; step > 0; step /= 2 {
			_, less := bits.Sub64(ranks[below+step-1], rank, 0)
			below += step & -int(less)
		}
		if ranks[below] == rank {
			below = r.amongTies(below, keys, row, position+uint64(row))
		}
		labels[row] = uint16(below)
	}
}

// amongTies labels a row that has the rank of the cuts from first on.
func (r *Ranges) amongTies(first int, keys Keys, row int, position uint64) int {
	isAbove := func(cut int) bool {
		byKey := r.cuts.compare(cut, keys, row)
		return byKey > 0 || byKey == 0 && r.cuts.Positions[cut] > position
	}
	// Most often those cuts all have the row's own key, and start at its first row.
	end := r.tieEnds[first]
	if end <= first || !isAbove(end-1) {
		return end
	}
	return first + sort.Search(end-1-first, func(i int) bool { return isAbove(first + i) })
}
