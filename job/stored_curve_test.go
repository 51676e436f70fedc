package job

import (
	"bytes"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

const testCurveFile = "_remap/maintain/test.curve"

// newCurveScene stores a curve, and returns options and a reader that go by it.
func newCurveScene(t *testing.T, by ...string) (*scene, ReclusterOptions, keystats.Reader) {
	s := &scene{T: t, root: testkit.CopyTable(t, "points15")}
	r := keystats.Reader{Snapshot: s.head(), Memory: 1 << 30}
	r.Keys = testkit.Must(recluster.FindKeys(r.Snapshot, by))
	s.storeCurve(testCurveFile, testkit.Must(r.FitCurve(t.Context())))
	r.Curve = testkit.Must(keystats.LoadCurve(t.Context(), r.Snapshot, r.Keys, testCurveFile))
	o := ReclusterOptions{CommitOptions: s.options(), By: by, Curve: "hilbert", TargetRows: 700}
	o.curveFile = testCurveFile
	return s, o, r
}

func (s *scene) storeCurve(file string, stored []byte) {
	testkit.Check(store.WriteAll(s.Context(), store.Local{}, filepath.Join(s.root, file), store.Replace, stored))
}

// reclusterScattered has each shard of each stage load the curve anew.
func (s *scene) reclusterScattered(o ReclusterOptions) {
	o = inParts(o)
	o.TaskBytes = 8 << 10
	tasks := testkit.Must(PlanJob(s.Context(), o)).Jobs[0].Tasks
	if !slices.ContainsFunc(tasks, func(task TaskReport) bool { return task.Name == "scatter-0-1" }) {
		s.Fatalf("the tasks are %v", tasks)
	}
	workInShards(s.T, o.CommitOptions, 2)
	testkit.Must(CommitJob(s.Context(), JobOptions{CommitOptions: o.CommitOptions}))
}

func TestJobsShareAStoredCurve(t *testing.T) {
	for _, by := range [][]string{{"at.x", "at.y"}, {"name", "at.y", "id"}, {"path", "name"}} {
		for _, c := range []struct{ scattered, keepOrder bool }{{}, {true, false}, {false, true}, {true, true}} {
			t.Run(fmt.Sprintf("%v %+v", by, c), func(t *testing.T) {
				t.Parallel()
				s, o, r := newCurveScene(t, by...)
				o.KeepOrder = c.keepOrder
				want := s.content()
				for _, o.Fragments = range [][]uint32{{0, 2}, {1, 3}} {
					before := s.head()
					if c.scattered {
						s.reclusterScattered(o)
					} else {
						testkit.Must(Recluster(t.Context(), o))
					}
					r.Snapshot = s.head()
					isOld := func(f *pb.DataFragment) bool { return before.Live.Contains(uint32(f.Id)) }
					written := slices.DeleteFunc(slices.Clone(r.Snapshot.Manifest.Fragments), isOld)
					wantApart(t, r, written, !c.keepOrder)
				}
				if !slices.Equal(s.content(), want) {
					t.Error("the rows differ")
				}
			})
		}
	}
}

// wantApart checks the six fragments of one job.
func wantApart(t *testing.T, r keystats.Reader, fragments []*pb.DataFragment, sorted bool) {
	t.Helper()
	bounds := testkit.Must(r.Read(t.Context(), fragments, keystats.Whole))
	if len(bounds) != 6 {
		t.Fatalf("the job wrote %d fragments", len(bounds))
	}
	for i, b := range bounds {
		if b.Sorted != sorted || i > 0 && bytes.Compare(bounds[i-1].High, b.Low) > 0 {
			t.Fatalf("fragment %d is out of order among %v", i, bounds)
		}
	}
	for _, question := range []keystats.Question{keystats.Ends, keystats.IfSorted} {
		got := testkit.Must(r.Read(t.Context(), fragments, question))
		if reflect.DeepEqual(got, bounds) != sorted {
			t.Errorf("question %d gives %v, and all keys give %v", question, got, bounds)
		}
	}
}

func TestTheNameOfAStoredCurveIsPartOfTheOrder(t *testing.T) {
	s, o, r := newCurveScene(t, "at.x", "name")
	const other = "_remap/maintain/other.curve"
	s.storeCurve(other, testkit.Must(r.FitCurve(t.Context())))
	for _, o.curveFile = range []string{testCurveFile, other, ""} {
		first := testkit.Must(Recluster(t.Context(), o))
		again := testkit.Must(Recluster(t.Context(), o))
		if first.Status != "committed" || again.Status != "nothing_to_do" {
			t.Errorf("with %q: %s, and then %s", o.curveFile, first.Status, again.Status)
		}
	}
}

func TestAMissingOrDamagedCurveIsNamed(t *testing.T) {
	s, o, _ := newCurveScene(t, "at.x", "name")
	path := filepath.Join(s.root, testCurveFile)
	stored := testkit.Must(os.ReadFile(path))
	testkit.Must(PlanJob(t.Context(), o))
	wantRefusal := func(class error) {
		t.Helper()
		_, err := WorkJob(t.Context(), JobOptions{CommitOptions: o.CommitOptions})
		testkit.WantError(t, err, class, testCurveFile)
		another := o
		another.TargetRows++
		_, err = PlanJob(t.Context(), another)
		testkit.WantError(t, err, class, testCurveFile)
	}
	testkit.Check(os.Remove(path))
	wantRefusal(fs.ErrNotExist)
	s.storeCurve(testCurveFile, stored[:len(stored)/2])
	wantRefusal(errs.ErrCorrupt)

	s.storeCurve(testCurveFile, stored)
	if report := testkit.Must(Recluster(t.Context(), o)); report.Status != "committed" {
		t.Errorf("with the curve back: %s", report.Status)
	}
}

func TestAPlanWithAStrayCurveFileIsRefused(t *testing.T) {
	s, o, _ := newCurveScene(t, "at.x", "name")
	id := testkit.Must(PlanJob(t.Context(), o)).Jobs[0].ID
	plan := testkit.Must(os.ReadFile(filepath.Join(s.root, "_remap", "jobs", id, "plan.json")))
	for phrase, edit := range map[string][2]string{
		"leads out of its folder": {testCurveFile, "../test.curve"},
		"the key has none":        {"hilbert", ""},
	} {
		_, err := recluster.Decoder(recluster.Hooks{})(bytes.ReplaceAll(plan, []byte(edit[0]), []byte(edit[1])))
		testkit.WantError(t, err, errs.ErrCorrupt, phrase)
	}
}
