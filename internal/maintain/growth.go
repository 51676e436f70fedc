package maintain

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/reindex"
)

// Growth is what the steps under a budget have shown: rows may take several times the room in their new order,
// and the more so the more fragments are mixed. It starts anew with another key, or other columns or indexes.
type Growth struct {
	// Shape is a digest of the columns and indexes.
	Shape string `json:"shape,omitempty"`
	// Factor is the most by which a piece has exceeded the size of its sources.
	Factor float64 `json:"factor"`
	// RowBytes is what a row has taken of late, with its index entries.
	RowBytes float64 `json:"row_bytes"`
	// Measured is the most that a piece has written since one was stopped.
	Measured int64 `json:"measured"`
	// Rows has the least that a row of a stopped piece takes, by the first data file of its fragment.
	Rows map[string]float64 `json:"stopped_rows,omitempty"`
	// LoneSorts has the same for the fragments that were stopped alone, without a margin.
	LoneSorts map[string]float64 `json:"stopped_sorts,omitempty"`
	// Segments has the least that those of stopped steps take when they are written again.
	Segments reindex.SegmentBytes `json:"stopped_segments,omitempty"`
	// SegmentRows has the live rows of each at that time.
	SegmentRows map[string]int64 `json:"stopped_segment_rows,omitempty"`
}

const (
	// firstShare is the part of a budget that the first piece by a key is chosen for.
	firstShare = 8
	// pieceStep is how many times as large as any before a later piece may be.
	pieceStep = 3
)

// follow forgets what does not hold for a version.
func (g *Growth) follow(s *table.Snapshot) {
	if shape := shapeOf(s); shape != g.Shape {
		*g = Growth{Shape: shape}
	}
	present := map[string]bool{}
	for _, fragment := range s.Manifest.Fragments {
		present[firstFile(s, uint32(fragment.Id))] = true
	}
	isGone := func(file string, _ float64) bool { return !present[file] }
	maps.DeleteFunc(g.Rows, isGone)
	maps.DeleteFunc(g.LoneSorts, isGone)
	g.followSegments(s)
}

// followSegments has one tried again once half of its rows have left. At each smaller loss it would waste a budget.
func (g *Growth) followSegments(s *table.Snapshot) {
	if len(g.Segments) == 0 {
		return
	}
	rowsNow := reindex.NamedLiveRows(s)
	for id := range g.Segments {
		if rows, present := rowsNow[id]; !present || 2*rows < g.SegmentRows[id] {
			delete(g.Segments, id)
			delete(g.SegmentRows, id)
		}
	}
}

func shapeOf(s *table.Snapshot) string {
	hash := sha256.New()
	for _, field := range s.Manifest.Fields {
		fmt.Fprintln(hash, field.Id)
	}
	fmt.Fprintf(hash, "%q", reindex.IndexNames(s))
	return hex.EncodeToString(hash.Sum(nil))
}

// firstFile tells a fragment from one that has its id after an overwrite.
func firstFile(s *table.Snapshot, id uint32) string {
	files := s.Fragment(id).GetFiles()
	if len(files) == 0 {
		return ""
	}
	return files[0].Path
}

// Learn takes the bytes that a piece has written. A small one would mislead, by its footers, and by the centroids and
// filters that a segment has however few its rows are.
func (g *Growth) Learn(piece pick.Piece, dataBytes, indexBytes, budget int64) {
	if budget == 0 || piece.LiveRows == 0 || max(piece.Bytes, dataBytes) < budget/(4*firstShare) {
		return
	}
	written := dataBytes + indexBytes
	// A small piece grows less than a large one, so the figure falls only slowly.
	const kept = 0.95
	g.RowBytes = max(float64(written)/float64(piece.LiveRows), kept*g.RowBytes)
	g.Factor = max(g.Factor, float64(written)/float64(max(piece.SourceBytes, 1)))
	g.Measured = max(g.Measured, written)
}

