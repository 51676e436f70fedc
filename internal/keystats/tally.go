package keystats

import (
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/index"
)

// A place says how a value lies among the sought ones: 2i+1 if it is number i, and 2i if it is just below that.
const placeOfNull = math.MaxUint16

// unit is a block or a zone: rows that a lookup reads all or none of.
type unit struct {
	rows int64
	// low and high are places. Low is above high while all values are null.
	low, high uint16
	// has has a bit for each sought value.
	has [soughtValues / 64]uint64
}

// unitBytes takes in the room that a growing slice leaves.
const unitBytes = 96

func (u *unit) add(place uint16) {
	u.rows++
	if place == placeOfNull {
		return
	}
	u.low = min(u.low, place)
	u.high = max(u.high, place)
	u.has[place/2/64%uint16(len(u.has))] |= uint64(place%2) << (place / 2 % 64)
}

// layout has the units of each fragment. A sorted table counts as one fragment.
type layout map[int][]unit

// reach returns the units of a fragment, of which there are then at least that many.
func (l layout) reach(fragment, count int) []unit {
	for len(l[fragment]) < count {
		l[fragment] = append(l[fragment], unit{low: placeOfNull})
	}
	return l[fragment]
}

// tally follows which units the lookups on one column read.
type tally struct {
	Lookup
	column *array.Type
	// sought has distinct rising values, and shares how often each is looked for.
	sought [][]byte
	shares []float64

	blockRows     int64
	blocksPerUnit int
	now, sorted   layout
}

// newTally seeks evenly spaced quantiles of some sampled values, which it sorts.
func newTally(lookup Lookup, values [][]byte, blockRows int64) *tally {
	t := &tally{Lookup: lookup, column: PartitionType, blockRows: blockRows, blocksPerUnit: 1}
	t.now = layout{}
	t.sorted = layout{}
	if lookup.Column != nil {
		t.column = lookup.Column.Field
	}
	if lookup.ByZone {
		t.blocksPerUnit = int(max(index.DefaultZoneRows/blockRows, 1))
	}
	slices.SortFunc(values, t.column.CompareValues)
	count := min(len(values), soughtValues)
	for i := range count {
		value := values[(2*i+1)*len(values)/(2*count)]
		if i == 0 || t.column.CompareValues(value, t.sought[len(t.sought)-1]) != 0 {
			t.sought = append(t.sought, value)
			t.shares = append(t.shares, 0)
		}
		t.shares[len(t.shares)-1] += 1 / float64(count)
	}
	return t
}

func (t *tally) placesOf(column *array.Array) []uint16 {
	places := make([]uint16, column.Len)
	for row := range places {
		if column.IsNull(row) {
			places[row] = placeOfNull
			continue
		}
		value := prefix(column.Value(row), keyrange.KeyBytes)
		below, found := slices.BinarySearchFunc(t.sought, value, t.column.CompareValues)
		places[row] = uint16(2 * below)
		if found {
			places[row]++
		}
	}
	return places
}

// add takes the place of each row's value, and the block that a sort gives the row.
func (t *tally) add(p piece, places, sortedBlocks []uint16) {
	at := p.block / t.blocksPerUnit
	now := &t.now.reach(p.fragment, at+1)[at]
	sorted := t.sorted.reach(0, int(slices.Max(sortedBlocks))/t.blocksPerUnit+1)
	for row, place := range places {
		now.add(place)
		sorted[int(sortedBlocks[row])/t.blocksPerUnit].add(place)
	}
}

// rowsRead is the mean over the lookups.
func (t *tally) rowsRead(l layout) float64 {
	var read, all float64
	for _, units := range l {
		for _, u := range units {
			all += float64(u.rows)
			// Blocks that were cut by a sample are uneven, which would make one row seem dearer after a sort.
			rows := t.blockRows
			if t.ByZone {
				rows = u.rows
			}
			read += t.shareReading(u) * float64(rows)
		}
	}
	return min(read, all)
}

func (t *tally) shareReading(u unit) (share float64) {
	for i := range t.sought {
		place := uint16(2*i + 1)
		isWithin := u.low <= place && place <= u.high
		if isWithin && (t.ByBounds || u.has[i/64]>>(i%64)&1 == 1) {
			share += t.shares[i]
		}
	}
	return share
}
