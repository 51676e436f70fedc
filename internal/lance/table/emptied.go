package table

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
)

// CoverEmptied takes the sources of each of some rewrites that were planned on an earlier version. A source that
// has since lost all its rows is not in t, and no segment that was built later names it. Yet such a segment lacks
// none of its rows. So where an index covers all other sources, the result has them in one of its bitmaps.
func CoverEmptied(t coverage.Table, rewrites [][]uint32) coverage.Table {
	emptied := roaring.AndNot(roaring.BitmapOf(slices.Concat(rewrites...)...), t.Live)
	if emptied.IsEmpty() {
		return t
	}
	planned := t
	planned.Live = roaring.Or(t.Live, emptied)
	derived := planned.Derive()
	t.Segments = slices.Clone(t.Segments)
	for _, ids := range rewrites {
		sources := roaring.BitmapOf(ids...)
		// By index: a segment that covers some of the sources, and those that none covers.
		holder, missing := map[string]int{}, map[string]*roaring.Bitmap{}
		for i, segment := range t.Segments {
			if derived[i] == nil || !derived[i].Intersects(sources) {
				continue
			}
			if missing[segment.Index] == nil {
				holder[segment.Index], missing[segment.Index] = i, sources.Clone()
			}
			missing[segment.Index].AndNot(derived[i])
		}
		for name, i := range holder {
			if !missing[name].Intersects(t.Live) {
				t.Segments[i].Stored = roaring.Or(t.Segments[i].Stored, missing[name])
			}
		}
	}
	return t
}
