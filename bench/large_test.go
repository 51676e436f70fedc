//go:build large

package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"syscall"
	"testing"

	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

const billionMapVariable = "REMAP_BENCH_BILLION_MAP"

func TestMain(m *testing.M) {
	if path := os.Getenv(billionMapVariable); path != "" {
		writeAndSweepBillion(path)
		return
	}
	sizes = append(sizes, 50_000_000)
	m.Run()
}

// BenchmarkBillionRows reports the peak resident memory of a process of its own.
func BenchmarkBillionRows(b *testing.B) {
	for b.Loop() {
		child := exec.CommandContext(b.Context(), os.Args[0])
		child.Env = append(os.Environ(), billionMapVariable+"="+filepath.Join(b.TempDir(), "map.lance"))
		if output, err := child.CombinedOutput(); err != nil {
			b.Fatalf("%v: %s", err, output)
		}
		peak := float64(child.ProcessState.SysUsage().(*syscall.Rusage).Maxrss)
		if runtime.GOOS != "darwin" {
			peak *= 1024
		}
		b.ReportMetric(peak/(1<<20), "peak-MiB")
	}
}

func writeAndSweepBillion(path string) {
	ctx := context.Background()
	labels := uniform(1_000_000_000)
	options := rowmap.Options{Sources: labels.Sources(synthetic.SourceRows), Destinations: destinations}
	writer := testkit.Must(rowmap.Create(ctx, path, options))
	testkit.Check(labels.Each(writer.WritePhysical))
	testkit.Check(writer.Close())

	reader := testkit.Must(rowmap.Open(ctx, path))
	defer reader.Close()
	translator := testkit.Must(sweep.New(sweep.Options{}, testkit.Must(sweep.Partition(reader, nil, destinationIDs()))))
	addresses, live := make([]uint64, synthetic.SourceRows), uint64(0)
	for _, source := range reader.Sources() {
		swept := testkit.Must(translator.Sweep(ctx, addresses, sweep.Address(source.ID, 0)))
		for _, address := range addresses[:swept] {
			if address != sweep.Deleted {
				live++
			}
		}
	}
	if live != reader.Counts().LiveRows() {
		panic(fmt.Sprintf("swept %d live rows of %d", live, reader.Counts().LiveRows()))
	}
}
