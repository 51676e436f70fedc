package job

import (
	"context"
	"crypto/sha256"
	"errors"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// newJoinJob is a sort of indexed13 whose segments and permutation are in parts, with only its join stage left.
func newJoinJob(t *testing.T) *partedJob { return planJoinJob(t, false) }

// planJoinJob has a row map in place of the permutation, if it keeps the order.
func planJoinJob(t *testing.T, keepOrder bool) *partedJob {
	j := &partedJob{scene: &scene{T: t, root: filepath.Join(quickFolder(t), "indexed13.lance")}}
	testkit.Check(os.CopyFS(j.root, os.DirFS(tablePath("indexed13"))))
	// The entries of these rows are dropped, so the parts of a BTREE do not end with its pages.
	j.deleteFromSource(5, 77, 2999)
	o := inParts(j.byKey())
	o.Fragments = []uint32{0, 1, 2}
	o.TaskBytes = 48 << 10
	o.KeepOrder = keepOrder
	for _, task := range testkit.Must(PlanJob(t.Context(), o)).Jobs[0].Tasks {
		if task.Stage == "join" {
			j.tasks = append(j.tasks, task.Name)
		}
	}
	if !slices.Contains(j.tasks, "join-map-0-1") || !slices.Contains(j.tasks, "join-index-0-1") {
		t.Fatalf("the tasks of the join stage are %v", j.tasks)
	}
	for _, stage := range []string{"label", "scatter", "write", "index"} {
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: j.options(), Stage: stage}))
	}
	return j
}

// joinedFiles returns a hash of each file of the job's segments, and of its row map or permutation.
func (j *partedJob) joinedFiles() map[string][sha256.Size]byte {
	hashes := map[string][sha256.Size]byte{}
	for _, folder := range j.jobSegments() {
		for _, file := range testkit.Must(filepath.Glob(filepath.Join(folder, "*"))) {
			hashes[strings.TrimPrefix(file, j.root)] = sha256.Sum256(testkit.Must(os.ReadFile(file)))
		}
	}
	for _, file := range j.glob(filepath.Join(table.OwnDir, table.OwnMapsDir, "*")) {
		hashes["map"] = sha256.Sum256(testkit.Must(os.ReadFile(file)))
	}
	return hashes
}

// inPlaceStore calls a function before each write in place.
type inPlaceStore struct {
	store.Local
	beforeWrite func()
}

func (s inPlaceStore) OpenInPlace(ctx context.Context, name string, shared bool) (store.InPlaceFile, error) {
	file, err := s.Local.OpenInPlace(ctx, name, shared)
	return hookedFile{file, s.beforeWrite}, err
}

type hookedFile struct {
	store.InPlaceFile
	beforeWrite func()
}

func (f hookedFile) WriteAt(data []byte, offset int64) (int, error) {
	f.beforeWrite()
	return f.InPlaceFile.WriteAt(data, offset)
}

// rot changes a byte in the middle of a file, and leaves its time as it was.
func rot(path string) {
	modified := testkit.Must(os.Stat(path)).ModTime()
	content := testkit.Must(os.ReadFile(path))
	content[len(content)/2]++
	testkit.Check(os.WriteFile(path, content, 0o600))
	testkit.Check(os.Chtimes(path, modified, modified))
}

func fillWithZeros(path string) {
	testkit.Check(os.WriteFile(path, make([]byte, testkit.Must(os.Stat(path)).Size()), 0o600))
}

var sharingsOfJoins = map[string]func(j *partedJob){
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
	"some name the table by a URL": func(j *partedJob) {
		for pair := range slices.Chunk(j.tasks, 2) {
			o := j.through(store.Local{}, pair[0])
			o.Table = "file://" + j.root
			o.Warn = func(message string) { j.Error(message) }
			testkit.Must(WorkJob(j.Context(), o))
		}
	},
	"every task twice at once": func(j *partedJob) {
		testkit.Must(WorkJob(j.Context(), j.through(inPlaceStore{beforeWrite: sync.OnceFunc(func() { j.work() })})))
	},
	"killed before their results": func(j *partedJob) {
		j.work()
		j.forget("_remap/jobs/*/done/filled-*")
		j.forget("_remap/jobs/*/done/join-*")
		j.work()
	},
	"the outlines are lost half way": func(j *partedJob) {
		for pair := range slices.Chunk(j.tasks, 2) {
			j.work(pair[0])
		}
		j.forget("_remap/jobs/*/join")
		j.work()
	},
}

