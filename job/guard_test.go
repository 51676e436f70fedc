package job

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/testkit"
)

// commitKey makes a small commit, and returns its warnings.
func (s *scene) commitKey(key string, guard, unguard bool) string {
	var warnings []string
	o := s.plan(setKey(key))
	o.GuardInverted, o.Unguard = guard, unguard
	o.Warn = func(warning string) { warnings = append(warnings, warning) }
	testkit.Must(Apply(s.Context(), o))
	return strings.Join(warnings, "\n")
}

// wantGuard checks the writer flags from bit 15 up, and what goes with them.
func (s *scene) wantGuard(guarded bool, key string) {
	s.Helper()
	var want uint64
	if guarded {
		want = table.FlagUniqueFieldIDs
	}
	m := s.head().Manifest
	if m.WriterFeatureFlags>>15<<15 != want || m.ReaderFeatureFlags>>15 != 0 ||
		(m.MaxAllocatedFieldId != nil) != guarded {
		s.Fatalf("flags %#x and %#x, highest field id %v; want guarded to be %v",
			m.ReaderFeatureFlags, m.WriterFeatureFlags, m.MaxAllocatedFieldId, guarded)
	}
	if got := m.TableMetadata[table.GuardKey]; got != key {
		s.Fatalf("the guard's key is %q, want %q", got, key)
	}
}

func (s *scene) restore(version uint64) error {
	_, err := Restore(s.Context(), RestoreOptions{CommitOptions: s.options(), Version: version})
	return err
}

func TestGuardWaitsForAnIndexThatNeedsItAndThenStays(t *testing.T) {
	s := newScene(t)
	s.commitKey("a", true, false) // its inverted index has version 2
	s.wantGuard(false, table.GuardIdle)
	s.commitKey("b", false, true)
	s.wantGuard(false, "")

	s.commitKey("c", true, false)
	s.forge(func(next *table.Snapshot) { entryNamed(next, "text_idx").IndexVersion = new(int32(3)) })
	before := s.head().Version()
	if warnings := s.commitKey("d", false, false); !strings.Contains(warnings, "cannot be taken back") {
		t.Errorf("setting the guard warned %q", warnings)
	}
	s.wantGuard(true, "")
	if warnings := s.commitKey("d", false, true); !strings.Contains(warnings, "--unguard has no effect") {
		t.Errorf("unguarding warned %q", warnings)
	}
	s.wantGuard(true, "")
	testkit.Check(s.restore(before))
	s.wantGuard(true, "")
}

func TestRestoreAcrossTheGuardNeedsTheSameFields(t *testing.T) {
	s := oldGuardScene(t)
	s.commitKey("a", false, false)
	testkit.Must(Apply(t.Context(), s.plan(&pb.DropField{Field: txn.CommittedFields(1)[0]})))
	testkit.WantError(t, s.restore(2), ErrUnsupported, `id 1 of its field "key"`)
}

// oldGuardScene is a table in whose version 3 remap 0.1.0 set writer flag bit 20.
func oldGuardScene(t *testing.T) *scene {
	root := filepath.Join(t.TempDir(), "guarded.lance")
	testkit.Check(os.CopyFS(root, os.DirFS(testkit.Data("formats", "guarded_v1"))))
	s := &scene{T: t, root: root}
	if !s.head().HasOldGuard() {
		t.Fatal("the table does not have the old guard")
	}
	return s
}

func TestAnyCommitClearsTheOldGuard(t *testing.T) {
	for _, unguard := range []bool{false, true} {
		s := oldGuardScene(t)
		warnings := s.commitKey("a", false, unguard)
		if !strings.Contains(warnings, "this commit clears writer flag bit 20") {
			t.Errorf("clearing the old guard warned %q", warnings)
		}
		s.wantGuard(!unguard, "")
		testkit.Check(s.restore(3))
		s.wantGuard(!unguard, "")
	}
}
