package cli

import (
	"context"
	"fmt"
	"io"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/job"
)

var coverageCommand = command{
	name: "coverage", summary: "work out the index coverage actions for a rewrite",
	usage: []string{"remap coverage TABLE --map MAP [--destination-ids IDS | --new-fragments FILE] [-o PLAN]"},
	about: `
Work out the AdjustIndexCoverage actions for the rewrite that a row map records, and say what
the rewrite would cost each index. The table is not changed.

Without --destination-ids, label N is the local reference N. With --new-fragments the plan is the
whole deferred rewrite, which 'remap apply' can commit.`,
	example: "remap coverage events.lance --map map.lance -o plan.json",
	define:  defineCoverage,
}

func defineCoverage(c *call) func(context.Context) error {
	var o job.CoverageOptions
	c.mapFlags(&o.Map, &o.Sources)
	c.destinationIDsFlag(&o.DestinationIDs)
	c.newFragmentsFlag(&o.NewFragments)
	c.withdrawFlag(&o.Withdraw)
	flagOf(c, &o.Version, parseVersion, "read-version",
		"the version `V` of the table (default the latest, or with --new-fragments the map's)")
	c.flags.StringVarP(&o.Output.Path, "output", "o", "",
		"save the actions as `PLAN`: protobuf, or JSON if the name ends in .json")
	c.resourceFlags()

	return func(ctx context.Context) error {
		args, err := c.arguments("TABLE")
		if err != nil {
			return err
		}
		if err := c.require("map"); err != nil {
			return err
		}
		if err := c.checkBinaryOutput(o.Output.Path); err != nil {
			return err
		}
		o.Runtime = c.start()
		o.Table = args[0]
		o.Output.Stream = c.Out
		report, err := job.Coverage(ctx, o)
		if err != nil {
			return err
		}
		c.warnOf(report.Proposal)
		if o.Output.Path == "-" {
			return nil
		}
		return c.print(report, func(out io.Writer) {
			fmt.Fprintf(out, "%s, version %d, sources %s: %d AdjustIndexCoverage actions\n",
				report.Table, report.Version, coverage.FormatIDs(report.Sources), len(report.Adjustments))
			printAdjustments(out, report.Adjustments)
			if o.Output.Path != "" {
				fmt.Fprintf(out, "wrote %s\n", o.Output.Path)
			}
		})
	}
}

func (c *call) warnOf(proposal coverage.Proposal) {
	for _, finding := range proposal.Findings {
		c.warn(finding.Message)
	}
	if len(proposal.Groups) > 0 {
		c.warn("one rewrite for each of these groups suits every index: " + coverage.FormatGroups(proposal.Groups))
	}
}

func printAdjustments(out io.Writer, adjustments []coverage.Adjustment) {
	rows := [][]any{{"index", "segment", "add", "remove"}}
	for _, a := range adjustments {
		rows = append(rows, []any{a.Index, a.UUID, coverage.FormatRefs(a.Add), coverage.FormatIDs(a.Remove)})
	}
	printTable(out, rows)
}
