package recluster

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
)

// An index job moves no rows. It has only index tasks, which bring files up to date after deferred
// rewrites. All of them work on the read version, and the commit checks for conflicts from there.

// OnlyIndexes reports whether the plan is that of an index job.
func (p *Plan) OnlyIndexes() bool {
	return p.Format >= 1 && p.ReadVersion > 0 && len(p.Groups) == 0 && p.Spec.TargetRows == 0
}

// PlanIndexes returns an unfinished index job with the same withdrawals, or else a new one, which it
// stores unless this is a dry run. It returns nil if there is nothing to do.
func PlanIndexes(ctx context.Context, latest *table.Snapshot, options commit.Options) (*Job, error) {
	spec := Spec{Withdraw: slices.Sorted(slices.Values(options.Withdraw))}
	if found, err := Find(ctx, latest, spec, options); found != nil || err != nil {
		return found, err
	}
	j := NewJob(&Plan{
		Format: PlanFormat, ID: uuid.New(), Created: time.Now().UTC(), ReadVersion: latest.Version(), Spec: spec, Groups: []Group{}, Indexes: []IndexEffect{},
	}, latest)
	carry, err := j.planCarry(ctx)
	if err != nil {
		return nil, err
	}
	trial := options
	trial.DryRun, trial.Warn = true, func(string) {}
	if outcome, err := j.land(ctx, carry, nil, trial); err != nil || outcome.Status == commit.NothingToDo {
		return nil, err
	}
	note := func(segment table.Segment, effect, reason string, bytes int64) {
		if last := len(j.Indexes) - 1; last >= 0 && j.Indexes[last].Name == segment.Index {
			j.Indexes[last].Bytes += bytes
		} else {
			j.Indexes = append(j.Indexes, IndexEffect{segment.Index, segment.Type, effect, bytes, reason})
		}
	}
	for _, task := range carry.Tasks {
		note(task.Inputs[0].Segment, map[bool]string{false: Rewritten, true: Rebuilt}[task.Rebuilds()], "", task.Bytes())
	}
	for _, withdrawal := range carry.Withdrawn {
		note(withdrawal.Segment, Withdrawn, withdrawal.Reason, 0)
	}
	for _, name := range slices.Sorted(maps.Keys(carry.Kept)) {
		reason := fmt.Sprintf("index %q goes on needing the history until it is rebuilt: %s", name, carry.Kept[name])
		at := slices.IndexFunc(latest.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == name })
		j.Indexes = append(j.Indexes, IndexEffect{name, table.IndexType(latest.Indices[at]), Deferred, 0, reason})
	}
	if options.DryRun {
		return j, nil
	}
	return j, j.Save(ctx)
}

func (j *Job) planCarry(ctx context.Context) (*reindex.Carry, error) {
	read, err := j.readVersion(ctx)
	if err != nil {
		return nil, err
	}
	return reindex.PlanCarry(ctx, reindex.CarryRequest{Head: read, Withdraw: j.Spec.Withdraw})
}

// WorkIndexes is Work for an index job.
func (j *Job) WorkIndexes(ctx context.Context, tasks []Task, options commit.Options, r Resources) (ran int, err error) {
	done, err := j.Done(ctx, tasks)
	var left []Task
	for i, task := range tasks {
		if !done[i] {
			left = append(left, task)
		}
	}
	if err != nil || options.DryRun || len(left) == 0 {
		return len(left), err
	}
	carry, err := j.planCarry(ctx)
	if err == nil {
		_, err = j.writeSegments(ctx, carry, r, slices.DeleteFunc(slices.Clone(carry.Tasks), func(segment *reindex.SegmentTask) bool {
			return !slices.ContainsFunc(left, func(task Task) bool { return j.Indexes[task.Group].Name == segment.Index() })
		}))
	}
	for i := 0; err == nil && i < len(left); i++ {
		_, err = j.finish(ctx, left[i].Name(), &result{})
	}
	return len(left), err
}

func (j *Job) commitIndexes(ctx context.Context, options commit.Options, r Resources) (outcome *commit.Outcome, err error) {
	var made map[*reindex.SegmentTask]reindex.NewSegment
	carry, err := j.planCarry(ctx)
	if err == nil && !options.DryRun {
		if err := j.checkOpen(ctx); err != nil {
			return nil, err
		}
		if err := j.leave(ctx, committingFile); err != nil {
			return nil, err
		}
		made, err = j.writeSegments(ctx, carry, r, carry.Tasks)
		options.Edits = append(slices.Clip(options.Edits), func(ctx context.Context, _ *table.Snapshot, _ map[string]*string) error { return j.checkOpen(ctx) })
	}
	if err == nil {
		outcome, err = j.land(ctx, carry, made, options)
	}
	for _, index := range j.Indexes {
		if err == nil && index.Reason != "" {
			options.Warn(index.Reason)
		}
	}
	return outcome, err
}

func (j *Job) land(ctx context.Context, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment, options commit.Options) (*commit.Outcome, error) {
	transaction := txn.NewPlan(j.ReadVersion, carry.Step(made))
	transaction.Uuid, options.Unwritten, options.Withdraw = j.ID.String(), options.DryRun, j.Spec.Withdraw
	return options.Apply(ctx, carry.Head, commit.Plan{Transaction: transaction})
}
