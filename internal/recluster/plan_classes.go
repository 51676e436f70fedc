package recluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/reindex"
)

// classify says which fragments may move together. It keeps pinned rows apart from later ones, as it does
// indexed rows from others, since an index that is being built on the pinned version has only those.
func (p *planner) classify(ctx context.Context, fragments []pick.Fragment) error {
	// A sort by an index has needed the gaps already.
	if p.ByIndex == "" {
		if err := p.findGaps(ctx); err != nil {
			return err
		}
	}
	pinned, err := pin.Descendants(ctx, p.Snapshot)
	if err != nil {
		return err
	}
	future := p.indexes.Coverage
	future.Segments, err = p.segmentsOnceMerged(ctx)
	if err != nil {
		return err
	}
	for i, held := range pinned {
		name := fmt.Sprint(pin.KeyPrefix, i)
		segment := coverage.Segment{UUID: name, Index: name, Stored: roaring.And(held, p.Live)}
		future.Segments = append(future.Segments, segment)
	}
	classes := make(map[uint32]int, len(fragments))
	for class, ids := range future.Groups(p.selected) {
		for _, id := range ids {
			classes[id] = class
		}
	}
	for i := range fragments {
		fragments[i].Class = classes[fragments[i].ID]
	}
	return nil
}

// segmentsOnceMerged has one segment for each index whose own can be merged, with the gaps that the job can close.
// Stock Lance adds one with each optimize_indices, and their rows would otherwise never come together.
func (p *planner) segmentsOnceMerged(ctx context.Context) ([]coverage.Segment, error) {
	segments := slices.Clone(p.indexes.Coverage.Segments)
	if p.Defer {
		return segments, nil
	}
	for i, covered := range p.indexes.Coverage.Derive() {
		if withGaps := p.withGaps(segments[i].UUID, covered); withGaps != covered {
			// What readers derive through the history takes the place of the bitmap.
			segments[i].Stored = withGaps
			segments[i].Untranslatable = ""
		}
	}
	indexes, err := reindex.SegmentedIndexes(ctx, p.Snapshot)
	if err != nil {
		return nil, err
	}
	for _, index := range indexes {
		if index.Merges && slices.Contains(p.Withdraw, index.Name) && index.HoldsRowIDs {
			continue // its files are left alone
		}
		if !index.Merges {
			p.unmerged = append(p.unmerged, index)
			continue
		}
		merged := coverage.Segment{UUID: index.Name, Index: index.Name, Stored: roaring.FastOr(index.Covered...)}
		for _, gap := range p.gaps {
			if gap.Name == index.Name {
				merged.Stored.Or(gap.Fragments)
			}
		}
		segments = slices.DeleteFunc(segments, func(s coverage.Segment) bool { return s.Index == index.Name })
		segments = append(segments, merged)
	}
	return segments, nil
}

// warnOfSegments tells why a sort leaves the table in several runs.
func (p *planner) warnOfSegments() {
	if !p.Sort {
		return
	}
	selected := roaring.BitmapOf(p.selected...)
	for _, index := range p.unmerged {
		isApart := func(covered *roaring.Bitmap) bool { return !covered.Intersects(selected) }
		if runs := len(slices.DeleteFunc(index.Covered, isApart)); runs > 1 {
			p.Warn(fmt.Sprintf("the rows of %d segments of index %q are sorted apart, since remap cannot merge those: "+
				"the depth is up to %[1]d, so a lookup by the key reads that many fragments in place of one. "+
				"In pylance, %[3]s makes them one%[4]s", runs, index.Name, index.Mending(), p.provisoOf(index.Name)))
		}
	}
	p.warnOfGaps(selected)
}

// warnOfGaps names the indexes that cover only some of the selected fragments, and that the job does not extend.
func (p *planner) warnOfGaps(selected *roaring.Bitmap) {
	covered := txn.CoveredByIndex(p.indexes.Coverage, p.indexes.Coverage.Derive())
	for _, name := range slices.Sorted(maps.Keys(covered)) {
		isExtended := slices.ContainsFunc(p.gaps, func(gap reindex.Gap) bool { return gap.Name == name })
		// The rows that the index of the order lacks do not move, which has a warning of its own.
		if isExtended || name == p.ByIndex || covered[name] == nil || !covered[name].Intersects(selected) {
			continue
		}
		if lacking := roaring.AndNot(selected, covered[name]); !lacking.IsEmpty() {
			p.Warn(fmt.Sprintf("the rows that index %q lacks are sorted apart from the others, since this job does "+
				"not extend it: a lookup by the key reads a fragment of each. After %s in pylance, "+
				"the next sort brings them together%s", name, p.mendingOf(name), p.provisoOf(name)))
		}
	}
}

// provisoOf returns the end of a sentence that advises merging all segments of an index.
func (p *planner) provisoOf(name string) string {
	for _, entry := range p.Indices {
		if entry.Name == name && p.HasNarrowKeys(entry) {
			return ", unless the values outnumber the keys of their dictionary"
		}
	}
	return ""
}

// mendingOf returns the pylance calls after which a sort can mix all rows of an index.
func (p *planner) mendingOf(name string) string {
	covering := reindex.CoveringCall(p.Snapshot, name)
	for _, index := range p.unmerged {
		if index.Name == name && index.Mending() != covering {
			return covering + " and then " + index.Mending()
		}
	}
	return covering
}
