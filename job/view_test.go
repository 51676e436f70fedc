package job

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/view"
)

// viewScene has a view with two targets beside the table.
type viewScene struct {
	*scene
	targets []string
	want    string
}

func newViewScene(t *testing.T) *viewScene {
	t.Parallel()
	s := &viewScene{scene: newScene(t)}
	dir := filepath.Dir(s.root)
	s.targets = []string{filepath.Join(dir, "first.lance"), filepath.Join(dir, "second.lance")}
	testkit.Must(CreateView(t.Context(), s.definition()))
	s.want, _ = answerOf(t, s.root)
	return s
}

func (s *viewScene) view() ViewOptions { return ViewOptions{CommitOptions{Table: s.root}, "v"} }

func (s *viewScene) definition() CreateViewOptions {
	return CreateViewOptions{s.view(), []string{"cat"}, []string{"count(*),sum(id),avg(num),max(name)"}, s.targets}
}

// rewrite is quick, since it moves one fragment and leaves the indexes.
func (s *viewScene) rewrite() ReclusterOptions {
	o := s.byKey()
	o.Fragments, o.TargetRows, o.Defer = []uint32{2}, 1500, true
	return o
}

func answerOf(t testing.TB, root string) (string, *QueryReport) {
	var out strings.Builder
	o := QueryViewOptions{Table: root, Name: "v", Format: "csv", Output: Output{"-", &out}}
	report := testkit.Must(QueryView(t.Context(), o))
	return out.String(), report
}

// shipped wants all state in each target, and no row there that is not listed once.
func shipped(t testing.TB, root string) error {
	report := testkit.Must(Views(t.Context(), ViewOptions{CommitOptions{Table: root}, "v"}))
	for _, target := range report.Views[0].Targets {
		rows := int64(0)
		for _, fragment := range openSnapshot(t, target.Location, 0).Manifest.Fragments {
			rows += int64(fragment.PhysicalRows)
		}
		if target.Error != "" || target.Lag != (Lag{}) || rows != target.StateRows+target.OtherRows {
			return fmt.Errorf("there are %d rows in %+v", rows, target)
		}
	}
	return nil
}

func (s *viewScene) check() {
	s.Helper()
	testkit.Check(shipped(s, s.root))
	if got, report := answerOf(s, s.root); got != s.want || report.ScannedFragments > 0 {
		s.Fatalf("got %+v with\n%s, want\n%s", report, got, s.want)
	}
}

func (s *viewScene) cleanUp(grace time.Duration) TargetUpkeep {
	return testkit.Must(Cleanup(s.Context(), CleanupOptions{CommitOptions{Table: s.root}, true, &grace})).Targets[0]
}

// meddlingStore calls meddle before it creates a manifest of one table.
type meddlingStore struct {
	store.Local
	root   string
	meddle func() error
}

func (m meddlingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if filepath.Dir(name) == filepath.Join(m.root, table.VersionsDir) && strings.HasSuffix(name, ".manifest") {
		if err := m.meddle(); err != nil {
			return nil, err
		}
	}
	return m.Local.Create(ctx, name, mode)
}

func once(do func()) func() error {
	return sync.OnceValue(func() error {
		do()
		return nil
	})
}

func TestRacingShippersDoubleNothing(t *testing.T) {
	s := newViewScene(t)
	s.deleteFromSource(1)
	o := s.view()
	refresh := func() { testkit.Must(RefreshViews(t.Context(), s.view())) }
	o.Threads = 1
	o.storage = meddlingStore{root: s.targets[0], meddle: once(refresh)}
	before := len(openSnapshot(t, s.targets[0], 0).Manifest.Fragments)
	testkit.Must(RefreshViews(t.Context(), o))
	testkit.Check(shipped(t, s.root))
	if files := testkit.Must(os.ReadDir(filepath.Join(s.targets[0], "data"))); len(files) > before+1 {
		t.Errorf("%d data files, after %d", len(files), before)
	}
}

