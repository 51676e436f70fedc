package table

import (
	"context"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
)

// The config with which a table lets writers keep row ids and versions in data files.
const (
	SpillLineageKey  = "lance.row_lineage.spill"
	InlineLineageKey = "lance.row_lineage.inline_max_bytes"

	defaultInlineLineage = 200 << 10
)

// SpillsLineage reports whether the table has opted in to lineage in data files.
func (s *Snapshot) SpillsLineage() bool {
	return strings.EqualFold(s.Manifest.Config[SpillLineageKey], "true")
}

// InlineLineageLimit is the bytes of the largest sequence that stays in the manifest once the table has opted in.
func (s *Snapshot) InlineLineageLimit() (uint64, error) {
	text, set := s.Manifest.Config[InlineLineageKey]
	if !set {
		return defaultInlineLineage, nil
	}
	limit, err := strconv.ParseUint(strings.TrimPrefix(text, "+"), 10, 64)
	if err != nil {
		return 0, errs.Invalid("%s: the config %s is %.50q, expected a number of bytes", s, InlineLineageKey, text)
	}
	return limit, nil
}

// IsLineageFile reports whether a data file holds row ids or versions, and no column of the table.
func IsLineageFile(file *pb.DataFile) bool {
	isColumn := func(id int32) bool { return id >= 0 }
	return slices.ContainsFunc(file.Fields, rowids.IsField) && !slices.ContainsFunc(file.Fields, isColumn)
}

// LineageColumns returns the schema of a file with just these sequences. As in stock Lance's files, its field
// ids count from 0: only the manifest has the negative ones.
func LineageColumns(kinds ...rowids.Kind) []*array.Type {
	columns := make([]*array.Type, len(kinds))
	for i, kind := range kinds {
		columns[i] = array.Of("uint64")
		columns[i].Field = &pb.Field{Name: kind.String(), Id: int32(i), ParentId: -1, LogicalType: "uint64"}
	}
	return columns
}

// RowIDs returns the stable id of each physical row of a fragment, which need not be in the snapshot yet.
func (s *Snapshot) RowIDs(ctx context.Context, fragment *pb.DataFragment) (rowids.Sequence, error) {
	return s.Lineage(ctx, fragment, rowids.RowID)
}

// Lineage returns one sequence of a fragment, from the manifest or from the data file that has it.
func (s *Snapshot) Lineage(ctx context.Context, fragment *pb.DataFragment, kind rowids.Kind) (rowids.Sequence, error) {
	if !kind.Spilled(fragment) {
		return kind.Parse(fragment)
	}
	entry, index, err := findLineageColumn(fragment, kind)
	if err != nil {
		return nil, errs.At(err, "%s", s)
	}
	path, err := s.DataPath(entry)
	if err != nil {
		return nil, err
	}
	file, source, err := lancefile.OpenAt(ctx, s.Store, path)
	if err != nil {
		return nil, err
	}
	defer source.Close()
	if uint64(file.Rows) != fragment.PhysicalRows {
		return nil, errs.Corrupt("%s has %d rows, but its fragment has %d", path, file.Rows, fragment.PhysicalRows)
	}
	return readLineageColumn(ctx, file, index, kind)
}

// findLineageColumn returns the one file that has a sequence, and the physical column in it.
func findLineageColumn(fragment *pb.DataFragment, kind rowids.Kind) (found *pb.DataFile, index int, err error) {
	for _, file := range fragment.Files {
		slot := slices.Index(file.Fields, int32(kind))
		if slot < 0 {
			continue
		}
		if found != nil {
			return nil, 0, errs.Corrupt("fragment %d has %s in both %s and %s",
				fragment.Id, kind, found.Path, file.Path)
		}
		if slot >= len(file.ColumnIndices) || file.ColumnIndices[slot] < 0 {
			return nil, 0, errs.Corrupt("fragment %d gives %s no column in %s", fragment.Id, kind, file.Path)
		}
		found, index = file, int(file.ColumnIndices[slot])
	}
	if found == nil {
		return nil, 0, errs.Corrupt("fragment %d keeps %s in a data file, but none of its files has it",
			fragment.Id, kind)
	}
	return found, index, nil
}

func readLineageColumn(
	ctx context.Context, file *lancefile.File, index int, kind rowids.Kind,
) (rowids.Sequence, error) {
	const batchBytes = 512 << 10
	types := LineageColumns(kind)
	column, err := file.OpenStored(ctx, types[0], map[int32]int{0: index})
	if err != nil {
		return nil, err
	}
	var values rowids.Sequence
	step := kind.Step()
	scanner := lancefile.NewScanner([]lancefile.Source{column}, types, 0, file.Rows, batchBytes)
	err = scanner.Each(ctx, func() error {
		batch := scanner.Batch[0]
		if batch.NullCount(0, batch.Len) > 0 {
			return errs.Corrupt("%s: column %s has nulls", file.Name(), kind)
		}
		for _, value := range array.Values[uint64](batch) {
			values = values.Append(rowids.Run{First: value, Rows: 1, Step: step})
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	return values, nil
}
