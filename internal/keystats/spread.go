// Package keystats measures how well a table is clustered by a key, from the key's values.
package keystats

import (
	"bytes"
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/depth"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Spread is how well a table is clustered by a key. A lookup touches the fragments
// whose lowest and highest keys enclose the one that it looks for.
type Spread struct {
	LiveRows int64
	// The averages are over lookups of the keys of live rows, except those whose first column is null.
	Fragments, Rows float64
	// ZoneRows is the live rows of the zones that a lookup touches. A zone is ZoneSize consecutive
	// rows of a fragment, so this also shows the order within fragments.
	ZoneRows float64
	ZoneSize int64
	// SortedZoneRows estimates ZoneRows after a sort.
	SortedZoneRows float64

	// WorstDepth is that of package depth, over the bounds of the fragments that have live rows.
	WorstDepth int
	// Depths has, for each depth up to the worst, the share of the lookups that meet it.
	Depths []float64
	// InOrder is 1 if every fragment is sorted, and near 0 if their rows lie at random.
	InOrder float64
	// Ranges has the fragments with live rows, in the table's order.
	Ranges []FragmentRange
}

// FragmentRange is where a fragment's keys lie among those of the table.
type FragmentRange struct {
	ID       uint32
	LiveRows int64
	// Low is the share of the table's rows below its lowest key, and High that of those up to its highest.
	Low, High float64
	Sorted    bool
	// OutsideIndex says that the index does not cover the fragment, so that it counts as having every key.
	OutsideIndex bool
}

// Spread reads the key of every row: its partition in the named vector index, or without a name the reader's Keys.
// Long keys count only as far as the memory has room for them.
func (r Reader) Spread(ctx context.Context, index string) (Spread, error) {
	fragments := r.Snapshot.Manifest.Fragments
	sizes, err := r.Snapshot.RowCounts(ctx, table.FragmentIDs(fragments))
	if err != nil {
		return Spread{}, err
	}
	room := roomOf(r.Memory.For(mem.KeySamples).Split(len(fragments)), samplesWanted(len(fragments)))
	room.zoneSize, room.zoneValueBytes = zonesWithin(r.Memory.For(mem.KeyBounds), fragments)
	room.zoneValueBytes = min(room.zoneValueBytes, room.valueBytes)
	extents := make([]extent, len(fragments))
	for i, size := range sizes {
		extents[i] = extent{size: size, bounds: unbounded(), whole: zone{liveRows: int64(size.LiveRows())}}
	}
	scans := make([]extentScan, len(fragments))
	err = pieceReader{Reader: r, index: index, blockRows: room.zoneSize}.each(ctx, fragments, func(p piece) error {
		return extents[p.fragment].add(p, &scans[p.fragment], room)
	})
	if err != nil {
		return Spread{}, err
	}
	extents = slices.DeleteFunc(extents, func(e extent) bool { return e.whole.liveRows == 0 })
	return spreadOver(extents, room), nil
}

// sample has rising encoded keys, each of which stands for some rows.
type sample struct {
	values [][]byte
	// rowsBefore has one more element, for the end.
	rowsBefore []float64
}

func sampleOf(extents []extent) sample {
	type weighted struct {
		value []byte
		rows  float64
	}
	var all []weighted
	for _, e := range extents {
		for _, value := range e.sample {
			all = append(all, weighted{value, float64(e.whole.liveRows) / float64(len(e.sample))})
		}
	}
	slices.SortFunc(all, func(a, b weighted) int { return bytes.Compare(a.value, b.value) })
	s := sample{values: make([][]byte, len(all)), rowsBefore: make([]float64, len(all)+1)}
	for i, w := range all {
		s.values[i] = w.value
		s.rowsBefore[i+1] = s.rowsBefore[i] + w.rows
	}
	return s
}

// lookups leaves out the keys whose first column is null.
func (s sample) lookups() sample {
	nulls := sort.Search(len(s.values), func(i int) bool { return s.values[i][0] != 0 })
	return sample{s.values[nulls:], s.rowsBefore[nulls:]}
}

func (s sample) rows(first, end int) float64 { return s.rowsBefore[end] - s.rowsBefore[first] }

// share is 0 in an empty sample.
func (s sample) share(first, end int) float64 {
	if first >= end {
		return 0
	}
	return s.rows(first, end) / s.rows(0, len(s.values))
}

// between finds the rising values whose first so many bytes lie from low to high.
func between(values [][]byte, low, high []byte, most int64) (first, end int) {
	first = sort.Search(len(values), func(i int) bool { return bytes.Compare(prefix(values[i], most), low) >= 0 })
	end = sort.Search(len(values), func(i int) bool { return bytes.Compare(prefix(values[i], most), high) > 0 })
	return first, end
}

// touching returns the share of the lookups that touch a zone whose bounds have at most that many bytes.
func (s sample) touching(z zone, most int64) float64 {
	return s.share(between(s.values, z.low, z.high, most))
}

// rowsPerKey estimates how many rows a lookup finds.
func (s sample) rowsPerKey() (mean float64) {
	for i, value := range s.values {
		first, end := between(s.values, value, value, int64(len(value))+1)
		// A sampled row is no evidence for more rows with its own key.
		mean += s.share(i, i+1) * (1 + s.rows(first, end) - s.rows(i, i+1))
	}
	return mean
}

// spreadOver takes those of the fragments that have live rows.
func spreadOver(extents []extent, room room) Spread {
	all := sampleOf(extents)
	lookups := all.lookups()
	spread := Spread{ZoneSize: room.zoneSize, InOrder: 1}
	var rowsInOrder float64
	for _, e := range extents {
		rows := float64(e.whole.liveRows)
		spread.LiveRows += e.whole.liveRows
		rowsInOrder += rows * e.inOrder()
		spread.Ranges = append(spread.Ranges, e.rangeIn(all, room))
		share := lookups.touching(e.whole, room.valueBytes)
		if e.isOutsideIndex() {
			share = 1
			spread.ZoneRows += rows
		}
		spread.Fragments += share
		spread.Rows += share * rows
		for _, z := range e.zones {
			spread.ZoneRows += lookups.touching(z, room.zoneValueBytes) * float64(z.liveRows)
		}
	}
	if spread.LiveRows > 0 {
		spread.InOrder = rowsInOrder / float64(spread.LiveRows)
	}
	spread.WorstDepth, spread.Depths = depthsOf(extents, lookups)
	spread.SortedZoneRows = spread.ZoneRows
	if spread.InOrder < 1 || spread.WorstDepth > 1 {
		// The rows of one key may begin anywhere in a zone.
		spread.SortedZoneRows = min(lookups.rowsPerKey()+float64(room.zoneSize-1), spread.ZoneRows)
	}
	return spread
}

func (e *extent) rangeIn(all sample, room room) FragmentRange {
	r := FragmentRange{ID: e.size.ID, LiveRows: e.whole.liveRows, Sorted: e.bounds.Sorted}
	if e.isOutsideIndex() {
		r.OutsideIndex = true
		r.High = 1
		return r
	}
	first, end := between(all.values, e.bounds.Low, e.bounds.High, room.valueBytes)
	r.Low = all.share(0, first)
	r.High = all.share(0, end)
	return r
}

// depthsOf gives a lookup of a key at which ranges end the greater of the depths on its two sides.
func depthsOf(extents []extent, lookups sample) (worst int, shares []float64) {
	ranges := make([]depth.Range, len(extents))
	for i, e := range extents {
		ranges[i] = depth.Range{Low: e.bounds.Low, High: e.bounds.High}
	}
	spans := depth.Spans(ranges)
	profile := depth.ProfileOf(spans)
	ends := make([][]byte, len(profile))
	for i, span := range spans {
		ends[span.Low] = ranges[i].Low
		ends[span.High] = ranges[i].High
	}
	worst = profile.Worst()
	shares = make([]float64, worst+1)
	for i, value := range lookups.values {
		at, isEnd := slices.BinarySearchFunc(ends, value, bytes.Compare)
		met := 1
		if at > 0 {
			met = max(met, profile[at-1])
		}
		if isEnd {
			met = max(met, profile[at])
		}
		shares[met] += lookups.share(i, i+1)
	}
	return worst, shares
}
