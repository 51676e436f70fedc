package recluster

import (
	"context"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/rewrite"
)

// lineageShape describes the ids and versions of a group's live rows.
type lineageShape struct {
	rows int64
	// strands is how many stretches of the destinations each have their rows in source order.
	strands int64
	// keptIDBytes is what the ids take in the sources' order, and scatteredIDBytes when each row goes
	// to a strand at random.
	keptIDBytes, scatteredIDBytes int64
	// versionRuns has those of the created and of the updated versions.
	versionRuns [2]int64
	// mostVersionRuns bounds those in any order, since only rows of another version part those of the commonest.
	mostVersionRuns [2]int64
}

// bytes estimates the destinations' lineage, if that many rows go elsewhere than the row before them.
func (s lineageShape) bytes(cuts int64) int64 {
	size := min(s.keptIDBytes+cuts*rowids.IDRunBytes, max(s.scatteredIDBytes, s.keptIDBytes))
	for i, runs := range s.versionRuns {
		size += min(runs+cuts, runs*s.strands, s.mostVersionRuns[i], s.rows) * rowids.VersionRunBytes
	}
	return size
}

// GrowthError is the bytes by which a job that was refused would have grown the manifest.
type GrowthError int64

func (e GrowthError) Error() string {
	return fmt.Sprintf("about %d MiB of ids and versions to every later manifest, above the limit of %d MiB",
		(int64(e)+1<<20-1)>>20, rewrite.MostManifestGrowth>>20)
}

// SpillAdvice names the way out of a [GrowthError] that always works.
const SpillAdvice = "Pass --spill-row-ids to keep them in data files, which shuts out Lance before 14"

// planLineage refuses a job whose row ids and versions would bloat the manifest.
func (p *planner) planLineage(ctx context.Context) error {
	if !p.StableRowIDs() {
		return nil
	}
	if p.spillsLineage(p.Snapshot) {
		if !p.SpillsLineage() {
			p.Warn(fmt.Sprintf("--spill-row-ids sets %s=true in the table's config; "+
				"Lance before 14 cannot open a version that has row ids in data files", table.SpillLineageKey))
		}
		_, err := p.InlineLineageLimit()
		return err
	}
	limit := p.mostGrowth()
	growth, err := p.manifestGrowth(ctx, limit)
	if err != nil {
		return err
	}
	if growth > limit {
		return errs.Unsupported("%s has stable row ids, and moving its rows would add %w. %s. "+
			"Fewer destinations (a higher --target-rows) or fewer rows (--fragments) add less",
			p.Snapshot, GrowthError(growth), SpillAdvice)
	}
	return nil
}

// mostGrowth has the sorts of a maintained table share the limit, which would never stop any one of them.
func (p *planner) mostGrowth() int64 {
	if !p.Maintains || !p.Sort {
		return rewrite.MostManifestGrowth
	}
	const forIDsInRuns = 16 << 10
	return max(rewrite.MostManifestGrowth-rewrite.InlineLineageBytes(p.Manifest.Fragments...), forIDsInRuns)
}

// manifestGrowth estimates the bytes that the job adds to the manifest if all lineage stays there.
// It reads no more than it needs to tell whether that is above a limit.
func (p *planner) manifestGrowth(ctx context.Context, limit int64) (growth int64, err error) {
	const mostRowBytes = 8 + 2*rowids.VersionRunBytes
	var rows, now int64
	for _, g := range p.plan.Groups {
		rows += g.LiveRows
		for _, id := range g.Sources {
			if !p.keptOrderInsteadOfSort(id) {
				now += rewrite.InlineLineageBytes(p.Fragment(id))
			}
		}
	}
	growth = rows*mostRowBytes - now
	if growth <= limit {
		return growth, nil
	}
	growth = -now
	shapes := make([]lineageShape, len(p.plan.Groups))
	for i, g := range p.plan.Groups {
		shapes[i], err = p.lineageShapeOf(ctx, g, p.mostStrands(g))
		if err != nil {
			return 0, err
		}
		growth += shapes[i].bytes(p.mostCuts(g))
	}
	if growth <= limit || len(p.keys) == 0 {
		return growth, nil
	}
	// A key that follows the rows' order, as a time often does, leaves the ids in runs.
	growth = -now
	for i, g := range p.plan.Groups {
		bytes, err := p.sampleLineage(ctx, g, shapes[i])
		if err != nil {
			return 0, err
		}
		growth += bytes
	}
	return growth, nil
}

// WithoutSort is for a request that has met a [GrowthError]. Ids that stay in order within each destination take
// far less room, and the ranges of keys still come apart.
func (r Request) WithoutSort() Request {
	r.Sort = false
	r.InsteadOfSort = true
	return r
}

// keptOrderInsteadOfSort reports whether an earlier run of this sort may have left a fragment unsorted. What that
// has added to the manifest counts as the sort's, or the next run would go past the limit in a second step.
func (p *planner) keptOrderInsteadOfSort(id uint32) bool {
	return p.Sort && clusterOf(p.Fragment(id), p.orderDigest(false), p.keys) != ""
}

// sampleLineage estimates the bytes of a group's lineage from some of its keys.
func (p *planner) sampleLineage(ctx context.Context, g Group, shape lineageShape) (int64, error) {
	if p.Sort {
		return p.sampleSortedLineage(ctx, g)
	}
	cuts, err := p.sampleCuts(ctx, g)
	if err != nil {
		return 0, err
	}
	return shape.bytes(cuts), nil
}

func (p *planner) mostStrands(g Group) int64 {
	if p.Sort {
		return g.LiveRows
	}
	return int64(g.Destinations)
}

func (p *planner) mostCuts(g Group) int64 {
	if p.isCompaction() || g.Destinations == 1 && !p.Sort {
		return int64(g.Destinations - 1)
	}
	return g.LiveRows
}

