package job

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/lance/table"
)

// warnOfUnknownIndexes names those to withdraw that the table does not have. That is no error, since a scheduled
// command must go on working once its index has been dropped, and since a misspelt name allows no loss.
func (o CommitOptions) warnOfUnknownIndexes(ctx context.Context, latest *table.Snapshot) {
	if len(o.Withdraw) == 0 {
		return
	}
	entries := latest.Indices
	if o.restoredVersion != 0 {
		restored, err := latest.At(ctx, o.restoredVersion)
		if err != nil {
			return // the job says what is wrong with that version
		}
		entries = slices.Concat(entries, restored.Indices)
	}
	var names []string
	for _, entry := range entries {
		if !table.IsSystemIndex(entry.Name) {
			names = append(names, entry.Name)
		}
	}
	slices.Sort(names)
	known := "there are none"
	if len(names) > 0 {
		known = fmt.Sprintf("there are %q", slices.Compact(names))
	}
	for _, name := range o.Withdraw {
		if !slices.Contains(names, name) {
			o.warn(fmt.Sprintf("--withdraw %q names no index; %s", name, known))
		}
	}
}
