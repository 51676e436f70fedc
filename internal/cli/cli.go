// Package cli is the command line of remap and rowmapgen: flags, output, progress
// and exit codes.
package cli

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/spf13/pflag"

	"github.com/rowremap/remap/internal/fault"
)

// Streams are a process's standard streams.
type Streams struct {
	In       io.Reader
	Out, Err io.Writer
}

// Main runs a program on the process's arguments, streams and signals, and exits.
func Main(program func(context.Context, []string, Streams) int) {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// After the first signal, a second one kills the process.
	context.AfterFunc(ctx, stop)
	os.Exit(program(ctx, os.Args[1:], Streams{interruptible(ctx, os.Stdin), os.Stdout, os.Stderr}))
}

// The exit codes.
const (
	exitDone = iota
	exitFailed
	exitUsage
	exitConflict
	exitRefused
	exitUnknown
)

func exitCode(err error) int {
	for _, class := range []struct {
		err  error
		code int
	}{
		{fault.ErrOutcomeUnknown, exitUnknown}, {fault.ErrConflict, exitConflict},
		{fault.ErrUsage, exitUsage}, {fault.ErrUnsupported, exitRefused},
	} {
		if errors.Is(err, class.err) {
			return class.code
		}
	}
	return exitFailed
}

// command is one thing that a program does.
type command struct {
	name, summary string
	usage         []string
	about         string
	example       string
	// define declares the flags, and returns what runs once they are parsed.
	define func(*call) func(context.Context) error
}

// call is one run of a command.
type call struct {
	Streams
	flags   *pflag.FlagSet
	program string
	json    bool
	printed bool
	runtime runtimeFlags
	bar     progressBar
}

var commands = []command{
	reclusterCommand, indexesCommand, publishCommand, inspectCommand, verifyCommand, translateCommand, coverageCommand, applyCommand, trimCommand, restoreCommand,
	jobPlanCommand, jobWorkCommand, jobCommitCommand, jobStatusCommand, jobAbortCommand,
}

// Remap is the remap program. It returns the exit code.
func Remap(ctx context.Context, args []string, streams Streams) int {
	if len(args) > 1 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	// The commands of a family, such as "job plan", share their first word.
	family, listed := "", commands
	if len(args) > 0 {
		if members := slices.DeleteFunc(slices.Clone(commands), func(c command) bool { return !strings.HasPrefix(c.name, args[0]+" ") }); len(members) > 0 {
			family, listed, args = args[0]+" ", members, args[1:]
		}
	}
	if len(args) == 0 {
		printOverview(streams.Err, listed)
		return exitUsage
	}
	if slices.Contains([]string{"help", "--help", "-h"}, args[0]) {
		printOverview(streams.Out, listed)
		return exitDone
	}
	for _, c := range listed {
		if c.name == family+args[0] {
			return c.run(ctx, "remap "+c.name, args[1:], streams)
		}
	}
	unknown := &call{Streams: streams, program: strings.TrimSpace("remap " + family), json: slices.Contains(args, "--json")}
	return unknown.finish(ctx, fault.Usage("unknown command %q", args[0]))
}

// Rowmapgen is the rowmapgen program. It returns the exit code.
func Rowmapgen(ctx context.Context, args []string, streams Streams) int {
	return rowmapgenCommand.run(ctx, rowmapgenCommand.name, args, streams)
}

func printOverview(out io.Writer, listed []command) {
	fmt.Fprint(out, "remap keeps a Lance table's indexes when its rows move.\n\nUsage:\n  remap COMMAND [ARGUMENTS]\n\nCommands:\n")
	for _, c := range listed {
		fmt.Fprintf(out, "  %-11s %s\n", c.name, c.summary)
	}
	fmt.Fprint(out, "\nExample:\n  remap recluster events.lance --by region\n\n'remap COMMAND --help' describes a command. rowmapgen writes row maps.\n")
}

func (c command) run(ctx context.Context, program string, args []string, streams Streams) int {
	call := &call{Streams: streams, program: program, flags: pflag.NewFlagSet(program, pflag.ContinueOnError)}
	call.flags.SetOutput(io.Discard)
	call.flags.SortFlags = false
	run := c.define(call)
	call.flags.BoolVar(&call.json, "json", false, "print one JSON document")
	help := call.flags.BoolP("help", "h", false, "print this help")
	if err := call.flags.Parse(args); err != nil {
		call.json = slices.Contains(args, "--json")
		return call.finish(ctx, fault.Usage("%s", err.Error()))
	}
	if *help {
		fmt.Fprintf(streams.Out, "%s\n\nUsage:\n  %s\n\nExample:\n  %s\n\nFlags:\n%s",
			strings.TrimSpace(c.about), strings.Join(c.usage, "\n  "), c.example, call.flagHelp())
		return exitDone
	}
	return call.finish(ctx, run(ctx))
}

// finish reports an error, and returns the exit code.
func (c *call) finish(ctx context.Context, err error) int {
	c.bar.clear()
	if err == nil {
		return exitDone
	}
	code, message := exitCode(err), err.Error()
	if ctx.Err() != nil && code == exitFailed {
		message = "interrupted"
	}
	fmt.Fprintf(c.Err, "%s: %s\n", c.program, message)
	if code == exitUsage {
		fmt.Fprintf(c.Err, "See '%s --help'.\n", c.program)
	}
	if c.json && !c.printed {
		_ = c.print(map[string]any{"error": message, "exit_code": code}, nil)
	}
	return code
}

// print writes a report to standard output, as JSON or through describe.
func (c *call) print(report any, describe func(io.Writer)) error {
	c.bar.clear()
	c.printed = true
	if c.json {
		encoder := json.NewEncoder(c.Out)
		encoder.SetIndent("", "  ")
		encoder.SetEscapeHTML(false)
		return encoder.Encode(report)
	}
	var text strings.Builder
	describe(&text)
	_, err := io.WriteString(c.Out, text.String())
	return err
}

func (c *call) warn(message string) {
	c.bar.clear()
	fmt.Fprintf(c.Err, "%s: warning: %s\n", c.program, message)
}

// arguments returns the positional arguments, which must be those named. One in brackets may be left out.
func (c *call) arguments(names ...string) ([]string, error) {
	args := c.flags.Args()
	if len(args) < len(names) && !strings.HasPrefix(names[len(args)], "[") {
		return nil, fault.Usage("%s is missing", names[len(args)])
	} else if len(args) > len(names) {
		return nil, fault.Usage("unexpected argument %q", args[len(names)])
	}
	return args, nil
}

// require fails unless all the flags were given.
func (c *call) require(names ...string) error {
	for _, name := range names {
		if !c.flags.Changed(name) {
			return fault.Usage("--%s is required", name)
		}
	}
	return nil
}

// forbid fails if one of the flags was given along with the flag named by.
func (c *call) forbid(by string, names ...string) error {
	for _, name := range names {
		if c.flags.Changed(by) && c.flags.Changed(name) {
			return fault.Usage("--%s does not go with --%s", name, by)
		}
	}
	return nil
}