// joinCase is a kind of map that the join stage lays out.
type joinCase struct {
	keepOrder bool
	// rotting has patterns of files in the job's folder, each with what follows a rotten one's name in the warning.
	rotting map[string]string
	// swept has the tasks whose every step is made to fail.
	swept []string
}

const notAsWritten = " is not as it was written"

var joinCases = map[string]joinCase{
	"permutation": {
		rotting: map[string]string{
			"index/*/page_data.lance": notAsWritten, "index/*/page_lookup.lance": notAsWritten,
			"map/*.part": notAsWritten,
		},
		swept: []string{"join-map-0-0", "join-index-0-0"},
	},
	"row map": {
		keepOrder: true,
		rotting:   map[string]string{"map/*.part": "", "map/*.counts": ""},
		swept:     []string{"join-map-0-0"},
	},
}

func eachJoinCase(t *testing.T, test func(t *testing.T, c joinCase, planned *partedJob)) {
	for name, c := range joinCases {
		t.Run(name, func(t *testing.T) { test(t, c, planJoinJob(t, c.keepOrder)) })
	}
}

// filesOfCommitAlone returns the joinedFiles of a copy of the job whose commit does all that is left.
func (j *partedJob) filesOfCommitAlone() map[string][sha256.Size]byte {
	alone := j.fork(j.T)
	alone.commit()
	return alone.joinedFiles()
}

func TestAnySharingOfJoinsGivesTheSameFiles(t *testing.T) {
	eachJoinCase(t, func(t *testing.T, _ joinCase, planned *partedJob) {
		want := planned.filesOfCommitAlone()
		for name, shareOut := range sharingsOfJoins {
			t.Run(name, func(t *testing.T) {
				j := planned.fork(t)
				shareOut(j)
				j.commit()
				if !maps.Equal(j.joinedFiles(), want) {
					t.Error("the files are not those of a commit that does all")
				}
			})
		}
	})
}

func TestCommitAfterTheJoinStageCopiesAndReadsNoEntries(t *testing.T) {
	eachJoinCase(t, func(t *testing.T, c joinCase, j *partedJob) {
		j.work()
		var outlines []os.FileInfo
		for _, path := range j.glob("_remap/jobs/*/join/*") {
			outlines = append(outlines, testkit.Must(os.Stat(path)))
		}
		if len(j.glob("_remap/jobs/*/done/hint-*")) == 0 {
			t.Error("no task has left the ends of a BTREE's pages")
		}
		if !c.keepOrder {
			// With zeros in the parts of the permutation, only the outline has it.
			for _, part := range j.glob("_remap/jobs/*/map/*") {
				fillWithZeros(part)
			}
		}
		noCopies := inPlaceStore{beforeWrite: func() { t.Error("the commit copies") }}
		testkit.Must(CommitJob(t.Context(), j.through(noCopies)))
		j.entries()
		joined := j.glob(filepath.Join(table.OwnDir, table.OwnMapsDir, "*"))
		for _, folder := range j.jobSegments() {
			joined = append(joined, testkit.Must(filepath.Glob(filepath.Join(folder, "page_data.lance")))...)
		}
		if len(joined) != 3 {
			t.Fatalf("the map and two BTREEs are %v", joined)
		}
		for _, path := range joined {
			info := testkit.Must(os.Stat(path))
			if !slices.ContainsFunc(outlines, func(outline os.FileInfo) bool { return os.SameFile(outline, info) }) {
				t.Errorf("%s is not the file that the tasks filled in", path)
			}
		}
	})
}

func TestJoinTasksFindWhatHasRotted(t *testing.T) {
	eachJoinCase(t, func(t *testing.T, c joinCase, planned *partedJob) {
		want := planned.fork(t).commit()
		for pattern, phrase := range c.rotting {
			t.Run(pattern, func(t *testing.T) {
				j := planned.fork(t)
				rotten := j.glob("_remap/jobs/*/" + pattern)[0]
				rot(rotten)
				o := j.through(store.Local{}, "join")
				var warnings []string
				o.Threads = 1
				o.Warn = func(message string) { warnings = append(warnings, message) }
				testkit.Must(WorkJob(t.Context(), o))
				if !strings.Contains(strings.Join(warnings, ""), rotten+phrase) {
					t.Errorf("the warnings are %q", warnings)
				}
				if !maps.EqualFunc(j.commit(), want, slices.Equal) {
					t.Error("the indexes differ")
				}
			})
		}
	})
}

