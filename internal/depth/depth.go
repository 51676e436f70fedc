// Package depth measures how far ranges of keys overlap, and chooses the merges that bound that at the least cost.
package depth

import (
	"bytes"
	"slices"
)

// Range encloses some keys, in an encoding whose bytes compare as the keys do.
type Range struct{ Low, High []byte }

// Span is a range whose ends are positions among the distinct ends of all ranges.
type Span struct{ Low, High int }

// Overlaps is false of spans that only touch.
func (s Span) Overlaps(other Span) bool { return s.Low < other.High && other.Low < s.High }

// Join returns the least span that encloses both.
func (s Span) Join(other Span) Span { return Span{min(s.Low, other.Low), max(s.High, other.High)} }

// Spans returns one for each range.
func Spans(ranges []Range) []Span {
	ends := make([][]byte, 0, 2*len(ranges))
	for _, r := range ranges {
		ends = append(ends, r.Low, r.High)
	}
	slices.SortFunc(ends, bytes.Compare)
	ends = slices.CompactFunc(ends, bytes.Equal)
	spans := make([]Span, len(ranges))
	for i, r := range ranges {
		spans[i].Low, _ = slices.BinarySearchFunc(ends, r.Low, bytes.Compare)
		spans[i].High, _ = slices.BinarySearchFunc(ends, r.High, bytes.Compare)
	}
	return spans
}

// Profile has, for each position, how many spans contain the keys between it and the next. So a span of one
// key adds nothing: a lookup that touches it needs all of its rows.
type Profile []int

// ProfileOf returns that of some spans.
func ProfileOf(spans []Span) Profile {
	var end int
	for _, s := range spans {
		end = max(end, s.High+1)
	}
	profile := make(Profile, end)
	for _, s := range spans {
		profile[s.Low]++
		profile[s.High]--
	}
	for i := 1; i < end; i++ {
		profile[i] += profile[i-1]
	}
	return profile
}

// Worst is the depth: the most spans that contain one key. It is at least 1 if there are any spans.
func (p Profile) Worst() int {
	if len(p) == 0 {
		return 0
	}
	return max(slices.Max(p), 1)
}
