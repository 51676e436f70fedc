package job

import (
	"path/filepath"
	"testing"

	"github.com/rowremap/remap/internal/testkit"
)

func TestAConflictIsNoticedBetweenTasks(t *testing.T) {
	s := newScene(t)
	o, written := s.byKey(), 0
	compactAll(&o)
	o.TargetRows, o.Threads = 1000, 1 // a compaction has a task for each destination
	o.storage = creatingStore{before: func(name string) {
		if filepath.Base(filepath.Dir(name)) != "data" {
			return
		}
		written++
		if written == 2 {
			testkit.Must(Publish(t.Context(), s.publish))
		}
	}}
	_, err := Recluster(t.Context(), o)
	testkit.WantError(t, err, ErrConflict, "fragment 2")
	if written != 2 {
		t.Errorf("it wrote %d data files, want 2", written)
	}
}
