package recluster

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/rowmap"
)

// changeForIndexes returns the rewrite as far as index tasks need it: without row ids, and with maps in parts.
func (w *worker) changeForIndexes(ctx context.Context) (reindex.Change, error) {
	planned, err := w.newRewrite(ctx)
	if err != nil {
		return nil, err
	}
	for position := range w.Groups {
		written, err := w.collect(ctx, position)
		if err != nil {
			return nil, err
		}
		if err := w.attachMapOrParts(ctx, written); err != nil {
			return nil, err
		}
		planned.Moves = append(planned.Moves, written.move)
	}
	return planned, nil
}

func (w *worker) attachMapOrParts(ctx context.Context, written *writtenGroup) error {
	if written.state.MapParts == 0 || written.wasCut() {
		return w.attachMap(ctx, written)
	}
	if written.state.sorted {
		return w.attachPermutationOrPieces(ctx, written)
	}
	parts, err := w.loadParts(ctx, written.state)
	if err != nil {
		return err
	}
	located := w.locateParts(parts)
	written.move.StandIn = &table.StandIn{Open: func(ctx context.Context) (move table.Move, err error) {
		move.Map, err = table.OpenMapParts(ctx, w.read.Store, located)
		return move, err
	}}
	return nil
}

// attachPermutationOrPieces prefers the joined permutation, and then its parts. An index task that reads the
// pieces must put all rows of the group in source order, so the work of all would grow with the square of the rows.
func (w *worker) attachPermutationOrPieces(ctx context.Context, written *writtenGroup) error {
	joined, err := w.run.Load(ctx, joinMapName(written.state.position), &mapResult{})
	if err != nil {
		return err
	}
	if joined {
		return w.attachMap(ctx, written)
	}
	parts, err := w.readJoinParts(ctx, written.state)
	if err != nil {
		return err
	}
	written.move.StandIn = &table.StandIn{IsPermutation: true, Open: func(ctx context.Context) (table.Move, error) {
		if parts != nil {
			return table.ReadMapping(ctx, parts)
		}
		memory := w.run.Memory.For(mem.PermutationPieces).Split(len(w.Groups))
		pieces, err := w.openPiecesOf(ctx, written, memory)
		return table.Move{Permutation: (*rowmap.Permutation)(pieces)}, err
	}}
	return nil
}

func (w *worker) newRewrite(ctx context.Context) (*rewrite.Rewrite, error) {
	extension, err := w.extension.Written(ctx, w.run)
	if err != nil {
		return nil, err
	}
	return &rewrite.Rewrite{
		Read: w.read, ID: w.ID.String(), Defer: w.Spec.Defer, Spills: w.Spec.spillsLineage(w.read),
		Choices: reindex.ChoicesIn(w.Indexes), Extension: extension,
	}, nil
}

// Commit implements [engine.Worker].
func (w *worker) Commit(ctx context.Context) (engine.Outcome, error) {
	planned, err := w.newRewrite(ctx)
	if err != nil {
		return engine.Outcome{}, err
	}
	var results []writeResult
	for position := range w.Groups {
		written, err := w.collect(ctx, position)
		if err != nil {
			return engine.Outcome{}, err
		}
		if err := w.completeMove(ctx, written); err != nil {
			return engine.Outcome{}, err
		}
		planned.Moves = append(planned.Moves, written.move)
		results = append(results, written.results...)
	}
	w.warnOfCrowdedDictionaries(results)

	var outcome engine.Outcome
	var notes []Note
	for _, result := range results {
		for _, file := range result.dataFiles() {
			outcome.BytesWritten += file.Bytes
		}
		outcome.BytesWritten += result.SidecarBytes
		outcome.CheckSeconds += result.CheckSeconds
		if result.Note != nil {
			notes = append(notes, Note{Content: result.Note, Files: result.Files, Location: result.location})
		}
	}
	done, err := w.Hooks.Observer.Committing(notes, &w.run.Options)
	if err != nil {
		return engine.Outcome{}, err
	}
	defer done()
	outcome.Outcome, err = w.land(ctx, planned)
	return outcome, err
}

// completeMove checks that the destinations have all columns, and gives the move its map and its row ids.
func (w *worker) completeMove(ctx context.Context, written *writtenGroup) error {
	sources := fragmentsOf(w.read, written.state.Sources)
	if err := w.read.CheckKept(ctx, sources, written.move.Destinations); err != nil {
		return err
	}
	if err := w.attachMap(ctx, written); err != nil {
		return err
	}
	if !w.read.StableRowIDs() {
		return nil
	}
	return w.giveLineage(ctx, written.state.position, written.move, reindex.ResourcesOf(w.run))
}

func (w *worker) warnOfCrowdedDictionaries(results []writeResult) {
	fragments := map[string]int{}
	for _, result := range results {
		for _, name := range result.Crowded {
			fragments[name]++
		}
	}
	for _, name := range slices.Sorted(maps.Keys(fragments)) {
		if fragments[name] < 2 {
			continue
		}
		w.run.Options.Warn(fmt.Sprintf("column %q is a dictionary that uses more than half of its keys in %d new "+
			"fragments. Stock Lance scans them, but a filter or a take that joins rows of several can fail with "+
			"\"Dictionary key bigger than the key type\"; wider keys avoid that", name, fragments[name]))
	}
}

// land makes the commits that come before the rewrite, unless that is sure to fail, and then the rewrite's own.
func (w *worker) land(ctx context.Context, planned *rewrite.Rewrite) (*commit.Outcome, error) {
	options := w.run.Options
	latest, err := w.run.Latest(ctx)
	if err != nil {
		return nil, err
	}
	if options.DryRun {
		outcome, err := reindex.Commit(ctx, w.run, planned, latest)
		if err != nil {
			return nil, err
		}
		if outcome.Status == commit.DryRun && w.optsIn(latest) {
			outcome.Version++
		}
		return outcome, nil
	}
	if err := w.Check(ctx, latest); err != nil {
		return planned.Explain(ctx, latest, options, err)
	}
	if w.optsIn(latest) {
		if err := w.optIn(ctx, latest); err != nil {
			return nil, err
		}
	}
	return reindex.Commit(ctx, w.run, planned, latest)
}
