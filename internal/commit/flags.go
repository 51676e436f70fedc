package commit

import (
	"fmt"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// flagCosts says whom a flag shuts out, for those that a commit can be the first to set.
var flagCosts = []struct {
	flag uint64
	cost string
}{
	{table.FlagUniqueFieldIDs, "writer flag bit 15 now guards the inverted index, and cannot be taken back: " +
		"Lance before 14 can read the table but not write to it, and stock Lance cannot restore an earlier version"},
	{table.FlagAddressIndexes, "writer flag bit 18 is now set: Lance before 15 cannot write to the table"},
	{table.FlagInlineDeletions, "flag bit 19 is now set: Lance before 15 cannot read the table"},
}

// setFlags also says what each newly set flag costs.
func (l *loop) setFlags(d *Draft) error {
	after := d.After.Manifest
	txn.SetFlags(after, d.After.Indices, l.head.Manifest, l.Guard)
	gained := after.WriterFeatureFlags &^ l.head.Manifest.WriterFeatureFlags
	if gained&table.FlagOverlays != 0 && !l.V2 && d.Applied != nil {
		return errs.Unsupported("overlays set flag bit 6, with which released Lance does not open the table; " +
			"pass --transaction v2 to accept that")
	}
	for _, known := range flagCosts {
		if gained&known.flag != 0 {
			d.warn(known.cost)
		}
	}
	if l.head.HasOldGuard() {
		d.warn(fmt.Sprintf("this commit clears writer flag bit 20, which Lance 15 cannot read. Stock cleanup fails "+
			"until the manifests up to version %d that have the bit are deleted; docs/commits.md says how",
			l.head.Version()))
	}
	return nil
}

// warnOfGuard says when a request about the guard does not have the effect that it asks for.
func (l *loop) warnOfGuard(d *Draft) {
	guarded := d.After.Manifest.WriterFeatureFlags&table.FlagUniqueFieldIDs != 0
	if l.Guard == txn.SetGuard && !guarded {
		l.Warn("there is no inverted index of version 3 or later to guard; once there is one, " +
			"the next commit by remap sets writer flag bit 15, which cannot be taken back")
	}
	if l.Guard == txn.ClearGuard && guarded {
		l.Warn("--unguard has no effect: writer flag bit 15 cannot be taken back, " +
			"so Lance before 14 still cannot write")
	}
}
