package keystats

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
)

func TestBatchesGiveTheBoundsAndOrderOfTheirRows(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 4))
	for _, names := range [][]string{
		{"string"}, {"fixed_size_binary:2"}, {"uint8"}, {"int8"}, {"int32"}, {"int64"}, {"float"}, {"double"},
		{"decimal:128:20:2"}, {"uint8", "string"},
	} {
		for range 2000 {
			rows := 1 + random.IntN(6)
			var columns []*array.Array
			for _, name := range names {
				columns = append(columns, randomColumn(random, array.Of(name), rows))
			}
			keys := make([]key, rows)
			for row := range keys {
				keys[row] = key{columns, row}
			}
			var scan boundsScan
			cut := random.IntN(rows + 1)
			for _, span := range [][2]int{{0, cut}, {cut, rows}} {
				var batch []*array.Array
				for _, column := range columns {
					batch = append(batch, column.Slice(span[0], span[1]))
				}
				if err := scan.add(batch); err != nil {
					t.Fatal(err)
				}
			}
			low, high := slices.MinFunc(keys, key.compare), slices.MaxFunc(keys, key.compare)
			sorted := slices.IsSortedFunc(keys, key.compare)
			if scan.low.compare(low) != 0 || scan.high.compare(high) != 0 || scan.fell == sorted {
				t.Fatalf("%v: got %x to %x and sorted %t, expected %x to %x and %t",
					names, scan.low.encode(), scan.high.encode(), !scan.fell, low.encode(), high.encode(), sorted)
			}
		}
	}
}

func BenchmarkSummarize(b *testing.B) {
	const rows = 1 << 15
	for _, name := range []string{"int64", "double", "string"} {
		columns := []*array.Array{randomColumn(rand.New(rand.NewPCG(1, 2)), array.Of(name), rows)}
		b.Run(name, func(b *testing.B) {
			var scratch []uint64
			for b.Loop() {
				summarize(columns, &scratch)
			}
			b.ReportMetric(float64(b.Elapsed())/float64(b.N*rows), "ns/row")
		})
	}
}
