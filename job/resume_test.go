package job

import (
	"context"
	"encoding/json"
	"flag"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/testkit"
)

var writeJobFixtures = flag.Bool("write-job-fixtures", false,
	"write the unfinished jobs under testdata/formats that are missing")

// finishedSegments returns the uuids of those that unfinished jobs have recorded, and that are still there.
func (s *scene) finishedSegments() []string {
	var ids []string
	for _, path := range testkit.Must(filepath.Glob(filepath.Join(s.root, "_remap/jobs/*/done/segment-*.json"))) {
		var result struct{ Segment reindex.NewSegment }
		testkit.Check(json.Unmarshal(testkit.Must(os.ReadFile(path)), &result))
		uncovered := []uint32{uncoveredSource}
		if strings.HasSuffix(s.Name(), "maintain") {
			uncovered = []uint32{2}
		}
		if slices.Equal(result.Segment.Covered, uncovered) {
			continue // it is merged into the one that is committed
		}
		id := result.Segment.UUID.String()
		if files, _ := os.ReadDir(filepath.Join(s.root, table.IndicesDir, id)); len(files) > 0 {
			ids = append(ids, id)
		}
	}
	return ids
}

func (s *scene) hasSegments(ids []string) bool {
	entries := s.head().Indices
	for _, id := range ids {
		hasID := func(entry *pb.IndexMetadata) bool { return table.UUIDText(entry.Uuid) == id }
		if !slices.ContainsFunc(entries, hasID) {
			return false
		}
	}
	return true
}

func (s *scene) jobsOfKind(kind string) []*JobReport {
	jobs := testkit.Must(Jobs(s.Context(), JobOptions{CommitOptions: s.options()})).Jobs
	return slices.DeleteFunc(jobs, func(j *JobReport) bool { return j.Kind != kind })
}

// interrupted is a command that is ready to run on a table, and the kind of its job.
type interrupted struct {
	*scene
	kind string
	run  command
	done func(*scene) bool
	// rows and given are the table's content and files before the first run.
	rows  []uint64
	given []string
}

// jobKindOf takes one of resumingCases.
func jobKindOf(name string) string { return strings.TrimPrefix(name, "sorted_") }

func eachResumingKind(t *testing.T, test func(*interrupted)) {
	for _, kind := range resumingCases {
		t.Run(kind, func(t *testing.T) {
			s := tinyScene(t)
			run := faultCases[kind].prepare(s)
			test(&interrupted{s, jobKindOf(kind), run, faultCases[kind].done, s.content(), s.files()})
		})
	}
}

// stopBefore interrupts the command when it is about to create a file whose name has a part.
func (c *interrupted) stopBefore(part string) JobOptions {
	ctx, stop := context.WithCancel(c.Context())
	defer stop()
	o := c.options()
	o.storage = creatingStore{before: func(name string) {
		if strings.Contains(name, part) {
			stop()
		}
	}}
	err := c.run(ctx, o)
	jobs := c.jobsOfKind(c.kind)
	if err == nil || len(jobs) != 1 {
		c.Fatalf("got %v, and %d jobs", err, len(jobs))
	}
	return JobOptions{CommitOptions: c.options(), Job: jobs[0].ID}
}

// checkFinished wants the command's change, with some segments that there must be.
func (c *interrupted) checkFinished(segments []string) {
	c.Helper()
	testkit.Check(c.verifyDeep().Err())
	if !c.done(c.scene) || !slices.Equal(c.content(), c.rows) || len(c.jobsOfKind(c.kind)) > 0 {
		c.Error("the change is missing, the rows differ, or the job is left")
	}
	if len(segments) == 0 || !c.hasSegments(segments) {
		c.Errorf("the table does not have the segments %v", segments)
	}
}

func TestTheSameCommandWritesNoSegmentAgain(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		c.stopBefore("/committing")
		finished := c.finishedSegments()
		o := c.options()
		o.storage = creatingStore{before: func(name string) {
			if strings.Contains(name, table.IndicesDir) {
				c.Errorf("it writes %s", name)
			}
		}}
		testkit.Check(c.run(c.Context(), o))
		c.checkFinished(finished)
	})
}

