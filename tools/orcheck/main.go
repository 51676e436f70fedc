// Command orcheck reports calls of cmp.Or on errors whose later arguments do work.
// All arguments are evaluated, so that work goes on after an earlier step has failed.
//
//	orcheck DIR PACKAGE...
package main

import (
	"fmt"
	"go/ast"
	"go/types"
	"os"
	"strings"

	"golang.org/x/tools/go/packages"
	"golang.org/x/tools/go/types/typeutil"
)

func main() {
	if len(os.Args) < 3 {
		fmt.Fprintln(os.Stderr, "usage: orcheck DIR PACKAGE...")
		os.Exit(2)
	}
	findings, err := check(os.Args[1], os.Args[2:]...)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		os.Exit(2)
	}
	for _, finding := range findings {
		fmt.Println(finding)
	}
	if len(findings) > 0 {
		os.Exit(1)
	}
}

func check(dir string, patterns ...string) (findings []string, err error) {
	mode := packages.NeedName | packages.NeedSyntax | packages.NeedTypes | packages.NeedTypesInfo
	loaded, err := packages.Load(&packages.Config{Dir: dir, Mode: mode}, patterns...)
	if err != nil {
		return nil, err
	}
	for _, pkg := range loaded {
		if len(pkg.Errors) > 0 {
			return nil, pkg.Errors[0]
		}
		for _, file := range pkg.Syntax {
			for node := range ast.Preorder(file) {
				for _, work := range eagerWork(pkg.TypesInfo, node) {
					findings = append(findings, fmt.Sprintf("%s: cmp.Or calls %s even after an earlier error",
						pkg.Fset.Position(work.Pos()), types.ExprString(work.Fun)))
				}
			}
		}
	}
	return findings, nil
}

// eagerWork returns the calls that can fail among the later arguments, if the node is cmp.Or on errors.
func eagerWork(info *types.Info, node ast.Node) (work []*ast.CallExpr) {
	call, ok := node.(*ast.CallExpr)
	if !ok || nameOf(info, call) != "cmp.Or" || !isError(info, call) {
		return nil
	}
	for _, argument := range call.Args[1:] {
		for inner := range ast.Preorder(argument) {
			if step, ok := inner.(*ast.CallExpr); ok && isError(info, step) && !onlyDescribes(nameOf(info, step)) {
				work = append(work, step)
			}
		}
	}
	return work
}

func isError(info *types.Info, call *ast.CallExpr) bool {
	return types.Identical(info.TypeOf(call), types.Universe.Lookup("error").Type())
}

func nameOf(info *types.Info, call *ast.CallExpr) string {
	function, ok := typeutil.Callee(info, call).(*types.Func)
	if !ok {
		return ""
	}
	return function.FullName()
}

// onlyDescribes is true of the functions that make an error, or return one that is already there.
func onlyDescribes(name string) bool {
	return strings.Contains(name, "/internal/errs.") || strings.HasSuffix(name, ").Err") ||
		name == "fmt.Errorf" || name == "errors.New"
}
