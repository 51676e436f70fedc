package cli

import (
	"context"
	"fmt"
	"io"
	"maps"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/job"
)

var maintainCommand = command{
	name: "maintain", summary: "keep a living table sorted and indexed; the command for cron",
	usage: []string{
		"remap maintain TABLE",
		"remap maintain TABLE [--by COLUMNS [--curve hilbert] | --by-index NAME] [--max-depth N]",
		"                     [--target-rows N] [--target-size SIZE] [--budget SIZE]",
		"remap maintain TABLE --forget",
	},
	about: `
Do what is due: sort new rows, merge fragments whose keys overlap too much, drop deleted rows, index
new rows, merge segments, refresh views, trim the history and remove litter. Each step is one commit.
The key, depth, targets and budget are stored with the table as its policy, so later runs need no
flags. Giving one again changes it. Without a stored key the table's clustering key is used, and
without that the table is only compacted. With nothing due, it commits nothing and reads no data.`,
	example: "remap maintain events.lance --by region,day",
	define:  defineMaintain,
}

func defineMaintain(c *call) func(context.Context) error {
	var o job.MaintainOptions
	c.keyFlags(&o.By, &o.Curve, &o.ByIndex)
	flagOf(c, &o.MaxDepth, parseCount(1, pick.MostDepth), "max-depth",
		"let the key ranges of at most `N` fragments overlap (default 4)")
	flagOf(c, &o.TargetRows, parseRows[int64](1, recluster.MostTargetRows), "target-rows",
		"put `N` rows in a fragment, such as 500k (default from the table's config, or 1Mi)")
	flagOf(c, &o.TargetBytes, parseFileSize, "target-size",
		"end a fragment before its file exceeds `SIZE` (default from the table's config, or 512MiB)")
	flagOf(c, &o.Budget, parseBudget, "budget", "rewrite at most `SIZE` in each run, or with none any amount")
	c.flags.BoolVar(&o.Forget, "forget", false, "remove the stored policy, and the config that came with it")
	c.moveFlags(&o.TaskBytes, &o.IndexKey, &o.SpillRowIDs)
	c.holdFlags(&o.CommitOptions)
	c.withdrawFlag(&o.Withdraw)
	var report *job.MaintainReport
	run := func(ctx context.Context) (_ *job.MaintainReport, err error) {
		// Page faults and early collections take a quarter of a usual night's time.
		if o.Memory >= roomyMemory {
			debug.SetGCPercent(200)
			mem.StartHeapOnHugePages(roomyMemory / 2)
		}
		report, err = job.Maintain(ctx, o)
		return report, err
	}
	c.dryRunFlag(&o.DryRun)
	runAndPrint := onTable(c, &o.CommitOptions, []string{"TABLE"}, nil, run, printMaintain)
	return func(ctx context.Context) error {
		if err := runAndPrint(ctx); err != nil {
			return err
		}
		return report.Err()
	}
}

func parseBudget(text string) (int64, error) {
	if strings.EqualFold(strings.TrimSpace(text), "none") {
		return job.NoBudget, nil
	}
	bytes, err := parseFileSize(text)
	if err != nil {
		return 0, fmt.Errorf("%w, or none", err)
	}
	return bytes, nil
}

func printMaintain(out io.Writer, r *job.MaintainReport) {
	switch r.Status {
	case "dry_run":
		fmt.Fprintf(out, "dry run: nothing is written to %s\n", r.Table)
	case "busy":
		fmt.Fprintf(out, "nothing done: another process is maintaining %s\n", r.Table)
	case "committed":
		fmt.Fprintf(out, "wrote %s; %s is at version %d\n", byteSize(r.BytesWritten), r.Table, r.Version)
	case "incomplete":
		fmt.Fprintf(out, "nothing committed, though work is due: %s stays at version %d\n", r.Table, r.Version)
	default:
		fmt.Fprintf(out, "nothing to do: %s stays at version %d\n", r.Table, r.Version)
	}
	if r.Policy != nil {
		fmt.Fprintf(out, "  policy: %s\n", printable(describePolicy(r.Policy)))
	}
	printConfig(out, r.Config)
	printSteps(out, r.Steps)
	if r.Policy == nil {
		return
	}
	printShape(out, r)
	if r.Status != "dry_run" || len(r.Steps) == 0 || r.Policy.Budget > 0 {
		printReasons(out, r.Reasons)
	}
	printForecast(out, r)
	isOnlyDue := func(index job.Unindexed) bool { return index.Reason == "" }
	printUnindexed(out, slices.DeleteFunc(slices.Clone(r.Unindexed), isOnlyDue))
	printUnindexedKey(out, r.UnindexedKey)
}

