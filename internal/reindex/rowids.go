package reindex

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"sort"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

// IDRunBytes is the most memory that finding the addresses of stable row ids takes for a row.
const IDRunBytes = 40

// idRun is rows whose ids and addresses both rise by one.
type idRun struct{ id, address, rows uint64 }

// rowIDTranslator returns what turns stable row ids into the addresses of live rows of
// some fragments, and any other id into sweep.Deleted.
func rowIDTranslator(
	ctx context.Context, s *table.Snapshot, fragments *roaring.Bitmap,
) (func(context.Context, []uint64) error, error) {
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
	if translate := lookUpScatteredIDs(runs); translate != nil {
		return translate, nil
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

// lookUpScatteredIDs is for sorted rows, which are each a run of their own. A table with an address
// for each id is then far quicker than a search. It returns nil if that would be much larger than the runs.
func lookUpScatteredIDs(runs []idRun) translateFunc {
	if len(runs) == 0 {
		return nil
	}
	lowest, highest := runs[0].id, runs[0].id
	for _, run := range runs {
		lowest = min(lowest, run.id)
		highest = max(highest, run.id+run.rows-1)
	}
	if highest-lowest >= 2*uint64(len(runs)) {
		return nil
	}
	addresses := slices.Repeat([]uint64{sweep.Deleted}, int(highest-lowest)+1)
	for _, run := range runs {
		for i := range run.rows {
			addresses[run.id-lowest+i] = run.address + i
		}
	}
	return func(_ context.Context, ids []uint64) error {
		for i, id := range ids {
			ids[i] = sweep.Deleted
			if id-lowest < uint64(len(addresses)) {
				ids[i] = addresses[id-lowest]
			}
		}
		return nil
	}
}

// rowIDFilter returns what keeps the ids of an input's rows, and turns any other into sweep.Deleted.
//
// The parts of a segment may be written on different versions, so they all drop the rows that are deleted in one,
// which has all that the moves purge. A row that was deleted since stays in its fragment, where readers mask it.
func (w *writer) rowIDFilter(
	ctx context.Context, input *SegmentInput, deletedIn *table.Snapshot,
) (translateFunc, error) {
	rows := idRows{head: w.Head, fragments: input.covered, deletedIn: deletedIn, only: input.rows}
	if w.idPasses.areNeeded() {
		return rows.keepOnly, nil
	}
	read := sync.OnceValues(func() (idSet, error) { return rows.readIDs(ctx) })
	shared, _ := w.idSets.LoadOrStore(fmt.Sprint(deletedIn.Version(), " ", input.idSetKey()), read)
	staying, err := shared.(func() (idSet, error))()
	if err != nil {
		return nil, err
	}
	return func(_ context.Context, ids []uint64) error {
		staying.keepOnly(ids)
		return nil
	}, nil
}

// idSetKey is equal for inputs that keep the same ids.
func (i *SegmentInput) idSetKey() string {
	if i.rows != nil {
		return i.UUID
	}
	return fmt.Sprint(i.covered.ToArray())
}

// idSetsBytes is the most that the ids take which the filters of some pieces hold.
func (c *Carry) idSetsBytes(pieces []piece) (bytes int64) {
	counted := map[string]bool{}
	for _, own := range bySegment(pieces) {
		task := own[0].task
		for _, input := range task.Inputs {
			// Parts go by the deletions of another version than whole segments do, so the two share no ids.
			key := fmt.Sprint(own[0].isWhole(), " ", input.idSetKey())
			if input.HoldsRowIDs && task.build == nil && !counted[key] {
				counted[key] = true
				bytes += idRows{head: c.Head, fragments: input.covered}.mostBytes()
			}
		}
	}
	return bytes
}
