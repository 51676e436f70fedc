package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/job"
)

var publishCommand = command{
	name: "publish", summary: "commit another engine's rewrite and keep the indexes",
	usage: []string{
		"remap publish TABLE --old-addresses FILE --new-fragments FILE --read-version V",
		"remap publish TABLE --map MAP --new-fragments FILE --read-version V [--defer]",
	},
	about: `
Commit fragments that another engine wrote in place of the ones that it read, so that the indexes
go on serving their rows. Their files are rewritten in the same commit, unless --defer is given.

--old-addresses has, for each row of the new fragments in their order, its _rowaddr in the read
version, as Parquet, Arrow, CSV, text or .u64. The rows may be in any order. Every live row of a
fragment that it names must be there once. --map takes a row map or a permutation in its place.

Conflicts are checked from the read version, and rows deleted since then stay deleted. Running it
again after it has landed changes nothing. After an interruption, the same command goes on from
the segments that were finished.`,
	example: "remap publish events.lance --old-addresses old.parquet --new-fragments new.json --read-version 24",
	define:  definePublish,
}

func definePublish(c *call) func(context.Context) error {
	var o job.PublishOptions
	c.flags.StringVar(&o.OldAddresses.Path, "old-addresses", "",
		"a `FILE` with the old address of each new row, or - for standard input")
	c.inputFlags(&o.OldAddresses, "_rowaddr")
	c.flags.StringVar(&o.Map, "map", "", "the row map or permutation `MAP`")
	c.sourcesFlag(&o.Sources, "if the map does not note them, or in place of those that the addresses name")
	c.newFragmentsFlag(&o.NewFragments)
	flagOf(c, &o.ReadVersion, parseVersion, "read-version", "the version `V` that the engine read")
	c.deferFlag(&o.Defer)
	c.holdFlags(&o.CommitOptions)
	c.planFlags(&o.CommitOptions)
	run := c.committing(&o.CommitOptions, []string{"TABLE"}, []string{"new-fragments", "read-version"},
		func(ctx context.Context) (*job.CommitReport, error) { return job.Publish(ctx, o) })
	return func(ctx context.Context) error {
		if _, err := c.arguments("TABLE"); err != nil {
			return err
		}
		if o.Map == "" && o.OldAddresses.Path == "" {
			return errs.Usage("--old-addresses or --map is required")
		}
		if err := c.forbid("map", "old-addresses", "column", "input-format", "blank-lines"); err != nil {
			return err
		}
		return run(ctx)
	}
}

var applyCommand = command{
	name: "apply", summary: "commit a plan of actions",
	usage: []string{"remap apply TABLE PLAN"},
	about: `
Commit a plan of Transaction V2 actions: protobuf, or JSON if its name ends in .json. Conflicts
are checked from its read version. Running it again after it has landed changes nothing.`,
	example: "remap apply events.lance plan.json --dry-run",
	define: func(c *call) func(context.Context) error {
		var o job.ApplyOptions
		c.flags.StringVar(&o.Map, "map", "", "the plan's row map `MAP`, if that has moved")
		c.planFlags(&o.CommitOptions)
		run := func(ctx context.Context) (*job.CommitReport, error) {
			o.Plan = c.flags.Arg(1)
			return job.Apply(ctx, o)
		}
		return c.committing(&o.CommitOptions, []string{"TABLE", "PLAN"}, nil, run)
	},
}

var restoreCommand = command{
	name: "restore", summary: "make an earlier version the newest",
	usage: []string{"remap restore TABLE --version V"},
	about: `
Commit an earlier version's rows, schema and indexes as the newest version.
To undo a commit, restore the version before it; all later changes are undone too.`,
	example: "remap restore events.lance --version 24",
	define: func(c *call) func(context.Context) error {
		var o job.RestoreOptions
		flagOf(c, &o.Version, parseVersion, "version", "the version `V` to restore")
		return c.committing(&o.CommitOptions, []string{"TABLE"}, []string{"version"},
			func(ctx context.Context) (*job.CommitReport, error) { return job.Restore(ctx, o) })
	},
}

func (c *call) newFragmentsFlag(path *string) {
	c.flags.StringVar(path, "new-fragments", "",
		"a `FILE` with a JSON array of pylance's fragment metadata, in label order")
}

func (c *call) deferFlag(deferred *bool) {
	c.flags.BoolVar(deferred, "defer", false,
		"leave the index files for readers to translate; shuts out Lance older than 13")
}

func (c *call) withdrawFlag(names *[]string) {
	c.flags.StringArrayVar(names, "withdraw", nil, "let the rewrite cost the index `NAME` coverage; may be repeated")
}

// planFlags declares the flags of a command that commits actions.
func (c *call) planFlags(o *job.CommitOptions) {
	c.withdrawFlag(&o.Withdraw)
	c.transactionFlag(&o.TransactionV2)
}

