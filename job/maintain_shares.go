package job

import (
	"context"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/reindex"
)

// shareOutBudget returns the segments that a catch-up would write again, if anything needs to know. Each index gets a
// share of the budget by its size, unless more segments are merged when some indexes take the shares of the others.
func (m *maintenance) shareOutBudget(ctx context.Context, upkeep *reindex.Upkeep) (reindex.SegmentBytes, error) {
	bySize := reindex.SegmentBytes{}
	if m.now.Budget == 0 && !m.DryRun {
		return bySize, nil
	}
	effects, err := m.tryOut(ctx, reindex.NewCatchUp(m.now.Snapshot, m.indexSpec(), upkeep))
	if err != nil {
		return nil, err
	}
	for _, effect := range effects {
		maps.Copy(bySize, effect.Replaces)
	}
	// Segments that lag behind a deferred move are written whatever their index's share is.
	catchesUp := m.hasHistory() && len(bySize) > 0
	if m.now.Budget == 0 || catchesUp {
		return bySize, nil
	}

	takers, taken, err := m.chooseTakers(ctx, *upkeep)
	if err != nil {
		return nil, err
	}
	if len(taken) <= len(bySize) {
		return bySize, nil
	}
	upkeep.Takers = takers
	return taken, nil
}

// chooseTakers returns as many indexes as the budget has room for if none is held to a share, from the one that
// merges the most, and the segments that they replace.
func (m *maintenance) chooseTakers(
	ctx context.Context, upkeep reindex.Upkeep,
) (takers []string, replaced reindex.SegmentBytes, _ error) {
	upkeep.Takers = reindex.IndexNames(m.now.Snapshot)
	effects, err := m.tryOut(ctx, reindex.NewCatchUp(m.now.Snapshot, m.indexSpec(), &upkeep))
	if err != nil {
		return nil, nil, err
	}
	slices.SortStableFunc(effects, func(a, b reindex.Effect) int { return len(b.Replaces) - len(a.Replaces) })
	replaced = reindex.SegmentBytes{}
	room := upkeep.MostBytes
	for _, effect := range effects {
		if len(effect.Replaces) == 0 {
			break
		}
		bytes := m.judge.Notes.Growth.OfSegments(effect.Replaces)
		if bytes > room && len(takers) > 0 {
			continue
		}
		takers = append(takers, effect.Name)
		maps.Copy(replaced, effect.Replaces)
		room -= bytes
	}
	return takers, replaced, nil
}
