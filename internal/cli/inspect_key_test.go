package cli

import (
	"strings"
	"testing"

	"github.com/rowremap/remap/job"
)

func TestThePictureOfManyFragmentsIsShortAndShowsOverlap(t *testing.T) {
	const fragments = 10_000
	for _, runs := range []int{1, 4} {
		var ranges []job.KeyRange
		width := float64(runs) / fragments
		for i := range fragments {
			low := float64(i/runs) * width
			ranges = append(ranges, job.KeyRange{ID: uint32(i), Low: low, High: min(low+width, 1), Sorted: true})
		}
		var out strings.Builder
		printRanges(&out, ranges)
		_, picture, _ := strings.Cut(out.String(), "by rank\n")
		if strings.Count(picture, "\n") != 16 || strings.Contains(picture, "#") != (runs > 1) {
			t.Errorf("%d runs look like this:\n%s", runs, picture)
		}
	}
}

func TestPrintLookupCosts(t *testing.T) {
	var out strings.Builder
	printLookupCosts(&out, []job.LookupCost{
		{Column: "dest", IsKey: true, RowsReadNow: 300_000, RowsReadAfter: 15_000},
		{Column: "day", RowsReadNow: 2000, RowsReadAfter: 60_000},
		{Column: "empty"},
	})
	const want = `rows that a lookup of one value reads (estimated)
  column      now      when sorted  change
  dest (key)  300,000  15,000       20 times cheaper
  day         2,000    60,000       30 times dearer
  empty       0        0            about the same
`
	if out.String() != want {
		t.Errorf("got\n%s", out.String())
	}
}