func (c *call) transactionFlag(v2 *bool) {
	flagOf(c, v2, parseIsV2, "transaction",
		"record the commit in the `FORM` classic (default), or v2, which breaks concurrent stock writers")
}

func parseIsV2(form string) (bool, error) {
	if form != "classic" && form != "v2" {
		return false, errors.New("expected classic or v2")
	}
	return form == "v2", nil
}

// committing is changing for a command whose report is that of its commit.
func (c *call) committing(
	o *job.CommitOptions, arguments, required []string, commit func(context.Context) (*job.CommitReport, error),
) func(context.Context) error {
	return changing(c, o, arguments, required, commit, printCommit)
}

// changing declares the flags of every command that changes a table, and returns what runs it.
func changing[R any](
	c *call, o *job.CommitOptions, arguments, required []string,
	commit func(context.Context) (R, error), describe func(io.Writer, R),
) func(context.Context) error {
	c.flags.BoolVar(&o.GuardInverted, "guard-inverted", false,
		"once an inverted index needs it, stop writers before Lance 14, for good")
	c.flags.BoolVar(&o.Unguard, "unguard", false, "withdraw a --guard-inverted that has not taken effect yet")
	c.dryRunFlag(&o.DryRun)
	return onTable(c, o, arguments, required, commit, describe)
}

func (c *call) dryRunFlag(dryRun *bool) {
	c.flags.BoolVar(dryRun, "dry-run", false, "make every check and write nothing")
}

func wouldHave(dryRun bool) string {
	if dryRun {
		return "dry run: would have "
	}
	return ""
}

// onTable returns what runs a command whose first argument is a table. It is given the names of the arguments, and of
// the flags that are required.
func onTable[R any](
	c *call, o *job.CommitOptions, arguments, required []string,
	run func(context.Context) (R, error), describe func(io.Writer, R),
) func(context.Context) error {
	c.resourceFlags()
	return func(ctx context.Context) error {
		args, err := c.arguments(arguments...)
		if err != nil {
			return err
		}
		if err := c.require(required...); err != nil {
			return err
		}
		o.Runtime = c.start()
		o.Table = args[0]
		report, err := run(ctx)
		if err != nil {
			return err
		}
		return c.print(report, func(out io.Writer) { describe(out, report) })
	}
}

func printCommit(out io.Writer, r *job.CommitReport) {
	switch r.Status {
	case "already_committed":
		fmt.Fprintf(out, "already done: version %d of %s has this change\n", r.Version, r.Table)
		return
	case "nothing_to_do":
		fmt.Fprintf(out, "nothing to do: %s stays at version %d\n", r.Table, r.Version)
		printUnindexed(out, r.Unindexed)
		return
	}
	fmt.Fprintf(out, "%scommitted version %d of %s, recorded as %s\n",
		wouldHave(r.Status == "dry_run"), r.Version, r.Table, r.RecordedAs)
	if len(r.AddedFragments)+len(r.RemovedFragments) > 0 {
		fmt.Fprintf(out, "  fragments removed: %s; added: %s\n",
			shortIDs(r.RemovedFragments), shortIDs(r.AddedFragments))
	}
	if r.FoldedDeletions > 0 {
		fmt.Fprintf(out, "  %s rows deleted since the read version stay deleted\n", number(r.FoldedDeletions))
	}
	if r.TrimmedTransitions > 0 {
		fmt.Fprintf(out, "  transitions trimmed from the history: %s; left: %s\n",
			number(r.TrimmedTransitions), number(r.Transitions))
	}
	if len(r.RemovedPins) > 0 {
		fmt.Fprintf(out, "  pins removed: %s\n", strings.Join(r.RemovedPins, ", "))
	}
	if r.MemoryEstimate != nil {
		printEstimate(out, r.MemoryEstimate)
	}
	printShipments(out, r.Shipments)
	rows := [][]any{{"index", "covered before", "covered after", "files"}}
	for _, index := range r.Indexes {
		rows = append(rows, []any{index.Name, shortIDs(index.Before), shortIDs(index.After), whatBecameOfFiles(index)})
	}
	printTable(out, rows)
	if r.Status == "dry_run" {
		printEffects(out, r.Effects)
	}
	printUnindexed(out, r.Unindexed)
}

func whatBecameOfFiles(index job.IndexReport) string {
	removed, added, kept := index.SegmentsRemoved, index.SegmentsAdded, index.SegmentsKept
	switch {
	case removed+added == 0:
		return "kept"
	case removed == 0:
		return counted(added, "segment") + " added"
	case added == 0 && kept > 0:
		return fmt.Sprintf("%s dropped, and %d kept", counted(removed, "segment"), kept)
	case added == 0:
		return counted(removed, "segment") + " dropped"
	case kept > 0:
		return fmt.Sprintf("%s for %d, and %d kept", counted(added, "new segment"), removed, kept)
	case removed == added:
		return "rewritten"
	}
	return fmt.Sprintf("%s for %d", counted(added, "new segment"), removed)
}
