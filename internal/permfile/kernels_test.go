package permfile

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/mem"
)

// lengths lie around the edges of vectors, words and blocks.
var lengths = []int{0, 1, 3, 4, 5, 7, 8, 9, 15, 16, 17, 63, 64, 65, 127, 128, 129, 1000, 4097, 65535, 65536, 65537}

func randomBelow(random *rand.Rand, n int, limit uint64) []uint64 {
	values := make([]uint64, n)
	for i := range values {
		values[i] = random.Uint64N(limit)
	}
	return values
}

// randomBits returns a bitmap of n bits, and the indexes of those that are set.
func randomBits(random *rand.Rand, n int, share float64) (words, set []uint64) {
	words = make([]uint64, wordsFor(n))
	for i := range uint64(n) {
		if random.Float64() < share {
			words[i/64] |= 1 << (i % 64)
			set = append(set, i)
		}
	}
	return words, set
}

func TestUnpack(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for width := range maxWidth + 1 {
		for _, n := range lengths[:len(lengths)-3] {
			want := randomBelow(random, n, 1<<width)
			f := framed{base: 5, width: width, fields: appendFields(nil, want, 0, width)}
			for i := range want {
				want[i] += 5
			}
			got, twin := make([]uint64, n), make([]uint64, n)
			f.unpack(got)
			f.unpackGo(twin)
			if !slices.Equal(got, want) || !slices.Equal(twin, want) {
				t.Fatalf("%d fields of %d bits differ", n, width)
			}
		}
	}
}

var shares = []float64{0, 0.01, 0.25, 0.99, 1}

func TestListBits(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var indexes, twin bitIndexes
	for _, share := range shares {
		for _, n := range lengths {
			words, set := randomBits(random, n, share)
			list := func(dst []uint64) bool { return indexes.list(allLive(dst), len(dst), words, 0, anyNumber) }
			got := make([]uint64, len(set)+1)
			if list(got) || len(set) > 0 && list(got[2:]) {
				t.Fatalf("%d bits fill another length", len(set))
			}
			if !list(got[1:]) || !slices.Equal(got[1:], set) {
				t.Fatalf("the list of %d of %d bits differs", len(set), n)
			}
			if len(set) > 0 && indexes.list(allLive(got), len(set), words, 0, identity(set[len(set)-1])) {
				t.Fatalf("the last of %d bits is taken, though it is out of range", len(set))
			}
			for part := range slices.Chunk(words, indexWords) {
				if !slices.Equal(indexes[:indexes.fill(part, nil)], twin[:twin.fillGo(part)]) {
					t.Fatalf("the twin's list of %d of %d bits differs", len(set), n)
				}
				if vectorized {
					checkNumberBits(t, part, twin[:countBits(part)])
				}
			}
		}
	}
}

func checkNumberBits(t *testing.T, words []uint64, indexes []uint16) {
	const base = 7<<32 - 1000
	room := numberBitsRoom(len(words))
	got, want := make([]uint64, room+1), make([]uint64, len(indexes))
	for i, index := range indexes {
		want[i] = base + uint64(index)
	}
	if listed := numberBits(got[:room], words, base); !slices.Equal(got[:listed], want) || got[room] != 0 {
		t.Fatalf("the numbers of %d bits in %d words differ", len(indexes), len(words))
	}
}

func TestFieldsOfAnyWidthBecomeAddressesOfUnevenDestinations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for width := 2; width <= 28; width++ {
		const base = 5
		half := uint64(1) << (width - 1)
		// The second has several destinations that end in one page.
		for _, totals := range [][]uint64{{half - 1, half + 1 + base}, {half - 1, 1, 1, half - 1 + base}} {
			n := numberingOf(totals, 0)
			for _, rows := range []int{63, 64, 65, 2*len(tile{}) + 9, 5000} {
				fields := randomBelow(random, rows, 1<<width)
				fields[rows*3/4] = half
				f := framed{base: base, width: width, fields: appendFields(nil, fields, 0, width)}
				got := make([]uint64, rows)
				if !f.unpackNumbered(got, n, new(tile)) {
					t.Fatalf("%d fields of %d bits are refused", rows, width)
				}
				for i, field := range fields {
					destination, offset := n.Locate(base + field)
					if want := n.starts[destination] + uint64(offset); got[i] != want {
						t.Fatalf("field %d of %d bits gives %x, want %x", i, width, got[i], want)
					}
				}
				for _, f.base = range []uint64{base + half, 1 << 31, 1 << 32} {
					if f.unpackNumbered(got, n, new(tile)) {
						t.Fatalf("fields of %d bits above %d are taken, though they are out of range", width, f.base)
					}
				}
			}
		}
	}
}

