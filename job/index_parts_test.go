package job

import (
	"context"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// partedJob is a recluster of indexed13 whose large segments are cut, with only its index stage left.
type partedJob struct {
	*scene
	// tasks are those of that stage.
	tasks []string
}

// newPartedJob leaves fragments 0 to 2 and 5 where they are, with their deleted rows.
func newPartedJob(t *testing.T) *partedJob {
	j := &partedJob{scene: &scene{T: t, root: filepath.Join(quickFolder(t), "indexed13.lance")}}
	testkit.Check(os.CopyFS(j.root, os.DirFS(tablePath("indexed13"))))
	o := j.byKey()
	o.Fragments = []uint32{3, 4}
	o.TaskBytes = 30 << 10
	// So the parts of BTREEs write final files, and those of other types scratch files.
	o.BTreeRanges = true
	for _, task := range testkit.Must(PlanJob(t.Context(), o)).Jobs[0].Tasks {
		if strings.HasPrefix(task.Name, "index-") {
			j.tasks = append(j.tasks, task.Name)
		}
	}
	for _, stage := range []string{"label", "scatter", "write"} {
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: j.options(), Stage: stage}))
	}
	return j
}

// fork returns a copy of the table and the job.
func (j *partedJob) fork(t *testing.T) *partedJob {
	fork := &partedJob{&scene{T: t, root: filepath.Join(quickFolder(t), "indexed13.lance")}, j.tasks}
	testkit.Check(os.CopyFS(fork.root, os.DirFS(j.root)))
	return fork
}

func (j *partedJob) through(storage store.Store, tasks ...string) JobOptions {
	return JobOptions{CommitOptions: CommitOptions{Runtime: Runtime{storage: storage}, Table: j.root}, Tasks: tasks}
}

func (j *partedJob) work(tasks ...string) {
	testkit.Must(WorkJob(j.Context(), j.through(store.Local{}, tasks...)))
}

func (j *partedJob) glob(pattern string) []string {
	return testkit.Must(filepath.Glob(filepath.Join(j.root, pattern)))
}

// commit returns the addresses in each index, in the order of its files.
func (j *partedJob) commit() map[string][]uint64 {
	j.Helper()
	testkit.Must(CommitJob(j.Context(), j.through(store.Local{})))
	return j.entries()
}

// entries is commit for a job that has been committed.
func (j *partedJob) entries() map[string][]uint64 {
	j.Helper()
	testkit.Check(j.verifyDeep().Err())
	j.wantNoLitter()
	head := j.head()
	content := map[string][]uint64{}
	for _, entry := range head.Indices {
		files := testkit.Must(head.OpenSegment(j.Context(), entry, nil))
		testkit.Check(index.Scan(j.Context(), files, func(addresses []uint64) error {
			content[entry.Name] = append(content[entry.Name], addresses...)
			return nil
		}))
	}
	return content
}

// wantNoLitter passes over what the test table came with.
func (j *partedJob) wantNoLitter() {
	j.Helper()
	for _, file := range j.litter() {
		if _, err := os.Stat(filepath.Join(tablePath("indexed13"), file)); err != nil {
			j.Errorf("%s is left", file)
		}
	}
	if left := j.glob("_remap/jobs/*"); len(left) > 0 {
		j.Errorf("%v is left", left)
	}
}

// jobSegments returns the folders that the job has begun.
func (j *partedJob) jobSegments() []string {
	return slices.DeleteFunc(j.glob("_indices/*"), func(folder string) bool {
		_, ours := naming.Read(filepath.Base(folder))
		return !ours
	})
}

// unjoinedSegments returns the folders in which parts have put final files.
func (j *partedJob) unjoinedSegments() []string {
	folders := slices.DeleteFunc(j.jobSegments(), func(folder string) bool {
		return slices.ContainsFunc(testkit.Must(os.ReadDir(folder)), func(file os.DirEntry) bool {
			return !strings.HasPrefix(file.Name(), "part_")
		})
	})
	if len(folders) == 0 {
		j.Fatal("no part has written a final file")
	}
	return folders
}

func (j *partedJob) forget(pattern string) {
	found := j.glob(pattern)
	if len(found) == 0 {
		j.Fatalf("nothing matches %s", pattern)
	}
	for _, path := range found {
		testkit.Check(os.RemoveAll(path))
	}
}

// hookedStore calls a function before it creates a file, and lists the files that it opens.
type hookedStore struct {
	store.Local
	beforeCreate func(name string) error

	mu     sync.Mutex
	opened []string
}

func (h *hookedStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	if h.beforeCreate != nil {
		if err := h.beforeCreate(name); err != nil {
			return nil, err
		}
	}
	return h.Local.Create(ctx, name, mode)
}

func (h *hookedStore) Open(ctx context.Context, name string) (store.OpenFile, error) {
	h.mu.Lock()
	h.opened = append(h.opened, name)
	h.mu.Unlock()
	return h.Local.Open(ctx, name)
}

func isPartResult(name string) bool { return strings.Contains(name, "/done/part-") }

// interruptedBy has something happen once, when the first part has written its files but not yet its result.
func interruptedBy(event func()) *hookedStore {
	var once sync.Once
	return &hookedStore{beforeCreate: func(name string) error {
		if isPartResult(name) {
			once.Do(event)
		}
		return nil
	}}
}

