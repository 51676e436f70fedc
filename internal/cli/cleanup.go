package cli

import (
	"context"
	"fmt"
	"io"
	"strings"

	"github.com/rowremap/remap/job"
)

var cleanupCommand = command{
	name: "cleanup", summary: "list or delete the files that remap wrote and nothing needs",
	usage: []string{"remap cleanup TABLE [--delete] [--older-than AGE]"},
	about: `
List what remap wrote and nothing needs: the files of dead jobs and lost races, expired pins, and
row maps that no version or branch refers to. With --delete, remove them. Running jobs are spared,
and nothing is deleted if any manifest cannot be read. Old versions are left to stock cleanup.
The targets of views lose their orphan state and old versions, and their small files are merged.`,
	example: "remap cleanup events.lance --delete",
	define: func(c *call) func(context.Context) error {
		o := job.CleanupOptions{OlderThan: new(job.DefaultGrace)}
		c.flags.BoolVar(&o.Delete, "delete", false, "remove what is listed")
		flagOf(c, o.OlderThan, parseAge, "older-than", "spare what was written within the `AGE` (default 1d)")
		c.dryRunFlag(&o.DryRun)
		run := func(ctx context.Context) (*job.CleanupReport, error) { return job.Cleanup(ctx, o) }
		return onTable(c, &o.CommitOptions, []string{"TABLE"}, nil, run, printCleanup)
	},
}

func printCleanup(out io.Writer, r *job.CleanupReport) {
	rows := [][]any{{"kind", "size", "path"}}
	for _, file := range r.Files {
		rows = append(rows, []any{file.Kind, byteSize(file.Bytes), file.Path})
	}
	all := fmt.Sprintf("%s files and folders of %s, %s in all", number(len(r.Files)), r.Table, byteSize(r.Bytes))
	switch {
	case len(r.Files)+len(r.ExpiredPins) == 0:
		fmt.Fprintf(out, "nothing to delete in %s\n", r.Table)
	case r.Deleted:
		fmt.Fprintf(out, "deleted %s\n", all)
	default:
		fmt.Fprintf(out, "--delete would remove %s\n", all)
	}
	printTable(out, rows)
	if len(r.ExpiredPins) > 0 {
		fmt.Fprintf(out, "  expired pins: %s\n", strings.Join(r.ExpiredPins, ", "))
	}
	printUpkeep(out, r)
	if r.SparedRunning+r.SparedRecent > 0 {
		fmt.Fprintf(out, "  spared: %s for running jobs, %s within the grace period\n",
			number(r.SparedRunning), number(r.SparedRecent))
	}
}
