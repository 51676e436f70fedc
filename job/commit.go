package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
)

// CommitOptions are the options of every job that changes a table.
type CommitOptions struct {
	Runtime
	Table string
	// DryRun makes every check, and writes nothing.
	DryRun bool
	// TransactionV2 records the actions themselves in place of a classic operation.
	// A stock writer that started before such a commit fails.
	TransactionV2 bool
	// GuardInverted sets writer flag bit 15 once the table has an inverted index that old
	// writers would drop. Lance before 14 then reads the table but cannot write to it. The
	// bit cannot be taken back: Unguard only withdraws a request that has not set it yet.
	GuardInverted, Unguard bool
	// Withdraw names the indexes that a rewrite may cost coverage.
	Withdraw []string
	// Pin has a recluster, a publish or a rewrite of indexes pin its version until it
	// commits, so that stock cleanup keeps that too.
	Pin bool
	// Lease is how long the lease and the pin of a job outlast its process. Zero means
	// [DefaultLease], and for [PlanJob], which leaves no process, [DefaultPlanLease].
	Lease time.Duration

	// restoredVersion, unless zero, is a version whose indexes Withdraw may name too.
	restoredVersion uint64
}

// The defaults of [CommitOptions.Lease].
const (
	DefaultLease     = pin.DefaultTTL
	DefaultPlanLease = 24 * time.Hour
)

// CommitReport says what a commit did.
type CommitReport struct {
	Table string `json:"table"`
	// Status is "committed", "already_committed", "nothing_to_do" or "dry_run".
	Status string `json:"status"`
	// Version has the change, or after a dry run would have it.
	Version  uint64 `json:"version"`
	Attempts int    `json:"attempts"`
	// MemoryEstimate is set by a dry run of [Indexes] or [Publish]. That of [Recluster] is in its job's report.
	MemoryEstimate *MemoryEstimate `json:"memory_estimate,omitempty"`
	// The rest is empty for "already_committed".

	// RecordedAs is the operation that stock Lance sees, such as "Rewrite".
	RecordedAs       string   `json:"recorded_as,omitempty"`
	AddedFragments   []uint32 `json:"added_fragments"`
	RemovedFragments []uint32 `json:"removed_fragments"`
	// FoldedDeletions counts the rows that were deleted from sources after the
	// read version, and so are deleted in the destinations.
	FoldedDeletions uint64        `json:"folded_deletions"`
	Indexes         []IndexReport `json:"indexes"`
	// IndexBytesWritten is the size of the segments that a commit added.
	IndexBytesWritten int64 `json:"index_bytes_written,omitempty"`
	// TrimmedTransitions left the history, and Transitions are in it afterwards.
	TrimmedTransitions int `json:"trimmed_transitions"`
	Transitions        int `json:"transitions"`
	// RemovedPins were released, or had expired.
	RemovedPins []string `json:"removed_pins,omitempty"`
	// Shipments are what the targets of views acknowledged before the commit.
	Shipments []Shipment `json:"shipments,omitempty"`
	// Match is set by [Indexes] with FromVersion.
	Match *MatchReport `json:"match,omitempty"`
	// Effects are what [Indexes] and [Publish] planned for each index. Those of [Recluster] are in its job's report.
	Effects []IndexEffect `json:"index_effects,omitempty"`
	// Unindexed is set by [Recluster], [CommitJob], and [Indexes] with Extend.
	Unindexed []Unindexed `json:"unindexed,omitempty"`
}

// IndexReport gives the fragments that an index covers before and after a commit.
type IndexReport struct {
	Name   string   `json:"name"`
	Before []uint32 `json:"covered_before"`
	After  []uint32 `json:"covered_after"`
	// SegmentsRemoved gave way to SegmentsAdded, which have new files.
	SegmentsRemoved int `json:"segments_removed"`
	SegmentsAdded   int `json:"segments_added"`
	// SegmentsKept have the files that they had.
	SegmentsKept int `json:"segments_kept"`
}

