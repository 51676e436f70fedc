package recluster

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/permfile"
)

// mapContent writes a row map or a permutation of all of a group's sources, and returns its size.
type mapContent func(out io.Writer) (int64, error)

// joinMap makes a group's row map of its parts, or its permutation of its pieces. A task with a count
// makes one of that many parts of the whole.
func (w *worker) joinMap(ctx context.Context, state *groupState, task engine.Task, share share) (engine.Result, error) {
	if task.Count > 0 && state.sorted {
		return w.joinPart(ctx, state, task, share)
	}
	if task.Count > 0 {
		return w.joinSection(ctx, state, task)
	}
	return w.storeMap(ctx, state, state.Destinations, w.joined(ctx, state, share), share.threads)
}

func (w *worker) joined(ctx context.Context, state *groupState, share share) mapContent {
	if state.sorted {
		return func(out io.Writer) (int64, error) { return w.joinPieces(ctx, state, share, out) }
	}
	return func(out io.Writer) (int64, error) {
		parts, err := w.loadParts(ctx, state)
		if err != nil {
			return 0, err
		}
		options := w.mapOptions(state, table.MapSources(state.sources), state.Destinations)
		return table.JoinMap(ctx, w.read.Store, out, w.locateParts(parts), options)
	}
}

func (w *worker) openPieces(ctx context.Context, state *groupState, share share) (*permfile.Reader, error) {
	written, err := w.collect(ctx, state.position)
	if err != nil {
		return nil, err
	}
	return w.openPiecesOf(ctx, written, share.memory.For(mem.JoinedPieces))
}

func (w *worker) openPiecesOf(ctx context.Context, written *writtenGroup, memory mem.Budget) (*permfile.Reader, error) {
	planned := w.plannedPermutation(written.state)
	return permfile.OpenPieces(
		ctx, w.read.Store, w.locatePieces(written), planned.Sources, planned.DestinationRows, planned.BlockRows, memory)
}

func (w *worker) joinPieces(ctx context.Context, state *groupState, share share, out io.Writer) (int64, error) {
	pieces, err := w.openPieces(ctx, state, share)
	if err != nil {
		return 0, err
	}
	defer pieces.Close()
	return w.copyPermutation(ctx, state, pieces, state.plannedRows(), out)
}

// locatePieces returns those that the write tasks of a large sort left.
func (w *worker) locatePieces(written *writtenGroup) []permfile.Piece {
	pieces := make([]permfile.Piece, len(written.results))
	for part, result := range written.results {
		labels := written.state.labelsOf(part)
		rows := written.state.rowsBefore(labels.end) - written.state.rowsBefore(labels.first)
		pieces[part] = permfile.Piece{Path: w.run.Locate(*result.Piece), Bytes: result.Piece.Bytes, Rows: rows}
	}
	return pieces
}

// copyPermutation writes one whose destinations have some rows. It fails unless each live row has a position.
func (w *worker) copyPermutation(
	ctx context.Context, state *groupState, from *permfile.Reader, destinationRows []uint32, out io.Writer,
) (int64, error) {
	options := w.plannedPermutation(state)
	options.DeletedOf = w.streamDeletions(ctx, state, state.Rows)
	options.DestinationRows = destinationRows
	return permfile.Copy(ctx, out, from, options)
}

// newMapPath returns one that a record of the move can name.
func (w *worker) newMapPath(state *groupState) string {
	if state.sorted {
		return w.read.OwnPermutationPath(w.newID())
	}
	return w.read.OwnMapPath(w.newID())
}

// storeMap writes a group's whole map, and reads it back.
func (w *worker) storeMap(
	ctx context.Context, state *groupState, destinations int, content mapContent, threads int,
) (*mapResult, error) {
	result := &mapResult{}
	path := w.newMapPath(state)
	file, err := w.writeFile(ctx, path, content)
	if err != nil {
		return result, err
	}
	result.Files = []engine.File{file}

	stored, err := w.openWholeMap(ctx, state, path, destinations)
	if err != nil {
		return result, err
	}
	defer stored.close()
	result.Totals = stored.Totals()
	// Reading a block checks it.
	pieces := state.pieces(span{0, state.Rows}, sweepRows)
	addresses := make([][]uint64, threads)
	return result, parallel.Do(ctx, threads, len(pieces), func(worker, i int) error {
		p := pieces[i]
		addresses[worker] = mem.Sized(addresses[worker], int(p.end-p.first))
		return stored.sweep(ctx, state, p.source, p.first, addresses[worker])
	})
}

// openPlannedMap returns the whole map with the plan's destinations, which the caller releases. It joins the parts
// if no task has.
func (w *worker) openPlannedMap(ctx context.Context, state *groupState) (*openMap, error) {
	if state.MapParts > 0 {
		if err := w.concatenateParts(ctx, state); err != nil {
			return nil, err
		}
		content := w.joined(ctx, state, share{w.run.Threads, w.run.Memory})
		return w.mapOnce(ctx, state, joinMapName(state.position), state.Destinations, content)
	}
	whole, err := w.loadPart(ctx, state, 0)
	if err != nil {
		return nil, err
	}
	return w.openPart(ctx, state, whole)
}

// mapOnce opens the map of a result, and first writes it if no other process has.
func (w *worker) mapOnce(
	ctx context.Context, state *groupState, name string, destinations int, content mapContent,
) (*openMap, error) {
	result := &mapResult{}
	found, err := w.run.Load(ctx, name, result)
	if err != nil {
		return nil, err
	}
	if !found && w.run.Options.DryRun {
		return w.openTemporaryMap(ctx, state, destinations, content)
	}
	if !found {
		result, err = w.storeMap(ctx, state, destinations, content, w.run.Threads)
		if err != nil {
			w.run.RemoveFiles(ctx, result.Files)
			return nil, err
		}
		if err := w.run.Record(ctx, name, result); err != nil {
			return nil, err
		}
	}
	if len(result.Files) != 1 {
		return nil, errs.Corrupt("%s names no row map", w.run.ResultPath(name))
	}
	return w.openWholeMap(ctx, state, w.run.Locate(result.Files[0]), destinations)
}

// openTemporaryMap is for a dry run, which writes nothing to the table.
func (w *worker) openTemporaryMap(
	ctx context.Context, state *groupState, destinations int, content mapContent,
) (*openMap, error) {
	file, err := os.CreateTemp("", "remap-map-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }() // the open map goes on reading it
	_, err = content(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	m, err := w.openWholeMapIn(ctx, w.read.Store, state, file.Name(), destinations)
	if err != nil {
		return nil, err
	}
	m.MapID = w.newID()
	return m, nil
}
