package job

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
)

func TestVerifyPassesWhatLanceWrote(t *testing.T) {
	for _, name := range []string{"indexed13", "reuse038", "stable13"} {
		for version := range openSnapshot(t, tablePath(name), 0).Version() {
			report := testkit.Must(Verify(t.Context(), VerifyOptions{Table: tablePath(name), Version: version + 1}))
			if !report.OK || len(report.Notes) > 0 {
				t.Errorf("%+v", report)
			}
		}
	}
}

func (s *scene) cover(name string, ids ...uint32) {
	s.forge(func(next *table.Snapshot) { entryNamed(next, name).FragmentBitmap = rowset.AppendSorted(nil, ids) })
}

func (s *scene) drop(name string) {
	s.forge(func(next *table.Snapshot) {
		next.Indices = slices.DeleteFunc(next.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == name })
	})
}

func (s *scene) cleanUp() {
	head := s.head()
	for version := range head.Version() - 1 {
		testkit.Check(os.Remove(head.ManifestPath(version + 1)))
	}
}

func (s *scene) only(pattern string) string {
	return testkit.Must(filepath.Glob(filepath.Join(s.root, pattern)))[0]
}

// editHistory changes the one transition.
func (s *scene) editHistory(edit func(*pb.Transition)) {
	s.forge(func(next *table.Snapshot) {
		transition := testkit.Must(next.History(s.Context())).Records[0].Transition
		edit(transition)
		content := testkit.Must(proto.Marshal(&pb.ReuseContent{Transitions: []*pb.Transition{transition}}))
		details := &pb.ReuseDetails{Content: &pb.ReuseDetails_Inline{Inline: content}}
		entryNamed(next, table.HistoryName).IndexDetails.Value = testkit.Must(proto.Marshal(details))
	})
}

func TestVerifyFinds(t *testing.T) {
	for name, c := range map[string]struct {
		damage     func(*scene)
		kind, want string
	}{
		"a missing data file": {func(s *scene) {
			testkit.Check(os.Remove(s.only("data/new.lance")))
		}, "file", "new.lance is missing"},
		"a short index file": {func(s *scene) {
			testkit.Check(os.Truncate(s.only("_indices/5201*/*"), 9))
		}, "file", "has 9 bytes"},
		"a missing map": {func(s *scene) {
			testkit.Check(os.Remove(s.only("_fri/*/*")))
		}, "file", "stable_partition.lance is missing"},
		"a damaged map": {func(s *scene) {
			data := testkit.Must(os.ReadFile(s.only("_fri/*/*")))
			data[8] ^= 1
			testkit.Check(os.WriteFile(s.only("_fri/*/*"), data, 0o644))
		}, "row_map", "stable_partition.lance"},
		"a map that disagrees with its digests": {func(s *scene) {
			s.editHistory(func(t *pb.Transition) { t.Sources[0].PhysicalRows, t.Sources[0].NumDeletedRows = 3001, 1 })
		}, "row_map", "has 3000 rows"},
		"a history that breaks its rules": {func(s *scene) {
			s.editHistory(func(t *pb.Transition) { t.Sources[0].NumDeletedRows = 1 })
		}, "history", "2999 live rows"},
		"destinations swapped in, without history": {func(s *scene) {
			s.cover("cat_idx", 0, 1, 3, 4, 5, 6)
			s.drop(table.HistoryName)
		}, "coverage", `"cat_idx" claims fragments 6`},
		"the same in a BTREE, after cleanup": {func(s *scene) {
			s.cover("num_idx", 0, 1, 3, 4, 5, 6)
			s.drop(table.HistoryName)
			s.cleanUp()
		}, "coverage", `"num_idx" claims fragments 6`},
		"destinations swapped in, one source uncovered": {func(s *scene) {
			s.forge(func(next *table.Snapshot) {
				next.Indices[1].FragmentBitmap = rowset.AppendSorted(nil, []uint32{3, 4, 6})
			})
		}, "coverage", `"vec_idx" claims fragments 6`},
		"a vanished index": {func(s *scene) {
			s.drop("text_idx")
			s.forge(func(*table.Snapshot) {})
		}, "vanished_index", "version 25 still has it"},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			testkit.Must(Publish(t.Context(), s.publish))
			c.damage(s)
			faults := s.verify().Faults
			if len(faults) != 1 || faults[0].Kind != c.kind || !strings.Contains(faults[0].Message, c.want) {
				t.Errorf("got %+v", faults)
			}
		})
	}
}

func TestVerifyWarnsOfDestinationsNamedTooEarly(t *testing.T) {
	s := newScene(t)
	testkit.Must(Publish(t.Context(), s.publish))
	s.cover("cat_idx", 0, 1, 3, 4, 5, 6)
	report := s.verify()
	if !report.OK || len(report.Notes) != 1 || !strings.Contains(report.Notes[0], "once the history is trimmed") {
		t.Errorf("got %+v", report)
	}
}
