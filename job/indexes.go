package job

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/txn"
)

// IndexesOptions configure [Indexes].
type IndexesOptions struct {
	CommitOptions
}

// Indexes rewrites every index segment that holds old addresses, and trims the
// history that nothing needs any more, in one commit.
func Indexes(ctx context.Context, o IndexesOptions) (*CommitReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	carry, err := rewrite.PlanCarry(ctx, rewrite.CarryRequest{Head: latest, Withdraw: o.Withdraw})
	if err != nil {
		return nil, err
	}
	id := uuid.New()
	o.Pin = o.Pin && len(carry.Tasks) > 0
	report, err := o.report(o.holding(ctx, latest, options, id, latest.Version(), "indexes", func() (*commit.Outcome, error) {
		return carry.Commit(ctx, id, options, o.resources("rewriting indexes"))
	}))
	if err != nil {
		return nil, err
	}
	for _, withdrawal := range carry.Withdrawn {
		o.warn(withdrawal.Reason)
	}
	for _, name := range slices.Sorted(maps.Keys(carry.Kept)) {
		o.warn(fmt.Sprintf("index %q keeps its files and the history that serves them, because its segments share destinations and %s; rebuilding it frees the history",
			name, carry.Kept[name]))
	}
	return report, nil
}

// DefaultRecordAge is how long the record of a move is kept.
const DefaultRecordAge = 7 * 24 * time.Hour

// TrimOptions configure [Trim].
type TrimOptions struct {
	CommitOptions
	// OlderThan is the age from which remap's own records of moves are dropped. Nil is [DefaultRecordAge].
	OlderThan *time.Duration
}

// TrimReport says what a trim did.
type TrimReport struct {
	CommitReport
	// ExpiredRecords counts remap's own records that were dropped.
	ExpiredRecords int `json:"expired_records"`
}

// Trim drops the transitions that no index needs from the history, and the old
// records of moves. Addresses from before a dropped record can no longer be translated.
// It keeps what pins and running jobs need.
func Trim(ctx context.Context, o TrimOptions) (*TrimReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	if err := rewrite.CheckTrim(ctx, latest); err != nil {
		return nil, err
	}
	outcome, err := options.Apply(ctx, latest, commit.Plan{
		Transaction:   txn.NewPlan(latest.Version(), txn.Step("trim", &pb.TrimFragReuse{})),
		KeepMovesFrom: time.Now().Add(-*cmp.Or(o.OlderThan, new(DefaultRecordAge))),
	})
	committed, err := o.report(outcome, err)
	if err != nil {
		return nil, err
	}
	report := &TrimReport{CommitReport: *committed}
	if outcome.Draft != nil {
		report.ExpiredRecords = outcome.ExpiredMoves()
	}
	return report, nil
}
