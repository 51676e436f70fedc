// Command apicheck fails if a module's public packages would break a program that
// was written against the released commit.
//
//	apicheck MODULE FILE
//
// FILE has the released commit's hash, or is empty if there is no release.
package main

import (
	"errors"
	"fmt"
	"io"
	"log"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"golang.org/x/exp/apidiff"
	"golang.org/x/tools/go/packages"
)

func main() {
	log.SetFlags(0)
	if len(os.Args) != 3 {
		log.Fatal("usage: apicheck MODULE FILE")
	}
	if err := check(os.Stdout, os.Args[1], os.Args[2]); err != nil {
		log.Fatal(err)
	}
}

func check(out io.Writer, module, file string) error {
	text, err := os.ReadFile(file)
	if err != nil {
		return err
	}
	commit := strings.TrimSpace(string(text))
	if commit == "" {
		_, err := fmt.Fprintf(out, "%s names no released commit, so the API was not compared\n", file)
		return err
	} else if !regexp.MustCompile(`^[0-9a-f]{40,64}$`).MatchString(commit) {
		return fmt.Errorf("%s has %.80q, expected the full hash of a commit", file, commit)
	}
	before, err := loadCommit(module, commit)
	if err != nil {
		return fmt.Errorf("the released commit %s: %w", commit, err)
	}
	after, err := load(module)
	if err != nil {
		return err
	}
	report := apidiff.ModuleChanges(before, after)
	if err := report.Text(out); err != nil {
		return err
	}
	if slices.ContainsFunc(report.Changes, func(change apidiff.Change) bool { return !change.Compatible }) {
		return fmt.Errorf("the API is not compatible with that of the released commit %s", commit)
	}
	_, err = fmt.Fprintf(out, "the API is compatible with that of the released commit %s\n", commit)
	return err
}

func loadCommit(module, commit string) (*apidiff.Module, error) {
	dir, err := os.MkdirTemp("", "apicheck")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.RemoveAll(dir) }() // it is only a temporary folder
	archive := filepath.Join(dir, "released.tar")
	export := []string{"git", "-C", module, "archive", "-o", archive, commit}
	unpack := []string{"tar", "-C", dir, "-xf", archive}
	for _, command := range [][]string{export, unpack} {
		if output, err := exec.Command(command[0], command[1:]...).CombinedOutput(); err != nil {
			return nil, fmt.Errorf("%s: %w: %s", command[0], err, output)
		}
	}
	return load(dir)
}

// load returns the packages that another module can import.
func load(dir string) (*apidiff.Module, error) {
	mode := packages.NeedName | packages.NeedTypes | packages.NeedModule
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: mode}, "./...")
	if err != nil {
		return nil, err
	}
	module := &apidiff.Module{}
	for _, p := range loaded {
		if len(p.Errors) > 0 {
			return nil, p.Errors[0]
		}
		if p.Name != "main" && !slices.Contains(strings.Split(p.PkgPath, "/"), "internal") {
			module.Path = p.Module.Path
			module.Packages = append(module.Packages, p.Types)
		}
	}
	if len(module.Packages) == 0 {
		return nil, errors.New(dir + " has no public package")
	}
	return module, nil
}
