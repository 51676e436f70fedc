package reindex

import (
	"context"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/sweep"
)

// idRows is the rows of some fragments of a table with stable row ids.
type idRows struct {
	head      *table.Snapshot
	fragments *roaring.Bitmap
	// deletedIn is the version whose deletions count: head, or an earlier one.
	deletedIn *table.Snapshot
	// keepDeleted, unless nil, has the fragments whose deletions do not count.
	keepDeleted *roaring.Bitmap
	// only, unless nil, gives the offsets in a fragment outside of which no row counts.
	only offsetsFunc
}

// each hands visit the ids of all physical rows of each fragment, and the offsets of those that do not count.
func (r idRows) each(
	ctx context.Context, visit func(fragment uint32, ids rowids.Sequence, deleted *roaring.Bitmap) error,
) error {
	visitFragment := func(fragment *pb.DataFragment, deleted *roaring.Bitmap) error {
		id := uint32(fragment.Id)
		ids, err := r.head.RowIDs(ctx, r.head.Fragment(id))
		if err != nil {
			return err
		}
		if r.only == nil {
			return visit(id, ids, deleted)
		}
		others, err := r.only(id)
		if err != nil {
			return err
		}
		others.Flip(0, fragment.PhysicalRows)
		return visit(id, ids, roaring.Or(deleted, others))
	}
	masked := roaring.FastAnd(r.fragments, r.head.Live, r.deletedIn.Live)
	if r.keepDeleted != nil {
		masked.AndNot(r.keepDeleted)
	}
	for _, fragment := range r.head.FragmentsIn(roaring.AndNot(r.fragments, masked)) {
		if err := visitFragment(fragment, roaring.New()); err != nil {
			return err
		}
	}
	return r.deletedIn.EachDeletions(ctx, r.deletedIn.FragmentsIn(masked), visitFragment)
}

// readIDs returns those of the rows that count.
func (r idRows) readIDs(ctx context.Context) (idSet, error) {
	builder := &idSetBuilder{set: rowset.Union{}}
	err := r.each(ctx, func(_ uint32, ids rowids.Sequence, deleted *roaring.Bitmap) error {
		builder.addLive(ids, deleted)
		return ctx.Err()
	})
	if err != nil {
		return nil, err
	}
	return builder.finish(), nil
}

// mostBytes bounds the result of readIDs: a bit for each id that was ever handed out, or four bytes for each row.
func (r idRows) mostBytes() int64 {
	rows := physicalRows(r.head.FragmentsIn(r.fragments))
	return min(int64(r.head.Manifest.NextRowId/8), 4*rows)
}

// passBytes is what keepOnly takes for each id of a call, with the id itself.
const passBytes = 16

// idPasses says how ids are looked up among some rows.
type idPasses struct {
	// batch is how many ids a pass over the rows takes, or 0 if the rows' ids are held instead.
	batch int
}

// chooseIDPasses takes the most bytes that the held ids would need, and the goroutines that would each make passes.
func chooseIDPasses(memory mem.Budget, heldBytes int64, workers int) idPasses {
	memory = memory.For(mem.Translation)
	if memory.Fits(heldBytes) {
		return idPasses{}
	}
	return idPasses{batch: int(max(memory.Split(workers).Count(passBytes), 1))}
}

func (p idPasses) areNeeded() bool { return p.batch > 0 }

// keepOnly does what that of an idSet does, but passes over the fragments in place of holding their ids.
func (r idRows) keepOnly(ctx context.Context, ids []uint64) error {
	if len(ids) == 0 {
		return nil
	}
	asked := &idSetBuilder{set: rowset.Union{}}
	for _, id := range ids {
		asked.addRange(id, 1)
	}
	unseen := asked.finish()
	err := r.each(ctx, func(_ uint32, own rowids.Sequence, deleted *roaring.Bitmap) error {
		live := &idSetBuilder{set: rowset.Union{}}
		live.addLive(own, deleted)
		for upper, lower := range live.finish() {
			if unseen[upper] != nil {
				unseen[upper].AndNot(lower)
			}
		}
		return ctx.Err()
	})
	if err != nil {
		return err
	}
	for i, id := range ids {
		upper, lower := sweep.Split(id)
		if unseen[upper] != nil && unseen[upper].Contains(lower) {
			ids[i] = sweep.Deleted
		}
	}
	return nil
}

