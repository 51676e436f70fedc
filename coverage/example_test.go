package coverage_test

import (
	"fmt"
	"log"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
)

func ExampleTable_Propose() {
	table := coverage.Table{
		Live: roaring.BitmapOf(0, 1, 2),
		Segments: []coverage.Segment{
			{UUID: "a", Index: "by_id", Stored: roaring.BitmapOf(0, 1, 2)},
			{UUID: "b", Index: "by_tag", Stored: roaring.BitmapOf(0, 1)},
		},
	}
	rewrite := coverage.Rewrite{Sources: []uint32{0, 1, 2}, Destinations: []coverage.Ref{{ID: 3}, {ID: 4}}}
	proposal, err := table.Propose(rewrite)
	if err != nil {
		log.Fatal(err)
	}
	for _, a := range proposal.Adjustments {
		fmt.Println(a.Index, "adds", coverage.FormatRefs(a.Add), "and removes", coverage.FormatIDs(a.Remove))
	}
	fmt.Println(strings.ReplaceAll(proposal.Findings[0].Message, "; ", ";\n"))
	// Output:
	// by_id adds 3-4 and removes 0-2
	// by_tag adds none and removes 0-1
	// index "by_tag" does not cover fragments 2, so it loses every destination;
	// rewriting these groups apart avoids that: 0-1 | 2
}
