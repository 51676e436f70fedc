package job

import (
	"context"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
)

// LookupCost estimates the rows that a lookup of one value in a column reads, now and once the table is sorted by a
// key. They are those of the zones that the column's index allows, or, if that finds single rows, those of the
// blocks that have a match. A key without an index counts as having a ZONEMAP.
type LookupCost struct {
	Column        string `json:"column"`
	IsKey         bool   `json:"is_key"`
	RowsReadNow   int64  `json:"rows_read_now"`
	RowsReadAfter int64  `json:"rows_read_after"`
}

// lookupCosts returns one for the key's first column, or for the vector column of byIndex, and then one for each
// other column with an index by value. Without a key there are none. It reads all those columns twice.
func (r Runtime) lookupCosts(
	ctx context.Context, s *table.Snapshot, by []string, curve, byIndex string,
) ([]LookupCost, error) {
	if len(by) == 0 && byIndex == "" {
		return nil, nil
	}
	if err := (recluster.Spec{By: by, Curve: curve, ByIndex: byIndex, TargetRows: 1}).Check(); err != nil {
		return nil, err
	}
	keys, err := recluster.FindKeys(s, by)
	if err != nil {
		return nil, err
	}
	columns, err := s.Columns()
	if err != nil {
		return nil, err
	}
	lookups := indexedLookups(s, columns)
	var first *table.FieldColumn
	if byIndex == "" {
		first = keys[0]
		lookups = withKeyFirst(lookups, first)
	} else {
		first = indexedField(s, columns, byIndex)
		lookups = slices.Insert(lookups, 0, keystats.Lookup{})
	}
	if first == nil {
		return nil, errs.Invalid("%s has no index %q", s, byIndex)
	}
	sortKey := keystats.SortKey{Index: byIndex, AlongCurve: curve != ""}
	estimates, err := r.keyReader(s, keys).Costs(ctx, sortKey, lookups)
	if err != nil {
		return nil, err
	}
	costs := make([]LookupCost, len(lookups))
	for i, lookup := range lookups {
		field := lookup.Column
		if i == 0 {
			field = first
		}
		isField := func(key *table.FieldColumn) bool { return sameField(key, field) }
		costs[i] = LookupCost{
			Column:        field.Path(),
			IsKey:         i == 0 || slices.ContainsFunc(keys, isField),
			RowsReadNow:   int64(math.Round(estimates[i].Now)),
			RowsReadAfter: int64(math.Round(estimates[i].Sorted)),
		}
	}
	return costs, nil
}

// indexedLookups has one for each column with an index by value. Of several, the one that finds rows counts.
func indexedLookups(s *table.Snapshot, columns []*array.Type) (lookups []keystats.Lookup) {
	for _, entry := range s.Indices {
		kind := index.TypeOf(entry)
		if !kind.FindsValues || len(entry.Fields) == 0 {
			continue
		}
		field := table.FindField(columns, entry.Fields[0])
		if field == nil || field.InList || !field.Field.IsScalar() {
			continue
		}
		lookup := keystats.Lookup{Column: field, ByZone: kind.Summarizes, ByBounds: kind.KeepsBounds}
		at := slices.IndexFunc(lookups, func(other keystats.Lookup) bool { return sameField(other.Column, field) })
		if at < 0 {
			lookups = append(lookups, lookup)
			continue
		}
		lookups[at].ByZone = lookups[at].ByZone && lookup.ByZone
		lookups[at].ByBounds = lookups[at].ByBounds && lookup.ByBounds
	}
	return lookups
}

// withKeyFirst gives a key that has no index the one that --index-key would add.
func withKeyFirst(lookups []keystats.Lookup, key *table.FieldColumn) []keystats.Lookup {
	ordered := []keystats.Lookup{{Column: key, ByZone: true, ByBounds: true}}
	for _, lookup := range lookups {
		if sameField(lookup.Column, key) {
			ordered[0] = lookup
		} else {
			ordered = append(ordered, lookup)
		}
	}
	return ordered
}

func sameField(a, b *table.FieldColumn) bool { return a.Field.Field.Id == b.Field.Field.Id }

// indexedField returns nil if the table has no such index.
func indexedField(s *table.Snapshot, columns []*array.Type, name string) *table.FieldColumn {
	for _, entry := range s.Indices {
		if entry.Name == name && len(entry.Fields) > 0 {
			return table.FindField(columns, entry.Fields[0])
		}
	}
	return nil
}
