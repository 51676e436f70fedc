package bench

import (
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// workloads starts with the two of upstream's own benchmark.
var workloads = []struct {
	name string
	synthetic.Workload
}{
	{"uniform", uniform(0)},
	{"locality", synthetic.Workload{Kind: "locality", Destinations: destinations}},
	{"runs", synthetic.Workload{Kind: "runs", Destinations: destinations}},
	{"short-runs", synthetic.Workload{Kind: "short-runs", Destinations: destinations}},
	{"zipf", synthetic.Workload{Kind: "skewed", Destinations: destinations}},
	{"to-1", synthetic.Workload{Kind: "uniform", Destinations: 1}},
	{"to-2", synthetic.Workload{Kind: "uniform", Destinations: 2}},
	{"to-16", synthetic.Workload{Kind: "uniform", Destinations: 16}},
	{"to-65536", synthetic.Workload{Kind: "uniform", Destinations: 65536}},
}

// The maps of one workload, by who wrote them.
const (
	defaultMap  = "default"
	compactMap  = "compact"
	upstreamMap = "upstream"
)

// subject is a workload with a folder for its maps.
type subject struct {
	testing.TB
	folder string

	rows    int
	sources []rowmap.Source
	live    []uint16
	ids     []uint32
	moved   []uint64 // the new address of each row, from a plain loop
}

func newSubject(t testing.TB, w synthetic.Workload) *subject {
	s := &subject{TB: t, folder: t.TempDir(), rows: int(w.Rows), sources: w.Sources(synthetic.SourceRows)}
	for label := range uint32(w.Destinations) {
		s.ids = append(s.ids, firstDestination+label)
	}
	first, next := 0, make([]uint32, w.Destinations)
	s.live, s.moved = make([]uint16, 0, s.rows), make([]uint64, s.rows)
	testkit.Check(w.Each(func(labels []uint16, deleted []bool) error {
		for i, label := range labels {
			if row := first + i; deleted[i] {
				source := &s.sources[row/synthetic.SourceRows]
				if source.Deleted == nil {
					source.Deleted = roaring.New()
				}
				source.Deleted.AddInt(row % synthetic.SourceRows)
				s.moved[row] = sweep.Deleted
			} else {
				s.live = append(s.live, label)
				s.moved[row] = sweep.Address(s.ids[label], next[label])
				next[label]++
			}
		}
		first += len(labels)
		return nil
	}))
	return s
}

func (s *subject) path(name string) string {
	return filepath.Join(s.folder, name, "stable_partition.lance")
}

// write does not sync the file, as upstream's writer does not.
func (s *subject) write(name string) {
	testkit.Check(os.MkdirAll(filepath.Dir(s.path(name)), 0o700))
	file := testkit.Must(os.Create(s.path(name)))
	options := rowmap.Options{Sources: s.sources, Destinations: len(s.ids), Compact: name == compactMap}
	writer := testkit.Must(rowmap.NewWriter(file, options))
	testkit.Check(writer.Write(s.live))
	testkit.Check(writer.Close())
	testkit.Check(file.Close())
}

// with opens a map anew. Zero threads means all cores.
func (s *subject) with(name string, threads int, use func(*sweep.Translator)) {
	reader := testkit.Must(rowmap.Open(s.Context(), s.path(name)))
	defer reader.Close()
	transition := testkit.Must(sweep.Partition(reader, s.sources, s.ids))
	use(testkit.Must(sweep.New(sweep.Options{Threads: threads}, transition)))
}

// addressesOf returns the old and the new addresses of some rows.
func (s *subject) addressesOf(rows []int) (old, moved []uint64) {
	old, moved = make([]uint64, len(rows)), make([]uint64, len(rows))
	for i, row := range rows {
		old[i] = sweep.Address(uint32(row/synthetic.SourceRows), uint32(row%synthetic.SourceRows))
		moved[i] = s.moved[row]
	}
	return old, moved
}

// BenchmarkWorkload times remap alone on one core, from an unopened file. It is
// for profiling, and for comparing two revisions.
func BenchmarkWorkload(b *testing.B) {
	rows := sizes[len(sizes)-1]
	shuffled := rand.New(rand.NewPCG(1, 2)).Perm(rows)
	for _, w := range workloads {
		b.Run(w.name, func(b *testing.B) {
			w.Rows = uint64(rows)
			s := newSubject(b, w.Workload)
			s.write(defaultMap)
			old, moved := s.addressesOf(shuffled)
			got := make([]uint64, rows)
			run := func(name string, want []uint64, work func(*sweep.Translator)) {
				b.Run(name, func(b *testing.B) {
					for b.Loop() {
						s.with(defaultMap, 1, work)
					}
					if !slices.Equal(got[:len(want)], want) {
						b.Fatal("the addresses are wrong")
					}
				})
			}
			b.Run("write", func(b *testing.B) {
				for b.Loop() {
					testkit.Check(os.Remove(s.path(defaultMap)))
					s.write(defaultMap)
				}
			})
			run("sweep", s.moved, func(t *sweep.Translator) { testkit.Must(t.Sweep(b.Context(), got, 0)) })
			run("lookup", moved[:1], func(t *sweep.Translator) { got[0] = testkit.Must(t.Lookup(b.Context(), old[0])) })
			for i, n := range []int{1000, 1_000_000, rows} {
				run([]string{"batch-1k", "batch-1M", "batch-all"}[i], moved[:n], func(t *sweep.Translator) {
					testkit.Check(t.Batch(b.Context(), got[:n], old[:n]))
				})
			}
		})
	}
}
