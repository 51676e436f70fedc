package keyrange

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

func TestHilbertVisitsEachCellFromANeighbour(t *testing.T) {
	for _, shape := range [][2]int{{2, 5}, {3, 4}, {5, 2}, {12, 1}} {
		axes, width := shape[0], shape[1]
		cells := make([][]uint32, 1<<(axes*width))
		for cell := range cells {
			point := make([]uint32, axes)
			for axis := range point {
				point[axis] = uint32(cell >> (axis * width) % (1 << width))
			}
			cells[hilbertIndex(slices.Clone(point), width)] = point
		}
		for i := 1; i < len(cells); i++ {
			distance := 0
			for axis, at := range cells[i] {
				distance += int(max(at, cells[i-1][axis]) - min(at, cells[i-1][axis]))
			}
			if distance != 1 {
				t.Fatalf("step %d goes from %v to %v", i, cells[i-1], cells[i])
			}
		}
	}
}

func randomColumn(random *rand.Rand, rows int) *array.Array {
	column := array.New(array.Of([]string{"int64", "double", "string", "uint8"}[random.IntN(4)]))
	distinct := uint64(1) << random.IntN(12)
	for range rows {
		switch n := random.Uint64N(1 + random.Uint64N(distinct)); {
		case n%7 == 3:
			column.AppendNulls(1)
		case column.Kind == array.Variable:
			column.AppendValue(fmt.Appendf(nil, "%0*d", n%3*150, n))
		case column.Order == array.Float:
			column.AppendValue(mem.Bytes([]uint64{math.Float64bits(math.Log(float64(n) - 1))}))
		default:
			column.AppendValue(mem.Bytes([]uint64{n - 9})[:column.Width])
		}
	}
	return column
}

func TestLabelsRiseWithTheKeyAndShareRowsEvenly(t *testing.T) {
	for seed := range uint64(200) {
		random := rand.New(rand.NewPCG(seed, 1))
		rows, n := 1+random.IntN(2000), 1+random.IntN(30)
		keys := Keys{randomColumn(random, rows), randomColumn(random, rows)}[:1+seed%2]
		sample := NewSample(typesOf(keys))
		for row := range rows {
			sample.Add(keys, row, uint64(row))
		}
		labels, sizes := make([]uint16, rows), make([]int, n)
		NewRanges(sample, n).Label(labels, keys, 0, new([]uint64))
		order := make([]int, rows)
		for row, label := range labels {
			order[row] = row
			sizes[label]++
		}
		slices.SortStableFunc(order, func(i, k int) int { return compare(keys, i, keys, k) })
		if !slices.IsSortedFunc(order, func(i, k int) int { return int(labels[i]) - int(labels[k]) }) {
			t.Fatalf("seed %d: a higher key has a lower label", seed)
		}
		if slices.Max(sizes) > 2*rows/n+2 {
			t.Fatalf("seed %d: sizes %v", seed, sizes)
		}
	}
}
