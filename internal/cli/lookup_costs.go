package cli

import (
	"fmt"
	"io"
	"math"

	"github.com/rowremap/remap/job"
)

// printLookupCosts prints nothing if there are none.
func printLookupCosts(out io.Writer, costs []job.LookupCost) {
	if len(costs) == 0 {
		return
	}
	rows := [][]any{{"column", "now", "when sorted", "change"}}
	for _, cost := range costs {
		column := cost.Column
		if cost.IsKey {
			column += " (key)"
		}
		rows = append(rows, []any{column, number(cost.RowsReadNow), number(cost.RowsReadAfter), changeOf(cost)})
	}
	fmt.Fprintln(out, "rows that a lookup of one value reads (estimated)")
	printTable(out, rows)
}

func changeOf(cost job.LookupCost) string {
	const leastChange = 1.5 // below it the estimate cannot tell
	now, after := float64(max(cost.RowsReadNow, 1)), float64(max(cost.RowsReadAfter, 1))
	times := number(int64(math.Round(max(after/now, now/after))))
	switch {
	case after >= leastChange*now:
		return times + " times dearer"
	case now >= leastChange*after:
		return times + " times cheaper"
	}
	return "about the same"
}
