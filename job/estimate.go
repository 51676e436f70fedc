package job

import (
	"context"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/view"
)

// MemoryEstimate is what one process takes that does all of a job's tasks, with the threads and the budget of
// this one. It is meant as an upper bound, within about a factor of two, if the process limits its heap to the
// budget as the remap command does.
type MemoryEstimate struct {
	// PeakBytes is that of the stage that takes the most.
	PeakBytes int64         `json:"peak_bytes"`
	Threads   int           `json:"threads"`
	Stages    []StageMemory `json:"stages"`
}

// StageMemory is the estimate for one stage.
type StageMemory struct {
	// Stage is that of some tasks, or "commit".
	Stage     string `json:"stage"`
	PeakBytes int64  `json:"peak_bytes"`
	// Uses add up to PeakBytes. Their names, such as "pages", may change between releases.
	Uses map[string]int64 `json:"uses"`
}

// checkMemory warns of a recluster that cannot keep to the budget. It refuses one that is to run
// here and would fail. It returns no estimate for a small job that is about to run.
func (o CommitOptions) checkMemory(ctx context.Context, j *engine.Job, runsHere bool) (*MemoryEstimate, error) {
	plan, movesRows := j.Kind.(*recluster.Plan)
	if !movesRows || runsHere && !o.DryRun && o.isSmall(plan, len(j.Opened.Manifest.Fields)) {
		return nil, nil
	}
	read, err := j.OpenReadVersion(ctx)
	if err != nil {
		return nil, err
	}
	hasViews := !view.NewSet(ctx, j.Opened, read).Empty()
	estimate, err := plan.Estimate(ctx, read, o.jobResources(), hasViews)
	if err != nil {
		return nil, err
	}
	// The estimate may be that much too high.
	const margin = 2
	switch {
	case estimate.Shortage != nil && runsHere:
		return nil, estimate.Shortage
	case estimate.Shortage != nil:
		o.warn(fmt.Sprintf("the job's workers need more memory than this process has: %v", estimate.Shortage))
	case estimate.MostMetadata() > o.memory().HeapLimit():
		o.warn(fmt.Sprintf("the job cannot keep to --memory, and may take up to %d MiB, of which %d MiB is metadata "+
			"of its columns and fragments", estimate.Peak()>>20, estimate.MostMetadata()>>20))
	case estimate.Peak() > margin*(o.memory().HeapLimit()+mem.ProgramBytes):
		o.warn(fmt.Sprintf("the job cannot keep to --memory, and may take up to %d MiB", estimate.Peak()>>20))
	}

	return o.reportEstimate(&estimate), nil
}

// reportEstimate returns nil for nil.
func (r Runtime) reportEstimate(estimate *mem.Estimate) *MemoryEstimate {
	if estimate == nil {
		return nil
	}
	report := &MemoryEstimate{PeakBytes: estimate.Peak(), Threads: parallel.Threads(r.Threads)}
	for _, stage := range estimate.Stages {
		report.Stages = append(report.Stages, StageMemory{stage.Name, stage.Holding.Total(), stage.Holding})
	}
	return report
}

// estimateSegments is for a prepared plan whose only tasks write segments. Rehearsed is what preparing it
// returned, which may be nil.
func (o CommitOptions) estimateSegments(
	ctx context.Context, latest *table.Snapshot, plan *reindex.Plan, rehearsed *commit.Outcome,
) (*mem.Estimate, error) {
	demand, err := plan.Demand(ctx, o.resources("rewriting indexes"))
	if err != nil {
		return nil, err
	}
	process := engine.Process{Read: latest, Tasks: len(plan.Tasks), Memory: o.memory()}
	for _, effect := range plan.Indexes {
		process.StoredBytes += effect.Bytes
	}
	estimate := &mem.Estimate{Shortage: demand.Shortage}
	if len(demand.Holding) > 0 {
		estimate.Stages = append(estimate.Stages, process.Stage(string(engine.Index), demand.Holding))
	}
	var committing mem.Holding
	if rehearsed != nil && rehearsed.Draft != nil {
		committing = o.holdingOfNewFragments(rehearsed.Draft)
	}
	estimate.Stages = append(estimate.Stages, process.Stage("commit", committing))
	return estimate, nil
}

// holdingOfNewFragments is for giving the rows of another engine's fragments their ids.
func (o CommitOptions) holdingOfNewFragments(draft *commit.Draft) mem.Holding {
	added := roaring.AndNot(draft.After.Live, draft.Before.Live).ToArray()
	if len(added) == 0 || !draft.Before.StableRowIDs() {
		return nil
	}
	var rows int64
	for _, id := range added {
		rows += int64(draft.After.Fragment(id).PhysicalRows)
	}
	return mem.Holding{"stable row ids": rewrite.LineageBytes(rows, len(added), o.jobResources().ForWork(o.Table))}
}

// withFreshEstimate gives the dry run of an unfinished job the estimate of a new plan, which bounds what is left.
func (o CommitOptions) withFreshEstimate(
	ctx context.Context, latest *table.Snapshot, options commit.Options, plan *reindex.Plan, outcome *commit.Outcome,
) (*commit.Outcome, error) {
	if outcome.Status != commit.DryRun {
		return outcome, nil
	}
	options.Warn = func(string) {} // the job has given them
	if _, err := plan.Prepare(ctx, latest, options, reindex.Split{}); err != nil {
		return nil, err
	}
	estimate, err := o.estimateSegments(ctx, latest, plan, outcome)
	if err != nil {
		return nil, err
	}
	outcome.Estimate = estimate
	return outcome, nil
}

// estimateResumed refuses nothing, since the work that needs more memory may be done.
func (o CommitOptions) estimateResumed(ctx context.Context, j *engine.Job, runsHere bool) (*MemoryEstimate, error) {
	if runsHere && !o.DryRun {
		return nil, nil
	}
	// The versions that a committed job read may have been cleaned up.
	landed, err := j.Landed(ctx)
	if landed != 0 || err != nil {
		return nil, err
	}
	return o.checkMemory(ctx, j, false)
}

// isSmall reports whether a job fits the budget however well its files are compressed, or nearly so.
// An estimate would add a noticeable part to its time.
func (r Runtime) isSmall(plan *recluster.Plan, columns int) bool {
	const mostExpansion, mostRowBytes = 32, 64
	bytes := mostExpansion*plan.StoredBytes() + plan.MostColumnsBytes(columns)
	for _, g := range plan.Groups {
		bytes += mostRowBytes * g.Rows
	}
	return r.memory().Fits(bytes)
}
