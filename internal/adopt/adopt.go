// Package adopt commits an index segment that another program built on an earlier version.
//
// The segment claims the fragments that it has all rows of. If a move has mixed its rows with
// those of another builder, it waits beside the table, and the last builder to land merges them.
package adopt

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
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

// Request is a segment, as Parse gave it, and how to commit it.
type Request struct {
	commit.Options
	Resources reindex.Resources
	Segment   table.Waiting
	// Transaction, unless empty, is the id that a pin recorded for the segment's version.
	Transaction string
}

// ID is that of the commit, and the same each time that a segment is adopted.
func (r Request) ID() uuid.UUID { return uuid.NewSHA1(r.Segment.Built, []byte("adopt")) }

// adoption is one try, on one head.
type adoption struct {
	Request
	head, source *table.Snapshot
	// parts end with the new segment.
	parts []*part
	joint *reindex.Joint
	// traced has, by part, where its rows are now. It is nil unless parts with stable row ids are merged.
	traced map[int]*roaring64.Bitmap

	waiting  []table.Waiting
	keys     map[string]*string
	warnings []string
}

func (a *adoption) newest() *part { return a.parts[len(a.parts)-1] }

// Commit starts again if another writer moves the rows or changes the index meanwhile.
func (r Request) Commit(ctx context.Context, latest *table.Snapshot) (*commit.Outcome, error) {
	const mostTries = 10
	for tries := 1; ; tries++ {
		if version, err := commit.Landed(ctx, latest.Table, r.Segment.Version, r.ID().String()); version != 0 || err != nil {
			return &commit.Outcome{Status: commit.AlreadyCommitted, Version: version}, err
		}
		a := &adoption{Request: r, head: latest, keys: map[string]*string{}}
		outcome, err := a.try(ctx)
		for i := 0; err == nil && i < len(a.warnings); i++ {
			r.Warn(a.warnings[i])
		}
		if !errors.Is(err, errs.ErrConflict) || tries == mostTries {
			return outcome, errs.At(err, "segment %s of index %q", r.Segment.Built, r.Segment.Index)
		}
		if latest, err = table.Open(ctx, latest.Store, latest.Root, 0); err != nil {
			return nil, err
		}
	}
}

func (a *adoption) try(ctx context.Context) (outcome *commit.Outcome, err error) {
	if err := a.open(ctx); err != nil {
		return nil, err
	}
	claim, stale, err := a.findClaim(ctx)
	if err != nil {
		return nil, err
	}
	others, asItIs, err := a.plan(ctx, claim, stale)
	if err != nil {
		return nil, err
	}
	for i, p := range a.parts[:len(a.parts)-1] {
		if a.shared(i).IsEmpty() {
			a.keys[p.Key()] = nil
		}
	}
	if shared := a.shared(len(a.parts) - 1); !shared.IsEmpty() {
		id := naming.MarkOf(a.ID()).NewID()
		defer func() {
			if !errors.Is(err, errs.ErrOutcomeUnknown) && (err != nil || outcome.Status != commit.Committed) {
				store.RemoveFolder(context.WithoutCancel(ctx), a.head.Store, a.head.WaitingPath(id.String()))
			}
		}()
		if err := a.leaveWaiting(ctx, id); err != nil {
			return nil, err
		}
		a.warn("the segment has only some of the rows of fragments %s; it waits there until a segment with the others is adopted", shared)
	}
	options := a.Options
	options.Edits = append(slices.Clone(options.Edits), a.editWaiting)
	return a.joint.Commit(ctx, a.ID(), others, asItIs, options, a.Resources)
}

func (a *adoption) warn(format string, fragments *roaring.Bitmap) {
	a.warnings = append(a.warnings, fmt.Sprintf(format, coverage.FormatIDs(fragments.ToArray())))
}

// shared returns the fragments in which a part needs rows that no part has.
func (a *adoption) shared(i int) *roaring.Bitmap {
	touched := a.joint.Touched(i)
	for k := range a.parts {
		touched.AndNot(a.joint.Whole(k))
	}
	return touched
}

func (a *adoption) open(ctx context.Context) (err error) {
	w := a.Segment
	if w.Version > a.head.Version() {
		return errs.Invalid("it was built on version %d, but the latest of %s is %d", w.Version, a.head.Root, a.head.Version())
	}
	if a.source, err = (pin.Pin{Version: w.Version, Transaction: a.Transaction}).Snapshot(ctx, a.head.Table); err != nil {
		return err
	}
	if foreign := roaring.AndNot(roaring.BitmapOf(w.Fragments...), a.source.Live); !foreign.IsEmpty() {
		return errs.Invalid("%s has no fragment %d", a.source, foreign.Minimum())
	}
	values, err := valuesIn(a.source, w.Fields, a.Resources.Memory)
	if err != nil {
		return err
	}
	if err := a.checkFields(); err != nil {
		return err
	}
	if err := a.openWaiting(ctx); err != nil {
		return err
	}
	newest, err := openPart(ctx, a.head.Store, w, a.head.Path(table.IndicesDir, w.Built.String()), values)
	if err != nil {
		return err
	}
	if _, err := a.head.Follow(ctx, w.Version, newest.fragments()); err != nil {
		return err
	}
	a.parts = append(a.parts, newest)
	all, built := roaring.New(), []reindex.Built{}
	for _, p := range a.parts {
		all.AddMany(p.Fragments)
		built = append(built, p.files)
	}
	_, records, err := a.head.Since(ctx, 0)
	if err == nil {
		a.joint, err = reindex.NewJoint(ctx, a.head, table.Downstream(records, all), built)
	}
	return err
}

