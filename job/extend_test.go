package job

import (
	"context"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/testkit"
)

// uncover takes a fragment from the tiny table's index and leaves its entries, as an update in place does.
func (s *scene) uncover(fragment uint32) {
	s.forge(func(next *table.Snapshot) {
		covered := next.Live.Clone()
		covered.Remove(fragment)
		entryNamed(next, "id_idx").FragmentBitmap = rowset.AppendSorted(nil, covered.ToArray())
	})
}

var extendCase = faultCase{func(s *scene) command {
	s.uncover(2)
	return func(ctx context.Context, o CommitOptions) error {
		return ignoring(Indexes(ctx, IndexesOptions{CommitOptions: o, Extend: true}))
	}
}, func(s *scene) bool { return len(s.head().Indices) == 2 }}

// uncoveredSource is the last fragment after prepareSplit.
const uncoveredSource = 14

// splitting moves one of the eleven fragments that an index covers, and one that it does not.
func splitting(o CommitOptions) ReclusterOptions {
	options := ReclusterOptions{CommitOptions: o, By: []string{"key"}, IndexKey: true}
	options.Fragments = []uint32{3, uncoveredSource}
	options.segmentCost = 1
	return options
}

func (s *scene) prepareSplit() {
	testkit.Must(Recluster(s.Context(), ReclusterOptions{CommitOptions: s.options(), TargetRows: 10}))
	s.uncover(uncoveredSource)
}

var splitCase = faultCase{func(s *scene) command {
	s.prepareSplit()
	return func(ctx context.Context, o CommitOptions) error { return ignoring(Recluster(ctx, splitting(o))) }
}, func(s *scene) bool { return s.head().Fragment(uncoveredSource) == nil }}

func TestOneJobSplitsExtendsAndCreates(t *testing.T) {
	for _, taskBytes := range []int64{0, 200} {
		s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
		s.prepareSplit()
		before := entryNamed(s.head(), "id_idx")
		o := splitting(s.options())
		o.TaskBytes = taskBytes
		planned := testkit.Must(PlanJob(t.Context(), o)).Jobs[0]
		ofID, ofKey := planned.Indexes[0], planned.Indexes[1]
		if ofID.Choice != "split" || ofID.NewRows != 8 || ofKey.Choice != "create" || ofKey.NewRows != 118 {
			t.Errorf("got %+v", planned.Indexes)
		}
		for _, stage := range engine.Stages {
			testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: s.options(), Stage: string(stage)}))
		}
		report := testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: s.options()}))
		if len(report.Unindexed) > 0 || len(report.UnindexedKey) > 0 {
			t.Errorf("got %+v", report)
		}
		// Readers mask the entries of a fragment that is gone only while the bitmap names it.
		if after := entryNamed(s.head(), "id_idx"); !slices.Equal(after.FragmentBitmap, before.FragmentBitmap) {
			t.Errorf("the old segment has become %v", after)
		}
		if several := report.Indexes[1].SegmentsAdded > 1; several != (taskBytes > 0) {
			t.Errorf("with tasks of %d bytes, got %+v", taskBytes, report.Indexes[1])
		}
		testkit.Check(s.verifyDeep().Err())
	}
}

