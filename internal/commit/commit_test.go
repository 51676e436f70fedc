package commit_test

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/google/uuid"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// scene is a commit that is about to be made to a copy of tiny14, which is at version 3 and has a BTREE, id_idx.
type scene struct {
	*testing.T
	root     string
	options  commit.Options
	plan     commit.Plan
	warnings []string
	// onManifest has, for each attempt in turn, what happens in place of the write of its manifest.
	onManifest []func(write func() error) error
}

func newScene(t *testing.T) *scene {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	s.options.Warn = func(warning string) { s.warnings = append(s.warnings, warning) }
	s.plan = s.planOf(setConfig("ours"))
	return s
}

func (s *scene) head() *table.Snapshot {
	return testkit.Must(table.Open(s.Context(), store.Local{}, s.root, 0))
}

func (s *scene) planOf(actions ...proto.Message) commit.Plan {
	return commit.Plan{Transaction: txn.NewPlan(s.head().Version(), txn.Step("test", actions...))}
}

func setConfig(key string) *pb.ConfigUpdate {
	return &pb.ConfigUpdate{Config: &pb.UpdateMap{UpdateEntries: []*pb.UpdateMap_Entry{{Key: key, Value: new("1")}}}}
}

// planRewrite replaces fragment 2 with a copy, and says nothing of where its rows went. That costs id_idx coverage.
func (s *scene) planRewrite() {
	moved := proto.CloneOf(s.head().Fragment(2))
	testkit.Check(os.Link(filepath.Join(s.root, "data", moved.Files[0].Path), s.newDataFile()))
	moved.Files[0].Path = filepath.Base(s.newDataFile())
	actions := txn.FragmentActions(txn.Local(0), moved, true)
	s.plan = s.planOf(append(actions, &pb.RemoveFragment{Fragment: txn.Committed(2), DataUnchanged: true})...)
}

func (s *scene) planAcceptedRewrite() {
	s.planRewrite()
	s.options.Withdraw = []string{"id_idx"}
}

func (s *scene) newDataFile() string { return filepath.Join(s.root, "data", "new.lance") }

// land commits a plan as another process would.
func (s *scene) land(plan commit.Plan) {
	options := commit.Options{Withdraw: s.options.Withdraw, Warn: func(string) {}}
	testkit.Must(options.Apply(s.Context(), s.head(), plan))
}

func (s *scene) rival(actions ...proto.Message) { s.land(s.planOf(actions...)) }

// overtake lets a rival commit just before the manifest of the next attempt is written.
func (s *scene) overtake(actions ...proto.Message) {
	s.onManifest = append(s.onManifest, func(write func() error) error {
		s.rival(actions...)
		return write()
	})
}

func (s *scene) cleanUpVersion(version uint64) {
	testkit.Check(os.Remove(s.head().ManifestPath(version)))
}

func (s *scene) postNotice(ttl time.Duration) {
	notice := pin.Lease{Kind: pin.ForCleanup, ID: uuid.New(), Doomed: []string{"data/new.lance"}}
	testkit.Check(notice.Write(s.Context(), s.head().Table, ttl))
}

func (s *scene) apply() (*commit.Outcome, error) {
	read := testkit.Must(table.Open(s.Context(), hookedStore{scene: s}, s.root, s.plan.Transaction.ReadVersion))
	return s.options.Apply(s.Context(), read, s.plan)
}

// unnamedRecords counts the transaction files that no version names.
func (s *scene) unnamedRecords() int {
	head := s.head()
	records := testkit.Must(os.ReadDir(head.Path(table.TransactionsDir)))
	return len(records) - len(testkit.Must(head.Versions(s.Context())))
}

type hookedStore struct {
	store.Local
	scene *scene
}

type hookedDraft struct {
	store.Draft
	hook func(write func() error) error
}

func (d hookedDraft) Commit() error { return d.hook(d.Draft.Commit) }

func (h hookedStore) Create(ctx context.Context, name string, mode store.Mode) (store.Draft, error) {
	draft, err := h.Local.Create(ctx, name, mode)
	if err != nil || !strings.HasSuffix(name, ".manifest") || len(h.scene.onManifest) == 0 {
		return draft, err
	}
	hook := h.scene.onManifest[0]
	h.scene.onManifest = h.scene.onManifest[1:]
	return hookedDraft{draft, hook}, nil
}

var errTimeout = errors.New("timed out")

// answer makes the write of the next manifest report an error, after it has landed or without landing.
func (s *scene) answer(err error, lands bool) {
	s.onManifest = append(s.onManifest, func(write func() error) error {
		if lands {
			testkit.Check(write())
		}
		return err
	})
}

