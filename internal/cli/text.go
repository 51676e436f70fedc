package cli

import (
	"fmt"
	"io"
	"strconv"
	"strings"
	"text/tabwriter"
	"unicode"

	"github.com/dustin/go-humanize"

	"github.com/rowremap/remap/coverage"
)

func number[T int | int64 | uint32 | uint64](n T) string { return humanize.Comma(int64(n)) }

func byteSize(n int64) string { return humanize.IBytes(uint64(n)) }

// printTable prints rows under the first, and nothing if there are none.
func printTable(out io.Writer, rows [][]any) {
	if len(rows) < 2 {
		return
	}
	aligned := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	for _, row := range rows {
		cells := make([]string, len(row))
		for i, cell := range row {
			cells[i] = printable(fmt.Sprint(cell))
		}
		fmt.Fprintln(aligned, "  "+strings.Join(cells, "\t"))
	}
	_ = aligned.Flush() // reports are built in memory
}

// printable quotes a stored name that would otherwise steer the terminal.
func printable(text string) string {
	if strings.ContainsFunc(text, unicode.IsControl) {
		return strconv.Quote(text)
	}
	return text
}

func shortIDs(ids []uint32) string { return shortened(coverage.FormatIDs(ids)) }

// shortened cuts a list that would fill the screen; --json has all of it.
func shortened(list string) string {
	const most = 60
	if cut := strings.LastIndexByte(list[:min(len(list), most)], ','); len(list) > most && cut > 0 {
		return list[:cut] + ",..."
	}
	return list
}
