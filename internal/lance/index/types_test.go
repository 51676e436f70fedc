package index

import (
	"go/ast"
	"go/parser"
	"go/token"
	"io/fs"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"
)

func TestEachTypeIsComplete(t *testing.T) {
	for _, indexType := range types {
		found, _ := typeWithDetails(indexType.details)
		unique := TypeNamed(indexType.Name) == indexType && found == indexType
		if indexType.Name == "" || indexType.details == "" || !unique {
			t.Errorf("type %q lacks a name or details of its own", indexType)
		}
		carried := indexType.check != nil
		if (indexType.rewrite != nil) != carried || (indexType.scan != nil) != carried {
			t.Errorf("%s has only some of check, rewrite and scan", indexType)
		}
	}
}

// productFiles parses the Go files of the program and its libraries, by their paths from this folder.
func productFiles(t *testing.T) map[string]*ast.File {
	const root = "../../.."
	files := map[string]*ast.File{}
	err := filepath.WalkDir(root, func(path string, entry fs.DirEntry, err error) error {
		if err != nil || path == root {
			return err
		}
		name := entry.Name()
		notProduct := slices.Contains([]string{"bench", "build", "interop", "testdata", "tools", "pb"}, name)
		if entry.IsDir() && (notProduct || strings.HasPrefix(name, ".")) {
			return fs.SkipDir
		}
		if !strings.HasSuffix(name, ".go") || strings.HasSuffix(name, "_test.go") {
			return nil
		}
		short := strings.TrimPrefix(filepath.ToSlash(path), root+"/internal/lance/index/")
		files[short], err = parser.ParseFile(token.NewFileSet(), path, nil, parser.SkipObjectResolution)
		return err
	})
	if err != nil {
		t.Fatal(err)
	}
	return files
}

// declaredType is a variable of the form `var x = &Type{Name: "X", ...}`.
type declaredType struct{ file, variable, name string }

func declaredTypes(files map[string]*ast.File) (declared []declaredType) {
	for path, file := range files {
		ast.Inspect(file, func(node ast.Node) bool {
			spec, isSpec := node.(*ast.ValueSpec)
			if isSpec && len(spec.Values) == 1 && !strings.Contains(path, "/") {
				if name := nameInDescriptor(spec.Values[0]); name != "" {
					declared = append(declared, declaredType{path, spec.Names[0].Name, name})
				}
			}
			return true
		})
	}
	return declared
}

func nameInDescriptor(value ast.Expr) (name string) {
	pointer, isPointer := value.(*ast.UnaryExpr)
	if !isPointer {
		return ""
	}
	literal, isLiteral := pointer.X.(*ast.CompositeLit)
	if !isLiteral || !isIdent(literal.Type, "Type") {
		return ""
	}
	for _, element := range literal.Elts {
		if field := element.(*ast.KeyValueExpr); isIdent(field.Key, "Name") {
			name, _ = strconv.Unquote(field.Value.(*ast.BasicLit).Value)
		}
	}
	return name
}

func isIdent(node ast.Node, name string) bool {
	ident, ok := node.(*ast.Ident)
	return ok && ident.Name == name
}

// mentionOf matches the Go strings that name a type.
func mentionOf(indexType *Type) *regexp.Regexp {
	name := `\b` + indexType.Name + `\b`
	if indexType == jsonType {
		name = `^.JSON.$|JSON index` // it is also a format of the output
	}
	return regexp.MustCompile(name + `|(?i:` + indexType.details + `)`)
}

// declaresFlagFor reports whether a node declares a flag such as --btree-ranges, whose help has to name its type.
func declaresFlagFor(node ast.Node, name string) bool {
	call, isCall := node.(*ast.CallExpr)
	return isCall && slices.ContainsFunc(call.Args, func(argument ast.Expr) bool {
		text, isText := argument.(*ast.BasicLit)
		return isText && strings.HasPrefix(text.Value, `"`+strings.ToLower(name)+"-")
	})
}

// Code that goes by a name would have to change for each new type.
func TestOnlyItsOwnFilesNameAType(t *testing.T) {
	files := productFiles(t)
	declared := declaredTypes(files)
	if len(declared) != len(types) {
		t.Errorf("%d types are declared, and %d listed", len(declared), len(types))
	}
	homes := map[string]bool{}
	for _, d := range declared {
		if TypeNamed(d.name) == nil || homes[d.file] {
			t.Fatalf("%s is not in the list of types, or shares %s with another", d.name, d.file)
		}
		homes[d.file] = true
		mention := mentionOf(TypeNamed(d.name))
		for path, file := range files {
			// A large type has more files, whose names start with that of its first.
			if path == d.file || strings.HasPrefix(path, strings.TrimSuffix(d.file, ".go")+"_") {
				continue
			}
			mayUseVariable := path == "types.go" || strings.Contains(path, "/")
			ast.Inspect(file, func(node ast.Node) bool {
				if declaresFlagFor(node, d.name) {
					return false
				}
				text, ok := node.(*ast.BasicLit)
				if ok && text.Kind == token.STRING && mention.MatchString(text.Value) {
					t.Errorf("%s names %s in %s; give Type a field for what it needs to know", path, d.name, text.Value)
				}
				if isIdent(node, d.variable) && !mayUseVariable {
					t.Errorf("%s uses %s; give Type a field for what it needs to know", path, d.variable)
				}
				return true
			})
		}
	}
}
