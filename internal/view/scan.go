package view

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// Resources are what work on views may use. Threads is at least 1, and neither function is nil.
type Resources struct {
	Threads  int
	Memory   mem.Budget
	Warn     func(string)
	Progress func(done, total int64)
}

// part is a fragment that has live rows, and the identity of their state.
type part struct {
	id       string
	fragment *pb.DataFragment
	rows     int64
	// deleted is nil until it is needed.
	deleted *roaring.Bitmap
}

// partsOf leaves out the fragments without live rows, which need no state. Unwritten, unless
// nil, gives the deletions whose files are not there yet.
func (v *View) partsOf(
	ctx context.Context, fragments []*pb.DataFragment, unwritten func(*pb.DataFragment) (*roaring.Bitmap, error),
) (parts []part, err error) {
	for _, fragment := range fragments {
		p := part{id: v.identity(fragment), fragment: fragment}
		if fragment.DeletionFile != nil && unwritten != nil {
			if p.deleted, err = unwritten(fragment); err != nil {
				return nil, err
			}
		}
		deleted := fragment.DeletionFile.GetNumDeletedRows()
		// Old writers left these counts out.
		if fragment.PhysicalRows == 0 {
			if err := table.CheckReadable(fragment); err != nil {
				return nil, err
			}
		} else if fragment.DeletionFile != nil && deleted == 0 {
			if p.deleted, err = v.source.Deletions(ctx, fragment); err != nil {
				return nil, err
			}
			deleted = p.deleted.GetCardinality()
		}
		p.rows = int64(fragment.PhysicalRows) - int64(deleted)
		if p.rows > 0 {
			parts = append(parts, p)
		}
	}
	return parts, nil
}

func liveRows(parts []part) (rows int64) {
	for _, p := range parts {
		rows += p.rows
	}
	return rows
}

func distinct(parts []part) []part {
	seen := map[string]bool{}
	return slices.DeleteFunc(slices.Clone(parts), func(p part) bool {
		repeated := seen[p.id]
		seen[p.id] = true
		return repeated
	})
}

const batchBytes = 256 << 10

// rowsOfPart hands visit the view's columns of one part.
type rowsOfPart func(visit func(aggregate.Rows) error) error

// scan goes through parts side by side.
func (v *View) scan(
	ctx context.Context, parts []part, r Resources, visit func(worker int, p part, each rowsOfPart) error,
) error {
	var columns []*array.Type
	for _, f := range v.fields {
		columns = append(columns, f.Column)
	}
	scans := v.source.NewScans(ctx, r.Memory, batchBytes, len(parts), func(i int) table.Span {
		return table.Span{
			Fragment:  parts[i].fragment,
			End:       int64(parts[i].fragment.PhysicalRows),
			Columns:   columns,
			Deletions: parts[i].deleted == nil,
		}
	})
	return scans.Each(ctx, r.Threads, func(worker, i int, scan table.Scan) error {
		return visit(worker, parts[i], func(visit func(aggregate.Rows) error) error {
			return v.eachBatch(ctx, scan.Scanner, cmp.Or(parts[i].deleted, scan.Deleted), visit)
		})
	})
}

func (v *View) eachBatch(
	ctx context.Context, scanner *lancefile.Scanner, deletions *roaring.Bitmap, visit func(aggregate.Rows) error,
) error {
	rows, deleted := aggregate.Rows{Inputs: make([]*array.Array, len(v.fields))}, deletions.Iterator()
	return scanner.Each(ctx, func() error {
		for i, f := range v.fields {
			rows.Inputs[i] = f.Values(scanner.Batch[i])
		}
		rows.Len, rows.Deleted = scanner.Rows, rows.Deleted[:0]
		for deleted.HasNext() && int64(deleted.PeekNext()) < scanner.First+int64(scanner.Rows) {
			rows.Deleted = append(rows.Deleted, deleted.Next()-uint32(scanner.First))
		}
		return visit(rows)
	})
}