func describePolicy(p *job.MaintainPolicy) string {
	key := strings.Join(p.By, ", ")
	if p.ByIndex != "" {
		key = fmt.Sprintf("index %q", p.ByIndex)
	}
	if p.Curve != "" {
		key = "a curve through " + key
	}
	order := "compacted, in no order"
	if key != "" {
		order = fmt.Sprintf("sorted by %s at a depth of at most %d", key, p.MaxDepth)
	}
	text := fmt.Sprintf("%s; fragments of %s rows or %s", order, number(p.TargetRows), byteSize(p.TargetBytes))
	if p.TargetByBudget {
		text += ", to fit the budget"
	}
	if p.Budget > 0 {
		text += fmt.Sprintf("; %s a run", byteSize(p.Budget))
	}
	switch p.From {
	case "clustering_key":
		text += " (from the table's clustering key)"
	case "default":
		text += " (none is stored; --by stores one)"
	}
	return text
}

func printConfig(out io.Writer, config map[string]*string) {
	if len(config) > 0 {
		fmt.Fprintln(out, "  the table's config for stock compaction:")
	}
	for _, key := range slices.Sorted(maps.Keys(config)) {
		if config[key] == nil {
			fmt.Fprintf(out, "    remove %s\n", key)
		} else {
			fmt.Fprintf(out, "    set %s=%s\n", key, *config[key])
		}
	}
}

func printSteps(out io.Writer, steps []job.MaintainStep) {
	rows := [][]any{{"step", "fragments", "rows", "writes", "why"}}
	for _, step := range steps {
		row := []any{strings.ReplaceAll(step.Kind, "_", " "), "-", "-", byteSize(step.BytesWritten), step.Why}
		if len(step.Fragments) > 0 {
			row[1] = shortIDs(step.Fragments)
			row[2] = number(step.Rows)
		}
		if step.Error != "" {
			row[3] = step.Status
		}
		if step.Status == "already_committed" {
			row[3] = "done by another run"
		}
		rows = append(rows, row)
	}
	printTable(out, rows)
	for _, step := range steps {
		if step.Error != "" {
			fmt.Fprintf(out, "  %s: %s\n", step.Status, printable(store.Redact(step.Error)))
		}
	}
}

func printShape(out io.Writer, r *job.MaintainReport) {
	fmt.Fprintf(out, "  now: %s in %s", counted(r.LiveRows, "row"), counted(r.Fragments, "fragment"))
	if r.Depth > 0 {
		fmt.Fprintf(out, " at depth %d; %s unsorted", r.Depth, number(r.UnsortedRows))
	}
	fmt.Fprintf(out, "; %s deleted", number(r.DeletedRows))
	if r.Segments > 0 {
		fmt.Fprintf(out, "; %s unindexed", number(r.UnindexedRows))
		fmt.Fprintf(out, "; up to %s in an index", counted(r.Segments, "segment"))
	}
	fmt.Fprintln(out)
}

func printForecast(out io.Writer, r *job.MaintainReport) {
	f := r.Forecast
	if f == nil {
		return
	}
	if r.DueBytes > 0 {
		fmt.Fprintf(out, "  once all that is due is done: about %s", counted(f.Fragments, "fragment"))
		if r.Depth > 0 {
			fmt.Fprintf(out, " at depth %d; %s unsorted", f.Depth, number(r.UnsortedRows-f.SortedRows))
		}
		fmt.Fprintf(out, "; %s deleted\n", number(r.DeletedRows-f.DroppedRows))
	}
	printLookupCosts(out, f.Lookups)
}
