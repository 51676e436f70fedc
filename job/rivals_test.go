package job

import (
	"context"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// listingStore calls a function before it lists a folder.
type listingStore struct {
	store.Local
	before func(dir string)
}

func (l listingStore) List(ctx context.Context, dir string) ([]string, error) {
	l.before(dir)
	return l.Local.List(ctx, dir)
}

// onceBefore has something happen before the first file is created whose name has a part.
func onceBefore(part string, event func()) creatingStore {
	var once sync.Once
	return creatingStore{before: func(name string) {
		if strings.Contains(name, part) {
			once.Do(event)
		}
	}}
}

func (s *scene) newWarnedOptions() (CommitOptions, *[]string) {
	var warnings []string
	o := s.options()
	o.Warn = func(message string) { warnings = append(warnings, message) }
	return o, &warnings
}

func TestAStalledAbortLeavesTheFilesOfARerun(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		job := c.stopBefore("/done/segment-")
		stalled := make(chan bool)
		goOn := make(chan bool)
		aborted := make(chan error)
		// By then the abort has written its marker, and has yet to find the job's files.
		job.storage = listingStore{before: func(dir string) {
			if strings.HasSuffix(dir, table.IndicesDir) {
				close(stalled)
				<-goOn
			}
		}}
		go func() { aborted <- ignoring(AbortJob(c.Context(), job)) }()
		<-stalled

		var finished []string
		committing := false
		beforeManifest := onceBefore(".manifest", func() {
			finished = c.finishedSegments()
			close(goOn)
			testkit.Check(<-aborted)
		})
		o := c.options()
		o.storage = creatingStore{before: func(name string) {
			if strings.HasSuffix(name, "/committing") {
				committing = true
			}
			if committing {
				beforeManifest.before(name)
			}
		}}
		testkit.Check(c.run(c.Context(), o))
		c.checkFinished(finished)
	})
}

func TestAnAbortedRunDoesNotCommitForItsSuccessor(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		var successor JobOptions
		o := c.options()
		o.storage = onceBefore("/committing", func() {
			testkit.Must(AbortJob(c.Context(), JobOptions{CommitOptions: c.options(), Job: c.jobsOfKind(c.kind)[0].ID}))
			successor = c.stopBefore("/committing")
		})
		testkit.WantError(c.T, c.run(c.Context(), o), ErrConflict, "aborted")
		if c.done(c.scene) {
			c.Fatal("it has committed")
		}
		finished := c.finishedSegments()
		testkit.Must(CommitJob(c.Context(), successor))
		c.checkFinished(finished)
	})
}

func TestNoAbortTakesTheMapOfADeferredPublish(t *testing.T) {
	s := tinyScene(t)
	c := &interrupted{scene: s, kind: "publish", run: faultCases["publish"].prepare(s)}
	job := c.stopBefore(table.IndicesDir)
	stored, _, err := job.open(t.Context())
	testkit.Check(err)
	deferred := c.publish
	deferred.Defer = true
	deferred.storage = onceBefore(".manifest", func() {
		testkit.Must(AbortJob(t.Context(), job))
		job.Job = stored.Transaction.String()
		testkit.WantError(t, ignoring(AbortJob(t.Context(), job)), ErrInvalid, "transaction")
	})
	testkit.Must(Publish(t.Context(), deferred))
	testkit.Check(c.verifyDeep().Err())
}

func TestTwoJobsOfOneTransactionCommitOnce(t *testing.T) {
	s := tinyScene(t)
	faultCases["publish"].prepare(s)
	slower := s.publish
	slower.Defer = false
	faster := slower
	faster.Withdraw = []string{"other"}
	var first *CommitReport
	slower.storage = onceBefore(table.IndicesDir, func() { first = testkit.Must(Publish(t.Context(), faster)) })
	second := testkit.Must(Publish(t.Context(), slower))
	testkit.Check(s.verifyDeep().Err())
	if second.Status != "already_committed" || second.Version != first.Version || len(s.litter()) > 0 {
		t.Errorf("got %+v after %+v, and %v is left", second, first, s.litter())
	}
}

func TestTheCommitOfAJobReleasesItsOwnPin(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		o := c.options()
		o.Pin = true
		testkit.Check(c.run(c.Context(), o))
		last := testkit.Must(c.head().Transaction(c.Context()))
		if len(c.pins()) > 0 || last.GetUpdateConfig() != nil {
			c.Errorf("the pins are %v, and the last commit is %v", c.pins(), last)
		}
	})
}

func TestADryRunUsesTheJobsReservation(t *testing.T) {
	c := interruptedPublish(t)
	publish := c.publish
	publish.Defer = false
	publish.DryRun = true
	ofCommand := testkit.Must(Publish(t.Context(), publish))
	job := JobOptions{CommitOptions: publish.CommitOptions}
	ofJob := testkit.Must(CommitJob(t.Context(), job))
	job.DryRun = false
	want := testkit.Must(CommitJob(t.Context(), job))
	for _, got := range []*CommitReport{ofCommand, &ofJob.CommitReport} {
		if got.Version != want.Version || !slices.Equal(got.AddedFragments, want.AddedFragments) {
			t.Errorf("the dry run gives %+v, and the commit %+v", got, want.CommitReport)
		}
	}
}

