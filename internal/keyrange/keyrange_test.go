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

// hilbertIndex is hilbertIndexes for one point, a bit at a time. It overwrites the point.
func hilbertIndex(point []uint32, width int) (index uint64) {
	for bit := width - 1; bit > 0; bit-- {
		lower := uint32(1)<<bit - 1
		for i := range point {
			// Where the bit is set the first axis is inverted, and else the two are swapped.
			set := -(point[i] >> bit & 1)
			swap := (point[0] ^ point[i]) & lower &^ set
			point[0] ^= swap | lower&set
			point[i] ^= swap
		}
	}
	for bit := width - 1; bit >= 0; bit-- {
		for _, axis := range point {
			index = index<<1 | uint64(axis>>bit&1)
		}
	}
	// The bits so far are a Gray code.
	for shift := 1; shift < 64; shift *= 2 {
		index ^= index >> shift
	}
	return index
}

func TestManyPointsAgreeWithOne(t *testing.T) {
	const points = 101
	random := rand.New(rand.NewPCG(1, 2))
	for n := 2; n <= MostCurveColumns; n++ {
		for _, width := range []int{0, 1, curveBits(n), mostSortedBits(n)} {
			axes := make([][]uint16, n)
			got, want := make([]uint64, points), make([]uint64, points)
			for i := range points + lanes - 1 {
				point := make([]uint32, n)
				for axis := range point {
					point[axis] = random.Uint32N(1 << width)
					axes[axis] = append(axes[axis], uint16(point[axis]))
				}
				if i < points {
					want[i] = hilbertIndex(point, width)
				}
			}
			hilbertIndexes(got, axes, width)
			if !slices.Equal(got, want) {
				t.Errorf("%d axes of %d bits: got %v, want %v", n, width, got, want)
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
		if seed%4 >= 2 {
			sample = NewWholeSample(typesOf(keys))
		}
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
		slices.SortStableFunc(order, func(i, k int) int { return sample.with(keys, nil).compare(i, keys, k) })
		if !slices.IsSortedFunc(order, func(i, k int) int { return int(labels[i]) - int(labels[k]) }) {
			t.Fatalf("seed %d: a higher key has a lower label", seed)
		}
		if slices.Max(sizes) > 2*rows/n+2 {
			t.Fatalf("seed %d: sizes %v", seed, sizes)
		}
	}
}
