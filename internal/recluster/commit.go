package recluster

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/view"
)

// An abort must never remove the files of a commit that is about to land. So each
// first leaves its own marker and then looks for the other's. A commit does that on
// each attempt. An abort that finds a commit's marker takes the next version itself,
// which any attempt that missed its marker was aiming for.
const (
	committingFile = "committing"
	abortedFile    = "aborted"
)

func (j *Job) leave(ctx context.Context, marker string) error {
	if err := store.WriteAll(ctx, j.Table.Store, j.path(marker), store.Exclusive, nil); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

// Landed returns the version that has the job's commit, or 0.
func (j *Job) Landed(ctx context.Context) (uint64, error) {
	return commit.Landed(ctx, j.Table, j.ReadVersion, j.ID.String())
}

func (j *Job) latest(ctx context.Context) (*table.Snapshot, error) {
	return table.Open(ctx, j.Table.Store, j.Table.Root, 0)
}

// Summary is what a job's tasks wrote.
type Summary struct {
	Bytes        int64
	CheckSeconds float64
	handoffs     []view.Handoff
	// crowded counts, by column, the destinations whose dictionaries use more than half of their keys.
	crowded map[string]int
}

// Commit checks the results of all tasks, does any index task that is missing or that
// another writer has outdated, and commits. It then removes the job's folder.
func (j *Job) Commit(ctx context.Context, options commit.Options, r Resources) (outcome *commit.Outcome, summary Summary, err error) {
	version, err := j.Landed(ctx)
	switch {
	case version != 0 || err != nil:
		outcome = &commit.Outcome{Status: commit.AlreadyCommitted, Version: version}
	case j.OnlyIndexes():
		outcome, err = j.commitIndexes(ctx, options, r)
	default:
		outcome, summary, err = j.commit(ctx, options, r)
	}
	if err == nil && !options.DryRun {
		j.end(ctx, options)
	}
	return outcome, summary, err
}

func (j *Job) commit(ctx context.Context, options commit.Options, r Resources) (outcome *commit.Outcome, summary Summary, err error) {
	w, err := j.newWorker(ctx, r)
	if err != nil {
		return nil, summary, err
	}
	defer w.close()
	planned, summary, err := w.assemble(ctx, options)
	if errors.Is(err, errs.ErrInvalid) {
		// A task may be missing because it met a conflict, which doing it again would not help.
		if conflict := j.conflict(ctx, w.read, j.Opened, options); errors.Is(conflict, errs.ErrConflict) {
			return nil, summary, conflict
		}
	}
	if err != nil {
		return nil, summary, err
	}
	if !options.DryRun {
		if err := j.checkOpen(ctx); err != nil {
			return nil, summary, err
		}
		if err := j.leave(ctx, committingFile); err != nil {
			return nil, summary, err
		}
	}
	for _, name := range slices.Sorted(maps.Keys(summary.crowded)) {
		if summary.crowded[name] > 1 {
			options.Warn(fmt.Sprintf("column %q is a dictionary that uses more than half of its keys in %d new fragments. "+
				"Stock Lance scans them, but a filter or a take that joins rows of several can fail with \"Dictionary key "+
				"bigger than the key type\"; wider keys avoid that", name, summary.crowded[name]))
		}
	}
	shipper := &view.Shipper{Resources: view.Resources{Threads: w.Threads, Memory: w.Memory, Warn: options.Warn, Progress: r.Viewing}, Handoffs: summary.handoffs}
	defer shipper.Close()
	options.Finish = shipper.Finish
	options.Withdraw, planned.Confirm = slices.Concat(options.Withdraw, j.Spec.Withdraw), func() error { return j.checkOpen(ctx) }
	outcome, err = w.land(ctx, planned, options, r)
	return outcome, summary, err
}

// land makes the commits that come before the rewrite, unless that is sure to fail, and then the rewrite's own.
func (w *worker) land(
	ctx context.Context, planned *rewrite.Rewrite, options commit.Options, r Resources,
) (*commit.Outcome, error) {
	latest, err := w.latest(ctx)
	if err != nil {
		return nil, err
	}
	if options.DryRun {
		outcome, err := planned.Commit(ctx, latest, options, r.Resources)
		if err == nil && outcome.Status == commit.DryRun && w.optsIn(latest) {
			outcome.Version++
		}
		return outcome, err
	}
	if err := w.conflict(ctx, w.read, latest, options); err != nil {
		return w.explain(ctx, planned, latest, options, err)
	}
	if w.optsIn(latest) {
		if err := w.optIn(ctx, latest, options); err != nil {
			return nil, err
		}
	}
	if w.Spec.Defer {
		return planned.Commit(ctx, latest, options, r.Resources)
	}
	const mostIndexChanges = 5
	for tries := 1; ; tries++ {
		carry, made, err := w.carryIndexes(ctx, planned, latest, options, nil)
		if err != nil {
			return w.explain(ctx, planned, latest, options, err)
		}
		outcome, conflict := planned.Land(ctx, options, carry, made)
		if !errors.Is(conflict, errs.ErrConflict) || tries == mostIndexChanges {
			return outcome, conflict
		}
		// Only a change to the indexes is a conflict that more work resolves.
		latest, err = w.latest(ctx)
		if err != nil || sameIndexes(latest, carry.Head) {
			return nil, conflict
		}
	}
}

// explain takes a failure to carry the indexes. Planning found none, so a refusal is due to another writer.
func (w *worker) explain(ctx context.Context, planned *rewrite.Rewrite, latest *table.Snapshot, options commit.Options, failure error) (*commit.Outcome, error) {
	if errors.Is(failure, errs.ErrUnsupported) && !sameIndexes(w.read, latest) {
		failure = errs.Conflict("the indexes changed after version %d: %s", w.ReadVersion, failure.Error())
	}
	return planned.Explain(ctx, latest, options, failure)
}

func sameIndexes(a, b *table.Snapshot) bool {
	return proto.Equal(&pb.IndexSection{Indices: a.Indices}, &pb.IndexSection{Indices: b.Indices})
}

// assemble makes a rewrite of the results of the label and write tasks.
func (w *worker) assemble(ctx context.Context, options commit.Options) (*rewrite.Rewrite, Summary, error) {
	planned := &rewrite.Rewrite{Read: w.read, ID: w.ID.String(), Defer: w.Spec.Defer}
	summary := Summary{crowded: map[string]int{}}
	planned.Spills = w.Spec.spillsLineage(w.read)
	for g := range w.Groups {
		move, results, err := w.moveOf(ctx, g)
		if err != nil {
			return nil, summary, err
		}
		for _, r := range results {
			for _, file := range r.Files[:len(r.Fragments)] {
				summary.Bytes += file.Bytes
			}
			summary.CheckSeconds += r.CheckSeconds
			summary.handoffs = append(summary.handoffs, r.Views...)
			for _, name := range r.Crowded {
				summary.crowded[name]++
			}
		}
		if w.read.StableRowIDs() {
			if err := w.giveLineage(ctx, g, move, options.DryRun); err != nil {
				return nil, summary, err
			}
		}
		planned.Moves = append(planned.Moves, move)
	}
	return planned, summary, nil
}

// carryIndexes plans on the latest version, and writes the segments that no earlier
// task has: all, or those of some indexes.
func (w *worker) carryIndexes(ctx context.Context, planned *rewrite.Rewrite, latest *table.Snapshot, options commit.Options, only []string) (*reindex.Carry, map[*reindex.SegmentTask]reindex.NewSegment, error) {
	planned.Reserved, planned.FirstID = nil, 0
	carry, err := planned.PlanCarry(ctx, latest, options.Withdraw)
	if err != nil || len(carry.Tasks) == 0 {
		return carry, nil, err
	}
	if err := w.reserve(ctx, planned, latest, options); err != nil {
		return nil, nil, err
	}
	if carry, err = planned.PlanCarry(ctx, nil, options.Withdraw); err != nil {
		return nil, nil, err
	}
	made, err := w.writeSegments(ctx, carry, w.Resources, slices.DeleteFunc(slices.Clone(carry.Tasks), func(task *reindex.SegmentTask) bool {
		return only != nil && !slices.Contains(only, task.Index())
	}))
	return carry, made, err
}

// reserve sets aside the destinations' ids, once for the whole job.
func (w *worker) reserve(ctx context.Context, planned *rewrite.Rewrite, latest *table.Snapshot, options commit.Options) error {
	const name = "reservation"
	r, err := w.resultOf(ctx, name)
	if r == nil && err == nil {
		if planned.FirstID, planned.Reserved, err = options.Reserve(ctx, latest, planned.Destinations()); err == nil {
			r, err = w.finish(ctx, name, &result{FirstID: planned.FirstID})
		}
	}
	if err == nil && (planned.Reserved == nil || r.FirstID != planned.FirstID) { // another task made the one that counts
		planned.FirstID = r.FirstID
		planned.Reserved, err = w.latest(ctx)
	}
	return err
}
