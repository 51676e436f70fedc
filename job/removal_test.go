package job

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// unreadablePlans fails to open the plan of any job.
type unreadablePlans struct{ store.Local }

func (u unreadablePlans) Open(ctx context.Context, name string) (store.OpenFile, error) {
	if filepath.Base(name) == "plan.json" {
		return nil, errInjected
	}
	return u.Local.Open(ctx, name)
}

func TestNoSecondJobIsPlannedWhenAPlanCannotBeRead(t *testing.T) {
	for name, plan := range map[string]func(CommitOptions) (*JobsReport, error){
		"recluster": func(o CommitOptions) (*JobsReport, error) {
			return PlanJob(t.Context(), ReclusterOptions{CommitOptions: o, By: []string{"id"}})
		},
		"indexes": func(o CommitOptions) (*JobsReport, error) {
			return PlanIndexJob(t.Context(), IndexesOptions{CommitOptions: o})
		},
	} {
		s := tinyScene(t)
		s.reclusterTiny(true)
		first := testkit.Must(plan(s.options())).Jobs[0]
		_, err := plan(CommitOptions{Runtime: Runtime{storage: unreadablePlans{}}, Table: s.root})
		testkit.WantError(t, err, errInjected, first.ID)
		if jobs := testkit.Must(Jobs(t.Context(), JobOptions{CommitOptions: s.options()})).Jobs; len(jobs) != 1 {
			t.Errorf("%s: there are %d jobs", name, len(jobs))
		}
	}
}

func TestReclusterEndsAKilledJobWhoseCommitHasBeenCleanedUp(t *testing.T) {
	s := tinyScene(t)
	want := s.content()
	s.committedJob()
	s.rivalCommits()
	s.stockCleanup()
	s.reclusterTiny(false)
	testkit.Check(s.verifyDeep().Err())
	if !hasNoJob(s) || !slices.Equal(s.content(), want) {
		t.Error("the job is still there, or the rows differ")
	}
}

func TestAbortKeepsWhatOnlyABranchNames(t *testing.T) {
	s := tinyScene(t)
	old := s.head().Version()
	job := s.committedJob()
	committed := s.head()
	manifest := committed.ManifestPath(committed.Version())
	branch := filepath.Join(s.root, table.BranchesDir, "b", table.VersionsDir)
	testkit.Check(os.MkdirAll(branch, 0o777))
	testkit.Check(os.Link(manifest, filepath.Join(branch, filepath.Base(manifest))))
	testkit.Must(Restore(t.Context(), RestoreOptions{s.options(), old}))
	testkit.Must(Trim(t.Context(), TrimOptions{s.options(), new(-time.Second)}))
	latest := s.head().Version()
	for version := committed.Version(); version < latest; version++ {
		testkit.Check(os.Remove(committed.ManifestPath(version)))
	}
	_, err := AbortJob(t.Context(), job)
	testkit.WantError(t, err, ErrUnsupported, "has been committed")
}

// tornListing leaves the newest manifest out of one listing. That is what a listing shows during which a rival
// commits and stock cleanup runs, if it has passed the place of the new name, and not yet reached that of the old.
type tornListing struct {
	store.Local
	countdown *atomic.Int64
}

func (l tornListing) List(ctx context.Context, dir string) ([]string, error) {
	names, err := l.Local.List(ctx, dir)
	if filepath.Base(dir) == table.VersionsDir && l.countdown.Add(-1) == 0 {
		slices.Sort(names)
		names = names[1:]
	}
	return names, err
}

func TestAbortDoesNotTrustOneListing(t *testing.T) {
	for listing := int64(1); listing <= 2; listing++ {
		s := tinyScene(t)
		job := s.committedJob()
		testkit.Check(os.RemoveAll(s.only("_remap/jobs/*")))
		torn := tornListing{countdown: new(atomic.Int64)}
		torn.countdown.Store(listing)
		job.storage = torn
		_, err := AbortJob(t.Context(), job)
		testkit.WantError(t, err, ErrUnsupported, "has been committed")
	}
}

// echoingStore reports the result of a write task as another's, after it has been stored and others have acted.
type echoingStore struct {
	store.Local
	others func()
}

type echoingDraft struct {
	store.Draft
	others func()
}

func (e echoingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	draft, err := e.Local.Create(ctx, name, mode)
	if err == nil && strings.Contains(name, "/done/write-") {
		draft = echoingDraft{draft, e.others}
	}
	return draft, err
}

func (d echoingDraft) Commit() error {
	testkit.Check(d.Draft.Commit())
	d.others()
	return os.ErrExist
}

func TestTaskKeepsTheFilesThatAnotherProcessHasCommitted(t *testing.T) {
	s := tinyScene(t)
	want := s.content()
	testkit.Must(PlanJob(t.Context(), ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}}))
	job := JobOptions{CommitOptions: s.options()}
	slow := job
	slow.storage = echoingStore{others: func() { testkit.Must(CommitJob(t.Context(), job)) }}
	if _, err := WorkJob(t.Context(), slow); !errors.Is(err, ErrConflict) {
		t.Errorf("the task gives %v", err)
	}
	if err := s.verifyDeep().Err(); err != nil || !hasMoved(s) || !slices.Equal(s.content(), want) {
		t.Errorf("the table is not the committed one: %v", err)
	}
}
