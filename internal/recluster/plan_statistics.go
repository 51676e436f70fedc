package recluster

import (
	"cmp"
	"context"
	"slices"

	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pick"
)

// gather returns what the picker needs to know of the selected fragments. It goes by the
// manifest, and reads files only for large rows and for what old writers left out.
func (p *planner) gather(ctx context.Context) ([]pick.Fragment, error) {
	if err := p.readOrder(ctx); err != nil {
		return nil, err
	}
	fragments := make([]pick.Fragment, len(p.selected))
	for i, id := range p.selected {
		fragments[i] = p.describe(p.Fragment(id))
	}
	err := parallel.Do(ctx, parallel.IOConcurrency, len(fragments), func(_, i int) error {
		return p.measure(ctx, &fragments[i])
	})
	if err != nil {
		return nil, err
	}
	return fragments, p.classify(ctx, fragments)
}

// readOrder finds the fragments, and what they are to be ordered by.
func (p *planner) readOrder(ctx context.Context) error {
	if err := p.readMetadata(ctx); err != nil {
		return err
	}
	p.plan.Order = p.orderDigest(p.Sort)
	p.sortedOrder = p.orderDigest(true)
	p.inSchema = map[int32]bool{}
	for _, field := range p.Manifest.Fields {
		p.inSchema[field.Id] = true
	}
	if p.ByIndex == "" {
		return nil
	}
	if err := p.findGaps(ctx); err != nil {
		return err
	}
	return p.readCentroids(ctx)
}

func (p *planner) readMetadata(ctx context.Context) error {
	return parallel.All(ctx,
		func() (err error) {
			p.keys, err = FindKeys(p.Snapshot, p.By)
			if err != nil || p.CurveFile == "" {
				return err
			}
			p.storedCurve, err = keystats.LoadCurve(ctx, p.Snapshot, p.keys, p.CurveFile)
			return err
		},
		func() (err error) {
			p.indexes, err = p.Indexes(ctx)
			return err
		},
		func() (err error) {
			p.bases, err = writableBases(ctx, p.Snapshot)
			return err
		},
		func() error { return p.countRows(ctx) },
	)
}

func (p *planner) countRows(ctx context.Context) (err error) {
	p.selected, err = Selection(ctx, p.Snapshot, p.Fragments)
	if err != nil {
		return err
	}
	counts, err := p.RowCounts(ctx, p.selected)
	if err != nil {
		return err
	}
	p.counts = make(map[uint32]table.RowCount, len(counts))
	for _, count := range counts {
		p.counts[count.ID] = count
	}
	return nil
}

// orderDigest names keys by their fields' ids, so that renaming a column changes nothing.
func (p *planner) orderDigest(sorted bool) string {
	order := []any{p.Curve, p.ByIndex, p.Labels, p.TargetRows}
	for _, key := range p.keys {
		order = append(order, key.Field.Field.Id)
	}
	// These come only where they apply, so that the names of files from earlier releases still match.
	if p.TargetBytes > 0 {
		order = append(order, "bytes", p.TargetBytes)
	}
	if p.CurveFile != "" {
		order = append(order, "curve", p.CurveFile)
	}
	if sorted {
		order = append(order, "sorted")
	}
	return digest(order)
}

// ownOrder returns that of the group that has a fragment.
func (p *planner) ownOrder(fragment uint32) string {
	if !p.Sort {
		return ""
	}
	return p.byCentroids[fragment]
}

func (p *planner) describe(fragment *pb.DataFragment) pick.Fragment {
	count := p.counts[uint32(fragment.Id)]
	f := pick.Fragment{
		ID:      count.ID,
		Rows:    int64(count.Rows),
		Deleted: int64(count.Deleted),
	}
	f.Uncovered = p.ByIndex != "" && p.byCentroids[f.ID] == ""
	// Sorted rows are clustered too.
	f.Cluster = clusterOf(fragment, cmp.Or(p.byCentroids[f.ID], p.sortedOrder), p.keys)
	f.FromSort = f.Cluster != ""
	if f.Cluster == "" && !p.Sort {
		f.Cluster = clusterOf(fragment, p.plan.Order, p.keys)
	}
	for _, file := range fragment.Files {
		if !table.IsLineageFile(file) {
			f.Files++
		}
	}
	if base := p.baseOf(fragment); base != nil {
		f.Base = int64(base.ID) + 1
	}
	if clusterOf(fragment, fullOrder, nil) != "" {
		// The column that filled it may have been dropped since.
		f.Full = !slices.ContainsFunc(fragment.Files[0].Fields, func(id int32) bool { return !p.inSchema[id] })
	}
	return f
}