func TestSelectRun(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for width := 1; width <= maxMergeWidth; width++ {
		for _, n := range lengths[:len(lengths)-3] {
			planes := randomBelow(random, n*width, NoPosition)
			for run := range uint64(1) << width {
				got, twin := make([]uint64, n), make([]uint64, n)
				selectRun(got, planes, width, run)
				selectRunGo(twin, planes, width, run)
				if !slices.Equal(got, twin) {
					t.Fatalf("run %d of %d words with %d planes differs", run, n, width)
				}
			}
		}
	}
}

// TestPlacement puts numbers in stretches of any length, and from some point on also side by side.
func TestPlacement(t *testing.T) {
	const base = 7<<32 - 1000
	random := rand.New(rand.NewPCG(1, 2))
	for _, share := range shares {
		for _, n := range lengths {
			deleted, gone := randomBits(random, n, share)
			live := n - len(gone)
			indexes := make([]uint16, 0, live+indexOverread)
			want := make([]uint64, n)
			for row := range want {
				want[row] = NoPosition
				if deleted[row/64]>>(row%64)&1 == 0 {
					indexes = append(indexes, uint16(random.Uint32()))
					want[row] = base + uint64(indexes[len(indexes)-1])
				}
			}
			twin := &placement{rows: make([]uint64, n), deleted: deleted}
			twin.placeGo(indexes, base, n)
			twin.finish()
			if !slices.Equal(twin.rows, want) {
				t.Fatalf("the twin places %d of %d rows otherwise", live, n)
			}
			for _, direct := range []int{0, random.IntN(live + 1), live} {
				out := &placement{rows: make([]uint64, n), deleted: deleted, missing: live}
				for done := 0; done < live; {
					stretch := indexes[done:min(done+1+random.IntN(1<<random.IntN(12)), live)]
					if done >= direct && random.IntN(2) == 0 {
						widen(out.take(len(stretch)), stretch, base)
					} else {
						out.put(stretch, base)
					}
					done += len(stretch)
				}
				out.finish()
				if !slices.Equal(out.rows, want) {
					t.Fatalf("placing %d of %d rows differs, with at least %d put directly", live, n, direct)
				}
			}
		}
	}
}

func TestBitmapWithoutZeros(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, share := range shares {
		for _, n := range lengths[1:] {
			words, _ := randomBits(random, n, share)
			want := mem.Bytes(words)
			decode := func(stored []byte) ([]byte, error) {
				bitmap := make([]byte, len(want))
				c := cursor{data: stored}
				new(decoder).nonzero(bitmap, &c)
				return bitmap, c.end()
			}
			stored := appendNonzero(nil, want)
			if got, err := decode(stored); err != nil || !slices.Equal(got, want) {
				t.Fatalf("%d bits differ, or %v", n, err)
			}
			if _, err := decode(stored[:len(stored)-1]); err == nil {
				t.Fatalf("%d bits are taken without their last byte", n)
			}
			if len(words)%8 == 0 {
				continue
			}
			stored[len(words)] = 1
			if _, err := decode(append(stored, 1)); err == nil {
				t.Fatalf("a mark past %d bits is taken", n)
			}
		}
	}
}

func TestSpread(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, share := range shares {
		for _, n := range lengths {
			words, set := randomBits(random, n, share)
			want := randomBelow(random, n, 1<<63)
			for _, row := range set {
				want[row] = NoPosition
			}
			live := slices.DeleteFunc(slices.Clone(want), func(value uint64) bool { return value == NoPosition })
			got := append(make([]uint64, len(set)), live...)
			twin := slices.Clone(got)
			spread(got, words, len(live))
			spreadGo(twin, words, len(set))
			if !slices.Equal(got, want) || !slices.Equal(twin, want) {
				t.Fatalf("spreading %d rows with %d deleted differs", n, len(set))
			}
		}
	}
}