func TestWhatComesBetweenShippingAndTheCommitIsShippedToo(t *testing.T) {
	s := newViewScene(t)
	o := s.rewrite()
	o.storage = meddlingStore{root: s.root, meddle: once(func() {
		s.deleteFromSource(5, 2999)
		s.targets = append(s.targets, filepath.Join(t.TempDir(), "third.lance"))
		testkit.Must(CreateView(t.Context(), s.definition()))
		s.want, _ = answerOf(t, s.root)
	})}
	if report := testkit.Must(Recluster(t.Context(), o)); report.Attempts != 2 || report.FoldedDeletions != 2 {
		t.Errorf("got %+v", report)
	}
	s.check()
}

func TestANewViewHasTheFragmentsOfARewriteThatOvertookIt(t *testing.T) {
	s := newViewScene(t)
	testkit.Must(DropView(t.Context(), s.view()))
	o := s.definition()
	o.storage = meddlingStore{root: s.root, meddle: once(func() { testkit.Must(Recluster(t.Context(), s.rewrite())) })}
	testkit.Must(CreateView(t.Context(), o))
	s.check()
}

// garblingStore changes a byte of each data file of one table.
type garblingStore struct {
	store.Local
	root string
}

func (g garblingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	draft, err := g.Local.Create(ctx, name, mode)
	if err != nil || filepath.Dir(name) != filepath.Join(g.root, table.DataDir) {
		return draft, err
	}
	return &garblingDraft{Draft: draft}, nil
}

type garblingDraft struct {
	store.Draft
	done bool
}

// Write changes one key.
func (d *garblingDraft) Write(data []byte) (int, error) {
	text := string(data)
	if at := strings.Index(text, "c10"); at >= 0 && !d.done {
		text, d.done = text[:at]+"b"+text[at+1:], true
	}
	return d.Draft.Write([]byte(text))
}

func TestATargetThatReadsBackWrongStopsTheCommit(t *testing.T) {
	s := newViewScene(t)
	o := s.rewrite()
	version := s.head().Version()
	o.storage = garblingStore{root: s.targets[1]}
	_, err := Recluster(t.Context(), o)
	if err == nil || !strings.Contains(err.Error(), "second.lance miscounts") || s.head().Version() != version {
		t.Fatalf("got %v, and version %d", err, s.head().Version())
	}
	if report := testkit.Must(Recluster(t.Context(), s.rewrite())); report.ResumedTasks != 2 {
		t.Errorf("got %+v", report)
	}
	testkit.Check(os.RemoveAll(s.targets[0]))
	if got, report := answerOf(t, s.root); got != s.want || report.ScannedFragments > 0 {
		t.Errorf("the second target alone gives %+v with %s", report, got)
	}
	testkit.Must(RefreshViews(t.Context(), s.view()))
	s.check()
}

func TestTheCommitTakesItsStateFromTheTasks(t *testing.T) {
	for _, damaged := range []bool{false, true} {
		t.Run("", func(t *testing.T) {
			s := newViewScene(t)
			s.deleteFromSource(7) // so that the source has no state either
			s.want, _ = answerOf(t, s.root)
			job, scanned, warnings := JobOptions{CommitOptions: s.view().CommitOptions}, false, ""
			testkit.Must(PlanJob(t.Context(), s.rewrite()))
			testkit.Must(WorkJob(t.Context(), job))
			if damaged {
				handoff := s.only("_remap/jobs/*/state/*")
				testkit.Check(os.WriteFile(handoff, make([]byte, testkit.Must(os.Stat(handoff)).Size()), 0o644))
			}
			job.Progress = func(string, int64, int64) { scanned = true }
			job.Warn = func(message string) { warnings += message }
			testkit.Must(CommitJob(t.Context(), job))
			if scanned != damaged || strings.Contains(warnings, "computed again") != damaged {
				t.Errorf("the commit scanned rows: %v, and warned: %s", scanned, warnings)
			}
			s.check()
		})
	}
}

