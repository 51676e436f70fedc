package cli

import (
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"strings"

	"github.com/rowremap/remap/job"
)

var indexesCommand = command{
	name: "indexes", summary: "index new rows, or bring index files up to date",
	usage: []string{
		"remap indexes TABLE",
		"remap indexes TABLE --extend [--fragments IDS]",
		"remap indexes TABLE --adopt SEGMENT [--release ID]",
		"remap indexes TABLE --from-version V [--match COLUMNS]",
	},
	about: `
Rewrite each index segment that holds old row addresses, commit the new ones at once, and trim the
history that nothing needs any more. Stock compaction then works on the table again. Segments that
are small or of a like size are merged. Running it again changes nothing.
With --extend, add a segment to each index for the rows that it does not cover, without training.
The report names the indexes that only Lance can extend. --withdraw leaves an index out.
With --adopt, bring a segment that pylance built on an earlier version to the present, and commit
it in place of what its index had for those rows.
With --from-version, bring back the indexes that an overwrite dropped. Rows are found in version V
by --match, else by the table's primary key, else by their values. An index gets a fragment only
if it had every row of it, with the same value. If one gets no fragment, the others are committed
and the exit code is 4. --withdraw leaves an index out.
After an interruption, the same command goes on from the segments that were finished.`,
	example: "remap indexes events.lance --memory 4GiB",
	define: func(c *call) func(context.Context) error {
		var o job.IndexesOptions
		c.flags.BoolVar(&o.Extend, "extend", false, "index the rows that no segment covers")
		flagOf(c, &o.Fragments, parseIDs, "fragments", "extend only over the fragments `IDS`, such as 3,7,10-19")
		flagOf(c, &o.Adopt, notEmpty, "adopt", "commit the segment whose metadata is in the JSON file `SEGMENT`")
		flagOf(c, &o.FromVersion, parseVersion, "from-version", "bring back the indexes of the version `V`")
		flagOf(c, &o.Match, parseNames, "match", "find each row in that version by the `COLUMNS`, such as id or a,b")
		flagOf(c, &o.Release, notEmpty, "release", "release the pin `ID` in the same commit")
		c.holdFlags(&o.CommitOptions)
		c.planFlags(&o.CommitOptions)
		var report *job.CommitReport
		run := func(ctx context.Context) (_ *job.CommitReport, err error) {
			// Early collections take a tenth of a small extension's time.
			if o.Extend && o.Memory >= roomyMemory {
				debug.SetGCPercent(400)
			}
			report, err = job.Indexes(ctx, o)
			return report, err
		}
		runAndPrint := changing(c, &o.CommitOptions, []string{"TABLE"}, nil, run, printIndexes)
		return func(ctx context.Context) error {
			if err := runAndPrint(ctx); err != nil {
				return err
			}
			if report.Match == nil {
				return nil
			}
			return report.Match.Err()
		}
	},
}

func printIndexes(out io.Writer, r *job.CommitReport) {
	if r.Match == nil {
		printCommit(out, r)
		return
	}
	withoutIndexes := *r
	withoutIndexes.Indexes = nil
	printCommit(out, &withoutIndexes)
	printMatch(out, r.Match)
}

func printMatch(out io.Writer, r *job.MatchReport) {
	if len(r.Indexes) == 0 {
		fmt.Fprintf(out, "  version %d has no indexes\n", r.FromVersion)
		return
	}
	fmt.Fprintf(out, "  rows are matched with version %d by %s: %s\n",
		r.FromVersion, strings.ReplaceAll(r.By, "_", " "), printable(shortened(strings.Join(r.Columns, ", "))))
	rows := [][]any{{"index", "type", "status", "covered", "uncovered"}}
	for _, index := range r.Indexes {
		row := []any{index.Name, index.Type, strings.ReplaceAll(index.Status, "_", " "), "-", "-"}
		if len(index.Covered)+len(index.Uncovered) > 0 {
			row = append(row[:3], shortIDs(index.Covered), shortIDs(index.Uncovered))
		}
		rows = append(rows, row)
	}
	printTable(out, rows)
	for _, index := range r.Indexes {
		if index.Reason != "" {
			fmt.Fprintf(out, "  index %q: %s\n", index.Name, printable(index.Reason))
		}
	}
	if hint := r.Hint(); hint != "" {
		fmt.Fprintf(out, "  %s\n", printable(hint))
	}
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
