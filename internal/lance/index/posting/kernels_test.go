package posting

import (
	"bytes"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/mem"
)

// noisy returns buffers full of values that a kernel must not take for its own.
func noisy(random *rand.Rand) *buffers {
	w := new(buffers)
	for _, values := range [][]uint32{w.steps[:], w.counts[:], w.kept[:], w.keys[:], mem.Cast[uint32](w.padded[3:])} {
		for i := range values {
			values[i] = random.Uint32() >> random.IntN(32)
		}
	}
	return w
}

func TestKeepAndSplitEqualTheirTwins(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	documents, _, _ := sample(5000, 0, 0.3)
	refused := 0
	for turn := range 8 * LargeBlock {
		got := noisy(random)
		n := 1 + turn%LargeBlock
		previous := random.IntN(3)*100 - 1
		got.pending = random.IntN(LargeBlock)
		for i := range n {
			got.steps[i] = 1 + random.Uint32N(18)
			got.counts[i] = max(random.Uint32N(mostFrequent+1)>>random.IntN(30), 1)
		}
		switch at := max(n-1-random.IntN(2)*random.IntN(n), 0); random.IntN(6) {
		case 0:
			got.steps[at] = []uint32{0, 5001, 1 << 31, math.MaxUint32}[random.IntN(4)]
		case 1:
			got.counts[at] = []uint32{0, mostFrequent + 1, math.MaxUint32}[random.IntN(3)]
		case 2:
			// The last document, or the one after it.
			got.steps[n-1] = uint32(4999 + random.IntN(2) - previous)
			for _, step := range got.steps[:n-1] {
				got.steps[n-1] -= step
			}
		}
		want := *got
		last := want.keepScalar(documents, n, previous)
		if found := got.keep(documents, n, previous); found != last {
			t.Fatalf("turn %d: the last document is %d, want %d", turn, found, last)
		}
		if last < 0 {
			refused++
			continue
		}
		sameDocuments := slices.Equal(got.kept[:got.pending], want.kept[:want.pending])
		if !sameDocuments || !slices.Equal(got.keys[:got.pending], want.keys[:want.pending]) {
			t.Fatalf("turn %d: other postings are kept", turn)
		}
		got = noisy(random)
		want = *got
		s := want.splitScalar(n)
		if found := got.split(n); found != s || !sameBlock(got, &want, n) {
			t.Fatalf("turn %d: split gives %v, want %v, or other values", turn, found, s)
		}
		for _, frequency := range []uint32{0, frequencyOf(s.leastKey), s.highestCount - 1, s.highestCount} {
			least := leastAboveScalar(got.keys[:n], frequency)
			if found := leastAbove(got.keys[:n], frequency); found != least {
				t.Fatalf("turn %d: the least key above %d is %#x, want %#x", turn, frequency, found, least)
			}
		}
	}
	if refused < LargeBlock || refused > 5*LargeBlock {
		t.Errorf("%d blocks were refused", refused)
	}
}

func sameBlock(a, b *buffers, n int) bool {
	return slices.Equal(a.steps[:n], b.steps[:n]) && slices.Equal(a.counts[:n], b.counts[:n])
}

func checkReadTail(t *testing.T, got *buffers, data []byte, n int) bool {
	want := *got
	ok := want.readTailScalar(data, n)
	if got.readTail(data, n) != ok || ok && !sameBlock(got, &want, n) {
		t.Fatalf("%d postings are read differently from %x", n, data)
	}
	return ok
}

func TestTailsEqualTheirTwins(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for turn := range 8 * LargeBlock {
		w := noisy(random)
		n := 1 + turn%(LargeBlock-1)
		widest := []int{7, 21, 28, 29, 32}[random.IntN(5)]
		for i := range n {
			w.steps[i] = 1<<random.IntN(widest) - random.Uint32N(2)
			w.counts[i] = random.Uint32N(mostFrequent) >> random.IntN(30)
			w.steps[i] |= random.Uint32N(w.steps[i]+1) * random.Uint32N(2)
		}
		want := varints(slices.Concat(w.steps[:n], w.counts[:n])...)
		if got := w.appendTail([]byte{9}, n, slices.Max(w.steps[:n])); got[0] != 9 || !bytes.Equal(got[1:], want) {
			t.Fatalf("%d postings are written as %x, want %x", n, got[1:], want)
		}
		if !checkReadTail(t, noisy(random), want, n) {
			t.Fatalf("%d postings in %x are refused", n, want)
		}
		flipped := slices.Clone(want)
		flipped[random.IntN(len(want))] ^= 0x80
		for _, data := range [][]byte{
			nil, want[1:], flipped, slices.Concat(want, []byte{0}), slices.Concat(want, []byte{0x80}),
			make([]byte, 8*n),
		} {
			checkReadTail(t, w, data, n)
		}
	}
}

func FuzzTail(f *testing.F) {
	f.Add(uint8(2), varints(1<<27, 300, 1, 2))
	f.Fuzz(func(t *testing.T, n uint8, data []byte) { checkReadTail(t, new(buffers), data, max(int(n), 1)) })
}

func TestNormsRoundDown(t *testing.T) {
	for norm := range uint8(240) {
		if least, most := lengthOf(norm), lengthOf(norm+1)-1; normOf(least) != norm || normOf(most) != norm {
			t.Errorf("the lengths from %d to %d have the norms from %d to %d, want %d",
				least, most, normOf(least), normOf(most), norm)
		}
	}
}

func BenchmarkKernel(b *testing.B) {
	const n = SmallBlock
	random := rand.New(rand.NewPCG(7, 8))
	documents, _, _ := sample(40000, 0, 0.05)
	w := noisy(random)
	fill := func() {
		for i := range n {
			w.steps[i] = 1 + random.Uint32N(300)
			w.counts[i] = 1 + random.Uint32N(8)/7
		}
	}
	fill()
	tail := w.appendTailScalar(nil, n)
	packed := appendPacked(nil, w.steps[:n], 9)
	out := make([]byte, 0, 16*n)
	for _, k := range []struct {
		name         string
		chosen, twin func()
	}{
		{
			"unpack",
			func() { unpack(w.steps[:n], packed, 9) },
			func() { unpackFour(mem.Cast[uint64](w.steps[:n]), mem.Cast[uint64](packed), 2, 9) },
		},
		{
			"pack",
			func() { appendPacked(out, w.steps[:n], 9) },
			func() { packFour(mem.Cast[uint64](packed), mem.Cast[uint64](w.steps[:n]), 2, 9) },
		},
		{
			"keep",
			func() { w.pending = 0; w.keep(documents, n, -1) },
			func() { w.pending = 0; w.keepScalar(documents, n, -1) },
		},
		{"split", func() { w.split(n) }, func() { w.splitScalar(n) }},
		{
			"leastAbove",
			func() { out[:1][0] = byte(leastAbove(w.keys[:n], 1)) },
			func() { out[:1][0] = byte(leastAboveScalar(w.keys[:n], 1)) },
		},
		{"readTail", func() { w.readTail(tail, n) }, func() { w.readTailScalar(tail, n) }},
		{"appendTail", func() { w.appendTail(out, n, 300) }, func() { w.appendTailScalar(out, n) }},
	} {
		for i, run := range []func(){k.chosen, k.twin} {
			b.Run(k.name+[]string{"/chosen", "/twin"}[i], func(b *testing.B) {
				fill()
				for b.Loop() {
					run()
				}
			})
		}
	}
}
