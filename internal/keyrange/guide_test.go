package keyrange

import (
	"encoding/binary"
	"math"
	"math/rand/v2"
	"slices"
	"sort"
	"testing"

	"github.com/rowremap/remap/internal/array"
)

func unsignedKeys(values []uint64) Keys {
	column := array.New(&array.Type{Kind: array.Fixed, Width: 8, Order: array.Unsigned})
	for _, value := range values {
		column.AppendValue(binary.LittleEndian.AppendUint64(nil, value))
	}
	return Keys{column}
}

func TestLabelsCountTheCutsHoweverTheyAreSpread(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for name, draw := range map[string]func() uint64{
		"even":     random.Uint64,
		"narrow":   func() uint64 { return 1000 + random.Uint64N(50) },
		"skewed":   func() uint64 { return random.Uint64() >> random.IntN(64) },
		"two ends": func() uint64 { return random.Uint64N(40) - 20 },
	} {
		for _, count := range []int{0, 1, 2, 3, 4, 7, 8, 9, 255, 256, 5000, math.MaxUint16} {
			cuts := make([]uint64, count)
			values := []uint64{0, math.MaxUint64}
			for i := range cuts {
				cuts[i] = draw()
				values = append(values, draw(), cuts[i]-1, cuts[i], cuts[i]+1)
			}
			slices.Sort(cuts)
			keys := unsignedKeys(cuts)
			ranges := newRanges(NewSample(typesOf(keys)).with(keys, make([]uint64, count)))
			labels := make([]uint16, len(values))
			ranges.Label(labels, unsignedKeys(values), 0, new([]uint64))
			for row, value := range values {
				want := sort.Search(count, func(i int) bool { return cuts[i] > value })
				if int(labels[row]) != want {
					t.Fatalf("%s, %d cuts: %d has label %d, want %d", name, count, value, labels[row], want)
				}
			}
		}
	}
}