func TestJobCommandsFinishAnInterruptedCommand(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		job := c.stopBefore(table.IndicesDir)
		if report := testkit.Must(WorkJob(c.Context(), job)); report.Ran != len(c.jobsOfKind(c.kind)[0].Tasks) {
			c.Errorf("got %+v", report)
		}
		finished := c.finishedSegments()
		for _, want := range []string{"dry_run", "committed", "already_committed"} {
			job.DryRun = want == "dry_run"
			if report := testkit.Must(CommitJob(c.Context(), job)); report.Status != want {
				c.Errorf("got %+v, want %s", report, want)
			}
		}
		c.checkFinished(finished)
	})
}

func TestAbortLeavesWhatTheCommandWasGiven(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		testkit.Must(AbortJob(c.Context(), c.stopBefore("/committing")))
		// The reservation of a publish stays.
		left := slices.DeleteFunc(c.files(), func(file string) bool {
			isVersion := strings.HasPrefix(file, table.VersionsDir) || strings.HasPrefix(file, table.TransactionsDir)
			return c.kind == "publish" && isVersion && !slices.Contains(c.given, file)
		})
		if !slices.Equal(left, c.given) {
			c.Errorf("the files were %v, and are %v", c.given, left)
		}
	})
}

func TestCleanupRemovesTheJobOfADeadCommand(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		c.stopBefore("/committing")
		written := filepath.Join(c.root, table.IndicesDir, c.finishedSegments()[0])
		c.endLeases()
		c.cleanup()
		if _, err := os.Stat(written); err == nil || len(c.jobsOfKind(c.kind)) > 0 {
			c.Error("the job or its segment is left")
		}
		testkit.Check(c.run(c.Context(), c.options()))
		testkit.Check(c.verifyDeep().Err())
	})
}

func TestTwoRunsOfOneCommandCommitOnce(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		var once sync.Once
		var version uint64
		o := c.options()
		o.Warn = func(message string) { c.Error(message) }
		o.storage = creatingStore{before: func(name string) {
			if strings.Contains(name, table.IndicesDir) {
				once.Do(func() {
					testkit.Check(c.run(c.Context(), c.options()))
					version = c.head().Version()
				})
			}
		}}
		testkit.Check(c.run(c.Context(), o))
		testkit.Check(c.verifyDeep().Err())
		if c.head().Version() != version || len(c.jobsOfKind(c.kind)) > 0 {
			c.Error("the slower run committed too, or left a job")
		}
	})
}

func TestADamagedSegmentLeavesNoJob(t *testing.T) {
	eachResumingKind(t, func(c *interrupted) {
		o := c.options()
		o.storage = creatingStore{before: func(name string) {
			if filepath.Base(name) != "plan.json" {
				return
			}
			for _, path := range testkit.Must(filepath.Glob(filepath.Join(c.root, "_indices/*/page_data.lance"))) {
				testkit.Check(os.Truncate(path, 100))
			}
		}}
		testkit.WantError(c.T, c.run(c.Context(), o), ErrCorrupt)
		if len(c.jobsOfKind(c.kind)) > 0 {
			c.Error("the job is left")
		}
	})
}

func interruptedPublish(t *testing.T) *interrupted {
	s := tinyScene(t)
	c := &interrupted{scene: s, kind: "publish", run: faultCases["publish"].prepare(s)}
	c.stopBefore("/committing")
	return c
}

func TestAPublishWithOtherOptionsLeavesNoEarlierJob(t *testing.T) {
	for name, edit := range map[string]func(*PublishOptions){
		"deferred": func(o *PublishOptions) { o.Defer = true },
		"withdraw": func(o *PublishOptions) { o.Withdraw = []string{"other"} },
	} {
		c := interruptedPublish(t)
		c.publish.Defer = false
		edit(&c.publish)
		report := testkit.Must(Publish(t.Context(), c.publish))
		testkit.Check(c.verifyDeep().Err())
		if report.Status != "committed" || !hasNoJob(c.scene) || len(c.litter()) > 0 {
			t.Errorf("%s gives %+v, and leaves %v", name, report, c.litter())
		}
	}
}

