package job

import (
	"cmp"
	"context"
	"time"

	"github.com/rowremap/remap/internal/cleanup"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
)

// DefaultGrace is how long cleanup leaves a new file alone.
const DefaultGrace = 24 * time.Hour

// CleanupOptions configure [Cleanup].
type CleanupOptions struct {
	CommitOptions
	// Delete removes what is otherwise only listed.
	Delete bool
	// OlderThan is the grace period. Nil is [DefaultGrace].
	OlderThan *time.Duration
}

// CleanupReport lists what nothing needs.
type CleanupReport struct {
	Table string `json:"table"`
	// Deleted says that the files and the expired pins are gone.
	Deleted bool     `json:"deleted"`
	Files   []Litter `json:"files"`
	Bytes   int64    `json:"bytes"`
	// ExpiredPins are ids.
	ExpiredPins []string `json:"expired_pins"`
	// No version names these, but a running job may, or they are within the grace period.
	SparedRunning int `json:"spared_running"`
	SparedRecent  int `json:"spared_recent"`
	// Targets are those of the views.
	Targets []TargetUpkeep `json:"targets"`
}

// Litter is a file or a folder that nothing needs.
type Litter struct {
	// Path is relative to the table. For a data file in a base, and for the tag of a branch, it is the whole location.
	Path string `json:"path"`
	// Kind is "data", "index", "row_map", "record", "deletions", "transaction", "job", "lease", "tag" or "temporary".
	Kind  string `json:"kind"`
	Bytes int64  `json:"bytes"`
}

// Cleanup lists, and may delete, what remap wrote and nothing needs: the files of dead jobs
// and lost races, expired pins, and row maps that no version or branch refers to. It deletes
// nothing if any manifest cannot be read. Old versions are stock cleanup's to remove.
// It also rids the targets of views of orphan state, of small files and of their own old versions.
func Cleanup(ctx context.Context, o CleanupOptions) (*CleanupReport, error) {
	grace := *cmp.Or(o.OlderThan, new(DefaultGrace))
	o.DryRun = o.DryRun || !o.Delete
	if grace < 0 {
		return nil, errs.Usage("the grace period is negative")
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	return o.cleanUp(ctx, latest, options, grace)
}

func (o CommitOptions) cleanUp(
	ctx context.Context, latest *table.Snapshot, options commit.Options, grace time.Duration,
) (*CleanupReport, error) {
	result, err := cleanup.Run(ctx, latest, options, grace)
	if err != nil {
		return nil, err
	}
	report := &CleanupReport{
		Table:         o.Table,
		Deleted:       !o.DryRun,
		Files:         []Litter{},
		ExpiredPins:   []string{},
		SparedRunning: len(result.Running),
		SparedRecent:  len(result.Recent),
	}
	for _, item := range result.Items {
		report.Files = append(report.Files, Litter{item.Path, string(item.Kind), item.Bytes})
		report.Bytes += item.Bytes
	}
	if result.Commit.Draft != nil {
		report.ExpiredPins = append(report.ExpiredPins, result.Commit.RemovedPins()...)
	}
	if report.Targets, err = o.tidyViews(ctx, latest.Table, options, grace); err != nil {
		return nil, err
	}
	return report, nil
}
