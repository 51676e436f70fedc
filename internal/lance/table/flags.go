package table

import (
	"math/bits"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
)

// The feature flags of a manifest.
const (
	FlagDeletionFiles uint64 = 1 << iota
	FlagStableRowIDs
	flagFormatV2 // obsolete: the manifest now names its format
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
	FlagZoneSeeds
	FlagObjectMetadata
	FlagAddressIndexes
	FlagInlineDeletions
	flagFragmentAliases
	flagDeletionFilePaths
)

// PairedFlags are set in both words or in neither, and are never cleared.
const PairedFlags = FlagMixedFileVersions | FlagTaggedHistory | FlagManagedBlobs | FlagZoneSeeds

// The keys that remap keeps in a table's metadata.
const (
	// OwnKeyPrefix starts all of them.
	OwnKeyPrefix = "remap."
	// GuardKey is GuardIdle while a table that is to be guarded has no index that needs it.
	GuardKey  = OwnKeyPrefix + "guard_inverted"
	GuardIdle = "idle"
	// guardSet is the value of GuardKey on a table that remap 0.1.0 guarded with writer flag bit 20.
	guardSet = "set"
	// FieldCounterKey holds the highest field id ever used, once nothing else shows it.
	FieldCounterKey = OwnKeyPrefix + "max_field_id"
)

// refusedFlags are those that upstream has assigned to features that are not stable yet.
var refusedFlags = map[uint64]string{
	flagReuseWithStableRowIDs:     "fragment reuse with stable row ids",
	flagFragmentTree:              "fragment tree",
	flagIndependentCoveringFields: "independent covering fields",
	flagFragmentAliases:           "local fragment aliases",
	flagDeletionFilePaths:         "deletion file paths",
}

// checkFlags refuses the lowest flag that remap does not support.
func checkFlags(word string, flags uint64) error {
	for ; flags != 0; flags &= flags - 1 {
		flag, bit := flags&-flags, bits.TrailingZeros64(flags)
		if name, known := refusedFlags[flag]; known {
			return errs.Unsupported("%s flag bit %d (%s) is not supported", word, bit, name)
		}
		if flag > flagDeletionFilePaths {
			return errs.Unsupported("%s flag bit %d is unknown; a newer version of remap may support it", word, bit)
		}
	}
	return nil
}

func checkReadable(manifest *pb.Manifest) error {
	if differing := (manifest.ReaderFeatureFlags ^ manifest.WriterFeatureFlags) & PairedFlags; differing != 0 {
		bit := bits.TrailingZeros64(differing)
		return errs.Corrupt("flag bit %d is set for readers or for writers, but not for both", bit)
	}
	return checkFlags("reader", manifest.ReaderFeatureFlags)
}

// OldGuardAdvice is for the user of a table of which HasOldGuard is true.
const OldGuardAdvice = "remap 0.1.0 set writer flag bit 20, with which Lance 15 cannot read this table; " +
	"the next commit by remap clears it, and remap trim makes one"

// HasOldGuard reports whether remap 0.1.0 set writer flag bit 20 in this version. Lance 15
// has given the bit another meaning, and takes such a version for corrupt.
func (s *Snapshot) HasOldGuard() bool {
	return s.Manifest.TableMetadata[GuardKey] == guardSet && s.Manifest.WriterFeatureFlags&flagFragmentAliases != 0
}

// CheckWritable refuses a version that remap must not build on.
func (s *Snapshot) CheckWritable() error {
	return errs.At(s.checkWritable(), "cannot write to %s", s)
}

func (s *Snapshot) checkWritable() error {
	flags := s.Manifest.WriterFeatureFlags
	if s.HasOldGuard() {
		flags &^= flagFragmentAliases
	}
	if err := checkFlags("writer", flags); err != nil {
		return err
	}
	// Such tables may keep dictionaries in the manifest file, which a commit would lose.
	if format := s.Manifest.DataFormat.GetVersion(); format == "" || strings.HasPrefix(format, "0.") {
		return errs.Unsupported("the legacy file format 0.1 is not supported")
	}
	return s.checkNotStaged()
}

// StableRowIDs reports whether rows keep their ids when they move.
func (s *Snapshot) StableRowIDs() bool { return s.Manifest.ReaderFeatureFlags&FlagStableRowIDs != 0 }
