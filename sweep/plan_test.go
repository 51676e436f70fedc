package sweep_test

import (
	"fmt"
	"testing"

	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

func TestPlansEqualTheModel(t *testing.T) {
	for seed := range uint64(6) {
		t.Run(fmt.Sprint("seed", seed), func(t *testing.T) {
			m := newModel(t, seed)
			for _, memory := range []int64{1, 1 << 30} {
				for _, addresses := range []uint64{0, 1, 1 << 30} {
					translator := testkit.Must(sweep.New(sweep.Options{Memory: memory}, m.transitions...))
					translator.Plan(sweep.Load{Addresses: addresses})
					m.checkBatch(translator, 1500)
					m.checkSweep(translator, 1500)
				}
			}
		})
	}
}

func TestPlanBuildsATableOnlyWhereItPays(t *testing.T) {
	const rows = 8 << 16
	small := sweep.Plan{Batch: 1 << 15, Tables: true}
	for name, c := range map[string]struct {
		memory int64
		load   sweep.Load
		want   sweep.Plan
		// table says that the first batch builds one.
		table bool
	}{
		"all rows":     {4 * rows, sweep.Load{Addresses: rows}, small, true},
		"no room":      {4*rows - 1, sweep.Load{Addresses: rows}, sweep.Plan{Batch: 6 << 15}, false},
		"room for two": {4*rows - 1, sweep.Load{Addresses: rows, Callers: 2}, sweep.Plan{Batch: 3 << 15}, false},
		"a small part": {4 * rows, sweep.Load{Addresses: 40_000}, sweep.Plan{Batch: 2 << 15}, false},
		"many callers": {4 * rows, sweep.Load{Addresses: 99, Callers: 3}, small, true},
		"unknown":      {4 * rows, sweep.Load{}, sweep.Plan{Batch: 1 << 17, Tables: true}, false},
	} {
		translator, file, _ := eightBlocks(t, sweep.Options{Memory: c.memory})
		if got := translator.Plan(c.load); got != c.want {
			t.Errorf("%s: got %+v, want %+v", name, got, c.want)
		}
		testkit.Check(translator.Batch(t.Context(), make([]uint64, 1), []uint64{5}))
		if reads := file.reads.Load(); (reads > 1) != c.table {
			t.Errorf("%s: one address took %d reads", name, reads)
		}
	}
}

// The memory for sorting a batch grows with the blocks of the map, and the plan must allow for that.
func TestPlannedBatchOfALargeMapFitsItsMemory(t *testing.T) {
	const rows, memory = 4_000_000_000, 256 << 20
	move := testkit.Must(sweep.Compaction([]rowmap.Source{{Rows: rows}}, []sweep.Fragment{{ID: 1, Rows: rows}}))
	plan := testkit.Must(sweep.New(sweep.Options{Memory: memory}, move)).Plan(sweep.Load{Addresses: rows})
	const bytesEach = 8 + 2 + 2.0*rows/(1<<16)/(1<<15)
	if bytes := bytesEach * float64(plan.Batch); plan.Tables || bytes > memory || bytes < 0.99*memory {
		t.Errorf("%+v takes %.0f bytes of %d", plan, bytes, memory)
	}
}
