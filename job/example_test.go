package job_test

import (
	"context"
	"fmt"
	"log"

	"github.com/rowremap/remap/job"
)

func ExampleCoverage() {
	report, err := job.Coverage(context.Background(), job.CoverageOptions{
		Table:          "../testdata/tables/indexed13.lance",
		Map:            "../testdata/formats/map_v1.lance",
		DestinationIDs: []uint32{6, 7, 8, 9},
	})
	if err != nil {
		log.Fatal(err)
	}
	for _, adjustment := range report.Adjustments[2:4] {
		fmt.Println(adjustment.Index, len(adjustment.Add), adjustment.Remove)
	}
	fmt.Println(report.Groups)
	// Output:
	// flag_idx 0 [0 1 2 3 4]
	// num_idx 4 [0 1 2 3 4 5]
	// [[0 1 2] [3 4] [5]]
}
