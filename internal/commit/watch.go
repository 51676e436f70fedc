package commit

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// Watch tells a rewrite that is still at work of a conflict that its commit would meet.
// It may miss one, but reports none that the commit would not.
type Watch struct {
	change  *planChange
	sources []uint32
	// followed is the newest version up to which there is no conflict.
	followed *table.Snapshot
}

// NewWatch takes the transaction of a rewrite, in which any one destination may stand for all.
func NewWatch(read *table.Snapshot, transaction *pb.Transaction, sources []uint32) (*Watch, error) {
	operation := transaction.GetCompositeOperation()
	footprint, err := txn.FootprintOf(operation, read.Manifest)
	if err != nil {
		return nil, err
	}
	change := &planChange{
		Plan: Plan{Transaction: transaction}, read: read, prepared: read, operation: operation,
		footprint: footprint, laterFootprint: footprint,
		foldable: roaring.BitmapOf(sources...), dropped: map[int32]bool{},
	}
	return &Watch{change: change, sources: sources, followed: read}, nil
}

// Check looks at the commits up to the latest version. If they are many, it reads them only when that version
// shows a change that may conflict, so that a busy table costs each of a job's processes few requests.
func (w *Watch) Check(ctx context.Context, latest *table.Snapshot) error {
	const fewCommits = 8
	if latest.Version() <= w.followed.Version() {
		return nil
	}
	if latest.Version()-w.followed.Version() > fewCommits && w.looksHarmless(latest) {
		return nil
	}
	var conflict error
	id := w.change.Transaction.Uuid
	landed, err := findTransaction(ctx, latest.Table, w.followed.Version(), id,
		func(next *table.Snapshot, record *pb.Transaction) {
			if conflict == nil {
				conflict = w.change.follow(w.followed, next, record)
			}
			if conflict == nil {
				w.followed = next
			}
		})
	if err != nil {
		return err
	}
	if landed != 0 {
		return errs.Conflict("another process has committed this job meanwhile, as version %d", landed)
	}
	return conflict
}

// looksHarmless reports whether the schema is the same, and the sources have at most lost rows.
func (w *Watch) looksHarmless(latest *table.Snapshot) bool {
	if !equalLists(w.followed.Manifest.Fields, latest.Manifest.Fields) {
		return false
	}
	for _, id := range w.sources {
		before, now := w.followed.Fragment(id), latest.Fragment(id)
		if (before == nil) != (now == nil) ||
			!equalLists(before.GetFiles(), now.GetFiles()) || !equalLists(before.GetOverlays(), now.GetOverlays()) {
			return false
		}
	}
	return true
}

func equalLists[M proto.Message](a, b []M) bool {
	return slices.EqualFunc(a, b, func(x, y M) bool { return proto.Equal(x, y) })
}
