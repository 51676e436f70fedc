package index_test

import (
	"context"
	"runtime"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
)

func TestInputsOfAMergeShareItsMemory(t *testing.T) {
	const inputs, rows, keys = 20, 60_000, 600
	sets := keyedSets{}
	for row := range rows {
		sets[row%keys] = append(sets[row%keys], uint64(row/keys%50)<<32|uint64(row))
	}
	for _, s := range []*index.Segment{
		btreeSegment(t, "", "int64", lancefile.V22, sortedEntries(rows, 0)),
		setSegment(t, "BITMAP", lancefile.V22, sets),
	} {
		allocated := func(memory mem.Budget) uint64 {
			segments := slices.Repeat([]*index.Segment{s}, inputs)
			job, _ := jobOf(t, index.Job{Memory: memory, Batch: rows}, lancefile.V22, nil, segments...)
			for i := range job.Inputs {
				job.Inputs[i].Translate = dropAll
			}
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			testkit.Check(index.Rewrite(t.Context(), job))
			runtime.ReadMemStats(&after)
			return after.TotalAlloc - before.TotalAlloc
		}
		if small, large := allocated(8<<20), allocated(256<<20); 4*small > 3*large {
			t.Errorf("%s: it allocated %d bytes in 8 MiB, and %d in 256 MiB", s.Type, small, large)
		}
	}
}

func dropAll(_ context.Context, addresses []uint64) error {
	for i := range addresses {
		addresses[i] = index.Dead
	}
	return nil
}
