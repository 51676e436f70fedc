package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/store"
)

// Plan is a transaction of actions, and what committing it needs besides.
type Plan struct {
	Transaction *pb.Transaction
	// Job is the id of the job that commits, if that is not the transaction's. The commit gives its own
	// files that job's mark, releases its pin, and keeps no history for its leases.
	Job uuid.UUID
	// Maps has, by id, the row maps and permutations that may not be in the table yet.
	Maps map[string]store.File
	// CheckedMaps has the ids of those that tasks have read back and compared with the deletions, each its own part.
	CheckedMaps []string
	// Moves say where the rows of rewrites go that Lance's history does not record.
	// Their destinations' ids are filled in at the commit.
	Moves []table.Record
	// PastMoves are the ordered compactions that other writers left no record of. The commit stores
	// the ones that [table.Snapshot.Unrecorded] admits.
	PastMoves []table.Record
	// Indexing, unless nil, is a further step that was planned on a later version.
	Indexing *Indexing
	// Deferred says that the user chose to leave the index files as they are, and could choose otherwise.
	Deferred bool
	// KeepMovesFrom is the time before which moves lose their record of ours, or get none, unless they are held.
	KeepMovesFrom time.Time
	// Restate, if set, gives a last step that is worked out anew on each head.
	Restate func(head *table.Indexes) (*pb.UserStep, error)
}

// Indexing replaces index segments. It may name the fragment ids that are reserved in its version.
type Indexing struct {
	On   *table.Snapshot
	Step *pb.UserStep
}

// planChange is a plan on its way through the commit loop.
type planChange struct {
	Options
	Plan
	namer
	// read is the version of the transaction, and prepared that of Indexing, or else the same.
	read, prepared *table.Snapshot
	// operation has the steps of both.
	operation *pb.CompositeOperation
	// footprint leaves Indexing out, and laterFootprint does not.
	footprint, laterFootprint *txn.Footprint
	// foldable are the sources whose later deletions can be carried to their destinations.
	foldable *roaring.Bitmap
	// deletedRows has, by source, the counts that the manifest lacks.
	deletedRows map[uint64]uint64
	// dropped has the fields that other writers have dropped since read.
	dropped map[int32]bool
	maps    *mapStore
	folds   map[int]*fold // by group
	// unmasks says, by uuid, whether a segment that was read has entries that the plan unmasks.
	unmasks map[string]bool
	// validated says that an earlier attempt has made the checks that do not depend on the head.
	validated bool
	// landedInGap says that the plan was committed in a version that has been cleaned up.
	landedInGap bool
}

// Apply commits a plan that was made on read.
func (o Options) Apply(ctx context.Context, read *table.Snapshot, plan Plan) (*Outcome, error) {
	id, err := uuid.Parse(plan.Transaction.Uuid)
	if err != nil {
		return nil, errs.Invalid("the plan's uuid is %.50q; it needs one, so that running it twice commits it once",
			plan.Transaction.Uuid)
	}
	c := &planChange{
		Options: o, Plan: plan, namer: newNamer(cmp.Or(plan.Job, id)), read: read,
		foldable: roaring.New(), deletedRows: map[uint64]uint64{}, dropped: map[int32]bool{}, folds: map[int]*fold{},
		unmasks: map[string]bool{},
	}
	defer c.closeFolds()
	if err := c.findFootprints(); err != nil {
		return nil, err
	}
	c.maps, err = newMapStore(ctx, read, plan)
	if err != nil {
		return nil, err
	}
	if err := c.findSources(ctx); err != nil {
		return nil, err
	}
	return o.run(ctx, plan.Transaction.Uuid, c.namer, read, c)
}

func withStep(operation *pb.CompositeOperation, step *pb.UserStep) *pb.CompositeOperation {
	return &pb.CompositeOperation{Steps: append(slices.Clone(operation.Steps), step)}
}

func (c *planChange) findFootprints() (err error) {
	c.prepared = c.read
	c.operation = c.Transaction.GetCompositeOperation()
	c.footprint, err = txn.FootprintOf(c.operation, c.read.Manifest)
	c.laterFootprint = c.footprint
	if err != nil || c.Indexing == nil {
		return err
	}
	c.prepared = c.Indexing.On
	c.operation = withStep(c.operation, c.Indexing.Step)
	c.laterFootprint, err = txn.FootprintOf(c.operation, c.prepared.Manifest)
	return err
}

