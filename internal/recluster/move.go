package recluster

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/sweep"
)

// moveOf puts together what a group's tasks wrote, and returns the results of its write tasks too.
func (w *worker) moveOf(ctx context.Context, g int) (*rewrite.Move, []*result, error) {
	state, err := w.group(ctx, g, needDeletions|needMap)
	if err != nil {
		return nil, nil, err
	}
	tasks := state.tasks(g, Write)
	results := make([]*result, len(tasks))
	err = parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) (err error) {
		results[i], err = w.needs(ctx, tasks[i])
		return err
	})
	if err != nil {
		return nil, nil, err
	}
	pieces := make([][]*pb.DataFragment, state.Destinations) // by label
	for i, r := range results {
		for k, written := range r.Fragments {
			if k >= len(r.Files) || written.Label < 0 || written.Label >= state.Destinations || written.Rows <= 0 {
				return nil, nil, errs.Corrupt("%s does not fit the plan", w.resultPath(tasks[i].Name()))
			}
			pieces[written.Label] = append(pieces[written.Label], state.fragment(r.Files[k], written.Rows))
		}
	}
	move := *state.move
	for label, want := range move.Map.Counts().Totals() {
		var rows uint64
		for _, piece := range pieces[label] {
			rows += piece.PhysicalRows
		}
		if rows != uint64(want) {
			return nil, nil, errs.Corrupt("job %s wrote %d rows for label %d, but its row map has %d", w.ID, rows, label, want)
		}
		if rows == 0 {
			pieces[label] = []*pb.DataFragment{{}}
		}
	}
	move.Destinations = slices.Concat(pieces...)
	if err := w.read.CheckKept(ctx, fragmentsOf(w.read, state.Sources), move.Destinations); err != nil {
		return nil, nil, err
	}
	if len(move.Destinations) > state.Destinations {
		err = w.labelPieces(ctx, g, state, pieces, &move)
	}
	return &move, results, err
}

// labelPieces gives a move a row map with a label for each piece of its destinations.
func (w *worker) labelPieces(
	ctx context.Context, g int, state *groupState, pieces [][]*pb.DataFragment, move *rewrite.Move,
) error {
	labels := len(move.Destinations)
	shape := counts.Shape{Destinations: labels, BlockRows: counts.DefaultBlockRows, Rows: uint64(state.Rows)}
	if shape.Destinations > counts.MaxDestinations || shape.Bytes() > counts.MaxBytes {
		return errs.Unsupported("to keep within their dictionary keys and 32-bit offsets, the rows need %d fragments, "+
			"which is too many for one move; abort the job, and take fewer --fragments at a time", shape.Destinations)
	}
	name := fmt.Sprint("pieces-", g)
	earlier, err := w.resultOf(ctx, name)
	if err != nil {
		return err
	}
	// Index files may have been written for the pieces of that time.
	sameRows := func(rows uint32, piece *pb.DataFragment) bool { return uint64(rows) == piece.PhysicalRows }
	if earlier != nil && !slices.EqualFunc(earlier.Totals, move.Destinations, sameRows) {
		return errs.Conflict("a write task of job %s was done again, and has cut its rows in other places", w.ID)
	}
	labelled, err := w.intactResult(ctx, name)
	if err != nil {
		return err
	}
	if labelled == nil {
		attempt := &result{}
		if err := w.writeMap(ctx, state, shape.Destinations, byPiece(state, pieces), w.Threads, attempt); err != nil {
			return err
		}
		if labelled, err = w.finish(ctx, name, attempt); err != nil {
			return err
		}
	}
	if len(labelled.Files) != 1 {
		return errs.Corrupt("%s names no row map", w.resultPath(name))
	}
	move.MapID = mapIDOf(labelled)
	move.Map, move.File, err = w.openRowMap(ctx, w.locate(labelled.Files[0]), state.Rows, shape.Destinations)
	if err != nil {
		return err
	}
	if !slices.EqualFunc(move.Map.Counts().Totals(), move.Destinations, sameRows) {
		return errors.Join(errs.Corrupt("%s does not fit the plan", move.File.Name()), move.Map.Close())
	}
	state.pieceMap = move.Map
	return nil
}

// byPiece numbers the pieces of all labels in one sequence.
func byPiece(state *groupState, pieces [][]*pb.DataFragment) labeller {
	// ends has the address, under the planned labels, at which each piece ends.
	var ends []uint64
	for label, ofLabel := range pieces {
		end := sweep.Address(uint32(label), 0)
		for _, piece := range ofLabel {
			end += piece.PhysicalRows
			ends = append(ends, end)
		}
	}
	return fromAddresses(state, state.translator, func(address uint64) uint16 {
		piece, _ := slices.BinarySearch(ends, address+1)
		return uint16(piece)
	})
}
