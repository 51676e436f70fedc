package recluster

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/recluster/keyrange"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// piece is consecutive rows of one source.
type piece struct {
	source int
	// first and end are offsets in the source.
	first, end int64
}

// pieces cuts the rows from one position up to another, counted through all sources, into pieces of at most that many.
func (s *groupState) pieces(from, to, most int64) (pieces []piece) {
	for at := from; at < to; {
		source := sort.Search(len(s.starts), func(i int) bool { return s.starts[i] > at }) - 1
		end := min(to, s.starts[source+1], at+most)
		pieces, at = append(pieces, piece{source, at - s.starts[source], end - s.starts[source]}), end
	}
	return pieces
}

// labeller fills in a label for each physical row of a piece. Goroutines share one.
type labeller func(ctx context.Context, p piece, labels []uint16) error

// label writes a group's row map.
func (w *worker) label(ctx context.Context, state *groupState, _ Task, share share, r *result) error {
	label, release, err := w.newLabeller(ctx, state, share)
	if err != nil {
		return err
	}
	defer release()
	return w.writeMap(ctx, state, state.Destinations, label, share.threads, r)
}

// writeMap writes a row map of a group's sources, and puts it in a result.
func (w *worker) writeMap(
	ctx context.Context, state *groupState, destinations int, label labeller, threads int, r *result,
) error {
	path := w.Table.OwnMapPath(w.newID().String())
	draft, err := w.Table.Store.Create(ctx, path, store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	options := rowmap.Options{Sources: state.move.Sources, Destinations: destinations, TableVersion: w.ReadVersion}
	out, err := rowmap.NewWriter(draft, options)
	if err != nil {
		return err
	}
	labels := make([][]uint16, threads)
	for wave := range slices.Chunk(state.pieces(0, state.Rows, labelPiece), threads) {
		err := parallel.Do(ctx, threads, len(wave), func(_, i int) error {
			labels[i] = mem.Sized(labels[i], int(wave[i].end-wave[i].first))
			err := label(ctx, wave[i], labels[i])
			labels[i] = withoutDeleted(labels[i], state.move.Sources[wave[i].source], wave[i].first)
			return err
		})
		for i := 0; err == nil && i < len(wave); i++ {
			err = out.Write(labels[i])
			w.Labelling(state.starts[wave[i].source]+wave[i].end, state.Rows)
		}
		if err != nil {
			return err
		}
	}
	if err := out.Close(); err != nil {
		return err
	}
	r.Files, r.Totals = []writtenFile{{w.Table.Relative(path), out.Size()}}, out.Counts().Totals()
	return draft.Commit()
}

const labelPiece = 1 << 20

func withoutDeleted(labels []uint16, source rowmap.Source, first int64) []uint16 {
	kept, from := 0, 0
	deleted := source.Deleted.Iterator()
	for deleted.AdvanceIfNeeded(uint32(first)); deleted.HasNext(); {
		at := int(int64(deleted.Next()) - first)
		if at >= len(labels) {
			break
		}
		kept, from = kept+copy(labels[kept:], labels[from:at]), at+1
	}
	return labels[:kept+copy(labels[kept:], labels[from:])]
}

func (w *worker) newLabeller(
	ctx context.Context, state *groupState, share share,
) (label labeller, release func(), err error) {
	var keys keyReader
	switch release = func() {}; {
	case w.Spec.Labels != "":
		return w.givenLabels(ctx, state)
	case w.Spec.isCompaction() || state.Destinations == 1:
		return byPosition(state), release, nil
	case w.Spec.ByIndex != "":
		keys, release, err = w.partitionKeys(ctx, state, share)
	default:
		keys, release, err = w.columnKeys(ctx, state)
	}
	if err != nil {
		return nil, nil, err
	}
	if label, err = w.byRanges(ctx, state, keys, share); err != nil {
		release()
	}
	return label, release, err
}

// byPosition cuts the live rows into equal parts.
func byPosition(state *groupState) labeller {
	liveBefore := []int64{0}
	for i, source := range state.move.Sources {
		liveBefore = append(liveBefore, liveBefore[i]+int64(source.LiveRows()))
	}
	live, n := liveBefore[len(liveBefore)-1], int64(state.Destinations)
	return func(_ context.Context, p piece, labels []uint16) error {
		source := state.move.Sources[p.source]
		before := func(offset int64) int64 {
			return liveBefore[p.source] + offset - int64(source.Deleted.CardinalityInRange(0, uint64(offset)))
		}
		for at := p.first; at < p.end; {
			label := min(before(at)*n/max(live, 1), n-1)
			run := sort.Search(int(p.end-at), func(i int) bool { return min(before(at+int64(i))*n/max(live, 1), n-1) > label })
			for i := range labels[at-p.first:][:run] {
				labels[int(at-p.first)+i] = uint16(label)
			}
			at += int64(run)
		}
		return nil
	}
}

// openRowMap opens a map that is expected to have about that shape. Closing the reader closes the file.
func (w *worker) openRowMap(
	ctx context.Context, path string, rows int64, destinations int,
) (*rowmap.Reader, store.File, error) {
	file, err := lancefile.OpenMap(ctx, w.Table.Store, path, uint64(rows), destinations)
	if err != nil {
		return nil, nil, err
	}
	reader, err := rowmap.NewReader(ctx, file, rowmap.ReadOptions{Rows: uint64(rows), Destinations: destinations})
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return reader, file, nil
}

func (w *worker) givenLabels(ctx context.Context, state *groupState) (labeller, func(), error) {
	given, _, err := w.openRowMap(ctx, w.LabelsPath(), state.Rows, state.Destinations)
	if err != nil {
		return nil, nil, err
	}
	translator, err := (&rewrite.Move{Map: given}).Translator(1)
	if err != nil {
		return nil, nil, errors.Join(err, given.Close())
	}
	label := fromAddresses(state, translator, func(address uint64) uint16 { return uint16(address >> 32) })
	return label, func() { _ = given.Close() }, nil
}

// fromAddresses labels rows by where another map puts them. The label of a deleted row does not matter.
func fromAddresses(state *groupState, translator *sweep.Translator, labelOf func(address uint64) uint16) labeller {
	return func(ctx context.Context, p piece, labels []uint16) error {
		addresses := make([]uint64, len(labels))
		if _, err := translator.Sweep(ctx, addresses, sweep.Address(state.Sources[p.source], uint32(p.first))); err != nil {
			return err
		}
		for row, address := range addresses {
			labels[row] = labelOf(address)
		}
		return nil
	}
}

// keyReader reads the keys of physical rows.
type keyReader struct {
	types []*array.Type
	// read hands visit batches, each with the offset of its first row.
	read func(ctx context.Context, p piece, visit func(keys keyrange.Keys, first int64)) error
}

func (w *worker) columnKeys(ctx context.Context, state *groupState) (keyReader, func(), error) {
	fields, err := findKeys(w.read, w.Spec.By)
	var r keyReader
	var columns []*array.Type
	for _, field := range fields {
		r.types, columns = append(r.types, field.Field), append(columns, field.Column)
	}
	pieces := state.pieces(0, state.Rows, labelPiece)
	scans := w.scansOf(ctx, state, pieces, columns, 256<<10)
	r.read = func(ctx context.Context, p piece, visit func(keyrange.Keys, int64)) error {
		at, _ := slices.BinarySearchFunc(pieces, p, func(a, b piece) int { return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.first, b.first)) })
		scanner, err := scans.Take(at)
		if err != nil {
			return err
		}
		defer scanner.Close()
		keys := make(keyrange.Keys, len(fields))
		return scanner.Each(ctx, func() error {
			for i, field := range fields {
				keys[i] = field.Values(scanner.Batch[i])
			}
			visit(keys, scanner.First)
			return nil
		})
	}
	return r, scans.Close, err
}

