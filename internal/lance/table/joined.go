package table

import (
	"context"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// joinedColumn is a column whose members lie in several files, or in none.
type joinedColumn struct {
	parts []*lancefile.Column
	rows  []*array.Array
	// deleted is set if the files share a list. One that was added later has filler for the rows that were
	// deleted by then, so the lengths of those lists differ. All deleted rows then read as null.
	deleted *roaring.Bitmap
}

func hasList(t *array.Type) bool {
	return t.Kind == array.List || slices.ContainsFunc(t.Children, hasList)
}

func (j *joinedColumn) RowsWithin(first int64, bytes int) int {
	rows := math.MaxInt
	for _, part := range j.parts {
		rows = min(rows, part.RowsWithin(first, bytes))
	}
	return rows
}

func (j *joinedColumn) Expect(ctx context.Context, first, end int64) {
	for _, part := range j.parts {
		part.Expect(ctx, first, end)
	}
}

func (j *joinedColumn) Read(ctx context.Context, dst *array.Array, first int64, n int) error {
	for i, part := range j.parts {
		if err := part.Read(ctx, j.rows[i].Reset(), first, n); err != nil {
			return err
		}
		if j.deleted != nil && j.deleted.IntersectsWithInterval(uint64(first), uint64(first)+uint64(n)) {
			j.rows[i] = nullDeleted(j.rows[i], j.deleted, first)
		}
	}
	return graft(dst, j.rows, n)
}

// nullDeleted returns a copy of the rows from the offset first on, with nulls for the deleted ones.
func nullDeleted(rows *array.Array, deleted *roaring.Bitmap, first int64) *array.Array {
	kept := array.New(rows.Type)
	offsets := deleted.Iterator()
	offsets.AdvanceIfNeeded(uint32(first))
	for offsets.HasNext() && int64(offsets.PeekNext())-first < int64(rows.Len) {
		kept.AppendRange(rows, kept.Len, int(int64(offsets.Next())-first))
		kept.AppendNulls(1)
	}
	kept.AppendRange(rows, kept.Len, rows.Len)
	return kept
}

// graft appends n rows of which each part has some members. A struct is null only if it is in all of them.
func graft(dst *array.Array, parts []*array.Array, n int) error {
	// Each row is compared, since with only equal sums rows could get each other's members.
	disagrees := func(part *array.Array) bool {
		return part.Len != n || dst.Kind == array.List && !slices.Equal(part.Offsets, parts[0].Offsets)
	}
	switch {
	case slices.ContainsFunc(parts, disagrees):
		return errs.Corrupt("the data files of a fragment disagree on the length of %q", dst.Name())
	case len(parts) == 0:
		dst.AppendNulls(n)
		return nil
	case parts[0].Type == dst.Type:
		dst.AppendRange(parts[0], 0, n)
		return nil
	}
	items := n * max(dst.Width, 1)
	for row := range n {
		if !slices.ContainsFunc(parts, func(part *array.Array) bool { return !part.IsNull(row) }) {
			dst.NullsAt(dst.Len, 1)[0] = 1
		}
		dst.Len++
		if dst.Kind == array.List {
			items = parts[0].Offsets[row+1]
			dst.Offsets = append(dst.Offsets, dst.Items[0].Len+items)
		}
	}
	for _, member := range dst.Items {
		var below []*array.Array
		for _, part := range parts {
			at := slices.IndexFunc(part.Items, func(a *array.Array) bool { return a.Field == member.Field })
			if at >= 0 {
				below = append(below, part.Items[at])
			}
		}
		if err := graft(member, below, items); err != nil {
			return err
		}
	}
	return nil
}
