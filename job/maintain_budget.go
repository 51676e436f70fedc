package job

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// Steps are chosen by estimates, but it is the quota that keeps a run within its budget. It fails the write that
// would exceed it. That step is then given up, and the notes keep later runs from trying as much again.

// openBudget takes that of the policy as it is now.
func (m *maintenance) openBudget() { m.quota = store.NewQuota(m.now.Budget) }

// budgetLeft is 0 without a budget too.
func (m *maintenance) budgetLeft() int64 { return max(m.now.Budget-m.quota.Used(), 0) }

func (m *maintenance) canAfford(bytes int64) bool {
	return m.now.Budget == 0 || bytes <= m.budgetLeft()
}

func isStopped(err error) bool { return errors.Is(err, store.ErrQuota) }

// tryOut returns what a plan would do to the indexes.
func (m *maintenance) tryOut(ctx context.Context, plan *reindex.Plan) ([]reindex.Effect, error) {
	trial := m.options
	trial.DryRun = true
	trial.Warn = func(string) {}
	_, err := plan.Prepare(ctx, m.now.Snapshot, trial, reindex.Split{})
	return plan.Indexes, err
}

// anyRunHasRoom takes the segments that some work replaces. If no run has room, it notes that for the report.
func (m *maintenance) anyRunHasRoom(work string, replaced reindex.SegmentBytes) bool {
	bytes := m.judge.Notes.Growth.OfSegments(replaced)
	if m.now.Budget == 0 || bytes <= m.now.Budget {
		delete(m.unaffordable, work)
		return true
	}
	m.unaffordable[work] = bytes
	return false
}

func (m *maintenance) whyUnaffordable() (obstacles []string) {
	for _, work := range slices.Sorted(maps.Keys(m.unaffordable)) {
		obstacles = append(obstacles,
			fmt.Sprintf("%s writes at least %s, which is above the budget", work, byteSize(m.unaffordable[work])))
	}
	return obstacles
}

// hasRoomFor wants a margin, unless the work gets a whole budget.
func (m *maintenance) hasRoomFor(replaced reindex.SegmentBytes) bool {
	bytes := m.judge.Notes.Growth.OfSegments(replaced)
	withMargin := min(int64(float64(bytes)/maintain.IndexShare), m.now.Budget)
	return m.canAfford(max(bytes, withMargin))
}

// doIndexWork records a step that replaces some segments, and reports whether the budget stopped it.
func (m *maintenance) doIndexWork(
	ctx context.Context, step MaintainStep, replaced reindex.SegmentBytes, work func() (*CommitReport, error),
) (stopped bool, _ error) {
	growth := &m.judge.Notes.Growth
	before := m.quota.Used()
	done, err := work()
	if isStopped(err) {
		growth.LearnOfStoppedSegments(m.now.Snapshot, replaced, m.now.Budget-before)
	}
	if err != nil {
		step.BytesWritten = m.quota.Used() - before
		return isStopped(err), m.record(ctx, step, done, err)
	}
	if m.DryRun {
		err = m.quota.Take(growth.OfSegments(replaced))
	}
	return isStopped(err), m.record(ctx, step, done, err)
}
