package txn

import (
	"slices"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/table"
)

// Guard says what a commit does about the writer flag that protects inverted indexes.
type Guard int

// The choices.
const (
	// KeepGuard keeps the flag in step on a guarded table, and does nothing on another.
	KeepGuard Guard = iota
	SetGuard
	ClearGuard
)

// Writers before Lance 13 drop an inverted index of this version without a word.
const guardedInvertedVersion = 3

// SetFlags works out a new manifest's feature flags from its content and from
// the head that it follows.
func SetFlags(manifest *pb.Manifest, indices []*pb.IndexMetadata, head *pb.Manifest, guard Guard) {
	both := head.ReaderFeatureFlags & (table.PairedFlags | table.FlagStableRowIDs)
	both |= manifest.ReaderFeatureFlags & (table.PairedFlags | table.FlagStableRowIDs)
	writer := head.WriterFeatureFlags & (table.FlagNoTransactionFiles | table.FlagUniqueFieldIDs)
	set := func(word *uint64, flag uint64, on bool) {
		if on {
			*word |= flag
		}
	}
	set(&both, table.FlagBasePaths, len(manifest.BasePaths) > 0)
	set(&writer, table.FlagConfig, len(manifest.Config) > 0)
	set(&writer, table.FlagUniqueFieldIDs, manifest.MaxAllocatedFieldId != nil)
	for _, fragment := range manifest.Fragments {
		set(&both, table.FlagDeletionFiles, fragment.DeletionFile != nil)
		set(&both, table.FlagOverlays, len(fragment.Overlays) > 0)
		set(&both, table.FlagLineageColumns, lineageColumns(fragment) > 0)
	}
	_, guarded := head.TableMetadata[table.GuardKey]
	guarded = guard == SetGuard || guarded && guard != ClearGuard
	for _, entry := range indices {
		set(&both, table.FlagCoveringFields, len(entry.CoveringFields) > 0)
		set(&both, table.FlagTaggedHistory, entry.Name == table.HistoryName && entry.GetIndexVersion() > 0)
		set(&writer, table.FlagInvertedGuard, guarded && table.IndexType(entry) == table.TypeInverted && entry.GetIndexVersion() >= guardedInvertedVersion)
	}
	// Lance 15 sets this flag whenever an index holds addresses. Lance 14 writes such indexes
	// too, but not the flag, which would shut it out of its own table.
	fenced := (head.WriterFeatureFlags|manifest.WriterFeatureFlags)&table.FlagAddressIndexes != 0
	set(&writer, table.FlagAddressIndexes, fenced && slices.ContainsFunc(indices, holdsAddresses))
	manifest.ReaderFeatureFlags, manifest.WriterFeatureFlags = both, both|writer
	delete(manifest.TableMetadata, table.GuardKey)
	if writer&table.FlagInvertedGuard != 0 {
		setKey(&manifest.TableMetadata, table.GuardKey, table.GuardSet)
	} else if guarded {
		setKey(&manifest.TableMetadata, table.GuardKey, table.GuardIdle)
	}
}

// holdsAddresses reports whether a segment of a table with stable row ids may hold addresses.
func holdsAddresses(entry *pb.IndexMetadata) bool {
	segment, _ := table.DescribeSegment(entry, true) // damaged coverage does not change the answer
	return !table.IsSystemIndex(entry.Name) && !segment.HoldsRowIDs
}

// Restored returns the manifest that brings an old version back after the head.
// Counters keep their values, so that no id ever names two things.
func Restored(old, head *table.Snapshot) (*pb.Manifest, error) {
	if old.StableRowIDs() != head.StableRowIDs() {
		return nil, fault.Unsupported("stable row ids were switched on or off after version %d", old.Version())
	}
	if head.Manifest.MaxAllocatedFieldId != nil && old.Manifest.MaxAllocatedFieldId == nil {
		return nil, fault.Unsupported("field ids became non-reusable after version %d", old.Version())
	}
	manifest := proto.CloneOf(old.Manifest)
	manifest.Version, manifest.NextRowId = head.Version()+1, max(manifest.NextRowId, head.Manifest.NextRowId)
	if next := max(old.NextFragmentID(), head.NextFragmentID()); next > 0 {
		manifest.MaxFragmentId = new(uint32(next - 1))
	}
	keepFieldCounter(manifest, max(highestFieldID(old.Manifest), highestFieldID(head.Manifest)))
	return manifest, nil
}
