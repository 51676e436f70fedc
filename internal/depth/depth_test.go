package depth

import (
	"strings"
	"testing"
)

func TestTheDepthCountsRangesThatShareMoreThanAnEnd(t *testing.T) {
	for text, want := range map[string]int{
		"": 0, "aa": 1, "aa aa": 1, "ab bc cd": 1, "ac bd": 2, "az bb": 1, "ab ab ab": 3, "az bc de": 2, "ad be cf": 3,
	} {
		var ranges []Range
		for _, ends := range strings.Fields(text) {
			ranges = append(ranges, Range{Low: []byte(ends[:1]), High: []byte(ends[1:])})
		}
		if got := ProfileOf(Spans(ranges)).Worst(); got != want {
			t.Errorf("%q has the depth %d, want %d", text, got, want)
		}
	}
}

// leastWrites returns, by dynamic programming, the fewest writes of equal appends that any policy can reach.
func leastWrites(appends, runs int) int {
	least := make([]int, appends+1)
	for n := range least {
		least[n] = n * (n + 1) / 2
	}
	for range runs - 1 {
		fewer := least
		least = make([]int, appends+1)
		for n := 1; n <= appends; n++ {
			least[n] = fewer[n]
			// The oldest run is last written at some append, and the later ones have one run less.
			for at := 1; at <= n; at++ {
				least[n] = min(least[n], least[at-1]+at+fewer[n-at])
			}
		}
	}
	return least[appends]
}

func TestMergesWriteNearlyAsLittleAsAnyPolicyCan(t *testing.T) {
	for _, most := range []int{1, 2, 3, 4, 5, 8} {
		for _, appends := range []int{100, 1000} {
			var sizes []int64
			var written int64
			for range appends {
				sizes = append(sizes, 1)
				if kept := Keep(sizes, most); kept < len(sizes) {
					for _, size := range sizes[kept+1:] {
						sizes[kept] += size
					}
					sizes = sizes[:kept+1]
				}
				written += sizes[len(sizes)-1]
				if len(sizes) > most {
					t.Fatalf("%d runs, above %d", len(sizes), most)
				}
			}
			least := leastWrites(appends, most)
			t.Logf("%d appends in %d runs: each is written %.1f times, and at best %.1f",
				appends, most, float64(written)/float64(appends), float64(least)/float64(appends))
			if float64(written) > 1.25*float64(least) {
				t.Errorf("%d appends in %d runs: %d writes, where %d would do", appends, most, written, least)
			}
		}
	}
}
