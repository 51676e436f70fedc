package reindex

import (
	"math/bits"
	"slices"
	"testing"
)

func TestKeepingIsCheaperBelowAQuarter(t *testing.T) {
	for _, c := range []struct {
		bytes int64
		dead  float64
		want  bool
	}{
		{1 << 40, 0.249, true},
		{1 << 40, 0.25, false},
		{2 << 20, 0.12, true},
		{2 << 20, 0.13, false},
		{1 << 20, 0.001, false},
		{0, 0, false},
	} {
		if got := keepingIsCheaper(c.bytes, c.dead, DefaultSegmentCost); got != c.want {
			t.Errorf("%d bytes, of which %v are dead: got %t", c.bytes, c.dead, got)
		}
	}
}

func TestWorthMerging(t *testing.T) {
	const cost = 10
	for _, c := range []struct {
		sizes    []int64
		newBytes int64
		want     []int
	}{
		{[]int64{1000, 100}, 0, nil},
		{[]int64{1000, 100}, 90, []int{1}},
		{[]int64{1000, 100, 100}, 0, []int{1, 2}},
		{[]int64{400, 100, 200}, 100, []int{0, 1, 2}},
		{[]int64{1000, 5}, 0, []int{1}},
	} {
		var idle []sizedSegment
		for i, bytes := range c.sizes {
			idle = append(idle, sizedSegment{i, bytes})
		}
		if got := worthMerging(idle, c.newBytes, cost); !slices.Equal(got, c.want) {
			t.Errorf("%v beside %d new bytes: got %v, want %v", c.sizes, c.newBytes, got, c.want)
		}
	}
}

func TestWhichSegmentsGrowByHalf(t *testing.T) {
	for _, c := range []struct {
		sizes    []int64
		newBytes int64
		want     []int
	}{
		{[]int64{5100, 5000}, 0, []int{0, 1}},
		{[]int64{20, 5000, 6000}, 0, []int{0, 1, 2}},
		{[]int64{1000, 2000}, 0, []int{0, 1}},
		{[]int64{1000, 2001}, 0, nil},
		{[]int64{5000}, 20, nil},
		{[]int64{5000, 30}, 20, []int{1}},
	} {
		var idle []sizedSegment
		for i, bytes := range c.sizes {
			idle = append(idle, sizedSegment{i, bytes})
		}
		if got := growingByHalf(idle, c.newBytes); !slices.Equal(got, c.want) {
			t.Errorf("%v beside %d new bytes: got %v, want %v", c.sizes, c.newBytes, got, c.want)
		}
	}
}

func TestMergesAreLogarithmic(t *testing.T) {
	const appends, size = 1000, 100 << 20
	var segments []sizedSegment
	var written int64
	for night := range appends {
		merged := sizedSegment{night, size}
		taken := worthMerging(segments, size, DefaultSegmentCost)
		var left []sizedSegment
		for _, segment := range segments {
			if slices.Contains(taken, segment.position) {
				merged.bytes += segment.bytes
			} else {
				left = append(left, segment)
			}
		}
		segments = slices.Concat(left, []sizedSegment{merged})
		written += merged.bytes
		if len(segments) > bits.Len(uint(night+1)) {
			t.Fatalf("%d segments after %d appends", len(segments), night+1)
		}
	}
	if times := written / (appends * size); times > 10 {
		t.Errorf("each entry is written %d times", times)
	}
}
