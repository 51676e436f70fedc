package recluster

import (
	"reflect"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// workerOfALargeSort has several scatter tasks, of which the first hosts a segment.
func workerOfALargeSort(t *testing.T) *worker {
	r := Request{Spec: byKey(500), TaskBytes: 100 << 10, BlockRows: 256}
	r.Sort = true
	plan := testkit.Must(planOn(t, store.Local{}, "stable13", r))
	read := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.Data("tables", "stable13.lance"), 0))
	hosted := reindex.Choice{
		Covers: [][]uint32{plan.Groups[0].Sources[:1]},
		Hosts:  []reindex.Host{{Task: partName(engine.Scatter, 0, 0), End: 100}},
	}
	choices := reindex.Choices{ByIndex: map[string]reindex.Choice{"vec_idx": hosted}}
	run := &engine.Run{Resources: engine.Resources{Threads: 4, Memory: 8 << 30}}
	extension := testkit.Must(reindex.NewExtension(t.Context(), read, choices))
	return &worker{
		Plan: plan, run: run, read: read, extension: extension, progress: newProgress(plan, run),
		groups: map[int]*groupState{},
	}
}

func TestOnlyHostsAreEstimatedToHoldNewEntries(t *testing.T) {
	e := &estimator{worker: workerOfALargeSort(t)}
	testkit.Check(e.measureGroups(t.Context()))
	tasks := engine.InStage(e.Tasks, engine.Scatter)
	ofHost := testkit.Must(e.rowTasks(t.Context(), tasks[:1]))["new index entries"]
	ofThree := testkit.Must(e.rowTasks(t.Context(), tasks[:3]))["new index entries"]
	if ofHost == 0 || ofThree != ofHost {
		t.Errorf("a host holds %d bytes of entries, and %d with two other tasks", ofHost, ofThree)
	}
}

func TestAScatterTakesItsChecksumsBeforeABuildSeesTheRows(t *testing.T) {
	w := workerOfALargeSort(t)
	state := testkit.Must(w.group(t.Context(), 0))
	offers := 0
	checksumsWith := func(build func(*array.Array)) [][]uint64 {
		m := testkit.Must(w.newMapWriter(t.Context(), state, state.partRows(0), share{1, 1 << 30}))
		b := &bucketer{mapWriter: m, totals: make([]uint32, state.Buckets)}
		b.ranges = keyrange.NewLabeller(keyrange.NewSample(state.typesOf(state.keyColumns())), 1, false)
		b.offer = func(_ uint32, _ int64, columns []*array.Array) error {
			offers++
			build(columns[0])
			return nil
		}
		checksums := make([][]uint64, len(state.spilled.columns))
		for c := range checksums {
			checksums[c] = make([]uint64, state.Buckets)
		}
		testkit.Check(b.read(t.Context(), nil, 1<<20, checksums, func(*batch) error { return nil }))
		return checksums
	}
	want := checksumsWith(func(*array.Array) {})
	got := checksumsWith(func(values *array.Array) { clear(values.Data) })
	if offers == 0 || !reflect.DeepEqual(got, want) {
		t.Errorf("after %d offers the checksums are of values that a build has changed", offers)
	}
}
