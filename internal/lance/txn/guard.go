package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Guard says what a commit does about writers that would drop an inverted index.
type Guard int

// The choices.
const (
	// KeepGuard goes by what earlier commits asked for.
	KeepGuard Guard = iota
	// SetGuard shuts those writers out as soon as the table has such an index.
	SetGuard
	// ClearGuard withdraws a SetGuard that has not taken effect yet.
	ClearGuard
)

// applyGuard makes field ids non-reusable, which sets the one released flag that stops old writers
// and no reader. That cannot be undone, so until an index needs it the wish is only noted.
func applyGuard(manifest *pb.Manifest, indices []*pb.IndexMetadata, head *pb.Manifest, guard Guard) {
	_, noted := head.TableMetadata[table.GuardKey]
	wanted := guard == SetGuard || noted && guard != ClearGuard
	delete(manifest.TableMetadata, table.GuardKey)
	if !wanted || manifest.MaxAllocatedFieldId != nil {
		return
	}
	if !slices.ContainsFunc(indices, index.DroppedByOldWriters) {
		setKey(&manifest.TableMetadata, table.GuardKey, table.GuardIdle)
		return
	}
	highest := highestFieldID(manifest)
	manifest.MaxAllocatedFieldId = &highest
	keepFieldCounter(manifest, highest)
}
