// Package testkit holds what the tests of several packages share.
package testkit

import (
	"errors"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"github.com/rowremap/remap/internal/userio/numfile"
)

// Data returns the path of something under testdata/.
func Data(parts ...string) string {
	return filepath.Join(append([]string{moduleRoot(), "testdata"}, parts...)...)
}

// moduleRoot goes up from where the test runs, since -trimpath hides where its source is.
var moduleRoot = sync.OnceValue(func() string {
	for dir := Must(os.Getwd()); dir != filepath.Dir(dir); dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			return dir
		}
	}
	panic("the test does not run within the module")
})

// Must returns a value whose making a test takes for granted.
func Must[T any](value T, err error) T {
	Check(err)
	return value
}

// Check is Must for a function without a value.
func Check(err error) {
	if err != nil {
		panic(err)
	}
}

// CopyTable returns a copy, to write to, of a table under testdata/tables.
func CopyTable(t testing.TB, name string) string {
	root := filepath.Join(t.TempDir(), name+".lance")
	Check(os.CopyFS(root, os.DirFS(Data("tables", name+".lance"))))
	return root
}

// Column returns a column of whole numbers, with numfile.Null for a null.
func Column(t testing.TB, path, name string) []uint64 {
	values := []uint64{}
	in := numfile.Input{Kind: numfile.Addresses, Path: path, Column: name}
	Check(numfile.Read(t.Context(), in, make([]uint64, 1000), func(batch []uint64) error {
		values = append(values, batch...)
		return nil
	}))
	return values
}

// WantError fails the test unless err is of the class and says all the given things.
func WantError(t testing.TB, err, class error, phrases ...string) {
	t.Helper()
	if !errors.Is(err, class) {
		t.Fatalf("got %v, want an error of class %q", err, class)
	}
	for _, phrase := range phrases {
		if !strings.Contains(err.Error(), phrase) {
			t.Fatalf("%q does not say %q", err, phrase)
		}
	}
}
