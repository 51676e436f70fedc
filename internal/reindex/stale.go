package reindex

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
)

// CheckTrim refuses a history that a segment needs although its metadata does not say so.
func CheckTrim(ctx context.Context, head *table.Snapshot) error {
	c, err := newCarry(ctx, CarryRequest{Head: head})
	if err != nil {
		return err
	}
	for _, segment := range c.indexes.Segments {
		if segment.Stored == nil || c.looksOld(segment) {
			continue
		}
		hidden, err := c.hidesOldAddresses(ctx, segment)
		if err != nil {
			return err
		}
		if hidden {
			return errs.Unsupported("index %q holds old addresses although it was built after they moved; "+
				"run remap indexes", segment.Index)
		}
	}
	return nil
}

// origins adds the fragments whose addresses may be in a segment although its
// bitmap has moved on, as it does under a version 0 history.
func (c *Carry) origins(stored *roaring.Bitmap) *roaring.Bitmap {
	isTagged := func(record table.Record) bool { return record.Legacy == nil }
	legacy := slices.DeleteFunc(slices.Clone(c.records), isTagged)
	return coverage.Table{History: table.Transitions(legacy)}.Origins(stored)
}

func sourcesOf(records []table.Record) *roaring.Bitmap {
	sources := roaring.New()
	for _, record := range records {
		sources.AddMany(table.IDs(record.Sources))
	}
	return sources
}

func (c *Carry) holdsOldAddresses(ctx context.Context, i int) (bool, error) {
	segment := c.indexes.Segments[i]
	if segment.Stored == nil {
		// Readers of a tagged history leave such a segment out.
		return !c.indexes.Coverage.Tagged && len(c.records) > 0, nil
	}
	if len(c.Moves) > 0 {
		isMove := func(record table.Record) bool { return record.Own }
		if slices.ContainsFunc(table.Downstream(c.records, segment.Stored), isMove) {
			return true, nil
		}
		return c.hasUnmaskedEntries(ctx, segment, c.unmaskedByMoves(i))
	}
	if c.looksOld(segment) {
		return true, nil
	}
	hidden, err := c.hidesOldAddresses(ctx, segment)
	if err != nil || hidden {
		return hidden, err
	}
	return c.hasUnmaskedEntries(ctx, segment, c.unmaskedAlready(i))
}

// looksOld goes by a segment's metadata.
func (c *Carry) looksOld(segment table.Segment) bool {
	if segment.Stored.Intersects(sourcesOf(c.records)) {
		return true
	}
	origins := c.origins(segment.Stored)
	return slices.ContainsFunc(c.records, func(record table.Record) bool {
		return builtBefore(segment, record) && slices.ContainsFunc(table.IDs(record.Destinations), origins.Contains)
	})
}

// builtBefore reports whether a version 0 record may have swapped a segment's bitmap under its files.
func builtBefore(segment table.Segment, record table.Record) bool {
	return record.Legacy != nil && segment.Entry.DatasetVersion <= record.Legacy.DatasetVersion
}

// hidesOldAddresses reads a segment that by its version was built after its rows moved.
func (c *Carry) hidesOldAddresses(ctx context.Context, segment table.Segment) (bool, error) {
	retired := roaring.AndNot(c.origins(segment.Stored), segment.Stored)
	return c.hasEntriesIn(ctx, segment, retired)
}

// hasEntriesIn says no for files that are not supported, so that their metadata counts.
func (c *Carry) hasEntriesIn(ctx context.Context, segment table.Segment, fragments *roaring.Bitmap) (bool, error) {
	if fragments.IsEmpty() {
		return false, nil
	}
	files, err := c.Head.OpenSegment(ctx, segment.Entry, c.records)
	if err != nil {
		return false, ignoreUnsupported(err)
	}
	found, err := hasAddressesIn(ctx, files, fragments)
	return found, ignoreUnsupported(err)
}

func hasAddressesIn(ctx context.Context, files *index.Segment, fragments *roaring.Bitmap) (bool, error) {
	return index.AnyAddresses(ctx, files, func(addresses []uint64) bool { return index.AnyIn(addresses, fragments) })
}

func anyLive(entries []uint64) bool {
	return slices.ContainsFunc(entries, func(entry uint64) bool { return entry != index.Dead })
}
