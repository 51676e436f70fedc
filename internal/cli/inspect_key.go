package cli

import (
	"cmp"
	"fmt"
	"io"
	"math"
	"slices"
	"strings"

	"github.com/rowremap/remap/job"
)

func printKey(out io.Writer, r *job.KeyReport) {
	name := printable(r.Column)
	if r.Index != "" {
		name = "partition of " + name
	}
	fmt.Fprintf(out, "version %d of %s: a lookup by %s touches %.1f of %s fragments on average, with %s of %s rows\n",
		r.Version, r.Path, name, r.FragmentsPerLookup, number(r.Fragments), number(r.RowsPerLookup), number(r.LiveRows))
	if r.LiveRows == 0 {
		return
	}
	fmt.Fprintf(out, "  with a zone map (zones of %s rows) it reads %s of %s rows, and would read %s when sorted\n",
		number(r.ZoneRows), number(r.RowsReadPerLookup), number(r.LiveRows), number(r.RowsReadWhenSorted))
	fmt.Fprintf(out, "  depth: %.1f on average, %s at worst\n", r.MeanDepth, number(r.WorstDepth))
	// Rounded down, so that only a sorted table shows 100%.
	fmt.Fprintf(out, "  rows in order: %.0f%%\n\n", math.Floor(100*r.ShareInOrder))
	for _, finding := range keyFindings(r) {
		fmt.Fprintln(out, finding)
	}
	printDepths(out, r.Depths)
	printRanges(out, r.Ranges)
}

// keyFindings says what is wrong, or that nothing is.
func keyFindings(r *job.KeyReport) (findings []string) {
	var unsorted, outside int
	for _, fragment := range r.Ranges {
		if fragment.OutsideIndex {
			outside++
		} else if !fragment.Sorted {
			unsorted++
		}
	}
	all := number(len(r.Ranges))
	if unsorted > 0 {
		findings = append(findings,
			fmt.Sprintf("not sorted: the rows of %s of %s fragments are out of order", number(unsorted), all))
	}
	if outside > 0 {
		findings = append(findings, fmt.Sprintf(
			"not indexed: the index lacks %s of %s fragments, which every search reads", number(outside), all))
	}
	if r.WorstDepth > 1 {
		findings = append(findings,
			fmt.Sprintf("overlapping: up to %s fragments span the same keys", number(r.WorstDepth)))
	}
	if findings == nil {
		return []string{"clustered: every fragment is sorted, and none overlaps another"}
	}
	return findings
}

// printDepths leaves out a histogram of one bar, and the depths below any that a lookup meets.
func printDepths(out io.Writer, buckets []job.DepthBucket) {
	const barWidth = 40
	first := slices.IndexFunc(buckets, func(b job.DepthBucket) bool { return b.Share > 0 })
	if len(buckets) < 2 || first < 0 {
		return
	}
	rows := [][]any{{"depth", "lookups"}}
	for _, b := range buckets[first:] {
		depths := number(b.MinDepth)
		if b.MaxDepth > b.MinDepth {
			depths += " to " + number(b.MaxDepth)
		}
		bar := strings.Repeat("#", int(math.Ceil(b.Share*barWidth)))
		rows = append(rows, []any{depths, strings.TrimSpace(fmt.Sprintf("%s %.0f%%", bar, 100*b.Share))})
	}
	fmt.Fprintln(out)
	printTable(out, rows)
}

// printRanges draws a line for each fragment, or, if they are many, for each group with about the same lowest key.
func printRanges(out io.Writer, ranges []job.KeyRange) {
	const mostLines = 16
	ranges = slices.Clone(ranges)
	slices.SortStableFunc(ranges, func(a, b job.KeyRange) int {
		return cmp.Or(cmp.Compare(a.Low, b.Low), cmp.Compare(a.High, b.High))
	})
	rows := [][]any{{"fragments", "rows", "lowest key to highest, by rank"}}
	for group := range slices.Chunk(ranges, (len(ranges)+mostLines-1)/mostLines) {
		var liveRows int64
		for _, fragment := range group {
			liveRows += fragment.LiveRows
		}
		label := fmt.Sprint(group[0].ID)
		if len(group) > 1 {
			label += fmt.Sprintf(" and %s more", number(len(group)-1))
		}
		rows = append(rows, []any{label, number(liveRows), "|" + drawRanges(group) + "|"})
	}
	fmt.Fprintln(out, "\nranges of keys (= sorted, ~ not sorted, # several of the line's fragments)")
	printTable(out, rows)
}

func drawRanges(ranges []job.KeyRange) string {
	const width = 48
	marks := []byte(strings.Repeat(" ", width))
	var covered [width]float64
	for _, r := range ranges {
		low, high := r.Low*width, r.High*width
		// A range that is too narrow to see still gets a mark.
		first := min(int(math.Round(low)), width-1)
		end := max(int(math.Round(high)), first+1)
		for cell := first; cell < end; cell++ {
			if !r.Sorted {
				marks[cell] = '~'
			} else if marks[cell] == ' ' {
				marks[cell] = '='
			}
		}
		for cell := int(low); float64(cell) < high; cell++ {
			covered[cell] += min(high, float64(cell+1)) - max(low, float64(cell))
		}
	}
	for cell, times := range covered {
		if times >= 1.5 {
			marks[cell] = '#'
		}
	}
	return string(marks)
}
