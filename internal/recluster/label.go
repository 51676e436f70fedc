package recluster

import (
	"context"
	"io"
	"iter"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// labelPiece is the most rows that one goroutine labels at a time.
const labelPiece = 1 << 20

// labeller fills in a label for each physical row of a piece. Goroutines share one.
type labeller func(ctx context.Context, p piece, labels []uint16) error

// mapWriter writes a row map of some of a group's rows.
type mapWriter struct {
	*worker
	state   *groupState
	rows    span
	deleted deletions
	share   share
	// onLabelled, unless nil, is told of each piece's rows.
	onLabelled func(rows int64)
}

func (w *worker) newMapWriter(ctx context.Context, state *groupState, rows span, share share) (*mapWriter, error) {
	deleted, err := w.readDeletions(ctx, state, rows)
	if err != nil {
		return nil, err
	}
	return &mapWriter{worker: w, state: state, rows: rows, deleted: deleted, share: share}, nil
}

// label writes a group's row map or one part of it, or the permutation of a small sort.
func (w *worker) label(ctx context.Context, state *groupState, part int, share share) (*mapResult, error) {
	m, err := w.newMapWriter(ctx, state, state.partRows(part), share)
	if err != nil {
		return &mapResult{}, err
	}
	if state.sorted {
		return m.writePermutation(ctx)
	}
	if w.mapStage(state.Group) == engine.Label {
		m.onLabelled = w.progress.labelledRows
	}
	label, release, err := m.newLabeller(ctx)
	if err != nil {
		return &mapResult{}, err
	}
	defer release()
	if state.MapParts == 0 {
		return m.write(ctx, m.read.OwnMapPath(m.newID()), m.wholeOptions(state.Destinations), label)
	}
	return m.writePart(ctx, m.run.Path("map", m.newID()+".lance"), state.Destinations, label)
}

func (w *worker) mapOptions(state *groupState, sources []rowmap.Source, destinations int) rowmap.Options {
	return rowmap.Options{
		Sources: sources, Destinations: destinations, BlockRows: state.BlockRows, TableVersion: w.ReadVersion,
	}
}

// wholeOptions are those of a map of all sources.
func (m *mapWriter) wholeOptions(destinations int) rowmap.Options {
	return m.mapOptions(m.state, m.sourcesWithDeletions(), destinations)
}

// sourcesWithDeletions is for a writer of all rows.
func (m *mapWriter) sourcesWithDeletions() []rowmap.Source {
	sources := table.MapSources(m.state.sources)
	for i := range sources {
		sources[i].Deleted = m.deleted[i]
	}
	return sources
}

// writePart also checks the part against the deletion files, which the commit then need not do for the whole map.
func (m *mapWriter) writePart(ctx context.Context, path string, destinations int, label labeller) (*mapResult, error) {
	source := rowmap.Source{Rows: uint32(m.rows.count()), Deleted: roaring.New()}
	for position, deleted := range m.deleted {
		source.Deleted.Or(roaring.AddOffset64(deleted, m.state.starts[position]-m.rows.from))
	}
	source.Deleted.RemoveRange(uint64(source.Rows), 1<<32)
	options := m.mapOptions(m.state, []rowmap.Source{source}, destinations)
	result, err := m.write(ctx, path, options, label)
	if err != nil {
		return result, err
	}
	stored, err := m.openPartAt(ctx, path, mapPart{rows: m.rows}, destinations)
	if err != nil {
		return result, err
	}
	defer stored.release()
	return result, m.checkNulls(ctx, stored)
}

// checkNulls fails unless the rows without a label in a stored map, or a part of one, are the deleted ones.
func (m *mapWriter) checkNulls(ctx context.Context, stored *openMap) error {
	pieces := m.state.pieces(m.rows, sweepRows)
	buffers := make([][]uint64, m.share.threads)
	return parallel.Do(ctx, m.share.threads, len(pieces), func(thread, i int) error {
		p := pieces[i]
		buffers[thread] = mem.Sized(buffers[thread], int(p.end-p.first))
		addresses := buffers[thread]
		if err := stored.sweep(ctx, m.state, p.source, p.first, addresses); err != nil {
			return err
		}
		unexplained := 0
		for _, address := range addresses {
			unexplained += int(address >> 63)
		}
		for offset := range deletedIn(m.deleted[p.source], p) {
			if addresses[offset-p.first] != sweep.Deleted {
				return errs.Corrupt("%s has a label for row %d of fragment %d, which is deleted",
					stored.File.Name(), offset, m.state.Sources[p.source])
			}
			unexplained--
		}
		if unexplained != 0 {
			return errs.Corrupt("%s has no label for a live row of fragment %d",
				stored.File.Name(), m.state.Sources[p.source])
		}
		return nil
	})
}

func (m *mapWriter) write(
	ctx context.Context, path string, options rowmap.Options, label labeller,
) (*mapResult, error) {
	result := &mapResult{}
	file, err := m.writeFile(ctx, path, func(stream io.Writer) (int64, error) {
		out, err := m.encode(ctx, stream, options, label)
		if err != nil {
			return 0, err
		}
		result.Totals = slices.Clone(out.Counts().Totals())
		return out.Size(), nil
	})
	if err != nil {
		return result, err
	}
	result.Files = []engine.File{file}
	return result, nil
}

// encode returns a writer that is closed.
func (m *mapWriter) encode(
	ctx context.Context, stream io.Writer, options rowmap.Options, label labeller,
) (*rowmap.Writer, error) {
	out, err := rowmap.NewWriter(stream, options)
	if err != nil {
		return nil, err
	}
	if err := m.writeLabels(ctx, out, label); err != nil {
		return nil, err
	}
	return out, out.Close()
}

// writeLabels labels a piece on each thread, and writes those in order.
func (m *mapWriter) writeLabels(ctx context.Context, out *rowmap.Writer, label labeller) error {
	labels := make([][]uint16, m.share.threads)
	for wave := range slices.Chunk(m.state.pieces(m.rows, labelPiece), m.share.threads) {
		err := parallel.Do(ctx, m.share.threads, len(wave), func(_, i int) error {
			p := wave[i]
			physical := mem.Sized(labels[i], int(p.end-p.first))
			if err := label(ctx, p, physical); err != nil {
				return err
			}
			labels[i] = withoutDeleted(physical, m.deleted[p.source], p)
			return nil
		})
		if err != nil {
			return err
		}
		for i, p := range wave {
			if err := out.Write(labels[i]); err != nil {
				return err
			}
			if m.onLabelled != nil {
				m.onLabelled(p.end - p.first)
			}
		}
	}
	return nil
}

// deletedIn yields the deleted offsets within a piece.
func deletedIn(deleted *roaring.Bitmap, p piece) iter.Seq[int64] {
	return func(yield func(int64) bool) {
		offsets := deleted.Iterator()
		offsets.AdvanceIfNeeded(uint32(p.first))
		for offsets.HasNext() {
			offset := int64(offsets.Next())
			if offset >= p.end || !yield(offset) {
				return
			}
		}
	}
}

// withoutDeleted takes a value for each row of a piece. It moves those of the live rows to the front, and returns them.
func withoutDeleted[T any](values []T, deleted *roaring.Bitmap, p piece) []T {
	kept, from := 0, 0
	for offset := range deletedIn(deleted, p) {
		at := int(offset - p.first)
		kept += copy(values[kept:], values[from:at])
		from = at + 1
	}
	kept += copy(values[kept:], values[from:])
	return values[:kept]
}