// The fixture is a whole table, with a job whose label stage is done.
func TestASplittingJobOfFormat4GoesOn(t *testing.T) {
	fixture := testkit.Data("formats", "split_job_v4")
	if _, err := os.Stat(fixture); err != nil && *writeJobFixtures {
		s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
		s.prepareSplit()
		testkit.Must(PlanJob(t.Context(), splitting(s.options())))
		testkit.Must(WorkJob(t.Context(), JobOptions{CommitOptions: s.options(), Stage: "label"}))
		testkit.Check(os.RemoveAll(s.root + "/_remap/leases"))
		testkit.Check(os.CopyFS(fixture, os.DirFS(s.root)))
	}
	s := &scene{T: t, root: t.TempDir()}
	testkit.Check(os.CopyFS(s.root, os.DirFS(fixture)))
	want := s.content()
	job := JobOptions{CommitOptions: s.options()}
	if worked := testkit.Must(WorkJob(t.Context(), job)); worked.Skipped == 0 {
		t.Errorf("got %+v", worked)
	}
	report := testkit.Must(CommitJob(t.Context(), job))
	if len(report.Unindexed) > 0 || report.Indexes[0].SegmentsRemoved > 0 || !slices.Equal(s.content(), want) {
		t.Errorf("the rows differ, or %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
}

// beforeTheCommit has something happen before a recluster's second manifest, since the first only reserves ids.
func beforeTheCommit(manifests *int, event func()) creatingStore {
	return creatingStore{before: func(name string) {
		if !strings.HasSuffix(name, ".manifest") {
			return
		}
		*manifests++
		if *manifests == 2 {
			event()
		}
	}}
}

// With one source, both segments would get the destination, and stock Lance fails on segments that overlap.
// With two, the other writer's would not get it, and would go on holding the ids of its rows.
func TestAnExtensionJustBeforeTheCommitOfAReclusterTakesThePlaceOfItsOwn(t *testing.T) {
	for _, sources := range [][]uint32{{4}, {3, 4}} {
		s := &scene{T: t, root: testkit.CopyTable(t, "stable13")}
		s.forge(func(next *table.Snapshot) {
			covered := []uint32{0, 1, 2, 3}[:sources[0]]
			entryNamed(next, "vec_idx").FragmentBitmap = rowset.AppendSorted(nil, covered)
		})
		before := len(s.head().Indices)
		o := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, Fragments: sources}
		manifests := 0
		o.storage = beforeTheCommit(&manifests, func() {
			other := IndexesOptions{CommitOptions: s.options(), Extend: true, Fragments: []uint32{4}}
			testkit.Must(Indexes(t.Context(), other))
		})
		report := testkit.Must(Recluster(t.Context(), o))
		if manifests < 3 || len(report.Unindexed) > 0 || len(s.head().Indices) != before+1 {
			t.Errorf("%v: %d segments after %d manifests, and %+v", sources, len(s.head().Indices), manifests, report)
		}
		testkit.Check(s.verifyDeep().Err())
	}
}

func TestAnIndexOnTheKeyJustBeforeTheCommitTakesThePlaceOfItsOwn(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	s.prepareSplit()
	o := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, IndexKey: true, Fragments: []uint32{3}}
	other := o
	other.Fragments = []uint32{4}
	manifests := 0
	o.storage = beforeTheCommit(&manifests, func() { testkit.Must(Recluster(t.Context(), other)) })
	testkit.Must(Recluster(t.Context(), o))
	if manifests < 3 || s.head().Fragment(3) != nil || !reindex.HasIndex(s.head(), "key_idx") {
		t.Errorf("after %d manifests, the indexes are %v", manifests, s.head().Indices)
	}
	testkit.Check(s.verifyDeep().Err())
}

// rebuildIndex gives the tiny table's index a new segment for all fragments, with a copy of its files.
func (s *scene) rebuildIndex() {
	head := s.head()
	old := entryNamed(head, "id_idx")
	var covered []*pb.Ref
	for _, id := range head.Live.ToArray() {
		covered = append(covered, txn.Committed(uint64(id)))
	}
	id := uuid.New()
	rebuilt := txn.SegmentAction(old, covered)
	rebuilt.Uuid = &pb.UUID{Uuid: id[:]}
	files := os.DirFS(head.Path(table.IndicesDir, table.UUIDText(old.Uuid)))
	testkit.Check(os.CopyFS(head.Path(table.IndicesDir, id.String()), files))
	testkit.Must(Apply(s.Context(), s.plan(&pb.RemoveIndexSegment{Uuid: old.Uuid, Name: old.Name}, rebuilt)))
}

