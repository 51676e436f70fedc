package job

import (
	"encoding/json"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
)

func TestJobOfFormat2GoesOn(t *testing.T) {
	folder := t.TempDir()
	testkit.Check(os.CopyFS(folder, os.DirFS(testkit.Data("formats", "job_v2"))))
	t.Chdir(folder) // the table's base has a relative path
	s := &scene{T: t, root: "table.lance"}
	want, job := s.content(), JobOptions{CommitOptions: CommitOptions{Table: s.root}}
	if report := testkit.Must(WorkJob(t.Context(), job)); report.Ran != 0 || report.Skipped != 3 {
		t.Errorf("got %+v", report)
	}
	report := testkit.Must(CommitJob(t.Context(), job))
	if report.Status != "committed" || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	fragments := s.head().Manifest.Fragments
	if len(fragments) != 2 {
		t.Fatalf("got %d fragments, want the 2 pieces", len(fragments))
	}
	for _, fragment := range fragments {
		if files := fragment.Files; len(files) != 2 || files[0].GetBaseId() != 1 || !table.IsLineageFile(files[1]) {
			t.Errorf("got %v, want a data file in the base and one of row ids", files)
		}
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestReclusterKeepsWhatLance15Wrote(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "events15")}
	want := s.content()
	options := ReclusterOptions{CommitOptions: CommitOptions{Table: s.root}, By: []string{"user"}, TargetRows: 1000}
	report := testkit.Must(Recluster(t.Context(), options))
	if report.Status != "committed" || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	const indexes, liveRows, labelsPerRow = 7, 5850, 2
	verified := s.verifyDeep()
	testkit.Check(verified.Err())
	if verified.Entries != (indexes-1+labelsPerRow)*liveRows {
		t.Errorf("the indexes have %d entries", verified.Entries)
	}
}

// writeJobInParts adds a sort to a table: all tasks are done but those of the map and the spills, and one write task.
func writeJobInParts(t *testing.T, fixture string) {
	s := &scene{T: t, root: testkit.CopyTable(t, "events15")}
	before := s.files()
	o := ReclusterOptions{CommitOptions: s.options(), By: []string{"user"}, TargetRows: 1000, TaskBytes: 40 << 10}
	o.blockRows = 2048
	work := JobOptions{CommitOptions: s.options()}
	for _, task := range testkit.Must(PlanJob(t.Context(), o)).Jobs[0].Tasks {
		if task.Name != "map-0" && task.Name != "spills-0-0" {
			work.Tasks = append(work.Tasks, task.Name)
		}
	}
	testkit.Must(WorkJob(t.Context(), work))
	var lost engine.Output
	result := s.only("_remap/jobs/*/done/write-0-0.json")
	testkit.Check(json.Unmarshal(testkit.Must(os.ReadFile(result)), &lost))
	testkit.Check(os.Remove(result))
	for _, file := range lost.Files {
		testkit.Check(os.Remove(filepath.Join(s.root, file.Path)))
	}
	s.copyNewFiles(before, fixture)
}

func (s *scene) copyNewFiles(before []string, fixture string) {
	for _, name := range s.files() {
		if slices.Contains(before, name) || strings.HasPrefix(name, "_remap/leases") {
			continue
		}
		copied := filepath.Join(fixture, name)
		testkit.Check(os.MkdirAll(filepath.Dir(copied), 0o755))
		testkit.Check(os.WriteFile(copied, testkit.Must(os.ReadFile(filepath.Join(s.root, name))), 0o644))
	}
}

func TestJobInPartsOfFormat3GoesOn(t *testing.T) { finishJobInParts(t, "job_v3") }

func TestSortInPartsOfFormat4GoesOn(t *testing.T) {
	fixture := testkit.Data("formats", "job_v4")
	if _, err := os.Stat(fixture); err != nil && *writeJobFixtures {
		writeJobInParts(t, fixture)
	}
	resumed := finishJobInParts(t, "job_v4")
	fresh := &scene{T: t, root: testkit.CopyTable(t, "events15")}
	o := ReclusterOptions{CommitOptions: fresh.options(), By: []string{"user"}, TargetRows: 1000}
	testkit.Must(Recluster(t.Context(), o))
	if !maps.Equal(resumed.rowsInOrder(), fresh.rowsInOrder()) {
		t.Error("the rows are in other places")
	}
}

func finishJobInParts(t *testing.T, fixture string) *scene {
	s := &scene{T: t, root: testkit.CopyTable(t, "events15")}
	testkit.Check(os.CopyFS(s.root, os.DirFS(testkit.Data("formats", fixture))))
	want := s.content()
	job := JobOptions{CommitOptions: s.options()}
	if report := testkit.Must(WorkJob(t.Context(), job)); report.Ran != 3 {
		t.Errorf("got %+v", report)
	}
	report := testkit.Must(CommitJob(t.Context(), job))
	if report.Status != "committed" || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
	return s
}

func TestADryRunOfTheCommitWritesNoMapOfPieces(t *testing.T) {
	folder := t.TempDir()
	testkit.Check(os.CopyFS(folder, os.DirFS(testkit.Data("formats", "job_v2"))))
	t.Chdir(folder) // the table's base has a relative path
	s := &scene{T: t, root: "table.lance"}
	testkit.Check(os.Remove(s.only("_remap/jobs/*/done/pieces-0.json")))
	before := s.files()
	job := JobOptions{CommitOptions: CommitOptions{Table: s.root, DryRun: true}}
	report := testkit.Must(CommitJob(t.Context(), job))
	if len(report.AddedFragments) != 2 || !slices.Equal(s.files(), before) {
		t.Errorf("files were written, or %+v", report)
	}
}
