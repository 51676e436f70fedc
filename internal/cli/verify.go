package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/rowremap/remap/job"
)

var verifyCommand = command{
	name: "verify", summary: "check a table's files, history and index coverage",
	usage: []string{"remap verify TABLE [--deep]"},
	about: `
Check that a table's files exist at their recorded sizes, that its history obeys its rules and
its row maps agree with it, that no index segment claims a fragment whose rows it cannot reach,
and that no index vanished without reason. With --deep, also read the index files: every address
must be live or known dead, and every covered row must be there as often as its type requires.
A fault gives exit code 1.`,
	example: "remap verify events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.VerifyOptions
		flagOf(c, &o.Version, parseVersion, "version", "the version `V` to check (default the latest)")
		c.flags.BoolVar(&o.Deep, "deep", false, "also read every entry of the index files")
		c.resourceFlags()
		return func(ctx context.Context) error {
			args, err := c.arguments("TABLE")
			if err != nil {
				return err
			}
			o.Runtime = c.start()
			o.Table = args[0]
			report, err := job.Verify(ctx, o)
			if err != nil {
				return err
			}
			if err := c.print(report, func(out io.Writer) { printVerification(out, report) }); err != nil {
				return err
			}
			return report.Err()
		}
	},
}

func printVerification(out io.Writer, r *job.VerifyReport) {
	for _, fault := range r.Faults {
		fmt.Fprintf(out, "fault: %s\n", printable(fault.Message))
	}
	for _, note := range r.Notes {
		fmt.Fprintf(out, "note: %s\n", printable(note))
	}
	verdict := "ok"
	if len(r.Faults) > 0 {
		verdict = "damaged"
	}
	if r.Entries > 0 {
		fmt.Fprintf(out, "read %s index entries\n", number(r.Entries))
	}
	fmt.Fprintf(out, "%s: version %d of %s (files: %s, index segments: %s, transitions: %s, versions: %s)\n",
		verdict, r.Version, r.Table, number(r.Files), number(r.Segments), number(r.Transitions), number(r.Versions))
}
