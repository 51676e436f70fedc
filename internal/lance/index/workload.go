package index

import (
	"context"

	"github.com/rowremap/remap/internal/mem"
)

// Workload is what a plan knows of a rewrite before any row has moved.
type Workload struct {
	// Parts is 0 or 1 for a rewrite that is not split.
	Parts int
	// KeptRows counts the physical rows of the fragments that the new segment covers.
	KeptRows int64
	// DroppedRows counts the deleted rows that the move purges from the fragments that the old ones cover.
	DroppedRows int64
}

// deadShare estimates the share of a segment's entries that the rewrite drops.
func (w Workload) deadShare(entries int64) float64 {
	// A segment that was built after the rows were deleted does not have them.
	if w.DroppedRows <= 0 || entries <= w.KeptRows {
		return 0
	}
	ofEntries := float64(entries-w.KeptRows) / float64(entries)
	// That is too much if a row has several entries.
	ofRows := float64(w.DroppedRows) / float64(w.DroppedRows+w.KeptRows)
	return min(ofEntries, ofRows)
}

// LeastMemory returns the least Job.Memory with which segments can be rewritten, or with which each of the parts
// can. It reads only metadata, and returns 0 for a type that streams in any memory. They must have passed Check.
func LeastMemory(ctx context.Context, work Workload, segments ...*Segment) (mem.Budget, error) {
	least := segments[0].Type.leastMemory
	if least == nil {
		return 0, nil
	}
	return least(ctx, segments, work)
}
