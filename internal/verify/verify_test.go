package verify_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/verify"
)

// moved is indexed13 after a deferred rewrite of fragment 5 into 6 and 7.
const moved = "move_v1"

type scene struct {
	*testing.T
	root string
}

func newScene(t *testing.T, name string) *scene {
	if name != moved {
		return &scene{t, testkit.CopyTable(t, name)}
	}
	s := &scene{t, testkit.CopyTable(t, "indexed13")}
	testkit.Check(os.CopyFS(s.root, os.DirFS(testkit.Data("formats", moved))))
	return s
}

func (s *scene) head() *table.Snapshot {
	return testkit.Must(table.Open(s.Context(), store.Local{}, s.root, 0))
}

func (s *scene) verify(deep bool) *verify.Findings {
	resources := reindex.Resources{Threads: 2, Memory: 64 << 20, Progress: func(int64, int64) {}}
	return testkit.Must(verify.Table(s.Context(), s.head(), deep, resources))
}

// forge commits as a faulty writer would: an append that also makes the given edit.
func (s *scene) forge(edit func(next *table.Snapshot)) {
	s.forgeAs(&pb.Transaction{Operation: &pb.Transaction_Append{Append: &pb.Append{}}}, edit)
}

func (s *scene) forgeAs(record *pb.Transaction, edit func(next *table.Snapshot)) {
	next := s.head()
	next.Manifest.Version++
	next.Manifest.TransactionFile = ""
	edit(next)
	encoded := testkit.Must(table.EncodeManifest(next.Manifest, next.Indices, record))
	testkit.Check(os.WriteFile(next.ManifestPath(next.Version()), encoded, 0o666))
}

func (s *scene) first(pattern string) string {
	return testkit.Must(filepath.Glob(filepath.Join(s.root, pattern)))[0]
}

func remove(pattern string) func(*scene) {
	return func(s *scene) { testkit.Check(os.Remove(s.first(pattern))) }
}

// flip changes one byte of a file. A negative offset counts from the end.
func flip(pattern string, offset int) func(*scene) {
	return func(s *scene) {
		data := testkit.Must(os.ReadFile(s.first(pattern)))
		data[(offset+len(data))%len(data)] ^= 1
		testkit.Check(os.WriteFile(s.first(pattern), data, 0o666))
	}
}

func forged(edit func(next *table.Snapshot)) func(*scene) {
	return func(s *scene) { s.forge(edit) }
}

func dropIndexes(next *table.Snapshot) { next.Indices = nil }

// addFragment adds fragment 3 to tiny14, with the rows of fragment 2, and makes the BTREE claim it.
func addFragment(next *table.Snapshot) {
	added := proto.CloneOf(next.Fragment(2))
	added.Id = 3
	next.Manifest.Fragments = append(next.Manifest.Fragments, added)
	next.Manifest.MaxFragmentId = new(uint32(3))
	next.Indices[0].FragmentBitmap = rowset.AppendSorted(nil, []uint32{0, 1, 2, 3})
}