func TestCleanupSparesWhatARunningJobHasShipped(t *testing.T) {
	s := newViewScene(t)
	o := s.rewrite()
	o.storage = meddlingStore{root: s.root, meddle: once(func() {
		// Another commit takes the watermark past what the job has shipped.
		s.deleteFromSource(1)
		testkit.Must(RefreshViews(t.Context(), s.view()))
		s.want, _ = answerOf(t, s.root)
		if u := s.cleanUp(0); u.OrphanStates != 0 || u.SparedStates != 2 || u.Files != 0 {
			t.Errorf("got %+v", u)
		}
	})}
	testkit.Must(Recluster(t.Context(), o))
	// One destination lost a row meanwhile, so its first state is below the watermark and of no version.
	if u := s.cleanUp(time.Hour); u.OrphanStates != 1 || u.SparedStates != 0 {
		t.Errorf("got %+v", u)
	}
	s.check()
}

func TestCleanupTakesADeadJobsStateAfterTheGracePeriod(t *testing.T) {
	s := newViewScene(t)
	o := s.rewrite()
	o.storage = meddlingStore{root: s.root, meddle: func() error { return errors.New("injected") }}
	if _, err := Recluster(t.Context(), o); err == nil {
		t.Fatal("it committed")
	}
	early := s.cleanUp(time.Hour)
	late := s.cleanUp(0)
	if early.SparedStates != 2 || early.OrphanStates != 0 || late.OrphanStates != 2 {
		t.Errorf("got %+v, and then %+v", early, late)
	}
	s.check()
}

func TestCleanupRemovesTheTargetOfADroppedView(t *testing.T) {
	s := newViewScene(t)
	inside := s.definition()
	inside.Targets = []string{filepath.Join(s.root, view.Dir, "inside.lance")}
	testkit.Must(CreateView(t.Context(), inside))
	testkit.Must(CreateView(t.Context(), s.definition()))
	for _, grace := range []time.Duration{time.Hour, 0} {
		s.cleanUp(grace)
		if _, err := os.Stat(inside.Targets[0]); (err == nil) != (grace > 0) {
			t.Errorf("after a grace period of %s: %v", grace, err)
		}
	}
	s.check()
}

func TestDefinitionsThatCannotBeReadStopRewritesUntilTheyAreDropped(t *testing.T) {
	s := newViewScene(t)
	stored := s.head().Manifest.TableMetadata[view.KeyPrefix+"v"]
	for text, class := range map[string]error{
		`{"format": 2, "keys": "other"}`: ErrUnsupported,
		stored[1:]:                       ErrCorrupt,
		strings.Replace(stored, `"keys":[0]`, `"keys":[9]`, 1):              ErrCorrupt,
		strings.Replace(stored, s.targets[0], "_remap/views/../../data", 1): ErrCorrupt,
	} {
		s.forge(func(next *table.Snapshot) { next.Manifest.TableMetadata[view.KeyPrefix+"v"] = text })
		_, err := Recluster(t.Context(), s.rewrite())
		testkit.WantError(t, err, class, `view "v"`)
	}
	testkit.Must(DropView(t.Context(), s.view()))
	testkit.Must(Recluster(t.Context(), s.rewrite()))
}

func TestViewOfFormat1AnswersAndItsJobGoesOn(t *testing.T) {
	t.Parallel()
	s := &viewScene{scene: overlay(t, "view_v1")}
	s.want = string(testkit.Must(os.ReadFile(filepath.Join(s.root, "answer.csv"))))
	s.check()
	job := JobOptions{CommitOptions: s.view().CommitOptions}
	job.Progress = func(stage string, _, _ int64) { t.Errorf("the commit is %s", stage) }
	testkit.Must(CommitJob(t.Context(), job))
	s.check()
}
