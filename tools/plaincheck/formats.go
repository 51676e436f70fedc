package main

import (
	"go/ast"
	"go/types"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

const formatCompared = "a file format version is compared; ask for a capability from lancefile/version.go"

var formatName = regexp.MustCompile(`^(lancefile\.)?V2[0-9]$`)

// mayCompareFormats is true of the one file that says what each version can do, and of tests.
func mayCompareFormats(path string, file *ast.File) bool {
	return file.Name.Name == "lancefile" && filepath.Base(path) == "version.go" || strings.HasSuffix(path, "_test.go")
}

func comparesFormat(node ast.Node) bool {
	switch node := node.(type) {
	case *ast.BinaryExpr:
		return isFormat(node.X) || isFormat(node.Y)
	case *ast.CaseClause:
		return slices.ContainsFunc(node.List, isFormat)
	}
	return false
}

func isFormat(value ast.Expr) bool {
	switch value.(type) {
	case *ast.Ident, *ast.SelectorExpr:
		return formatName.MatchString(types.ExprString(value))
	}
	return false
}
