package rewrite

import (
	"slices"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
)

// Proposed describes a rewrite of sources whose deletions are known.
func Proposed(sources []table.RowCount, destinations []coverage.Ref) coverage.Rewrite {
	proposed := coverage.Rewrite{Destinations: destinations}
	for _, source := range sources {
		proposed.Sources = append(proposed.Sources, source.ID)
		proposed.DropsRows = proposed.DropsRows || source.Deleted > 0
	}
	return proposed
}

// LocalRefs returns the tokens 0 to n-1, which are the labels.
func LocalRefs(n int) []coverage.Ref {
	refs := make([]coverage.Ref, n)
	for label := range refs {
		refs[label] = coverage.Ref{ID: uint32(label), Local: true}
	}
	return refs
}

// CoverageStep returns adjustments as AdjustIndexCoverage actions.
func CoverageStep(indexes *table.Indexes, adjustments []coverage.Adjustment) *pb.UserStep {
	step := &pb.UserStep{Description: "adjust index coverage"}
	for _, adjustment := range adjustments {
		at := slices.IndexFunc(indexes.Segments, func(s table.Segment) bool { return s.UUID == adjustment.UUID })
		action := txn.EmptyAdjustment(indexes.Segments[at].Entry)
		for _, ref := range adjustment.Add {
			action.AddFragments = append(action.AddFragments, reindex.WireRef(ref))
		}
		for _, id := range adjustment.Remove {
			action.RemoveFragments = append(action.RemoveFragments, uint64(id))
		}
		step.Actions = append(step.Actions, txn.Wrap(action))
	}
	return step
}
