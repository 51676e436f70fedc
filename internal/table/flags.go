package table

import (
	"math/bits"
	"strings"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
)

// The feature flags of a manifest.
const (
	FlagDeletionFiles uint64 = 1 << iota
	FlagStableRowIDs
	flagObsolete
	FlagConfig
	FlagBasePaths
	FlagNoTransactionFiles
	FlagOverlays
	FlagCoveringFields
	FlagMixedFileVersions
	flagReuseWithStableRowIDs
	FlagTaggedHistory
	FlagLineageColumns
	flagFragmentTree
	flagIndependentCoveringFields
	FlagManagedBlobs
	FlagUniqueFieldIDs
	flagZoneSeeds
	flagObjectMetadata
	FlagAddressIndexes
	flagInlineDeletions
	// FlagInvertedGuard is ours only while GuardKey says so: upstream has not assigned the bit.
	FlagInvertedGuard
)

// The keys that remap keeps in a table's metadata.
const (
	// OwnKeyPrefix starts all of them.
	OwnKeyPrefix = "remap."
	// GuardKey is present on a guarded table: GuardSet while the flag is, else GuardIdle.
	GuardKey  = OwnKeyPrefix + "guard_inverted"
	GuardSet  = "set"
	GuardIdle = "idle"
	// FieldCounterKey holds the highest field id ever used, once nothing else shows it.
	FieldCounterKey = OwnKeyPrefix + "max_field_id"
)

// refusedFlags are those that upstream has assigned, and Lance 14 refuses too.
var refusedFlags = map[uint64]string{
	flagReuseWithStableRowIDs:     "fragment reuse with stable row ids",
	flagFragmentTree:              "fragment tree",
	flagIndependentCoveringFields: "independent covering fields",
	flagZoneSeeds:                 "zone seeds",
	flagObjectMetadata:            "clustering and object metadata",
	flagInlineDeletions:           "inline deletions",
}

// checkFlags refuses the lowest flag that remap does not support.
func checkFlags(word string, flags uint64) error {
	for ; flags != 0; flags &= flags - 1 {
		flag, bit := flags&-flags, bits.TrailingZeros64(flags)
		if name, known := refusedFlags[flag]; known {
			return fault.Unsupported("%s flag bit %d (%s) is not supported", word, bit, name)
		}
		if flag > flagInlineDeletions {
			return fault.Unsupported("%s flag bit %d is unknown; a newer version of remap may support it", word, bit)
		}
	}
	return nil
}

func checkReadable(manifest *pb.Manifest) error {
	if differing := (manifest.ReaderFeatureFlags ^ manifest.WriterFeatureFlags) & PairedFlags; differing != 0 {
		return fault.Corrupt("flag bit %d is set for readers or for writers, but not for both", bits.TrailingZeros64(differing))
	}
	return checkFlags("reader", manifest.ReaderFeatureFlags)
}

// CheckWritable refuses a version that remap must not build on.
func (s *Snapshot) CheckWritable() error {
	flags := s.Manifest.WriterFeatureFlags
	if s.Manifest.TableMetadata[GuardKey] == GuardSet {
		flags &^= FlagInvertedGuard
	}
	err := checkFlags("writer", flags)
	// Such tables may keep dictionaries in the manifest file, which a commit would lose.
	if format := s.Manifest.DataFormat.GetVersion(); err == nil && (format == "" || strings.HasPrefix(format, "0.")) {
		err = fault.Unsupported("the legacy file format 0.1 is not supported")
	}
	return fault.At(err, "cannot write to %s", s)
}

// PairedFlags are set in both words or in neither, and are never cleared.
const PairedFlags = FlagMixedFileVersions | FlagTaggedHistory | FlagManagedBlobs

// StableRowIDs reports whether rows keep their ids when they move.
func (s *Snapshot) StableRowIDs() bool { return s.Manifest.ReaderFeatureFlags&FlagStableRowIDs != 0 }
