package job

import (
	"context"
	"maps"
	"path/filepath"
	"slices"
	"sync/atomic"
	"testing"

	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestTheCommitDoesWithoutASectionWhoseMetadataHasRotted(t *testing.T) {
	j := planJoinJob(t, true)
	fillWithZeros(j.glob("_remap/jobs/*/map/*.part")[0])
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