func TestNumbering(t *testing.T) {
	for _, c := range []struct {
		sizes  []uint64
		step   uint64 // between starts
		isEven bool
	}{
		{[]uint64{1}, 0, true},
		{[]uint64{1, 1, 1}, 1 << 32, true},
		{[]uint64{1024, 1024, 3}, 1024, true},
		{[]uint64{1 << 31}, 0, true},
		{[]uint64{715827883, 715827883, 715827882}, 1 << 32, true},
		{append(slices.Repeat([]uint64{65537}, 32767), 32769), 1 << 32, true},
		{[]uint64{7, 7, 0}, 1 << 32, true},
		{[]uint64{7, 7, 8}, 1 << 32, false},
		{[]uint64{7, 7}, 1 << 33, false},
		{[]uint64{0, 5000, 0, 1, 1, 0, 9}, 1 << 32, false},
		{[]uint64{1<<32 - 1, 1<<32 - 1, 1<<32 - 1}, 1 << 32, false},
	} {
		before := []uint64{0}
		var starts, positions, want []uint64
		for i, size := range c.sizes {
			starts = append(starts, 77+uint64(i)*c.step)
			for k := range min(size, 5) {
				positions = append(positions, before[i]+k, before[i]+size-1-k)
				want = append(want, starts[i]+k, starts[i]+size-1-k)
			}
			before = append(before, before[i]+size)
		}
		n := newNumbering(before, starts)
		for i, position := range positions {
			if destination, offset := n.Locate(position); starts[destination]+uint64(offset) != want[i] {
				t.Fatalf("position %d is at %d:%d", position, destination, offset)
			}
		}
		got := slices.Clone(positions)
		if n.isEven != c.isEven || !n.apply(got) || !slices.Equal(got, want) {
			t.Errorf("the numbers of %d destinations of first %d rows differ", len(c.sizes), c.sizes[0])
		}
		for _, outside := range []uint64{before[len(starts)], 1 << 40, 1 << 63, NoPosition} {
			for at := range 11 {
				values := make([]uint64, 11)
				values[at] = outside
				if n.apply(values) {
					t.Fatalf("position %d at %d is taken", outside, at)
				}
			}
		}
	}
}

// numberingOf gives destinations of some sizes consecutive fragment ids.
func numberingOf(sizes []uint64, firstID uint64) *Numbering {
	before := []uint64{0}
	var starts []uint64
	for i, size := range sizes {
		before = append(before, before[i]+size)
		starts = append(starts, (firstID+uint64(i))<<32)
	}
	return newNumbering(before, starts)
}

func TestAddressesInUnevenDestinations(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, sizes := range [][]uint64{
		{0, 1},
		{1, 2},
		{3000, 0, 0, 1096},
		{1 << 29, 1 << 30, 1 << 29},
		{1 << 29, 1 << 30, 1<<29 + 1},
		append(randomBelow(random, 500, 3), 1<<20),
		randomBelow(random, 1000, 3),
		randomBelow(random, 1000, 5000),
		randomBelow(random, 60_000, 1<<16),
	} {
		for _, firstID := range []uint64{0, 1<<32 - 1 - uint64(len(sizes))} {
			n := numberingOf(sizes, firstID)
			positions := randomBelow(random, 4099, n.live())
			for _, end := range n.before {
				positions = append(positions, max(end, 1)-1, min(end, n.live()-1))
			}
			got, twin := make([]uint64, len(positions)), make([]uint64, len(positions))
			if settled := n.numberByPages(got, positions); settled != n.numberByPagesGo(twin, positions) {
				t.Fatalf("the twin does not stop after %d positions in %d destinations", settled, len(sizes))
			}
			if !slices.Equal(got, twin) || !n.number(got, positions) {
				t.Fatalf("the twin differs, or a position is refused, in %d destinations", len(sizes))
			}
			for i, position := range positions {
				destination := holder(n.before, position)
				if want := n.starts[destination] + position - n.before[destination]; got[i] != want {
					t.Fatalf("position %d in %d destinations is %#x, not %#x", position, len(sizes), got[i], want)
				}
			}
			for _, outside := range []uint64{n.live(), n.live() + 1, 2*n.live() - 1, 1 << 32, NoPosition} {
				for at := range 17 {
					values := slices.Clone(positions[:17])
					values[at] = outside
					if n.apply(values) {
						t.Fatalf("position %d at %d is taken for one of %d", outside, at, n.live())
					}
				}
			}
		}
	}
}

