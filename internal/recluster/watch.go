package recluster

import (
	"context"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// remoteWatchInterval is the least time between two looks at a table in a bucket.
const remoteWatchInterval = 5 * time.Second

// watch looks for conflicts between tasks, so that a job that cannot land stops early.
type watch struct {
	job      *Job
	withdraw []string
	// outline has the job's sources, and destinations without files.
	outline *rewrite.Rewrite
	commits *commit.Watch

	// mu guards the rest, and commits.
	mu sync.Mutex
	// newest is the version of the last look, and looked its time.
	newest *table.Snapshot
	looked time.Time
}

func (j *Job) newWatch(read *table.Snapshot, options commit.Options) (*watch, error) {
	outline := &rewrite.Rewrite{Read: read, ID: j.ID.String(), Defer: j.Spec.Defer}
	var sources []uint32
	for _, g := range j.Groups {
		move := &rewrite.Move{Destinations: []*pb.DataFragment{{PhysicalRows: 1}}}
		for _, id := range g.Sources {
			rows := uint32(read.Fragment(id).GetPhysicalRows())
			move.Sources = append(move.Sources, rowmap.Source{ID: id, Rows: rows, Deleted: roaring.New()})
		}
		outline.Moves = append(outline.Moves, move)
		sources = append(sources, g.Sources...)
	}
	commits, err := commit.NewWatch(read, outline.Transaction(), sources)
	if err != nil {
		return nil, err
	}
	withdraw := slices.Concat(options.Withdraw, j.Spec.Withdraw)
	return &watch{job: j, withdraw: withdraw, outline: outline, commits: commits, newest: read}, nil
}

// conflict fails with a conflict that the job's commit would meet on the latest version.
func (j *Job) conflict(ctx context.Context, read, latest *table.Snapshot, options commit.Options) error {
	w, err := j.newWatch(read, options)
	if err != nil {
		return err
	}
	return w.check(ctx, latest)
}

// beforeTask looks at the latest version, unless another task is doing so.
func (w *watch) beforeTask(ctx context.Context) error {
	if !w.mu.TryLock() {
		return nil
	}
	defer w.mu.Unlock()
	if store.IsRemote(w.job.Table.Root) && time.Since(w.looked) < remoteWatchInterval {
		return nil
	}
	w.looked = time.Now()
	versions, err := w.job.Table.Versions(ctx)
	if err != nil {
		return err
	}
	if !slices.Contains(versions, w.job.ReadVersion) {
		_, err := w.job.readVersion(ctx) // which says that it has been cleaned up
		return err
	}
	if versions[len(versions)-1] == w.newest.Version() {
		return nil
	}
	latest, err := w.job.latest(ctx)
	if err != nil {
		return err
	}
	return w.check(ctx, latest)
}

func (w *watch) check(ctx context.Context, latest *table.Snapshot) error {
	if err := w.commits.Check(ctx, latest); err != nil {
		return err
	}
	if hasNewSegment(w.newest, latest) {
		if err := w.checkIndexes(ctx, latest); err != nil {
			return err
		}
	}
	w.newest = latest
	w.looked = time.Now()
	return nil
}

func hasNewSegment(before, now *table.Snapshot) bool {
	return slices.ContainsFunc(now.Indices, func(entry *pb.IndexMetadata) bool {
		same := func(old *pb.IndexMetadata) bool { return proto.Equal(old.Uuid, entry.Uuid) }
		return !table.IsSystemIndex(entry.Name) && !slices.ContainsFunc(before.Indices, same)
	})
}

// checkIndexes fails if an index that another writer has built cannot follow the rows.
func (w *watch) checkIndexes(ctx context.Context, latest *table.Snapshot) error {
	conflict := func(reason string) error {
		return errs.Conflict("the indexes changed after version %d: %s", w.job.ReadVersion, reason)
	}
	indexes, err := latest.Indexes(ctx)
	if err != nil {
		return err
	}
	proposal, err := w.outline.Propose(indexes)
	if err != nil {
		return err
	}
	for _, finding := range proposal.Findings {
		if finding.Loses && !slices.Contains(w.withdraw, finding.Index) {
			return conflict("coverage would be lost: " + finding.Message)
		}
	}
	if w.outline.Defer {
		return nil
	}
	_, err = w.outline.PlanCarry(ctx, latest, w.withdraw)
	if errors.Is(err, errs.ErrUnsupported) {
		return conflict(err.Error())
	}
	return err
}
