package index

import (
	"cmp"
	"context"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// A zone map has one of two layouts. They are told apart by their columns, since the
// version of a JSON index does not say which one it wraps.
//
//	version 0: min, max, null_count, nan_count, and the zone. With a NaN in the zone, max is NaN.
//	version 1: negative_nan_count follows nan_count, and the bounds leave NaN out.
const (
	minColumn = iota
	maxColumn
	nullCountColumn
	nanCountColumn
	negativeNaNCountColumn
)

const (
	zoneRowsKey = "rows_per_zone"
	// DefaultZoneRows is the rows of a zone in a zone map that has no model.
	DefaultZoneRows = 8192
)

var zoneMapType = &Type{
	Name:             "ZONEMAP",
	details:          "ZoneMapIndexDetails",
	newestVersion:    1,
	holdsAddresses:   fromVersion(0),
	needsAddressFlag: fromVersion(1),
	Translated:       true,
	FindsValues:      true,
	Summarizes:       true,
	KeepsBounds:      true,
	anyOffsets:       true,
	valueColumns:     []string{"min", "max"},

	check:     zoneMapZones.check,
	rewrite:   zoneMapZones.rewrite,
	scan:      scanZoneMap,
	addresses: zoneMapZones.scan,
	split:     zoneMapZones.splitter(),

	checkBuild:   checkZoneMapBuild,
	build:        zoneMapZones.build,
	storedValues: zoneMapValues,
}

var zoneMapZones = zoneLayout{
	file: "zonemap.lance",
	variants: [][]string{
		slices.Concat([]string{"min", "max", "null_count", "nan_count"}, zoneColumns),
		slices.Concat([]string{"min", "max", "null_count", "nan_count", "negative_nan_count"}, zoneColumns),
	},
	start: startZoneMap,
}

func startZoneMap(f *file) (int, summary, error) {
	rows, err := f.positive(zoneRowsKey, strconv.Itoa(DefaultZoneRows))
	if err != nil {
		return 0, nil, err
	}
	if !sameValues(f.columns[minColumn], f.columns[maxColumn]) {
		return 0, nil, errs.Unsupported("%s has bounds of two types", f.Name())
	}
	counts := f.zoneColumn() - nullCountColumn
	if err := f.wantTypes(nullCountColumn, slices.Repeat([]string{"uint32"}, counts)...); err != nil {
		return 0, nil, err
	}
	return rows, &extremes{Type: f.columns[minColumn], countsSigns: f.zoneColumn() > negativeNaNCountColumn}, nil
}

// scanZoneMap also refuses a negative NaN as a lower bound, which hides the zone's other rows from IN.
func scanZoneMap(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	f, err := zoneMapZones.open(ctx, s)
	if err != nil {
		return err
	}
	defer f.Close()
	checkBounds := func(batch []*array.Array) error {
		bounds := batch[0]
		for row := range bounds.Len {
			value := bounds.Value(row)
			if !bounds.IsNull(row) && bounds.IsNaN(value) && value[len(value)-1]&0x80 != 0 {
				return errs.Corrupt("%s has a negative NaN as a lower bound; rebuild the index", f.Name())
			}
		}
		return nil
	}
	if bounds := f.columns[minColumn]; bounds.Kind == array.Fixed && bounds.Order == array.Float {
		if err := f.each(ctx, checkBounds, minColumn); err != nil {
			return err
		}
	}
	return zoneMapZones.scan(ctx, s, visit)
}

func zoneMapValues(ctx context.Context, s *Segment) (*array.Type, error) {
	f, err := zoneMapZones.open(ctx, s)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	return f.columns[minColumn], nil
}

func checkZoneMapBuild(ctx context.Context, model *Segment, values *array.Type) (mem.Budget, error) {
	bounds, err := zoneMapValues(ctx, model)
	if err != nil {
		return 0, err
	}
	// Nested values have no bounds, so the names of their members need not match.
	if !values.IsScalar() && values.Arrow.ID() == bounds.Arrow.ID() {
		return leastForZones, nil
	}
	return leastForZones, wantValues(bounds, values)
}

func (f *file) positive(key, fallback string) (int, error) {
	n, err := strconv.Atoi(cmp.Or(f.metadata(key), fallback))
	if err != nil || n < 1 {
		return 0, errs.Corrupt("%s: %s is %.20q, expected a positive number", f.Name(), key, f.metadata(key))
	}
	return n, nil
}

// extremes are the lowest and highest values of a zone that are not NaN, and its counts.
type extremes struct {
	*array.Type
	// countsSigns says that the layout is that of version 1.
	countsSigns               bool
	lowest, highest           []byte
	found                     bool
	nulls, nans, negativeNaNs uint32
}

// hasBounds is false for nested and dictionary columns, whose bounds Lance leaves unknown.
func (e *extremes) hasBounds() bool { return e.IsScalar() && e.Key == nil }

func (e *extremes) add(values *array.Array, from, to int) {
	nulls := values.NullCount(from, to)
	e.nulls += uint32(nulls)
	switch {
	case !values.IsScalar() || nulls == to-from:
	case values.Kind == array.Variable:
		e.addStrings(values, from, to)
	case !e.addNumbers(values, from, to):
		e.addAny(values, from, to)
	}
}

// include reports whether the bounds have changed.
func (e *extremes) include(value []byte) bool {
	if !e.hasBounds() {
		return false
	}
	isLowest := !e.found || e.CompareValues(value, e.lowest) < 0
	if isLowest {
		e.lowest = append(e.lowest[:0], value...)
	}
	isHighest := !e.found || e.CompareValues(value, e.highest) > 0
	if isHighest {
		e.highest = append(e.highest[:0], value...)
	}
	e.found = true
	return isLowest || isHighest
}

// absorb counts one row of each sort that the stored zone has.
func (e *extremes) absorb(zones []*array.Array, row int) {
	for _, bound := range zones[:nullCountColumn] {
		if e.hasBounds() && !bound.IsNull(row) && !e.IsNaN(bound.Value(row)) {
			e.include(bound.Value(row))
		}
	}
	count := func(column int) uint32 { return array.Values[uint32](zones[column])[row] }
	nans := count(nanCountColumn)
	negative := uint32(0)
	if e.countsSigns {
		negative = min(count(negativeNaNCountColumn), nans)
	}
	anyPositive := max(e.nans-e.negativeNaNs, min(nans-negative, 1))
	e.negativeNaNs = max(e.negativeNaNs, min(negative, 1))
	e.nans = anyPositive + e.negativeNaNs
	e.nulls = max(e.nulls, min(count(nullCountColumn), 1))
}

// fit replaces the count of nulls, because a reader takes a zone whose counts add up
// to its length for one without any other value.
func (e *extremes) fit(rows, nulls int) error {
	if nulls >= 0 {
		e.nulls = uint32(nulls)
	}
	if int(e.nulls) >= rows && nulls >= 0 {
		e.nans, e.negativeNaNs = 0, 0
	}
	if e.countsSigns && e.nans > 0 && int(e.nulls+e.nans) >= rows {
		return errs.Unsupported("a zone of %d rows is too short to say that it may hold NaN", rows)
	}
	return nil
}

func (e *extremes) take(zones []*array.Array) {
	nanInBounds := e.nans > 0 && !e.countsSigns && e.hasBounds()
	switch {
	case nanInBounds && e.negativeNaNs > 0:
		// Filters put a negative NaN below every number. Lance leaves it out of the
		// lower bound, and then finds such a row or not, depending on its neighbours.
		// It cannot be the bound itself: IN passes over a zone whose lower bound is NaN.
		zones[minColumn].AppendValue(e.NegativeInfinity())
	case nanInBounds && !e.found:
		// Lance writes no lower bound for a zone whose only value is NaN, and then no range finds it.
		zones[minColumn].AppendValue(e.NaN())
	default:
		e.appendBound(zones[minColumn], e.lowest)
	}
	if nanInBounds {
		zones[maxColumn].AppendValue(e.NaN())
	} else {
		e.appendBound(zones[maxColumn], e.highest)
	}
	array.Append(zones[nullCountColumn], e.nulls)
	array.Append(zones[nanCountColumn], e.nans)
	if e.countsSigns {
		array.Append(zones[negativeNaNCountColumn], e.negativeNaNs)
	}
	e.found = false
	e.nulls, e.nans, e.negativeNaNs = 0, 0, 0
}

func (e *extremes) appendBound(column *array.Array, bound []byte) {
	switch {
	case e.found:
		column.AppendValue(bound)
	case e.Kind == array.Struct:
		appendDefault(column)
	default:
		column.AppendNulls(1)
	}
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
