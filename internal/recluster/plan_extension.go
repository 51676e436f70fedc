package recluster

import (
	"context"
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
)

// findGaps fills in gaps. An index that is damaged, may be withdrawn or needs more memory keeps the coverage
// that it has. A value that an index refuses, or damage beyond its metadata, shows only when the job runs.
func (p *planner) findGaps(ctx context.Context) error {
	if p.Defer {
		return nil
	}
	gaps, err := reindex.Gaps(ctx, p.Snapshot, roaring.BitmapOf(p.selected...))
	if err != nil {
		return err
	}
	p.gaps = slices.DeleteFunc(gaps, func(gap reindex.Gap) bool {
		isLeftOut := slices.Contains(p.Withdraw, gap.Name) || slices.Contains(p.Unextended, gap.Name)
		return isLeftOut || gap.Obstacle != nil || !gap.Fits(p.Memory)
	})
	return nil
}

// withGaps returns the fragments of a segment, and those that the job would build one like it for.
func (p *planner) withGaps(segment string, covered *roaring.Bitmap) *roaring.Bitmap {
	for _, gap := range p.gaps {
		if gap.Model == segment {
			return roaring.Or(covered, gap.Fragments)
		}
	}
	return covered
}

// chooseBuilds returns the choices that cover the sources of the plan's groups, and index the key.
func (p *planner) chooseBuilds(ctx context.Context) (reindex.Choices, error) {
	choices := reindex.Choices{ByIndex: map[string]reindex.Choice{}}
	if p.IndexKey {
		var err error
		choices, err = p.KeyIndexes(p.Snapshot)
		if err != nil {
			return choices, err
		}
	}
	choices.SegmentCost = p.SegmentCost
	if p.Maintains {
		choices.Upkeep = &reindex.Upkeep{}
	}
	sources := roaring.New()
	for _, g := range p.plan.Groups {
		sources.AddMany(g.Sources)
	}
	if len(p.gaps) == 0 {
		return choices, nil
	}
	hosts, err := p.hosts(ctx)
	if err != nil {
		return choices, err
	}
	sideBySide := max(min(len(hosts), parallel.Threads(p.Threads)), 1)
	buildMemory := p.Memory.For(mem.FedEntries).Split(sideBySide * len(p.gaps))
	hosting := reindex.Hosting{Tasks: hosts, Memory: p.Memory, BuildMemory: buildMemory}
	for _, gap := range p.gaps {
		// The labels go by the partitions of these segments, so no row moves before they are built.
		if gap.Name == p.ByIndex {
			choices.ByIndex[gap.Name] = gap.Choice(p.Snapshot, sources, p.TaskBytes)
		} else {
			choices.ByIndex[gap.Name] = gap.HostedChoice(p.Snapshot, sources, p.TaskBytes, hosting)
		}
	}
	return choices, nil
}

// hosts shares out the rows of all sources among the tasks that scan their columns.
func (p *planner) hosts(ctx context.Context) ([]reindex.TaskRows, error) {
	var hosts []reindex.TaskRows
	for position, g := range p.plan.Groups {
		sources, err := p.RowCounts(ctx, g.Sources)
		if err != nil {
			return nil, err
		}
		state := &groupState{Group: g, starts: startsOf(sources)}
		stage, tasks, rowsOf := engine.Write, g.writeTasks(), g.sourceRowsOf
		if g.Scatters > 0 {
			stage, tasks, rowsOf = engine.Scatter, g.Scatters, g.scatteredRows
		}
		for part := range tasks {
			host := reindex.TaskRows{Task: partName(stage, position, part)}
			for _, rows := range state.pieces(rowsOf(part), math.MaxUint32) {
				fragment := p.Fragment(g.Sources[rows.source])
				host.Rows = append(host.Rows, reindex.Stretch{Fragment: fragment, First: rows.first, End: rows.end})
			}
			hosts = append(hosts, host)
		}
	}
	return hosts, nil
}

// sourceRowsOf returns about those that a write task of a compaction scans. That of any other job scans about all.
func (g Group) sourceRowsOf(part int) span {
	perDestination := max(g.DestinationRows, g.rowsPerDestination())
	bound := func(label int) int64 {
		live := int64(label) * perDestination
		if live >= g.LiveRows && label > 0 {
			return g.Rows
		}
		return int64(float64(live) * float64(g.Rows) / float64(max(g.LiveRows, 1)))
	}
	labels := g.labelsOf(part)
	return span{bound(labels.first), bound(labels.end)}
}

// KeyIndexes returns the choices that give a zone map to each column of a key that has no index to prune by.
func (r Request) KeyIndexes(s *table.Snapshot) (reindex.Choices, error) {
	by := r.By
	choices := reindex.Choices{ByIndex: map[string]reindex.Choice{}}
	keys, err := FindKeys(s, by)
	if err != nil {
		return choices, err
	}
	for i, key := range keys {
		if prunesBy(s, key) {
			continue
		}
		if key.Field.Key != nil {
			r.Warn(fmt.Sprintf("--index-key leaves out column %q: the zones of a dictionary have no bounds, "+
				"and Lance 13 and 14 would miss rows with LIKE", by[i]))
			continue
		}
		// The first name is the one that Lance would choose.
		name := by[i] + "_idx"
		for n := 2; reindex.HasIndex(s, name) || choices.ByIndex[name].Creates != nil; n++ {
			name = fmt.Sprint(by[i], "_idx_", n)
		}
		if _, err := index.NewZoneMap(key.Field); err != nil {
			return choices, errs.At(err, "--index-key on column %q", by[i])
		}
		choices.ByIndex[name] = reindex.Choice{Creates: reindex.NewCreation(s, key, r.TaskBytes)}
	}
	return choices, nil
}

// KeyIsIndexed reports whether Lance can prune by any column of a key. It is true of one that the table no longer has.
func KeyIsIndexed(s *table.Snapshot, by []string) bool {
	keys, err := FindKeys(s, by)
	if err != nil {
		return true
	}
	return slices.ContainsFunc(keys, func(key *table.FieldColumn) bool { return prunesBy(s, key) })
}

func prunesBy(s *table.Snapshot, key *table.FieldColumn) bool {
	for _, entry := range s.Indices {
		if len(entry.Fields) > 0 && entry.Fields[0] == key.Field.Field.Id && index.TypeOf(entry).FindsValues {
			return true
		}
	}
	return false
}
