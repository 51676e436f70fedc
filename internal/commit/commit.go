// Package commit makes new versions of a table. Every change goes through one
// loop: check each version since the planned one, build the manifest on the
// newest, check its files, and create it only if its name is free.
package commit

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"math/rand/v2"
	"sync"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
)

// Options configure a commit.
type Options struct {
	DryRun bool
	// Unwritten says of a dry run that the files of its new index segments are not there.
	Unwritten bool
	// ConflictsOnly says of a dry run that it only looks for conflicts. It then neither checks the rows of a plan nor
	// follows those that were deleted since, both of which take memory for each row.
	ConflictsOnly bool
	// V2 records the actions themselves, which breaks concurrent stock writers.
	V2    bool
	Guard txn.Guard
	// Withdraw names the indexes that rewrites may cost coverage.
	Withdraw []string
	Threads  int
	Memory   mem.Budget
	Warn     func(string)
	// Lease is how long the commit's lease outlasts its process; zero means pin.DefaultTTL.
	Lease time.Duration
	// Edits run on each attempt at a plan.
	Edits  []Edit
	Finish Finish
}

// Edit changes our own keys in the table metadata, as they are in the version that an
// attempt follows; a nil value removes a key. An error stops the commit.
type Edit func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error

// Status is how a commit ended.
type Status string

// The ways in which a commit ends well.
const (
	Committed        Status = "committed"
	AlreadyCommitted Status = "already_committed"
	NothingToDo      Status = "nothing_to_do"
	DryRun           Status = "dry_run"
)

// Outcome describes a commit that did not fail.
type Outcome struct {
	Status Status
	// Version has the change, or under DryRun would have it.
	Version  uint64
	Attempts int
	// Estimate is the memory that the real run would take. Whoever plans a dry run may set it.
	Estimate *mem.Estimate
	// Draft is nil for AlreadyCommitted.
	*Draft
}

// Draft is one attempt's new version.
type Draft struct {
	Before, After *table.Snapshot
	// History is that of After, and Record its transaction.
	History *table.History
	Record  *pb.Transaction
	// Applied is nil for a restore.
	Applied *txn.Result
	// CoveredBefore and CoveredAfter give each index's fragments.
	CoveredBefore, CoveredAfter map[string]*roaring.Bitmap
	// FoldedRows were deleted from sources since the plan, and now are from destinations.
	FoldedRows uint64
	// Trimmed counts the transitions that left the history.
	Trimmed int
	// Shipments are for Finish to set.
	Shipments []Shipment

	warnings []string
	// pending are files, by location, that the commit itself writes.
	pending map[string][]byte
	// ownMaps are the row maps of the records that this commit adds to our own.
	ownMaps []table.StoredFile
}

// change is what the loop commits.
type change interface {
	// follow fails if the change cannot come after next. The record is nil if
	// next has none, and previous is older than the version before if that is gone.
	follow(previous, next *table.Snapshot, record *pb.Transaction) error
	// draft builds on head without writing. A nil draft means that head has the change.
	draft(ctx context.Context, head *table.Snapshot) (*Draft, error)
	// stage writes the files that all attempts share.
	stage(ctx context.Context) error
}

// A job of hours does not give way to a stream of small commits until it has tried for this long.
const (
	leastAttempts = 200
	patience      = 15 * time.Minute
)

// namer names the files of one commit. The same content gets the same name in each
// attempt, so that it is written once, and another name in any other process.
type namer struct {
	mark naming.Mark
	salt string
}

func newNamer(transaction uuid.UUID) namer {
	return namer{naming.MarkOf(transaction), uuid.NewString()}
}

// salted takes a digest, since the content may be too large to copy.
func (n namer) salted(content []byte) []byte {
	digest := sha256.Sum256(content)
	return append([]byte(n.salt), digest[:]...)
}

func (n namer) idOf(content []byte) string { return n.mark.IDOf(n.salted(content)).String() }

type loop struct {
	Options
	change
	namer
	id   string
	head *table.Snapshot // the newest version that the change is known to follow
	// checked are the files whose content has been looked at, and written the pending ones that are stored.
	checked, written map[string]bool
	lease            *pin.Holder
}

