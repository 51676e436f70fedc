//go:build large

package bench

import (
	"bufio"
	"cmp"
	"flag"
	"fmt"
	"math/bits"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/internal/userio/synthetic"
	"github.com/rowremap/remap/sweep"
)

var upstreamProgram = flag.String("upstream", "", "the program built from bench/upstream")

// contest is a subject that a process with upstream's code has loaded too.
type contest struct {
	*subject
	ask func(format string, args ...any) uint64
	pid int
}

func (s *subject) save(name string, data []byte) string {
	path := filepath.Join(s.folder, name)
	testkit.Check(os.WriteFile(path, data, 0o600))
	return path
}

func newContest(t testing.TB, w synthetic.Workload) *contest {
	c := &contest{subject: newSubject(t, w)}
	labels, deleted := make([]uint16, c.rows), make([]byte, c.rows)
	for row, address := range c.moved {
		labels[row] = uint16(address>>32 - firstDestination)
		if address == sweep.Deleted {
			deleted[row] = 1
		}
	}
	c.save("labels.u16", mem.Bytes(labels))
	c.save("deleted.u8", deleted)
	if *upstreamProgram == "" {
		c.Fatal("-upstream is missing; run make bench-peers")
	}
	process := exec.Command(*upstreamProgram, c.folder)
	// By default Lance keeps two cores free for I/O.
	process.Env = append(os.Environ(), fmt.Sprint("LANCE_CPU_THREADS=", runtime.NumCPU()))
	process.Stderr = os.Stderr
	commands := testkit.Must(process.StdinPipe())
	answers := bufio.NewReader(testkit.Must(process.StdoutPipe()))
	testkit.Check(process.Start())
	c.pid = process.Process.Pid
	c.Cleanup(func() { testkit.Check(cmp.Or(commands.Close(), process.Wait())) })
	c.ask = func(format string, args ...any) (answer uint64) {
		fmt.Fprintf(commands, format+"\n", args...)
		testkit.Must(fmt.Fscanln(answers, &answer))
		return answer
	}
	c.ask("labels %d %d %d", synthetic.SourceRows, len(c.ids), firstDestination)
	return c
}

// pose hands upstream the addresses of some rows, and returns them and their translations.
func (c *contest) pose(rows []int) (addresses, want []uint64) {
	addresses, want = c.addressesOf(rows)
	c.save("addresses.u64", mem.Bytes(addresses))
	c.ask("addresses")
	return addresses, want
}

// agree checks our result and upstream's last one.
func (c *contest) agree(t testing.TB, got, want []uint64) {
	t.Helper()
	digest := uint64(1)
	for _, value := range want {
		digest = (bits.RotateLeft64(digest, 29) ^ value) * 0x9E3779B97F4A7C15
	}
	if ours, theirs := slices.Equal(got, want), c.ask("digest") == digest; !ours || !theirs {
		t.Fatalf("remap is right: %v; upstream is right: %v", ours, theirs)
	}
}

// side is one contender. A turn returns how long it took.
type side struct {
	name string
	turn func() time.Duration
}

func (c *contest) upstream(format string, args ...any) side {
	return side{"upstream", func() time.Duration {
		return turnTime(c.pid, func() time.Duration { return time.Duration(c.ask(format, args...)) })
	}}
}

// timed collects garbage first, or the benchmark's own large heap would keep remap
// from ever using memory twice. The loop that only stores needs none.
func timed(name string, run func()) side {
	return side{name, func() time.Duration {
		if name == "remap" {
			runtime.GC()
		}
		return turnTime(os.Getpid(), func() time.Duration {
			start := time.Now()
			run()
			return time.Since(start)
		})
	}}
}

// turnTime is the elapsed time that run returns. On one core it is at most the
// process's processor time, which leaves out what other programs took of that core.
func turnTime(pid int, run func() time.Duration) time.Duration {
	if runtime.NumCPU() > 1 {
		return run()
	}
	used := func() time.Duration {
		var now unix.Timespec
		testkit.Check(unix.ClockGettime(int32(^pid<<3|2), &now)) // as clock_getcpuclockid(3) on Linux
		return time.Duration(now.Nano())
	}
	before := used()
	elapsed := run()
	return min(elapsed, used()-before)
}

var patience = flag.Duration("patience", time.Hour, "a side takes no more turns once it has had this long")

// race runs the sides by turns, and reports the best turn under each name.
// Other load on the machine can only add time.
func race(b *testing.B, items int, sides ...side) {
	const leastTurns, leastTime = 3, 400 * time.Millisecond
	best, spent := map[string]time.Duration{}, make([]time.Duration, len(sides))
	for b.Loop() {
		for turn, start := 0, time.Now(); turn < leastTurns || time.Since(start) < leastTime; turn++ {
			for i, s := range sides {
				if spent[i] < *patience {
					took := s.turn()
					best[s.name], spent[i] = min(took, cmp.Or(best[s.name], took)), spent[i]+took
				}
			}
		}
	}
	b.ReportMetric(0, "ns/op")
	for name, took := range best {
		b.ReportMetric(float64(took)/float64(items), name+"-ns")
	}
}

// TestUpstreamAgrees has each side read the other's maps, and compares every row.
func TestUpstreamAgrees(t *testing.T) {
	for _, w := range workloads {
		for _, rows := range []uint64{1, 1025, 65536, 2_200_000} {
			for _, deleted := range []float64{0, 0.125, 0.999, 1} {
				t.Run(fmt.Sprint(w.name, "/", rows, "/", deleted), func(t *testing.T) {
					w.Rows, w.Deleted = rows, deleted
					c, got := newContest(t, w.Workload), make([]uint64, rows)
					c.write(defaultMap)
					c.write(compactMap)
					c.ask("write %s", upstreamMap)
					for _, name := range []string{defaultMap, compactMap, upstreamMap} {
						clear(got)
						c.with(name, 0, func(tr *sweep.Translator) { testkit.Must(tr.Sweep(t.Context(), got, 0)) })
						c.ask("sweep %s", name)
						c.agree(t, got, c.moved)
					}
				})
			}
		}
	}
}
