package job

import (
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// lateRows are deleted from fragment 2 of indexed13.
var lateRows = []uint32{0, 5, 77, 1500, 2999}

// newLateJob is a sort of fragments 2 and 3, which have lost lateRows since its rows were written.
func newLateJob(t *testing.T, taskBytes int64) *partedJob {
	j := &partedJob{scene: &scene{T: t, root: testkit.CopyTable(t, "indexed13")}}
	o := j.byKey()
	o.Fragments = []uint32{2, 3}
	o.TaskBytes = taskBytes
	testkit.Must(PlanJob(t.Context(), o))
	for _, stage := range []string{"label", "scatter", "write"} {
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: j.options(), Stage: stage}))
	}
	j.deleteFromSource(lateRows...)
	return j
}

// wantNoDeletionsOf fails if a deletion file of the fragment was opened.
func (h *hookedStore) wantNoDeletionsOf(t *testing.T, fragment uint32) {
	t.Helper()
	for _, name := range h.opened {
		if strings.Contains(name, filepath.Join(table.DeletionsDir, fmt.Sprint(fragment, "-"))) {
			t.Errorf("it read %s", name)
		}
	}
}

func TestIndexTasksReadNoLateDeletionsThatTheirSegmentsDoNotLack(t *testing.T) {
	j := newLateJob(t, 0)
	watched := &hookedStore{}
	testkit.Must(WorkJob(t.Context(), j.through(watched)))
	watched.wantNoDeletionsOf(t, 2)
	if len(j.finishedSegments()) == 0 {
		t.Error("no segment was written")
	}
	j.commit()
}

func TestAFailedIndexTaskFollowsNoLateDeletions(t *testing.T) {
	j := newLateJob(t, 0)
	watched := &hookedStore{beforeCreate: func(name string) error {
		if strings.Contains(name, table.IndicesDir) {
			return errInjected
		}
		return nil
	}}
	if _, err := WorkJob(t.Context(), j.through(watched)); !errors.Is(err, errInjected) {
		t.Errorf("got %v", err)
	}
	watched.wantNoDeletionsOf(t, 2)
}

func TestTasksOfAPublishJobReadNoDeletionsOfItsSources(t *testing.T) {
	s := tinyScene(t)
	c := &interrupted{scene: s, kind: "publish", run: sortedPublishCase.prepare(s), done: hasMoved}
	c.rows = s.content()
	job := c.stopBefore(table.IndicesDir)
	work := job
	watched := &hookedStore{}
	work.storage = watched
	before := c.finishedSegments()
	testkit.Must(WorkJob(t.Context(), work))
	watched.wantNoDeletionsOf(t, 0)
	finished := c.finishedSegments()
	if len(finished) == len(before) {
		t.Error("no segment was written")
	}
	testkit.Must(CommitJob(t.Context(), job))
	c.checkFinished(finished)
}

func TestSegmentsThatWereBuiltAfterLateDeletionsAreCarriedInLittleMemory(t *testing.T) {
	for name, taskBytes := range map[string]int64{"whole": 0, "in parts": 30 << 10} {
		t.Run(name, func(t *testing.T) {
			j := newLateJob(t, taskBytes)
			j.giveUp(2)
			testkit.Must(Indexes(t.Context(), IndexesOptions{CommitOptions: j.options(), Extend: true}))
			want := j.content()

			o := j.through(store.Local{})
			o.Threads = 1
			o.Memory = 8 << 20
			o.Withdraw = []string{"text_idx"} // it cannot be extended
			testkit.Must(WorkJob(t.Context(), o))
			report := testkit.Must(CommitJob(t.Context(), o))
			if report.FoldedDeletions != uint64(len(lateRows)) || !slices.Equal(j.content(), want) {
				t.Errorf("%d deletions moved, or the rows differ", report.FoldedDeletions)
			}
			// Unlike a real update, giveUp leaves no sign of the old vectors, about which there is then a note.
			verified := testkit.Must(Verify(t.Context(), VerifyOptions{Table: j.root, Deep: true}))
			testkit.Check(verified.Err())
		})
	}
}
