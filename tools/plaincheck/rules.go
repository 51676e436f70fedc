package main

import (
	"go/ast"
	"go/token"
	"go/types"
	"slices"
	"strings"
)

const (
	stepInHeader = "this assignment is a step of its own; put it on the line before"
	errorInLoop  = "the loop's condition tests an error; check it where it arises"
	chainedStep  = "a further step hangs on err == nil; return the error first"
	severalSteps = "unrelated calls or appends in one assignment; give each its own statement"
)

// judge returns what is wrong with the node itself, leaving its children aside.
func judge(node ast.Node, parents []ast.Node) []string {
	var messages []string
	switch node := node.(type) {
	case *ast.IfStmt:
		if isOwnStep(node.Init, node.Cond) {
			messages = append(messages, stepInHeader)
		}
		// A deferred function cannot return early for its caller.
		if chainsStep(node) && !slices.ContainsFunc(parents, isDefer) {
			messages = append(messages, chainedStep)
		}
	case *ast.SwitchStmt:
		if isOwnStep(node.Init, switchTests(node)...) {
			messages = append(messages, stepInHeader)
		}
	case *ast.TypeSwitchStmt:
		if isOwnStep(node.Init) {
			messages = append(messages, stepInHeader)
		}
	case *ast.ForStmt:
		if node.Cond != nil && comparesError(node.Cond) {
			messages = append(messages, errorInLoop)
		}
	case *ast.AssignStmt:
		if doesSeveralSteps(node) {
			messages = append(messages, severalSteps)
		}
	}
	return messages
}

func isDefer(node ast.Node) bool {
	_, ok := node.(*ast.DeferStmt)
	return ok
}

func switchTests(node *ast.SwitchStmt) []ast.Expr {
	var tests []ast.Expr
	if node.Tag != nil {
		tests = append(tests, node.Tag)
	}
	for _, clause := range node.Body.List {
		tests = append(tests, clause.(*ast.CaseClause).List...)
	}
	return tests
}

// isOwnStep is true of the first statement of an if or a switch, unless it declares variables or is one fallible
// operation whose outcome the tests look at.
func isOwnStep(init ast.Stmt, tests ...ast.Expr) bool {
	if init == nil {
		return false
	}
	assign, ok := init.(*ast.AssignStmt)
	if !ok {
		return true
	}
	if assign.Tok == token.DEFINE {
		return false
	}
	if assign.Tok != token.ASSIGN || len(assign.Rhs) != 1 {
		return true
	}
	// With two results it is a call, a look-up, a type assertion or a receive.
	callee := calleeOf(assign.Rhs[0])
	if len(assign.Lhs) == 1 && (callee == nil || types.ExprString(callee) == "cmp.Or") {
		return true
	}
	outcome := assign.Lhs[len(assign.Lhs)-1]
	return !slices.ContainsFunc(tests, func(test ast.Expr) bool { return testsOutcome(test, outcome) })
}

// testsOutcome is true if the test uses the outcome as an error or as a truth value.
func testsOutcome(test, outcome ast.Expr) bool {
	if isError(outcome) {
		return contains(test, func(part ast.Expr) bool { return same(part, outcome) })
	}
	switch test := ast.Unparen(test).(type) {
	case *ast.UnaryExpr:
		return test.Op == token.NOT && testsOutcome(test.X, outcome)
	case *ast.BinaryExpr:
		logical := test.Op == token.LAND || test.Op == token.LOR
		return logical && (testsOutcome(test.X, outcome) || testsOutcome(test.Y, outcome))
	default:
		return same(test, outcome)
	}
}

func comparesError(condition ast.Expr) bool {
	return contains(condition, func(part ast.Expr) bool {
		comparison, ok := part.(*ast.BinaryExpr)
		return ok && isError(comparison.X) && isNil(comparison.Y)
	})
}