// byRanges reads the keys twice: once for a sample, and once to label them.
func (w *worker) byRanges(ctx context.Context, state *groupState, keys keyReader, share share) (labeller, error) {
	sample, err := takeSample(ctx, state, keys, share)
	if err != nil {
		return nil, err
	}
	var curve *keyrange.Curve
	if w.Spec.Curve != "" {
		curve, sample = keyrange.NewCurve(sample)
	}
	ranges := keyrange.NewRanges(sample, state.Destinations)
	return func(ctx context.Context, p piece, labels []uint16) error {
		var scratch []uint64
		return keys.read(ctx, p, func(batch keyrange.Keys, first int64) {
			if curve != nil {
				batch = curve.Keys(batch, &scratch)
			}
			ranges.Label(labels[first-p.first:], batch, uint64(state.starts[p.source]+first), &scratch)
		})
	}, nil
}

// takeSample takes one row of every so many, at a place that a hash picks. Its size
// depends on the plan alone, so that every attempt chooses the same labels.
func takeSample(ctx context.Context, state *groupState, keys keyReader, share share) (*keyrange.Sample, error) {
	// With 1,024 rows for each destination, their sizes are off by about 3%.
	const perDestination, leastPerDestination, mostRows = 1024, 32, 1 << 18
	wanted := int64(max(min(perDestination*max(state.Destinations, 16), mostRows), leastPerDestination*state.Destinations))
	stride := max(state.LiveRows/wanted, 1)
	sample := keyrange.NewSample(keys.types)
	for wave := range slices.Chunk(state.pieces(0, state.Rows, labelPiece), share.threads) {
		parts := make([]*keyrange.Sample, len(wave))
		err := parallel.Do(ctx, share.threads, len(wave), func(_, i int) error {
			parts[i] = keyrange.NewSample(keys.types)
			start, deleted := state.starts[wave[i].source], state.move.Sources[wave[i].source].Deleted
			return keys.read(ctx, wave[i], func(batch keyrange.Keys, first int64) {
				from, to := start+first, start+first+int64(batch[0].Len)
				for step := from / stride; step*stride < to; step++ {
					if at := step*stride + int64(array.HashAt(0, uint64(step))%uint64(stride)); from <= at && at < to && !deleted.Contains(uint32(at-start)) {
						parts[i].Add(batch, int(at-from), uint64(at))
					}
				}
			})
		})
		if err != nil {
			return nil, err
		}
		for _, part := range parts {
			for row, position := range part.Positions {
				sample.Add(part.Keys, row, position)
			}
		}
	}
	return sample, nil
}
