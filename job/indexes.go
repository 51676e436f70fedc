package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/adopt"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// IndexesOptions configure [Indexes].
type IndexesOptions struct {
	CommitOptions
	// Adopt is a file with the metadata of a segment that pylance built without committing it, as JSON.
	Adopt string
	// Release is the id of a pin that the commit releases.
	Release string
	// TaskBytes is about the most that one task of [PlanIndexJob] reads; zero means [DefaultTaskBytes].
	TaskBytes int64
	// BTreeRanges is as in [ReclusterOptions].
	BTreeRanges bool
}

// Indexes rewrites every index segment that holds old addresses, and trims the
// history that nothing needs any more, in one commit. With Adopt, it instead brings
// that segment to the present, where it takes the place of its index's other segments.
func Indexes(ctx context.Context, o IndexesOptions) (*CommitReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	var released *pin.Pin
	if o.Release != "" {
		id, err := parsePinID(o.Release)
		if err == nil {
			released, err = pin.Find(latest, id)
		}
		if options.Edits = append(options.Edits, commit.Release(id)); err != nil {
			return nil, err
		}
	}
	if o.Adopt != "" {
		return o.adopt(ctx, latest, options, released)
	}
	carry, err := reindex.PlanCarry(ctx, reindex.CarryRequest{Head: latest, Withdraw: o.Withdraw})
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

func (o IndexesOptions) adopt(ctx context.Context, latest *table.Snapshot, options commit.Options, released *pin.Pin) (*CommitReport, error) {
	data, err := store.ReadAll(ctx, o.store(), o.Adopt, adopt.MaxSegmentBytes)
	if errors.Is(err, fs.ErrNotExist) && uuid.Validate(o.Adopt) == nil {
		return nil, errs.Usage("a segment's uuid does not say what it indexes; give a file with its metadata as JSON")
	} else if err != nil {
		return nil, err
	}
	request := adopt.Request{Options: options, Resources: o.resources("rewriting indexes")}
	if request.Segment, err = adopt.Parse(data); err != nil {
		return nil, errs.At(err, "%s", o.Adopt)
	}
	if released != nil && released.Version == request.Segment.Version {
		request.Transaction = released.Transaction
	}
	report, err := o.report(o.holding(ctx, latest, options, request.ID(), request.Segment.Version, "indexes", func() (*commit.Outcome, error) {
		return request.Commit(ctx, latest)
	}))
	if err == nil && o.Release != "" && released == nil && report.Status != string(commit.AlreadyCommitted) {
		o.warn(fmt.Sprintf("%s has no pin %s, but all that the segment needs was still there", o.Table, o.Release))
	}
	return report, err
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
	if err := reindex.CheckTrim(ctx, latest); err != nil {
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
