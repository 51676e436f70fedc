package job

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/testkit"
)

func maintainingTiny(o CommitOptions) MaintainOptions {
	o.Lease = 200 * time.Millisecond // a rerun waits for the lock of a run that crashed
	return MaintainOptions{CommitOptions: o, By: []string{"key"}, TargetRows: 60}
}

var errStillDue = errors.New("work is still due")

var maintainCase = faultCase{func(s *scene) command {
	s.uncover(2)
	return func(ctx context.Context, o CommitOptions) error {
		report, err := Maintain(ctx, maintainingTiny(o))
		if err != nil {
			return err
		}
		if report.Err() == nil && report.Due {
			return errStillDue
		}
		return report.Err()
	}
}, func(s *scene) bool { return hasMoved(s) && hasKey(s, maintain.PolicyKey) }}

func (s *scene) maintain(o MaintainOptions) *MaintainReport {
	s.Helper()
	report := testkit.Must(Maintain(s.Context(), o))
	testkit.Check(report.Err())
	return report
}

func kindsOf(report *MaintainReport) string {
	var kinds []string
	for _, step := range report.Steps {
		kinds = append(kinds, step.Kind)
	}
	return strings.Join(kinds, " ")
}

func TestMaintainLeavesAllToTheHolderOfTheLock(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	before := s.head().Version()
	warn := func(message string) { t.Error(message) }
	lock := testkit.Must(pin.Lock(t.Context(), s.head().Table, pin.ForMaintenance, 3*time.Second, warn))
	if report := s.maintain(MaintainOptions{CommitOptions: s.options()}); report.Status != "busy" || !report.Due {
		t.Errorf("got %+v", report)
	}
	// A change of the policy must not be lost without a word.
	_, err := Maintain(t.Context(), maintainingTiny(s.options()))
	testkit.WantError(t, err, ErrConflict)
	if s.head().Version() != before {
		t.Error("it committed")
	}
	lock.Release(t.Context())
	if report := s.maintain(maintainingTiny(s.options())); kindsOf(report) != "policy sort" || !report.WithinPolicy {
		t.Errorf("got %+v", report)
	}
}

func TestMaintainDropsOldRecordsOfMoves(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	s.maintain(maintainingTiny(s.options()))
	if report := s.maintain(maintainingTiny(s.options())); len(report.Steps) > 0 || !hasKey(s, table.MoveKeyPrefix) {
		t.Fatalf("got %+v", report)
	}
	s.forge(func(next *table.Snapshot) {
		record := testkit.Must(next.MoveKeys())[0]
		record.Made = time.Now().Add(-DefaultRecordAge - time.Minute)
		key, value := record.Entry()
		next.Manifest.TableMetadata[key] = value
	})
	if report := s.maintain(maintainingTiny(s.options())); kindsOf(report) != "trim" || hasKey(s, table.MoveKeyPrefix) {
		t.Errorf("got %+v", report)
	}
}

