package job

import (
	"os"
	"slices"
	"testing"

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
