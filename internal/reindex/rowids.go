package reindex

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

// idRunBytes is the most memory that rowIDTranslator takes for a row.
const idRunBytes = 24

// rowIDTranslator returns what turns stable row ids into the addresses of live rows of
// some fragments, and any other id into sweep.Deleted.
func rowIDTranslator(
	ctx context.Context, s *table.Snapshot, fragments *roaring.Bitmap,
) (func(context.Context, []uint64) error, error) {
	type idRun struct{ id, address, rows uint64 }
	var runs []idRun
	live := s.FragmentsIn(fragments)
	err := s.EachDeletions(ctx, live, func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		ids, err := s.RowIDs(ctx, fragment)
		if err != nil {
			return err
		}
		for offset, id := range ids.All() {
			address := sweep.Address(uint32(fragment.Id), offset)
			last := len(runs) - 1
			switch {
			case deleted.Contains(offset):
			case last >= 0 && id == runs[last].id+runs[last].rows && address == runs[last].address+runs[last].rows:
				runs[last].rows++
			default:
				runs = append(runs, idRun{id, address, 1})
			}
		}
		return nil
	})
	if err != nil {
		return nil, err
	}
	slices.SortFunc(runs, func(a, b idRun) int { return cmp.Compare(a.id, b.id) })
	return func(_ context.Context, ids []uint64) error {
		for i, id := range ids {
			at := sort.Search(len(runs), func(k int) bool { return runs[k].id > id }) - 1
			ids[i] = sweep.Deleted
			if at >= 0 && id-runs[at].id < runs[at].rows {
				ids[i] = runs[at].address + id - runs[at].id
			}
		}
		return nil
	}, nil
}

// rowIDsIn returns the ids of the live rows of some fragments, and of the deleted rows of those in withDeleted.
func rowIDsIn(
	ctx context.Context, s *table.Snapshot, fragments, withDeleted *roaring.Bitmap,
) (*roaring64.Bitmap, error) {
	all := roaring64.New()
	live := s.FragmentsIn(fragments)
	err := s.EachDeletions(ctx, live, func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		ids, err := s.RowIDs(ctx, fragment)
		if err != nil {
			return err
		}
		whole := deleted.IsEmpty() || withDeleted.Contains(uint32(fragment.Id))
		for offset, id := range ids.All() {
			if whole || !deleted.Contains(offset) {
				all.Add(id)
			}
		}
		return nil
	})
	return all, err
}

// rowIDFilter returns what keeps the ids of an input's live rows, and turns any other into sweep.Deleted.
func rowIDFilter(ctx context.Context, s *table.Snapshot, input *SegmentInput) (translateFunc, error) {
	if input.rows != nil {
		return rowIDFilterByAddress(ctx, s, input)
	}
	live, err := rowIDsIn(ctx, s, input.covered, roaring.New())
	if err != nil {
		return nil, err
	}
	return func(_ context.Context, ids []uint64) error {
		for i, id := range ids {
			if !live.Contains(id) {
				ids[i] = sweep.Deleted
			}
		}
		return nil
	}, nil
}

func rowIDFilterByAddress(ctx context.Context, s *table.Snapshot, input *SegmentInput) (translateFunc, error) {
	translate, err := rowIDTranslator(ctx, s, input.covered)
	if err != nil {
		return nil, err
	}
	return func(ctx context.Context, ids []uint64) error {
		addresses := slices.Clone(ids)
		if err := translate(ctx, addresses); err != nil {
			return err
		}
		for i, address := range addresses {
			if address == sweep.Deleted || !input.rows.Contains(address) {
				ids[i] = sweep.Deleted
			}
		}
		return nil
	}, nil
}