var sharingsOut = map[string]func(j *partedJob){
	"one process": func(j *partedJob) { j.work() },
	"a process for each task, backwards": func(j *partedJob) {
		for _, task := range slices.Backward(j.tasks) {
			j.work(task)
		}
	},
	"the commit does every other task": func(j *partedJob) {
		for pair := range slices.Chunk(j.tasks, 2) {
			j.work(pair[0])
		}
	},
	"every task twice at once": func(j *partedJob) {
		testkit.Must(WorkJob(j.Context(), j.through(interruptedBy(func() { j.work() }))))
	},
	"killed before their results": func(j *partedJob) {
		j.work()
		j.forget("_remap/jobs/*/done/part-*")
		j.forget("_remap/jobs/*/done/index-*")
		j.work()
		for _, folder := range j.unjoinedSegments() {
			testkit.Check(os.WriteFile(filepath.Join(folder, naming.TemporaryPrefix+"draft.part"), nil, 0o644))
		}
	},
	"stock cleanup takes their files": func(j *partedJob) {
		j.work()
		for _, folder := range j.jobSegments() {
			testkit.Check(os.RemoveAll(folder))
		}
	},
	"scratch files are lost": func(j *partedJob) {
		j.work()
		for pair := range slices.Chunk(j.glob("_remap/jobs/*/index/*"), 2) {
			testkit.Check(os.RemoveAll(pair[0]))
		}
	},
	"a commit fails after the joins": func(j *partedJob) {
		j.work()
		failing := &hookedStore{beforeCreate: func(name string) error {
			if strings.Contains(name, table.TransactionsDir) {
				return errInjected
			}
			return nil
		}}
		if _, err := CommitJob(j.Context(), j.through(failing)); !errors.Is(err, errInjected) {
			j.Fatalf("got %v", err)
		}
		j.forget("_remap/jobs/*/index")
	},
}

func TestAnySharingOutGivesTheSameIndexes(t *testing.T) {
	planned := newPartedJob(t)
	whole := planned.fork(t)
	want := whole.commit()
	for name, shareOut := range sharingsOut {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			shareOut(j)
			for name, got := range j.commit() {
				if !slices.Equal(got, want[name]) {
					t.Errorf("%s has %d entries, which are not the %d of the whole", name, len(got), len(want[name]))
				}
			}
			if got, want := j.head().Version(), whole.head().Version(); got != want {
				t.Errorf("it ends in version %d, want %d: ids are reserved once", got, want)
			}
		})
	}
}

func TestWorkerThatOutlivesItsJobLeavesNothingAndTakesNothing(t *testing.T) {
	planned := newPartedJob(t)
	ends := map[string]func(*partedJob){
		"abort": func(j *partedJob) { testkit.Must(AbortJob(j.Context(), j.through(store.Local{}))) },
		"commit": func(j *partedJob) {
			j.work()
			j.commit()
		},
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			var once sync.Once
			late := &hookedStore{beforeCreate: func(name string) error {
				if strings.Contains(name, "_page_data.lance") {
					once.Do(func() { end(j) })
				}
				return nil
			}}
			o := j.through(late)
			o.Threads = 1
			// It may also succeed, since what it was asked for is done.
			if _, err := WorkJob(t.Context(), o); err != nil && !errors.Is(err, ErrConflict) {
				t.Errorf("got %v", err)
			}
			testkit.Check(j.verifyDeep().Err())
			j.wantNoLitter()
		})
	}
}

func TestCommitOfRangesReadsNoEntries(t *testing.T) {
	j := newPartedJob(t)
	j.work()
	// Rows that are deleted now are still in the parts.
	j.deleteFromSource(5, 2999)
	watched := &hookedStore{}
	o := j.through(watched)
	var warnings []string
	o.Warn = func(message string) { warnings = append(warnings, message) }
	testkit.Must(CommitJob(t.Context(), o))
	if ranges := j.glob("_indices/*/part_*_page_data.lance"); len(ranges) < 4 {
		t.Fatalf("there are only the ranges %v", ranges)
	}
	for _, name := range watched.opened {
		if strings.HasSuffix(name, "_page_data.lance") {
			t.Errorf("it opened %s", name)
		}
	}
	if len(warnings) != 2 || !strings.Contains(warnings[0], "--btree-ranges") {
		t.Errorf("the warnings about two BTREEs are %q", warnings)
	}
	testkit.Check(j.verifyDeep().Err())
}

// giveUp takes a fragment out of all bitmaps and keeps their uuids, as an update in place does.
func (j *partedJob) giveUp(fragment uint32) {
	j.forge(func(next *table.Snapshot) {
		for _, entry := range next.Indices {
			covered := roaring.New()
			testkit.Check(covered.UnmarshalBinary(entry.FragmentBitmap))
			covered.Remove(fragment)
			entry.FragmentBitmap = testkit.Must(covered.ToBytes())
		}
	})
}

func TestPartsOfDifferentVersionsAreNeverJoined(t *testing.T) {
	planned := newPartedJob(t)
	whole := planned.fork(t)
	whole.giveUp(1)
	want := whole.commit()
	for name, doneBefore := range map[string]int{"between parts": 1, "after all parts": 2} {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			for pair := range slices.Chunk(j.tasks, 2) {
				j.work(pair[:min(doneBefore, len(pair))]...)
			}
			j.giveUp(1)
			j.work()
			for name, got := range j.commit() {
				if !slices.Equal(got, want[name]) {
					t.Errorf("%s has %d entries, which are not the %d of the whole", name, len(got), len(want[name]))
				}
			}
		})
	}
}
