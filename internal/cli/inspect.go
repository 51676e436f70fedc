package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/job"
)

var inspectCommand = command{
	name: "inspect", summary: "describe a row map, a permutation, a table or a plan",
	usage: []string{"remap inspect MAP | TABLE | PLAN", "remap inspect TABLE --key COLUMNS"},
	about: `
Describe a row map, a permutation, a table's indexes against its fragments, or a plan.
MAP is a row map or a permutation, of which every block is checked.`,
	example: "remap inspect events.lance",
	define:  defineInspect,
}

func defineInspect(c *call) func(context.Context) error {
	var version uint64
	flagOf(c, &version, parseVersion, "version", "the version `V` of a table (default the latest)")
	var key []string
	flagOf(c, &key, parseNames, "key",
		"say how well a table is clustered by the key `COLUMNS`, such as region,day, or by a vector index of that name")
	c.resourceFlags()
	return func(ctx context.Context) error {
		args, err := c.arguments("MAP, TABLE or PLAN")
		if err != nil {
			return err
		}
		var report any
		if key != nil {
			report, err = job.InspectKeys(ctx, c.start(), args[0], version, key)
		} else {
			report, err = job.Inspect(ctx, c.start(), args[0], version)
		}
		if err != nil {
			return err
		}
		return c.print(report, func(out io.Writer) {
			switch report := report.(type) {
			case *job.MapReport:
				printMap(out, report)
			case *job.TableReport:
				printTableReport(out, report)
			case *job.KeyReport:
				printKey(out, report)
			case *job.PlanReport:
				printPlan(out, report)
			}
		})
	}
}

func printMap(out io.Writer, r *job.MapReport) {
	sources := "not noted"
	if r.Sources != nil {
		items := make([]string, len(r.Sources))
		for i, source := range r.Sources {
			items[i] = fmt.Sprintf("%d:%d", source.ID, source.Rows)
		}
		sources = shortened(strings.Join(items, ","))
	}
	if r.TableVersion != 0 {
		sources += fmt.Sprintf(" of table version %d", r.TableVersion)
	}
	size := byteSize(r.Bytes)
	bitsPerRow := fmt.Sprintf("%.2f", r.BitsPerRow)
	if r.CountsBytes > 0 {
		size += ", of which counts " + byteSize(r.CountsBytes)
		bitsPerRow += ", counts left out"
	}
	fmt.Fprintf(out, "%s %s, file format %s\n", strings.ReplaceAll(r.Kind, "_", " "), r.Path, r.FileFormat)
	printTable(out, [][]any{
		{"rows", fmt.Sprintf("%s (%s live, %s deleted)", number(r.Rows), number(r.LiveRows), number(r.DeletedRows))},
		{"destinations", number(r.Destinations)},
		{"blocks", fmt.Sprintf("%s of %s rows", number(r.Blocks), number(r.BlockRows))},
		{"size", size},
		{"bits per row", bitsPerRow},
		{"sources", sources},
	})
	fmt.Fprintln(out)
	printHistogram(out, r.Histogram)
}

func printHistogram(out io.Writer, buckets []job.Bucket) {
	const barWidth = 40
	tallest := 1
	for _, b := range buckets {
		tallest = max(tallest, b.Destinations)
	}
	rows := [][]any{{"rows", "destinations"}}
	for _, b := range buckets {
		bar := strings.Repeat("#", (b.Destinations*barWidth+tallest-1)/tallest)
		size := number(b.MinRows) + " to " + number(b.MaxRows)
		rows = append(rows, []any{size, strings.TrimSpace(bar + " " + number(b.Destinations))})
	}
	printTable(out, rows)
}

func printTableReport(out io.Writer, r *job.TableReport) {
	ids := make([]uint32, len(r.Fragments))
	var deleted uint64
	for i, fragment := range r.Fragments {
		ids[i] = fragment.ID
		deleted += fragment.DeletedRows
	}
	rowIDs := "addresses"
	if r.StableRowIDs {
		rowIDs = "stable"
	}
	fmt.Fprintf(out, "table %s, version %d\n", r.Path, r.Version)
	printTable(out, [][]any{
		{"writer", fmt.Sprintf("%s, file format %s", cmp.Or(r.Writer, "not recorded"), r.FileFormat)},
		{"rows", fmt.Sprintf("%s live, %s deleted", number(r.LiveRows), number(deleted))},
		{"fragments", fmt.Sprintf("%s: %s", number(len(ids)), shortIDs(ids))},
		{"row ids", rowIDs},
	})
	printSegments(out, r, ids)
	printHistory(out, r)
}

func printSegments(out io.Writer, r *job.TableReport, fragments []uint32) {
	if len(r.Segments) == 0 {
		fmt.Fprintln(out, "\nno indexes")
		return
	}
	fmt.Fprintln(out, "\nindexes against fragments (# covered, . not, + in part, ? unknown)")
	rows := [][]any{{"index", "segment", "type", "column", "coverage", "fragments"}}
	for _, s := range r.Segments {
		covered := shortIDs(s.Covered)
		if s.Stored == nil {
			covered = "unknown"
		} else if !slices.Equal(s.Stored, s.Covered) {
			covered += " (stored " + shortIDs(s.Stored) + ")"
		}
		columns := strings.Join(s.Columns, ",")
		rows = append(rows, []any{s.Index, s.UUID[:8], s.Type, columns, strip(fragments, s.Covered), covered})
	}
	printTable(out, rows)
}

func printHistory(out io.Writer, r *job.TableReport) {
	if r.HistoryVersion != nil {
		fmt.Fprintf(out, "\nhistory, version %d\n", *r.HistoryVersion)
	}
	rows := [][]any{{"transition", "sources", "destinations"}}
	for _, t := range r.History {
		rows = append(rows, []any{strings.ReplaceAll(t.Kind, "_", " "), shortIDs(t.Sources), shortIDs(t.Destinations)})
	}
	printTable(out, rows)
}

// strip draws a mark for each fragment, or for each group of them if they are many.
func strip(fragments, covered []uint32) string {
	const width = 40
	set := roaring.BitmapOf(covered...)
	var marks []byte
	for group := range slices.Chunk(fragments, max(1, (len(fragments)+width-1)/width)) {
		switch n := set.AndCardinality(roaring.BitmapOf(group...)); {
		case covered == nil:
			marks = append(marks, '?')
		case n == 0:
			marks = append(marks, '.')
		case n < uint64(len(group)):
			marks = append(marks, '+')
		default:
			marks = append(marks, '#')
		}
	}
	return string(marks)
}

func printPlan(out io.Writer, r *job.PlanReport) {
	fmt.Fprintf(out, "plan %s, read version %d\n", printable(r.UUID), r.ReadVersion)
	for i, step := range r.Steps {
		fmt.Fprintf(out, "step %d: %s\n", i+1, printable(step.Description))
		for _, action := range step.Actions {
			fmt.Fprintf(out, "  %s\n", printable(action))
		}
	}
}