func TestWhatVerifyFinds(t *testing.T) {
	for name, c := range map[string]struct {
		table  string
		damage func(*scene)
		deep   bool
		// kind is that of the one fault. Without it, there is no fault, and says is about the one note.
		kind, says string
	}{
		"a missing data file":     {table: "tiny14", damage: remove("data/*"), kind: "file", says: "is missing"},
		"a missing deletion file": {table: "tiny14", damage: remove("_deletions/*"), kind: "file", says: "is missing"},
		"a missing index file":    {table: "tiny14", damage: remove("_indices/*/*"), kind: "file", says: "is missing"},
		"a missing row map":       {table: moved, damage: remove("_fri/*/*"), kind: "file", says: "is missing"},
		"a damaged footer": {
			table: "tiny14", damage: flip("data/*", -1), kind: "file", says: "not a Lance file",
		},
		"a short data file": {
			table: "tiny14", damage: func(s *scene) { testkit.Check(os.Truncate(s.first("data/*"), 9)) },
			kind: "file", says: "has 9 bytes",
		},
		"a wrong count of deleted rows": {
			table:  "tiny14",
			damage: forged(func(next *table.Snapshot) { next.Fragment(0).DeletionFile.NumDeletedRows = 5 }),
			kind:   "file", says: "_deletions",
		},
		"stable row ids that are missing": {
			table: "stable13", damage: forged(func(next *table.Snapshot) { next.Manifest.Fragments[0].RowIds = nil }),
			kind: "file", says: "fragment 0",
		},
		"a damaged row map":         {table: moved, damage: flip("_fri/*/*", 8), kind: "row_map", says: "_fri"},
		"a damaged row map of ours": {table: moved, damage: flip("_remap/maps/*", 8), kind: "row_map", says: "_remap"},
		"a retired fragment that is live": {
			table: moved,
			damage: func(s *scene) {
				source := testkit.Must(s.head().At(s.Context(), 24)).Fragment(5)
				s.forge(func(next *table.Snapshot) {
					next.Manifest.Fragments = slices.Insert(next.Manifest.Fragments, 5, source)
				})
			},
			kind: "history", says: "fragment 5 is live, but the history has retired it",
		},
		"a tagged history without its flag": {
			table: moved,
			damage: forged(func(next *table.Snapshot) {
				next.Manifest.ReaderFeatureFlags &^= table.FlagTaggedHistory
				next.Manifest.WriterFeatureFlags &^= table.FlagTaggedHistory
			}),
			kind: "history", says: "needs flag bit 10",
		},
		"a claim on rows that the index lacks": {
			table: "tiny14", damage: forged(addFragment), kind: "coverage", says: `"id_idx" claims fragments 3`,
		},
		"segments that overlap": {
			table: "tiny14",
			damage: forged(func(next *table.Snapshot) {
				twin := proto.CloneOf(next.Indices[0])
				id := uuid.New()
				twin.Uuid.Uuid = id[:]
				from := next.Path(table.IndicesDir, table.UUIDText(next.Indices[0].Uuid))
				testkit.Check(os.CopyFS(next.Path(table.IndicesDir, id.String()), os.DirFS(from)))
				next.Indices = append(next.Indices, twin)
			}),
			kind: "coverage", says: "overlap in fragments 0-2",
		},
		"a claim on rows that the index lacks, from its first version on": {
			table: "indexed13", deep: true,
			damage: func(s *scene) {
				s.forge(func(next *table.Snapshot) {
					isFlag := func(entry *pb.IndexMetadata) bool { return entry.Name == "flag_idx" }
					next.Indices = []*pb.IndexMetadata{next.Indices[slices.IndexFunc(next.Indices, isFlag)]}
					next.Indices[0].FragmentBitmap = rowset.AppendSorted(nil, []uint32{0, 1, 2, 3, 4, 5})
				})
				for version := range uint64(24) {
					testkit.Check(os.Remove(s.head().ManifestPath(version + 1)))
				}
			},
			kind: "index", says: `index "flag_idx"`,
		},
		"an index that vanished": {
			table: "tiny14", damage: forged(dropIndexes), kind: "vanished_index", says: "version 3 still has it",
		},
		"a blob column that was left out": {
			table: "lost_blobs15", damage: func(*scene) {}, kind: "lost_column", says: "Version 1 still has the values",
		},
		"a blob column that was left out, after a cleanup": {
			table: "lost_blobs15", damage: remove("_versions/*614.manifest"),
			kind: "lost_column", says: "only a backup",
		},

		"an index that went without a record": {
			table: "tiny14", damage: func(s *scene) { s.forgeAs(nil, dropIndexes) }, says: "no record says why",
		},
		"a missing record of ours": {table: moved, damage: remove("_remap/moves/*"), says: "outside addresses"},
		"a damaged older version": {
			table: moved, damage: flip("_versions/*591.manifest", -1), says: "version 24 was not compared",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t, c.table)
			c.damage(s)
			got := s.verify(c.deep)
			if c.kind == "" {
				if len(got.Faults) > 0 || len(got.Notes) != 1 || !strings.Contains(got.Notes[0], c.says) {
					t.Errorf("got %+v, want only a note that says %q", got, c.says)
				}
				return
			}
			faults := got.Faults
			if len(faults) != 1 || faults[0].Kind != c.kind || !strings.Contains(faults[0].Message, c.says) {
				t.Errorf("got %+v, want one fault of kind %s that says %q", got, c.kind, c.says)
			}
		})
	}
}

func TestSoundTablesPass(t *testing.T) {
	for _, name := range []string{"tiny14", "events15", "stable13", moved} {
		if got := newScene(t, name).verify(true); len(got.Faults) > 0 || got.Files == 0 || got.Entries == 0 {
			t.Errorf("%s: got %+v", name, got)
		}
	}
}

func TestAnIndexMayBeDroppedOnPurpose(t *testing.T) {
	s := newScene(t, "tiny14")
	drop := &pb.CreateIndex{RemovedIndices: s.head().Indices}
	s.forgeAs(&pb.Transaction{Operation: &pb.Transaction_CreateIndex{CreateIndex: drop}}, dropIndexes)
	if got := s.verify(false); len(got.Faults)+len(got.Notes) > 0 {
		t.Errorf("got %+v", got)
	}
}
