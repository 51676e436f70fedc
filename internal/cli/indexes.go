package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/rowremap/remap/job"
)

var indexesCommand = command{
	name: "indexes", summary: "bring index files up to date after deferred rewrites",
	usage: []string{"remap indexes TABLE", "remap indexes TABLE --adopt SEGMENT [--release ID]"},
	about: `
Rewrite each index segment that holds old row addresses, commit the new ones at once, and trim the
history that nothing needs any more. Stock compaction then works on the table again. Running it
again changes nothing. With --adopt, bring a segment that pylance built on an earlier version to
the present, and commit it in place of what its index had for those rows.
After an interruption, the same command goes on from the segments that were finished.`,
	example: "remap indexes events.lance --memory 4GiB",
	define: func(c *call) func(context.Context) error {
		var o job.IndexesOptions
		flagOf(c, &o.Adopt, notEmpty, "adopt", "commit the segment whose metadata is in the JSON file `SEGMENT`")
		flagOf(c, &o.Release, notEmpty, "release", "release the pin `ID` in the same commit")
		c.holdFlags(&o.CommitOptions)
		c.planFlags(&o.CommitOptions)
		run := func(ctx context.Context) (*job.CommitReport, error) { return job.Indexes(ctx, o) }
		return c.committing(&o.CommitOptions, []string{"TABLE"}, nil, run)
	},
}

var trimCommand = command{
	name: "trim", summary: "drop the history that no index needs, and old records of moves",
	usage: []string{"remap trim TABLE [--older-than AGE]"},
	about: `
Drop the transitions that no index needs from Lance's history. remap keeps a record of its own of
every move, for 'remap translate --table'; those older than --older-than are dropped too.`,
	example: "remap trim events.lance --older-than 30d",
	define: func(c *call) func(context.Context) error {
		o := job.TrimOptions{OlderThan: new(job.DefaultRecordAge)}
		flagOf(c, o.OlderThan, parseAge, "older-than", "drop records of moves from the `AGE` on (default 7d)")
		c.transactionFlag(&o.TransactionV2)
		run := func(ctx context.Context) (*job.TrimReport, error) { return job.Trim(ctx, o) }
		return changing(c, &o.CommitOptions, []string{"TABLE"}, nil, run, printTrim)
	},
}

func printTrim(out io.Writer, r *job.TrimReport) {
	printCommit(out, &r.CommitReport)
	if r.ExpiredRecords > 0 {
		fmt.Fprintf(out, "  records of moves dropped: %s\n", number(r.ExpiredRecords))
	}
}
