package job

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/testkit"
)

func inlineDeletions(offsets ...uint32) *pb.DeletionFile {
	return &pb.DeletionFile{NumDeletedRows: uint64(len(offsets)), Inline: rowset.AppendSorted(nil, offsets)}
}

func TestInlineDeletionsMoveWithTheirRowsAndTheFlagGoes(t *testing.T) {
	s := newScene(t)
	testkit.Must(Apply(t.Context(), s.plan(&pb.SetDeletionFile{Fragment: 2, DeletionFile: inlineDeletions(5, 2999)})))
	if m := s.head().Manifest; m.ReaderFeatureFlags&m.WriterFeatureFlags&table.FlagInlineDeletions == 0 {
		t.Errorf("the flags %#x and %#x lack bit 19", m.ReaderFeatureFlags, m.WriterFeatureFlags)
	}
	testkit.Check(s.verify().Err())
	testkit.Must(Publish(t.Context(), s.publish))
	if deleted := sourcesOf(t, s.root, 6)[0].Deleted; !deleted.Equals(roaring.BitmapOf(5, 2999)) {
		t.Errorf("the destination has the deletions %v", deleted)
	}
	if m := s.head().Manifest; (m.ReaderFeatureFlags|m.WriterFeatureFlags)&table.FlagInlineDeletions != 0 {
		t.Errorf("the flags %#x and %#x still have bit 19", m.ReaderFeatureFlags, m.WriterFeatureFlags)
	}
}

func TestBadDeletionsInAPlan(t *testing.T) {
	s := newScene(t)
	miscounted := inlineDeletions(1, 2)
	miscounted.NumDeletedRows = 3
	for _, c := range []struct {
		file   *pb.DeletionFile
		class  error
		phrase string
	}{
		{&pb.DeletionFile{Inline: []byte{}}, ErrCorrupt, "inline deletions of fragment 2"},
		{inlineDeletions(1 << 20), ErrCorrupt, "row 1048576"},
		{miscounted, ErrCorrupt, "the manifest says 3"},
		{&pb.DeletionFile{Path: new("_deletions/a.bin")}, ErrUnsupported, "a path of its own"},
	} {
		_, err := Apply(t.Context(), s.plan(&pb.SetDeletionFile{Fragment: 2, DeletionFile: c.file}))
		testkit.WantError(t, err, c.class, c.phrase)
	}
}

// define adds a clustering definition, which pylance has no way to do.
func (s *scene) define(id uint32, edit func(next *table.Snapshot)) {
	s.forge(func(next *table.Snapshot) {
		m := next.Manifest
		m.Clustering = append(m.Clustering, &pb.Clustering{Id: id, Columns: []int32{0}, Provider: "other", Version: 1})
		m.MaxClusteringId = id
		m.WriterFeatureFlags |= table.FlagObjectMetadata
		edit(next)
	})
}

func TestClusteringSurvivesAReclusterAndARestore(t *testing.T) {
	s := tinyScene(t)
	plain := s.head().Version()
	s.define(1, func(next *table.Snapshot) {
		next.Indices[0].ClusteringId = new(uint32(1))
		for _, fragment := range next.Manifest.Fragments {
			fragment.ClusteringId = new(uint32(1))
		}
	})
	old := s.head()
	wantDefinitions := func() {
		t.Helper()
		m := s.head().Manifest
		kept := len(m.Clustering) == 1 && proto.Equal(m.Clustering[0], old.Manifest.Clustering[0])
		if !kept || m.MaxClusteringId != 1 || m.WriterFeatureFlags&table.FlagObjectMetadata == 0 {
			t.Errorf("definitions %v up to %d, flags %#x", m.Clustering, m.MaxClusteringId, m.WriterFeatureFlags)
		}
	}

	o := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, Fragments: []uint32{1, 2}, TargetRows: 40}
	testkit.Must(Recluster(t.Context(), o))
	wantDefinitions()
	for _, fragment := range s.head().Manifest.Fragments {
		if (fragment.ClusteringId != nil) != (fragment.Id == 0) {
			t.Errorf("fragment %d has clustering id %d", fragment.Id, fragment.GetClusteringId())
		}
	}
	if entry := s.head().Indices[0]; entry.GetClusteringId() != 1 || proto.Equal(entry.Uuid, old.Indices[0].Uuid) {
		t.Errorf("the segment was not rewritten, or lost its clustering id: %v", entry)
	}

	testkit.Check(s.restore(plain))
	wantDefinitions()
	s.forge(func(next *table.Snapshot) { next.Manifest.Clustering[0].Provider = "changed" })
	testkit.WantError(t, s.restore(old.Version()), ErrCorrupt, "clustering definition 1 differs")
}

func TestOnlyASegmentsOneSuccessorInheritsItsMetadata(t *testing.T) {
	for _, c := range []struct {
		name            string
		removed         int
		unchanged, want bool
	}{{"remapped", 1, true, true}, {"rebuilt", 1, false, false}, {"merged", 2, true, false}} {
		s := newScene(t)
		s.forge(func(next *table.Snapshot) {
			for _, entry := range next.Indices {
				entry.Metadata = map[string]string{"a": "b"}
			}
		})
		var actions []proto.Message
		for _, entry := range s.head().Indices {
			if entry.Name == "vec_idx" && len(actions) < c.removed {
				removal := &pb.RemoveIndexSegment{Uuid: entry.Uuid, Name: entry.Name, DataUnchanged: c.unchanged}
				actions = append(actions, removal)
			}
		}
		successor := entryNamed(s.head(), "vec_idx")
		successor.Uuid, successor.Files = &pb.UUID{Uuid: make([]byte, 16)}, nil
		testkit.Must(Apply(t.Context(), s.plan(append(actions, txn.SegmentAction(successor, []*pb.Ref{}))...)))
		indices := s.head().Indices
		if got := indices[len(indices)-1].Metadata; (got["a"] == "b") != c.want {
			t.Errorf("%s: the new segment has the metadata %v", c.name, got)
		}
	}
}

func TestManifestStagedDuringAJobStopsItsCommit(t *testing.T) {
	s := newScene(t)
	head, options, err := s.options().begin(t.Context())
	testkit.Check(err)
	staged := head.ManifestPath(head.Version()+1) + "-6f1d2c3e-5a4b-4c6d-8e7f-9a0b1c2d3e4f"
	testkit.Check(os.WriteFile(staged, nil, 0o644))
	_, _, err = options.Reserve(t.Context(), head, 1)
	testkit.WantError(t, err, ErrUnsupported, filepath.Base(staged))
}
