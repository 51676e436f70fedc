package reindex

import (
	"context"
	"errors"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Change is what a job commits together with new segments.
type Change interface {
	// Destinations counts the new fragments, whose ids the segments will name.
	Destinations() int
	// UseIDs takes a version in which ids from first on are reserved for them, or nil for none.
	UseIDs(first uint32, reserved *table.Snapshot)
	// PlanCarry plans on the version of the reservation, or without one on head.
	PlanCarry(ctx context.Context, head *table.Snapshot, withdraw []string) (*Carry, error)
	// Land commits the change and the segments that were made for a carry.
	Land(
		ctx context.Context, options commit.Options, carry *Carry, made map[*SegmentTask]NewSegment,
	) (*commit.Outcome, error)
	// Explain takes a failure to carry the indexes, and returns a conflict or an earlier commit if that says more.
	Explain(ctx context.Context, latest *table.Snapshot, options commit.Options, failure error) (*commit.Outcome, error)
}

// Commit plans on the latest version, reserves fragment ids, writes the segments that no task has, and commits.
func Commit(ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot) (*commit.Outcome, error) {
	const mostIndexChanges = 5
	for tries := 1; ; tries++ {
		carry, err := planWithIDs(ctx, run, change, latest)
		if err != nil {
			return explain(ctx, run, change, latest, err)
		}
		made, err := writeSegments(ctx, run, carry, carry.Tasks)
		if err != nil {
			return explain(ctx, run, change, latest, err)
		}
		outcome, conflict := change.Land(ctx, run.Options, carry, made)
		if !errors.Is(conflict, errs.ErrConflict) || tries == mostIndexChanges || change.Destinations() == 0 {
			return outcome, conflict
		}
		// Only a change to the indexes is a conflict that more work resolves.
		latest, err = run.Latest(ctx)
		if err != nil || SameIndexes(latest, carry.Head) {
			return nil, conflict
		}
	}
}

// explain takes a failure to carry the indexes. Planning found none, so a refusal is due to another writer.
func explain(
	ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot, failure error,
) (*commit.Outcome, error) {
	if errors.Is(failure, errs.ErrUnsupported) && !SameIndexes(run.Read, latest) {
		failure = errs.Conflict("the indexes changed after version %d: %s", run.ReadVersion, failure.Error())
	}
	return change.Explain(ctx, latest, run.Options, failure)
}

// SameIndexes reports whether two versions have the same segments, with the same coverage.
func SameIndexes(a, b *table.Snapshot) bool {
	return proto.Equal(&pb.IndexSection{Indices: a.Indices}, &pb.IndexSection{Indices: b.Indices})
}

// planWithIDs reserves the destinations' ids only if a new segment will name them.
func planWithIDs(ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot) (*Carry, error) {
	change.UseIDs(0, nil)
	carry, err := change.PlanCarry(ctx, latest, run.Options.Withdraw)
	if err != nil || len(carry.Tasks) == 0 || change.Destinations() == 0 {
		return carry, err
	}
	first, reserved, err := reserve(ctx, run, latest, change.Destinations())
	if err != nil {
		return nil, err
	}
	change.UseIDs(first, reserved)
	return change.PlanCarry(ctx, nil, run.Options.Withdraw)
}

// ResourcesOf returns what a run may use to rewrite indexes.
func ResourcesOf(run *engine.Run) Resources {
	return Resources{Threads: run.Threads, Memory: run.Memory, Progress: run.Progress("rewriting indexes")}
}
