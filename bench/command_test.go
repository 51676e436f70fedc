//go:build large

package bench

import (
	"flag"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/sweep"
)

var (
	remapProgram = flag.String("remap", "", "the remap command")
	python       = flag.String("python", "", "a Python that has pyarrow and NumPy")
)

// BenchmarkCommand times `remap translate` as a whole process. Times are per address.
func BenchmarkCommand(b *testing.B) {
	if *remapProgram == "" || *python == "" {
		b.Fatal("-remap or -python is missing; run make bench-peers")
	}
	for _, rows := range sizes {
		b.Run(fmt.Sprint(rows/1e6, "M/uniform"), func(b *testing.B) { newSubject(b, uniform(rows)).raceCommands(b) })
	}
}

func (s *subject) raceCommands(b *testing.B) {
	const count = 100_000_000
	s.write(defaultMap)
	rng, rows := rand.New(rand.NewPCG(5, 6)), make([]int, count)
	for i := range rows {
		rows[i] = rng.IntN(s.rows)
	}
	addresses, want := s.addressesOf(rows)
	raw, in := s.save("in.u64", mem.Bytes(addresses)), func(name string) string { return filepath.Join(s.folder, name) }
	translate := func(from, to string) *process {
		ids := fmt.Sprint(s.ids[0], "-", s.ids[len(s.ids)-1])
		return &process{output: in(to), args: []string{
			*remapProgram, "translate", from, "-o", in(to), "--map", s.path(defaultMap), "--destination-ids", ids,
		}}
	}

	b.Run("u64", func(b *testing.B) {
		ours := translate(raw, "out.u64")
		copying := &process{output: in("copy"), args: []string{"cp", raw, in("copy")}}
		const copyAndSync = `cp "$0" "$1" && sync "$1"`
		syncing := &process{output: in("copy"), args: []string{"sh", "-c", copyAndSync, raw, in("copy")}}
		race(b, count, copying.side("cp"), syncing.side("cp-sync"), ours.side("remap"))
		b.ReportMetric(ours.peakMiB, "remap-MiB")
		ours.check(b, want)
	})
	b.Run("parquet", func(b *testing.B) {
		labels := make([]uint16, s.rows)
		for row, address := range s.moved {
			labels[row] = uint16(address>>32 - firstDestination)
			if address == sweep.Deleted {
				labels[row] = 0xFFFF
			}
		}
		const toParquet = "import sys, dense_table; dense_table.to_parquet(*sys.argv[1:])"
		(&process{args: []string{*python, "-Bc", toParquet, raw, in("in.parquet")}}).run()
		ours := translate(in("in.parquet"), "out.parquet")
		script := &process{output: in("script.parquet"), args: []string{
			*python, "dense_table.py", s.save("labels.i16", mem.Bytes(labels)), in("in.parquet"), in("script.parquet"),
			fmt.Sprint(synthetic.SourceRows), fmt.Sprint(firstDestination),
		}}
		race(b, count, script.side("script"), ours.side("remap"))
		for name, p := range map[string]*process{"remap": ours, "script": script} {
			b.ReportMetric(p.peakMiB, name+"-MiB")
			b.ReportMetric(8*float64(testkit.Must(os.Stat(p.output)).Size())/count, name+"-bits")
			p.check(b, want)
		}
	})
	b.Run("one-address", func(b *testing.B) {
		ours := translate(s.save("one.u64", mem.Bytes(addresses[:1])), "out.u64")
		race(b, 1, ours.side("remap"), (&process{args: []string{*remapProgram, "--help"}}).side("help"))
		ours.check(b, want[:1])
	})
}

// process is a command line, the file that it makes, and its highest resident memory.
type process struct {
	args    []string
	output  string
	peakMiB float64
}

// run asks GNU time for the memory, as a child of this large process would inherit its peak.
func (p *process) run() time.Duration {
	testkit.Check(os.RemoveAll(p.output))
	testkit.Check(exec.Command("sync").Run())
	start := time.Now()
	output, err := exec.Command("time", append([]string{"-f", " %M"}, p.args...)...).CombinedOutput()
	took := time.Since(start)
	if err != nil {
		panic(fmt.Sprintf("%q: %v: %s", p.args, err, output))
	}
	words := strings.Fields(string(output))
	p.peakMiB = max(p.peakMiB, testkit.Must(strconv.ParseFloat(words[len(words)-1], 64))/1024)
	return took
}

func (p *process) side(name string) side { return side{name, p.run} }

func (p *process) check(b *testing.B, want []uint64) {
	input := numfile.Input{Kind: numfile.Addresses, Path: p.output}
	testkit.Check(numfile.Read(b.Context(), input, make([]uint64, 1<<16), func(got []uint64) error {
		if len(got) > len(want) || !slices.Equal(got, want[:len(got)]) {
			b.Fatalf("%s is wrong", p.output)
		}
		want = want[len(got):]
		return nil
	}))
	if len(want) > 0 {
		b.Fatalf("%s is too short", p.output)
	}
}
