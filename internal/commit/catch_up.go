package commit

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// catchUp moves head to the newest version, or returns the one that has our transaction.
func (l *loop) catchUp(ctx context.Context) (landed uint64, err error) {
	versions, err := l.head.VersionsToFollow(ctx)
	if err != nil {
		return 0, err
	}
	var conflict error
	visit := func(next *table.Snapshot, record *pb.Transaction) {
		if conflict == nil {
			conflict = l.follow(l.head, next, record)
		}
		l.head = next
	}
	landed, err = findAmong(ctx, l.head.Table, versions, l.head.Version(), l.id, visit)
	if err != nil {
		return 0, err
	}
	if landed != 0 {
		return landed, nil
	}
	return 0, conflict
}

// visitor is shown a version and its record, which may be nil.
type visitor func(*table.Snapshot, *pb.Transaction)

// findTransaction visits the versions after one, until it finds that with the given id.
func findTransaction(ctx context.Context, t *table.Table, after uint64, id string, visit visitor) (uint64, error) {
	versions, err := t.Versions(ctx)
	if err != nil {
		return 0, err
	}
	return findAmong(ctx, t, versions, after, id, visit)
}

// findAmong is findTransaction on versions that have been listed.
func findAmong(
	ctx context.Context, t *table.Table, versions []uint64, after uint64, id string, visit visitor,
) (uint64, error) {
	versions = slices.DeleteFunc(versions, func(version uint64) bool { return version <= after })
	type recorded struct {
		*table.Snapshot
		record *pb.Transaction
	}
	reading := table.ReadAhead(t, len(versions), func(i int) (r recorded, err error) {
		r.Snapshot, r.record, err = readVersion(ctx, t, versions[i])
		return r, err
	})
	defer reading.Close(func(recorded) {})
	for i, version := range versions {
		read, err := reading.Take(i)
		if errors.Is(err, fs.ErrNotExist) && i < len(versions)-1 {
			continue // cleaned up just now, which leaves a gap like any other
		}
		if errors.Is(err, fs.ErrNotExist) && t.Superseded(ctx, version) {
			return findTransaction(ctx, t, version, id, visit)
		}
		if err != nil {
			return 0, err
		}
		if read.record.GetUuid() == id {
			return version, nil
		}
		visit(read.Snapshot, read.record)
	}
	return 0, nil
}

// readVersion tells a version without a record from one that a cleanup is taking.
func readVersion(ctx context.Context, t *table.Table, version uint64) (*table.Snapshot, *pb.Transaction, error) {
	s, err := t.At(ctx, version)
	if err != nil {
		return nil, nil, err
	}
	record, err := s.Transaction(ctx)
	if err != nil {
		return nil, nil, err
	}
	if record == nil {
		if _, err := t.Store.Size(ctx, t.ManifestPath(version)); err != nil {
			return nil, nil, err
		}
	}
	return s, record, nil
}

// Landed returns the version after a given one that has a transaction, or 0 if no remaining one does.
func Landed(ctx context.Context, t *table.Table, after uint64, id string) (uint64, error) {
	return findTransaction(ctx, t, after, id, func(*table.Snapshot, *pb.Transaction) {})
}

// OpenPlanned returns the version that a change was planned on. If that has been
// cleaned up, it returns the outcome of a change that had landed, or else a conflict.
func OpenPlanned(
	ctx context.Context, latest *table.Snapshot, version uint64, id string,
) (*table.Snapshot, *Outcome, error) {
	if version == 0 || version > latest.Version() {
		return nil, nil, errs.Invalid("the read version is %d, but the versions of %s run from 1 to %d",
			version, latest.Root, latest.Version())
	}
	read, err := latest.At(ctx, version)
	if !errors.Is(err, fs.ErrNotExist) {
		return read, nil, err
	}
	landed, err := Landed(ctx, latest.Table, version, id)
	if err != nil {
		return nil, nil, err
	}
	if landed == 0 {
		return nil, nil, errs.Conflict("version %d of %s has been cleaned up, so what changed since cannot be "+
			"checked; plan again on the latest", version, latest.Root)
	}
	return nil, alreadyAt(landed), nil
}
