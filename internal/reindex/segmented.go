package reindex

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

// Segmented is an index whose rows are in several segments.
type Segmented struct {
	Name string
	// Covered has the fragments of each segment that covers any.
	Covered []*roaring.Bitmap
	// Merges says that an eager move may mix the rows of all of them, since they can become one segment.
	Merges bool
	// HoldsRowIDs says that they have stable row ids, and not addresses.
	HoldsRowIDs bool
	// sameCentroids is false for vector segments that only a new training can make one.
	sameCentroids bool
	segments      int
}

// Mending returns the call on a pylance dataset ds that makes the segments one.
func (s Segmented) Mending() string {
	if !s.sameCentroids {
		return optimizeCall(s.Name, "retrain=True")
	}
	return optimizeCall(s.Name, fmt.Sprint("num_indices_to_merge=", s.segments))
}

// CoveringCall returns the call on a pylance dataset ds after which an index has all rows.
//
// It merges all segments, since Lance would find an updated row in its old one too. A vector search does
// not, and the last segment is enough to keep the new rows out of a graph of their own. The values of all
// segments could outnumber the keys of a narrow dictionary, on which Lance panics.
func CoveringCall(s *table.Snapshot, name string) string {
	segments := 0
	for _, entry := range s.Indices {
		if entry.Name != name {
			continue
		}
		segments++
		if index.TypeOf(entry).Partitioned || s.HasNarrowKeys(entry) {
			break
		}
	}
	return optimizeCall(name, fmt.Sprint("num_indices_to_merge=", segments))
}

// optimizeCall returns pylance's optimize_indices for one index, with a further argument.
func optimizeCall(name, argument string) string {
	quoted, _ := json.Marshal(name) // a string cannot fail, and Python reads the result as the same one
	return fmt.Sprintf("ds.optimize.optimize_indices(index_names=[%s], %s)", quoted, argument)
}

// SegmentedIndexes returns those of a version, by name. It reads the metadata of their files.
func SegmentedIndexes(ctx context.Context, s *table.Snapshot) ([]Segmented, error) {
	c, err := newCarry(ctx, CarryRequest{Head: s})
	if errors.Is(err, errs.ErrUnsupported) {
		return nil, nil // a job that moves rows is refused when it plans its own carry
	}
	if err != nil {
		return nil, err
	}
	segments := map[string][]int{}
	for i, covered := range c.coveredNow {
		if covered != nil && !covered.IsEmpty() {
			name := c.indexes.Segments[i].Index
			segments[name] = append(segments[name], i)
		}
	}
	maps.DeleteFunc(segments, func(_ string, own []int) bool { return len(own) == 1 })

	names := slices.Sorted(maps.Keys(segments))
	indexes := make([]Segmented, len(names))
	return indexes, parallel.Do(ctx, s.SideBySide(), len(names), func(_, at int) (err error) {
		found := &indexes[at]
		found.Name = names[at]
		for _, i := range segments[found.Name] {
			found.Covered = append(found.Covered, c.coveredNow[i])
		}
		found.HoldsRowIDs = c.indexes.Segments[segments[found.Name][0]].HoldsRowIDs
		found.segments = len(c.segmentsOf(found.Name))
		found.Merges, err = c.canMerge(ctx, segments[found.Name])
		found.sameCentroids = found.Merges || !c.differInCentroids(ctx, segments[found.Name])
		return errs.At(err, "index %q", found.Name)
	})
}

// differInCentroids is only for advice, so it says no of files that cannot be read.
func (c *Carry) differInCentroids(ctx context.Context, segments []int) bool {
	digests := map[string]bool{}
	for _, i := range segments {
		files, err := c.Head.OpenSegment(ctx, c.indexes.Segments[i].Entry, nil)
		if err != nil || !files.Type.Partitioned {
			return false
		}
		digest, err := index.CentroidsDigest(ctx, files)
		if err != nil {
			return false
		}
		digests[fmt.Sprint(digest)] = true
	}
	return len(digests) > 1
}

// canMerge says no for damaged files, which stop only a job that needs them.
func (c *Carry) canMerge(ctx context.Context, segments []int) (bool, error) {
	_, err := c.newOptionalTask(ctx, segments, c.coveredAfter)
	if errors.Is(err, errs.ErrUnsupported) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist) {
		return false, nil
	}
	return err == nil, err
}
