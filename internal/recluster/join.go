package recluster

import (
	"context"
	"errors"
	"io"
	"os"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/rowmap"
)

// joinMap makes a group's row map of its parts, and reads it back.
func (w *worker) joinMap(ctx context.Context, state *groupState, share share) (*mapResult, error) {
	result := &mapResult{}
	parts, err := w.loadParts(ctx, state)
	if err != nil {
		return result, err
	}
	options := w.mapOptions(state, table.MapSources(state.sources), state.Destinations)
	file, err := w.writeFile(ctx, w.read.OwnMapPath(w.newID()), func(out io.Writer) (int64, error) {
		return table.JoinMap(ctx, w.read.Store, out, w.locateParts(parts), options)
	})
	if err != nil {
		return result, err
	}
	result.Files = []engine.File{file}

	joined, err := w.openRowMap(ctx, w.run.Locate(file), options.Sources, state.Destinations)
	if err != nil {
		return result, err
	}
	defer joined.close()
	// Reading a block checks its labels against the counts.
	blocks := make([]rowmap.Block, share.threads)
	return result, parallel.Do(ctx, share.threads, state.mapShape().Blocks(), func(worker, block int) error {
		return joined.ReadBlock(ctx, block, &blocks[worker])
	})
}

// openPlannedMap returns the whole map with the plan's labels, which the caller releases. It joins the parts if
// no task has.
func (w *worker) openPlannedMap(ctx context.Context, state *groupState) (*openMap, error) {
	if state.MapParts == 0 {
		whole, err := w.loadPart(ctx, state, 0)
		if err != nil {
			return nil, err
		}
		return w.openPart(ctx, state, whole)
	}
	if w.run.Options.DryRun {
		return w.joinInTemporaryFile(ctx, state)
	}
	joined, err := w.mapOnce(ctx, joinMapName(state.position), func() (*mapResult, error) {
		return w.joinMap(ctx, state, share{w.run.Threads, w.run.Memory})
	})
	if err != nil {
		return nil, err
	}
	return w.openRowMap(ctx, w.run.Locate(joined), table.MapSources(state.sources), state.Destinations)
}

func (w *worker) joinInTemporaryFile(ctx context.Context, state *groupState) (*openMap, error) {
	parts, err := w.loadParts(ctx, state)
	if err != nil {
		return nil, err
	}
	options := w.mapOptions(state, table.MapSources(state.sources), state.Destinations)
	return w.openTemporaryMap(ctx, options, func(out io.Writer) error {
		_, err := table.JoinMap(ctx, w.read.Store, out, w.locateParts(parts), options)
		return err
	})
}

// openTemporaryMap is for a dry run, which writes nothing to the table.
func (w *worker) openTemporaryMap(
	ctx context.Context, options rowmap.Options, write func(io.Writer) error,
) (*openMap, error) {
	file, err := os.CreateTemp("", "remap-map-")
	if err != nil {
		return nil, err
	}
	defer func() { _ = os.Remove(file.Name()) }() // the open map goes on reading it
	err = write(file)
	if err := errors.Join(err, file.Close()); err != nil {
		return nil, err
	}
	m, err := w.openRowMap(ctx, file.Name(), options.Sources, options.Destinations)
	if err != nil {
		return nil, err
	}
	m.id = w.newID()
	return m, nil
}

// mapOnce returns the row map of a result, and writes it if no other process has.
func (w *worker) mapOnce(ctx context.Context, name string, write func() (*mapResult, error)) (engine.File, error) {
	result := &mapResult{}
	found, err := w.run.Load(ctx, name, result)
	if err != nil {
		return engine.File{}, err
	}
	if !found {
		result, err = write()
		if err != nil {
			w.run.RemoveFiles(ctx, result.Files)
			return engine.File{}, err
		}
		if err := w.run.Record(ctx, name, result); err != nil {
			return engine.File{}, err
		}
	}
	if len(result.Files) != 1 {
		return engine.File{}, errs.Corrupt("%s names no row map", w.run.ResultPath(name))
	}
	return result.Files[0], nil
}
