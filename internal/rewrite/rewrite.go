package rewrite

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// Rewrite is moves that are committed together.
type Rewrite struct {
	Read *table.Snapshot
	// ID is that of the transaction.
	ID    string
	Moves []*Move
	// Defer leaves the index files as they are.
	Defer bool
	// Reserved, unless nil, is a version in which ids from FirstID on are set aside for the destinations.
	Reserved *table.Snapshot
	FirstID  uint32
	// Spills says that the destinations' lineage was placed as a table that has opted in allows.
	Spills bool
}

// Destinations counts those of all moves.
func (r *Rewrite) Destinations() (n int) {
	for _, move := range r.Moves {
		n += len(move.Destinations)
	}
	return n
}

// UseIDs implements [reindex.Change].
func (r *Rewrite) UseIDs(first uint32, reserved *table.Snapshot) {
	r.FirstID = first
	r.Reserved = reserved
}

// refs returns the destinations of each move. Without a reservation they are local, and count from 0.
func (r *Rewrite) refs() (refs [][]coverage.Ref) {
	next := r.FirstID
	for _, move := range r.Moves {
		own := make([]coverage.Ref, len(move.Destinations))
		for label := range own {
			own[label], next = coverage.Ref{ID: next, Local: r.Reserved == nil}, next+1
		}
		refs = append(refs, own)
	}
	return refs
}

func (r *Rewrite) inHistory() bool { return r.Defer && !r.Read.StableRowIDs() }

// Transaction returns the actions on fragments and on the history.
func (r *Rewrite) Transaction() *pb.Transaction {
	var steps []*pb.UserStep
	for i, refs := range r.refs() {
		steps = append(steps, r.Moves[i].step(refs, r.inHistory()))
	}
	transaction := txn.NewPlan(r.Read.Version(), steps...)
	transaction.Uuid = r.ID
	return transaction
}

// Propose works out the coverage of the segments that keep their files, on Read or a
// later version. There a source may be gone, because all of its rows were deleted.
func (r *Rewrite) Propose(indexes *table.Indexes) (coverage.Proposal, error) {
	sources := make([][]uint32, len(r.Moves))
	for i, move := range r.Moves {
		sources[i] = Proposed(move.Sources, nil).Sources
	}
	current := table.CoverEmptied(indexes.Coverage, sources)
	current.Live = current.Live.Clone()
	current.Segments = slices.DeleteFunc(slices.Clone(current.Segments), func(s coverage.Segment) bool { return !r.Defer && !s.HoldsRowIDs })
	var proposed []coverage.Rewrite
	for i, refs := range r.refs() {
		var filled []coverage.Ref
		for label, ref := range refs {
			if r.Moves[i].Destinations[label].PhysicalRows > 0 {
				filled = append(filled, ref)
			}
		}
		proposed = append(proposed, Proposed(r.Moves[i].Sources, filled))
		current.Live.Or(roaring.BitmapOf(proposed[i].Sources...))
	}
	return current.Propose(proposed...)
}

// PlanCarry plans on the version of the reservation, or without one on head.
func (r *Rewrite) PlanCarry(ctx context.Context, head *table.Snapshot, withdraw []string) (*reindex.Carry, error) {
	request, next := reindex.CarryRequest{Head: r.Reserved, Withdraw: withdraw}, r.FirstID
	if r.Reserved == nil {
		request.Head, next = head, uint32(head.NextFragmentID())
	}
	for _, move := range r.Moves {
		request.Moves = append(request.Moves, move.record(next))
		for _, destination := range move.Destinations {
			if next++; destination.PhysicalRows > 0 {
				numbered := proto.CloneOf(destination)
				numbered.Id, request.Fragments = uint64(next-1), append(request.Fragments, numbered)
			}
		}
	}
	return reindex.PlanCarry(ctx, request)
}

