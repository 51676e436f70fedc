package verify

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// checkCoverage asks what each segment would cover if its bitmap named only the
// fragments whose addresses its files hold. Any claim beyond that loses rows.
//
// A segment's files never change, so those fragments are at most the ones that it
// named when it was added. Where a type has an entry for every row, its files tell.
func (c *checker) checkCoverage(ctx context.Context, origins map[string]origin) error {
	indexes, err := c.Indexes(ctx)
	if err != nil {
		return c.report("coverage", err)
	}
	c.Segments = len(indexes.Segments)
	c.checkOverlaps(indexes.Coverage.Segments)
	held := indexes.Coverage
	held.Segments = slices.Clone(held.Segments)
	for i, segment := range indexes.Segments {
		// Whether readers use the segment at all is settled by its stored bitmap.
		held.Segments[i].Untranslatable = ""
		if segment.Stored == nil {
			c.note("segment %s of index %q has no recorded coverage", segment.UUID, segment.Index)
			continue
		}
		if segment.HoldsRowIDs || segment.Stored.IsEmpty() {
			continue
		}
		fragments, err := c.heldFragments(ctx, segment, origins[segment.UUID], indexes.History)
		if err != nil {
			return err
		}
		emptied, err := c.emptiedSources(ctx, roaring.AndNot(segment.Stored, fragments), indexes.History)
		if err := c.report("history", err); err != nil {
			return err
		}
		held.Segments[i].Stored = roaring.Or(fragments, emptied)
	}
	reachable := held.Derive()
	for i, claimed := range indexes.Coverage.Derive() {
		if claimed == nil {
			continue
		}
		segment := indexes.Segments[i]
		if missing := c.withLiveRows(roaring.AndNot(claimed, reachable[i])); len(missing) > 0 {
			c.fault("coverage", "segment %s of index %q claims fragments %s, but cannot reach all their rows, "+
				"which queries silently miss", segment.UUID, segment.Index, coverage.FormatIDs(missing))
			continue
		}
		namedEarly := roaring.AndNot(roaring.And(segment.Stored, c.Live), held.Segments[i].Stored)
		if c.madeByPartition(namedEarly, indexes.History) {
			c.note("segment %s of index %q names destinations while its files hold old addresses; "+
				"it will miss their rows once the history is trimmed", segment.UUID, segment.Index)
		}
	}
	return nil
}

func (c *checker) checkOverlaps(segments []coverage.Segment) {
	uuids := map[string]bool{}
	for _, segment := range segments {
		if uuids[segment.UUID] {
			c.fault("coverage", "two segments have the uuid %s", segment.UUID)
		}
		uuids[segment.UUID] = true
	}
	overlaps := txn.Overlaps(segments)
	for _, name := range slices.Sorted(maps.Keys(overlaps)) {
		c.fault("coverage", "segments of index %q overlap in fragments %s; rebuild the index",
			name, coverage.FormatIDs(overlaps[name].ToArray()))
	}
}

func (c *checker) withLiveRows(fragments *roaring.Bitmap) []uint32 {
	return slices.DeleteFunc(fragments.ToArray(), func(id uint32) bool {
		return c.Fragment(id).PhysicalRows == c.Fragment(id).DeletionFile.GetNumDeletedRows()
	})
}

func (c *checker) madeByPartition(fragments *roaring.Bitmap, history *table.History) bool {
	return slices.ContainsFunc(history.Records, func(record table.Record) bool {
		return record.Legacy == nil && slices.ContainsFunc(table.IDs(record.Destinations), fragments.Contains)
	})
}

func (c *checker) heldFragments(
	ctx context.Context, segment table.Segment, from origin, history *table.History,
) (*roaring.Bitmap, error) {
	if index.TypeOf(segment.Entry).ProvesCoverage {
		held, err := c.scanFragments(ctx, segment)
		switch {
		case err == nil:
			// A fragment that had no live row left at the time is held without an entry.
			held.Or(emptySources(history))
			return held, nil
		case errors.Is(err, errs.ErrUnsupported):
			c.note("the addresses in segment %s of index %q were not read: %v", segment.UUID, segment.Index, err)
		case errors.Is(err, fs.ErrNotExist):
			// The check of the files reports it.
		default:
			if err := c.report("file", err); err != nil {
				return nil, err
			}
		}
	}
	if !from.first && history.Tagged() {
		c.note("the version that added segment %s of index %q has been cleaned up, "+
			"so only later changes to its coverage were checked", segment.UUID, segment.Index)
	}
	return cmp.Or(from.stored, segment.Stored), nil
}

// scanFragments returns the fragments of all addresses in a segment's files.
func (c *checker) scanFragments(ctx context.Context, segment table.Segment) (*roaring.Bitmap, error) {
	files, err := c.OpenSegment(ctx, segment.Entry, nil)
	if err != nil {
		return nil, err
	}
	held := roaring.New()
	var seen [1024]uint64 // a recent fragment id + 1, by its low bits
	return held, index.Scan(ctx, files, func(addresses []uint64) error {
		for _, address := range addresses {
			if id := address >> 32; seen[id%1024] != id+1 {
				seen[id%1024] = id + 1
				held.Add(uint32(id))
			}
		}
		return nil
	})
}

func emptySources(history *table.History) *roaring.Bitmap {
	empty := roaring.New()
	for _, record := range history.Records {
		for _, source := range record.Sources {
			if source.PhysicalRows == source.NumDeletedRows {
				empty.Add(uint32(source.Id))
			}
		}
	}
	return empty
}