// begin opens the latest version, and refuses early what cannot be written.
func (o CommitOptions) begin(ctx context.Context) (*table.Snapshot, commit.Options, error) {
	options := commit.Options{
		DryRun: o.DryRun, V2: o.TransactionV2, Withdraw: o.Withdraw, Lease: o.Lease,
		Threads: o.Threads, Memory: o.memoryBeside(o.Table), Warn: o.warn,
	}
	switch {
	case o.Lease < 0 || o.Lease > pin.MaxTTL:
		return nil, options, errs.Usage("a lease lasts more than 0 and at most %s", pin.MaxTTL)
	case o.GuardInverted && o.Unguard:
		return nil, options, errs.Usage("a commit cannot both guard and unguard")
	case o.GuardInverted:
		options.Guard = txn.SetGuard
	case o.Unguard:
		options.Guard = txn.ClearGuard
	}
	latest, err := o.openTable(ctx, o.Table, 0)
	if err != nil {
		return nil, options, err
	}
	// A job that finds nothing to do makes no commit, and so would leave the bit without a word.
	if latest.HasOldGuard() {
		o.warn(table.OldGuardAdvice)
	}
	o.warnOfUnknownIndexes(ctx, latest)
	return latest, options, latest.CheckWritable()
}

// report does no I/O that could fail a job whose commit has landed.
func (o CommitOptions) report(outcome *commit.Outcome, err error) (*CommitReport, error) {
	if err != nil {
		return nil, err
	}
	report := &CommitReport{
		Table: o.Table, Status: string(outcome.Status), Version: outcome.Version, Attempts: outcome.Attempts,
		AddedFragments: []uint32{}, RemovedFragments: []uint32{}, Indexes: []IndexReport{},
		MemoryEstimate: o.reportEstimate(outcome.Estimate),
	}
	d := outcome.Draft
	if d == nil {
		return report, nil
	}
	report.Transitions = len(d.History.Records)
	report.TrimmedTransitions = d.Trimmed
	if outcome.Status == commit.NothingToDo {
		return report, nil
	}
	report.RecordedAs = txn.OperationName(d.Record)
	report.FoldedDeletions = d.FoldedRows
	if outcome.Status == commit.Committed && d.Record.GetRestore() == nil {
		report.IndexBytesWritten = reindex.NewBytes(d.Before, d.After)
	}
	report.RemovedPins = d.RemovedPins()
	report.Shipments = shipmentsOf(d)
	report.AddedFragments = roaring.AndNot(d.After.Live, d.Before.Live).ToArray()
	report.RemovedFragments = roaring.AndNot(d.Before.Live, d.After.Live).ToArray()
	names := slices.Concat(slices.Collect(maps.Keys(d.CoveredBefore)), slices.Collect(maps.Keys(d.CoveredAfter)))
	slices.Sort(names)
	for _, name := range slices.Compact(names) {
		ids := func(covered map[string]*roaring.Bitmap) []uint32 {
			return cmp.Or(covered[name], roaring.New()).ToArray()
		}
		removed, kept := countSegments(d.Before, d.After, name)
		added, _ := countSegments(d.After, d.Before, name)
		report.Indexes = append(report.Indexes, IndexReport{
			Name:            name,
			Before:          ids(d.CoveredBefore),
			After:           ids(d.CoveredAfter),
			SegmentsRemoved: removed,
			SegmentsAdded:   added,
			SegmentsKept:    kept,
		})
	}
	return report, nil
}

// countSegments counts those that an index has in one version, by whether another version has them too.
func countSegments(one, other *table.Snapshot, name string) (onlyInOne, inBoth int) {
	for _, entry := range one.Indices {
		if entry.Name != name {
			continue
		}
		same := func(e *pb.IndexMetadata) bool { return proto.Equal(e.Uuid, entry.Uuid) }
		if slices.ContainsFunc(other.Indices, same) {
			inBoth++
		} else {
			onlyInOne++
		}
	}
	return onlyInOne, inBoth
}

