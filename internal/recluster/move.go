package recluster

import (
	"context"
	"fmt"
	"io"
	"os"
	"slices"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/permfile"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/sweep"
)

// writtenGroup is what a group's tasks wrote.
type writtenGroup struct {
	state   *groupState
	results []writeResult
	// pieces has the fragments of each label: one, unless the destination was cut. That of an empty one has no files.
	pieces [][]*pb.DataFragment
	// move has no map until attachMap.
	move *rewrite.Move
}

func (g *writtenGroup) wasCut() bool { return len(g.move.Destinations) > g.state.Destinations }

// collect reads the results of a group's tasks, and checks that they have each live row.
func (w *worker) collect(ctx context.Context, position int) (*writtenGroup, error) {
	state, err := w.group(ctx, position)
	if err != nil {
		return nil, err
	}
	g := &writtenGroup{state: state, pieces: make([][]*pb.DataFragment, state.Destinations)}
	g.results = make([]writeResult, state.writeTasks())
	err = parallel.Do(ctx, parallel.IOConcurrency, len(g.results), func(_, part int) (err error) {
		g.results[part], err = w.loadWritten(ctx, state, part)
		return err
	})
	if err != nil {
		return nil, err
	}
	for _, result := range g.results {
		for i, written := range result.Fragments {
			g.pieces[written.Label] = append(g.pieces[written.Label], state.fragment(result.Files[i], written.Rows))
		}
	}

	var liveRows, writtenRows int64
	for _, source := range state.sources {
		liveRows += int64(source.LiveRows())
	}
	for label, pieces := range g.pieces {
		rows := rowsOf(pieces)
		if rows == 0 {
			g.pieces[label] = []*pb.DataFragment{{}}
		}
		writtenRows += rows
	}
	if writtenRows != liveRows {
		return nil, errs.Corrupt("job %s wrote %d rows for group %d, whose sources have %d",
			w.ID, writtenRows, position, liveRows)
	}
	g.move = &rewrite.Move{Sources: state.sources, Destinations: slices.Concat(g.pieces...)}
	return g, nil
}

func rowsOf(fragments []*pb.DataFragment) int64 {
	var rows int64
	for _, fragment := range fragments {
		rows += int64(fragment.PhysicalRows)
	}
	return rows
}

func (w *worker) loadWritten(ctx context.Context, state *groupState, part int) (writeResult, error) {
	name := partName(engine.Write, state.position, part)
	var result writeResult
	if err := w.run.Require(ctx, name, &result); err != nil {
		return result, err
	}
	result.location = w.run.ResultPath(name)
	if state.sorted && state.Scatters > 0 && (result.Piece == nil || !slices.Contains(result.Files, *result.Piece)) {
		return result, errs.Corrupt("%s names no piece of the permutation", result.location)
	}
	labels := state.labelsOf(part)
	for i, written := range result.Fragments {
		if i >= len(result.Files) || written.Label < labels.first || written.Label >= labels.end || written.Rows <= 0 {
			return result, errs.Corrupt("%s does not fit the plan", result.location)
		}
	}
	return result, nil
}

// attachMap gives the move the row map or the permutation that the commit records.
func (w *worker) attachMap(ctx context.Context, g *writtenGroup) error {
	final, err := w.openFinalMap(ctx, g)
	if err != nil {
		return err
	}
	if !final.shared {
		w.keepOpen(g.state, final.closer)
	}
	if !slices.Equal(final.Totals(), g.destinationRows()) {
		return errs.Corrupt("%s does not fit the fragments of job %s", final.File.Name(), w.ID)
	}
	g.move.Map = final.Map
	g.move.Permutation = final.Permutation
	g.move.File = final.File
	g.move.MapID = final.MapID
	g.move.Checked = g.state.MapParts > 0 || g.state.sorted
	return nil
}

// openFinalMap returns a map with a label for each fragment that was written.
func (w *worker) openFinalMap(ctx context.Context, g *writtenGroup) (*openMap, error) {
	if !g.wasCut() {
		return w.openPlannedMap(ctx, g.state)
	}
	if err := w.checkPieces(ctx, g); err != nil {
		return nil, err
	}
	content := func(out io.Writer) (int64, error) { return w.writeMapOfPieces(ctx, g, out) }
	return w.mapOnce(ctx, g.state, piecesName(g.state.position), len(g.move.Destinations), content)
}

func (g *writtenGroup) destinationRows() []uint32 {
	rows := make([]uint32, len(g.move.Destinations))
	for label, fragment := range g.move.Destinations {
		rows[label] = uint32(fragment.PhysicalRows)
	}
	return rows
}