func (a *adoption) checkFields() error {
	for _, id := range a.Segment.Fields {
		typeIn := func(s *table.Snapshot) string {
			if at := slices.IndexFunc(s.Manifest.Fields, func(field *pb.Field) bool { return field.Id == id }); at >= 0 {
				return s.Manifest.Fields[at].LogicalType
			}
			return ""
		}
		if typeIn(a.source) != typeIn(a.head) {
			return errs.Unsupported("field %d has been dropped or has changed its type since version %d", id, a.source.Version())
		}
	}
	return nil
}

// findClaim returns the fragments that the new segment is to cover, and those that it would but for changed values.
func (a *adoption) findClaim(ctx context.Context) (claim, stale *roaring.Bitmap, err error) {
	whole := a.joint.Whole(len(a.parts) - 1)
	same, err := untouched(ctx, a.source, a.head, roaring.And(whole, a.newest().fragments()))
	if err == nil && a.joint.HoldsRowIDs() && len(a.parts) > 1 {
		same, a.traced = roaring.New(), map[int]*roaring64.Bitmap{}
	}
	if stale = roaring.New(); err == nil && !same.Equals(whole) {
		stale, err = a.changed(ctx, roaring.AndNot(whole, same))
	}
	if err != nil {
		return nil, nil, err
	}
	if !stale.IsEmpty() {
		a.warn("the segment does not cover fragments %s, whose values have changed since it was built", stale)
	}
	return roaring.AndNot(whole, stale), stale, nil
}

// plan returns what becomes of the index's segments, and a step that adds the new one if its files can stay.
func (a *adoption) plan(ctx context.Context, claim, stale *roaring.Bitmap) (others *reindex.Carry, asItIs *pb.UserStep, err error) {
	newest, asItIs := a.newest(), &pb.UserStep{}
	yield := &reindex.Yield{Fragments: claim}
	if !claim.IsEmpty() {
		yield.Index = newest.Index
		if yield.Fragments, err = a.displaced(ctx, claim); err != nil {
			return nil, nil, err
		}
	}
	if others, err = reindex.PlanCarry(ctx, reindex.CarryRequest{Head: a.head, Withdraw: a.Withdraw, Yield: yield}); err != nil || claim.IsEmpty() {
		return others, asItIs, err
	}
	alone := len(a.parts) == 1 && stale.IsEmpty() && a.shared(0).IsEmpty()
	filesFit := alone && claim.Equals(newest.fragments())
	if alone && !filesFit && a.joint.HoldsRowIDs() {
		dead, err := a.joint.HasDeadEntries(ctx, claim)
		if err != nil {
			return nil, nil, err
		}
		filesFit = !dead
	}
	if !filesFit {
		return others, asItIs, a.joint.Claim(ctx, claim, a.traced)
	}
	var covered []*pb.Ref
	for id := range roaring.Values(claim) {
		covered = append(covered, txn.Committed(uint64(id)))
	}
	newest.files.Entry.CreatedAt = new(uint64(time.Now().UnixMilli()))
	return others, txn.Step("adopt a segment", txn.SegmentAction(newest.files.Entry, covered)), nil
}

// displaced returns the fragments that the index's segments give up: all, if the new one is of another definition.
func (a *adoption) displaced(ctx context.Context, claim *roaring.Bitmap) (*roaring.Bitmap, error) {
	name := a.Segment.Index
	if !slices.ContainsFunc(a.head.Indices, func(entry *pb.IndexMetadata) bool {
		return entry.Name == name && !a.sameDefinition(entry, a.Segment.Entry())
	}) {
		return claim, nil
	}
	indexes, err := a.head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	covered := cmp.Or(txn.CoveredByIndex(indexes.Coverage, indexes.Coverage.Derive())[name], a.head.Live)
	if lost := roaring.AndNot(covered, claim); !lost.IsEmpty() && !slices.Contains(a.Withdraw, name) {
		return nil, errs.Unsupported("coverage would be lost: the index has another type, column or version, "+
			"and the segment does not cover its fragments %s. To accept scans of those rows, pass --withdraw %q",
			coverage.FormatIDs(lost.ToArray()), name)
	}
	return a.head.Live, nil
}

// sameDefinition reports whether two segments can be part of one index. Those with row ids and with addresses cannot.
func (a *adoption) sameDefinition(one, other *pb.IndexMetadata) bool {
	if a.head.StableRowIDs() && index.HoldsRowIDs(one) != index.HoldsRowIDs(other) {
		return false
	}
	return slices.Equal(one.Fields, other.Fields) && table.IndexType(one) == table.IndexType(other)
}
