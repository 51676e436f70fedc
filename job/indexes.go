package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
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
	// FromVersion is an earlier version whose indexes are brought back, or 0.
	FromVersion uint64
	// Match names the columns by which rows are found in FromVersion. Without any, that
	// is the table's primary key, or else all columns that both versions have.
	Match []string
	// Extend adds a segment to each index for the fragments that it does not cover. It merges none, but rewrites
	// a scalar segment with old entries of those rows, and drops some segments that cover nothing.
	Extend bool
	// Fragments are the only ones to extend over, unless it is nil.
	Fragments []uint32
	// Release is the id of a pin that the commit releases.
	Release string
	// TaskBytes is for [PlanIndexJob]: about the most that one task reads. Zero means [DefaultTaskBytes].
	TaskBytes int64
	// BTreeRanges is for [PlanIndexJob], and as in [ReclusterOptions].
	BTreeRanges bool

	// keepsSegments names the indexes that Extend leaves without updated rows, so as to rewrite none of their segments.
	keepsSegments []string
}

// Indexes rewrites every index segment that holds old addresses, and trims the
// history that nothing needs any more, in one commit. It also merges the segments that are worth it.
// With Adopt, it instead brings that segment to the present, where it takes
// the place of its index's other segments.
// With Extend, it instead indexes the rows that no segment covers.
// With FromVersion, it instead brings back that version's indexes for the fragments whose rows it had.
// An index that cannot come back is no error here, but one of [MatchReport.Err].
// If an earlier run with the same options did not finish, it goes on from that one's segments.
func Indexes(ctx context.Context, o IndexesOptions) (*CommitReport, error) {
	if o.FromVersion != 0 && o.Adopt != "" {
		return nil, errs.Usage("--from-version does not go with --adopt")
	}
	if o.FromVersion == 0 && len(o.Match) > 0 {
		return nil, errs.Usage("--match needs --from-version")
	}
	if err := o.checkExtend(); err != nil {
		return nil, err
	}
	o.restoredVersion = o.FromVersion
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	spec := o.spec()
	var released *pin.Pin
	if o.Release != "" {
		spec.Release, err = parsePinID(o.Release)
		if err != nil {
			return nil, err
		}
		released, err = pin.Find(latest, spec.Release)
		if err != nil {
			return nil, err
		}
	}
	if o.Adopt != "" {
		return o.adopt(ctx, latest, options, spec, released)
	}
	if o.FromVersion != 0 {
		return o.restoreIndexes(ctx, latest, options, spec)
	}
	if o.Extend {
		return o.extend(ctx, latest, options, spec)
	}
	return o.catchUp(ctx, latest, options, spec, nil)
}

// catchUp takes nil unless the table is being maintained.
func (o CommitOptions) catchUp(
	ctx context.Context, latest *table.Snapshot, options commit.Options, spec reindex.Spec, upkeep *reindex.Upkeep,
) (*CommitReport, error) {
	return o.commitAndReport(ctx, latest, options, func(latest *table.Snapshot) *reindex.Plan {
		return reindex.NewCatchUp(latest, spec, upkeep)
	})
}

// commitAndReport is resumeOrCommit with a report that has the plan's effects.
func (o CommitOptions) commitAndReport(
	ctx context.Context, latest *table.Snapshot, options commit.Options, newPlan func(*table.Snapshot) *reindex.Plan,
) (*CommitReport, error) {
	var plan *reindex.Plan
	keepPlan := func(latest *table.Snapshot) (*reindex.Plan, error) {
		plan = newPlan(latest)
		return plan, nil
	}
	report, err := o.report(o.resumeOrCommit(ctx, latest, options, keepPlan))
	if err != nil {
		return nil, err
	}
	report.Effects = describeEffects(plan.Indexes)
	return report, nil
}

func (o IndexesOptions) checkExtend() error {
	if o.Extend && (o.Adopt != "" || o.FromVersion != 0) {
		return errs.Usage("--extend does not go with --adopt or --from-version")
	}
	if !o.Extend && o.Fragments != nil {
		return errs.Usage("--fragments needs --extend")
	}
	return nil
}

// adopt takes the pin that is to be released, or nil if the table does not have it.
func (o IndexesOptions) adopt(
	ctx context.Context, latest *table.Snapshot, options commit.Options, spec reindex.Spec, released *pin.Pin,
) (*CommitReport, error) {
	segment, err := o.readSegment(ctx)
	if err != nil {
		return nil, err
	}
	inputs := adopt.Inputs{Segment: segment}
	if released != nil && released.Version == segment.Version {
		inputs.Transaction = released.Transaction
	}
	outcome, err := o.adoptOnLatest(ctx, latest, options, spec, inputs)
	o.endOtherJobs(ctx, latest, options, inputs.ID(), err)
	if err != nil {
		return nil, errs.At(err, "segment %s of index %q", segment.Built, segment.Index)
	}
	if o.Release != "" && released == nil && outcome.Status != commit.AlreadyCommitted {
		o.warn(fmt.Sprintf("%s has no pin %s, but all that the segment needs was still there", o.Table, o.Release))
	}
	return o.report(outcome, nil)
}

func (o IndexesOptions) readSegment(ctx context.Context) (table.Waiting, error) {
	data, err := store.ReadAll(ctx, o.store(), o.Adopt, adopt.MaxSegmentBytes)
	if errors.Is(err, fs.ErrNotExist) && uuid.Validate(o.Adopt) == nil {
		err = errs.Usage("a segment's uuid does not say what it indexes; give a file with its metadata as JSON")
	}
	if err != nil {
		return table.Waiting{}, err
	}
	segment, err := adopt.Parse(data)
	return segment, errs.At(err, "%s", o.Adopt)
}

// adoptOnLatest starts again if another writer moves the rows or changes the index meanwhile.
func (o IndexesOptions) adoptOnLatest(
	ctx context.Context, latest *table.Snapshot, options commit.Options, spec reindex.Spec, inputs adopt.Inputs,
) (*commit.Outcome, error) {
	newPlan := func(latest *table.Snapshot) (*reindex.Plan, error) {
		return inputs.Plan(latest, spec, o.resources("rewriting indexes"))
	}
	const mostTries = 10
	for tries := 1; ; tries++ {
		version, err := commit.Landed(ctx, latest.Table, inputs.Segment.Version, inputs.ID().String())
		if err != nil {
			return nil, err
		}
		if version != 0 {
			return &commit.Outcome{Status: commit.AlreadyCommitted, Version: version}, nil
		}
		outcome, err := o.resumeOrCommit(ctx, latest, options, newPlan)
		if !conflictsWithTable(err) || tries == mostTries {
			return outcome, err
		}
		latest, err = o.openTable(ctx, o.Table, 0)
		if err != nil {
			return nil, err
		}
	}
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
	return o.trim(ctx, latest, options)
}

func (o TrimOptions) trim(ctx context.Context, latest *table.Snapshot, options commit.Options) (*TrimReport, error) {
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
