package bench

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"runtime"
	"runtime/debug"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/simd"
	"github.com/rowremap/remap/sweep"
)

const (
	block      = counts.DefaultBlockRows
	labelWidth = 10
)

// packedGroup is 1,024 rows as a map stores them.
type packedGroup struct {
	levels [simd.Group / 8]byte
	values [simd.Group / 8 * labelWidth]byte
}

func (w *workload) packedGroups() []packedGroup {
	groups := make([]packedGroup, (len(w.labels)+simd.Group-1)/simd.Group)
	for g := range groups {
		var values, levels [simd.Group]uint16
		for i := range copy(values[:], w.labels[g*simd.Group:]) {
			if w.deleted[g*simd.Group+i] {
				values[i], levels[i] = 0, 1
			}
		}
		simd.Pack(groups[g].values[:], &values, labelWidth)
		simd.Pack(groups[g].levels[:], &levels, 1)
	}
	return groups
}

func plainUnpack(dst *[simd.Group]uint16, src []byte, width int) {
	for lane := range 64 {
		for r := range 16 {
			word, shift := r*width/16, r*width%16
			value := binary.LittleEndian.Uint16(src[2*(64*word+lane):]) >> shift
			if shift+width > 16 {
				value |= binary.LittleEndian.Uint16(src[2*(64*word+64+lane):]) << (16 - shift)
			}
			dst[128*(r%8)+64*(r/8)+lane] = value & (1<<width - 1)
		}
	}
}

// BenchmarkSweep goes from encoded bytes to addresses, a block at a time into a
// reused buffer. Only our side parses chunks and checks the counts.
func BenchmarkSweep(b *testing.B) {
	w := newWorkload(sizes[0])
	rows, translator, groups := len(w.labels), w.open(b), w.packedGroups()
	got, want := make([]uint64, block), make([]uint64, block)
	b.Run(simd.Kernels(), func(b *testing.B) {
		compare(b, rows, false, func() {
			for first := 0; first < rows; first += block {
				testkit.Must(translator.Sweep(b.Context(), got, addressOf(first)))
			}
		}, func() {
			var values, levels [simd.Group]uint16
			next := make([]uint32, destinations)
			for g := range groups {
				plainUnpack(&values, groups[g].values[:], labelWidth)
				plainUnpack(&levels, groups[g].levels[:], 1)
				out := want[g*simd.Group%block:][:min(simd.Group, rows-g*simd.Group)]
				for i := range out {
					if label := values[i]; levels[i] == 0 {
						out[i] = sweep.Address(w.ids[label], next[label])
						next[label]++
					} else {
						out[i] = sweep.Deleted
					}
				}
			}
		})
		if !slices.Equal(got, want) {
			b.Fatal("the two sides disagree")
		}
	})
}

// BenchmarkRank counts one label over a full block; an item is one block.
func BenchmarkRank(b *testing.B) {
	const ranks = destinations
	labels := newWorkload(block).labels
	var got, want int
	compare(b, ranks, false, func() {
		for label := range uint16(ranks) {
			got += simd.Count(labels, label)
		}
	}, func() {
		for label := range uint16(ranks) {
			want += plainCount(labels, label)
		}
	})
	if got != want {
		b.Fatal("the two sides disagree")
	}
}

func plainCount(labels []uint16, label uint16) (n int) {
	for _, l := range labels {
		if l == label {
			n++
		}
	}
	return n
}

// BenchmarkRandomOrder translates every address once, set-up included. We start
// from the unopened file, and the Go map from decoded labels. It either grows as
// it is built or is told its size first.
func BenchmarkRandomOrder(b *testing.B) {
	for _, rows := range sizes {
		w := newWorkload(rows)
		addresses, got, want := make([]uint64, rows), make([]uint64, rows), make([]uint64, rows)
		for i, row := range rand.New(rand.NewPCG(1, 2)).Perm(rows) {
			addresses[i], got[i], want[i] = addressOf(row), 1, 2
		}
		for i, name := range []string{"growing", "presized"} {
			b.Run(fmt.Sprint(rows, "/", name), func(b *testing.B) {
				compare(b, rows, true,
					func() { testkit.Check(w.open(b).Batch(b.Context(), got, addresses)) },
					func() { w.throughGoMap(want, addresses, i*rows) })
				if !slices.Equal(got, want) {
					b.Fatal("the two sides disagree")
				}
				translator := w.open(b)
				allocated := allocatedBy(func() { testkit.Check(translator.Batch(b.Context(), got, addresses)) })
				b.ReportMetric(float64(allocated)/float64(rows), "extra-B/row")
			})
		}
	}
}

func (w *workload) throughGoMap(dst, addresses []uint64, sizeHint int) {
	moved, next := make(map[uint64]uint64, sizeHint), make([]uint32, destinations)
	for row, label := range w.labels {
		if w.deleted[row] {
			moved[addressOf(row)] = sweep.Deleted
			continue
		}
		moved[addressOf(row)] = sweep.Address(w.ids[label], next[label])
		next[label]++
	}
	for i, address := range addresses {
		dst[i] = moved[address]
	}
}

func allocatedBy(run func()) uint64 {
	defer debug.SetGCPercent(debug.SetGCPercent(-1))
	var before, after runtime.MemStats
	runtime.GC()
	runtime.GC() // the second empties the pools
	runtime.ReadMemStats(&before)
	run()
	runtime.ReadMemStats(&after)
	return after.TotalAlloc - before.TotalAlloc
}

// BenchmarkBitmap translates a set of addresses; an item is one set bit. Both
// sides use the same dense table, so the baseline translates as fast as it can.
func BenchmarkBitmap(b *testing.B) {
	w := newWorkload(sizes[0])
	translator := w.open(b)
	testkit.Check(translator.Prepare(b.Context()))
	for _, percent := range []float64{0.1, 1, 50} {
		b.Run(fmt.Sprint(percent, "%"), func(b *testing.B) {
			rng, set := rand.New(rand.NewPCG(3, 4)), roaring64.New()
			for row := range w.labels {
				if rng.Float64()*100 < percent {
					set.Add(addressOf(row))
				}
			}
			var want *roaring64.Bitmap
			addPerBit := func() {
				want = roaring64.New()
				for bits := set.Iterator(); bits.HasNext(); {
					if address := testkit.Must(translator.Lookup(b.Context(), bits.Next())); address != sweep.Deleted {
						want.Add(address)
					}
				}
			}
			b.Run("objects", func(b *testing.B) {
				var got *roaring64.Bitmap
				ours := func() { got = testkit.Must(translator.Bitmap(b.Context(), set)) }
				compare(b, int(set.GetCardinality()), false, ours, addPerBit)
				if !got.Equals(want) {
					b.Fatal("the two sides disagree")
				}
			})
			// Only our side parses and serializes here.
			b.Run("stored", func(b *testing.B) {
				stored, got := testkit.Must(set.ToBytes()), []byte(nil)
				ours := func() { got = testkit.Must(translator.AppendBitmap(b.Context(), got[:0], stored)) }
				compare(b, int(set.GetCardinality()), false, ours, addPerBit)
				if !slices.Equal(got, testkit.Must(want.ToBytes())) {
					b.Fatal("the two sides disagree")
				}
			})
		})
	}
}
