package rewrite

import (
	"context"
	"maps"
	"slices"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
)

// PlanEffects returns what the rewrite would do to each index of a version, and refuses what would cost one coverage.
func (r *Rewrite) PlanEffects(
	ctx context.Context, head *table.Snapshot, withdraw []string, split reindex.Split,
) ([]reindex.Effect, error) {
	indexes, err := head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	effects := map[string]*reindex.Effect{}
	for _, segment := range indexes.Segments {
		effects[segment.Index] = &reindex.Effect{Name: segment.Index, Type: segment.Type, Effect: reindex.Untouched}
	}
	proposal, err := r.Propose(indexes)
	if err != nil {
		return nil, err
	}
	for _, adjustment := range proposal.Adjustments {
		if effects[adjustment.Index].Effect = reindex.Deferred; head.StableRowIDs() {
			effects[adjustment.Index].Effect = reindex.Adjusted
		}
	}
	for _, finding := range proposal.Findings {
		if finding.Loses && !slices.Contains(withdraw, finding.Index) {
			advice := ""
			if r.Defer && finding.Kind == coverage.Untranslatable {
				advice = commit.EagerAdvice
			}
			return nil, errs.Unsupported("coverage would be lost: %s. %sTo accept scans of those rows, pass --withdraw %q",
				finding.Message, advice, finding.Index)
		} else if finding.Loses {
			effects[finding.Index].Effect, effects[finding.Index].Reason = reindex.Withdrawn, finding.Message
		} else if finding.Kind == coverage.SharedDestination {
			effects[finding.Index].Effect = reindex.Deferred
		}
	}
	carry := reindex.EmptyCarry(head)
	if !r.Defer {
		carry, err = r.PlanCarry(ctx, head, withdraw)
		if err != nil {
			return nil, err
		}
		for _, task := range carry.Tasks {
			effect := effects[task.Index()]
			if effect.Effect, effect.Bytes = reindex.Rewritten, effect.Bytes+task.Bytes(); task.Rebuilds() {
				effect.Effect = reindex.Rebuilt
			}
		}
		for _, withdrawal := range carry.Withdrawn {
			effects[withdrawal.Index].Effect, effects[withdrawal.Index].Reason = reindex.Withdrawn, withdrawal.Reason
		}
	}
	sorted := []reindex.Effect{}
	for _, name := range slices.Sorted(maps.Keys(effects)) {
		sorted = append(sorted, *effects[name])
	}
	return sorted, carry.Divide(ctx, sorted, split)
}
