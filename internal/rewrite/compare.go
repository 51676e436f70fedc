package rewrite

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
)

// Compare refuses another engine's fragments unless they have the sources' values where the move puts them.
// Of a user's row map it compares every row only in the columns that the read or the latest version has an
// index on, and a sample in the others. It returns the columns that it could not compare, with the reason.
func (m *Move) Compare(
	ctx context.Context, read, latest *table.Snapshot, resources reindex.Resources,
) (skipped []string, err error) {
	all, err := read.Columns()
	if err != nil {
		return []string{err.Error()}, nil
	}
	for i, column := range all {
		all[i] = withDigests(read, column)
	}
	// The commit refuses a destination that lacks a column of its sources, and says so more clearly.
	all = slices.DeleteFunc(all, m.lacksColumn)
	var sources []*pb.DataFragment
	for _, source := range m.Sources {
		sources = append(sources, read.Fragment(source.ID))
	}
	fragments := slices.Concat(sources, m.Destinations)
	sampled, skipped := table.ComparableColumns(all, fragments)
	whole := table.ReadableColumns(all, fragments)
	if !m.fromAddresses && !m.isPermutation() {
		indexes := slices.Concat(read.Indices, latest.Indices)
		whole = slices.DeleteFunc(whole, func(column *array.Type) bool { return !isIndexed(column, indexes) })
	}
	sampled = slices.DeleteFunc(sampled, func(column *array.Type) bool { return slices.Contains(whole, column) })
	if err := m.compareSample(ctx, read, sources, sampled, resources.Threads); err != nil {
		return nil, err
	}
	move, err := m.toLabels()
	if err != nil {
		return nil, err
	}
	comparison := table.Comparison{
		Snapshot: read, Sources: sources, Destinations: m.Destinations, Transition: move.Transition,
		Threads: resources.Threads, Memory: resources.Memory, Progress: resources.Progress,
	}
	difference, err := comparison.FirstDifference(ctx, whole)
	if err != nil {
		return nil, err
	}
	if difference != nil {
		return nil, m.refuse(difference, m.likelyCause(difference))
	}
	return skipped, nil
}

// lacksColumn reports whether some destination with rows has no data for a column.
func (m *Move) lacksColumn(column *array.Type) bool {
	return slices.ContainsFunc(m.Destinations, func(destination *pb.DataFragment) bool {
		return destination.PhysicalRows > 0 && !table.HasData(destination, column)
	})
}

// withDigests returns a column whose blobs are compared by their payloads, unless those cannot be read.
func withDigests(read *table.Snapshot, column *array.Type) *array.Type {
	digested := lancefile.WithBlobs(column, array.BlobDigests)
	version, err := read.FileVersion()
	if err != nil || lancefile.CheckBlobsReadable(digested, version) != nil {
		return column
	}
	return digested
}

func isIndexed(column *array.Type, indexes []*pb.IndexMetadata) bool {
	return slices.ContainsFunc(array.Fields(column), func(field *pb.Field) bool {
		return slices.ContainsFunc(indexes, func(index *pb.IndexMetadata) bool {
			return slices.Contains(index.Fields, field.Id)
		})
	})
}

func (m *Move) refuse(d *table.Difference, cause string) error {
	return errs.Invalid("row %d of the fragment for label %d should be row %d of fragment %d, "+
		"but they differ in column %q; %s",
		d.DestinationRow, d.Destination, d.SourceRow, m.Sources[d.Source].ID, d.Column.Name(), cause)
}

func (m *Move) likelyCause(d *table.Difference) string {
	if !d.Reordered {
		return "the new fragments have other values in that column than their sources, " +
			"so the engine changed some, or read other rows or another version"
	}
	cause := "the column has the same values in another order: " + m.orderRule()
	if m.fromAddresses || m.isPermutation() {
		cause += ". Take both from one run of the query, since two sorts may break ties differently"
	}
	return cause
}

func (m *Move) orderRule() string {
	switch {
	case m.fromAddresses:
		return "the old addresses must be in the order of the new fragments and of their rows"
	case m.isPermutation():
		return "the permutation must give the order of the new fragments' rows"
	}
	return "each destination must have its rows in source order"
}
