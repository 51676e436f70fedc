package simd

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

var edgeLengths = []int{0, 1, 7, 8, 9, 15, 16, 17, 63, 64, 65, 1023, 65535, 65536, 65537, 1<<18 + 65}

// randomLabels draws runs of about the given length from labels below limit.
func randomLabels(rng *rand.Rand, n, limit, run int, nulls float64) []uint16 {
	labels := make([]uint16, n)
	current := uint16(0)
	for i := range labels {
		if rng.IntN(run) == 0 {
			current = uint16(rng.IntN(limit))
		}
		labels[i] = current
		if rng.Float64() < nulls {
			labels[i] = Null
		}
	}
	return labels
}

func eachShape(t *testing.T, check func(t *testing.T, labels []uint16)) {
	rng := rand.New(rand.NewPCG(1, 2))
	for _, n := range edgeLengths {
		for _, shape := range []struct {
			limit, run int
			nulls      float64
		}{{1000, 1, 0.125}, {65535, 1, 0}, {3, 40, 0}, {40, 100, 0.3}, {1, 1, 0}, {2, 1, 0.9}, {1, 1, 1}} {
			labels := randomLabels(rng, n, shape.limit, shape.run, shape.nulls)
			t.Run(fmt.Sprint(n, shape), func(t *testing.T) { check(t, labels) })
		}
	}
}

// CI sets REMAP_EXPECT_KERNELS, so that a run meant for one CPU path cannot pass on another.
func TestKernelChoice(t *testing.T) {
	allowed := []string{"avx2", "neon", "go"}
	if want := os.Getenv("REMAP_EXPECT_KERNELS"); want != "" {
		allowed = []string{want}
	}
	if !slices.Contains(allowed, Kernels()) {
		t.Fatalf("kernels are %q, want one of %q", Kernels(), allowed)
	}
}

func TestPackMatchesLance(t *testing.T) {
	var values [Group]uint16
	for i := range values {
		values[i] = uint16(i)
	}
	packed := make([]byte, 1280)
	Pack(packed, &values, 10)
	if sum := crc32.ChecksumIEEE(packed); sum != 0x4f599626 {
		t.Fatalf("checksum %#x differs from that of a group that Lance packed", sum)
	}
}

func TestPackAndUnpackFollowTheLayout(t *testing.T) {
	rng := rand.New(rand.NewPCG(3, 4))
	for width := range 17 {
		packed := make([]byte, 128*width)
		for i := range packed {
			packed[i] = byte(rng.Uint32())
		}
		var want, got [Group]uint16
		for lane := range 64 {
			for bit := range 16 * width {
				r := bit / width
				word := binary.LittleEndian.Uint16(packed[2*(bit/16*64+lane):])
				want[128*(r%8)+64*(r/8)+lane] |= word >> (bit % 16) & 1 << (bit % width)
			}
		}
		got[5] = 99
		Unpack(&got, packed, width)
		if got != want {
			t.Errorf("Unpack is wrong at width %d", width)
		}
		again := slices.Repeat([]byte{0xAA}, len(packed))
		Pack(again, &want, width)
		if !slices.Equal(again, packed) {
			t.Errorf("Pack is wrong at width %d", width)
		}
	}
}

func TestBlendNulls(t *testing.T) {
	rng := rand.New(rand.NewPCG(5, 6))
	for _, share := range []float64{0, 0.125, 1} {
		got := [Group]uint16(randomLabels(rng, Group, 65535, 1, 0))
		want, wantNulls := got, 0
		var levels [Group]uint16
		for i := range levels {
			if rng.Float64() < share {
				levels[i], want[i] = 1, Null
				wantNulls++
			}
		}
		var packed [Group / 8]byte
		Pack(packed[:], &levels, 1)
		if nulls := BlendNulls(&got, &packed); got != want || nulls != wantNulls {
			t.Errorf("share %v: %d nulls, want %d; labels equal: %v", share, nulls, wantNulls, got == want)
		}
	}
}

func TestCountAndTally(t *testing.T) {
	eachShape(t, func(t *testing.T, labels []uint16) {
		want, got := new(Counters[uint32]), new(Counters[uint32])
		for _, label := range labels {
			want[label]++
		}
		Tally(labels, got)
		if *got != *want {
			t.Error("Tally is wrong")
		}
		for _, label := range []uint16{0, 1, 0x8000, Null} {
			if n := Count(labels, label); n != int(want[label]) {
				t.Errorf("Count(%d) = %d, want %d", label, n, want[label])
			}
		}
	})
}

func TestLookup(t *testing.T) {
	rng := rand.New(rand.NewPCG(7, 8))
	for _, size := range []int{1, 15, 16, 17, 300} {
		table := randomLabels(rng, size, 65536, 1, 0)
		for _, n := range edgeLengths {
			indices := randomLabels(rng, n, size, 1, 0)
			got := slices.Clone(indices)
			if !Lookup(got, table) || !slices.EqualFunc(got, indices, func(v, i uint16) bool { return v == table[i] }) {
				t.Fatalf("wrong for %d values and %d entries", n, size)
			}
			for _, outside := range []uint16{uint16(size), 0x1000, Null} {
				if copy(got, indices) > 0 {
					got[rng.IntN(n)] = outside
					if Lookup(got, table) {
						t.Fatalf("index %d passed in a table of %d", outside, size)
					}
				}
			}
		}
	}
}