// checkTotals compares what was written with the rows that the map gives each label.
func (w *worker) checkTotals(g *writtenGroup, totals []uint32) error {
	for label, pieces := range g.pieces {
		if rows := rowsOf(pieces); rows != int64(totals[label]) {
			return errs.Corrupt("job %s wrote %d rows for label %d, but its row map has %d",
				w.ID, rows, label, totals[label])
		}
	}
	return nil
}

func piecesName(group int) string { return fmt.Sprint("pieces-", group) }

// checkPieces refuses pieces that cannot each have a label.
func (w *worker) checkPieces(ctx context.Context, g *writtenGroup) error {
	shape := g.state.mapShape()
	shape.Destinations = len(g.move.Destinations)
	if shape.Destinations > counts.MaxDestinations || !g.state.sorted && shape.Bytes() > counts.MaxBytes {
		return errs.Unsupported("to keep within their dictionary keys, 32-bit offsets and target size, the rows need "+
			"%d fragments, which is too many for one move; abort the job, and take fewer --fragments at a time",
			shape.Destinations)
	}
	var earlier mapResult
	found, err := w.run.LoadEvenIfGone(ctx, piecesName(g.state.position), &earlier)
	if err != nil {
		return err
	}
	// Index files may have been written for the pieces of that time.
	if found && !slices.Equal(earlier.Totals, g.destinationRows()) {
		return errs.Conflict("a write task of job %s was done again, and has cut its rows in other places", w.ID)
	}
	return nil
}

// writeMapOfPieces writes the planned map again, with a label for each piece of a destination.
func (w *worker) writeMapOfPieces(ctx context.Context, g *writtenGroup, out io.Writer) (int64, error) {
	planned, err := w.openPlannedMap(ctx, g.state)
	if err != nil {
		return 0, err
	}
	defer planned.release()
	if err := w.checkTotals(g, planned.Totals()); err != nil {
		return 0, err
	}
	if g.state.sorted {
		return w.copyPermutation(ctx, g.state, (*permfile.Reader)(planned.Permutation), g.destinationRows(), out)
	}
	if g.state.MapParts > 0 {
		return w.writeMapInParts(ctx, g.state, len(g.move.Destinations), byPiece(g, planned), out)
	}
	m, err := w.newMapWriter(ctx, g.state, span{0, g.state.Rows}, share{w.run.Threads, w.run.Memory})
	if err != nil {
		return 0, err
	}
	written, err := m.encode(ctx, out, m.wholeOptions(len(g.move.Destinations)), byPiece(g, planned))
	if err != nil {
		return 0, err
	}
	return written.Size(), nil
}

// writeMapInParts writes one part after another and joins them, so it holds the counts and deletions of only one.
func (w *worker) writeMapInParts(
	ctx context.Context, state *groupState, destinations int, label labeller, out io.Writer,
) (int64, error) {
	folder, err := w.newScratchFolder()
	if err != nil {
		return 0, err
	}
	defer store.RemoveFolder(context.WithoutCancel(ctx), w.read.Store, folder)
	parts := make([]table.MapPart, state.MapParts)
	for i := range parts {
		m, err := w.newMapWriter(ctx, state, state.partRows(i), share{w.run.Threads, w.run.Memory})
		if err != nil {
			return 0, err
		}
		path := store.Join(folder, fmt.Sprint(i, ".lance"))
		written, err := m.writePart(ctx, path, destinations, label)
		if err != nil {
			return 0, err
		}
		parts[i] = table.MapPart{Path: path, Rows: m.rows.count(), Totals: written.Totals}
	}
	options := w.mapOptions(state, table.MapSources(state.sources), destinations)
	return table.JoinMap(ctx, w.read.Store, out, parts, options)
}

// newScratchFolder returns one within the job's, except in a dry run, which writes nothing to the table.
func (w *worker) newScratchFolder() (string, error) {
	if w.run.Options.DryRun {
		return os.MkdirTemp("", "remap-map-")
	}
	return w.run.Path("map", w.newID()), nil
}

// byPiece numbers the pieces of all labels in one sequence.
func byPiece(g *writtenGroup, planned *openMap) labeller {
	// ends has the address, under the planned labels, at which each piece ends.
	var ends []uint64
	for label, pieces := range g.pieces {
		end := sweep.Address(uint32(label), 0)
		for _, piece := range pieces {
			end += piece.PhysicalRows
			ends = append(ends, end)
		}
	}
	return byAddresses(g.state, planned, func(address uint64) uint16 {
		piece, _ := slices.BinarySearch(ends, address+1)
		return uint16(piece)
	})
}
