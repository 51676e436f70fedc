package reindex

import (
	"cmp"
	"slices"

	"github.com/rowremap/remap/internal/depth"
)

// Upkeep takes the place of the cost in cost.go on a table that is maintained. A move then always gives its rows a
// segment of their own, so that segments follow the runs of the data, are written as seldom as those, and keep
// stock compaction from joining two runs. A job that moves nothing merges segments only if they are too many.
type Upkeep struct {
	MostSegments int
	// MostBytes bounds what a job that moves nothing chooses to write, unless it is 0.
	MostBytes int64
	// Takers, unless nil, names indexes that each get all those bytes. Otherwise they are shared out by size.
	Takers []string
	// LeastBytes has what writing some segments again is known to take.
	LeastBytes SegmentBytes
	// KeepsDead leaves segments with dead entries as they are, since more of their rows are due to move.
	KeepsDead bool
}

// prefersKeeping reports whether a segment of that size, with that share of dead entries, is to keep its files.
func (c *Carry) prefersKeeping(bytes int64, dead float64) bool {
	if c.Choices.Upkeep != nil && len(c.Moves) > 0 {
		return true
	}
	return keepingIsCheaper(bytes, dead, c.Choices.segmentCost())
}

// affordable returns as many of an index's segments, from the smallest, as its share of the bytes has room for
// beside those that are written anyway.
func (c *Carry) affordable(segments, written []int) []int {
	if c.Choices.Upkeep == nil || c.Choices.Upkeep.MostBytes == 0 || len(segments) == 0 {
		return segments
	}
	room := c.shareOf(c.indexes.Segments[segments[0]].Index)
	bytesOf := func(i int) int64 {
		segment := c.indexes.Segments[i]
		return max(liveBytes(c.Head, segment.Entry), c.Choices.Upkeep.LeastBytes[segment.UUID])
	}
	for _, i := range written {
		room -= bytesOf(i)
	}
	segments = slices.Clone(segments)
	slices.SortFunc(segments, func(a, b int) int { return cmp.Compare(bytesOf(a), bytesOf(b)) })
	for n, i := range segments {
		room -= bytesOf(i)
		if room < 0 {
			return segments[:n]
		}
	}
	return segments
}

// shareOf returns the part of MostBytes that an index gets.
func (c *Carry) shareOf(name string) int64 {
	upkeep := c.Choices.Upkeep
	if slices.Contains(upkeep.Takers, name) {
		return upkeep.MostBytes
	}
	if upkeep.Takers != nil {
		return 0
	}
	var all int64
	for _, segment := range c.indexes.Segments {
		all += entryBytes(segment.Entry)
	}
	own := c.bytesOf(c.segmentsOf(name)...)
	return int64(float64(upkeep.MostBytes) * float64(own) / float64(max(all, 1)))
}

func (c *Carry) bytesOf(segments ...int) (bytes int64) {
	for _, i := range segments {
		bytes += entryBytes(c.indexes.Segments[i].Entry)
	}
	return bytes
}

// surplus returns those of some idle segments that join the ones that are written anyway, so that few enough are left.
func (c *Carry) surplus(idle, written []int) []int {
	most := c.Choices.Upkeep.MostSegments
	if len(idle)+min(len(written), 1) <= most {
		return nil
	}
	rowsOf := func(i int) int64 { return c.physicalRows(c.coveredNow[i]) }
	idle = slices.SortedStableFunc(slices.Values(idle), func(a, b int) int { return cmp.Compare(rowsOf(b), rowsOf(a)) })
	var sizes []int64
	for _, i := range idle {
		sizes = append(sizes, rowsOf(i))
	}
	staying := most - 1
	if len(written) == 0 {
		staying = depth.Keep(sizes, most)
	}
	merged := c.affordable(idle[staying:], written)
	if len(idle)-len(merged) < most {
		return union(merged)
	}
	// The limit is out of reach, and each run would spend its budget on adding a little to the same segment.
	return growingByHalf(c.sized(merged), c.bytesOf(written...))
}
