package job

import (
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/sweep"
)

// inParts has a small table's row maps written in parts.
func inParts(o ReclusterOptions) ReclusterOptions {
	o.TaskBytes = 200 << 10
	o.blockRows = 1024
	return o
}

// workInShards runs each stage's shards, last to first, as separate processes would.
func workInShards(t *testing.T, o CommitOptions, shards int) {
	for _, stage := range engine.Stages {
		for shard := shards - 1; shard >= 0; shard-- {
			options := JobOptions{CommitOptions: o, Stage: string(stage), Shard: shard, Shards: shards}
			testkit.Must(WorkJob(t.Context(), options))
		}
	}
}

// rowsInOrder returns a hash of each live row, by address, with fragments numbered by their order.
func (s *scene) rowsInOrder() map[uint64]uint64 {
	head := s.head()
	ids := table.FragmentIDs(head.Manifest.Fragments)
	rows := map[uint64]uint64{}
	for address, hash := range liveRows(s, head) {
		id, offset := sweep.Split(address)
		rows[sweep.Address(uint32(slices.Index(ids, id)), offset)] = hash
	}
	return rows
}

func TestRowsGoToTheSamePlacesHoweverAJobIsCut(t *testing.T) {
	for name, edit := range map[string]func(*ReclusterOptions){
		"key":             func(*ReclusterOptions) {},
		"strings":         func(o *ReclusterOptions) { o.By = []string{"name", "flag"} },
		"curve":           func(o *ReclusterOptions) { o.By, o.Curve = []string{"name", "num", "flag"}, "hilbert" },
		"index":           func(o *ReclusterOptions) { o.By, o.ByIndex = nil, "vec_idx" },
		"one destination": func(o *ReclusterOptions) { o.TargetRows = 100_000 },
		"kept order":      func(o *ReclusterOptions) { o.KeepOrder = true },
		"kept by index":   func(o *ReclusterOptions) { o.By, o.ByIndex, o.KeepOrder = nil, "vec_idx", true },
		"deferred":        func(o *ReclusterOptions) { o.Defer = true },
		"compaction":      compactAll,
		"labels": func(o *ReclusterOptions) {
			o.By, o.TargetRows, o.Labels.Path = nil, 0, testkit.Data("tables", "indexed13.labels.parquet")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			whole := newScene(t)
			o := whole.byKey()
			edit(&o)
			testkit.Must(Recluster(t.Context(), o))

			cut := newScene(t)
			o.Table = cut.root
			tasks := testkit.Must(PlanJob(t.Context(), inParts(o))).Jobs[0].Tasks
			if !slices.ContainsFunc(tasks, func(task TaskReport) bool { return task.Name == "label-0-2" }) {
				t.Fatalf("the tasks are %v", tasks)
			}
			workInShards(t, o.CommitOptions, 3)
			testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions}))
			if !maps.Equal(cut.rowsInOrder(), whole.rowsInOrder()) {
				t.Error("the rows are in other places")
			}
			testkit.Check(cut.verifyDeep().Err())
		})
	}
}

func TestTheNameOfAnUncutTaskStandsForItsParts(t *testing.T) {
	s := newScene(t)
	o := inParts(s.byKey())
	parts := 0
	for _, task := range testkit.Must(PlanJob(t.Context(), o)).Jobs[0].Tasks {
		if strings.HasPrefix(task.Name, "label-0-") {
			parts++
		}
	}
	report := testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions, Tasks: []string{"label-0"}}))
	if parts < 2 || report.Ran != parts {
		t.Errorf("%d of %d parts ran", report.Ran, parts)
	}
}

func TestADamagedPartOrJoinOfARowMapStopsTheJob(t *testing.T) {
	for _, folder := range []string{"map", table.OwnMapsDir} {
		s := newScene(t)
		o := inParts(s.byKey())
		o.Defer = true // so that no index task reads the map
		before := s.head().Version()
		o.storage = flippingStore{folder: folder}
		_, err := Recluster(t.Context(), o)
		testkit.WantError(t, err, ErrCorrupt, "/"+folder+"/")
		if s.head().Version() != before {
			t.Error("the table has changed")
		}
	}
}

func TestADamagedSpillOrPermutationStopsASort(t *testing.T) {
	for _, folder := range []string{"spill", "map", table.OwnMapsDir} {
		s := newScene(t)
		want := s.rowsInOrder()
		o := inParts(s.byKey())
		o.storage = flippingStore{folder: folder}
		_, err := Recluster(t.Context(), o)
		testkit.WantError(t, err, ErrCorrupt, "/"+folder)
		if !maps.Equal(s.rowsInOrder(), want) {
			t.Error("rows have moved")
		}
	}
}

func TestSpillsGoBeforeTheCommitAndComeBackIfRowsAreLost(t *testing.T) {
	s := newScene(t)
	want := s.content()
	o := inParts(s.byKey())
	planned := testkit.Must(PlanJob(t.Context(), o)).Jobs[0]
	options := JobOptions{CommitOptions: o.CommitOptions}
	testkit.Must(WorkJob(t.Context(), options))
	if spills := testkit.Must(filepath.Glob(filepath.Join(s.root, "_remap/jobs/*/spill/*"))); len(spills) > 0 {
		t.Errorf("%v are left", spills)
	}
	if again := testkit.Must(WorkJob(t.Context(), options)); again.Ran > 0 {
		t.Errorf("%d tasks ran again", again.Ran)
	}

	mark := planned.ID[len(planned.ID)-12:]
	testkit.Check(os.Remove(testkit.Must(filepath.Glob(filepath.Join(s.root, "data", "*-0-"+mark+".lance")))[0]))
	_, err := WorkJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions, Stage: "write"})
	testkit.WantError(t, err, ErrInvalid, "task scatter-0-0", "files are gone")
	workInShards(t, o.CommitOptions, 2)
	testkit.Must(CommitJob(t.Context(), options))
	if !slices.Equal(s.content(), want) {
		t.Error("the rows differ")
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestADryRunOfTheCommitJoinsNoMapInTheTable(t *testing.T) {
	s := newScene(t)
	o := inParts(s.byKey())
	testkit.Must(PlanJob(t.Context(), o))
	for _, stage := range []string{"label", "scatter", "write"} {
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions, Stage: stage}))
	}
	options := JobOptions{CommitOptions: o.CommitOptions}
	before := s.files()
	options.DryRun = true
	if report := testkit.Must(CommitJob(t.Context(), options)); report.Status != "dry_run" {
		t.Errorf("got %+v", report)
	}
	if after := s.files(); !slices.Equal(after, before) {
		t.Errorf("there were %d files, and are %d", len(before), len(after))
	}
}

func TestAJobThatWasKilledAfterItsCommitEndsWithoutItsReadVersion(t *testing.T) {
	s := newScene(t)
	o := s.byKey()
	o.Memory = 64 << 20
	read := s.head()
	testkit.Must(PlanJob(t.Context(), o))
	jobs, saved := filepath.Join(s.root, "_remap", "jobs"), filepath.Join(t.TempDir(), "jobs")
	testkit.Check(os.CopyFS(saved, os.DirFS(jobs)))
	testkit.Must(Recluster(t.Context(), o))
	testkit.Check(os.CopyFS(jobs, os.DirFS(saved)))
	testkit.Check(os.Remove(read.ManifestPath(read.Version())))

	testkit.Must(PlanJob(t.Context(), o))
	if report := testkit.Must(Recluster(t.Context(), o)); report.Status != "already_committed" {
		t.Errorf("got %+v", report)
	}
}
