package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"github.com/rowremap/remap/job"
)

var pinAddCommand = command{
	name: "pin add", summary: "keep a version, and the history since, for a long job",
	usage: []string{"remap pin add TABLE [--version V] --ttl AGE [--label TEXT]"},
	about: `
Pin a version and print the pin's id. Until the pin is released, or has expired and a commit removes
it, remap keeps the history that leads from the version to the present, and a tag makes stock
cleanup keep its files. Stock trim and stock restore do not know pins.`,
	example: "remap pin add events.lance --ttl 6h --label 'rebuild of vec_idx'",
	define: func(c *call) func(context.Context) error {
		var o job.PinOptions
		flagOf(c, &o.Version, parseVersion, "version", "the version `V` to pin (default the latest)")
		c.ttlFlag(&o.TTL)
		c.flags.StringVar(&o.Label, "label", "", "a `TEXT` that says what the pin is for")
		c.dryRunFlag(&o.DryRun)
		run := func(ctx context.Context) (*job.PinReport, error) { return job.AddPin(ctx, o) }
		describe := func(out io.Writer, r *job.PinReport) {
			if o.DryRun {
				fmt.Fprintf(out, "%spinned version %d of %s\n", wouldHave(true), r.SourceVersion, r.Table)
				return
			}
			fmt.Fprintln(out, r.ID)
		}
		return onTable(c, &o.CommitOptions, []string{"TABLE"}, []string{"ttl"}, run, describe)
	},
}

var pinRenewCommand = command{
	name: "pin renew", summary: "make a pin last longer",
	usage: []string{"remap pin renew TABLE ID --ttl AGE"},
	about: `
Make a pin last for at least AGE from now. Its expiry never moves earlier, and an expired pin is refused.`,
	example: "remap pin renew events.lance $pin --ttl 6h",
	define: func(c *call) func(context.Context) error {
		var o job.PinOptions
		c.ttlFlag(&o.TTL)
		c.dryRunFlag(&o.DryRun)
		describe := func(out io.Writer, r *job.PinReport) {
			fmt.Fprintf(out, "%skept pin %s until %s\n", wouldHave(o.DryRun), r.ID, r.Expires.Format(time.RFC3339))
		}
		return onTable(c, &o.CommitOptions, pinArguments, []string{"ttl"}, withPin(c, &o, job.RenewPin), describe)
	},
}

var pinReleaseCommand = command{
	name: "pin release", summary: "remove a pin and its tag",
	usage:   []string{"remap pin release TABLE ID"},
	about:   "Remove a pin and its tag. Running it again changes nothing.",
	example: "remap pin release events.lance $pin",
	define: func(c *call) func(context.Context) error {
		var o job.PinOptions
		c.dryRunFlag(&o.DryRun)
		return onTable(c, &o.CommitOptions, pinArguments, nil, withPin(c, &o, job.ReleasePin), printCommit)
	},
}

var pinListCommand = command{
	name: "pin list", summary: "list a table's pins",
	usage:   []string{"remap pin list TABLE"},
	about:   "List a table's pins, and say of each whether it still has what it keeps.",
	example: "remap pin list events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.CommitOptions
		run := func(ctx context.Context) (*job.PinsReport, error) { return job.Pins(ctx, o.Runtime, o.Table) }
		return onTable(c, &o, []string{"TABLE"}, nil, run, printPins)
	},
}

var pinArguments = []string{"TABLE", "ID"}

func withPin[R any](
	c *call, o *job.PinOptions, run func(context.Context, job.PinOptions) (R, error),
) func(context.Context) (R, error) {
	return func(ctx context.Context) (R, error) {
		o.ID = c.flags.Arg(1)
		return run(ctx, *o)
	}
}

func printPins(out io.Writer, r *job.PinsReport) {
	fmt.Fprintf(out, "pins of %s: %s\n", r.Table, number(len(r.Pins)))
	rows := [][]any{{"id", "version", "expires", "state", "label"}}
	for _, p := range r.Pins {
		state := "held"
		if p.Expired {
			state = "expired"
		}
		expires := p.Expires.Format(time.RFC3339)
		rows = append(rows, []any{p.ID, p.SourceVersion, expires, cmp.Or(p.Problem, state), p.Label})
	}
	printTable(out, rows)
}

func parseTTL(text string) (time.Duration, error) {
	ttl, err := parseAge(text)
	if err != nil {
		return 0, err
	}
	if ttl == 0 {
		return 0, errors.New("expected more than 0")
	}
	return ttl, nil
}

func (c *call) ttlFlag(ttl *time.Duration) {
	flagOf(c, ttl, parseTTL, "ttl", "keep the pin for the `AGE`, such as 6h or 2d")
}

// holdFlags declares the flags of a long job.
func (c *call) holdFlags(o *job.CommitOptions) {
	c.flags.BoolVar(&o.Pin, "pin", false,
		"pin the job's version against stock cleanup, which stops with an error at an old tag")
	c.leaseFlag(o)
}

func (c *call) leaseFlag(o *job.CommitOptions) {
	flagOf(c, &o.Lease, parseTTL, "lease",
		"have the job's lease and pin outlast it by the `AGE` (default 1h; 1d for job plan)")
}
