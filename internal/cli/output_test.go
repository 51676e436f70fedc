package cli

import (
	"bytes"
	"context"
	"encoding/json"
	"io"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/testkit"
)

// commonFields has pointers, to tell a field that is missing.
type commonFields struct {
	Error       string    `json:"error"`
	ExitCode    int       `json:"exit_code"`
	Interrupted *bool     `json:"interrupted"`
	Warnings    *[]string `json:"warnings"`
}

func decodeCommonFields(t *testing.T, document []byte) commonFields {
	t.Helper()
	var fields commonFields
	if err := json.Unmarshal(document, &fields); err != nil || fields.Warnings == nil {
		t.Fatalf("no document with warnings: %v\n%s", err, document)
	}
	return fields
}

func TestEveryDocumentHasTheWarningsOfStderr(t *testing.T) {
	rowMap := testkit.Data("formats", "map_v1.lance")
	table := testkit.Data("tables", "indexed13.lance")
	translate := []string{"translate", "--map", rowMap, "--destination-ids", "6-9"}
	for _, c := range []struct {
		name           string
		args           []string
		input          string
		code, warnings int
	}{
		{"no warning", []string{"--version"}, "", exitDone, 0},
		{"wrong usage", []string{"inspect", "--no-such-flag"}, "", exitUsage, 0},
		{"a report", slices.Concat(translate, []string{"-o", filepath.Join(t.TempDir(), "o")}), "a\n1\n", exitDone, 1},
		{"streamed addresses", translate, "title\n1\n", exitDone, 1},
		{"a failure after a warning", translate, "title\n1\nx\n", exitFailed, 1},
		{"a verification", []string{"verify", table}, "", exitDone, 0},
	} {
		t.Run(c.name, func(t *testing.T) {
			var stdout, stderr bytes.Buffer
			streams := Streams{In: strings.NewReader(c.input), Out: &stdout, Err: &stderr}
			code := Remap(t.Context(), slices.Concat(c.args, []string{"--json"}), streams)
			fields := decodeCommonFields(t, stdout.Bytes())
			if code != c.code || fields.ExitCode != c.code || len(*fields.Warnings) != c.warnings {
				t.Fatalf("exit code %d, want %d and %d warnings:\n%s", code, c.code, c.warnings, &stdout)
			}
			for _, warning := range *fields.Warnings {
				if !strings.Contains(stderr.String(), ": warning: "+warning+"\n") {
					t.Errorf("%q is not on stderr:\n%s", warning, &stderr)
				}
			}
		})
	}
}

func TestWarningsInJSONHideSecrets(t *testing.T) {
	var stdout bytes.Buffer
	c := &call{Streams: Streams{Out: &stdout, Err: io.Discard}, json: true}
	c.warn("s3://bucket/a?signature=secret is\nodd")
	testkit.Check(c.print(struct{}{}, nil))
	got := *decodeCommonFields(t, stdout.Bytes()).Warnings
	if !slices.Equal(got, []string{"s3://bucket/a?*** is\nodd"}) {
		t.Errorf("got %q", got)
	}
}

func TestAFailureSaysWhetherItWasAnInterruption(t *testing.T) {
	stopped, stop := context.WithCancel(t.Context())
	stop()
	for _, c := range []struct {
		ctx         context.Context
		err         error
		code        int
		interrupted bool
	}{
		{stopped, context.Canceled, exitFailed, true},
		{stopped, errs.OutcomeUnknown("no answer"), exitUnknown, false},
		{t.Context(), errs.Invalid("interrupted"), exitFailed, false},
	} {
		var stdout bytes.Buffer
		failed := &call{Streams: Streams{Out: &stdout, Err: io.Discard}, json: true}
		code := failed.finish(c.ctx, c.err)
		fields := decodeCommonFields(t, stdout.Bytes())
		if code != c.code || fields.Interrupted == nil || *fields.Interrupted != c.interrupted {
			t.Errorf("%v gives exit code %d and %s", c.err, code, &stdout)
		}
	}
}
