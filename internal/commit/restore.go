package commit

import (
	"context"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

type restoreChange struct {
	Options
	id  string
	old *table.Snapshot
}

// Restore makes an old version the newest again. Any commit after latest is a
// conflict, since the restore would undo what its caller has not seen.
func (o Options) Restore(ctx context.Context, latest, old *table.Snapshot) (*Outcome, error) {
	if err := old.CheckWritable(); err != nil {
		return nil, err
	}
	id := uuid.New()
	return o.run(ctx, id.String(), newNamer(id), latest, restoreChange{o, id.String(), old})
}

func (restoreChange) stage(context.Context) error { return nil }

func (c restoreChange) follow(_, next *table.Snapshot, record *pb.Transaction) error {
	return errs.Conflict("%s (%s) was committed meanwhile, and restoring version %d would undo it",
		next, txn.OperationName(record), c.old.Version())
}

func (c restoreChange) draft(ctx context.Context, head *table.Snapshot) (*Draft, error) {
	last, err := head.Transaction(ctx)
	if err != nil {
		return nil, err
	}
	if last.GetRestore() != nil && last.GetRestore().Version == c.old.Version() {
		return nil, nil
	}
	d := &Draft{Before: head, pending: map[string][]byte{}, Record: &pb.Transaction{
		ReadVersion: head.Version(), Uuid: c.id,
		Operation: &pb.Transaction_Restore{Restore: &pb.Restore{Version: c.old.Version()}},
	}}
	manifest, err := txn.Restored(c.old, head)
	if err != nil {
		return nil, err
	}
	if manifest.TableMetadata, err = withPinsOf(head, manifest.TableMetadata); err != nil {
		return nil, err
	}
	restored, err := c.old.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	d.History = restored.History
	d.CoveredAfter = txn.CoveredByIndex(restored.Coverage, restored.Coverage.Derive())
	// A restore is how a damaged version is left behind, so that one may be unreadable.
	if current, err := head.Indexes(ctx); err == nil {
		d.CoveredBefore = txn.CoveredByIndex(current.Coverage, current.Coverage.Derive())
	}
	if d.After, err = head.NewSnapshot(manifest, c.old.Indices); err != nil {
		return nil, err
	}
	if _, err := c.finish(ctx, d); err != nil {
		return nil, err
	}
	return d, nil
}
