package maintain

import (
	"testing"

	"github.com/rowremap/remap/internal/pick"
)

func TestGrowthIsLearnedOnlyFromPiecesWithMuchData(t *testing.T) {
	const budget = 32_000
	small := pick.Piece{LiveRows: 10, Bytes: 100, SourceBytes: 100}
	large := pick.Piece{LiveRows: 100, Bytes: 1000, SourceBytes: 1000}
	for _, c := range []struct {
		name                  string
		piece                 pick.Piece
		dataBytes, indexBytes int64
		factor                float64
	}{
		{"a few rows with the fixed bytes of a segment", small, 100, 5000, 0},
		{"a few bytes that grow when sorted", small, 5000, 100, 51},
		{"a few bytes that were expected to grow", pick.Piece{LiveRows: 10, Bytes: 1000, SourceBytes: 100}, 100, 0, 1},
		{"many rows", large, 1000, 500, 1.5},
	} {
		var g Growth
		g.Learn(c.piece, c.dataBytes, c.indexBytes, budget)
		if g.Factor != c.factor {
			t.Errorf("%s: the factor is %v, expected %v", c.name, g.Factor, c.factor)
		}
	}
}
