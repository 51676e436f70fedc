package job

import (
	"bytes"
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func newBlobScene(t *testing.T) *scene {
	s := &scene{T: t, root: filepath.Join(quickFolder(t), "blobs15.lance")}
	testkit.Check(os.CopyFS(s.root, os.DirFS(tablePath("blobs15"))))
	return s
}

func (s *scene) sortBlobs(storage store.Store) ReclusterOptions {
	options := CommitOptions{Runtime: Runtime{storage: storage, Threads: 1}, Table: s.root}
	return ReclusterOptions{CommitOptions: options, By: []string{"key"}, TargetRows: 6}
}

// straySidecars returns those whose data file is not there.
func (s *scene) straySidecars() []string {
	files := s.files()
	return slices.DeleteFunc(slices.Clone(files), func(file string) bool {
		folder := filepath.Dir(file)
		return filepath.Dir(folder) != table.DataDir || slices.Contains(files, folder+".lance")
	})
}

// withoutLinks hides all that a store can do besides the interface, as another file system would.
type withoutLinks struct{ store.Store }

func TestBlobsSurviveAFaultAtEachStep(t *testing.T) {
	want := newBlobScene(t).content()
	stride := 7
	if testing.Short() {
		stride = 23
	}
	for _, kind := range []faultKind{fails, writesShort, lands, crashes} {
		for at := 1; ; at += stride {
			s := newBlobScene(t)
			faults := &faultyStore{kind: kind, at: at}
			_, _ = Recluster(t.Context(), s.sortBlobs(withoutLinks{faults})) // the table tells what came of it
			faults.loseUnsynced()
			if !slices.Equal(s.content(), want) {
				t.Fatalf("%s at step %d changed the blobs", kind, at)
			}
			testkit.Must(Recluster(t.Context(), s.sortBlobs(nil)))
			s.endLeases()
			s.cleanup()
			if s.head().Fragment(0) != nil || !slices.Equal(s.content(), want) || len(s.straySidecars()) > 0 {
				t.Fatalf("%s at step %d: the rerun went wrong, or left %v", kind, at, s.straySidecars())
			}
			if faults.steps < at {
				break
			}
		}
	}
}

func TestAJobWithSidecarsOfFormat6GoesOn(t *testing.T) {
	fixture := testkit.Data("formats", "job_v6")
	if _, err := os.Stat(fixture); err != nil && *writeJobFixtures {
		s := newBlobScene(t)
		before := s.files()
		testkit.Must(PlanJob(t.Context(), s.sortBlobs(nil)))
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: s.options()}))
		s.copyNewFiles(before, fixture)
	}
	s := newBlobScene(t)
	testkit.Check(os.CopyFS(s.root, os.DirFS(fixture)))
	want := s.content()
	report := testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: s.options()}))
	if report.Status != "committed" || !slices.Equal(s.content(), want) {
		t.Errorf("the blobs differ, or %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
}

// payloadGarbler changes one byte of a payload on its way to a file.
type payloadGarbler struct {
	store.Store
	payload string
}

func (g payloadGarbler) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	draft, err := g.Store.Create(ctx, name, mode)
	return payloadDraft{draft, g.payload}, err
}

type payloadDraft struct {
	store.Draft
	payload string
}

func (d payloadDraft) Write(data []byte) (int, error) {
	return d.Draft.Write(bytes.Replace(data, []byte(d.payload), []byte("P"+d.payload[1:]), 1))
}

func TestAPayloadThatIsCopiedWronglyStopsTheJob(t *testing.T) {
	for kind, payload := range map[string]string{"inline": "payload 06", "packed": "payload 05", "own": "payload 09"} {
		s := newBlobScene(t)
		_, err := Recluster(t.Context(), s.sortBlobs(payloadGarbler{store.Local{}, payload}))
		if !errors.Is(err, ErrCorrupt) || !strings.Contains(err.Error(), `blobs of field "image", read back`) {
			t.Errorf("%s: %v", kind, err)
		}
		if s.head().Fragment(0) == nil || len(s.straySidecars()) > 0 {
			t.Errorf("%s: the rows have moved, or %v are left", kind, s.straySidecars())
		}
	}
}

func TestAQuotaCountsCopiedPayloadsAndNoLinks(t *testing.T) {
	const dedicatedBytes = 2 * 2000
	for _, c := range []struct {
		storage     store.Store
		targetBytes int64
		linked      int64
	}{
		{store.Local{}, 0, dedicatedBytes},
		{withoutLinks{store.Local{}}, 0, 0},
		{withoutLinks{store.Local{}}, 1600, 0},
	} {
		s := newBlobScene(t)
		before, want := s.tableBytes(), s.content()
		o := s.sortBlobs(c.storage)
		o.TargetBytes = c.targetBytes
		o.quota = store.NewQuota(0)
		testkit.Must(Recluster(t.Context(), o))
		needed := s.tableBytes() - before - c.linked
		if o.quota.Used() != needed || !slices.Equal(s.content(), want) {
			t.Errorf("%+v: it counted %d bytes of %d, or changed the blobs", c, o.quota.Used(), needed)
		}

		s = newBlobScene(t)
		o.Table = s.root
		o.quota = store.NewQuota(needed - 300)
		if _, err := Recluster(t.Context(), o); !errors.Is(err, store.ErrQuota) || s.tableBytes() != before {
			t.Errorf("%+v: with too small a quota, %v, and %d bytes are left", c, err, s.tableBytes()-before)
		}
	}
}
