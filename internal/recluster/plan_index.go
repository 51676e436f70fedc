package recluster

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
)

// readCentroids fills in byCentroids. It refuses an index whose partitions cannot be read.
func (p *planner) readCentroids(ctx context.Context) error {
	for i, served := range p.indexes.Coverage.Derive() {
		segment := p.indexes.Segments[i]
		if segment.Index != p.ByIndex || served == nil {
			continue
		}
		if !index.TypeOf(segment.Entry).Partitioned {
			return errs.Invalid("index %q is a %s, which has no partitions; cluster by its column with --by",
				p.ByIndex, segment.Type)
		}
		if p.byCentroids == nil {
			p.byCentroids = map[uint32]string{}
			p.centroidsOf = map[uint32]uint64{}
		}
		served = p.withGaps(segment.UUID, served)
		if served.IsEmpty() {
			continue
		}
		centroids, err := p.centroidsDigest(ctx, segment)
		if err != nil {
			return errs.At(err, "index %q", p.ByIndex)
		}
		// The order changes with the centroids, so that rows are sorted again once those have.
		order := digest([]any{p.sortedOrder, centroids})
		for id := range roaring.Values(served) {
			p.byCentroids[id] = order
			p.centroidsOf[id] = centroids
		}
	}
	if p.byCentroids == nil {
		return errs.Invalid("%s has no index %q; those with partitions are %q", p.Snapshot, p.ByIndex, p.partitioned())
	}
	isCovered := func(id uint32) bool { return p.byCentroids[id] != "" }
	if left := slices.DeleteFunc(slices.Sorted(slices.Values(p.selected)), isCovered); len(left) > 0 {
		p.Warn(fmt.Sprintf("fragments %s stay as they are, because index %q does not cover them, "+
			"and this job cannot extend it",
			coverage.FormatIDs(left), p.ByIndex))
	}
	return nil
}

// partitioned returns the names of the indexes that rows can be clustered by.
func (p *planner) partitioned() (names []string) {
	for _, segment := range p.indexes.Segments {
		if index.TypeOf(segment.Entry).Partitioned && !slices.Contains(names, segment.Index) {
			names = append(names, segment.Index)
		}
	}
	return names
}

func (p *planner) centroidsDigest(ctx context.Context, segment table.Segment) (uint64, error) {
	if centroids, known := p.Centroids[segment.UUID]; known {
		return centroids, nil
	}
	files, err := p.OpenSegment(ctx, segment.Entry, nil)
	if err != nil {
		return 0, err
	}
	if err := index.Check(ctx, files); err != nil {
		return 0, err
	}
	centroids, err := index.CentroidsDigest(ctx, files)
	if err != nil {
		return 0, err
	}
	if p.Centroids != nil {
		p.Centroids[segment.UUID] = centroids
	}
	return centroids, nil
}
