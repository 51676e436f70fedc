package cli

import (
	"bufio"
	"cmp"
	"context"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"strings"
	"time"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/job"
)

var translateCommand = command{
	name: "translate", summary: "turn old row addresses into new ones",
	usage: []string{
		"remap translate [IN] [-o OUT] --map MAP [--sources ID:ROWS,...] --destination-ids IDS",
		"remap translate [IN] [-o OUT] --table TABLE [--from-version V]",
	},
	about: `
Turn old row addresses into new ones, keeping their order and number.

IN is Parquet, Arrow, CSV, text or .u64, and defaults to standard input. In text an address may
be FRAGMENT:OFFSET. An address outside every source is returned unchanged, a deleted row gives
null, and an offset past the end of its source is an error.`,
	example: "echo 0:17 | remap translate --map map.lance --destination-ids 6-9 --format pairs",
	define:  defineTranslate,
}

func defineTranslate(c *call) func(context.Context) error {
	var o job.TranslateOptions
	c.flags.StringVarP(&o.Output.Path, "output", "o", "-", "write to `OUT`, compressed if it ends in .gz or .zst")
	c.mapFlags(&o.Map, &o.Sources)
	flagOf(c, &o.DestinationIDs, parseIDs, "destination-ids", "the destinations' fragment `IDS` in label order, such as 3,7,10-19")
	c.flags.StringVar(&o.Table, "table", "", "follow the history of `TABLE` to its latest version")
	flagOf(c, &o.FromVersion, parseVersion, "from-version", "the version `V` that the addresses are from")
	c.flags.StringVar(&o.Format, "format", "", "the output's `FORMAT`: "+strings.Join(numfile.OutputFormats, ", ")+" (default by extension, else text)")
	c.inputFlags(&o.Input, "_rowaddr")
	c.resourceFlags()

	return func(ctx context.Context) error {
		if o.Input.Path = cmp.Or(c.flags.Arg(0), "-"); c.flags.NArg() > 1 {
			return errs.Usage("unexpected argument %q", c.flags.Arg(1))
		}
		if o.Map == "" && o.Table == "" {
			return errs.Usage("--map or --table is required")
		} else if err := c.require("destination-ids"); err != nil && o.Table == "" {
			return err
		}
		defer collectOftenIfLong()()
		o.Runtime, o.Output.Stream = c.start(), c.Out
		if o.Output.Path == "-" && c.json {
			return c.translateToJSON(ctx, o)
		} else if o.Output.Path == "-" && isTerminal(c.Out) {
			o.Progress = nil
		}
		report, err := job.Translate(ctx, o)
		if err != nil || o.Output.Path == "-" {
			return err
		}
		return c.print(report, func(out io.Writer) {
			fmt.Fprintf(out, "wrote %s: %s addresses (%s null), with %s kernels\n", report.Output, number(report.Addresses), number(report.Nulls), report.Kernels)
		})
	}
}

// collectOftenIfLong keeps the garbage of the file formats from growing as large as the
// tables. Those have no pointers, so collecting is cheap, but a short run would feel it.
func collectOftenIfLong() (stop func() bool) {
	return time.AfterFunc(50*time.Millisecond, func() {
		if os.Getenv("GOGC") == "" {
			debug.SetGCPercent(15)
		}
	}).Stop
}

// translateToJSON holds the addresses back until all are good, so that a failure
// still prints one whole document.
func (c *call) translateToJSON(ctx context.Context, o job.TranslateOptions) error {
	if err := c.forbid("json", "format"); err != nil {
		return err
	}
	held, err := store.ScratchFile()
	if err != nil {
		return err
	}
	defer held.Close()
	o.Output.Stream = held
	report, err := job.Translate(ctx, o)
	if err != nil {
		return err
	}
	if _, err := held.Seek(0, io.SeekStart); err != nil {
		return err
	}
	c.printed = true
	out, lines := bufio.NewWriter(c.Out), bufio.NewScanner(held)
	fmt.Fprintf(out, `{"count": %d, "nulls": %d, "kernels": %q, "output": "-", "addresses": [`, report.Addresses, report.Nulls, report.Kernels)
	for separator := ""; lines.Scan(); separator = ", " {
		fmt.Fprint(out, separator, lines.Text())
	}
	if err := lines.Err(); err != nil {
		return err
	}
	fmt.Fprintf(out, "]%s}\n", c.storage.member())
	return out.Flush()
}
