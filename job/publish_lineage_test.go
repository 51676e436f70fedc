package job

import (
	"context"
	"errors"
	"maps"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// newSpillingPublish reverses a fragment of a table that keeps all lineage in data files.
func newSpillingPublish(t *testing.T) *scene {
	s, _ := newSpillingScene(t)
	spill := &pb.UpdateMap_Entry{Key: table.SpillLineageKey, Value: new("true")}
	update := &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{spill}}}
	testkit.Must(Apply(t.Context(), s.plan(update)))
	s.prepareAddresses(s.reversed(0))
	return s
}

func TestADryRunOfPublishWritesNoLineage(t *testing.T) {
	s := newSpillingPublish(t)
	before := s.files()
	o := s.publish
	o.DryRun = true
	o.storage = creatingStore{before: func(name string) { t.Errorf("%s was created", name) }}
	testkit.Must(Publish(t.Context(), o))
	if !slices.Equal(s.files(), before) {
		t.Error("files were written")
	}
}

// stopPublishAtItsJob leaves a stored job, none of whose tasks is done.
func (s *scene) stopPublishAtItsJob() {
	ctx, stop := context.WithCancel(s.Context())
	defer stop()
	var stored atomic.Bool
	o := s.publish
	o.storage = creatingStore{before: func(name string) {
		if stored.Load() {
			stop()
		}
		if filepath.Base(name) == "plan.json" && len(s.lineageFiles()) == 2 {
			stored.Store(true)
		}
	}}
	if _, err := Publish(ctx, o); err == nil || len(s.lineageFiles()) > 0 {
		s.Fatalf("got %v and the files %v", err, s.lineageFiles())
	}
	if plans := testkit.Must(filepath.Glob(filepath.Join(s.root, "_remap/jobs/*/plan.json"))); len(plans) != 1 {
		s.Fatalf("the jobs are %v", plans)
	}
}

// The commit is rehearsed before the job is stored. Without the files, that would hold all ids in memory.
func TestPublishSpillsLineageBeforeItsJobAndAgainWhenResumed(t *testing.T) {
	s := newSpillingPublish(t)
	want := s.rowsByID()
	s.stopPublishAtItsJob()
	testkit.Must(Publish(t.Context(), s.publish))
	if !maps.Equal(s.rowsByID(), want) || len(s.lineageFiles()) != 2 {
		t.Errorf("the rows differ, or the lineage files are %v", s.lineageFiles())
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestTheTasksOfAPublishStopAtAConflict(t *testing.T) {
	s := newSpillingPublish(t)
	s.stopPublishAtItsJob()
	testkit.Must(Recluster(t.Context(), ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}}))
	before := s.files()
	_, err := WorkJob(t.Context(), JobOptions{CommitOptions: s.options()})
	testkit.WantError(t, err, ErrConflict)
	isNew := func(file string) bool { return strings.HasPrefix(file, "_indices") && !slices.Contains(before, file) }
	if slices.ContainsFunc(s.files(), isNew) {
		t.Error("a task has run")
	}
}

// fullStore has no room for index files, and calls a function before it says so.
type fullStore struct {
	store.Local
	before func()
}

func (f fullStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if !strings.Contains(name, "_indices") {
		return f.Local.Create(ctx, name, mode)
	}
	f.before()
	return nil, errInjected
}

// A task never places the row ids, and a rewrite without any would be refused whether it conflicts or not.
func TestAFailedTaskOfASpillingPublishTellsAConflictFromItsFailure(t *testing.T) {
	s := newSpillingPublish(t)
	s.stopPublishAtItsJob()
	job := JobOptions{CommitOptions: s.options()}
	job.storage = fullStore{before: func() {}}
	if _, err := WorkJob(t.Context(), job); !errors.Is(err, errInjected) || len(s.lineageFiles()) > 0 {
		t.Fatalf("got %v and the files %v", err, s.lineageFiles())
	}

	rival := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, TargetRows: 400}
	job.storage = fullStore{before: sync.OnceFunc(func() { testkit.Must(Recluster(t.Context(), rival)) })}
	_, err := WorkJob(t.Context(), job)
	testkit.WantError(t, err, ErrConflict)
}
