package table

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/rowmap"
)

// RowCount is how many rows a fragment has.
type RowCount struct {
	ID uint32
	// Rows counts physical rows, of which Deleted are deleted.
	Rows, Deleted uint32
}

// LiveRows is the number of rows that are not deleted.
func (c RowCount) LiveRows() uint32 { return c.Rows - c.Deleted }

// RowCountsOf takes sources whose deletions are known.
func RowCountsOf(sources []rowmap.Source) []RowCount {
	counts := make([]RowCount, len(sources))
	for i, source := range sources {
		counts[i] = RowCount{ID: source.ID, Rows: source.Rows, Deleted: source.Rows - source.LiveRows()}
	}
	return counts
}

// MapSources returns fragments as a row map takes them, without their deletions.
func MapSources(counts []RowCount) []rowmap.Source {
	sources := make([]rowmap.Source, len(counts))
	for i, count := range counts {
		sources[i] = rowmap.Source{ID: count.ID, Rows: count.Rows}
	}
	return sources
}

// RowCounts goes by the manifest. It reads a file only where an old writer left a count out.
func (s *Snapshot) RowCounts(ctx context.Context, ids []uint32) ([]RowCount, error) {
	counts := make([]RowCount, len(ids))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(ids), func(_, i int) (err error) {
		counts[i], err = s.rowCount(ctx, ids[i])
		return err
	})
	return counts, err
}

func (s *Snapshot) rowCount(ctx context.Context, id uint32) (RowCount, error) {
	fragment := s.Fragment(id)
	if fragment == nil {
		return RowCount{}, errs.Invalid("%s has no fragment %d", s, id)
	}
	rows, err := s.PhysicalRows(ctx, fragment)
	if err != nil {
		return RowCount{}, err
	}
	deleted := fragment.DeletionFile.GetNumDeletedRows()
	if fragment.DeletionFile != nil && deleted == 0 {
		offsets, err := s.Deletions(ctx, fragment)
		if err != nil {
			return RowCount{}, err
		}
		deleted = offsets.GetCardinality()
	}
	if deleted > rows {
		return RowCount{}, errs.Corrupt("%s: fragment %d has %d rows, but %d deleted ones", s, id, rows, deleted)
	}
	return RowCount{ID: id, Rows: uint32(rows), Deleted: uint32(deleted)}, nil
}
