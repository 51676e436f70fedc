package cli

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"runtime/debug"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/userio/export"
	"github.com/rowremap/remap/job"
)

var viewCreateCommand = command{
	name: "view create", summary: "keep GROUP BY state beside a table, for quick and exact answers",
	usage: []string{"remap view create TABLE NAME [--group-by COLUMNS] --agg AGGREGATES [--target URI]..."},
	about: `
Record a view with the table, and create and fill its targets: the Lance tables that hold its state.
From then on, a rewrite commits only once every target has the state of its new fragments.
Running it again with the same keys and aggregates refreshes the view, and replaces its targets
if any are named.`,
	example: "remap view create events.lance by_region --group-by region --agg 'count(*),sum(clicks),avg(width)'",
	define: func(c *call) func(context.Context) error {
		var o job.CreateViewOptions
		addNames := func(list string) ([]string, error) {
			names, err := parseNames(list)
			return append(o.GroupBy, names...), err
		}
		flagOf(c, &o.GroupBy, addNames, "group-by", "the key `COLUMNS`, such as region,day (default none, for one row)")
		c.flags.StringArrayVar(&o.Aggregates, "agg", nil,
			"the `AGGREGATES`: count, sum, min, max or avg of a column, or count(*), each with an optional AS NAME")
		c.flags.StringArrayVar(&o.Targets, "target", nil,
			"keep the state in the Lance table at `URI`; may be repeated (default one within the table)")
		c.dryRunFlag(&o.DryRun)
		run := withView(c, &o.ViewOptions, func(ctx context.Context, _ job.ViewOptions) (*job.ViewReport, error) {
			return job.CreateView(ctx, o)
		})
		return onTable(c, &o.CommitOptions, []string{"TABLE", "NAME"}, []string{"agg"}, run, printViewChange)
	},
}

var viewRefreshCommand = command{
	name: "view refresh", summary: "ship the state that stock writers have left missing",
	usage: []string{"remap view refresh TABLE [NAME]"},
	about: `
Ship the state of the fragments that stock writers have added or changed, so that queries need not
scan them. A missing target is made anew, and a damaged one is mended. Without NAME, all views are.`,
	example: "remap view refresh events.lance by_region",
	define: func(c *call) func(context.Context) error {
		var o job.ViewOptions
		c.dryRunFlag(&o.DryRun)
		run := withView(c, &o, job.RefreshViews)
		return onTable(c, &o.CommitOptions, []string{"TABLE", "[NAME]"}, nil, run, printViewChange)
	},
}

var viewDropCommand = command{
	name: "view drop", summary: "remove a view",
	usage:   []string{"remap view drop TABLE NAME"},
	about:   "Remove a view, and its targets within the table. Targets elsewhere stay as they are.",
	example: "remap view drop events.lance by_region",
	define: func(c *call) func(context.Context) error {
		var o job.ViewOptions
		c.dryRunFlag(&o.DryRun)
		run := withView(c, &o, job.DropView)
		return onTable(c, &o.CommitOptions, []string{"TABLE", "NAME"}, nil, run, printViewChange)
	},
}

var viewListCommand = command{
	name: "view list", summary: "list a table's views and their lag",
	usage:   []string{"remap view list TABLE [NAME]"},
	about:   "List a table's views, or one of them. The lag is the fragments without state, which a query scans.",
	example: "remap view list events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.ViewOptions
		return onTable(c, &o.CommitOptions, []string{"TABLE", "[NAME]"}, nil, withView(c, &o, job.Views), printViews)
	},
}

var viewQueryCommand = command{
	name: "view query", summary: "print a view's answer",
	usage: []string{
		"remap view query TABLE NAME [--version V] [-o OUT]",
		"remap view query TABLE NAME [--version V] --sql",
	},
	about: `
Print a view's answer, in the order of its keys, or write it to a file. It is always exact:
fragments without state are scanned. With --json and no -o, the document has the rows.`,
	example: "remap view query events.lance by_region -o regions.csv",
	define: func(c *call) func(context.Context) error {
		var o job.QueryViewOptions
		flagOf(c, &o.Version, parseVersion, "version", "answer for version `V` of the table (default the latest)")
		c.flags.StringVarP(&o.Output.Path, "output", "o", "-", "write to the file `OUT`")
		c.flags.StringVar(&o.Format, "format", "",
			"the output's `FORMAT`, if its extension does not say: "+strings.Join(export.Formats, ", "))
		c.flags.BoolVar(&o.Verbatim, "verbatim", false,
			"in CSV, put no ' before text that a spreadsheet would run as a formula")
		sql := c.flags.Bool("sql", false, "print the SQL that gets the answer from a target with another engine")
		c.resourceFlags()
		return func(ctx context.Context) error {
			args, err := c.arguments("TABLE", "NAME")
			if err != nil {
				return err
			}
			if err := c.forbid("sql", "output", "format", "verbatim"); err != nil {
				return err
			}
			o.Runtime = c.start()
			o.Table = args[0]
			o.Name = args[1]
			if *sql {
				return c.printSQL(ctx, o)
			}
			return c.query(ctx, o)
		}
	},
}

func withView[R any](
	c *call, o *job.ViewOptions, run func(context.Context, job.ViewOptions) (R, error),
) func(context.Context) (R, error) {
	return func(ctx context.Context) (report R, err error) {
		o.Name = c.flags.Arg(1)
		if o.Name == "" && c.flags.NArg() > 1 {
			return report, errs.Usage("the name of the view is empty")
		}
		return run(ctx, *o)
	}
}