// findSources fills in foldable and deletedRows.
func (c *planChange) findSources(ctx context.Context) error {
	operation := c.Transaction.GetCompositeOperation()
	for _, move := range c.Moves {
		c.foldable.AddMany(table.IDs(move.Sources))
	}
	for _, transition := range txn.Actions[*pb.AppendFragReuseTransition](operation) {
		for _, source := range transition.Sources {
			c.foldable.Add(uint32(source.GetCommitted()))
		}
	}
	for _, removal := range txn.Actions[*pb.RemoveFragment](operation) {
		source := c.read.Fragment(uint32(removal.Fragment.GetCommitted()))
		if source == nil || !removal.DataUnchanged {
			continue
		}
		if c.read.StableRowIDs() {
			c.foldable.Add(uint32(source.Id))
		}
		if source.DeletionFile != nil && source.DeletionFile.NumDeletedRows == 0 {
			deleted, err := c.read.Deletions(ctx, source)
			if err != nil {
				return err
			}
			c.deletedRows[source.Id] = deleted.GetCardinality()
		}
	}
	return nil
}

func (c *planChange) stage(ctx context.Context) error { return c.maps.copyIn(ctx) }

func (c *planChange) follow(previous, next *table.Snapshot, record *pb.Transaction) error {
	if c.onlyEdits() {
		return nil
	}
	gap := next.Version() != previous.Version()+1
	if gap && c.hasOurFiles(next) {
		c.landedInGap = true
	}
	if c.landedInGap {
		return nil
	}
	err := c.checkAgainst(previous, next, record)
	if err == nil {
		return nil
	}
	what := fmt.Sprintf("%s (%s)", next, txn.OperationName(record))
	hint := ""
	if gap {
		what = fmt.Sprintf("the changes from version %d to %s", previous.Version(), next)
	} else if record.GetUpdate().GetUpdateMode() == pb.Update_REWRITE_COLUMNS && !c.foldable.IsEmpty() {
		hint = `. It updated columns in place; a merge_insert with write_mode("rewrite_rows") would not conflict`
	}
	return errs.Conflict("the plan of version %d conflicts with %s: %s%s", c.read.Version(), what, err.Error(), hint)
}

// checkAgainst says why the plan cannot come after what other writers did between two versions.
func (c *planChange) checkAgainst(previous, next *table.Snapshot, record *pb.Transaction) error {
	operation, err := actionsBetween(previous, next, record)
	if err != nil {
		return err
	}
	theirs, err := txn.FootprintOf(operation, previous.Manifest)
	if err != nil {
		return err
	}
	theirs.ForgiveDeletions(c.foldable)
	for _, id := range theirs.DroppedFields() {
		c.dropped[id] = true
	}
	if next.Version() > c.prepared.Version() {
		return txn.Conflict(theirs, c.laterFootprint)
	}
	return txn.Conflict(theirs, c.footprint)
}

func actionsBetween(previous, next *table.Snapshot, record *pb.Transaction) (*pb.CompositeOperation, error) {
	if next.Version() != previous.Version()+1 {
		return txn.Between(previous, next)
	}
	if record == nil {
		return nil, errors.New("it left no record of what it did")
	}
	if restore := record.GetRestore(); restore != nil {
		return nil, fmt.Errorf("it took the table back to version %d", restore.Version)
	}
	return txn.ActionsOf(record, previous)
}

// onlyEdits is true of a plan that is worked out anew on each head, and so conflicts with nothing.
func (c *planChange) onlyEdits() bool { return len(c.operation.GetSteps()) == 0 && c.Restate == nil }

// hasOurFiles recognises our commit after its own version has been cleaned up.
func (c *planChange) hasOurFiles(s *table.Snapshot) bool {
	ours := map[string]bool{}
	for _, action := range txn.Actions[*pb.AddDataFile](c.Transaction.GetCompositeOperation()) {
		ours[action.File.GetPath()] = true
	}
	names := func(fragment *pb.DataFragment) bool {
		return slices.ContainsFunc(fragment.Files, func(file *pb.DataFile) bool { return ours[file.Path] })
	}
	return slices.ContainsFunc(s.Manifest.Fragments, names) && !slices.ContainsFunc(c.read.Manifest.Fragments, names)
}

