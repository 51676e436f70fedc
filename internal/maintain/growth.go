package maintain

import (
	"math"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
)

// Growth is what the steps under a budget have shown: rows may take several times the room in their new order,
// and the more so the more fragments are mixed. It is zero for a new key.
type Growth struct {
	// Factor is the most by which a piece has exceeded the size of its sources.
	Factor float64 `json:"factor"`
	// RowBytes is what a row has taken of late, with its index entries.
	RowBytes float64 `json:"row_bytes"`
	// Measured is the most that a piece has written since one was stopped.
	Measured int64 `json:"measured"`
	// Stopped has the least factor by which the sources of stopped pieces grow, by their first data file.
	Stopped map[string]float64 `json:"stopped,omitempty"`
	// Segments is the factor by which the last work on segments has exceeded its estimate.
	Segments float64 `json:"segments,omitempty"`
}

const (
	// firstShare is the part of a budget that the first piece by a key is chosen for.
	firstShare = 8
	// pieceStep is how many times as large as any before a later piece may be.
	pieceStep = 3
)

// isTelling is false of a step so small that its footers would mislead.
func isTelling(bytes, budget int64) bool { return budget > 0 && bytes >= budget/(4*firstShare) }

// Learn takes the bytes that a piece has written.
func (g *Growth) Learn(piece pick.Piece, written, budget int64) {
	if piece.LiveRows == 0 || !isTelling(max(piece.Bytes, written), budget) {
		return
	}
	// A small piece grows less than a large one, so the figure falls only slowly.
	const kept = 0.95
	g.RowBytes = max(float64(written)/float64(piece.LiveRows), kept*g.RowBytes)
	g.Factor = max(g.Factor, float64(written)/float64(piece.SourceBytes))
	g.Measured = max(g.Measured, written)
}

// LearnOfStop takes a piece that has not fitted some room. No later run tries it in as little.
func (g *Growth) LearnOfStop(s *table.Snapshot, piece pick.Piece, room, budget int64) {
	g.Learn(piece, room, budget)
	g.Measured = min(g.Measured, budget/(2*pieceStep))

	sources := piece.Sources()
	factor := float64(room) / float64(piece.SourceBytes)
	if len(sources) == 1 && room == budget {
		factor *= 2 // only a larger budget helps, and the one that is advised should be enough
	}
	if g.Stopped == nil {
		g.Stopped = map[string]float64{}
	}
	for _, id := range sources {
		file := firstFile(s, id)
		g.Stopped[file] = max(g.Stopped[file], 1) * factor
	}
}

// firstFile tells a fragment from one that has its id after an overwrite.
func firstFile(s *table.Snapshot, id uint32) string {
	files := s.Fragment(id).GetFiles()
	if len(files) == 0 {
		return ""
	}
	return files[0].Path
}

// markStopped gives fragments their least growth, and forgets that of all others.
func (g *Growth) markStopped(s *table.Snapshot, fragments []pick.Fragment) {
	if len(g.Stopped) == 0 {
		return
	}
	kept := map[string]float64{}
	for i, f := range fragments {
		file := firstFile(s, f.ID)
		if factor, known := g.Stopped[file]; known {
			fragments[i].LeastGrowth = factor
			kept[file] = factor
		}
	}
	g.Stopped = kept
}

// mostPiece lets pieces become larger only step by step.
func (g Growth) mostPiece(budget int64) int64 { return max(budget/firstShare, pieceStep*g.Measured, 1) }

// caution is a further factor on the estimate. Rows that have grown may grow again at once, as when the values
// of a column become too many for a dictionary.
func (g Growth) caution() float64 { return min(max(g.Factor, 1), 1.8) }

// OfSegments corrects the estimate of some work on them.
func (g Growth) OfSegments(estimate int64) int64 {
	return int64(math.Ceil(float64(estimate) * max(g.Segments, 1)))
}

// LearnOfSegments takes the bytes that some work on them has written.
func (g *Growth) LearnOfSegments(estimate, written, budget int64) {
	if estimate > 0 && isTelling(max(g.OfSegments(estimate), written), budget) {
		g.Segments = float64(written) / float64(estimate)
	}
}

// LearnOfStoppedSegments takes work that has not fitted some room.
func (g *Growth) LearnOfStoppedSegments(estimate, room, budget int64) {
	if estimate > 0 && isTelling(room, budget) {
		g.Segments = max(g.Segments, float64(room+1)/float64(estimate))
	}
}