func TestNarrow(t *testing.T) {
	for _, n := range lengths {
		values := randomBelow(rand.New(rand.NewPCG(1, 2)), n, NoPosition)
		got := make([]uint32, n)
		narrow(got, values)
		if !slices.EqualFunc(got, values, func(low uint32, value uint64) bool { return low == uint32(value) }) {
			t.Fatalf("%d values differ", n)
		}
	}
}

func TestRepeatsBeyondTheBitmapAreFound(t *testing.T) {
	for positions, valid := range map[[6]uint64]bool{
		{5, 0, 3, 2, 4, 1}: true, {5, 0, 3, 3, 4, 1}: false, {5, 0, 3, 2, 4, 2}: false, {3, 0, 3, 4, 4, 1}: false,
	} {
		unique := newBijection(6, 2)
		if unique.add(positions[:]) >= 0 || (unique.lateFault() == "") != valid {
			t.Errorf("%v is misjudged", positions)
		}
	}
}

func TestSequencesHoldTheWidestPositions(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	unordered := append(randomBelow(random, 500, maxRows), 0, maxRows-1)
	for _, want := range [][]uint64{unordered, slices.Sorted(slices.Values(unordered))} {
		got := make([]uint64, len(want))
		c := cursor{data: new(encoder).appendSequence(nil, want)}
		err := new(decoder).sequence(t.Context(), allLive(got), &c, anyNumber, nil)
		if err != nil || !slices.Equal(got, want) {
			t.Errorf("they differ, or %v", err)
		}
	}
}

// BenchmarkKernel times each kernel and its twin on one block.
func BenchmarkKernel(b *testing.B) {
	const rows, width = 1 << 16, 21
	random := rand.New(rand.NewPCG(1, 2))
	packed := framed{width: width, fields: appendFields(nil, randomBelow(random, rows, 1<<width), 0, width)}
	run, _ := randomBits(random, 4*rows, 0.25)
	deleted, gone := randomBits(random, rows, 0.05)
	// With no gap between the destinations, numbers stay positions.
	even := newNumbering([]uint64{0, 1 << 20, 2 << 20}, []uint64{0, 1 << 20}).even
	uneven := numberingOf([]uint64{1 << 19, 1 << 20, 1<<19 + 1}, 0)
	positions := randomBelow(random, rows, 1<<width)
	live := make([]uint16, rows-len(gone), rows+indexOverread)
	var indexes bitIndexes
	listBy := func(fill func(part []uint64) int) {
		for part := range slices.Chunk(run, indexWords) {
			fill(part)
		}
	}
	dst, zero := make([]uint64, 2*rows), make([]uint64, rows)
	for _, c := range []struct {
		name string
		run  func()
	}{
		{"unpack", func() { packed.unpack(dst[:rows]) }},
		{"unpack-twin", func() { packed.unpackGo(dst[:rows]) }},
		{"select", func() { selectRun(dst[:len(run)], positions, 2, 1) }},
		{"select-twin", func() { selectRunGo(dst[:len(run)], positions, 2, 1) }},
		{"list", func() { listBy(func(part []uint64) int { return indexes.fill(part, dst) }) }},
		{"list-twin", func() { listBy(indexes.fillGo) }},
		{"place", func() { (&placement{rows: dst[:rows], deleted: deleted}).put(live, 0) }},
		{"place-twin", func() { (&placement{rows: dst[:rows], deleted: deleted}).placeGo(live, 0, rows) }},
		{"number", func() { even.number(zero, zero) }},
		{"number-twin", func() { even.numberGo(zero, zero) }},
		{"address", func() { uneven.numberByPages(dst, positions) }},
		{"address-twin", func() { uneven.numberByPagesGo(dst, positions) }},
		{"spread", func() { spread(dst[:rows], deleted, rows-len(gone)) }},
		{"spread-twin", func() { spreadGo(dst[:rows], deleted, len(gone)) }},
	} {
		b.Run(c.name, func(b *testing.B) {
			for b.Loop() {
				c.run()
			}
			b.ReportMetric(float64(b.Elapsed().Nanoseconds())/float64(b.N)/rows, "ns/row")
		})
	}
}