// Land commits the moves, and the segments that were made for a carry, which may be nil.
func (r *Rewrite) Land(ctx context.Context, options commit.Options, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment) (*commit.Outcome, error) {
	plan := commit.Plan{Transaction: r.Transaction(), Maps: map[string]store.File{}, Deferred: r.Defer}
	for _, move := range r.Moves {
		if move.Checked {
			plan.CheckedMaps = append(plan.CheckedMaps, move.MapID)
		}
		if plan.Maps[move.MapID] = move.File; !r.inHistory() {
			plan.Moves = append(plan.Moves, move.record(0).Transition)
		}
	}
	if carry != nil {
		plan.Indexing = &commit.Indexing{On: carry.Head, Step: carry.Step(made)}
	}
	if r.Spills && !options.DryRun {
		options.Edits = append(slices.Clone(options.Edits), r.checkStillSpills)
	}
	var shared []string
	plan.Restate = func(head *table.Indexes) (*pb.UserStep, error) {
		proposal, err := r.Propose(head)
		shared = nil
		for _, finding := range proposal.Findings {
			if finding.Kind == coverage.SharedDestination && !finding.Loses {
				shared = append(shared, finding.Message)
			}
		}
		return CoverageStep(head, carry.Revise(proposal.Adjustments)), err
	}
	outcome, err := options.Apply(ctx, r.Read, plan)
	for i := 0; err == nil && i < len(shared); i++ {
		options.Warn(shared[i])
	}
	return outcome, err
}

// checkStillSpills keeps a rewrite from shutting old readers out of a table that has opted out meanwhile.
func (r *Rewrite) checkStillSpills(_ context.Context, head *table.Snapshot, _ map[string]*string) error {
	if head.SpillsLineage() {
		return nil
	}
	for _, move := range r.Moves {
		if slices.ContainsFunc(move.Destinations, rowids.AnySpilled) {
			return errs.Conflict("the rewrite keeps row ids in data files, but %s no longer has %s=true in its config",
				head, table.SpillLineageKey)
		}
	}
	return nil
}

// Commit does all that is left once the destinations are written. If it must write
// index files, it first makes every check, and then reserves the ids that they will name.
func (r *Rewrite) Commit(ctx context.Context, latest *table.Snapshot, options commit.Options, resources reindex.Resources) (*commit.Outcome, error) {
	if r.Defer {
		return r.Land(ctx, options, nil, nil)
	}
	trial := options
	if trial.DryRun, trial.Unwritten = true, true; !options.DryRun {
		trial.Warn = func(string) {}
	}
	carry, err := r.PlanCarry(ctx, latest, options.Withdraw)
	if err != nil {
		return r.Explain(ctx, latest, options, err)
	}
	if len(carry.Tasks) == 0 {
		return r.Land(ctx, options, carry, nil)
	}
	if outcome, err := r.Land(ctx, trial, carry, nil); err != nil || outcome.Status != commit.DryRun {
		return outcome, err
	} else if options.DryRun {
		outcome.Version++ // the reservation comes first
		return outcome, nil
	}
	if r.FirstID, r.Reserved, err = options.Reserve(ctx, latest, r.Destinations()); err != nil {
		return nil, err
	}
	for _, move := range r.Moves {
		if err := store.WriteCopy(ctx, latest.Store, latest.OwnMapPath(move.MapID), move.File); err != nil && !errors.Is(err, fs.ErrExist) {
			return nil, err
		}
	}
	if carry, err = r.PlanCarry(ctx, nil, options.Withdraw); err != nil {
		return nil, err
	}
	return carry.RunAndLand(ctx, uuid.MustParse(r.ID), resources, func(made map[*reindex.SegmentTask]reindex.NewSegment) (*commit.Outcome, error) {
		return r.Land(ctx, options, carry, made)
	})
}

// Explain takes a failure to carry the indexes. A conflict with another commit says
// more, and so does our own from an earlier run.
func (r *Rewrite) Explain(ctx context.Context, latest *table.Snapshot, options commit.Options, failure error) (*commit.Outcome, error) {
	options.DryRun, options.Warn = true, func(string) {}
	bare := reindex.EmptyCarry(cmp.Or(r.Reserved, latest))
	if outcome, err := r.Land(ctx, options, bare, nil); errors.Is(err, errs.ErrConflict) || outcome != nil && outcome.Status == commit.AlreadyCommitted {
		return outcome, err
	}
	return nil, failure
}
