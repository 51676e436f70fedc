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
	if m.now.Budget == 0 && !m.DryRun {
		return reindex.SegmentBytes{}, nil
	}
	bySize, err := m.replacedUnder(ctx, *upkeep)
	if err != nil || m.now.Budget == 0 {
		return bySize, err
	}

	taking := *upkeep
	taking.Takers, err = m.chooseTakers(ctx, *upkeep)
	if err != nil || len(taking.Takers) == 0 {
		return bySize, err
	}
	// The other indexes may have segments that must be written whatever their share is.
	taken, err := m.replacedUnder(ctx, taking)
	if err != nil {
		return nil, err
	}
	fits := m.judge.Notes.Growth.OfSegments(taken) <= upkeep.MostBytes
	if len(taken) <= len(bySize) || !fits && len(bySize) > 0 {
		return bySize, nil
	}
	*upkeep = taking
	return taken, nil
}

func (m *maintenance) replacedUnder(ctx context.Context, upkeep reindex.Upkeep) (reindex.SegmentBytes, error) {
	effects, err := m.tryOut(ctx, reindex.NewCatchUp(m.now.Snapshot, m.indexSpec(), &upkeep))
	if err != nil {
		return nil, err
	}
	replaced := reindex.SegmentBytes{}
	for _, effect := range effects {
		maps.Copy(replaced, effect.Replaces)
	}
	return replaced, nil
}

// chooseTakers returns as many indexes as the budget has room for if none is held to a share, from the one that
// merges the most. It returns none if there is no other index whose share they could take.
func (m *maintenance) chooseTakers(ctx context.Context, upkeep reindex.Upkeep) ([]string, error) {
	upkeep.Takers = reindex.IndexNames(m.now.Snapshot)
	if len(upkeep.Takers) < 2 {
		return nil, nil
	}
	effects, err := m.tryOut(ctx, reindex.NewCatchUp(m.now.Snapshot, m.indexSpec(), &upkeep))
	if err != nil {
		return nil, err
	}
	slices.SortStableFunc(effects, func(a, b reindex.Effect) int { return len(b.Replaces) - len(a.Replaces) })
	var takers []string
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
		room -= bytes
	}
	return takers, nil
}