// updateInPlace gives the indexed column of the tiny table's fragment 2 a new file, which is a copy of the old one.
func (s *scene) updateInPlace() {
	head := s.head()
	field := entryNamed(head, "id_idx").Fields[0]
	file := head.Fragment(2).Files[0]
	content := testkit.Must(os.ReadFile(head.Path("data", file.Path)))
	file.Path = "updated.lance"
	file.ColumnIndices = []int32{file.ColumnIndices[slices.Index(file.Fields, field)]}
	file.Fields = nil
	testkit.Check(os.WriteFile(head.Path("data", file.Path), content, 0o644))
	testkit.Must(Apply(s.Context(), s.plan(
		&pb.TombstoneFieldData{Fragment: txn.Committed(2), FieldIds: txn.CommittedFields(field)},
		&pb.AddDataFile{Fragment: txn.Committed(2), FieldIds: txn.CommittedFields(field), File: file},
	)))
}

func TestAnExtensionThatLosesARacePlansAgainUnlessItsFragmentsAreGiven(t *testing.T) {
	for name, other := range map[string]func(s *scene){
		"extends": func(s *scene) {
			testkit.Must(Indexes(s.Context(), IndexesOptions{CommitOptions: s.options(), Extend: true}))
		},
		"drops": func(s *scene) {
			removal := &pb.RemoveIndexSegment{Uuid: entryNamed(s.head(), "id_idx").Uuid, Name: "id_idx"}
			testkit.Must(Apply(s.Context(), s.plan(removal)))
		},
		"rebuilds":         (*scene).rebuildIndex,
		"updates in place": (*scene).updateInPlace,
		"moves": func(s *scene) {
			o := ReclusterOptions{CommitOptions: s.options(), By: []string{"key"}, Fragments: []uint32{2}}
			o.Withdraw = []string{"id_idx"}
			testkit.Must(Recluster(s.Context(), o))
		},
	} {
		for _, fragments := range [][]uint32{nil, {2}} {
			t.Run(fmt.Sprint(name, fragments), func(t *testing.T) {
				s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
				s.uncover(2)
				o := IndexesOptions{CommitOptions: s.options(), Extend: true, Fragments: fragments}
				o.storage = onceBefore(".manifest", func() { other(s) })
				report, err := Indexes(t.Context(), o)
				if fragments != nil {
					testkit.WantError(t, err, ErrConflict, "")
				} else if err != nil || len(report.Unindexed) > 0 {
					t.Errorf("got %+v, %v", report, err)
				}
				if reindex.HasIndex(s.head(), "id_idx") == (name == "drops") {
					t.Errorf("the indexes are %v", s.head().Indices)
				}
				testkit.Check(s.verifyDeep().Err())
			})
		}
	}
}

func TestAnExtensionAddsAtMost64Segments(t *testing.T) {
	s := &scene{T: t, root: testkit.CopyTable(t, "tiny14")}
	testkit.Must(Recluster(t.Context(), ReclusterOptions{CommitOptions: s.options(), TargetRows: 1}))
	s.forge(func(next *table.Snapshot) {
		entryNamed(next, "id_idx").FragmentBitmap = rowset.AppendSorted(nil, []uint32{next.Live.Minimum()})
	})
	if lacking := s.head().Live.GetCardinality() - 1; lacking <= 64 {
		t.Fatalf("only %d fragments are not covered", lacking)
	}
	testkit.Must(PlanIndexJob(t.Context(), IndexesOptions{CommitOptions: s.options(), Extend: true, TaskBytes: 1}))
	report := testkit.Must(CommitJob(t.Context(), JobOptions{CommitOptions: s.options()}))
	if added := report.Indexes[0].SegmentsAdded; added < 32 || added > 64 || len(report.Unindexed) > 0 {
		t.Errorf("got %+v", report)
	}
	testkit.Check(s.verifyDeep().Err())
}
