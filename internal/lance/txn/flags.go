package txn

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// SetFlags works out a new manifest's feature flags from its content and from
// the head that it follows.
func SetFlags(manifest *pb.Manifest, indices []*pb.IndexMetadata, head *pb.Manifest, guard Guard) {
	applyGuard(manifest, indices, head, guard)
	both := (head.ReaderFeatureFlags | manifest.ReaderFeatureFlags) & (table.PairedFlags | table.FlagStableRowIDs)
	writer := head.WriterFeatureFlags & (table.FlagNoTransactionFiles | table.FlagUniqueFieldIDs)
	set := func(word *uint64, flag uint64, on bool) {
		if on {
			*word |= flag
		}
	}
	set(&both, table.FlagBasePaths, len(manifest.BasePaths) > 0)
	set(&writer, table.FlagConfig, len(manifest.Config) > 0)
	set(&writer, table.FlagUniqueFieldIDs, manifest.MaxAllocatedFieldId != nil)
	set(&writer, table.FlagObjectMetadata, manifest.MaxClusteringId > 0 || len(manifest.Clustering) > 0)
	for _, fragment := range manifest.Fragments {
		set(&both, table.FlagDeletionFiles, fragment.DeletionFile != nil)
		set(&both, table.FlagInlineDeletions, fragment.DeletionFile.GetInline() != nil)
		set(&both, table.FlagOverlays, len(fragment.Overlays) > 0)
		set(&both, table.FlagLineageColumns, lineageColumns(fragment) > 0)
		set(&writer, table.FlagObjectMetadata, fragment.ClusteringId != nil || len(fragment.Metadata) > 0)
	}
	for _, entry := range indices {
		set(&both, table.FlagCoveringFields, len(entry.CoveringFields) > 0)
		set(&both, table.FlagTaggedHistory, entry.Name == table.HistoryName && entry.GetIndexVersion() > 0)
		set(&writer, table.FlagObjectMetadata, entry.ClusteringId != nil || len(entry.Metadata) > 0)
	}
	if both&table.FlagStableRowIDs != 0 {
		// Lance 15 sets this flag whenever an index holds addresses. Lance 14 writes some such indexes
		// too, but not the flag, which would shut it out of its own table.
		wasSet := (head.WriterFeatureFlags|manifest.WriterFeatureFlags)&table.FlagAddressIndexes != 0
		set(&writer, table.FlagAddressIndexes, wasSet && slices.ContainsFunc(indices, holdsAddresses))
		set(&writer, table.FlagAddressIndexes, slices.ContainsFunc(indices, index.NeedsAddressFlag))
	}
	manifest.ReaderFeatureFlags = both
	manifest.WriterFeatureFlags = both | writer
}

// holdsAddresses reports whether a segment of a table with stable row ids may hold addresses.
func holdsAddresses(entry *pb.IndexMetadata) bool {
	return !table.IsSystemIndex(entry.Name) && !index.HoldsRowIDs(entry)
}
