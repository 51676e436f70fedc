// Command plaincheck reports Go code that does several steps in one statement, hides the check of an error, does not
// fit a screen, or compares versions of the Lance file format. It reads syntax only, so it needs no build. It passes
// over generated files, and over folders that are hidden or named build or testdata.
//
//	plaincheck FILE_OR_DIR...
package main

import (
	"cmp"
	"fmt"
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"unicode/utf8"
)

const (
	maxColumns = 120
	tabColumns = 4
)

type finding struct {
	line    int
	message string
}

func main() {
	if len(os.Args) < 2 {
		fmt.Fprintln(os.Stderr, "usage: plaincheck FILE_OR_DIR...")
		os.Exit(2)
	}
	report, err := checkPaths(os.Args[1:])
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	for _, line := range report {
		fmt.Println(line)
	}
	if len(report) > 0 {
		os.Exit(1)
	}
}

// checkPaths returns one line of text for each finding in or under the paths.
func checkPaths(paths []string) ([]string, error) {
	files, err := goFiles(paths)
	if err != nil {
		return nil, err
	}
	var report []string
	for _, path := range files {
		source, err := os.ReadFile(path)
		if err != nil {
			return nil, err
		}
		findings, err := checkFile(path, string(source))
		if err != nil {
			return nil, err
		}
		for _, found := range findings {
			report = append(report, fmt.Sprintf("%s:%d: %s", path, found.line, found.message))
		}
	}
	return report, nil
}

func goFiles(roots []string) ([]string, error) {
	var files []string
	for _, root := range roots {
		err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
			if err != nil {
				return err
			}
			name := entry.Name()
			ignored := name == "build" || name == "testdata" || strings.HasPrefix(name, ".")
			if entry.IsDir() && ignored && path != root {
				return fs.SkipDir
			}
			if !entry.IsDir() && strings.HasSuffix(name, ".go") {
				files = append(files, path)
			}
			return nil
		})
		if err != nil {
			return nil, err
		}
	}
	return files, nil
}

func checkFile(path, source string) ([]finding, error) {
	positions := token.NewFileSet()
	file, err := parser.ParseFile(positions, path, source, parser.ParseComments|parser.SkipObjectResolution)
	if err != nil {
		return nil, err
	}
	if ast.IsGenerated(file) {
		return nil, nil
	}
	findings := longLines(source)
	mayCompare := mayCompareFormats(path, file)
	ast.PreorderStack(file, nil, func(node ast.Node, parents []ast.Node) bool {
		messages := judge(node, parents)
		if !mayCompare && comparesFormat(node) {
			messages = append(messages, formatCompared)
		}
		for _, message := range messages {
			findings = append(findings, finding{positions.Position(node.Pos()).Line, message})
		}
		return true
	})
	slices.SortStableFunc(findings, func(a, b finding) int { return cmp.Compare(a.line, b.line) })
	return findings, nil
}

func longLines(source string) []finding {
	var findings []finding
	for i, line := range strings.Split(source, "\n") {
		columns := utf8.RuneCountInString(line) + strings.Count(line, "\t")*(tabColumns-1)
		if columns > maxColumns {
			findings = append(findings, finding{i + 1, fmt.Sprintf("%d columns; at most %d fit", columns, maxColumns)})
		}
	}
	return findings
}
