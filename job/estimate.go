package job

import (
	"context"
	"fmt"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/recluster"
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
	if !movesRows || runsHere && !o.DryRun && o.isSmall(plan) {
		return nil, nil
	}
	read, err := readVersionOf(ctx, j)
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
	case estimate.Peak() > margin*(o.memory().HeapLimit()+mem.ProgramBytes):
		o.warn(fmt.Sprintf("the job cannot keep to --memory, and may take up to %d MiB", estimate.Peak()>>20))
	}

	report := &MemoryEstimate{PeakBytes: estimate.Peak(), Threads: parallel.Threads(o.Threads)}
	for _, stage := range estimate.Stages {
		report.Stages = append(report.Stages, StageMemory{stage.Name, stage.Holding.Total(), stage.Holding})
	}
	return report, nil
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

func readVersionOf(ctx context.Context, j *engine.Job) (*table.Snapshot, error) {
	if j.Opened.Version() == j.ReadVersion {
		return j.Opened, nil
	}
	return j.Table.At(ctx, j.ReadVersion)
}

// isSmall reports whether a job fits the budget however well its files are compressed, or nearly so.
// An estimate would add a noticeable part to its time.
func (r Runtime) isSmall(plan *recluster.Plan) bool {
	const mostExpansion, mostRowBytes = 32, 64
	bytes := mostExpansion * plan.StoredBytes()
	for _, g := range plan.Groups {
		bytes += mostRowBytes * g.Rows
	}
	return r.memory().Fits(bytes)
}
