// Package cli is the command line of remap and rowmapgen: flags, output, progress
// and exit codes.
package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"slices"
	"strings"
	"syscall"

	"github.com/rowremap/remap/internal/errs"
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
	ctx, err := withLifeline(ctx)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(exitUsage)
	}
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
	switch {
	case errors.Is(err, errs.ErrOutcomeUnknown):
		return exitUnknown
	case errors.Is(err, errs.ErrConflict):
		return exitConflict
	case errors.Is(err, errs.ErrUsage):
		return exitUsage
	case errors.Is(err, errs.ErrUnsupported):
		return exitRefused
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

// allCommands adds those that are about the program itself.
func allCommands() []command {
	return append(slices.Clone(commands), completionCommand(), versionCommand)
}

// familyOf returns the commands that share a first word, as "job plan" and "job work" do.
func familyOf(word string) []command {
	return slices.DeleteFunc(allCommands(), func(c command) bool { return !strings.HasPrefix(c.name, word+" ") })
}

// Remap is the remap program. It returns the exit code.
func Remap(ctx context.Context, args []string, streams Streams) int {
	if len(args) > 1 && args[0] == "help" {
		args = append(slices.Clone(args[1:]), "--help")
	}
	if at := slices.Index(args, "--version"); at == 0 || at == 1 && args[0] == "--json" {
		args = slices.Concat([]string{versionCommand.name}, args[:at], args[at+1:])
	}
	family := ""
	listed := allCommands()
	if len(args) > 0 {
		if members := familyOf(args[0]); len(members) > 0 {
			family = args[0] + " "
			listed = members
			args = args[1:]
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
			return c.runInEnvironment(ctx, "remap "+c.name, args[1:], streams)
		}
	}
	program := strings.TrimSpace("remap " + family)
	return failEarly(ctx, program, args, streams, errs.Usage("unknown command %q", args[0]))
}

// Rowmapgen is the rowmapgen program. It returns the exit code.
func Rowmapgen(ctx context.Context, args []string, streams Streams) int {
	return rowmapgenCommand.runInEnvironment(ctx, rowmapgenCommand.name, args, streams)
}

func printOverview(out io.Writer, listed []command) {
	fmt.Fprint(out, "remap keeps a Lance table's indexes when its rows move.\n\n")
	fmt.Fprint(out, "Usage:\n  remap COMMAND [ARGUMENTS]\n\nCommands:\n")
	for _, c := range listed {
		fmt.Fprintf(out, "  %-12s  %s\n", c.name, c.summary)
	}
	fmt.Fprint(out, "\nExample:\n  remap recluster events.lance --by region\n\n")
	fmt.Fprint(out, "'remap COMMAND --help' describes a command. rowmapgen writes row maps.\n")
}
