package job

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

func tablePath(name string) string { return testkit.Data("tables", name+".lance") }

func liveAddresses(t *testing.T, name string) []uint64 {
	return testkit.Column(t, testkit.Data("tables", name+".rows.parquet"), "_rowaddr")
}

func openSnapshot(t testing.TB, root string, version uint64) *table.Snapshot {
	return testkit.Must(Runtime{}.openTable(t.Context(), root, version))
}

func sourcesOf(t testing.TB, root string, ids ...uint32) []rowmap.Source {
	return testkit.Must(openSnapshot(t, root, 0).Sources(t.Context(), ids))
}

func TestTableToMapToAddresses(t *testing.T) {
	dir := t.TempDir()
	labelsPath := testkit.Data("tables", "indexed13.labels.parquet")
	mapPath, outPath := filepath.Join(dir, "map.lance"), filepath.Join(dir, "out.parquet")
	testkit.Must(WriteMap(t.Context(), WriteMapOptions{
		Labels: Input{Path: labelsPath}, Table: tablePath("indexed13"), Output: Output{Path: mapPath},
	}))
	var want []uint64
	next := make([]uint32, 4)
	for _, label := range testkit.Column(t, labelsPath, "label") {
		want = append(want, sweep.Address(9-uint32(label), next[label]))
		next[label]++
	}
	for _, memory := range []int64{0, 1} {
		report := testkit.Must(Translate(t.Context(), TranslateOptions{
			TranslatorOptions: TranslatorOptions{
				Runtime: Runtime{Memory: memory << 16}, Map: mapPath, DestinationIDs: []uint32{9, 8, 7, 6},
			},
			Input:  Input{Path: testkit.Data("tables", "indexed13.rows.parquet")},
			Output: Output{Path: outPath},
		}))
		if !slices.Equal(testkit.Column(t, outPath, ""), want) || report.Addresses != 20849 || report.Nulls != 0 {
			t.Errorf("with memory %d the addresses differ: %+v", memory, report)
		}
	}
}

func TestLabelsAgainstATable(t *testing.T) {
	source := sourcesOf(t, tablePath("indexed13"), 5)[0]
	firstDeleted := int(source.Deleted.Minimum())
	physical := func(null string) (lines []string) {
		for row := range source.Rows {
			lines = append(lines, map[bool]string{true: null, false: "1"}[source.Deleted.Contains(row)])
		}
		return lines
	}
	live := func() []string { return slices.Repeat([]string{"1"}, int(source.LiveRows())) }
	with := func(lines []string, at int, text string) []string { lines[at] = text; return lines }
	afterFirstDeleted := fmt.Sprintf("row %d of fragment 5", source.Deleted.NextAbsentValue(uint32(firstDeleted)))
	for i, c := range []struct {
		lines []string
		fault string
	}{
		{live(), ""},
		{physical("null"), ""},
		{physical(""), ""},
		{append(physical(""), "", ""), ""},
		{slices.Insert(live(), 7, ""), ""},
		{slices.Insert(physical("NA"), 7, ""), ""},
		{with(live(), firstDeleted, "null"), afterFirstDeleted + " is live, but its label is null"},
		{with(live(), firstDeleted, "-1"), "it is for " + afterFirstDeleted},
		{
			with(physical("null"), firstDeleted, "0"),
			fmt.Sprintf("row %d of fragment 5 is deleted, but it has a label", firstDeleted),
		},
		{live()[:firstDeleted], "they end before " + afterFirstDeleted},
		{append(live(), "1"), "too many labels: 1904 labels for 1903 live rows and 2000 physical rows"},
	} {
		out := filepath.Join(t.TempDir(), "map.lance")
		report, err := WriteMap(t.Context(), WriteMapOptions{
			Labels: Input{Path: "-", Stream: strings.NewReader(strings.Join(c.lines, "\n") + "\n")},
			Table:  tablePath("indexed13"), Fragments: []uint32{5}, Output: Output{Path: out},
		})
		if c.fault != "" {
			testkit.WantError(t, err, ErrInvalid, c.fault)
			if left := testkit.Must(os.ReadDir(filepath.Dir(out))); len(left) > 0 {
				t.Errorf("case %d left %v", i, left)
			}
		} else if err != nil || report.Rows != 2000 || report.DeletedRows != 97 {
			t.Errorf("case %d: %+v, %v", i, report, err)
		}
	}
}

// Every row that Lance scans in the latest version is reached from exactly one
// address of the version before the compaction.
func TestTranslateThroughVersion0History(t *testing.T) {
	var addresses []uint64
	for _, fragment := range openSnapshot(t, tablePath("reuse038"), 9).Manifest.Fragments {
		for offset := range uint32(fragment.PhysicalRows) {
			addresses = append(addresses, sweep.Address(uint32(fragment.Id), offset))
		}
	}
	for _, from := range []uint64{0, 9} {
		options := TranslatorOptions{Table: tablePath("reuse038"), FromVersion: from}
		translator := testkit.Must(OpenTranslator(t.Context(), options))
		got := make([]uint64, len(addresses))
		testkit.Check(translator.Batch(t.Context(), got, addresses))
		testkit.Check(translator.Close())
		got = slices.DeleteFunc(got, func(address uint64) bool { return address == numfile.Null })
		slices.Sort(got)
		if !slices.Equal(got, liveAddresses(t, "reuse038")) {
			t.Errorf("from version %d: %d live addresses differ from Lance's scan", from, len(got))
		}
	}
}