func TestAPublishThatNowConflictsLeavesNoEarlierJob(t *testing.T) {
	c := interruptedPublish(t)
	c.recluster("key", false)
	version := c.head().Version()
	testkit.WantError(t, c.run(t.Context(), c.options()), ErrConflict)
	if !hasNoJob(c.scene) || c.head().Version() != version || !slices.Equal(c.litter(), []string{"data/new.lance"}) {
		t.Errorf("it leaves version %d and %v", c.head().Version(), c.litter())
	}
}

func TestTheCommitOfAPublishJobShipsViews(t *testing.T) {
	c := interruptedPublish(t)
	testkit.Check(createTinyView(t.Context(), c.options()))
	report := testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: c.options()}))
	if _, answer := answerOf(c.scene, c.root); len(report.Shipments) == 0 || answer.ScannedFragments > 0 {
		t.Errorf("the commit gives %+v, and the view %+v", report, answer)
	}
}

func TestUnfinishedJobsOfFormat3GoOn(t *testing.T) {
	for _, kind := range resumingCases {
		t.Run(kind, func(t *testing.T) {
			fixture := testkit.Data("formats", kind+"_job_v3")
			if _, err := os.Stat(fixture); err != nil {
				fixture = testkit.Data("formats", kind+"_job_v4") // a kind of job that came later
			}
			if _, err := os.Stat(fixture); err != nil && *writeJobFixtures {
				writeJobFixture(t, kind, fixture)
			}
			s := tinyScene(t)
			testkit.Check(os.CopyFS(s.root, os.DirFS(fixture)))
			c := &interrupted{scene: s, kind: jobKindOf(kind), done: faultCases[kind].done, rows: s.content()}
			finished := s.finishedSegments()
			job := JobOptions{CommitOptions: s.options(), Job: s.jobsOfKind(c.kind)[0].ID}
			testkit.Must(CommitJob(t.Context(), job))
			c.checkFinished(finished)
		})
	}
}

// writeJobFixture saves the files that an interrupted command, and what led up to it, added to the table.
func writeJobFixture(t *testing.T, kind, fixture string) {
	s := tinyScene(t)
	before := s.files()
	c := &interrupted{scene: s, kind: jobKindOf(kind), run: faultCases[kind].prepare(s)}
	c.stopBefore("/committing")
	for _, file := range s.files() {
		if !slices.Contains(before, file) && !strings.HasSuffix(file, "latest_version_hint.json") {
			testkit.Check(os.MkdirAll(filepath.Dir(filepath.Join(fixture, file)), 0o777))
			content := testkit.Must(os.ReadFile(filepath.Join(s.root, file)))
			testkit.Check(os.WriteFile(filepath.Join(fixture, file), content, 0o666))
		}
	}
}

func TestDamagedInputsOfAStoredPlanAreRefused(t *testing.T) {
	for _, c := range []struct{ kind, old, new string }{
		{"indexes", `"inputs":{}`, `"inputs":null`},
		{"indexes", `"group":0`, `"group":1`},
		{"publish", `"sources":`, `"others":`},
		{"publish", `"map":`, `"other":`},
		{"adopt", `"head_version":`, `"other":`},
		{"adopt", `"built":`, `"other":`},
		{"adopt", `"fields":`, `"other":`},
	} {
		pattern := testkit.Data("formats", c.kind+"_job_v3", "_remap/jobs/*/done")
		folder := filepath.Dir(testkit.Must(filepath.Glob(pattern))[0])
		stored := string(testkit.Must(os.ReadFile(filepath.Join(folder, "plan.json"))))
		_, err := CommitOptions{}.kinds().Decode([]byte(strings.Replace(stored, c.old, c.new, 1)))
		testkit.WantError(t, err, ErrCorrupt)
	}
}