func TestCommitsThatEndWell(t *testing.T) {
	for name, c := range map[string]struct {
		arrange  func(*scene)
		status   commit.Status
		version  uint64
		attempts int    // 1 unless given
		head     uint64 // version unless given
		warning  string
	}{
		"alone": {arrange: func(*scene) {}, status: commit.Committed, version: 4},
		"after an unrelated commit": {
			arrange: func(s *scene) { s.rival(setConfig("theirs")) },
			status:  commit.Committed, version: 5,
		},
		"after losing two races": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.overtake(setConfig("first"))
				s.overtake(&pb.ReserveFragmentIds{Count: 10})
			},
			status: commit.Committed, version: 6, attempts: 3, warning: "id_idx",
		},
		"a write that lands but times out": {
			arrange: func(s *scene) { s.answer(errTimeout, true) },
			status:  commit.Committed, version: 4, warning: "the commit landed, although storage reported: timed out",
		},
		"a write that the store repeats, and so finds its own file": {
			arrange: func(s *scene) { s.answer(fs.ErrExist, true) },
			status:  commit.Committed, version: 4,
		},
		"a plan that has landed": {
			arrange: func(s *scene) {
				s.land(s.plan)
				s.rival(setConfig("theirs"))
			},
			status: commit.AlreadyCommitted, version: 4, head: 5,
		},
		"a plan that has landed after a commit that it conflicts with": {
			arrange: func(s *scene) {
				s.rival(&pb.RemoveFragment{Fragment: txn.Committed(2)})
				s.land(s.plan)
				// The id alone says that a plan has landed.
				s.plan.Transaction.GetCompositeOperation().Steps[0] = txn.Step("test",
					&pb.RemoveFragment{Fragment: txn.Committed(2), DataUnchanged: true})
			},
			status: commit.AlreadyCommitted, version: 5,
		},
		"a plan that another process lands first": {
			arrange: func(s *scene) {
				s.onManifest = append(s.onManifest, func(write func() error) error {
					s.land(s.plan)
					return write()
				})
			},
			status: commit.AlreadyCommitted, version: 4, attempts: 2,
		},
		"a rewrite that has landed, and whose version is gone": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.land(s.plan)
				testkit.Check(os.Remove(s.head().Path(table.TransactionsDir, s.head().Manifest.TransactionFile)))
				s.rival(setConfig("theirs"))
				s.cleanUpVersion(4)
			},
			status: commit.AlreadyCommitted, version: 5,
		},
		"a plan that changes nothing": {
			arrange: func(s *scene) {
				s.rival(setConfig("ours"))
				s.plan = s.planOf(setConfig("ours"))
			},
			status: commit.NothingToDo, version: 4,
		},
		"a dry run": {
			arrange: func(s *scene) { s.options.DryRun = true },
			status:  commit.DryRun, version: 4, head: 3,
		},
		"a loss of coverage that was accepted": {
			arrange: (*scene).planAcceptedRewrite,
			status:  commit.Committed, version: 4, warning: "id_idx",
		},
		"a file on a cleanup's notice that has expired": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.postNotice(-time.Hour)
			},
			status: commit.Committed, version: 4, warning: "id_idx",
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c.arrange(s)
			got, err := s.apply()
			if err != nil {
				t.Fatal(err)
			}
			if got.Status != c.status || got.Version != c.version || got.Attempts != max(c.attempts, 1) {
				t.Errorf("got %s at version %d after %d attempts", got.Status, got.Version, got.Attempts)
			}
			if head := s.head().Version(); head != cmp.Or(c.head, c.version) {
				t.Errorf("the table is at version %d", head)
			}
			warned := strings.Join(s.warnings, "\n")
			if !strings.Contains(warned, c.warning) || c.warning == "" && warned != "" {
				t.Errorf("warned %q, want %q", warned, c.warning)
			}
			if n := s.unnamedRecords(); n != 0 {
				t.Errorf("%d transaction files are left over", n)
			}
			if leases := testkit.Must(pin.Leases(t.Context(), s.head().Table, pin.ForCommit)); len(leases) > 0 {
				t.Errorf("the leases %v are left over", leases)
			}
		})
	}
}