func (c *planChange) apply(
	ctx context.Context, head *table.Snapshot, dropped map[int32]bool,
) (*pb.CompositeOperation, *txn.Result, error) {
	indexes, err := head.Indexes(ctx)
	if err != nil {
		return nil, nil, err
	}
	operation := c.operation
	if c.Restate != nil {
		step, err := c.Restate(indexes)
		if err != nil {
			return nil, nil, err
		}
		operation = withStep(operation, step)
	}
	keys, held, err := c.editKeys(ctx, head)
	if err != nil {
		return nil, nil, err
	}
	if len(keys) > 0 {
		operation = withStep(operation, keysStep(keys))
	}
	result, err := txn.Apply(operation, txn.Base{
		Read: c.read, Prepared: c.prepared, Head: head, Indexes: indexes,
		DeletedRows: c.deletedRows, DroppedFields: dropped,
		Now: uint64(time.Now().UnixMilli()), Held: held.Keeps, Mark: c.mark,
		Lineage: func(fragment *pb.DataFragment, kind rowids.Kind) (rowids.Sequence, error) {
			return head.Lineage(ctx, fragment, kind)
		},
	})
	return operation, result, err
}

func (c *planChange) draft(ctx context.Context, head *table.Snapshot) (*Draft, error) {
	if c.landedInGap {
		return nil, nil
	}
	operation, result, err := c.apply(ctx, head, c.dropped)
	doesNotFit := errors.Is(err, errs.ErrInvalid) || errors.Is(err, errs.ErrUnsupported)
	if doesNotFit && head.Version() != c.prepared.Version() && !c.onlyEdits() {
		// A plan that fits its own version was spoilt by another writer.
		if _, _, ownErr := c.apply(ctx, c.prepared, nil); ownErr != nil {
			return nil, ownErr
		}
		err = errs.Conflict("the plan of version %d no longer fits %s: %s", c.read.Version(), head, err.Error())
	}
	if err != nil {
		return nil, err
	}
	d := &Draft{
		Before: head, History: result.History, Applied: result, pending: map[string][]byte{},
		CoveredBefore: result.CoveredBefore, CoveredAfter: result.CoveredAfter,
	}
	d.After, err = c.maps.view(head.Table).NewSnapshot(result.Manifest, result.Indices)
	if err != nil {
		return nil, err
	}
	steps := []func(context.Context, *Draft) error{
		c.checkLosses, c.validate, c.foldDeletions, c.recordMoves, c.recordPastMoves, c.warnOfUnmasked,
	}
	if c.DryRun && c.ConflictsOnly {
		steps = []func(context.Context, *Draft) error{c.checkLosses, c.recordMoves}
	}
	for _, step := range steps {
		if err := step(ctx, d); err != nil {
			return nil, err
		}
	}
	if result.HistoryIsExternal {
		path, err := d.After.IndexPath(result.History.Entry, txn.HistoryFile)
		if err != nil {
			return nil, err
		}
		d.pending[path] = result.History.Content
	}
	keys, err := c.finish(ctx, d)
	if err != nil {
		return nil, err
	}
	if len(keys) > 0 {
		operation = withStep(operation, keysStep(keys))
	}
	return d, c.record(d, operation)
}

func (c *planChange) record(d *Draft, operation *pb.CompositeOperation) error {
	d.Record = proto.CloneOf(&pb.Transaction{
		ReadVersion: c.read.Version(), Uuid: c.Transaction.Uuid, Tag: c.Transaction.Tag,
		TransactionProperties: c.Transaction.TransactionProperties,
	})
	// These were for this commit, and may hold local paths.
	isOurs := func(key, _ string) bool { return strings.HasPrefix(key, table.OwnKeyPrefix) }
	maps.DeleteFunc(d.Record.TransactionProperties, isOurs)
	if slices.ContainsFunc(d.Applied.Groups, func(group txn.Group) bool { return group.Transition != nil }) {
		d.warn("this deferred commit shuts out Lance older than 13 for good, " +
			"and ordinary compaction fails until the history is trimmed")
		for _, warning := range index.DeferredWarnings(d.After.Indices) {
			d.warn("until remap indexes has run, " + warning)
		}
	}
	wasSpilled := d.Before.Manifest.ReaderFeatureFlags&table.FlagLineageColumns != 0
	if !wasSpilled && slices.ContainsFunc(d.Applied.Added, rowids.AnySpilled) {
		d.warn("row ids or versions now lie in data files (flag bit 11), which shuts out Lance before 14")
	}
	if !c.V2 {
		return txn.Record(d.Record, operation, d.Before, d.Applied)
	}
	d.Record.Operation = &pb.Transaction_CompositeOperation{CompositeOperation: operation}
	d.warn("this commit is recorded as Transaction V2: " +
		"a stock writer that started before it fails, and does not retry")
	return nil
}
