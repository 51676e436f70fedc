package bench

import (
	"flag"
	"io"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

var partCount = flag.Int("parts", 16, "the parts, of 2^20 rows each, that BenchmarkParts makes a map of")

const partRows = 1 << 20

// repeatedPart returns the parts of a map that are all one file, and the options of that map.
func repeatedPart(b *testing.B, n int) ([]table.MapPart, rowmap.Options) {
	path := filepath.Join(b.TempDir(), "part.lance")
	options := rowmap.Options{Sources: []rowmap.Source{{Rows: partRows}}, Destinations: destinations}
	writer := testkit.Must(rowmap.Create(b.Context(), path, options))
	testkit.Check(uniform(partRows).Each(writer.WritePhysical))
	testkit.Check(writer.Close())
	options.Sources = nil
	var parts []table.MapPart
	for id := range uint32(n) {
		parts = append(parts, table.MapPart{Path: path, Rows: partRows, Totals: writer.Counts().Totals()})
		options.Sources = append(options.Sources, rowmap.Source{ID: id, Rows: partRows})
	}
	return parts, options
}

// BenchmarkParts times what a large job does with a map that many tasks wrote.
func BenchmarkParts(b *testing.B) {
	parts, options := repeatedPart(b, *partCount)
	joined := filepath.Join(b.TempDir(), "joined.lance")
	intoJoined := func(write func(out io.Writer)) {
		out := testkit.Must(os.Create(joined))
		write(out)
		testkit.Check(out.Close())
	}
	join := func(out io.Writer) { testkit.Must(table.JoinMap(b.Context(), store.Local{}, out, parts, options)) }
	// An item is a row, and the baseline copies the files end to end.
	b.Run("join", func(b *testing.B) {
		buffer := make([]byte, 1<<20)
		concatenate := func(out io.Writer) {
			for _, part := range parts {
				in := testkit.Must(os.Open(part.Path))
				// The wrappers keep the system from copying within the kernel, which a bucket cannot do.
				testkit.Must(io.CopyBuffer(struct{ io.Writer }{out}, struct{ io.Reader }{in}, buffer))
				testkit.Check(in.Close())
			}
		}
		compare(b, len(parts)*partRows, false, func() { intoJoined(join) }, func() { intoJoined(concatenate) })
	})
	b.Run("pass/parts", func(b *testing.B) {
		timePass(b, testkit.Must(table.OpenMapParts(b.Context(), store.Local{}, parts)), options.Sources)
	})
	b.Run("pass/joined", func(b *testing.B) {
		intoJoined(join)
		labels, _, err := table.OpenMap(b.Context(), store.Local{}, joined, 0, 0)
		testkit.Check(err)
		timePass(b, labels, options.Sources)
	})
}

// timePass translates one batch of random addresses on one core, as a BTREE's task does that has no room for a table.
func timePass(b *testing.B, labels *rowmap.Reader, sources []rowmap.Source) {
	defer labels.Close()
	rows := labels.Shape().Rows
	transition := testkit.Must(sweep.Partition(labels, sources, destinationIDs()))
	translator := testkit.Must(sweep.New(sweep.Options{Threads: 1, Memory: min(256<<20, int64(rows))}, transition))
	addresses := make([]uint64, translator.Plan(sweep.Load{Addresses: rows}).Batch)
	random := rand.New(rand.NewPCG(1, 2))
	for b.Loop() {
		b.StopTimer()
		for i := range addresses {
			addresses[i] = sweep.Address(random.Uint32N(uint32(len(sources))), random.Uint32N(partRows))
		}
		b.StartTimer()
		testkit.Check(translator.Batch(b.Context(), addresses, addresses))
	}
	var stats runtime.MemStats
	runtime.GC()
	runtime.ReadMemStats(&stats)
	b.ReportMetric(float64(len(addresses)), "addresses")
	b.ReportMetric(float64(b.Elapsed())/float64(b.N*len(addresses)), "ns/address")
	b.ReportMetric(float64(stats.HeapAlloc)/(1<<20), "heap-MiB")
	runtime.KeepAlive(addresses)
	runtime.KeepAlive(translator)
}
