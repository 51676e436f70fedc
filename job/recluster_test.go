package job

import (
	"context"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/sweep"
)

// liveRows returns, by address, a hash of all columns of each live row.
func liveRows(t testing.TB, s *table.Snapshot) map[uint64]uint64 {
	rows, columns := map[uint64]uint64{}, testkit.Must(s.Columns())
	for i, column := range columns {
		columns[i] = lancefile.WithBlobs(column, array.BlobDigests)
	}
	for _, fragment := range s.Manifest.Fragments {
		reader := testkit.Must(s.OpenFragment(t.Context(), fragment, columns...))
		deleted := testkit.Must(s.Deletions(t.Context(), fragment))
		scanner := reader.Scanner(0, int64(fragment.PhysicalRows), 1<<20)
		testkit.Check(scanner.Each(t.Context(), func() error {
			for c, column := range scanner.Batch {
				for row, hash := range column.Hashes(nil) {
					if offset := uint32(scanner.First) + uint32(row); !deleted.Contains(offset) {
						rows[sweep.Address(uint32(fragment.Id), offset)] += array.HashAt(hash, uint64(c))
					}
				}
			}
			return nil
		}))
		testkit.Check(reader.Close())
	}
	return rows
}

func (s *scene) content() []uint64 { return slices.Sorted(maps.Values(liveRows(s, s.head()))) }

// verifyDeep fails on unmasked entries. They are only a note, since stock Lance leaves them too.
func (s *scene) verifyDeep() *VerifyReport {
	s.Helper()
	report := testkit.Must(Verify(s.Context(), VerifyOptions{Table: s.root, Deep: true}))
	for _, note := range report.Notes {
		if strings.Contains(note, "has entries of fragments") {
			s.Error(note)
		}
	}
	return report
}

func (s *scene) byKey() ReclusterOptions {
	return ReclusterOptions{CommitOptions: CommitOptions{Table: s.root}, By: []string{"key"}, TargetRows: 4000}
}

// compactAll names the fragments of indexed13, since most have too few deleted rows to be compacted otherwise.
func compactAll(o *ReclusterOptions) {
	o.By = nil
	o.Fragments = []uint32{0, 1, 2, 3, 4, 5}
}

func TestReclusterKeepsRowsAndIndexes(t *testing.T) {
	for name, edit := range map[string]func(*ReclusterOptions){
		"key":        func(*ReclusterOptions) {},
		"curve":      func(o *ReclusterOptions) { o.By, o.Curve = []string{"name", "num", "flag"}, "hilbert" },
		"index":      func(o *ReclusterOptions) { o.By, o.ByIndex = nil, "vec_idx" },
		"spill":      func(o *ReclusterOptions) { o.TargetRows, o.Memory = 500, 16<<20 },
		"kept order": func(o *ReclusterOptions) { o.KeepOrder = true },
		"spill in kept order": func(o *ReclusterOptions) {
			o.KeepOrder = true
			o.TargetRows, o.Memory = 500, 16<<20
		},
		"deferred":   func(o *ReclusterOptions) { o.Defer = true },
		"compaction": compactAll,
		"labels": func(o *ReclusterOptions) {
			o.By, o.TargetRows, o.Labels.Path = nil, 0, testkit.Data("tables", "indexed13.labels.parquet")
		},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			want, o := s.content(), s.byKey()
			edit(&o)
			report := testkit.Must(Recluster(t.Context(), o))
			if deep := s.verifyDeep(); !deep.OK || deep.Entries < 150_000 || !slices.Equal(s.content(), want) {
				t.Errorf("the rows differ, or %+v", deep)
			}
			again := testkit.Must(Recluster(t.Context(), o))
			if report.Status != "committed" || again.Status != "nothing_to_do" {
				t.Errorf("%s, and then %s", report.Status, again.Status)
			}
		})
	}
}

