package rowset

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/testkit"
)

func scan(data []byte, batch int) ([]uint64, error) {
	var scanner Scanner
	size, err := scanner.Reset(data)
	if err != nil || size > 1<<22 {
		return nil, err
	}
	addresses := make([]uint64, size)
	for part := range slices.Chunk(addresses, batch) {
		scanner.Next(part)
	}
	return addresses, nil
}

func TestGrouperAndScannerAgreeWithTheLibrary(t *testing.T) {
	rng := rand.New(rand.NewPCG(1, 2))
	var grouper Grouper
	for round := range 60 {
		fragments := []uint64{1, 3, 300, 1 << 19, math.MaxUint32}[round%5]
		offsets := []uint64{10, 6000, 200_000}[round%3]
		addresses, want := []uint64{math.MaxUint64}, roaring64.New()
		for range []int{0, 1, 50, 20_000}[round%4] {
			addresses = append(addresses, rng.Uint64N(fragments)<<32|rng.Uint64N(offsets))
		}
		want.AddMany(slices.Sorted(slices.Values(addresses[1:])))
		grouper.Add(addresses)
		if got := grouper.AppendTreemap(nil); !slices.Equal(got, testkit.Must(want.ToBytes())) {
			t.Fatalf("round %d: the stored forms differ", round)
		}
		want.AddRange(5<<32, 5<<32+70_000)
		if got := testkit.Must(scan(testkit.Must(want.ToBytes()), 777)); !slices.Equal(got, want.ToArray()) {
			t.Fatalf("round %d: the scan differs", round)
		}
	}
}

func TestParseRefuses(t *testing.T) {
	good := AppendSorted(nil, []uint32{1, 2})
	unsorted := slices.Clone(good)
	unsorted[len(good)-2] = 1
	for _, data := range [][]byte{nil, good[:len(good)-1], append(good, 0), unsorted, make([]byte, 8)} {
		_, err := Parse(data)
		testkit.WantError(t, err, errs.ErrCorrupt)
	}
}

func TestParseTakesRunsThatSaveNothing(t *testing.T) {
	oneRunOfOne := []byte{0x3B, 0x30, 0, 0, 1, 0, 0, 0, 0, 1, 0, 7, 0, 0, 0}
	if !testkit.Must(Parse(oneRunOfOne)).Equals(roaring.BitmapOf(7)) {
		t.Fatal("wrong content")
	}
}

func FuzzTreemap(f *testing.F) {
	set := roaring64.BitmapOf(1, 5, 3<<32)
	set.AddRange(1<<32, 1<<32+900)
	f.Add(testkit.Must(set.ToBytes()))
	f.Fuzz(func(t *testing.T, data []byte) {
		addresses, scanErr := scan(data, 100)
		parsed, err := ParseTreemap(data)
		if (err == nil) != (scanErr == nil) {
			t.Fatalf("parsing gives %v but scanning %v", err, scanErr)
		}
		for i, address := range addresses {
			if !parsed[uint32(address>>32)].Contains(uint32(address)) || i > 0 && address <= addresses[i-1] {
				t.Fatalf("address %#x is missing or out of order", address)
			}
		}
	})
}
