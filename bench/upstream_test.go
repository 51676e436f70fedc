//go:build large

package bench

import (
	"fmt"
	"math/rand/v2"
	"os"
	"runtime"
	"testing"
	"time"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// BenchmarkUpstream times both sides on the same files, on the cores that the process may use.
// Times are per row, address, rank or lookup.
func BenchmarkUpstream(b *testing.B) {
	for _, rows := range sizes {
		b.Run(fmt.Sprint(rows/1e6, "M"), func(b *testing.B) {
			shuffled := rand.New(rand.NewPCG(1, 2)).Perm(rows)
			for _, w := range workloads {
				b.Run(w.name, func(b *testing.B) {
					w.Rows = uint64(rows)
					newContest(b, w.Workload).raceAll(b, shuffled)
				})
			}
		})
	}
}

func (c *contest) raceAll(b *testing.B, shuffled []int) {
	c.write(defaultMap)
	b.Run("sweep", func(b *testing.B) { c.raceSweep(b, defaultMap) })
	b.Run("batch-1k", func(b *testing.B) { c.raceBatch(b, shuffled[:1000]) })
	b.Run("batch-1M", func(b *testing.B) { c.raceBatch(b, shuffled[:1_000_000]) })
	b.Run("batch-all", func(b *testing.B) { c.raceBatch(b, shuffled) })
	b.Run("write", c.raceWrite)
	if runtime.NumCPU() > 1 {
		return
	}
	b.Run("rank", c.raceRank)
	fresh := shuffled[:min(16, 1+(1<<24)/len(c.ids)/(c.rows/block))]
	b.Run("lookup-fresh", func(b *testing.B) { c.raceFreshLookup(b, fresh) })
	b.Run("lookup-cached", func(b *testing.B) { c.raceCachedLookup(b, shuffled[:10_000]) })
	b.Run("sweep-upstream-map", func(b *testing.B) {
		c.ask("write %s", upstreamMap)
		c.raceSweep(b, upstreamMap)
	})
	b.Run("sweep-compact-map", func(b *testing.B) {
		c.write(compactMap)
		c.raceSweep(b, compactMap)
	})
}

// onCores returns a side for all cores and, if they are several, a side for one.
func onCores(name string, run func(threads int)) []side {
	sides := []side{timed(name, func() { run(runtime.NumCPU()) })}
	if runtime.NumCPU() > 1 {
		sides = append(sides, timed(name+"-alone", func() { run(1) }))
	}
	return sides
}

// raceSweep fills an array with the addresses of all rows.
func (c *contest) raceSweep(b *testing.B, name string) {
	got := make([]uint64, c.rows)
	sides := onCores("store", func(threads int) {
		testkit.Check(parallel.Do(b.Context(), threads, (c.rows+block-1)/block, func(_, i int) error {
			storeOnly(got[i*block:min((i+1)*block, c.rows)], uint64(i))
			return nil
		}))
	})
	sides = append(sides, onCores("remap", func(threads int) {
		c.with(name, threads, func(t *sweep.Translator) { testkit.Must(t.Sweep(b.Context(), got, 0)) })
	})...)
	race(b, c.rows, append(sides, c.upstream("sweep %s", name))...)
	// The store loop shares the array, and may have had the last turn.
	clear(got)
	c.with(name, runtime.NumCPU(), func(t *sweep.Translator) { testkit.Must(t.Sweep(b.Context(), got, 0)) })
	c.agree(b, got, c.moved)
}

//go:noinline
func storeOnly(dst []uint64, value uint64) {
	for ; len(dst) >= 4; dst = dst[4:] {
		dst[0], dst[1], dst[2], dst[3] = value, value, value, value
	}
}

// raceBatch lets upstream use the quicker of its ways. Its translate_many ranks
// every address, which for a million takes many times as long as its sweep.
func (c *contest) raceBatch(b *testing.B, rows []int) {
	addresses, want := c.pose(rows)
	got := make([]uint64, len(rows))
	sides := onCores("remap", func(threads int) {
		c.with(defaultMap, threads, func(t *sweep.Translator) { testkit.Check(t.Batch(b.Context(), got, addresses)) })
	})
	if len(c.ids) < counts.MaxDestinations {
		sides = append(sides, c.upstream("remap_row_ids %s", defaultMap))
	} else {
		sides = append(sides, c.upstream("sort_and_sweep %s", defaultMap))
	}
	if len(rows) <= 1000 {
		sides = append(sides, c.upstream("translate_many %s", defaultMap))
	}
	race(b, len(rows), sides...)
	c.agree(b, got, want)
}

func (c *contest) raceWrite(b *testing.B) {
	// Neither side pays for freeing its last file.
	anew := func(name string, s side) side {
		return side{s.name, func() time.Duration {
			testkit.Check(os.RemoveAll(c.path(name)))
			return s.turn()
		}}
	}
	race(b, c.rows,
		anew(defaultMap, timed("remap", func() { c.write(defaultMap) })),
		anew(upstreamMap, c.upstream("write %s", upstreamMap)))
	for name, unit := range map[string]string{defaultMap: "remap-bits", upstreamMap: "upstream-bits"} {
		b.ReportMetric(8*float64(testkit.Must(os.Stat(c.path(name))).Size())/float64(c.rows), unit)
	}
}

// raceRank counts labels over the whole first block.
func (c *contest) raceRank(b *testing.B) {
	const ranks = 1000
	reader := testkit.Must(rowmap.Open(b.Context(), c.path(defaultMap)))
	defer reader.Close()
	var first rowmap.Block
	testkit.Check(reader.ReadBlock(b.Context(), 0, &first))
	labels, got, want := make([]int, ranks), make([]uint64, ranks), make([]uint64, ranks)
	for i := range labels {
		labels[i] = i % len(c.ids)
		want[i] = uint64(reader.Counts().Through(0)[labels[i]])
	}
	c.pose(labels)
	c.ask("cache %s", defaultMap)
	race(b, ranks, timed("remap", func() {
		for i, label := range labels {
			got[i] = uint64(first.Count(0, block, uint16(label)))
		}
	}), c.upstream("rank"))
	c.agree(b, got, want)
}

func (c *contest) raceFreshLookup(b *testing.B, rows []int) {
	addresses, want := c.pose(rows)
	got := make([]uint64, len(rows))
	race(b, len(rows), timed("remap", func() {
		for i, address := range addresses {
			c.with(defaultMap, 1, func(t *sweep.Translator) { got[i] = testkit.Must(t.Lookup(b.Context(), address)) })
		}
	}), c.upstream("fresh %s", defaultMap))
	c.agree(b, got, want)
}

// raceCachedLookup fills both caches in its first turn.
func (c *contest) raceCachedLookup(b *testing.B, rows []int) {
	addresses, want := c.pose(rows)
	got := make([]uint64, len(rows))
	c.ask("cache %s", defaultMap)
	c.with(defaultMap, 1, func(t *sweep.Translator) {
		race(b, len(rows), timed("remap", func() {
			for i, address := range addresses {
				got[i] = testkit.Must(t.Lookup(b.Context(), address))
			}
		}), c.upstream("cached"))
	})
	c.agree(b, got, want)
}
