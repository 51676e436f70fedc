package reindex

import (
	"context"
	"errors"
	"maps"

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
	// PlanCarry plans on the version of the reservation, or without one on head. A change
	// without destinations always plans on one version, and its commit checks for conflicts from there.
	PlanCarry(ctx context.Context, head *table.Snapshot, withdraw []string) (*Carry, error)
	// Land commits the change and the segments that were made for a carry.
	Land(
		ctx context.Context, options commit.Options, carry *Carry, made map[*SegmentTask]NewSegment,
	) (*commit.Outcome, error)
	// CheckCommits fails with a conflict that other writers' commits up to a version make certain. It may miss one.
	CheckCommits(ctx context.Context, latest *table.Snapshot) error
	// Explain takes a failure to carry the indexes, and returns a conflict or an earlier commit if that says more.
	Explain(ctx context.Context, latest *table.Snapshot, options commit.Options, failure error) (*commit.Outcome, error)
}

// NoMoves is for a [Change] that moves no rows to embed.
type NoMoves struct{}

// Destinations implements [Change].
func (NoMoves) Destinations() int { return 0 }

// UseIDs implements [Change].
func (NoMoves) UseIDs(uint32, *table.Snapshot) {}

// CheckCommits leaves conflicts to the commit, which looks for them before it writes any segment.
func (NoMoves) CheckCommits(context.Context, *table.Snapshot) error { return nil }

// Explain implements [Change].
func (NoMoves) Explain(_ context.Context, _ *table.Snapshot, _ commit.Options, failure error) (*commit.Outcome, error) {
	return nil, failure
}

// Commit plans on the latest version, reserves fragment ids, writes the segments that no task has, and commits.
// A dry run makes the same plan and the same checks.
func Commit(ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot) (*commit.Outcome, error) {
	if run.Options.DryRun {
		return planAndRehearse(ctx, run, change, latest)
	}
	const mostIndexChanges = 5
	for tries := 1; ; tries++ {
		carry, err := planWithIDs(ctx, run, change, latest)
		if err != nil {
			return explain(ctx, run, change, latest, err)
		}
		made, err := writeAll(ctx, run, carry)
		if err != nil {
			return explain(ctx, run, change, latest, err)
		}
		outcome, conflict := change.Land(ctx, run.Options, carry, made)
		if !errors.Is(conflict, errs.ErrConflict) || tries == mostIndexChanges || change.Destinations() == 0 {
			return outcome, conflict
		}
		// More work resolves only a change to the indexes, or to the other fragments of a new one.
		latest, err = run.Latest(ctx)
		if err != nil || SameIndexes(latest, carry.Head) && !carry.createsIndex() {
			return nil, conflict
		}
	}
}

// planAndRehearse is rehearse on the latest version.
func planAndRehearse(
	ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot,
) (*commit.Outcome, error) {
	carry, reserved, err := planWithStoredIDs(ctx, run, change, latest)
	if err != nil {
		return explain(ctx, run, change, latest, err)
	}
	outcome, err := rehearse(ctx, change, carry, run.Options, reserved)
	if outcome == nil || outcome.Status != commit.DryRun {
		return outcome, err
	}
	if err := carry.checkMemoryForRest(ctx, run); err != nil {
		return nil, err
	}
	return outcome, nil
}

// rehearse makes every check of a commit whose segments are not written.
// It returns neither result if the real commit is to follow.
func rehearse(
	ctx context.Context, change Change, carry *Carry, options commit.Options, reserved bool,
) (*commit.Outcome, error) {
	var warnings []string
	trial := options
	trial.DryRun = true
	trial.Unwritten = !carry.Deferred
	if !options.DryRun {
		trial.Warn = func(message string) { warnings = append(warnings, message) }
	}
	outcome, err := change.Land(ctx, trial, carry, nil)
	if err != nil {
		return nil, err
	}
	if outcome.Status == commit.DryRun && !options.DryRun {
		return nil, nil
	}
	for _, warning := range warnings {
		options.Warn(warning)
	}
	if outcome.Status == commit.DryRun && needsIDs(change, carry) && !reserved {
		outcome.Version++ // the reservation comes first
	}
	return outcome, nil
}

// needsIDs reports whether a new segment will name a destination.
func needsIDs(change Change, carry *Carry) bool {
	return len(carry.Tasks) > 0 && change.Destinations() > 0
}

func writeAll(ctx context.Context, run *engine.Run, carry *Carry) (map[*SegmentTask]NewSegment, error) {
	made, err := writeSegments(ctx, run, carry, carry.Tasks)
	if err != nil {
		return nil, err
	}
	adopted, err := writeAdopted(ctx, run, carry)
	if err != nil {
		return nil, err
	}
	maps.Copy(made, adopted)
	return made, nil
}

func writeAdopted(ctx context.Context, run *engine.Run, carry *Carry) (map[*SegmentTask]NewSegment, error) {
	if carry.Adopted == nil {
		return nil, nil
	}
	return writeSegments(ctx, run, carry.Adopted, carry.Adopted.Tasks)
}

// explain takes a failure to carry the indexes. Planning found none, so a refusal is due to another writer.
func explain(
	ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot, failure error,
) (*commit.Outcome, error) {
	plansOnLatest := change.Destinations() > 0
	if errors.Is(failure, errs.ErrUnsupported) && plansOnLatest && !SameIndexes(run.Read, latest) {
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
	if err != nil || !needsIDs(change, carry) {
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
	return Resources{
		Threads: run.Threads, Memory: run.Memory, Progress: run.Progress("rewriting indexes"), Quota: run.Quota,
	}
}
