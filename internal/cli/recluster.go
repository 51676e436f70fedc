package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/job"
)

var reclusterCommand = command{
	name: "recluster", summary: "recluster or compact a table and keep its indexes",
	usage: []string{
		"remap recluster TABLE --by COLUMNS [--curve hilbert] [--keep-order | --defer] [--index-key]",
		"remap recluster TABLE --by-index NAME | --labels FILE",
		"remap recluster TABLE [--target-rows N] [--target-size SIZE]",
	},
	about: `
Sort a table's rows by a key into new fragments, carry the indexes over, check, and commit once.
Moved rows that an index lacks are added to it. Fragments that are in order already stay. With no
key, compact the fragments that are small. Either way a fragment moves if over a tenth of its rows
are deleted; a compaction with --fragments drops every deleted row of those. Appends, deletes and
upserts by other writers meanwhile are kept. After an interruption the same command goes on from the
finished tasks, and with no new data it changes nothing.`,
	example: "remap recluster events.lance --by region,day",
	define: func(c *call) func(context.Context) error {
		var o job.ReclusterOptions
		c.reclusterFlags(&o)
		c.planFlags(&o.CommitOptions)
		return changing(c, &o.CommitOptions, []string{"TABLE"}, nil,
			func(ctx context.Context) (*job.ReclusterReport, error) { return job.Recluster(ctx, o) }, printRecluster)
	},
}

func (c *call) keyFlags(by *[]string, curve, byIndex *string) {
	flagOf(c, by, parseNames, "by", "sort the rows by the key `COLUMNS`, such as region,day")
	c.flags.StringVar(curve, "curve", "", "order the key along the `CURVE` hilbert, so that its columns weigh the same")
	flagOf(c, byIndex, notEmpty, "by-index", "sort the rows by their partition in the vector index `NAME`")
}

func (c *call) moveFlags(taskBytes *int64, indexKey, spillRowIDs *bool) {
	flagOf(c, taskBytes, parseMemory, "task-size", "have one task read about `SIZE` at most, from 1MiB (default 16GiB)")
	c.flags.BoolVar(indexKey, "index-key", false, "add a zone map on each key column that has no index")
	c.flags.BoolVar(spillRowIDs, "spill-row-ids", false,
		"keep stable row ids in data files, not in the manifest; shuts out Lance before 14")
}

func (c *call) reclusterFlags(o *job.ReclusterOptions) {
	c.keyFlags(&o.By, &o.Curve, &o.ByIndex)
	flagOf(c, &o.Labels.Path, notEmpty, "labels", "take each row's destination from `FILE`, as rowmapgen does")
	c.inputFlags(&o.Labels, "label")
	c.flags.BoolVar(&o.KeepOrder, "keep-order", false,
		"give each destination a range of the key, but keep the order of its rows")
	flagOf(c, &o.TargetRows, parseRows[int64](1, recluster.MostTargetRows), "target-rows",
		"put `N` rows in each destination, such as 500k (default from the table's config, or 1Mi)")
	flagOf(c, &o.TargetBytes, parseFileSize, "target-size",
		"end a destination before its file exceeds `SIZE` (default from the table's config, or no limit)")
	flagOf(c, &o.Fragments, parseIDs, "fragments", "move only the fragments `IDS`, such as 3,7,10-19")
	c.moveFlags(&o.TaskBytes, &o.IndexKey, &o.SpillRowIDs)
	c.deferFlag(&o.Defer)
	c.holdFlags(&o.CommitOptions)
}

// notEmpty keeps a shell variable that was not set from turning a recluster into a compaction.
func notEmpty(text string) (string, error) {
	if text == "" {
		return "", errors.New("expected a name")
	}
	return text, nil
}

func printRecluster(out io.Writer, r *job.ReclusterReport) {
	if r.Status == "dry_run" && r.RecordedAs == "" {
		fmt.Fprintf(out, "dry run: nothing is written to %s\n", r.Table)
		printJobPlan(out, r.Job)
		printUnindexedKey(out, r.UnindexedKey)
		return
	}
	if r.Job != nil && r.BytesWritten > 0 {
		var rows int64
		for _, group := range r.Job.Groups {
			rows += group.LiveRows
		}
		verb := "moved"
		if r.Job.Sorted {
			verb = "sorted"
		}
		fmt.Fprintf(out, "%s %s rows into %s, and read them back\n", verb, number(rows), byteSize(r.BytesWritten))
		printLayout(out, r.Job)
	}
	if r.ResumedTasks > 0 {
		fmt.Fprintf(out, "went on from an earlier run, which had finished %s tasks\n", number(r.ResumedTasks))
	}
	printCommit(out, &r.CommitReport)
	printReasons(out, r.Reasons)
	printTargets(out, r.Targets)
	printUnindexedKey(out, r.UnindexedKey)
}

func printLayout(out io.Writer, r *job.JobReport) {
	if r.Kind != recluster.KindName {
		return
	}
	if r.Sorted {
		fmt.Fprintln(out, "  order: sorted, within and across destinations")
	} else {
		fmt.Fprintln(out, "  order: not sorted; the rows of a destination keep the order that they had")
	}
	printTargets(out, r.Targets)
}

func printTargets(out io.Writer, t *job.Targets) {
	if t == nil {
		return
	}
	rowsFrom := origin(t.RowsFrom, "--target-rows", recluster.TargetRowsKey)
	fmt.Fprintf(out, "  target: %s rows%s", number(t.Rows), rowsFrom)
	if t.Bytes > 0 {
		from := origin(t.BytesFrom, "--target-size", recluster.TargetBytesKey)
		fmt.Fprintf(out, ", and at most %s%s", byteSize(t.Bytes), from)
	}
	fmt.Fprintln(out)
}

func origin(from, flag, configKey string) string {
	switch from {
	case "option":
		return " (from " + flag + ")"
	case "table":
		return " (from the table's " + configKey + ")"
	case "default":
		return " (the default)"
	}
	return ""
}

func printReasons[T any](out io.Writer, reasons []T) {
	for _, reason := range reasons {
		fmt.Fprintf(out, "  %s\n", printable(fmt.Sprint(reason)))
	}
}

func printJobPlan(out io.Writer, r *job.JobReport) {
	groups := [][]any{{"group", "sources", "live rows", "size", "destinations", "written to"}}
	for i, group := range r.Groups {
		groups = append(groups, []any{
			i, shortened(coverage.FormatIDs(group.Sources)), number(group.LiveRows), byteSize(group.Bytes),
			number(group.Destinations), group.Folder,
		})
	}
	printTable(out, groups)
	printReasons(out, r.Explanation)
	printLayout(out, r)
	fmt.Fprintf(out, "  to read: %s; to write: about %s", byteSize(r.ReadBytes), byteSize(r.WriteBytes))
	if r.SpillBytes > 0 {
		fmt.Fprintf(out, "; to spill: at least %s", byteSize(r.SpillBytes))
	}
	fmt.Fprintf(out, "; memory: a budget of %s in this process\n", byteSize(r.MemoryBytes))
	if r.MemoryEstimate != nil {
		printEstimate(out, r.MemoryEstimate)
	}
	printEffects(out, r.Indexes)
}

func printEstimate(out io.Writer, estimate *job.MemoryEstimate) {
	var stages []string
	for _, stage := range estimate.Stages {
		stages = append(stages, stage.Stage+" "+byteSize(stage.PeakBytes))
	}
	fmt.Fprintf(out, "  a process with --threads %d peaks at up to about %s (%s)\n",
		estimate.Threads, byteSize(estimate.PeakBytes), strings.Join(stages, ", "))
}
