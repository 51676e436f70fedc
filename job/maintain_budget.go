package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/maintain"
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

// indexWork does a step on indexes, or in a dry run plans it.
type indexWork func(CommitOptions, commit.Options) (*CommitReport, error)

// tryOut returns what a step would do.
func (m *maintenance) tryOut(work indexWork) (*CommitReport, error) {
	quiet := m.CommitOptions
	quiet.DryRun = true
	quiet.Warn = nil
	options := m.options
	options.DryRun = true
	options.Warn = quiet.warn
	return work(quiet, options)
}

// anyRunHasRoom takes the estimate of some work on segments. If no run has room, it notes that as an obstacle.
func (m *maintenance) anyRunHasRoom(what string, estimate int64) bool {
	bytes := m.judge.Notes.Growth.OfSegments(estimate)
	if bytes > m.now.Budget {
		m.obstacles = append(m.obstacles,
			fmt.Sprintf("%s writes about %s, which is above the budget", what, byteSize(bytes)))
	}
	return bytes <= m.now.Budget
}

// hasRoomForSegments wants a margin, unless the work gets a whole budget.
func (m *maintenance) hasRoomForSegments(estimate int64) bool {
	bytes := m.judge.Notes.Growth.OfSegments(estimate)
	withMargin := int64(float64(bytes) / maintain.IndexShare)
	return m.canAfford(bytes) && m.canAfford(min(withMargin, m.now.Budget))
}

// doIndexWork records a step that is expected to rewrite that many bytes, and reports whether the budget stopped it.
func (m *maintenance) doIndexWork(
	ctx context.Context, step MaintainStep, estimate int64, work indexWork,
) (stopped bool, _ error) {
	room := m.budgetLeft()
	done, err := work(m.CommitOptions, m.options)
	growth := &m.judge.Notes.Growth
	switch {
	case isStopped(err):
		growth.LearnOfStoppedSegments(estimate, room, m.now.Budget)
	case err != nil:
	case m.DryRun:
		err = m.quota.Take(estimate)
	default:
		growth.LearnOfSegments(estimate, room-m.budgetLeft(), m.now.Budget)
	}
	return isStopped(err), m.record(ctx, step, done, err)
}
