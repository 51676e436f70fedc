package adopt

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// adoption is the change of a job. The fields from source on are set by PlanCarry.
type adoption struct {
	reindex.NoMoves
	Inputs
	// job is zero for a commit without one.
	job       uuid.UUID
	head      *table.Snapshot
	resources reindex.Resources

	// source is the version that the segment was built on.
	source *table.Snapshot
	// waiting has the segments that wait for the index in head.
	waiting []table.Waiting
	// parts are those of them that can join the new segment, and then that one. Set has the same.
	parts []*part
	set   *reindex.BuiltSet
	// records lead from the fragments of all parts to the head.
	records []table.Record
	// traced has, by part, where its rows are now. It is nil unless parts with stable row ids are merged.
	traced *reindex.TracedRows
	// carry says what becomes of the index's segments, and of the new one unless its files can stay.
	carry *reindex.Carry
	// doneWaiting has the segments that the commit takes off the waiting list.
	doneWaiting []table.Waiting
	// warnings are given after the commit.
	warnings []string
}

func (a *adoption) newest() *part { return a.parts[len(a.parts)-1] }

// PlanCarry implements [reindex.Change].
func (a *adoption) PlanCarry(ctx context.Context, _ *table.Snapshot, withdraw []string) (*reindex.Carry, error) {
	if a.carry != nil {
		return a.carry, nil
	}
	if err := a.open(ctx); err != nil {
		return nil, err
	}
	claim, stale, err := a.findClaim(ctx)
	if err != nil {
		return nil, err
	}
	request := reindex.CarryRequest{Head: a.head, Takeover: a.takeover(claim), Withdraw: withdraw}
	carry, err := reindex.PlanCarry(ctx, request)
	if err != nil {
		return nil, err
	}
	needsNewFiles, err := a.needsNewFiles(ctx, claim, stale)
	if err != nil {
		return nil, err
	}
	if needsNewFiles {
		if err := carry.Adopt(ctx, a.set, a.traced); err != nil {
			return nil, err
		}
	}
	for i, p := range a.parts[:len(a.parts)-1] {
		if a.incomplete(i).IsEmpty() {
			a.doneWaiting = append(a.doneWaiting, p.Waiting)
		}
	}
	if mixed := a.incomplete(len(a.parts) - 1); !mixed.IsEmpty() {
		a.warn("the segment has only some of the rows of fragments %s; "+
			"it waits there until a segment with the others is adopted", mixed)
	}
	a.carry = carry
	return carry, nil
}

// Land implements [reindex.Change].
func (a *adoption) Land(
	ctx context.Context, options commit.Options, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment,
) (outcome *commit.Outcome, err error) {
	edits := map[string]*string{}
	for _, w := range a.doneWaiting {
		edits[w.Key()] = nil
	}
	if !a.incomplete(len(a.parts) - 1).IsEmpty() {
		w := a.Segment
		w.ID = naming.MarkOf(cmp.Or(a.job, a.ID())).NewID()
		w.Made = time.Now().UTC()
		defer func() {
			if !options.DryRun && !commit.MayHaveCommitted(outcome, err) {
				store.RemoveFolder(context.WithoutCancel(ctx), a.head.Store, a.head.WaitingPath(w.ID.String()))
			}
		}()
		if err := a.leaveWaiting(ctx, w, edits, options.DryRun); err != nil {
			return nil, err
		}
	}
	editWaiting := func(_ context.Context, head *table.Snapshot, keys map[string]*string) error {
		maps.Copy(keys, edits)
		return a.checkSameWaiting(head)
	}
	options.Edits = append(slices.Clip(options.Edits), editWaiting)

	transaction := txn.NewPlan(a.head.Version(), carry.Step(made), a.addingStep(carry, made))
	transaction.Uuid = a.ID().String()
	plan := commit.Plan{Transaction: transaction, Job: a.job, PastMoves: a.compactions()}
	outcome, err = options.Apply(ctx, a.head, plan)
	if err != nil {
		return nil, err
	}
	for _, warning := range a.warnings {
		options.Warn(warning)
	}
	return outcome, nil
}

// compactions returns the moves that may have been derived from versions. Stock cleanup can take those while a
// segment waits, or another builder works, so the commit keeps a record of each that has none.
func (a *adoption) compactions() []table.Record {
	return slices.DeleteFunc(slices.Clone(a.records), func(record table.Record) bool {
		return record.Own || record.Legacy != nil || record.GetOrderedCompaction() == nil
	})
}

// addingStep adds the new segment, with new files or with the builder's. It is empty for one that only waits.
func (a *adoption) addingStep(carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment) *pb.UserStep {
	if carry.Adopted != nil {
		return carry.Adopted.Step(made)
	}
	var covered []*pb.Ref
	for id := range roaring.Values(carry.Takeover.Fragments) {
		covered = append(covered, txn.Committed(uint64(id)))
	}
	if len(covered) == 0 {
		return &pb.UserStep{}
	}
	entry := a.newest().files.Entry
	entry.CreatedAt = new(uint64(time.Now().UnixMilli()))
	return txn.Step("adopt a segment", txn.SegmentAction(entry, covered))
}

