package maintain

import "github.com/rowremap/remap/internal/pick"

// Growth is what the pieces under a budget have shown: rows may take several times the room in their new order,
// and the more so the more fragments are mixed. It is zero for a new key.
type Growth struct {
	// Factor is the most by which a piece has exceeded the size of its sources.
	Factor float64 `json:"factor"`
	// RowBytes is what a row has taken of late, with its index entries.
	RowBytes float64 `json:"row_bytes"`
	// Measured is the most that a piece has written.
	Measured int64 `json:"measured"`
}

// firstShare is the part of a budget that the first piece by a key is chosen for.
const firstShare = 8

// Learn takes the bytes that a piece has written. The footers of a small one would mislead.
func (g *Growth) Learn(piece pick.Piece, written, budget int64) {
	if piece.LiveRows == 0 || max(piece.Bytes, written) < budget/(4*firstShare) {
		return
	}
	// A small piece grows less than a large one, so the figure falls only slowly.
	const kept = 0.95
	g.RowBytes = max(float64(written)/float64(piece.LiveRows), kept*g.RowBytes)
	g.Factor = max(g.Factor, float64(written)/float64(piece.SourceBytes))
	g.Measured = max(g.Measured, written)
}

// mostPiece lets pieces become larger only step by step.
func (g Growth) mostPiece(budget int64) int64 { return max(budget/firstShare, 3*g.Measured, 1) }

// caution is a further factor on the estimate. Rows that have grown may grow again at once, as when the values
// of a column become too many for a dictionary.
func (g Growth) caution() float64 { return min(max(g.Factor, 1), 1.8) }