func (p *planner) lineageShapeOf(ctx context.Context, g Group, strands int64) (lineageShape, error) {
	shape := lineageShape{rows: g.LiveRows, strands: strands}
	var last [2]uint64
	var commonest [2]int64
	rowsByVersion := [2]map[uint64]int64{{}, {}}
	for _, id := range g.Sources {
		deleted, err := p.Deletions(ctx, p.Fragment(id))
		if err != nil {
			return shape, err
		}
		ids, err := p.liveLineage(ctx, id, deleted, rowids.RowID)
		if err != nil {
			return shape, err
		}
		encoded, err := rowids.EncodeIDs(ids)
		if err != nil {
			return shape, err
		}
		shape.keptIDBytes += int64(len(encoded))
		shape.scatteredIDBytes += p.scatteredIDBytes(ids, strands)
		for i, kind := range []rowids.Kind{rowids.CreatedAt, rowids.UpdatedAt} {
			versions, err := p.liveLineage(ctx, id, deleted, kind)
			if err != nil {
				return shape, err
			}
			for _, run := range versions {
				if run.First != last[i] {
					shape.versionRuns[i]++
				}
				last[i] = run.First
				rowsByVersion[i][run.First] += int64(run.Rows)
				commonest[i] = max(commonest[i], rowsByVersion[i][run.First])
			}
		}
	}
	for i, rows := range commonest {
		shape.mostVersionRuns[i] = 2*(g.LiveRows-rows) + int64(g.Destinations)
	}
	return shape, nil
}

// scatteredIDBytes is for arrays, or where ids rise, for a bitmap of their span in each strand.
func (p *planner) scatteredIDBytes(ids rowids.Sequence, strands int64) int64 {
	if len(ids) == 0 {
		return 0
	}
	arrays := ids.Len() * rowids.OffsetBytes(p.Manifest.NextRowId)
	var end uint64
	for _, run := range ids {
		if run.First < end {
			return int64(arrays)
		}
		end = run.First + uint64(run.Rows)
	}
	bitmap := min((end-ids[0].First)/8, arrays)
	return int64(min(arrays, bitmap*uint64(strands)))
}

func (p *planner) liveLineage(
	ctx context.Context, id uint32, deletions *roaring.Bitmap, kind rowids.Kind,
) (rowids.Sequence, error) {
	all, err := p.Lineage(ctx, p.Fragment(id), kind)
	if err != nil || deletions.IsEmpty() {
		return all, err
	}
	var live rowids.Sequence
	deleted := deletions.Iterator()
	for offset, value := range all.All() {
		if deleted.HasNext() && deleted.PeekNext() == offset {
			deleted.Next()
			continue
		}
		live = live.Append(rowids.Run{First: value, Rows: 1, Step: kind.Step()})
	}
	return live, nil
}

// sampleCuts labels stretches of rows from all over a group, to estimate how many rows go
// elsewhere than the row before them.
func (p *planner) sampleCuts(ctx context.Context, g Group) (int64, error) {
	if g.Destinations == 1 {
		return 0, nil
	}
	sample, err := p.sampleStretches(ctx, g)
	if err != nil {
		return 0, err
	}
	keys := sample.Keys
	positions := sample.Positions
	var curve *keyrange.Curve
	if p.Curve != "" {
		curve, sample = p.curveFor(sample)
	}
	ranges := keyrange.NewRanges(sample, g.Destinations)
	labels := make([]uint16, len(positions))
	cuts := 0
	var scratch []uint64
	for first := 0; first < len(positions); {
		end := first + 1
		for end < len(positions) && positions[end] == positions[end-1]+1 {
			end++
		}
		stretch := make(keyrange.Keys, len(keys))
		for i, column := range keys {
			stretch[i] = column.Slice(first, end)
		}
		if curve != nil {
			stretch = curve.Keys(stretch, &scratch)
		}
		ranges.Label(labels[first:], stretch, positions[first], &scratch)
		for row := first + 1; row < end; row++ {
			if labels[row] != labels[row-1] {
				cuts++
			}
		}
		first = end
	}
	// Even rows that are in order are cut between destinations, however few are sampled.
	least := g.Destinations - 1
	return int64(least) + int64(max(cuts-least, 0))*g.LiveRows/int64(max(len(positions), 1)), nil
}

func (p *planner) sampleStretches(ctx context.Context, g Group) (*keyrange.Sample, error) {
	const stretches, stretchRows, batchBytes = 64, 1024, 256 << 10
	var columns, types []*array.Type
	for _, key := range p.keys {
		types = append(types, key.Field)
		columns = append(columns, key.Column)
	}
	var spans []table.Span
	var starts []int64 // of each span's source, among the rows of the group
	var start, next int64
	for _, id := range g.Sources {
		end := start + int64(p.counts[id].Rows)
		for ; next < end; next += max(g.Rows/stretches, stretchRows) {
			span := table.Span{Fragment: p.Fragment(id), First: next - start, Columns: columns}
			span.End = min(next+stretchRows, end) - start
			spans = append(spans, span)
			starts = append(starts, start)
		}
		start = end
	}
	sample := keyrange.NewSample(types)
	keys := make(keyrange.Keys, len(p.keys))
	scans := p.NewScans(ctx, p.Memory, batchBytes, len(spans), func(i int) table.Span { return spans[i] })
	err := scans.Each(ctx, 1, func(_, i int, scan table.Scan) error {
		return scan.Each(ctx, func() error {
			for k, key := range p.keys {
				keys[k] = key.Values(scan.Batch[k])
			}
			for row := range scan.Rows {
				sample.Add(keys, row, uint64(starts[i]+scan.First+int64(row)))
			}
			return nil
		})
	})
	return sample, err
}
