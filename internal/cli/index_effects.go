package cli

import (
	"fmt"
	"io"
	"strings"

	"github.com/rowremap/remap/job"
)

var effects = map[string]string{
	"rewritten": "its files are rewritten",
	"rebuilt":   "its zones are made anew from the moved rows",
	"deferred":  "readers translate it through the history",
	"adjusted":  "it holds row ids, so only its coverage changes",
	"withdrawn": "it gives up the moved rows",
	"untouched": "it covers none of the sources",
}

func printEffects(out io.Writer, indexes []job.IndexEffect) {
	rows := [][]any{{"index", "type", "choice", "to write", "what happens"}}
	for _, index := range indexes {
		rows = append(rows, []any{index.Name, index.Type, index.Choice, byteSize(index.WriteBytes), whatHappens(index)})
	}
	printTable(out, rows)
}

func whatHappens(index job.IndexEffect) string {
	if index.Reason != "" {
		return index.Reason
	}
	text := effects[index.Effect]
	switch index.Choice {
	case "create":
		return "it is made over all rows"
	case "extend":
		return "it gets " + counted(index.NewRows, "new row")
	case "split":
		text = "the moved rows get a segment of their own"
	case "merge":
		text = fmt.Sprintf("%d segments become %d", index.SegmentsReplaced, index.SegmentsWritten)
	}
	if index.NewRows > 0 {
		text += "; it gets " + counted(index.NewRows, "new row")
	}
	return text
}

func counted[T int | int64](n T, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return number(n) + " " + noun + "s"
}

func printUnindexed(out io.Writer, indexes []job.Unindexed) {
	for _, index := range indexes {
		why := ""
		if index.Reason != "" {
			why = ": " + printable(index.Reason)
		}
		fmt.Fprintf(out, "  index %q (%s) lacks %s, in fragments %s%s\n",
			index.Name, index.Type, counted(index.Rows, "row"), shortIDs(index.Fragments), why)
		if index.Reason == "" {
			fmt.Fprintln(out, "    remap indexes --extend covers them, or says why it cannot")
		}
		if index.Pylance != "" {
			fmt.Fprintf(out, "    pylance covers them with %s\n", printable(index.Pylance))
		}
	}
}

func printUnindexedKey(out io.Writer, columns []string) {
	if len(columns) > 0 {
		fmt.Fprintf(out, "  there is no index on %s, so Lance prunes nothing by this order; --index-key adds one\n",
			printable(strings.Join(columns, ", ")))
	}
}
