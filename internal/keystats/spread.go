// Package keystats measures how well a table is clustered by a key, from the key's values.
package keystats

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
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

// SpreadOf reads one column of a table. Long values count only as far as the memory has room for them.
func SpreadOf(
	ctx context.Context, s *table.Snapshot, key *table.FieldColumn, threads int, memory mem.Budget,
) (Spread, error) {
	fragments := s.Manifest.Fragments
	room := roomOf(memory.For(mem.KeySamples).Split(len(fragments)))
	extents := make([]extent, len(fragments))
	scans := s.ScanFragments(ctx, memory, fragments, key, true)
	err := scans.Each(ctx, scansAtOnce(threads, memory), func(_, i int, scan table.Scan) error {
		return extents[i].read(ctx, scan, fragments[i].PhysicalRows, key, room)
	})
	if err != nil {
		return Spread{}, err
	}
	return spreadOver(extents, key.Field.CompareValues), nil
}

func scansAtOnce(threads int, memory mem.Budget) int {
	// A scan holds a stored page, what that decompresses to, and a batch.
	const scanBytes = 3 * lancefile.PageBytes
	return int(max(min(int64(parallel.Threads(threads)), memory.For(mem.KeyScans).Count(scanBytes)), 1))
}

// room is what may be kept of one fragment.
type room struct{ samples, valueBytes int64 }

// roomOf shortens values first, and then takes fewer.
func roomOf(memory mem.Budget) room {
	// Besides its bytes, a sample has a slice in its extent, a lookup and a sum.
	const mostSamples, leastValueBytes, sampleBytes, bounds = 64, 64, 64, 2
	samples := min(max(memory.Count(leastValueBytes+sampleBytes)-bounds, 1), mostSamples)
	return room{samples, max(memory.Count(samples+bounds)-sampleBytes, leastValueBytes)}
}

// extent is what one fragment has of a column.
type extent struct {
	low, high []byte
	liveRows  int64
	// sample has the values of some of the rows that have one, evenly spaced.
	sample [][]byte
	values int64
}

func (e *extent) read(ctx context.Context, scan table.Scan, rows uint64, key *table.FieldColumn, room room) error {
	e.liveRows = int64(rows - scan.Deleted.GetCardinality())
	stride := e.liveRows/room.samples + 1
	return scan.EachValues(ctx, key, func(values *array.Array) error {
		for row := range values.Len {
			if values.IsNull(row) || scan.Deleted.Contains(uint32(scan.First)+uint32(row)) {
				continue
			}
			// No number is as long as the least room, and the beginning of a string is ordered as the whole is.
			value := values.Value(row)
			value = value[:min(int64(len(value)), room.valueBytes)]
			if e.values == 0 || values.CompareValues(value, e.low) < 0 {
				e.low = append(e.low[:0], value...)
			}
			if e.values == 0 || values.CompareValues(value, e.high) > 0 {
				e.high = append(e.high[:0], value...)
			}
			if e.values == stride*int64(len(e.sample)) {
				e.sample = append(e.sample, bytes.Clone(value))
			}
			e.values++
		}
		return nil
	})
}

// lookup is a sampled value, and the number of rows that it stands for.
type lookup struct {
	value  []byte
	weight float64
}

func spreadOver(extents []extent, compare func(a, b []byte) int) Spread {
	var lookups []lookup
	for _, e := range extents {
		for _, value := range e.sample {
			lookups = append(lookups, lookup{value, float64(e.values) / float64(len(e.sample))})
		}
	}
	slices.SortFunc(lookups, func(a, b lookup) int { return compare(a.value, b.value) })
	weightBefore := make([]float64, len(lookups)+1)
	for i, l := range lookups {
		weightBefore[i+1] = weightBefore[i] + l.weight
	}

	var spread Spread
	for _, e := range extents {
		spread.LiveRows += e.liveRows
		if len(e.sample) == 0 {
			continue
		}
		first := sort.Search(len(lookups), func(i int) bool { return compare(lookups[i].value, e.low) >= 0 })
		end := sort.Search(len(lookups), func(i int) bool { return compare(lookups[i].value, e.high) > 0 })
		touching := (weightBefore[end] - weightBefore[first]) / weightBefore[len(lookups)]
		spread.Fragments += touching
		spread.Rows += touching * float64(e.liveRows)
	}
	return spread
}