func (c *call) printSQL(ctx context.Context, o job.QueryViewOptions) error {
	r, err := job.ViewSQL(ctx, o)
	if err != nil {
		return err
	}
	if c.json {
		return c.print(r, nil)
	}
	_, err = fmt.Fprintf(c.Out, "-- state is the Lance table %q\n%s", r.Targets[0].Location, r.SQL)
	return err
}

// opening writes some text before all else, once there is anything to write.
type opening struct {
	*call
	text string
}

func (o opening) Write(data []byte) (int, error) {
	if !o.printed {
		o.bar.clear()
		o.printed = true
		if _, err := io.WriteString(o.Out, o.text); err != nil {
			return 0, err
		}
	}
	return o.Out.Write(data)
}

func (c *call) query(ctx context.Context, o job.QueryViewOptions) error {
	toStream := o.Output.Path == "-"
	o.Output.Stream = opening{c, ""}
	if toStream && c.json {
		if o.Format != "" && o.Format != "json" {
			return errs.Usage("--json needs standard output for itself; write the %s to a file with -o", o.Format)
		}
		// The rows may not fit in memory, so the document is written around them.
		o.Format = "json"
		o.Output.Stream = opening{c, `{"rows": `}
	} else if toStream && slices.Contains([]string{"parquet", "arrow", "arrows"}, o.Format) && isTerminal(c.Out) {
		return errs.Usage("%s is not for a terminal; write it to a file with -o", o.Format)
	}
	debug.SetGCPercent(400) // so that a small answer is done before the first collection; --memory still holds
	r, err := job.QueryView(ctx, o)
	if err != nil {
		return err
	}
	if r.ScannedFragments > 0 && o.Version == 0 {
		c.warn(fmt.Sprintf("%s of %s fragments had no state, so %s rows were scanned; remap view refresh ships it",
			number(r.ScannedFragments), number(r.Fragments), number(r.ScannedRows)))
	}
	if !toStream {
		return c.print(r, func(out io.Writer) {
			fmt.Fprintf(out, "wrote %s groups of version %d to %s\n", number(r.Groups), r.Version, o.Output.Path)
		})
	}
	if c.json {
		return c.endDocument(r)
	}
	return nil
}

func printViewChange(out io.Writer, r *job.ViewReport) {
	if r.Status == "nothing_to_do" {
		fmt.Fprintf(out, "nothing to commit: %s stays at version %d\n", r.Table, r.Version)
	} else {
		fmt.Fprintf(out, "%scommitted version %d of %s\n", wouldHave(r.Status == "dry_run"), r.Version, r.Table)
	}
	printShipments(out, r.Shipments)
	for _, target := range r.KeptTargets {
		fmt.Fprintf(out, "  the target %s lies outside the table, and stays\n", printable(target))
	}
}

func printShipments(out io.Writer, shipments []job.Shipment) {
	rows := [][]any{{"view", "rows read back", "new", "version", "target"}}
	for _, s := range shipments {
		rows = append(rows, []any{s.View, number(s.Rows), number(s.Added), s.Version, s.Target})
	}
	printTable(out, rows)
}

func lagText(lag job.Lag) string {
	if lag.Fragments == 0 {
		return "none"
	}
	return fmt.Sprintf("%s fragments with %s rows", number(lag.Fragments), number(lag.Rows))
}

func printViews(out io.Writer, r *job.ViewsReport) {
	if len(r.Views) == 0 {
		fmt.Fprintf(out, "no view: %s\n", r.Table)
	}
	for _, v := range r.Views {
		fmt.Fprintf(out, "%s: %s", printable(v.Name), printable(strings.Join(v.Aggregates, ", ")))
		if len(v.GroupBy) > 0 {
			fmt.Fprintf(out, " by %s", printable(strings.Join(v.GroupBy, ", ")))
		}
		if v.Error != "" {
			fmt.Fprintf(out, "\n  cannot be queried: %s\n", printable(v.Error))
			continue
		}
		fmt.Fprintf(out, "\n  lag: %s\n", lagText(v.Lag))
		rows := [][]any{{"target", "version", "watermark", "state rows", "other rows", "lag"}}
		for _, t := range v.Targets {
			rows = append(rows, []any{
				t.Location, t.Version, t.Watermark, number(t.StateRows), number(t.OtherRows),
				cmp.Or(t.Error, lagText(t.Lag)),
			})
		}
		printTable(out, rows)
	}
}

func printUpkeep(out io.Writer, r *job.CleanupReport) {
	rows := [][]any{{"view", "orphan rows", "merged files", "old versions", "deleted files", "size", "target"}}
	for _, t := range r.Targets {
		if t.MergedFiles+t.Files > 0 {
			rows = append(rows, []any{
				cmp.Or(t.View, "(dropped)"), number(t.OrphanRows), number(t.MergedFiles), number(t.OldVersions),
				number(t.Files), byteSize(t.Bytes), t.Target,
			})
		}
	}
	if len(rows) > 1 && r.Deleted {
		fmt.Fprintln(out, "tidied the targets of views")
	} else if len(rows) > 1 {
		fmt.Fprintln(out, "--delete would tidy the targets of views")
	}
	printTable(out, rows)
}