func TestCommitWithoutJoinTasksFindsARottenPartOfThePermutation(t *testing.T) {
	planned := newJoinJob(t)
	want := planned.fork(t).commit()
	j := planned.fork(t)
	rotten := j.glob("_remap/jobs/*/map/*.part")[0]
	rot(rotten)
	_, err := CommitJob(t.Context(), j.through(store.Local{}))
	testkit.WantError(t, err, ErrCorrupt, rotten+notAsWritten)
	if !maps.EqualFunc(j.commit(), want, slices.Equal) {
		t.Error("the indexes differ")
	}
}

func TestCommitFindsWhatWasWrittenToAnOutlineAfterItsTasks(t *testing.T) {
	planned := newJoinJob(t)
	want := planned.filesOfCommitAlone()
	for _, name := range []string{"first byte", "last byte"} {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			j.work()
			for _, path := range j.glob("_remap/jobs/*/join/*") {
				content := testkit.Must(os.ReadFile(path))
				content[map[string]int{"last byte": len(content) - 1}[name]]++
				testkit.Check(os.WriteFile(path, content, 0o600))
				testkit.Check(os.Chtimes(path, time.Time{}, time.Now().Add(time.Second)))
			}
			var warned atomic.Bool
			o := j.through(store.Local{})
			o.Warn = func(message string) {
				if strings.Contains(message, "does not read back as it was written") {
					warned.Store(true)
				}
			}
			testkit.Must(CommitJob(t.Context(), o))
			if !warned.Load() || !maps.Equal(j.joinedFiles(), want) {
				t.Error("there was no warning, or the files are not those of a commit that does all")
			}
		})
	}
}

func TestJoinTaskThatOutlivesItsJobChangesNoFile(t *testing.T) {
	planned := newJoinJob(t)
	// Now there are outlines, and the next tasks write to them.
	planned.work()
	planned.forget("_remap/jobs/*/done/filled-*")
	planned.forget("_remap/jobs/*/done/join-*")
	ends := map[string]func(*partedJob){
		"abort":  func(j *partedJob) { testkit.Must(AbortJob(j.Context(), j.through(store.Local{}))) },
		"commit": func(j *partedJob) { j.commit() },
	}
	for name, end := range ends {
		t.Run(name, func(t *testing.T) {
			j := planned.fork(t)
			var want map[string][sha256.Size]byte
			o := j.through(inPlaceStore{beforeWrite: sync.OnceFunc(func() {
				end(j)
				want = j.joinedFiles()
			})})
			o.Threads = 1
			_, err := WorkJob(t.Context(), o)
			// A task of an index that finds its job committed has nothing left to do.
			if harmless := err == nil && name == "commit"; !harmless && !errors.Is(err, ErrConflict) {
				t.Errorf("got %v", err)
			}
			if want == nil || !maps.Equal(j.joinedFiles(), want) {
				t.Error("the task has changed the table's files")
			}
			testkit.Check(j.verifyDeep().Err())
			j.wantNoLitter()
		})
	}
}

// The table of TestEveryStorageStepCanFail is too small for parts that have whole blocks, and its index for any.
func TestEveryStepOfAJoinCanFail(t *testing.T) { eachJoinCase(t, sweepJoinTasks) }

func sweepJoinTasks(t *testing.T, c joinCase, planned *partedJob) {
	want := planned.filesOfCommitAlone()
	for _, kind := range faultKinds {
		t.Run(string(kind), func(t *testing.T) {
			t.Parallel()
			stride := strideOf("join", kind)
			if kind == fails {
				stride *= 13 // most of its steps only read
			}
			for at, reached := 1, true; reached; at += stride {
				j := planned.fork(t)
				faults := &faultyStore{kind: kind, at: at}
				o := j.through(faults, c.swept...)
				o.Threads = 1
				_, err := WorkJob(t.Context(), o)
				faults.loseUnsynced()
				reached = faults.steps >= at
				if err != nil && !reached {
					t.Fatalf("with no fault, %v", err)
				}
				testkit.Must(CommitJob(t.Context(), j.through(store.Local{})))
				if !maps.Equal(j.joinedFiles(), want) {
					t.Fatalf("after step %d, the files are not those of a commit that does all", at)
				}
				testkit.Check(os.RemoveAll(j.root))
			}
		})
	}
}
