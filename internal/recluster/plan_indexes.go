package recluster

import (
	"context"
	"maps"
	"slices"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/rewrite"
)

// planIndexes refuses now what the commit would refuse after all the work.
func (p *planner) planIndexes(ctx context.Context) error {
	r := &rewrite.Rewrite{Read: p.Snapshot, Defer: p.Defer}
	for _, g := range p.plan.Groups {
		move := &rewrite.Move{Destinations: slices.Repeat([]*pb.DataFragment{{PhysicalRows: 1}}, g.Destinations)}
		for _, id := range g.Sources {
			move.Sources = append(move.Sources, p.sources[id])
		}
		r.Moves = append(r.Moves, move)
	}
	effects := map[string]*IndexEffect{}
	for _, segment := range p.indexes.Segments {
		effects[segment.Index] = &IndexEffect{Name: segment.Index, Type: segment.Type, Effect: Untouched}
	}
	proposal, err := r.Propose(p.indexes)
	if err != nil {
		return err
	}
	for _, adjustment := range proposal.Adjustments {
		if effects[adjustment.Index].Effect = Deferred; p.StableRowIDs() {
			effects[adjustment.Index].Effect = Adjusted
		}
	}
	for _, finding := range proposal.Findings {
		if finding.Loses && !slices.Contains(p.Withdraw, finding.Index) {
			advice := ""
			if p.Defer && finding.Kind == coverage.Untranslatable {
				advice = commit.EagerAdvice
			}
			return errs.Unsupported("coverage would be lost: %s. %sTo accept scans of those rows, pass --withdraw %q",
				finding.Message, advice, finding.Index)
		} else if finding.Loses {
			effects[finding.Index].Effect, effects[finding.Index].Reason = Withdrawn, finding.Message
		} else if finding.Kind == coverage.SharedDestination {
			effects[finding.Index].Effect = Deferred
		}
	}
	if !p.Defer {
		carry, err := r.PlanCarry(ctx, p.Snapshot, p.Withdraw)
		if err != nil {
			return err
		}
		for _, task := range carry.Tasks {
			effect := effects[task.Index()]
			if effect.Effect, effect.Bytes = Rewritten, effect.Bytes+task.Bytes(); task.Rebuilds() {
				effect.Effect = Rebuilt
			}
		}
		for _, withdrawal := range carry.Withdrawn {
			effects[withdrawal.Index].Effect, effects[withdrawal.Index].Reason = Withdrawn, withdrawal.Reason
		}
	}
	for _, name := range slices.Sorted(maps.Keys(effects)) {
		p.plan.Indexes = append(p.plan.Indexes, *effects[name])
	}
	return nil
}