func TestSweep(t *testing.T) {
	eachShape(t, func(t *testing.T, labels []uint16) {
		checkSweep(t, labels, uint64(0xFFFF_0000_FFFF_FFF0), 1<<32)
		checkSweep(t, labels, uint32(0x7FFF_FFF0), 1<<14)
	})
}

func checkSweep[T uint32 | uint64](t *testing.T, labels []uint16, first, stride T) {
	next := new(Counters[T])
	for label := range next {
		next[label] = first + T(label)*stride/2
	}
	wantNext := *next
	want := make([]T, len(labels)+1) // the last must stay untouched
	for i, label := range labels {
		want[i] = ^T(0)
		if label != Null {
			want[i] = wantNext[label]
			wantNext[label]++
		}
	}
	got := make([]T, len(want))
	Sweep(got, labels, next)
	if !slices.Equal(got, want) || !slices.Equal(next[:Null], wantNext[:Null]) {
		t.Errorf("wrong with %T counters", first)
	}
}

func TestSweepTwo(t *testing.T) {
	rng := rand.New(rand.NewPCG(15, 16))
	for _, n := range edgeLengths {
		labels, next := randomLabels(rng, n, 2, 1, 0), &Counters[uint64]{1<<63 + 7, 1 << 63}
		wantNext, want, got := *next, make([]uint64, n+1), make([]uint64, n+1)
		Sweep(want, labels, &wantNext)
		SweepTwo(got, labels, next)
		if !slices.Equal(got, want) || !slices.Equal(next[:Null], wantNext[:Null]) {
			t.Errorf("wrong for %d rows", n)
		}
	}
}

func TestSweepRuns(t *testing.T) {
	rng := rand.New(rand.NewPCG(11, 12))
	for _, n := range edgeLengths[:12] {
		for _, longest := range []int{1, 17, 255} {
			labels, lengths := randomLabels(rng, n, 30, 1, 0), make([]byte, n)
			var rows []uint16
			for i, label := range labels {
				lengths[i] = byte(rng.IntN(longest + 1))
				rows = append(rows, slices.Repeat([]uint16{label}, int(lengths[i]))...)
			}
			for _, room := range []int{len(rows), len(rows) / 2, len(rows) + 300} {
				checkSweepRuns(t, labels, lengths, rows, room, uint64(1<<32-100))
				checkSweepRuns(t, labels, lengths, rows, room, uint32(1<<31-100))
			}
		}
	}
}

func checkSweepRuns[T uint32 | uint64](
	t *testing.T, labels []uint16, lengths []byte, rows []uint16, room int, first T,
) {
	next := new(Counters[T])
	for label := range 30 {
		next[label] = first + T(label)
	}
	wantNext, want, got := *next, make([]T, min(room, len(rows))), make([]T, room+1)
	Sweep(want, rows[:len(want)], &wantNext)
	n := SweepRuns(got[:room], labels, lengths, next)
	if !slices.Equal(got[:n], want) || got[room] != 0 || !slices.Equal(next[:Null], wantNext[:Null]) {
		t.Errorf("wrong for %d runs in %d rows of %T", len(labels), room, first)
	}
}

func TestIncrease(t *testing.T) {
	rng := rand.New(rand.NewPCG(13, 14))
	for _, n := range edgeLengths[:12] {
		before, after, want := make([]uint32, n), make([]uint32, n), uint64(0)
		for i := range n {
			a, b := rng.Uint32()|1, rng.Uint32()|1
			before[i], after[i] = min(a, b), max(a, b)
			want += uint64(after[i] - before[i])
		}
		if sum, ok := Increase(before, after); sum != want || !ok {
			t.Errorf("%d counts: %d, %v, want %d", n, sum, ok, want)
		}
		for i := range n {
			fallen := slices.Clone(after)
			fallen[i] = before[i] - 1
			if _, ok := Increase(before, fallen); ok {
				t.Fatalf("count %d of %d fell unnoticed", i, n)
			}
		}
	}
}

func TestLocate(t *testing.T) {
	spans := []Span{{}, {Address: 5 << 32, Rows: 10, First: 100}, {Address: 2 << 32, Rows: 1 << 31, First: 1 << 30}, {}}
	inside, want := []uint64{5 << 32, 5<<32 | 9, 2<<32 | (1<<31 - 1)}, []uint32{100, 109, 3<<30 - 1}
	for _, outside := range []uint64{0, 5<<32 | 10, 1 << 32, 9 << 32, 2<<32 | 1<<31, ^uint64(0)} {
		rows := make([]uint32, 5)
		n := Locate(rows, append(slices.Clone(inside), outside, 5<<32), spans, make([]byte, 1), 3)
		if !slices.Equal(rows[:n], want) {
			t.Errorf("before %#x: rows %v, want %v", outside, rows[:n], want)
		}
	}
	if n := Locate(make([]uint32, 3), inside, spans, make([]byte, 1), 3); n != len(inside) {
		t.Errorf("handled %d of %d addresses", n, len(inside))
	}
}

