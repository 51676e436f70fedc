package recluster

import (
	"math"
	"sync"

	"github.com/rowremap/remap/internal/engine"
)

// Amount is some of a table.
type Amount struct{ Rows, Bytes int64 }

// progress adds up what the tasks of one run have done.
type progress struct {
	plan *Plan
	run  *engine.Run

	mu                sync.Mutex
	labelled, toLabel int64
	// copied and toCopy count rows. Those that are spilled are copied twice, and count half each time.
	copied, toCopy float64
	bytesToCopy    float64
}

func newProgress(plan *Plan, run *engine.Run) *progress {
	p := &progress{plan: plan, run: run}
	for _, task := range run.Pending {
		switch task.Op {
		case opLabel:
			p.toLabel += plan.Groups[task.Group].partRows(task.Part).count()
		case opScatter:
			g := plan.Groups[task.Group]
			p.expectCopy(g, g.Scatters)
		case opWrite:
			g := plan.Groups[task.Group]
			p.expectCopy(g, g.writeTasks())
		}
	}
	return p
}

// expectCopy adds one of a stage's tasks to the totals.
func (p *progress) expectCopy(g Group, tasks int) {
	part := g.passWeight() / float64(tasks)
	p.toCopy += part * float64(g.LiveRows)
	p.bytesToCopy += part * float64(g.Bytes)
}

func (g Group) passWeight() float64 {
	if g.Scatters > 0 {
		return 0.5
	}
	return 1
}

func (p *progress) labelledRows(rows int64) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.labelled += rows
	p.run.Progress("choosing labels")(p.labelled, p.toLabel)
}

// copiedRows takes rows of some of a group's columns.
func (p *progress) copiedRows(state *groupState, rows, columns int) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.copied += state.passWeight() * float64(rows*columns) / float64(len(state.columns))
	part := min(p.copied/max(p.toCopy, 1), 1)
	total := Amount{Rows: int64(math.Round(p.toCopy)), Bytes: int64(p.bytesToCopy)}
	done := Amount{Rows: int64(part * float64(total.Rows)), Bytes: int64(part * float64(total.Bytes))}
	p.plan.Hooks.Copying(done, total)
}
