package cli

import (
	"context"
	"embed"
	"io"
	"slices"
	"strings"
	"text/template"

	"github.com/spf13/pflag"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/internal/userio/synthetic"
)

//go:embed completion/*.tmpl
var completionTemplates embed.FS

var shells = []string{"bash", "zsh"}

// choices are the values of the flags that take one of a few.
var choices = map[string][]string{
	"blank-lines":  {"null", "skip"},
	"curve":        {"hilbert"},
	"format":       numfile.OutputFormats,
	"input-format": numfile.InputFormats,
	"stage":        stageNames(),
	"synthetic":    synthetic.Kinds,
	"transaction":  {"classic", "v2"},
}

func stageNames() (names []string) {
	for _, stage := range engine.Stages {
		names = append(names, string(stage))
	}
	return names
}

// pathValues are the names that the help gives to values that are paths.
var pathValues = []string{"FILE", "MAP", "OUT", "PLAN", "TABLE"}

// completionCommand is a function because it lists all commands, itself among them.
func completionCommand() command {
	return command{
		name: "completion", summary: "print the script that completes commands in bash or zsh",
		usage: []string{"remap completion bash | zsh"},
		about: `
Print a script that completes the commands and flags of remap and rowmapgen. Load it from
~/.bashrc, or from ~/.zshrc after compinit.`,
		example: `eval "$(remap completion bash)"`,
		define:  func(c *call) func(context.Context) error { return c.printCompletion },
	}
}

func (c *call) printCompletion(context.Context) error {
	args, err := c.arguments("SHELL")
	if err != nil {
		return err
	}
	shell := args[0]
	if !slices.Contains(shells, shell) {
		return errs.Usage("there is no completion for %.50q, only for %s", shell, strings.Join(shells, " and "))
	}
	script, err := completionScript(shell)
	if err != nil {
		return err
	}
	report := map[string]string{"shell": shell, "script": script}
	return c.print(report, func(out io.Writer) { _, _ = io.WriteString(out, script) })
}

// completions is what the templates are given.
type completions struct {
	// Menus have, for the words typed so far, those that may come next.
	Menus    map[string][]menuItem
	Commands []completedCommand
}

type menuItem struct{ Word, Summary string }

type completedCommand struct {
	Words string
	Flags []completedFlag
}

type completedFlag struct {
	Name, Shorthand, Usage string
	// Value is empty for a switch.
	Value   string
	IsPath  bool
	Choices []string
}

func allCompletions() completions {
	all := completions{
		Menus:    map[string][]menuItem{},
		Commands: []completedCommand{completed(rowmapgenCommand.name, rowmapgenCommand)},
	}
	for _, c := range allCommands() {
		all.Commands = append(all.Commands, completed("remap "+c.name, c))
		item := menuItem{c.name, c.summary}
		if family, member, found := strings.Cut(c.name, " "); found {
			all.Menus["remap "+family] = append(all.Menus["remap "+family], menuItem{member, c.summary})
			item = menuItem{family, "the " + family + " commands"}
		}
		if !slices.Contains(all.Menus["remap"], item) {
			all.Menus["remap"] = append(all.Menus["remap"], item)
		}
	}
	for _, shell := range shells {
		all.Menus["remap completion"] = append(all.Menus["remap completion"], menuItem{shell, "for " + shell})
	}
	return all
}

func completionScript(shell string) (string, error) {
	parsed, err := template.New(shell+".tmpl").Funcs(template.FuncMap{
		"join":  strings.Join,
		"quote": func(text string) string { return "'" + strings.ReplaceAll(text, "'", `'\''`) + "'" },
		// These characters end a field in the specifications of zsh's _arguments.
		"field": strings.NewReplacer(`\`, `\\`, "[", `\[`, "]", `\]`, ":", `\:`).Replace,
	}).ParseFS(completionTemplates, "completion/"+shell+".tmpl")
	if err != nil {
		return "", err
	}
	var script strings.Builder
	err = parsed.Execute(&script, allCompletions())
	return script.String(), err
}

func completed(words string, c command) completedCommand {
	described := completedCommand{Words: words}
	c.allFlags().VisitAll(func(flag *pflag.Flag) {
		value, usage := pflag.UnquoteUsage(flag)
		if flag.NoOptDefVal != "" {
			value = ""
		} else if value == "" {
			value = "VALUE"
		}
		described.Flags = append(described.Flags, completedFlag{
			Name: flag.Name, Shorthand: flag.Shorthand, Usage: usage,
			Value: value, IsPath: slices.Contains(pathValues, value), Choices: choices[flag.Name],
		})
	})
	return described
}

// allFlags asks the command for its help, and keeps the flags that it declares on the way.
func (c command) allFlags() (flags *pflag.FlagSet) {
	define := c.define
	c.define = func(call *call) func(context.Context) error {
		flags = call.flags
		return define(call)
	}
	c.run(context.Background(), c.name, []string{"--help"}, Streams{Out: io.Discard, Err: io.Discard})
	return flags
}