func TestGather(t *testing.T) {
	table, next := []byte{1, 0, 0, 2, 0, 0x80, 0xFF, 0xFF, 0xFF, 7, 0, 0}, make([]uint64, 1)
	for entrySize, want := range map[int][]uint64{
		3: {2000 + 0xFFFFFF, 1000 + 1, 2000 + 0x800002, 1000 + 1},
		4: {1000 + 0x07FF, 1000 + 0x02000001, 2000 + 0xFFFF8000, 1000 + 0x02000001},
	} {
		got := make([]uint64, 4)
		Gather(got, []uint32{2, 0, 1, 0}, table, entrySize, []uint64{1000, 2000}, next)
		if !slices.Equal(got, want) {
			t.Errorf("entries of %d bytes: got %#x, want %#x", entrySize, got, want)
		}
	}
	defer func() {
		if recover() == nil {
			t.Error("an entry too near the end was read")
		}
	}()
	Gather(make([]uint64, 1), []uint32{3}, table, 3, []uint64{0}, next)
}

func TestKernelsDoNotAllocate(t *testing.T) {
	labels := make([]uint16, Group)
	dst, next, packed := make([]uint64, Group), new(Counters[uint64]), make([]byte, 1280)
	allocations := testing.AllocsPerRun(10, func() {
		Unpack((*[Group]uint16)(labels), packed, 10)
		BlendNulls((*[Group]uint16)(labels), (*[128]byte)(packed))
		Lookup(labels, []uint16{0})
		Count(labels, 0)
		Sweep(dst, labels, next)
	})
	if allocations != 0 {
		t.Fatalf("%v allocations", allocations)
	}
}

func BenchmarkKernel(b *testing.B) {
	const rows = 65536
	rng := rand.New(rand.NewPCG(9, 10))
	uniform, runs := randomLabels(rng, rows, 1000, 1, 0.125), randomLabels(rng, rows, 1000, 1000, 0.125)
	group, packed := new([Group]uint16), make([]byte, 1280)
	indices, table := make([]uint16, Group), make([]uint16, 16)
	dst, next := make([]uint64, rows), new(Counters[uint64])
	next[Null] = ^uint64(0)
	lengths, counts := make([]byte, rows/8), make([]uint32, rows)
	for i := 0; i < len(lengths); i += 2 {
		lengths[i] = byte(1 + rng.IntN(15))
		lengths[i+1] = 16 - lengths[i]
	}
	runLabels := randomLabels(rng, len(lengths), 1000, 1, 0)
	const tableRows, stride = 2_000_000, 256
	entries, addresses, located := bytes.Repeat([]byte{1}, 4*tableRows), make([]uint64, 16*rows), make([]uint32, stride)
	for i := range addresses {
		addresses[i] = rng.Uint64N(tableRows)
	}
	spans, shifts := []Span{{Rows: tableRows}}, make([]uint64, 1024)
	for _, kernel := range []struct {
		name         string
		rows         int
		chosen, twin func()
	}{
		{"unpack", Group, func() { Unpack(group, packed, 10) }, func() { unpackGo(group, packed, 10) }},
		{"pack", Group, func() { Pack(packed, group, 10) }, func() { packGo(packed, group, 10) }},
		{
			"blend", Group,
			func() { BlendNulls(group, (*[128]byte)(packed)) }, func() { blendNullsGo(group, (*[128]byte)(packed)) },
		},
		{"count", rows, func() { Count(uniform, 7) }, func() { countGo(uniform, 7) }},
		{"lookup", Group, func() { Lookup(indices, table) }, func() { lookupGo(indices, table) }},
		{"sweep-uniform", rows, func() { Sweep(dst, uniform, next) }, func() { sweepGo(dst, uniform, next) }},
		{"sweep-runs", rows, func() { Sweep(dst, runs, next) }, func() { sweepGo(dst, runs, next) }},
		{
			"sweep-stored-runs", rows,
			func() { SweepRuns(dst, runLabels, lengths, next) }, func() { sweepRunsGo(dst, runLabels, lengths, next) },
		},
		{"increase", rows, func() { Increase(counts, counts) }, func() { increaseGo(counts, counts) }},
		{"locate-gather", len(addresses), func() {
			for i := 0; i < len(addresses); i += stride {
				Locate(located, addresses[i:i+stride], spans, entries, 4)
				Gather(dst, located, entries, 4, shifts, addresses[i+stride:])
			}
		}, func() {
			for i := 0; i < len(addresses); i += stride {
				locateGo(located, addresses[i:i+stride], spans)
				gatherGo(dst, located, entries, 4, shifts, 22)
			}
		}},
	} {
		for i, run := range []func(){kernel.chosen, kernel.twin} {
			b.Run(kernel.name+"/"+[]string{Kernels(), "twin"}[i], func(b *testing.B) {
				for b.Loop() {
					run()
				}
				b.ReportMetric(float64(b.Elapsed())/float64(b.N*kernel.rows), "ns/row")
			})
		}
	}
}
