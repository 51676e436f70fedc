package rewrite

import (
	"cmp"
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"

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
	// Read is the version whose rows were moved.
	Read *table.Snapshot
	// ID is that of the transaction.
	ID string
	// Job is as in [commit.Plan].
	Job   uuid.UUID
	Moves []*Move
	// Defer leaves the index files as they are.
	Defer bool
	// Reserved, unless nil, is a version in which ids from FirstID on are set aside for the destinations.
	Reserved *table.Snapshot
	FirstID  uint32
	// Spills says that the destinations' lineage was placed as a table that has opted in allows.
	Spills bool
	// Choices are settled by the first carry that is planned, unless a stored plan has done that.
	Choices   reindex.Choices
	Extension *reindex.Extension

	// unreserved is the last carry that was planned without a reservation, or nil.
	unreserved *reindex.Carry
	// commits is nil until CheckCommits has been called.
	commits *commit.Watch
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
			own[label] = coverage.Ref{ID: next, Local: r.Reserved == nil}
			next++
		}
		refs = append(refs, own)
	}
	return refs
}

func (r *Rewrite) inHistory() bool { return r.Defer && !r.Read.StableRowIDs() }

// CheckDeferrable keeps permutations out of Lance's history, whose readers would take one for a row map.
func (r *Rewrite) CheckDeferrable() error {
	if r.Defer && slices.ContainsFunc(r.Moves, (*Move).isPermutation) {
		return errs.Unsupported("the rewrite changes the order of rows within a fragment, which Lance's history " +
			"cannot record, so it cannot be deferred; publish it without --defer")
	}
	return nil
}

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
	getsNewFiles := func(s coverage.Segment) bool { return !r.Defer && !s.HoldsRowIDs }
	current.Segments = slices.DeleteFunc(slices.Clone(current.Segments), getsNewFiles)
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

// PlanCarry implements [reindex.Change].
func (r *Rewrite) PlanCarry(ctx context.Context, head *table.Snapshot, withdraw []string) (*reindex.Carry, error) {
	if err := r.CheckDeferrable(); err != nil {
		return nil, err
	}
	if r.Reserved != nil {
		return r.planCarry(ctx, r.Reserved, r.FirstID, withdraw)
	}
	if known := r.unreserved; known != nil && known.Head == head && slices.Equal(known.Withdraw, withdraw) {
		return known, nil
	}
	carry, err := r.planCarry(ctx, head, uint32(head.NextFragmentID()), withdraw)
	r.unreserved = carry
	return carry, err
}

// planCarry numbers the destinations from an id on.
func (r *Rewrite) planCarry(
	ctx context.Context, head *table.Snapshot, nextID uint32, withdraw []string,
) (*reindex.Carry, error) {
	indexes, err := head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	proposal, err := r.Propose(indexes)
	if err != nil {
		return nil, err
	}
	request := reindex.CarryRequest{
		Head: head, Read: r.Read, Deferred: r.Defer, Proposal: proposal, Withdraw: withdraw,
		Choices: r.Choices, Extension: r.Extension,
	}
	for _, move := range r.Moves {
		request.Moves = append(request.Moves, move.record(nextID))
		for _, destination := range move.Destinations {
			if destination.PhysicalRows > 0 {
				numbered := table.CloneSharingBytes(destination)
				numbered.Id = uint64(nextID)
				request.Fragments = append(request.Fragments, numbered)
			}
			nextID++
		}
	}
	carry, err := reindex.PlanCarry(ctx, request)
	if err != nil {
		return nil, err
	}
	r.Choices = carry.Chosen()
	return carry, nil
}

// PlanEffects returns what the rewrite would do to each index of a version, and refuses what would cost one coverage.
func (r *Rewrite) PlanEffects(
	ctx context.Context, head *table.Snapshot, withdraw []string, split reindex.Split,
) ([]reindex.Effect, error) {
	carry, err := r.PlanCarry(ctx, head, withdraw)
	if err != nil {
		return nil, err
	}
	return carry.Effects(ctx, split)
}

// Land implements [reindex.Change].
func (r *Rewrite) Land(
	ctx context.Context, options commit.Options, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment,
) (*commit.Outcome, error) {
	if err := r.CheckDeferrable(); err != nil {
		return nil, err
	}
	plan := commit.Plan{Transaction: r.Transaction(), Job: r.Job, Maps: map[string]store.File{}, Deferred: r.Defer}
	for _, move := range r.Moves {
		plan.Maps[move.MapID] = move.File
		if move.Checked {
			plan.CheckedMaps = append(plan.CheckedMaps, move.MapID)
		}
		if !r.inHistory() {
			plan.Moves = append(plan.Moves, move.record(0))
		}
	}
	if !r.Defer {
		plan.Indexing = &commit.Indexing{On: carry.Head, Step: carry.Step(made)}
		options.Edits = append(slices.Clip(options.Edits), carry.CheckOtherWriters)
	}
	if r.Spills && !options.DryRun {
		options.Edits = append(slices.Clone(options.Edits), r.checkStillSpills)
	}
	var last coverage.Proposal
	plan.Restate = func(head *table.Indexes) (*pb.UserStep, error) {
		proposal, err := r.Propose(head)
		if err != nil {
			return nil, err
		}
		last = proposal
		return CoverageStep(head, carry.Revise(proposal.Adjustments)), nil
	}
	outcome, err := options.Apply(ctx, r.Read, plan)
	if err != nil {
		return nil, err
	}
	for _, finding := range last.Findings {
		if finding.Kind == coverage.SharedDestination && !finding.Loses {
			options.Warn(finding.Message)
		}
	}
	return outcome, nil
}

// checkStillSpills keeps a rewrite from shutting old readers out of a table that has opted out meanwhile.
func (r *Rewrite) checkStillSpills(_ context.Context, head *table.Snapshot, _ map[string]*string) error {
	if head.SpillsLineage() {
		return nil
	}
	for _, move := range r.Moves {
		if slices.ContainsFunc(move.Destinations, rowids.AnySpilled) {
			return errs.Conflict("the rewrite keeps row ids in data files, "+
				"but %s no longer has %s=true in its config", head, table.SpillLineageKey)
		}
	}
	return nil
}

// CheckCommits implements [reindex.Change].
func (r *Rewrite) CheckCommits(ctx context.Context, latest *table.Snapshot) (err error) {
	if r.commits == nil {
		var sources []uint32
		for _, move := range r.Moves {
			sources = append(sources, Proposed(move.Sources, nil).Sources...)
		}
		// With reserved ids, the commit that reserved them would count as another writer's.
		unnumbered := Rewrite{Read: r.Read, ID: r.ID, Moves: r.Moves, Defer: r.Defer}
		r.commits, err = commit.NewWatch(r.Read, unnumbered.Transaction(), sources)
		if err != nil {
			return err
		}
	}
	return r.commits.Check(ctx, latest)
}

// Explain implements [reindex.Change], by a dry run of the moves without any new segment.
func (r *Rewrite) Explain(
	ctx context.Context, latest *table.Snapshot, options commit.Options, failure error,
) (*commit.Outcome, error) {
	options.DryRun = true
	options.ConflictsOnly = true
	options.Edits = nil
	options.Warn = func(string) {}
	bare := reindex.EmptyCarry(reindex.CarryRequest{Head: cmp.Or(r.Reserved, latest)})
	outcome, err := r.Land(ctx, options, bare, nil)
	if errors.Is(err, errs.ErrConflict) {
		return nil, err
	}
	if outcome != nil && outcome.Status == commit.AlreadyCommitted {
		return outcome, nil
	}
	return nil, failure
}
