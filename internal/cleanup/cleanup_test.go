package cleanup_test

import (
	"io/fs"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/cleanup"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

const grace = time.Hour

// fate is what a cleanup does with a file, and why.
type fate string

const (
	goes    fate = "goes"
	running fate = "stays for a running job"
	recent  fate = "stays for the grace period"
	stays   fate = "stays, and is not listed"
)

var options = commit.Options{Warn: func(string) {}}

// scene is a copy of tiny14, and a job that has left files in it.
type scene struct {
	*testing.T
	root string
	job  uuid.UUID
	mark naming.Mark
}

func newScene(t *testing.T) *scene {
	job := uuid.New()
	return &scene{T: t, root: testkit.CopyTable(t, "tiny14"), job: job, mark: naming.MarkOf(job)}
}

func (s *scene) head() *table.Snapshot {
	return testkit.Must(table.Open(s.Context(), store.Local{}, s.root, 0))
}

// write makes a file that is older than the grace period, as are its folders.
func (s *scene) write(path string) string {
	testkit.Check(store.WriteAll(s.Context(), store.Local{}, filepath.Join(s.root, path), store.Replace, []byte("x")))
	return s.age(path)
}

func (s *scene) age(path string) string {
	for part := path; part != "."; part = filepath.Dir(part) {
		testkit.Check(os.Chtimes(filepath.Join(s.root, part), time.Time{}, time.Now().Add(-2*grace)))
	}
	return path
}

func (s *scene) touch(path string) string {
	testkit.Check(os.Chtimes(filepath.Join(s.root, path), time.Time{}, time.Now()))
	return path
}

func (s *scene) dataFile() string { return s.write("data/" + s.mark.DataFile("00000000", 0)) }
func (s *scene) jobPlan() string  { return s.write("_remap/jobs/" + s.job.String() + "/plan.json") }

func (s *scene) lease(kind pin.Kind, mark naming.Mark, ttl time.Duration) string {
	lease := pin.Lease{Kind: kind, ID: mark.NewID()}
	head := s.head()
	testkit.Check(lease.Write(s.Context(), head.Table, ttl))
	return s.age(head.Relative(lease.Path(head.Table)))
}

// pin returns the path of the pin's tag.
func (s *scene) pin(ttl time.Duration) string {
	head := s.head()
	added, _, err := options.AddPin(s.Context(), head, head, s.mark.NewID(), ttl, "")
	testkit.Check(err)
	return s.age(head.Relative(pin.TagOf(head, added.ID.String())))
}

// manifestNaming writes a version that has the data file in place of that of fragment 0.
func (s *scene) manifestNaming(dataFile, location string) string {
	next := s.head()
	next.Manifest.Version++
	next.Fragment(0).Files[0].Path = filepath.Base(dataFile)
	encoded := testkit.Must(table.EncodeManifest(next.Manifest, next.Indices, nil))
	testkit.Check(store.WriteAll(s.Context(), store.Local{}, location, store.Exclusive, encoded))
	return dataFile
}

func (s *scene) files() map[string]bool {
	files := map[string]bool{}
	testkit.Check(fs.WalkDir(os.DirFS(s.root), ".", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && !entry.IsDir() {
			files[path] = true
		}
		return err
	}))
	return files
}

func fateOf(result *cleanup.Result, path string) fate {
	holds := func(item *cleanup.Item) bool { return strings.HasPrefix(path+"/", item.Path+"/") }
	switch {
	case slices.ContainsFunc(result.Items, holds):
		return goes
	case slices.ContainsFunc(result.Running, holds):
		return running
	case slices.ContainsFunc(result.Recent, holds):
		return recent
	}
	return stays
}

type fates = map[string]fate

