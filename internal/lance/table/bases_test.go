package table

import (
	"os"
	"path/filepath"
	"testing"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

func TestOnlyATableThatIsNoCloneHasDataBases(t *testing.T) {
	plain := &pb.BasePath{Id: 1, Path: "/plain"}
	named := &pb.BasePath{Id: 2, Name: new("cold"), IsDatasetRoot: true, Path: "/cold"}
	for name, c := range map[string]struct {
		third *pb.BasePath
		own   int
	}{
		"a user's":            {&pb.BasePath{Id: 3, Name: new("hot"), Path: "/hot"}, 3},
		"a clone of main":     {&pb.BasePath{Id: 3, IsDatasetRoot: true, Path: "/t"}, 0},
		"a clone of a branch": {&pb.BasePath{Id: 3, Name: new("a/b"), IsDatasetRoot: true, Path: "/t/tree/a/b"}, 0},
		"a clone of a tag":    {&pb.BasePath{Id: 0, Name: new("v1"), IsDatasetRoot: true, Path: "/t"}, 0},
	} {
		s := &Snapshot{Manifest: &pb.Manifest{BasePaths: []*pb.BasePath{plain, named, c.third}}}
		if own := s.OwnDataBases(); len(own) != c.own {
			t.Errorf("with the base of %s: got %v", name, own)
		}
	}
}

func TestABaseThatIsATableIsSeen(t *testing.T) {
	other, empty := t.TempDir(), t.TempDir()
	if err := os.Mkdir(filepath.Join(other, VersionsDir), 0o777); err != nil {
		t.Fatal(err)
	}
	s := &Snapshot{Table: New(store.Local{}, t.TempDir())}
	for base, want := range map[*pb.BasePath]bool{
		{Path: other, IsDatasetRoot: true}: true,
		{Path: other + "/data/"}:           true,
		{Path: empty, IsDatasetRoot: true}: false,
		{Path: empty + "/data"}:            false,
	} {
		if got, err := s.HoldsTable(t.Context(), base); got != want || err != nil {
			t.Errorf("%v: got %v, %v", base, got, err)
		}
	}
}

func TestAJobIDFitsOnlyItsTable(t *testing.T) {
	root := t.TempDir()
	id := New(nil, root).NewJobID()
	if !New(nil, "file://"+root+"/").MadeJobID(id) || id.Version() != 4 {
		t.Errorf("%s does not fit another way to write the location", id)
	}
	if New(nil, root+".copy").MadeJobID(id) || New(nil, root).MadeJobID(uuid.New()) {
		t.Error("an id fits a table that did not make it")
	}
}
