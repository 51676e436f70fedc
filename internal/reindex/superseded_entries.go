package reindex

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"slices"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
)

// An update leaves the entry of a row's old value in its segment: under the same address if it was in place, and under
// the same id on a table with stable row ids. Lance 13 and 14 ignore such a superseded entry only until any segment of
// the index covers the row again. From then on a lookup finds the row by its old value too. So a job that covers the
// row also writes the old segment anew. That holds for zones too, whose sets of null rows are exact.
// Only vector searches go by each segment's own fragments.

// addPurges adds a task for each segment that has superseded entries of the rows that the choices cover.
func (c *Carry) addPurges(ctx context.Context) error {
	for _, name := range slices.Sorted(maps.Keys(c.Choices.ByIndex)) {
		siblings := c.segmentsOf(name)
		choice := c.Choices.ByIndex[name]
		if !c.Choices.Settled {
			found, err := c.withSupersededEntries(ctx, siblings, coveredBy(choice))
			if err != nil {
				return errs.At(err, "index %q", name)
			}
			choice.Takes = c.uuidsOf(found)
			c.chosen[name] = choice
		}
		if err := c.addPurgesOf(ctx, c.among(siblings, choice.Takes), siblings); err != nil {
			return errs.At(err, "index %q", name)
		}
	}
	return nil
}

func (c *Carry) addPurgesOf(ctx context.Context, segments, siblings []int) error {
	for len(segments) > 0 {
		group := c.sharingDestinations(segments[0], siblings)
		segments = slices.DeleteFunc(segments, func(i int) bool { return slices.Contains(group, i) })
		if c.coversNothing(group[0]) {
			continue // it is dropped
		}
		tasks, err := c.tasksOf(ctx, group)
		if err != nil {
			return err
		}
		c.Tasks = append(c.Tasks, tasks...)
	}
	return nil
}

// LeaveOutUpdated narrows a gap to the newest fragments that can be covered without writing any segment anew.
func (g *Gap) LeaveOutUpdated(ctx context.Context, s *table.Snapshot) error {
	c, err := newCarry(ctx, CarryRequest{Head: s})
	if err != nil {
		return err
	}
	ids := g.Fragments.ToArray()
	first := sort.Search(len(ids), func(i int) bool {
		found, failure := c.withSupersededEntries(ctx, c.segmentsOf(g.Name), roaring.BitmapOf(ids[i:]...))
		err = cmp.Or(err, failure)
		return len(found) == 0
	})
	g.Fragments = roaring.BitmapOf(ids[first:]...)
	return errs.At(err, "index %q", g.Name)
}

func (c *Carry) segmentsOf(name string) []int {
	var segments []int
	for i, segment := range c.indexes.Segments {
		if segment.Index == name {
			segments = append(segments, i)
		}
	}
	return segments
}

// withSupersededEntries returns those of some segments that have entries of the rows of fragments that none covers.
func (c *Carry) withSupersededEntries(ctx context.Context, segments []int, fragments *roaring.Bitmap) ([]int, error) {
	if fragments.IsEmpty() {
		return nil, nil
	}
	var found []int
	for _, i := range segments {
		has, err := c.hasSupersededEntries(ctx, c.indexes.Segments[i], fragments)
		if err != nil {
			return nil, err
		}
		if has {
			found = append(found, i)
		}
	}
	return found, nil
}

func (c *Carry) hasSupersededEntries(ctx context.Context, segment table.Segment, of *roaring.Bitmap) (bool, error) {
	if segment.Ranked || isUntrained(segment) {
		return false, nil
	}
	files, err := c.Head.OpenSegment(ctx, segment.Entry, c.records)
	if err != nil {
		return false, err
	}
	suspects, err := c.olderThan(ctx, segment, of)
	if err != nil || suspects.IsEmpty() {
		return false, err
	}
	if segment.HoldsRowIDs {
		files.Rows = noRows
		return idRows{head: c.Head, fragments: suspects, deletedIn: c.Head}.anyFiltered(ctx, files, anyLive)
	}
	// Readers take an address through the history, so it counts where it ends.
	return hasAddressesIn(ctx, files, c.after.Origins(suspects))
}

// olderThan returns those of some fragments that may have rows from before a segment was committed.
// That spares reading the segment where rows were only appended.
func (c *Carry) olderThan(ctx context.Context, segment table.Segment, of *roaring.Bitmap) (*roaring.Bitmap, error) {
	then, err := c.earlyVersionWith(ctx, segment)
	if err != nil || then == nil {
		return of, err
	}
	if !segment.HoldsRowIDs {
		existed := roaring.New()
		existed.AddRange(0, then.NextFragmentID())
		return roaring.And(of, table.Reached(c.records, existed)), nil
	}
	isOlder := func(run rowids.Run) bool { return run.First < then.Manifest.NextRowId }
	older := roaring.New()
	for _, fragment := range c.fragments(of) {
		ids, err := c.Head.RowIDs(ctx, fragment)
		if err != nil {
			return nil, err
		}
		if slices.ContainsFunc(ids, isOlder) {
			older.Add(uint32(fragment.Id))
		}
	}
	return older, nil
}

// versions lists the table's once. Only one goroutine looks for superseded entries.
func (c *Carry) versions(ctx context.Context) (_ []uint64, err error) {
	if c.listed == nil {
		c.listed, err = c.Head.Versions(ctx)
	}
	return c.listed, err
}

// earlyVersionWith returns the first version that remains after the one that a segment was built on,
// or nil if that does not have the segment.
func (c *Carry) earlyVersionWith(ctx context.Context, segment table.Segment) (*table.Snapshot, error) {
	versions, err := c.versions(ctx)
	if err != nil {
		return nil, err
	}
	at, _ := slices.BinarySearch(versions, segment.Entry.DatasetVersion+1)
	if at == len(versions) {
		return nil, nil
	}
	then, err := c.Head.At(ctx, versions[at])
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil // it was cleaned up just now
	}
	if err != nil {
		return nil, err
	}
	for _, entry := range then.Indices {
		if table.UUIDText(entry.Uuid) == segment.UUID {
			return then, nil
		}
	}
	return nil, nil
}
