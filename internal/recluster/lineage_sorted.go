package recluster

import (
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
)

// sampleSortedLineage estimates the lineage of a sorted group from stretches of its keys.
func (p *planner) sampleSortedLineage(ctx context.Context, g Group) (int64, error) {
	sample, err := p.sampleStretches(ctx, g)
	if err != nil {
		return 0, err
	}
	if p.Curve != "" {
		_, sample = p.curveFor(sample)
	}
	ends := make([]uint64, len(g.Sources))
	var end uint64
	for i, id := range g.Sources {
		end += uint64(p.counts[id].Rows)
		ends[i] = end
	}
	cuts, keys := sortedCuts(sample, ends)
	sampled := int64(max(len(sample.Positions), 1))

	// The rows of one key keep their order. If keys repeat this much, the sample has seen about all of them.
	const repeats = 16
	strands := g.LiveRows
	if keys*repeats <= sampled {
		strands = keys + int64(g.Destinations)
	}
	shape, err := p.lineageShapeOf(ctx, g, strands)
	if err != nil {
		return 0, err
	}
	return shape.bytes(int64(g.Destinations+len(g.Sources)) + cuts*g.LiveRows/sampled), nil
}

// sortedCuts counts the sampled rows that a sort parts from the sampled row right before them, and the
// different keys. Ends has the position at which each source ends.
func sortedCuts(sample *keyrange.Sample, ends []uint64) (cuts, keys int64) {
	compare := func(i, k int) int {
		for _, column := range sample.Keys {
			if order := array.Compare(column, i, column, k); order != 0 {
				return order
			}
		}
		return 0
	}
	positions := sample.Positions
	sourceOf := func(row int) int {
		return sort.Search(len(ends), func(i int) bool { return ends[i] > positions[row] })
	}
	rows := make([]int, len(positions))
	sampled := make([]int, len(ends))
	for row := range rows {
		rows[row] = row
		sampled[sourceOf(row)]++
	}
	slices.SortStableFunc(rows, compare)

	seen := make([]int, len(ends))
	// begun counts the sources that have sampled keys on both sides. Where there are several, rows
	// that were not sampled come between those that were.
	begun := 0
	for i, row := range rows {
		isNewKey := i == 0 || compare(rows[i-1], row) != 0
		if isNewKey {
			keys++
		}
		followed := row > 0 && positions[row-1]+1 == positions[row]
		stillFollows := i > 0 && rows[i-1] == row-1 && (begun <= 1 || !isNewKey)
		if followed && !stillFollows {
			cuts++
		}
		source := sourceOf(row)
		seen[source]++
		if seen[source] == 1 {
			begun++
		}
		if seen[source] == sampled[source] {
			begun--
		}
	}
	return cuts, keys
}