// Each case returns the fates of the files that it is about. No other file may go.
var cases = map[string]func(*scene) fates{
	"each kind of file that a failed job leaves": func(s *scene) fates {
		id := s.mark.NewID().String()
		want := fates{s.dataFile(): goes, s.jobPlan(): goes}
		for _, path := range []string{
			"_indices/ID/page_data.lance", "_fri/ID/stable_partition.lance", "_transactions/3-ID.txn",
			"_deletions/4-7-16406829232200869596.bin", "_versions/.tmp-remap-1", "_refs/tags/remap-pin-ID.json",
			"_remap/maps/ID.lance", "_remap/moves/ID.binpb", "_remap/waiting/ID/values.u64",
		} {
			want[s.write(strings.ReplaceAll(path, "ID", id))] = goes
		}
		return want
	},
	"files of others that no version names": func(s *scene) fates {
		id := uuid.NewString()
		want := fates{s.write("data/" + s.mark.DataFile("00000000", 0) + ".bak"): stays}
		for _, path := range []string{
			"data/ID.lance", "_indices/ID/page_data.lance", "_transactions/3-ID.txn", "_deletions/4-7-1.bin",
			"_versions/.tmp-1", "_refs/tags/release.json", "_remap/notes.txt", "_remap/maps/mine.lance",
		} {
			want[s.write(strings.ReplaceAll(path, "ID", id))] = stays
		}
		return want
	},
	"a temporary file in a segment that is in use": func(s *scene) fates {
		return fates{s.write("_indices/" + table.UUIDText(s.head().Indices[0].Uuid) + "/.tmp-remap-1"): goes}
	},
	"a recent file beside an old one": func(s *scene) fates {
		return fates{s.touch(s.dataFile()): recent, s.dataFile(): goes}
	},
	"a job that can be resumed stays whole": func(s *scene) fates {
		return fates{s.touch(s.dataFile()): recent, s.dataFile(): recent, s.jobPlan(): recent}
	},
	"a job with a lease": func(s *scene) fates {
		other := s.write("data/" + naming.NewMark().DataFile("00000000", 0))
		lease := s.lease(pin.ForJob, s.mark, grace)
		return fates{lease: stays, s.dataFile(): running, s.jobPlan(): running, other: goes}
	},
	"a job whose lease has expired": func(s *scene) fates {
		return fates{s.lease(pin.ForJob, s.mark, -grace): goes, s.dataFile(): goes}
	},
	"a job with a pin": func(s *scene) fates {
		return fates{s.pin(grace): stays, s.dataFile(): running}
	},
	"a job whose pin has expired": func(s *scene) fates {
		s.pin(-grace)
		// The commit that removes the pin takes the tag along.
		testkit.Check(os.RemoveAll(filepath.Join(s.root, pin.TagsDir)))
		return fates{s.dataFile(): goes}
	},
	"a commit keeps the files that have no mark": func(s *scene) fates {
		s.lease(pin.ForCommit, naming.NewMark(), grace)
		return fates{s.write("_deletions/4-7-16406829232200869596.bin"): running, s.dataFile(): goes}
	},
	"a file of the newest version": func(s *scene) fates {
		return fates{s.manifestNaming(s.dataFile(), s.head().ManifestPath(4)): stays, s.jobPlan(): goes}
	},
	"a file of an older version alone": func(s *scene) fates {
		older := s.manifestNaming(s.dataFile(), s.head().ManifestPath(4))
		return fates{older: stays, s.manifestNaming(s.dataFile(), s.head().ManifestPath(5)): stays, s.dataFile(): goes}
	},
	"a file of a detached version": func(s *scene) fates {
		return fates{s.manifestNaming(s.dataFile(), s.root+"/_versions/d9223372036854775812.manifest"): stays}
	},
	"a file of a branch": func(s *scene) fates {
		s.write("_refs/branches/dev.json")
		return fates{s.manifestNaming(s.dataFile(), s.root+"/tree/dev/_versions/4.manifest"): stays}
	},
	"a file of a branch that has no name yet": func(s *scene) fates {
		return fates{s.manifestNaming(s.dataFile(), s.root+"/tree/dev/_versions/4.manifest"): stays}
	},
}

func TestWhatGoesAndWhatStays(t *testing.T) {
	for name, arrange := range cases {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			want := arrange(s)
			before := s.files()
			for _, dryRun := range []bool{true, false} {
				o := options
				o.DryRun = dryRun
				result := testkit.Must(cleanup.Run(t.Context(), s.head(), o, grace))
				for path, wanted := range want {
					if got := fateOf(result, path); got != wanted {
						t.Errorf("dry run %v: %s %s, but should be one that %s", dryRun, path, got, wanted)
					}
				}
				after := s.files()
				for path := range before {
					if gone := !after[path]; gone != (want[path] == goes && !dryRun) {
						t.Errorf("dry run %v: %s is gone: %v", dryRun, path, gone)
					}
				}
			}
		})
	}
}

func TestNothingGoesWithoutProof(t *testing.T) {
	for name, c := range map[string]struct {
		path  string
		class error
	}{
		"a damaged manifest":         {"_versions/18446744073709551613.manifest", errs.ErrCorrupt},
		"a damaged branch":           {"tree/dev/_versions/4.manifest", errs.ErrCorrupt},
		"a branch without manifests": {"_refs/branches/dev.json", fs.ErrNotExist},
		"a damaged lease":            {"_remap/leases/job." + uuid.NewString() + ".json", errs.ErrCorrupt},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			head := s.head()
			s.dataFile()
			s.write(c.path)
			before := s.files()
			_, err := cleanup.Run(t.Context(), head, options, grace)
			testkit.WantError(t, err, c.class, "nothing was deleted")
			if after := s.files(); !maps.Equal(after, before) {
				t.Errorf("the table had %v, and now has %v", before, after)
			}
		})
	}
}

func TestVersionIsTakenOnlyFromACommitThatMayBeUnderWay(t *testing.T) {
	for name, c := range map[string]struct {
		kind pin.Kind
		ttl  time.Duration
		want uint64
	}{
		"a job":                     {pin.ForJob, grace, 3},
		"a commit":                  {pin.ForCommit, grace, 4},
		"a commit that stood still": {pin.ForCommit, -grace, 4},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			s.dataFile()
			s.lease(c.kind, naming.NewMark(), c.ttl)
			testkit.Must(cleanup.Run(t.Context(), s.head(), options, grace))
			if got := s.head().Version(); got != c.want {
				t.Errorf("the table is at version %d, want %d", got, c.want)
			}
		})
	}
}

func TestRecordsAndMapsOfAFinishedRewriteStay(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "lost_blobs15")}
	result := testkit.Must(cleanup.Run(t.Context(), s.head(), options, 0))
	if listed := slices.Concat(result.Items, result.Running, result.Recent); len(listed) > 0 {
		t.Errorf("%s is listed", listed[0].Path)
	}
}
