package rewrite

import (
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/testkit"
)

const sample = `{"id": 0, "files": [{"path": "a.lance", "fields": [0], "column_indices": [0], "file_major_version": 2,
	"file_minor_version": 2, "file_size_bytes": 342, "base_id": null}], "overlays": [], "physical_rows": 3,
	"deletion_file": null, "row_id_meta": {"Inline": [10, 4, 10, 2, 16, 3]},
	"created_at_version_meta": null, "last_updated_at_version_meta": null}`

func TestParseFragments(t *testing.T) {
	fragments := testkit.Must(ParseFragments([]byte("\uFEFF[" + sample + ",\r\nnull, " + strconv.Quote(sample) + "]")))
	if len(fragments) != 3 || fragments[0].Files[0].FileSizeBytes != 342 || len(fragments[0].GetInlineRowIds()) != 6 ||
		fragments[1].PhysicalRows != 0 || !proto.Equal(fragments[0], fragments[2]) {
		t.Errorf("got %v", fragments)
	}
	withDeletions := strings.Replace(sample, `"deletion_file": null`, `"deletion_file": {"id": 1}`, 1)
	for text, want := range map[string]string{
		"[\n" + sample:            "line 5",
		sample:                    "expected a JSON array",
		"[{}]":                    "entry 0: it needs",
		"[null, 5]":               "entry 1: not pylance's",
		"[" + withDeletions + "]": `"deletion_file" is not supported`,
	} {
		if _, err := ParseFragments([]byte(text)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s gives %v, want %q", text, err, want)
		}
	}
}

func FuzzParseFragments(f *testing.F) {
	f.Add([]byte("[" + sample + ", null]"))
	f.Fuzz(func(t *testing.T, data []byte) {
		fragments, err := ParseFragments(data)
		if err != nil {
			return
		}
		lacksFiles := func(f *pb.DataFragment) bool { return f.PhysicalRows > 0 && len(f.Files) == 0 }
		if slices.ContainsFunc(fragments, lacksFiles) {
			t.Fatal("rows without a file")
		}
	})
}
