package maintain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
)

// Column is one of a key. Its name outlasts an overwrite or a cast, and its id a rename.
type Column struct {
	Name string `json:"name"`
	ID   int32  `json:"id"`
}

// Names returns those of some columns, or nil.
func Names(columns []Column) (names []string) {
	for _, column := range columns {
		names = append(names, column.Name)
	}
	return names
}

// FindColumns refuses names that are not those of a key.
func FindColumns(s *table.Snapshot, names []string) ([]Column, error) {
	keys, err := recluster.FindKeys(s, names)
	if err != nil {
		return nil, err
	}
	var columns []Column
	for i, key := range keys {
		columns = append(columns, Column{Name: names[i], ID: key.Field.Field.Id})
	}
	return columns, nil
}

// followColumns returns the columns of a stored key as the table has them now.
func (j *Judge) followColumns(s *table.Snapshot, stored []Column) ([]Column, error) {
	all, err := s.Columns()
	if err != nil {
		return nil, err
	}
	names := Names(stored)
	for i, column := range stored {
		field := table.FindField(all, column.ID)
		if field != nil && field.Path() != column.Name && j.Notes.isSameField(s, field) {
			names[i] = field.Path()
			j.Base.Warn(fmt.Sprintf("the key column %q is now called %q", column.Name, names[i]))
		}
	}
	columns, err := FindColumns(s, names)
	return columns, errs.At(err, "the key of the stored policy, which --by replaces")
}

const clusteringKeyMarker = "lance-schema:unenforced-clustering-key:position"

// clusteringKey returns the columns that the schema declares as such.
func clusteringKey(s *table.Snapshot) ([]Column, error) {
	positionOf := func(field *pb.Field) uint64 {
		marked, _ := strconv.ParseUint(string(field.Metadata[clusteringKeyMarker]), 10, 32) // Lance too ignores others
		return cmp.Or(uint64(field.UnenforcedClusteringKeyPosition), marked)
	}
	fields := slices.DeleteFunc(slices.Clone(s.Manifest.Fields), func(field *pb.Field) bool {
		return positionOf(field) == 0
	})
	if len(fields) == 0 {
		return nil, nil
	}
	slices.SortStableFunc(fields, func(a, b *pb.Field) int { return cmp.Compare(positionOf(a), positionOf(b)) })
	all, err := s.Columns()
	if err != nil {
		return nil, err
	}
	var names []string
	for _, field := range fields {
		name := field.Name
		if found := table.FindField(all, field.Id); found != nil {
			name = found.Path()
		}
		names = append(names, name)
	}
	columns, err := FindColumns(s, names)
	return columns, errs.At(err, "the table's clustering key, in whose place --by takes another")
}