func TestMaintainEndsAnExtensionThatWasKilledAfterItsCommit(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	s.maintain(maintainingTiny(s.options()))
	s.uncover(uint32(s.head().Manifest.Fragments[0].Id))
	killed := IndexesOptions{CommitOptions: s.options(), Extend: true}
	killed.storage = keepingStore{}
	testkit.Must(Indexes(t.Context(), killed))
	s.endLeases()
	if hasNoJob(s) {
		t.Fatal("the job has ended")
	}
	s.maintain(maintainingTiny(s.options()))
	if !hasNoJob(s) {
		t.Error("the job is left")
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestMaintainRefusesOptionsThatContradict(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	before := s.files()
	for _, o := range []MaintainOptions{
		{By: []string{"key"}, ByIndex: "id_idx"}, {By: []string{"key"}, Curve: "hilbert"}, {Curve: "z"},
		{MaxDepth: -1}, {MaxDepth: 65}, {TargetRows: -1}, {TargetBytes: -1}, {Budget: -2}, {TaskBytes: -1},
		{Forget: true, MaxDepth: 2}, {IndexKey: true},
	} {
		o.CommitOptions = s.options()
		_, err := Maintain(t.Context(), o)
		testkit.WantError(t, err, ErrUsage)
	}
	if !slices.Equal(s.files(), before) {
		t.Error("files were written")
	}
}

// withFixture returns tiny14 with the files of a fixture. If that is missing and is to be written, prepare makes it.
func withFixture(t *testing.T, name string, prepare func(*scene)) *scene {
	fixture := testkit.Data("formats", name)
	if _, err := os.Stat(fixture); err != nil && *writeJobFixtures {
		s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
		before := s.files()
		prepare(s)
		s.copyNewFiles(before, fixture)
	}
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	testkit.Check(os.CopyFS(s.root, os.DirFS(fixture)))
	return s
}

func TestAPolicyOfFormat1GoesOnWithItsNotesCurveAndJob(t *testing.T) {
	s := withFixture(t, "maintain_v1", func(s *scene) {
		o := MaintainOptions{CommitOptions: s.options(), By: []string{"key", "id"}, Curve: "hilbert", TargetRows: 30}
		o.MaxDepth = 3
		o.Budget = 1 << 30
		s.maintain(o)
		first := s.head().Manifest.Fragments[0].Id
		byID := ReclusterOptions{CommitOptions: s.options(), By: []string{"id"}, Fragments: []uint32{uint32(first)}}
		testkit.Must(Recluster(s.Context(), byID))
		testkit.Must(PlanMaintainJob(s.Context(), MaintainOptions{CommitOptions: s.options()}))
		testkit.Must(WorkJob(s.Context(), JobOptions{CommitOptions: s.options(), Stage: "label"}))
	})
	want := s.content()
	curve := s.only("_remap/maintain/*.curve")
	notes := testkit.Must(maintain.ReadNotes(t.Context(), s.head().Table, func(message string) { t.Error(message) }))
	if len(notes.Fragments) != 4 {
		t.Errorf("the notes have %d fragments", len(notes.Fragments))
	}
	report := s.maintain(MaintainOptions{CommitOptions: s.options()})
	policy := report.Policy
	if policy.Curve != "hilbert" || policy.MaxDepth != 3 || policy.TargetRows != 30 || policy.Budget != 1<<30 {
		t.Errorf("got %+v", policy)
	}
	if step := report.Steps[0]; !strings.Contains(step.Why, "earlier run") || step.Rows != 30 || !report.WithinPolicy {
		t.Errorf("got %+v", report)
	}
	if s.only("_remap/maintain/*.curve") != curve || !slices.Equal(s.content(), want) {
		t.Error("the curve or the rows differ")
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestAJobOfFormat5GoesOn(t *testing.T) {
	s := withFixture(t, "job_v5", func(s *scene) {
		s.uncover(2)
		o := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, KeepOrder: true, TargetRows: 60}
		o.TaskBytes = 400
		o.blockRows = 16
		testkit.Must(PlanJob(s.Context(), o))
		for _, stage := range engine.Stages[:len(engine.Stages)-1] {
			testkit.Must(WorkJob(s.Context(), JobOptions{CommitOptions: s.options(), Stage: string(stage)}))
		}
	})
	plan := string(testkit.Must(os.ReadFile(filepath.Join(s.only("_remap/jobs/*"), "plan.json"))))
	if !strings.Contains(plan, `"hosts"`) || !strings.Contains(plan, "join-map-0-1") {
		t.Fatal("the fixture lacks what format 5 adds")
	}
	want := s.content()
	job := JobOptions{CommitOptions: s.options()}
	if worked := testkit.Must(WorkJob(t.Context(), job)); worked.Skipped == 0 || worked.Ran == 0 {
		t.Errorf("got %+v", worked)
	}
	report := testkit.Must(CommitJob(t.Context(), job))
	if report.Status != "committed" || len(report.Unindexed) > 0 || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
}
