package cli

import (
	"context"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/pflag"

	"github.com/rowremap/remap/internal/errs"
)

// call is one run of a command.
type call struct {
	Streams
	flags    *pflag.FlagSet
	program  string
	json     bool
	printed  bool // standard output has been written to, so a failure cannot have a document there
	warnings warningLog
	runtime  runtimeFlags
	storage  storageFlags
	bar      progressBar
}

func (c command) run(ctx context.Context, program string, args []string, streams Streams) int {
	call := &call{Streams: streams, program: program, flags: pflag.NewFlagSet(program, pflag.ContinueOnError)}
	call.flags.SetOutput(io.Discard)
	call.flags.SortFlags = false
	run := c.define(call)
	call.storage.declare(call.flags)
	call.flags.BoolVar(&call.json, "json", false, "print one JSON document")
	help := call.flags.BoolP("help", "h", false, "print this help")
	if err := call.flags.Parse(args); err != nil {
		return failEarly(ctx, program, args, streams, errs.Usage("%s", err.Error()))
	}
	if *help {
		fmt.Fprintf(streams.Out, "%s\n\nUsage:\n  %s\n\nExample:\n  %s\n\nFlags:\n%s",
			strings.TrimSpace(c.about), strings.Join(c.usage, "\n  "), c.example, call.flagHelp())
		return exitDone
	}
	if err := call.storage.parse(); err != nil {
		return call.finish(ctx, err)
	}
	return call.finish(ctx, run(ctx))
}

// failEarly reports wrong usage that was found before the flags were parsed, and returns the exit code.
func failEarly(ctx context.Context, program string, args []string, streams Streams, err error) int {
	failed := &call{Streams: streams, program: program, json: slices.Contains(args, "--json")}
	return failed.finish(ctx, err)
}

// arguments returns the positional arguments, which must be those named. One in brackets may be left out.
func (c *call) arguments(names ...string) ([]string, error) {
	args := c.flags.Args()
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return nil, errs.Usage("%s is missing", names[len(args)])
	}
	if len(args) > len(names) {
		return nil, errs.Usage("unexpected argument %q", args[len(names)])
	}
	return args, nil
}

// require fails unless all the flags were given.
func (c *call) require(names ...string) error {
	for _, name := range names {
		if !c.flags.Changed(name) {
			return errs.Usage("--%s is required", name)
		}
	}
	return nil
}

// forbid fails if one of the flags was given along with the flag named by.
func (c *call) forbid(by string, names ...string) error {
	for _, name := range names {
		if c.flags.Changed(by) && c.flags.Changed(name) {
			return errs.Usage("--%s does not go with --%s", name, by)
		}
	}
	return nil
}