func TestADamagedPartIsWrittenAgain(t *testing.T) {
	planned := newPartedJob(t)
	want := planned.fork(t).commit()
	planned.work()
	damaged := planned.glob("_remap/jobs/*/index/*/*")
	for _, path := range damaged {
		content := testkit.Must(os.ReadFile(path))
		content[len(content)/3] ^= 1
		testkit.Check(os.WriteFile(path, content, 0o644))
	}
	o, warnings := planned.newWarnedOptions()
	testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: o}))
	if !strings.Contains(strings.Join(*warnings, "\n"), filepath.Dir(damaged[0])) {
		t.Errorf("the warnings are %q", *warnings)
	}
	for name, got := range planned.entries() {
		if !slices.Equal(got, want[name]) {
			t.Errorf("%s has other entries than the whole", name)
		}
	}
}

// staleScene has indexes that hold old addresses.
func staleScene(t *testing.T) *partedJob {
	j := &partedJob{scene: &scene{T: t, root: testkit.CopyTable(t, "indexed13")}}
	o := j.byKey()
	o.Fragments = []uint32{3, 4}
	o.Defer = true
	testkit.Must(Recluster(t.Context(), o))
	return j
}

func TestTooLittleMemoryIsRefusedEarlyAndLeavesAPlannedJob(t *testing.T) {
	s := staleScene(t)
	o, warnings := s.newWarnedOptions()
	o.Memory = 1 << 10
	refused := func() {
		for _, dryRun := range []bool{true, false} {
			indexes := IndexesOptions{CommitOptions: o}
			indexes.DryRun = dryRun
			testkit.WantError(t, ignoring(Indexes(t.Context(), indexes)), ErrUnsupported, "memory")
		}
	}
	refused()
	if !hasNoJob(s.scene) {
		t.Error("a job is left")
	}
	planned := testkit.Must(PlanIndexJob(t.Context(), IndexesOptions{CommitOptions: o})).Jobs[0]
	if len(*warnings) != 1 || !strings.Contains((*warnings)[0], "more memory") {
		t.Errorf("the warnings are %q", *warnings)
	}
	refused()
	report := testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: s.options(), Job: planned.ID}))
	if report.Status != "committed" {
		t.Errorf("got %+v", report)
	}
}

func TestPlainCommandsInheritNoRanges(t *testing.T) {
	indexes := staleScene(t)
	o := IndexesOptions{CommitOptions: indexes.options(), TaskBytes: 30 << 10, BTreeRanges: true}
	testkit.Must(PlanIndexJob(t.Context(), o))
	indexes.work()
	testkit.Must(Indexes(t.Context(), IndexesOptions{CommitOptions: indexes.options()}))

	moving := newPartedJob(t)
	moving.work()
	recluster := moving.byKey()
	recluster.Fragments = []uint32{3, 4}
	testkit.Must(Recluster(t.Context(), recluster))

	for _, j := range []*partedJob{indexes, moving} {
		testkit.Check(j.verifyDeep().Err())
		if ranges := j.glob("_indices/*/part_*_page_data.lance"); len(ranges) > 0 || !hasNoJob(j.scene) {
			t.Errorf("the job is left, or the ranges %v", ranges)
		}
	}
}

func TestPlanningWarnsOfAJobThatIsCutOtherwise(t *testing.T) {
	for name, plan := range map[string]func(CommitOptions, int64, bool) (*JobsReport, error){
		"indexes": func(o CommitOptions, bytes int64, ranges bool) (*JobsReport, error) {
			return PlanIndexJob(t.Context(), IndexesOptions{CommitOptions: o, TaskBytes: bytes, BTreeRanges: ranges})
		},
		"recluster": func(o CommitOptions, bytes int64, ranges bool) (*JobsReport, error) {
			recluster := ReclusterOptions{CommitOptions: o, By: []string{"id"}, TaskBytes: bytes, BTreeRanges: ranges}
			return PlanJob(t.Context(), recluster)
		},
	} {
		s := tinyScene(t)
		s.reclusterTiny(true)
		id := testkit.Must(plan(s.options(), 1<<20, false)).Jobs[0].ID
		for _, c := range []struct {
			bytes         int64
			ranges, warns bool
		}{{1 << 20, false, false}, {1 << 21, false, true}, {1 << 20, true, true}} {
			o, warnings := s.newWarnedOptions()
			again := testkit.Must(plan(o, c.bytes, c.ranges)).Jobs[0].ID
			if again != id || strings.Contains(strings.Join(*warnings, " "), "--task-size 1048576") != c.warns {
				t.Errorf("%s with %+v gives job %s after %s, and warns %q", name, c, again, id, *warnings)
			}
		}
	}
}
