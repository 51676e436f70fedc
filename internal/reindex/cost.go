package reindex

import (
	"cmp"
	"slices"
)

// This file has the cost by which segments are kept, split, rewritten or merged. It is in bytes, and does no I/O:
//
//	cost = bytes written now + deadWeight × bytes of dead entries + SegmentCost × segments

// DefaultSegmentCost is what one more segment costs readers: a few requests, each worth some hundred kilobytes.
// The same goes for masking the dead entries of a segment that had none.
const DefaultSegmentCost = 1 << 20

// deadWeight is how many written bytes a byte of dead entries is worth, since readers load and mask it again and
// again. So a large segment is written anew once a quarter of its entries are dead.
const deadWeight = 3

// keepingIsCheaper compares leaving a segment's files, with that share of dead entries, to writing its live ones anew.
func keepingIsCheaper(bytes int64, dead float64, fixedCost int64) bool {
	keeping := float64(fixedCost) + deadWeight*dead*float64(bytes)
	rewriting := (1 - dead) * float64(bytes)
	return keeping < rewriting
}

// sizedSegment is a segment's position in its carry, and the size of its files.
type sizedSegment struct {
	position int
	bytes    int64
}

// worthMerging returns those of an index's idle segments that go into a new one, which has that many bytes so far.
//
// A segment does if writing it costs no more than it saves readers, or if it at most doubles the new one.
// The second rule keeps the number of segments, and how often an entry is written, logarithmic in the index's size.
func worthMerging(idle []sizedSegment, newBytes, segmentCost int64) []int {
	return upToLargest(idle, newBytes, func(bytes, smaller int64) bool { return bytes <= segmentCost+smaller })
}

// growingByHalf returns those of an index's idle segments whose merge is at least half as large again as any of them.
// Two of like size qualify, and yet an entry is written only a logarithmic number of times.
func growingByHalf(idle []sizedSegment, newBytes int64) []int {
	return upToLargest(idle, newBytes, func(bytes, smaller int64) bool { return bytes <= 2*smaller })
}

// upToLargest returns the largest segment that qualifies beside the new bytes and all smaller segments, and those.
func upToLargest(idle []sizedSegment, newBytes int64, qualifies func(bytes, smaller int64) bool) []int {
	idle = slices.Clone(idle)
	slices.SortStableFunc(idle, func(a, b sizedSegment) int { return cmp.Compare(a.bytes, b.bytes) })
	count := 0
	smaller := newBytes
	for i, segment := range idle {
		if qualifies(segment.bytes, smaller) {
			count = i + 1
		}
		smaller += segment.bytes
	}
	var positions []int
	for _, segment := range idle[:count] {
		positions = append(positions, segment.position)
	}
	slices.Sort(positions)
	return positions
}