func TestProgressRisesToItsTotal(t *testing.T) {
	for _, targetRows := range []int64{4000, 50} {
		s, last := newScene(t), Amount{}
		var mu sync.Mutex
		o := s.byKey()
		o.TargetRows, o.Fragments, o.Copying = targetRows, []uint32{0, 1, 2}, func(done, total Amount) {
			mu.Lock()
			defer mu.Unlock()
			if done.Rows < last.Rows || done.Bytes < last.Bytes || total.Rows != 12_250 || total.Bytes < 1<<20 {
				t.Errorf("%+v of %+v after %+v", done, total, last)
			}
			last = done
		}
		testkit.Must(Recluster(t.Context(), o))
		if last.Rows < 12_249 {
			t.Errorf("it ends at %+v", last)
		}
	}
}

// flippingStore changes one bit in the middle of the largest write to each file in some folder.
type flippingStore struct {
	store.Local
	folder string
}

func (f flippingStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	draft, err := f.Local.Create(ctx, name, mode)
	if err != nil || filepath.Base(filepath.Dir(name)) != f.folder {
		return draft, err
	}
	return &flippingDraft{Draft: draft}, nil
}

type flippingDraft struct {
	store.Draft
	held              []byte
	largest, toChange int
}

func (d *flippingDraft) Write(data []byte) (int, error) {
	if len(data) > d.largest {
		d.largest, d.toChange = len(data), len(d.held)+len(data)/2
	}
	d.held = append(d.held, data...)
	return len(data), nil
}

func (d *flippingDraft) Commit() error {
	d.held[d.toChange] ^= 1
	testkit.Must(d.Draft.Write(d.held))
	return d.Draft.Commit()
}

func TestOneWrongBitStopsTheCommit(t *testing.T) {
	for _, c := range []struct {
		folder    string
		keepOrder bool
		want      string
	}{
		{"data", false, "differs from the sources"},
		{"data", true, "differs from the sources"},
		{"spill", false, "is damaged"},
		{"spill", true, "differs from the sources"},
	} {
		s := newScene(t)
		o := s.byKey()
		o.KeepOrder = c.keepOrder
		o.Fragments = []uint32{0, 1, 2}
		o.storage, o.TargetRows, o.Memory = flippingStore{folder: c.folder}, 1000, 16<<20
		_, err := Recluster(t.Context(), o)
		testkit.WantError(t, err, ErrCorrupt, c.want)
		if s.head().Version() != 24 {
			t.Errorf("it committed")
		}
	}
}

func TestDeepVerifyFinds(t *testing.T) {
	takeFilesOfVersion24 := func(name string) func(*scene) {
		return func(s *scene) {
			s.forge(func(next *table.Snapshot) {
				entry, old := entryNamed(next, name), entryNamed(openSnapshot(s, s.root, 24), name)
				entry.Uuid, entry.Files = old.Uuid, old.Files
			})
		}
	}
	for name, c := range map[string]struct {
		damage func(*scene)
		want   string
	}{
		"old BTREE files":      {takeFilesOfVersion24("name_idx"), "is there 0 times, expected 1"},
		"old BITMAP files":     {takeFilesOfVersion24("cat_idx"), "is there 0 times, expected 1"},
		"old LABEL_LIST files": {takeFilesOfVersion24("tags_idx"), "is there 0 times"},
		"old INVERTED files":   {takeFilesOfVersion24("text_idx"), "is there 0 times"},
		"old vector files":     {takeFilesOfVersion24("vec_idx"), "is there 0 times"},
		"a claim on rows that were never indexed": {func(s *scene) {
			s.forge(func(next *table.Snapshot) {
				entryNamed(next, "flag_idx").FragmentBitmap = rowset.AppendSorted(nil, next.Live.ToArray())
			})
		}, "is there 0 times"},
		"a fragment that is shorter than its entries": {func(s *scene) {
			s.forge(func(next *table.Snapshot) {
				fragments := next.Manifest.Fragments
				last := fragments[len(fragments)-1]
				fragments[0].Files, fragments[0].PhysicalRows = last.Files, last.PhysicalRows
				next.Indices = []*pb.IndexMetadata{entryNamed(next, "num_idx")}
			})
		}, "neither a row nor known to be dead"},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			s := newScene(t)
			o := s.byKey()
			o.Withdraw = []string{"flag_idx"} // so that it goes on lacking some rows
			testkit.Must(Recluster(t.Context(), o))
			c.damage(s)
			expected := func(f Fault) bool { return f.Kind == "index" && strings.Contains(f.Message, c.want) }
			if faults := s.verifyDeep().Faults; !slices.ContainsFunc(faults, expected) {
				t.Errorf("got %+v", faults)
			}
		})
	}
}

