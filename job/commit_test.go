package job

import (
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/encoding/protowire"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/testkit"
)

// scene is a copy of a test table, and a rewrite that moves its fragment 2 whole.
type scene struct {
	*testing.T
	root    string
	publish PublishOptions
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t, root: testkit.CopyTable(t, "indexed13")}
	s.prepareRewrite()
	return s
}

func (s *scene) prepareRewrite() {
	source := s.head().Fragment(2)
	dir := s.TempDir()
	old := source.Files[0]
	testkit.Check(os.Link(filepath.Join(s.root, "data", old.Path), filepath.Join(s.root, "data", "new.lance")))
	s.publish = PublishOptions{
		CommitOptions: s.options(),
		Map:           filepath.Join(dir, "map.lance"),
		NewFragments:  filepath.Join(dir, "new.json"),
		ReadVersion:   s.head().Version(),
		Defer:         true,
	}
	file := map[string]any{
		"path":               "new.lance",
		"fields":             old.Fields,
		"column_indices":     old.ColumnIndices,
		"file_major_version": 2,
		"file_minor_version": 2,
	}
	fragment := map[string]any{"physical_rows": source.PhysicalRows, "files": []any{file}}
	testkit.Check(os.WriteFile(s.publish.NewFragments, testkit.Must(json.Marshal([]any{fragment})), 0o644))
	testkit.Must(WriteMap(s.Context(), WriteMapOptions{
		Labels: Input{Path: "-", Stream: strings.NewReader(strings.Repeat("0\n", int(source.PhysicalRows)))},
		Table:  s.root, Fragments: []uint32{2}, Output: Output{Path: s.publish.Map},
	}))
}

func (s *scene) head() *table.Snapshot { return openSnapshot(s, s.root, 0) }

func (s *scene) plan(actions ...proto.Message) ApplyOptions {
	path := filepath.Join(s.TempDir(), "plan.pb")
	plan := txn.NewPlan(s.head().Version(), txn.Step("test", actions...))
	testkit.Check(os.WriteFile(path, testkit.Must(txn.EncodePlan(plan, false)), 0o644))
	return ApplyOptions{CommitOptions: CommitOptions{Table: s.root}, Plan: path}
}

func setKey(key string) *pb.ConfigUpdate {
	return &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{{Key: key, Value: new("1")}}}}
}

func (s *scene) deleteFromSource(offsets ...uint32) {
	file := &pb.DeletionFile{FileType: pb.DeletionFile_BITMAP, Id: 7, NumDeletedRows: uint64(len(offsets))}
	testkit.Check(os.WriteFile(testkit.Must(s.head().DeletionPath(2, file)), rowset.AppendSorted(nil, offsets), 0o644))
	testkit.Must(Apply(s.Context(), s.plan(&pb.SetDeletionFile{Fragment: 2, DeletionFile: file})))
}

// forge commits as a faulty writer would: an append that also makes the given edit.
func (s *scene) forge(edit func(next *table.Snapshot)) {
	next := s.head()
	next.Manifest.Version++
	edit(next)
	record := &pb.Transaction{Operation: &pb.Transaction_Append{Append: &pb.Append{}}}
	encoded := testkit.Must(table.EncodeManifest(next.Manifest, next.Indices, record))
	testkit.Check(os.WriteFile(next.ManifestPath(next.Version()), encoded, 0o644))
}

func entryNamed(s *table.Snapshot, name string) *pb.IndexMetadata {
	return s.Indices[slices.IndexFunc(s.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == name })]
}

func (s *scene) verify() *VerifyReport {
	return testkit.Must(Verify(s.Context(), VerifyOptions{Table: s.root}))
}

func TestLateDeletionsMoveWithTheirRows(t *testing.T) {
	s := newScene(t)
	s.deleteFromSource(5, 2999)
	report := testkit.Must(Publish(t.Context(), s.publish))
	deleted := sourcesOf(t, s.root, 6)[0].Deleted
	if report.FoldedDeletions != 2 || !deleted.Equals(roaring.BitmapOf(5, 2999)) {
		t.Errorf("the destination has the deletions %v: %+v", deleted, report)
	}
	testkit.Check(s.verify().Err())
}

func TestLostRaceTakesNewIDsAndLeavesNoLitter(t *testing.T) {
	s := newScene(t)
	s.deleteFromSource(1)
	races := 2
	s.publish.storage = &faultyStore{before: func(name string) {
		if strings.HasSuffix(name, ".manifest") && races > 0 {
			races--
			testkit.Must(Apply(t.Context(), s.plan(&pb.ReserveFragmentIds{Count: 10})))
		}
	}}
	report := testkit.Must(Publish(t.Context(), s.publish))
	if report.Attempts != 3 || !slices.Equal(report.AddedFragments, []uint32{26}) ||
		sourcesOf(t, s.root, 26)[0].LiveRows() != 2999 {
		t.Errorf("got %+v", report)
	}
	for folder, added := range map[string]int{table.DeletionsDir: 2, table.TransactionsDir: 4} {
		before := testkit.Must(os.ReadDir(filepath.Join(tablePath("indexed13"), folder)))
		after := testkit.Must(os.ReadDir(filepath.Join(s.root, folder)))
		if n := len(after) - len(before); n != added {
			t.Errorf("%s has %d new files, want %d", folder, n, added)
		}
	}
}

