package index

import (
	"cmp"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/fault"
)

func init() {
	kinds["ZONEMAP"] = zoneLayout{
		file: "zonemap.lance", columns: []string{"min", "max", "null_count", "nan_count", "fragment_id", "zone_start", "zone_length"}, bounds: 4,
		start: func(f *file) (int, summary, error) {
			rows, err := f.positive("rows_per_zone", "8192")
			if !sameValues(f.columns[0], f.columns[1]) {
				err = fault.Unsupported("%s has bounds of two types", f.Name())
			}
			return rows, &extremes{Type: f.columns[0]}, cmp.Or(err, f.wantTypes(2, "uint32", "uint32"))
		},
	}.kind()
}

func (f *file) positive(key, fallback string) (int, error) {
	n, err := strconv.Atoi(cmp.Or(f.metadata(key), fallback))
	if err != nil || n < 1 {
		return 0, fault.Corrupt("%s: %s is %.20q, expected a positive number", f.Name(), key, f.metadata(key))
	}
	return n, nil
}

// extremes are the lowest and highest values that are numbers. With a NaN in the
// zone, that is stored as its highest. A nested column has only its nulls counted.
type extremes struct {
	*array.Type
	lowest, highest []byte
	found           bool
	nulls, nans     uint32
}

func (e *extremes) add(values *array.Array, from, to int) {
	e.nulls += uint32(values.NullCount(from, to))
	low, high := -1, -1
	var lowRank, highRank uint64
	for row := from; row < to && values.IsScalar(); row++ {
		value := values.Value(row)
		if values.IsNull(row) {
			continue
		} else if e.IsNaN(value) {
			e.nans++
			continue
		}
		rank := e.Rank(value)
		if low < 0 || rank < lowRank || rank == lowRank && e.CompareValues(value, values.Value(low)) < 0 {
			low, lowRank = row, rank
		}
		if high < 0 || rank > highRank || rank == highRank && e.CompareValues(value, values.Value(high)) > 0 {
			high, highRank = row, rank
		}
	}
	if low >= 0 {
		e.include(values.Value(low))
		e.include(values.Value(high))
	}
}

func (e *extremes) include(value []byte) {
	if !e.found || e.CompareValues(value, e.lowest) < 0 {
		e.lowest = append(e.lowest[:0], value...)
	}
	if !e.found || e.CompareValues(value, e.highest) > 0 {
		e.highest = append(e.highest[:0], value...)
	}
	e.found = true
}

func (e *extremes) absorb(zones []*array.Array, row int) {
	for _, bound := range zones[:2] {
		if e.IsScalar() && !bound.IsNull(row) && !e.IsNaN(bound.Value(row)) {
			e.include(bound.Value(row))
		}
	}
	e.nulls, e.nans = max(e.nulls, min(array.Values[uint32](zones[2])[row], 1)), max(e.nans, min(array.Values[uint32](zones[3])[row], 1))
}

func (e *extremes) take(zones []*array.Array) {
	if e.nans > 0 {
		e.highest = e.NaN()
	}
	for i, bound := range [][]byte{e.lowest, e.highest} {
		switch {
		case e.found || i == 1 && e.nans > 0:
			zones[i].AppendValue(bound)
		case e.Kind == array.Struct:
			appendDefault(zones[i])
		default:
			zones[i].AppendNulls(1)
		}
	}
	array.Append(zones[2], e.nulls)
	array.Append(zones[3], e.nans)
	e.found, e.nulls, e.nans = false, 0, 0
}

// appendDefault adds a row without any null, since format 2.0 has no null structs.
func appendDefault(a *array.Array) {
	if a.Kind != array.Struct {
		a.AppendBlanks(1)
		return
	}
	for _, member := range a.Items {
		appendDefault(member)
	}
	a.Len++
}
