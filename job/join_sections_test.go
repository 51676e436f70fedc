package job

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestAnySharingOfARowMapsJoinGivesTheSameFiles(t *testing.T) {
	planned := planJoinJob(t, true)
	alone := planned.fork(t)
	alone.commit()
	want := alone.joinedFiles()
	for name, shareOut := range sharingsOfJoins {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			shareOut(j)
			j.commit()
			if !maps.Equal(j.joinedFiles(), want) {
				t.Error("the files are not those of a commit that does all")
			}
		})
	}
}

func TestCommitAfterTheJoinStageLinksTheRowMap(t *testing.T) {
	j := planJoinJob(t, true)
	j.work()
	var outlines []os.FileInfo
	for _, path := range j.glob("_remap/jobs/*/join/*") {
		outlines = append(outlines, testkit.Must(os.Stat(path)))
	}
	testkit.Must(CommitJob(t.Context(), j.through(inPlaceStore{beforeWrite: func() { t.Error("the commit copies") }})))
	joined := testkit.Must(os.Stat(j.only(filepath.Join(table.OwnDir, table.OwnMapsDir, "*"))))
	if !slices.ContainsFunc(outlines, func(outline os.FileInfo) bool { return os.SameFile(outline, joined) }) {
		t.Error("the row map is not the file that the tasks filled in")
	}
	testkit.Check(j.verifyDeep().Err())
}

func TestARottenSectionOfARowMapIsFoundAndDoneWithout(t *testing.T) {
	planned := planJoinJob(t, true)
	want := planned.fork(t).commit()
	for _, suffix := range []string{".part", ".counts"} {
		j := planned.fork(t)
		rotten := j.glob("_remap/jobs/*/map/*" + suffix)[0]
		rot(rotten)
		o := j.through(store.Local{}, "join")
		var warnings []string
		o.Threads = 1
		o.Warn = func(message string) { warnings = append(warnings, message) }
		testkit.Must(WorkJob(t.Context(), o))
		if !strings.Contains(strings.Join(warnings, ""), rotten) {
			t.Errorf("the warnings are %q", warnings)
		}
		if !maps.EqualFunc(j.commit(), want, slices.Equal) {
			t.Error("the indexes differ")
		}
	}
}

func TestTheCommitDoesWithoutASectionWhoseMetadataHasRotted(t *testing.T) {
	j := planJoinJob(t, true)
	rotten := j.glob("_remap/jobs/*/map/*.part")[0]
	testkit.Check(os.WriteFile(rotten, make([]byte, testkit.Must(os.Stat(rotten)).Size()), 0o600))
	j.work()
	j.commit()
	testkit.Check(j.verifyDeep().Err())
}

func TestATaskReadsItsSectionBack(t *testing.T) {
	j := planJoinJob(t, true)
	j.forget("_remap/jobs/*/done/map-0-0.json")
	_, err := WorkJob(t.Context(), j.through(flippingStore{folder: "map"}, "map-0-0"))
	testkit.WantError(t, err, ErrCorrupt, "/map/")
}

// scratchCounter counts the parts of a row map that are written to a scratch folder.
type scratchCounter struct {
	store.Local
	parts *atomic.Int64
}

func (s scratchCounter) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if filepath.Base(filepath.Dir(filepath.Dir(name))) == "map" {
		s.parts.Add(1)
	}
	return s.Local.Create(ctx, name, mode)
}

func TestTheRowMapOfCutDestinationsIsWrittenInParts(t *testing.T) {
	// So small a file is mostly metadata, which the plan does not expect.
	cutting := func(s *scene) ReclusterOptions {
		o := s.byKey()
		o.KeepOrder = true
		o.Fragments = []uint32{0, 1, 2}
		o.TargetBytes = 12 << 10
		return o
	}
	whole := newScene(t)
	testkit.Must(Recluster(t.Context(), cutting(whole)))

	s := newScene(t)
	o := inParts(cutting(s))
	o.TaskBytes = 48 << 10
	var labelTasks int64
	for _, task := range testkit.Must(PlanJob(t.Context(), o)).Jobs[0].Tasks {
		if task.Stage == "label" {
			labelTasks++
		}
	}
	job := JobOptions{CommitOptions: o.CommitOptions}
	work := job
	work.Tasks = []string{"label", "scatter", "write", "map"}
	testkit.Must(WorkJob(t.Context(), work))

	dry := job
	dry.DryRun = true
	before := s.files()
	testkit.Must(CommitJob(t.Context(), dry))
	if !slices.Equal(s.files(), before) {
		t.Error("a dry run has written to the table")
	}

	var parts atomic.Int64
	job.storage = scratchCounter{parts: &parts}
	testkit.Must(CommitJob(t.Context(), job))
	if labelTasks < 2 || parts.Load() != labelTasks {
		t.Errorf("the new map had %d parts, and the planned one %d", parts.Load(), labelTasks)
	}
	if !maps.Equal(s.rowsInOrder(), whole.rowsInOrder()) {
		t.Error("the rows are in other places")
	}
	testkit.Check(s.verifyDeep().Err())
	if left := testkit.Must(filepath.Glob(filepath.Join(s.root, "_remap/jobs/*/map/*"))); len(left) > 0 {
		t.Errorf("%v are left", left)
	}
}
