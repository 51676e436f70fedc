package main

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func write(t *testing.T, path, text string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(text), 0o644); err != nil {
		t.Fatal(err)
	}
}

const public = "package job\ntype Options struct{ Table string }\nfunc Run(Options) error { return nil }\n"

// released returns a module, and the hash of its only commit.
func released(t *testing.T) (module, commit string) {
	module = t.TempDir()
	for name, text := range map[string]string{
		"go.mod": "module example.com/m\ngo 1.26\n", "job/job.go": public,
		"sweep/sweep.go":         "package sweep\nconst Deleted = 1\n",
		"internal/naming/own.go": "package own\nfunc Helper() {}\n",
	} {
		write(t, filepath.Join(module, name), text)
	}
	const commitAll = "-c user.name=test -c user.email= -c commit.gpgsign=false commit -m release"
	for _, args := range []string{"init", "add .", commitAll, "rev-parse HEAD"} {
		git := exec.Command("git", strings.Fields(args)...)
		git.Dir = module
		output, err := git.CombinedOutput()
		commit = string(output)
		if err != nil {
			t.Fatalf("git %s: %v: %s", args, err, output)
		}
	}
	return module, commit
}

func TestChanges(t *testing.T) {
	for _, c := range []struct {
		name, file, text, want string
		fails                  bool
	}{
		{"an addition", "job/job.go", public + "func More() {}\n", "More: added", false},
		{"an internal change", "internal/naming/own.go", "package own\n", "is compatible", false},
		{"a removed field", "job/job.go", strings.Replace(public, "Table string", "", 1), "Table: removed", true},
		{"a new parameter", "job/job.go", strings.Replace(public, "Run(", "Run(int, ", 1), "Run: changed", true},
		{"a removed package", "sweep/sweep.go", "package main\nfunc main() {}\n", "example.com/m/sweep: removed", true},
		{"no release", "released", "\n", "names no released commit", false},
		{"a name for a hash", "released", "HEAD", "expected the full hash", true},
		{"a missing commit", "released", strings.Repeat("1", 40), "the released commit 1111", true},
	} {
		t.Run(c.name, func(t *testing.T) {
			module, commit := released(t)
			write(t, filepath.Join(module, "released"), commit)
			write(t, filepath.Join(module, c.file), c.text)
			var out strings.Builder
			err := check(&out, module, filepath.Join(module, "released"))
			if err != nil {
				out.WriteString(err.Error())
			}
			if (err != nil) != c.fails || !strings.Contains(out.String(), c.want) {
				t.Errorf("got error %v and %q, want failure %v and %q", err, out.String(), c.fails, c.want)
			}
		})
	}
}