// anyFiltered is [index.AnyAddresses] for a segment's ids, of which those of other rows come as index.Dead.
func (r idRows) anyFiltered(ctx context.Context, files *index.Segment, matches func([]uint64) bool) (bool, error) {
	if passes := chooseIDPasses(r.head.Budget(), r.mostBytes(), 1); passes.areNeeded() {
		return r.anyFilteredInPasses(ctx, files, passes.batch, matches)
	}
	held, err := r.readIDs(ctx)
	if err != nil {
		return false, err
	}
	return index.AnyAddresses(ctx, files, func(ids []uint64) bool {
		held.keepOnly(ids)
		return matches(ids)
	})
}

func (r idRows) anyFilteredInPasses(
	ctx context.Context, files *index.Segment, batchSize int, matches func([]uint64) bool,
) (bool, error) {
	var batch []uint64
	var found bool
	var failure error
	pass := func() (done bool) {
		failure = r.keepOnly(ctx, batch)
		found = failure == nil && matches(batch)
		batch = batch[:0]
		return found || failure != nil
	}
	done, err := index.AnyAddresses(ctx, files, func(ids []uint64) bool {
		batch = append(batch, ids...)
		return len(batch) >= batchSize && pass()
	})
	if err != nil {
		return false, err
	}
	if !done {
		pass()
	}
	return found, failure
}

// deadShare returns that of a segment's ids which are not of the rows.
func (r idRows) deadShare(ctx context.Context, files *index.Segment) (float64, error) {
	var count deadCount
	_, err := r.anyFiltered(ctx, files, func(ids []uint64) bool {
		count.add(ids)
		return false
	})
	return count.share(), err
}

// idSet has stable row ids by their upper half. Lance hands ids out in order, so however the rows have been
// sorted since, it takes at most a bit for each id, and a large one four bytes for each gap if that is less.
type idSet rowset.Union

// keepOnly turns the ids that are not in the set into sweep.Deleted.
func (s idSet) keepOnly(ids []uint64) {
	upper := uint32(0)
	lower := s[upper]
	for i, id := range ids {
		if uint32(id>>32) != upper {
			upper = uint32(id >> 32)
			lower = s[upper]
		}
		if lower == nil || !lower.Contains(uint32(id)) {
			ids[i] = sweep.Deleted
		}
	}
}

// idSetBuilder adds a long run of ids in one step. It gathers the others, since sorted rows have them in no order.
type idSetBuilder struct {
	set       rowset.Union
	scattered []uint64
	grouper   rowset.Grouper
}

func (b *idSetBuilder) addLive(ids rowids.Sequence, deleted *roaring.Bitmap) {
	gaps := deleted.Iterator()
	offset := uint64(0)
	for _, run := range ids {
		end := offset + uint64(run.Rows)
		// Within the run, a row's id is its offset plus this.
		shift := run.First - offset
		for gaps.HasNext() && uint64(gaps.PeekNext()) < end {
			gap := uint64(gaps.Next())
			b.addRange(shift+offset, gap-offset)
			offset = gap + 1
		}
		b.addRange(shift+offset, end-offset)
		offset = end
	}
}

func (b *idSetBuilder) addRange(first, n uint64) {
	const leastLong, mostScattered = 1024, 1 << 18
	upper, lower := sweep.Split(first)
	if n >= leastLong && uint64(lower)+n <= 1<<32 {
		if b.set[upper] == nil {
			b.set[upper] = roaring.New()
		}
		b.set[upper].AddRange(uint64(lower), uint64(lower)+n)
		return
	}
	for i := range n {
		b.scattered = append(b.scattered, first+i)
		if len(b.scattered) == mostScattered {
			b.flush()
		}
	}
}

func (b *idSetBuilder) flush() {
	b.grouper.Add(b.scattered)
	b.grouper.Drain(b.set.Add)
	b.scattered = b.scattered[:0]
}

func (b *idSetBuilder) finish() idSet {
	b.flush()
	// Runs are slower to search than bits.
	const smallBytes = 2 << 20
	for _, lower := range b.set {
		if lower.GetSizeInBytes() > smallBytes {
			lower.RunOptimize()
		}
	}
	return idSet(b.set)
}
