package table

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/rowmap"
)

// Fit checks a whole map against its counts and the snapshot, and
// returns the sources with their deletions there. Every null must be a deleted
// row. With exact set, every deleted row must also be a null.
func (s *Snapshot) Fit(ctx context.Context, labels *rowmap.Reader, claimed []rowmap.Source, exact bool, threads int) ([]rowmap.Source, error) {
	ids := make([]uint32, len(claimed))
	for i, source := range claimed {
		ids[i] = source.ID
	}
	sources, err := s.Sources(ctx, ids)
	starts := []uint64{0}
	for i := 0; err == nil && i < len(sources); i++ {
		if sources[i].Rows != claimed[i].Rows {
			err = errs.Invalid("fragment %d has %d rows in %s, but %d in the map", ids[i], sources[i].Rows, s, claimed[i].Rows)
		}
		starts = append(starts, starts[i]+uint64(sources[i].Rows))
	}
	shape := labels.Counts().Shape()
	if err == nil && starts[len(sources)] != shape.Rows {
		err = errs.Invalid("it has %d rows, but its sources have %d", shape.Rows, starts[len(sources)])
	}
	if err != nil {
		return nil, errs.At(err, "%s does not fit the table", labels.Name())
	}
	blocks := make([]rowmap.Block, parallel.Threads(threads))
	err = parallel.Do(ctx, len(blocks), shape.Blocks(), func(worker, block int) error {
		b := &blocks[worker]
		if err := labels.ReadBlock(ctx, block, b); err != nil {
			return err
		}
		first, rows := shape.Block(block)
		rowAt := func(at int) (rowmap.Source, uint32) {
			i, _ := slices.BinarySearch(starts, first+uint64(at)+1)
			return sources[i-1], uint32(first + uint64(at) - starts[i-1])
		}
		return errs.At(compareNulls(b, rows-labels.Counts().Live(block), rowAt, exact), "%s does not fit %s", labels.Name(), s)
	})
	return sources, err
}

// compareNulls visits the deleted rows only, unless it has a fault to find.
func compareNulls(b *rowmap.Block, nulls int, rowAt func(int) (rowmap.Source, uint32), exact bool) error {
	for at := 0; at < len(b.Labels); {
		source, start := rowAt(at)
		n := min(len(b.Labels)-at, int(source.Rows-start))
		deleted := source.Deleted.Iterator()
		for deleted.AdvanceIfNeeded(start); deleted.HasNext() && int(deleted.PeekNext()-start) < n; {
			if offset := deleted.Next(); b.Deleted(at + int(offset-start)) {
				nulls--
			} else if exact {
				return errs.Invalid("row %d of fragment %d is deleted, but has a label", offset, source.ID)
			}
		}
		at += n
	}
	for at := 0; nulls != 0 && at < len(b.Labels); at++ {
		if source, offset := rowAt(at); b.Deleted(at) && !source.Deleted.Contains(offset) {
			return errs.Invalid("row %d of fragment %d is live, but its label is null", offset, source.ID)
		}
	}
	return nil
}
