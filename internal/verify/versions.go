package verify

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// origin is a segment as the oldest remaining version has it.
type origin struct {
	stored *roaring.Bitmap
	// first says that this is known to be the version that added the segment.
	first bool
}

// checkVersions looks for indexes and columns that vanished, and returns each segment's origin by uuid.
func (c *checker) checkVersions(ctx context.Context) (map[string]origin, error) {
	versions, err := c.Table.Versions(ctx)
	if err != nil {
		return nil, err
	}
	origins := map[string]origin{}
	vanished := map[string]string{} // messages, by the index's name
	lost := &lostColumns{wanted: len(blobColumns(c.Snapshot)) > 0, explained: map[string]bool{}}
	var previous *table.Snapshot
	for i, version := range versions {
		if version > c.Version() {
			break
		}
		c.Progress(int64(i), int64(len(versions)))
		next, err := c.At(ctx, version)
		if err != nil {
			if ctx.Err() != nil {
				return nil, err
			}
			c.note("version %d was not compared with the others: %v", version, err)
			continue
		}
		c.Versions++
		adjacent := version == 1 || previous != nil && previous.Version()+1 == version
		for _, entry := range next.Indices {
			delete(vanished, entry.Name)
			if _, seen := origins[table.UUIDText(entry.Uuid)]; !seen {
				stored, _ := table.StoredCoverage(entry) // a damaged one shows nothing
				origins[table.UUIDText(entry.Uuid)] = origin{stored, adjacent}
			}
		}
		if previous != nil {
			if err := c.findVanished(ctx, previous, next, vanished); err != nil {
				return nil, err
			}
		}
		if err := c.report("file", lost.follow(ctx, previous, next)); err != nil {
			return nil, err
		}
		previous = next
	}
	if err := c.report("file", c.checkLostColumns(ctx, lost)); err != nil {
		return nil, err
	}
	for _, name := range slices.Sorted(maps.Keys(vanished)) {
		c.fault("vanished_index", "%s", vanished[name])
	}
	return origins, nil
}

func (c *checker) findVanished(ctx context.Context, previous, next *table.Snapshot, vanished map[string]string) error {
	for _, entry := range previous.Indices {
		stays := slices.ContainsFunc(next.Indices, func(other *pb.IndexMetadata) bool {
			return other.Name == entry.Name
		})
		fieldGone := slices.ContainsFunc(entry.Fields, func(id int32) bool {
			return !slices.ContainsFunc(next.Manifest.Fields, func(field *pb.Field) bool { return field.Id == id })
		})
		if stays || fieldGone || table.IsSystemIndex(entry.Name) {
			continue
		}
		record, err := next.Transaction(ctx)
		switch {
		case err != nil:
			return c.report("file", err)
		case previous.Version()+1 != next.Version() || record.GetOperation() == nil:
			c.note("index %q is gone after version %d, and no record says why", entry.Name, previous.Version())
		case !meansToDrop(record, previous, entry.Name):
			writer := next.Manifest.WriterVersion
			vanished[entry.Name] = fmt.Sprintf("index %q vanished in version %d (%s by %s %s), which had no reason "+
				"to drop it; version %d still has it", entry.Name, next.Version(), txn.OperationName(record),
				writer.GetLibrary(), writer.GetVersion(), previous.Version())
		}
	}
	return nil
}

func meansToDrop(record *pb.Transaction, previous *table.Snapshot, name string) bool {
	operation, err := txn.ActionsOf(record, previous)
	if err != nil {
		return true // a restore or a clone, which replace everything
	}
	// A segment that is only swapped for another is no reason.
	removed := slices.ContainsFunc(txn.Actions[*pb.RemoveIndexSegment](operation), func(a *pb.RemoveIndexSegment) bool {
		return a.Name == name
	})
	added := slices.ContainsFunc(txn.Actions[*pb.AddIndexSegment](operation), func(a *pb.AddIndexSegment) bool {
		return a.Name == name
	})
	return removed && !added || len(txn.Actions[*pb.ResetTable](operation)) > 0
}
