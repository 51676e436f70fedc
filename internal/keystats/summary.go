package keystats

import (
	"bytes"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
)

// summary has the rows of a batch with the lowest and the highest key, and whether its keys never fall.
type summary struct {
	low, high int
	sorted    bool
}

// summarize takes at least one row.
func summarize(columns []*array.Array, scratch *[]uint64) summary {
	first := columns[0]
	switch {
	case len(columns) > 1:
		return summarizeKeys(columns)
	case first.Order == array.Bytewise:
		return summarizeStrings(first).withNullsFirst(first)
	case first.Width <= 8:
		*scratch = keyrange.RanksOf(*scratch, first)
		return summarizeRanks(*scratch).withNullsFirst(first)
	}
	return summarizeKeys(columns)
}

func summarizeKeys(columns []*array.Array) summary {
	s := summary{sorted: true}
	for row := 1; row < columns[0].Len; row++ {
		k := key{columns, row}
		if k.compare(key{columns, s.high}) >= 0 {
			s.high = row
			continue
		}
		s.sorted = false
		if k.compare(key{columns, s.low}) < 0 {
			s.low = row
		}
	}
	return s
}

func summarizeStrings(column *array.Array) summary {
	s := summary{sorted: true}
	low := column.Value(0)
	high := low
	for row := 1; row < column.Len; row++ {
		value := column.Value(row)
		if bytes.Compare(value, high) >= 0 {
			s.high, high = row, value
			continue
		}
		s.sorted = false
		if bytes.Compare(value, low) < 0 {
			s.low, low = row, value
		}
	}
	return s
}

func summarizeRanks(ranks []uint64) summary {
	s := summary{sorted: true}
	low, high := ranks[0], ranks[0]
	for row, rank := range ranks {
		if rank >= high {
			s.high, high = row, rank
			continue
		}
		s.sorted = false
		if rank < low {
			s.low, low = row, rank
		}
	}
	return s
}

// withNullsFirst corrects a summary in which a null was equal to the lowest value of its type.
func (s summary) withNullsFirst(column *array.Array) summary {
	nulls := column.NullCount(0, column.Len)
	if nulls == 0 {
		return s
	}
	s.low = slices.Index(column.Nulls, 1)
	s.sorted = s.sorted && column.NullCount(0, nulls) == nulls
	// If a null is highest, all values are that lowest one. Among equal rows the summary has the last.
	for s.high > 0 && column.IsNull(s.high) {
		s.high--
	}
	return s
}