// chainsStep is true of `if err == nil { ... err = step() ... }`, with or without further conditions.
func chainsStep(node *ast.IfStmt) bool {
	err := requiredNil(node.Cond)
	// An error that is declared in the header ends with the statement, so nothing is carried along.
	if err == nil || declares(node.Init, err) {
		return false
	}
	chained, shadowed := false, false
	ast.Inspect(node.Body, func(inner ast.Node) bool {
		if assign, ok := inner.(*ast.AssignStmt); ok && assignsTo(assign, err) {
			shadowed = shadowed || assign.Tok == token.DEFINE
			// `err = closeErr` only chooses among errors that are already there.
			chooses := len(assign.Rhs) == 1 && isError(assign.Rhs[0])
			chained = chained || !shadowed && !chooses
		}
		_, isFunction := inner.(*ast.FuncLit)
		return !isFunction
	})
	return chained
}

// requiredNil returns the error that must be nil for the condition to hold, if there is one.
func requiredNil(condition ast.Expr) ast.Expr {
	binary, ok := ast.Unparen(condition).(*ast.BinaryExpr)
	if !ok {
		return nil
	}
	if binary.Op == token.EQL && isError(binary.X) && isNil(binary.Y) {
		return binary.X
	}
	if binary.Op != token.LAND {
		return nil
	}
	if err := requiredNil(binary.X); err != nil {
		return err
	}
	return requiredNil(binary.Y)
}

func declares(statement ast.Stmt, variable ast.Expr) bool {
	assign, ok := statement.(*ast.AssignStmt)
	return ok && assign.Tok == token.DEFINE && assignsTo(assign, variable)
}

func assignsTo(assign *ast.AssignStmt, variable ast.Expr) bool {
	return slices.ContainsFunc(assign.Lhs, func(target ast.Expr) bool { return same(target, variable) })
}

// doesSeveralSteps is true of a parallel assignment that appends, or that makes calls which have nothing in common.
func doesSeveralSteps(assign *ast.AssignStmt) bool {
	if len(assign.Rhs) < 2 {
		return false
	}
	var callees []ast.Expr
	for _, value := range assign.Rhs {
		if callee := calleeOf(value); callee != nil {
			callees = append(callees, callee)
		}
	}
	return slices.ContainsFunc(callees, func(callee ast.Expr) bool {
		return types.ExprString(callee) == "append" || !related(callees[0], callee)
	})
}

// related is true of one function called twice, and of two methods of one value or functions of one package.
func related(a, b ast.Expr) bool {
	first, firstOK := a.(*ast.SelectorExpr)
	second, secondOK := b.(*ast.SelectorExpr)
	if firstOK && secondOK {
		return first.Sel.Name == second.Sel.Name || same(first.X, second.X)
	}
	return same(a, b)
}

// calleeOf returns the function that the value calls, or nil. It looks through conversions, and takes the built-in
// functions other than append for plain values.
func calleeOf(value ast.Expr) ast.Expr {
	call, ok := ast.Unparen(value).(*ast.CallExpr)
	if !ok {
		return nil
	}
	_, isConversion := call.Fun.(*ast.ArrayType)
	switch object := types.Universe.Lookup(types.ExprString(call.Fun)).(type) {
	case *types.TypeName:
		isConversion = true
	case *types.Builtin:
		if object.Name() != "append" {
			return nil
		}
	}
	if isConversion && len(call.Args) == 1 {
		return calleeOf(call.Args[0])
	}
	return call.Fun
}

// isError goes by the name: err, readErr, r.err, errs[i].
func isError(value ast.Expr) bool {
	switch value := value.(type) {
	case *ast.Ident:
		return value.Name == "err" || strings.HasSuffix(value.Name, "Err")
	case *ast.SelectorExpr:
		return isError(value.Sel)
	case *ast.StarExpr:
		return isError(value.X)
	case *ast.IndexExpr:
		return types.ExprString(value.X) == "errs"
	}
	return false
}

func isNil(value ast.Expr) bool {
	return types.ExprString(value) == "nil"
}

func same(a, b ast.Expr) bool {
	return types.ExprString(a) == types.ExprString(b)
}

func contains(root ast.Expr, matches func(ast.Expr) bool) bool {
	for node := range ast.Preorder(root) {
		if part, ok := node.(ast.Expr); ok && matches(part) {
			return true
		}
	}
	return false
}