func TestDamagedJobFilesAreNamed(t *testing.T) {
	for file, contents := range map[string][]string{
		"plan.json":           {"", "{}", `{"format": 1, "groups": [{}]}`},
		"done/label-0.json":   {"[", "{}", `{"files": [{"path": "../x"}]}`},
		"done/write-0-0.json": {"null", `{"fragments": [{"label": 9}]}`, `{"files": [{"path": "data/new.lance"}]}`},
	} {
		for _, content := range contents {
			s := newScene(t)
			o, before := s.byKey(), len(testkit.Must(os.ReadDir(filepath.Join(s.root, "data"))))
			o.Fragments, o.Defer = []uint32{5}, true
			job := JobOptions{CommitOptions: o.CommitOptions, Job: testkit.Must(PlanJob(t.Context(), o)).Jobs[0].ID}
			testkit.Must(WorkJob(t.Context(), job))
			testkit.Check(os.WriteFile(s.only("_remap/jobs/*/"+file), []byte(content), 0o644))
			_, err := CommitJob(t.Context(), job)
			testkit.WantError(t, err, ErrCorrupt, job.Job)
			testkit.Must(AbortJob(t.Context(), job))
			if len(testkit.Must(os.ReadDir(filepath.Join(s.root, "data")))) != before {
				t.Errorf("%s as %s: the abort leaves other data files than there were", file, content)
			}
		}
	}
}

// overlay adds the files that an earlier release wrote to the test table.
func overlay(t *testing.T, name string) *scene {
	s := newScene(t)
	testkit.Check(os.CopyFS(s.root, os.DirFS(testkit.Data("formats", name))))
	return s
}

func TestJobOfFormat1GoesOn(t *testing.T) {
	s := overlay(t, "job_v1")
	want, job := s.content(), JobOptions{CommitOptions: CommitOptions{Table: s.root}}
	if report := testkit.Must(WorkJob(t.Context(), job)); report.Skipped != 3 {
		t.Errorf("got %+v", report)
	}
	report := testkit.Must(CommitJob(t.Context(), job))
	if report.Status != "committed" || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
}

func TestMoveRecordOfFormat1Translates(t *testing.T) {
	s := overlay(t, "move_v1")
	testkit.Must(Indexes(t.Context(), IndexesOptions{CommitOptions: CommitOptions{Table: s.root}}))
	out := filepath.Join(t.TempDir(), "new.u64")
	old := testkit.Data("tables", "indexed13.rows.parquet")
	testkit.Must(Translate(t.Context(), TranslateOptions{
		Input:             Input{Path: old},
		TranslatorOptions: TranslatorOptions{Table: s.root, FromVersion: 24},
		Output:            Output{Path: out},
	}))
	before := liveRows(t, openSnapshot(t, s.root, 24))
	after := liveRows(t, s.head())
	moved := testkit.Column(t, out, "")
	for i, address := range testkit.Column(t, old, "_rowaddr") {
		if before[address] != after[moved[i]] || address>>32 == 5 && address == moved[i] {
			t.Fatalf("%#x is not the row at %#x", moved[i], address)
		}
	}
}
