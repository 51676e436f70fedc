package recluster

import (
	"context"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
)

// Spread is how well a table is clustered by a column. A lookup touches the fragments
// whose lowest and highest values enclose the value that it looks for.
type Spread struct {
	LiveRows int64
	// The averages are over lookups of the values of live rows, nulls aside.
	Fragments, Rows float64
}

// extent is what one fragment has of a column.
type extent struct {
	low, high []byte
	liveRows  int64
	// sample has the values of some of the rows that have one, evenly spaced.
	sample [][]byte
	values int
}

// SpreadOf reads one column of a table.
func SpreadOf(ctx context.Context, s *table.Snapshot, column string, threads int, memory mem.Budget) (spread Spread, err error) {
	keys, err := findKeys(s, []string{column})
	if err != nil {
		return spread, err
	}
	extents := make([]extent, len(s.Manifest.Fragments))
	err = s.ScanFragments(ctx, memory, s.Manifest.Fragments, keys[0], true).Each(ctx, parallel.Threads(threads), func(_, i int, scan table.Scan) error {
		return extents[i].read(ctx, scan, s.Manifest.Fragments[i].PhysicalRows, keys[0])
	})
	type lookup struct {
		value []byte
		// weight is the rows that it stands for.
		weight float64
	}
	var lookups []lookup
	for _, e := range extents {
		for _, value := range e.sample {
			lookups = append(lookups, lookup{value, float64(e.values) / float64(len(e.sample))})
		}
	}
	compare := keys[0].Field.CompareValues
	sort.Slice(lookups, func(i, k int) bool { return compare(lookups[i].value, lookups[k].value) < 0 })
	before := make([]float64, len(lookups)+1)
	for i, l := range lookups {
		before[i+1] = before[i] + l.weight
	}
	for _, e := range extents {
		if spread.LiveRows += e.liveRows; len(e.sample) > 0 {
			first := sort.Search(len(lookups), func(i int) bool { return compare(lookups[i].value, e.low) >= 0 })
			end := sort.Search(len(lookups), func(i int) bool { return compare(lookups[i].value, e.high) > 0 })
			part := (before[end] - before[first]) / before[len(lookups)]
			spread.Fragments, spread.Rows = spread.Fragments+part, spread.Rows+part*float64(e.liveRows)
		}
	}
	return spread, err
}

func (e *extent) read(ctx context.Context, scan table.Scan, rows uint64, key *table.FieldColumn) error {
	const sampled = 64
	e.liveRows = int64(rows - scan.Deleted.GetCardinality())
	offset, stride := 0, int(e.liveRows/sampled+1)
	return scan.EachValues(ctx, key, func(values *array.Array) error {
		for row := range values.Len {
			if offset++; values.IsNull(row) || scan.Deleted.ContainsInt(offset-1) {
				continue
			}
			value := values.Value(row)
			if e.values == 0 || values.CompareValues(value, e.low) < 0 {
				e.low = append(e.low[:0], value...)
			}
			if e.values == 0 || values.CompareValues(value, e.high) > 0 {
				e.high = append(e.high[:0], value...)
			}
			if e.values++; (e.values-1)%stride == 0 {
				e.sample = append(e.sample, append([]byte{}, value...))
			}
		}
		return nil
	})
}