// ApplyOptions configure [Apply].
type ApplyOptions struct {
	CommitOptions
	// Plan is a protobuf Transaction that holds a CompositeOperation, or its JSON
	// form if the name ends in .json.
	Plan string
	// Map is the plan's row map, if that has moved since the plan was made.
	Map string
}

// Apply commits a plan of actions. Conflicts are checked from its read version,
// and a plan that has been committed is not committed again.
func Apply(ctx context.Context, o ApplyOptions) (*CommitReport, error) {
	transaction, err := o.readPlan(ctx, o.Plan)
	if err != nil {
		return nil, err
	}
	if err := checkNoOwnKeys(transaction.GetCompositeOperation()); err != nil {
		return nil, errs.At(err, "%s", o.Plan)
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	read, landed, err := commit.OpenPlanned(ctx, latest, transaction.ReadVersion, transaction.Uuid)
	if read == nil {
		return o.report(landed, err)
	}
	plan := commit.Plan{Transaction: transaction, Maps: map[string]store.File{}}
	for key, path := range transaction.TransactionProperties {
		if name, ok := strings.CutPrefix(key, rewrite.WithdrawProperty); ok {
			options.Withdraw = append(slices.Clone(options.Withdraw), name)
		}
		id, ok := strings.CutPrefix(key, rewrite.MapProperty)
		if !ok {
			continue
		}
		file, err := o.openPlannedMap(ctx, read, transaction.Uuid, id, cmp.Or(o.Map, path))
		if err != nil {
			return nil, err
		}
		defer file.Close()
		plan.Maps[id] = file
	}
	defer o.ship(&options).Close()
	return o.report(options.Apply(ctx, read, plan))
}

// checkNoOwnKeys refuses a plan that sets one of remap's keys, since later commands would fail on
// its value. A plan may remove one, which is the way out when a value is damaged.
func checkNoOwnKeys(operation *pb.CompositeOperation) error {
	for _, action := range txn.Actions[*pb.ConfigUpdate](operation) {
		for _, entry := range action.TableMetadata.GetUpdateEntries() {
			if entry.Value != nil && strings.HasPrefix(entry.Key, table.OwnKeyPrefix) {
				return errs.Invalid("the table metadata %q is remap's own to keep", entry.Key)
			}
		}
	}
	return nil
}

// openPlannedMap prefers the copy that an earlier run put in the table.
func (o ApplyOptions) openPlannedMap(
	ctx context.Context, s *table.Snapshot, transactionID, id, path string,
) (store.OpenFile, error) {
	inTable, err := s.RowMapPath(&pb.StablePartition{MapId: id})
	if err != nil {
		return nil, err
	}
	file, err := o.store().Open(ctx, inTable)
	if errors.Is(err, fs.ErrNotExist) {
		file, err = o.store().Open(ctx, path)
	}
	if err != nil {
		return nil, fmt.Errorf("the row map of %s: %w; if it has moved, name it with --map", o.Plan, err)
	}
	digest, err := rewrite.Digest(ctx, file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	if rewrite.MapID(transactionID, digest) != id {
		err := errs.Invalid("%s is not the row map that %s was made with", file.Name(), o.Plan)
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// RestoreOptions configure [Restore].
type RestoreOptions struct {
	CommitOptions
	Version uint64
}

// Restore commits an earlier version's rows, schema and indexes as the newest.
// To undo a commit, restore the version before it.
func Restore(ctx context.Context, o RestoreOptions) (*CommitReport, error) {
	if o.Version == 0 || o.TransactionV2 {
		return nil, errs.Usage("a restore needs a version, and has no Transaction V2 form")
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	old, err := o.openTable(ctx, o.Table, o.Version)
	if err != nil {
		return nil, err
	}
	defer o.ship(&options).Close()
	return o.report(options.Restore(ctx, latest, old))
}