func TestFileThatVanishesBetweenAttemptsIsNoticed(t *testing.T) {
	s := newScene(t)
	s.publish.storage = &faultyStore{before: func(name string) {
		if strings.HasSuffix(name, ".manifest") {
			testkit.Must(Apply(t.Context(), s.plan(setKey("a"))))
			testkit.Check(os.Remove(filepath.Join(s.root, "data", "new.lance")))
		}
	}}
	_, err := Publish(t.Context(), s.publish)
	testkit.WantError(t, err, ErrCorrupt, "new.lance is missing")
}

func TestRacingWritersLoseNothingAndDoubleNothing(t *testing.T) {
	s := newScene(t)
	var group sync.WaitGroup
	for i := range 6 {
		plan := s.plan(setKey(fmt.Sprint(i)))
		for range 2 {
			group.Go(func() { testkit.Must(Apply(t.Context(), plan)) })
		}
		group.Go(func() { testkit.Must(Publish(t.Context(), s.publish)) })
	}
	group.Wait()
	if head := s.head(); head.Version() != 24+7 || len(head.Manifest.Config) != 6 || !head.Live.Contains(6) {
		t.Errorf("version %d has the config %v and the fragments %v", head.Version(), head.Manifest.Config, head.Live)
	}
	testkit.Check(s.verify().Err())
}

func TestCommitWithoutRecordIsAConflict(t *testing.T) {
	s := newScene(t)
	testkit.Must(Apply(t.Context(), s.plan(setKey("a"))))
	testkit.Check(os.Remove(filepath.Join(s.root, table.TransactionsDir, s.head().Manifest.TransactionFile)))
	_, err := Publish(t.Context(), s.publish)
	testkit.WantError(t, err, ErrConflict, "left no record")
}

func TestWhatWeDoNotKnowSurvives(t *testing.T) {
	s := newScene(t)
	unknown := protowire.AppendString(protowire.AppendTag(nil, 900, protowire.BytesType), "future")
	messages := func(in *table.Snapshot) []proto.Message {
		fragment := in.Fragment(0)
		entry := entryNamed(in, "num_idx")
		return []proto.Message{in.Manifest, in.Manifest.Fields[0], fragment, fragment.Files[0], entry, entry.Files[0]}
	}
	s.forge(func(next *table.Snapshot) {
		for _, message := range messages(next) {
			message.ProtoReflect().SetUnknown(unknown)
		}
		entry := entryNamed(next, "cat_idx")
		entry.IndexDetails = &pb.Any{TypeUrl: "/acme.FancyDetails", Value: []byte{1, 2}}
		entry.IndexVersion = new(int32(9))
		entry.FragmentBitmap = rowset.AppendSorted(nil, []uint32{0, 1})
	})
	before := testkit.Must(proto.Marshal(entryNamed(s.head(), "cat_idx")))
	testkit.Must(Publish(t.Context(), s.publish))
	for _, message := range messages(s.head()) {
		if !bytes.Equal(message.ProtoReflect().GetUnknown(), unknown) {
			t.Errorf("%T lost its unknown field", message)
		}
	}
	if !bytes.Equal(testkit.Must(proto.Marshal(entryNamed(s.head(), "cat_idx"))), before) {
		t.Error("the index of an unknown type changed")
	}
}

func TestWriterFlags(t *testing.T) {
	phrases := map[int]string{21: "bit 21 (deletion", 20: "bit 20 (local", 40: "bit 40 is unknown", 5: ""}
	for bit, phrase := range phrases {
		s := newScene(t)
		s.forge(func(next *table.Snapshot) { next.Manifest.WriterFeatureFlags |= 1 << bit })
		testkit.Must(InspectTable(t.Context(), Runtime{}, s.root, 0))
		testkit.Check(s.verify().Err())
		_, err := Publish(t.Context(), s.publish)
		if phrase != "" {
			testkit.WantError(t, err, ErrUnsupported, "writer flag "+phrase)
			continue
		}
		head := s.head()
		if head.Manifest.TransactionFile != "" || testkit.Must(head.Transaction(t.Context())).GetRewrite() == nil {
			t.Errorf("with bit 5, the record is not inline alone: %v", err)
		}
	}
}

func TestAPlanCannotSetOurKeys(t *testing.T) {
	s := tinyScene(t)
	for _, key := range []string{"remap.view.x", "remap.cleaned", "remap.pin.x"} {
		_, err := Apply(t.Context(), s.plan(&pb.ConfigUpdate{TableMetadata: setKey(key).Config}))
		testkit.WantError(t, err, ErrInvalid, "remap's own")
	}
}
