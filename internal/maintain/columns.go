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

// Column is one of a key. Its name outlasts an overwrite or a cast, and its id and type a rename.
type Column struct {
	Name string `json:"name"`
	ID   int32  `json:"id"`
	Type string `json:"type"`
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
		field := key.Field.Field
		columns = append(columns, Column{Name: names[i], ID: field.Id, Type: field.LogicalType})
	}
	return columns, nil
}

// followColumns returns the columns of a stored key as the table has them now.
func (j *Judge) followColumns(s *table.Snapshot, stored []Column) ([]Column, error) {
	names := Names(stored)
	for i, column := range stored {
		field := fieldByID(s, column.ID)
		if field == nil || field.LogicalType != column.Type || pathOf(s, field) == column.Name {
			continue
		}
		if j.Notes.sharesFiles(s) {
			names[i] = pathOf(s, field)
			j.Base.Warn(fmt.Sprintf("the key column %q is now called %q", column.Name, names[i]))
		}
	}
	columns, err := FindColumns(s, names)
	return columns, errs.At(err, "the key of the stored policy, which --by replaces")
}

func fieldByID(s *table.Snapshot, id int32) *pb.Field {
	at := slices.IndexFunc(s.Manifest.Fields, func(field *pb.Field) bool { return field.Id == id })
	if at < 0 {
		return nil
	}
	return s.Manifest.Fields[at]
}

// pathOf returns a field's name as --by takes it.
func pathOf(s *table.Snapshot, field *pb.Field) string {
	path := field.Name
	// The count ends the walk in a damaged schema, whose parents may form a cycle.
	for range s.Manifest.Fields {
		field = fieldByID(s, field.ParentId)
		if field == nil {
			break
		}
		path = field.Name + "." + path
	}
	return path
}

const clusteringKeyMarker = "lance-schema:unenforced-clustering-key:position"

// clusteringKey returns the names of the columns that the schema declares as such.
func clusteringKey(s *table.Snapshot) []string {
	positionOf := func(field *pb.Field) uint64 {
		marked, _ := strconv.ParseUint(string(field.Metadata[clusteringKeyMarker]), 10, 32) // Lance too ignores others
		return cmp.Or(uint64(field.UnenforcedClusteringKeyPosition), marked)
	}
	fields := slices.DeleteFunc(slices.Clone(s.Manifest.Fields), func(field *pb.Field) bool {
		return positionOf(field) == 0
	})
	slices.SortStableFunc(fields, func(a, b *pb.Field) int { return cmp.Compare(positionOf(a), positionOf(b)) })
	var names []string
	for _, field := range fields {
		names = append(names, pathOf(s, field))
	}
	return names
}
