package cli_test

import (
	"encoding/json"
	"errors"
	"os"
	"os/exec"
	"strconv"
	"testing"

	"github.com/rogpeppe/go-internal/testscript"

	"github.com/rowremap/remap/internal/cli"
	"github.com/rowremap/remap/internal/testkit"
)

func TestMain(m *testing.M) {
	testscript.Main(m, map[string]func(){
		"remap":     func() { cli.Main(cli.Remap) },
		"rowmapgen": func() { cli.Main(cli.Rowmapgen) },
	})
}

func TestScripts(t *testing.T) {
	testscript.Run(t, testscript.Params{
		Dir: "testdata",
		Setup: func(env *testscript.Env) error {
			env.Setenv("DATA", testkit.Data())
			env.Setenv("TABLES", testkit.Data("tables"))
			return nil
		},
		Cmds: map[string]func(*testscript.TestScript, bool, []string){
			// exits CODE PROGRAM ARGUMENTS...
			"exits": func(ts *testscript.TestScript, _ bool, args []string) {
				exit, failed := errors.AsType[*exec.ExitError](ts.Exec(args[1], args[2:]...))
				if !failed || strconv.Itoa(exit.ExitCode()) != args[0] {
					ts.Fatalf("got %v, want exit code %s", exit, args[0])
				}
			},
			// onejson checks that standard output is one JSON document.
			"onejson": func(ts *testscript.TestScript, _ bool, _ []string) {
				if !json.Valid([]byte(ts.ReadFile("stdout"))) {
					ts.Fatalf("standard output is not one JSON document")
				}
			},
			// copytable NAME copies a table of the test data to t.lance.
			"copytable": func(ts *testscript.TestScript, _ bool, args []string) {
				ts.Check(os.CopyFS(ts.MkAbs("t.lance"), os.DirFS(testkit.Data("tables", args[0]+".lance"))))
			},
		},
	})
}