func TestCommitsThatFail(t *testing.T) {
	removeSource := &pb.RemoveFragment{Fragment: txn.Committed(2)}
	for name, c := range map[string]struct {
		arrange func(*scene)
		class   error
		says    string
		head    uint64
		// keepsFiles is set where the commit may have landed.
		keepsFiles bool
	}{
		"a conflict before the first attempt": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.rival(removeSource)
				s.rival(setConfig("harmless"))
			},
			class: errs.ErrConflict, says: "conflicts with version 4", head: 5,
		},
		"a conflict with the winner of a race": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.overtake(removeSource)
			},
			class: errs.ErrConflict, says: "conflicts with version 4", head: 4,
		},
		"a conflict in a version that is gone": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.rival(removeSource)
				testkit.Check(os.Remove(s.head().Path(table.TransactionsDir, s.head().Manifest.TransactionFile)))
				s.rival(setConfig("harmless"))
				s.cleanUpVersion(4)
			},
			class: errs.ErrConflict, says: "the changes from version 3 to version 5", head: 5,
		},
		"a write whose outcome is unknown": {
			arrange: func(s *scene) { s.answer(errTimeout, false) },
			class:   errs.ErrOutcomeUnknown, says: "run the same command again", head: 3, keepsFiles: true,
		},
		"a file that is missing": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				testkit.Check(os.Remove(s.newDataFile()))
			},
			class: errs.ErrCorrupt, says: "new.lance is missing", head: 3,
		},
		"a file that goes between two attempts": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.onManifest = append(s.onManifest, func(write func() error) error {
					s.rival(setConfig("theirs"))
					testkit.Check(os.Remove(s.newDataFile()))
					return write()
				})
			},
			class: errs.ErrCorrupt, says: "new.lance is missing", head: 4,
		},
		"a file that a cleanup is deleting": {
			arrange: func(s *scene) {
				s.planAcceptedRewrite()
				s.postNotice(time.Hour)
			},
			class: errs.ErrConflict, says: "remap cleanup is deleting", head: 3,
		},
		"a loss of coverage": {
			arrange: (*scene).planRewrite,
			class:   errs.ErrUnsupported, says: `--withdraw "id_idx"`, head: 3,
		},
		"a loss of coverage in a dry run": {
			arrange: func(s *scene) {
				s.planRewrite()
				s.options.DryRun = true
			},
			class: errs.ErrUnsupported, says: `--withdraw "id_idx"`, head: 3,
		},
		"a loss of coverage that was accepted for another index": {
			arrange: func(s *scene) {
				s.planRewrite()
				s.options.Withdraw = []string{"other_idx"}
			},
			class: errs.ErrUnsupported, says: `--withdraw "id_idx"`, head: 3,
		},
		"a loss of coverage in an index that came after the plan": {
			arrange: func(s *scene) {
				entry := s.head().Indices[0]
				s.rival(&pb.RemoveIndexSegment{Uuid: entry.Uuid, Name: entry.Name})
				s.planRewrite()
				s.rival(txn.SegmentAction(entry, []*pb.Ref{txn.Committed(0), txn.Committed(1), txn.Committed(2)}))
			},
			class: errs.ErrConflict, says: "the index changed after version 4", head: 5,
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := newScene(t)
			c.arrange(s)
			_, err := s.apply()
			testkit.WantError(t, err, c.class, c.says)
			if head := s.head().Version(); head != c.head {
				t.Errorf("the table is at version %d, want %d", head, c.head)
			}
			if n := s.unnamedRecords(); (n > 0) != c.keepsFiles {
				t.Errorf("%d transaction files are left over", n)
			}
		})
	}
}

func TestDryRunWritesNothing(t *testing.T) {
	s := newScene(t)
	s.planAcceptedRewrite()
	s.options.DryRun = true
	list := func() (paths []string) {
		testkit.Check(store.Local{}.Walk(t.Context(), s.root, func(entry store.Entry) error {
			paths = append(paths, entry.Path)
			return nil
		}))
		slices.Sort(paths)
		return paths
	}
	before := list()
	outcome := testkit.Must(s.apply())
	if live := outcome.After.Live.ToArray(); !slices.Equal(live, []uint32{0, 1, 3}) {
		t.Errorf("the draft has the fragments %v", live)
	}
	if after := list(); !slices.Equal(after, before) {
		t.Errorf("the table had %q, and now has %q", before, after)
	}
}

func TestPlannedVersionThatIsGone(t *testing.T) {
	s := newScene(t)
	s.land(s.plan)
	s.cleanUpVersion(3)
	_, outcome, err := commit.OpenPlanned(t.Context(), s.head(), 3, s.plan.Transaction.Uuid)
	if err != nil || outcome.Status != commit.AlreadyCommitted || outcome.Version != 4 {
		t.Errorf("for the plan that landed, got %+v, %v", outcome, err)
	}
	_, _, err = commit.OpenPlanned(t.Context(), s.head(), 3, uuid.NewString())
	testkit.WantError(t, err, errs.ErrConflict, "has been cleaned up")
	_, _, err = commit.OpenPlanned(t.Context(), s.head(), 5, uuid.NewString())
	testkit.WantError(t, err, errs.ErrInvalid, "run from 1 to 4")
}

func TestRestoreUndoesOnlyWhatItsCallerHasSeen(t *testing.T) {
	s := newScene(t)
	old := s.head()
	s.rival(setConfig("first"))
	seen := s.head()
	s.rival(setConfig("second"))
	_, err := s.options.Restore(t.Context(), seen, old)
	testkit.WantError(t, err, errs.ErrConflict, "would undo it")
	for _, want := range []commit.Status{commit.Committed, commit.AlreadyCommitted} {
		got := testkit.Must(s.options.Restore(t.Context(), s.head(), old))
		if got.Status != want || got.Version != 6 || s.head().Manifest.Config["first"] != "" {
			t.Errorf("got %+v, want %s", got, want)
		}
	}
}