// LearnOfStop takes a piece that has not fitted some room. No later run tries it in as little.
func (v *Verdict) LearnOfStop(piece pick.Piece, room int64) {
	g := &v.notes.Growth
	g.Learn(piece, room, 0, v.Budget)
	g.Measured = min(g.Measured, v.Budget/(2*pieceStep))

	sources := piece.Sources()
	// A byte more than the room survives rounding.
	rowBytes := float64(room+2) / float64(max(piece.LiveRows, 1))
	if len(sources) == 1 {
		g.LoneSorts = raise(g.LoneSorts, firstFile(v.Snapshot, sources[0]), rowBytes)
	}
	if len(sources) == 1 && room == v.Budget {
		rowBytes *= 2 // only a larger budget helps, and one that is just a little larger would be spent in vain
	}
	for _, id := range sources {
		g.Rows = raise(g.Rows, firstFile(v.Snapshot, id), rowBytes)
	}
}

func raise(rowBytes map[string]float64, file string, least float64) map[string]float64 {
	if rowBytes == nil {
		rowBytes = map[string]float64{}
	}
	rowBytes[file] = max(rowBytes[file], least)
	return rowBytes
}

func (v *Verdict) isUnsorted(f pick.Fragment) bool { return v.HasKey() && !f.Keys.Sorted }

func storedRowBytes(f pick.Fragment) float64 { return float64(f.Bytes) / float64(max(f.Rows, 1)) }

// recallGrowth gives the fragments of the survey what stopped pieces have shown.
func (v *Verdict) recallGrowth() {
	if v.Budget == 0 {
		return
	}
	g := &v.notes.Growth
	g.follow(v.Snapshot)
	for i, f := range v.Survey.Fragments {
		v.Survey.Fragments[i].LeastRowBytes = g.Rows[firstFile(v.Snapshot, f.ID)]
	}
	for _, f := range v.Survey.Fragments {
		if rowBytes := g.LoneSorts[firstFile(v.Snapshot, f.ID)]; rowBytes > 0 && v.isUnsorted(f) {
			v.expectOfAlike(f, rowBytes)
		}
	}
}

// expectOfAlike spares the unsorted fragments that are stored as densely as a stopped one a trial of their own,
// which would take a budget for each.
func (v *Verdict) expectOfAlike(stopped pick.Fragment, rowBytes float64) {
	const alike = 1.5
	for i, f := range v.Survey.Fragments {
		ratio := storedRowBytes(f) / storedRowBytes(stopped)
		if v.isUnsorted(f) && ratio > 1/alike && ratio < alike {
			v.Survey.Fragments[i].LeastRowBytes = max(f.LeastRowBytes, rowBytes)
		}
	}
}

// LeastOf returns the bytes that moving some fragments is known to take.
func (v *Verdict) LeastOf(ids []uint32) int64 {
	var bytes float64
	for _, f := range v.Survey.Fragments {
		if f.LeastRowBytes > 0 && slices.Contains(ids, f.ID) {
			bytes += f.LeastRowBytes * float64(f.LiveRows())
		}
	}
	return int64(bytes)
}

// mostPiece lets pieces become larger only step by step.
func (g Growth) mostPiece(budget int64) int64 { return max(budget/firstShare, pieceStep*g.Measured, 1) }

// caution is a further factor on the estimate. Rows that have grown may grow again at once, as when the values
// of a column become too many for a dictionary.
func (g Growth) caution() float64 { return min(max(g.Factor, 1), 1.8) }

// OfSegments returns what writing some again takes. It is given an estimate for each.
func (g Growth) OfSegments(estimates reindex.SegmentBytes) (bytes int64) {
	for id, estimate := range estimates {
		bytes += max(estimate, g.Segments[id])
	}
	return bytes
}

// LearnOfStoppedSegments takes those that have not fitted some room. It blames each by the size of its files.
func (g *Growth) LearnOfStoppedSegments(s *table.Snapshot, estimates reindex.SegmentBytes, room int64) {
	if g.Segments == nil {
		g.Segments = reindex.SegmentBytes{}
	}
	if g.SegmentRows == nil {
		g.SegmentRows = map[string]int64{}
	}
	rows := reindex.NamedLiveRows(s)
	// Old writers left the sizes out, and their segments then share alike.
	stored := reindex.StoredBytes(s)
	var all int64
	for id := range estimates {
		all += stored[id] + 1
	}
	missing := max(room-g.OfSegments(estimates), 0)
	for id, estimate := range estimates {
		share := float64(stored[id]+1) / float64(all)
		g.Segments[id] = max(estimate, g.Segments[id]) + int64(share*float64(missing)) + 1
		g.SegmentRows[id] = rows[id]
	}
}
