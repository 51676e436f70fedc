package reindex

import (
	"context"
	"errors"
	"sync"

	"github.com/google/uuid"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
)

// refOf takes an id that the snapshot has not handed out for the local one that would get it.
func refOf(s *table.Snapshot, id uint32) coverage.Ref {
	if next := s.NextFragmentID(); uint64(id) >= next {
		return coverage.Ref{ID: id - uint32(next), Local: true}
	}
	return coverage.Ref{ID: id}
}

// WireRef returns a reference as actions have it.
func WireRef(ref coverage.Ref) *pb.Ref {
	if ref.Local {
		return txn.Local(ref.ID)
	}
	return txn.Committed(uint64(ref.ID))
}

// EmptyCarry returns one that changes no segment.
func EmptyCarry(head *table.Snapshot) *Carry {
	return &Carry{CarryRequest: CarryRequest{Head: head}, indexes: &table.Indexes{History: &table.History{}}}
}

// RunAndLand removes the new segments again if no version names them.
func (c *Carry) RunAndLand(ctx context.Context, id uuid.UUID, r Resources, land func(map[*SegmentTask]NewSegment) (*commit.Outcome, error)) (outcome *commit.Outcome, err error) {
	var mu sync.Mutex
	made := map[*SegmentTask]NewSegment{}
	err = c.Run(ctx, r, c.Tasks, naming.MarkOf(id).NewID, func(task *SegmentTask, segment NewSegment) error {
		mu.Lock()
		defer mu.Unlock()
		made[task] = segment
		return nil
	})
	if err == nil {
		outcome, err = land(made)
	}
	if !errors.Is(err, errs.ErrOutcomeUnknown) && (err != nil || outcome.Status != commit.Committed) {
		for _, segment := range made {
			RemoveSegment(ctx, c.Head.Table, segment.UUID)
		}
	}
	return outcome, err
}

// Commit rewrites the segments of a carry without moves, and trims the history.
func (c *Carry) Commit(ctx context.Context, id uuid.UUID, options commit.Options, r Resources) (*commit.Outcome, error) {
	land := func(made map[*SegmentTask]NewSegment) (*commit.Outcome, error) {
		transaction := txn.NewPlan(c.Head.Version(), c.Step(made))
		transaction.Uuid = id.String()
		return options.Apply(ctx, c.Head, commit.Plan{Transaction: transaction})
	}
	if options.Unwritten = options.DryRun; options.DryRun {
		return land(nil)
	}
	return c.RunAndLand(ctx, id, r, land)
}