func (o Options) run(ctx context.Context, id string, names namer, read *table.Snapshot, c change) (*Outcome, error) {
	l := &loop{
		Options: o, change: c, namer: names, id: id, head: read,
		checked: map[string]bool{}, written: map[string]bool{},
	}
	outcome, err := l.retry(ctx)
	var tidying sync.WaitGroup
	switch {
	case err == nil && outcome.Status == Committed:
		tidying.Go(func() { l.head.UpdateHint(context.WithoutCancel(ctx), outcome.Version) })
	case errors.Is(err, errs.ErrOutcomeUnknown):
		// The files stay, since a version may name them.
	default:
		l.removeWritten(ctx, nil)
	}
	if l.lease != nil {
		l.lease.Release(ctx)
	}
	tidying.Wait()
	return outcome, err
}

func (l *loop) retry(ctx context.Context) (*Outcome, error) {
	attempt := 1
	for started := time.Now(); attempt <= leastAttempts || time.Since(started) < patience; attempt++ {
		attemptStarted := time.Now()
		outcome, err := l.attempt(ctx)
		if err != nil {
			return nil, err
		}
		if outcome != nil {
			outcome.Attempts = attempt
			return outcome, nil
		}
		// Random waits keep writers that collided from colliding again.
		select {
		case <-time.After(rand.N(min(time.Since(attemptStarted), 100*time.Millisecond) + 1)):
		case <-ctx.Done():
			return nil, ctx.Err()
		}
	}
	return nil, errs.Conflict("%s: other writers committed first %d times in a row", l.head.Root, attempt-1)
}

// attempt returns neither result if another writer took the version.
func (l *loop) attempt(ctx context.Context) (*Outcome, error) {
	landedAt, err := l.catchUp(ctx)
	if err != nil {
		return nil, err
	}
	if landedAt != 0 {
		return alreadyAt(landedAt), nil
	}
	if err := l.head.CheckWritable(); err != nil {
		return nil, err
	}
	d, err := l.draft(ctx, l.head)
	if err != nil {
		return nil, err
	}
	if d == nil {
		return alreadyAt(l.head.Version()), nil
	}
	if err := l.setFlags(d); err != nil {
		return nil, err
	}
	if d.changesNothing() {
		l.warnOfGuard(d)
		return &Outcome{Status: NothingToDo, Version: l.head.Version(), Draft: d}, nil
	}
	if err := l.holdLease(ctx); err != nil {
		return nil, err
	}
	if err := l.checkFiles(ctx, d); err != nil {
		return nil, err
	}
	outcome := &Outcome{Status: DryRun, Version: d.After.Version(), Draft: d}
	if !l.DryRun {
		landed, err := l.write(ctx, d)
		if err != nil {
			return nil, err
		}
		if !landed {
			return nil, nil
		}
		outcome.Status = Committed
		d.removeTags(ctx)
	}
	for _, warning := range d.warnings {
		l.Warn(warning)
	}
	l.warnOfGuard(d)
	return outcome, nil
}

// holdLease comes before the look for a cleanup's notice; package cleanup says why.
func (l *loop) holdLease(ctx context.Context) (err error) {
	if l.lease != nil {
		_, err = l.lease.Refresh(ctx)
	} else if !l.DryRun {
		l.lease, err = pin.Lease{Kind: pin.ForCommit, ID: l.mark.NewID()}.Hold(ctx, l.head.Table, l.TTL(), l.Warn)
	}
	return err
}

// TTL is that of leases, and of the pins of jobs.
func (o Options) TTL() time.Duration { return cmp.Or(o.Lease, pin.DefaultTTL) }

func alreadyAt(version uint64) *Outcome {
	return &Outcome{Status: AlreadyCommitted, Version: version}
}

func (d *Draft) changesNothing() bool {
	if !d.After.Live.Equals(d.Before.Live) {
		return false
	}
	after := proto.CloneOf(d.After.Manifest)
	after.Version, after.MaxFragmentId = d.Before.Version(), d.Before.Manifest.MaxFragmentId
	return d.After.NextFragmentID() == d.Before.NextFragmentID() && proto.Equal(after, d.Before.Manifest) &&
		proto.Equal(&pb.IndexSection{Indices: d.After.Indices}, &pb.IndexSection{Indices: d.Before.Indices})
}

func (d *Draft) warn(message string) { d.warnings = append(d.warnings, message) }

// MayHaveCommitted takes the results of a commit, and reports whether a version may name the files written for it.
func MayHaveCommitted(outcome *Outcome, err error) bool {
	if err != nil {
		return errors.Is(err, errs.ErrOutcomeUnknown)
	}
	return outcome.Status == Committed
}