func (a *adoption) warn(format string, fragments *roaring.Bitmap) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, coverage.FormatIDs(fragments.ToArray())))
}

// incomplete returns the fragments that have rows of a part, and also rows that no part has.
func (a *adoption) incomplete(part int) *roaring.Bitmap {
	touched := a.set.Touched(part)
	for i := range a.parts {
		touched.AndNot(a.set.Covered(i))
	}
	return touched
}

// open finds the parts, and the moves that lead from their versions to the head.
func (a *adoption) open(ctx context.Context) error {
	if err := a.openSource(ctx); err != nil {
		return err
	}
	w := a.Segment
	values, err := valuesIn(a.source, w.Fields, a.resources.Memory)
	if err != nil {
		return err
	}
	if err := a.checkFields(); err != nil {
		return err
	}
	if err := a.openWaiting(ctx); err != nil {
		return err
	}
	newest, err := openPart(ctx, a.head, w, a.head.Path(table.IndicesDir, w.Built.String()), values)
	if err != nil {
		return err
	}
	a.parts = append(a.parts, newest)

	var records [][]table.Record
	var built []reindex.Built
	for _, p := range a.parts {
		records = append(records, p.records)
		built = append(built, p.files)
	}
	a.records, err = table.JoinRecords(records...)
	if err != nil {
		return err
	}
	a.set, err = reindex.NewBuiltSet(ctx, a.head, a.records, built)
	return err
}

func (a *adoption) openSource(ctx context.Context) error {
	w := a.Segment
	if w.Version > a.head.Version() {
		return errs.Invalid("it was built on version %d, but the latest of %s is %d",
			w.Version, a.head.Root, a.head.Version())
	}
	source, err := pin.Pin{Version: w.Version, Transaction: a.Transaction}.Snapshot(ctx, a.head.Table)
	if err != nil {
		return err
	}
	if foreign := roaring.AndNot(roaring.BitmapOf(w.Fragments...), source.Live); !foreign.IsEmpty() {
		return errs.Invalid("%s has no fragment %d", source, foreign.Minimum())
	}
	a.source = source
	return nil
}

func (a *adoption) checkFields() error {
	for _, id := range a.Segment.Fields {
		if typeOfField(a.source, id) != typeOfField(a.head, id) {
			return errs.Unsupported("field %d has been dropped or has changed its type since version %d",
				id, a.source.Version())
		}
	}
	return nil
}

// typeOfField returns "" for one that the version does not have.
func typeOfField(s *table.Snapshot, id int32) string {
	for _, field := range s.Manifest.Fields {
		if field.Id == id {
			return field.LogicalType
		}
	}
	return ""
}

// findClaim returns the fragments that the new segment is to cover, and those that it would but for changed values.
func (a *adoption) findClaim(ctx context.Context) (claim, stale *roaring.Bitmap, err error) {
	covered := a.set.Covered(len(a.parts) - 1)
	same, err := untouched(ctx, a.source, a.head, roaring.And(covered, a.newest().fragments()))
	if err != nil {
		return nil, nil, err
	}
	if a.set.HoldsRowIDs() && len(a.parts) > 1 {
		// Only following every row tells which part has the present value of an id.
		same = roaring.New()
		a.traced, err = reindex.NewTracedRows()
		if err != nil {
			return nil, nil, err
		}
	}
	if same.Equals(covered) {
		return covered, roaring.New(), nil
	}
	stale, err = a.changed(ctx, roaring.AndNot(covered, same))
	if err != nil {
		return nil, nil, err
	}
	if !stale.IsEmpty() {
		a.warn("the segment does not cover fragments %s, whose values have changed since it was built", stale)
	}
	return roaring.AndNot(covered, stale), stale, nil
}

func (a *adoption) takeover(claim *roaring.Bitmap) *reindex.Takeover {
	if claim.IsEmpty() {
		return &reindex.Takeover{Fragments: claim}
	}
	differs := func(entry *pb.IndexMetadata) bool {
		return entry.Name == a.Segment.Index && !a.sameDefinition(entry, a.Segment.Entry())
	}
	replaces := slices.ContainsFunc(a.head.Indices, differs)
	return &reindex.Takeover{Index: a.Segment.Index, Fragments: claim, Replaces: replaces}
}

// needsNewFiles is false if the segment only waits, or if the builder's files are right for the claim.
func (a *adoption) needsNewFiles(ctx context.Context, claim, stale *roaring.Bitmap) (bool, error) {
	switch {
	case claim.IsEmpty():
		return false, nil
	case len(a.parts) > 1 || !stale.IsEmpty() || !a.incomplete(0).IsEmpty():
		return true, nil
	case claim.Equals(a.newest().fragments()):
		return false, nil
	case a.set.HoldsRowIDs():
		return a.set.HasDeadEntries(ctx, claim)
	}
	return true, nil
}

// sameDefinition reports whether two segments can be part of one index. Those with row ids and with addresses cannot.
func (a *adoption) sameDefinition(one, other *pb.IndexMetadata) bool {
	if a.head.StableRowIDs() && index.HoldsRowIDs(one) != index.HoldsRowIDs(other) {
		return false
	}
	return slices.Equal(one.Fields, other.Fields) && table.IndexType(one) == table.IndexType(other)
}
