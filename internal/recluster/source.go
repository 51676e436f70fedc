package recluster

import (
	"context"
	"math"
	"time"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

// batch is rows of some columns, each with its label. Those with no label are passed over.
type batch struct {
	columns []*array.Array
	// addresses have a label as their fragment id, or are sweep.Deleted.
	addresses []uint64
	// For rows from a source, first is the number of the first in the group.
	first int64
	// indexing is how long it took to make index entries of those rows.
	indexing time.Duration
	// For rows from a spill, part is the scatter task that wrote it, and run counts the runs of all spills so far.
	part, run int
}

// rowSource hands visit the rows of some columns in source order. It adds the rows that it
// read to checksums, which has for each column one sum, or one for each bucket of a spill.
type rowSource func(ctx context.Context, columns []int, bytes int, checksums [][]uint64, visit func(*batch) error) error

// labelRange is the labels from first up to end.
type labelRange struct{ first, end int }

// sweepRows is the least rows of a sweep, which decodes whole blocks of the map.
const sweepRows = 1 << 17

// fromSources reads the rows of some parts whose labels lie in a range. Within says which rows of a part to read.
// The feed is offered all of those.
func (w *worker) fromSources(
	state *groupState, parts []mapPart, labels labelRange, feed *reindex.Feed,
	within func(mapPart, *openMap) (span, error),
) rowSource {
	return func(ctx context.Context, columns []int, bytes int, checksums [][]uint64, visit func(*batch) error) error {
		r := &sourceReader{state: state, checksums: checksums, labels: labels, feed: feed, visit: visit}
		types := state.typesOf(columns)
		readPart := func(part mapPart) (err error) {
			r.part = part.number
			r.rowMap, err = w.openPart(ctx, state, part)
			if err != nil {
				return err
			}
			defer r.rowMap.release()
			rows, err := within(part, r.rowMap)
			if err != nil {
				return err
			}
			pieces := state.pieces(rows, math.MaxUint32)
			return w.scansOf(ctx, state, pieces, types, bytes).Each(ctx, 1, func(_, i int, scan table.Scan) error {
				return r.read(ctx, scan.Scanner, pieces[i])
			})
		}
		for _, part := range parts {
			if err := readPart(part); err != nil {
				return err
			}
		}
		return nil
	}
}

// typesOf takes positions among the group's columns, or among the spilled ones that follow those.
func (s *groupState) typesOf(columns []int) []*array.Type {
	types := make([]*array.Type, len(columns))
	for i, c := range columns {
		types[i] = s.spilled.columns[c]
	}
	return types
}

func (w *worker) scansOf(
	ctx context.Context, state *groupState, pieces []piece, columns []*array.Type, batchBytes int,
) table.Scans {
	return w.read.NewScans(ctx, w.run.Memory, batchBytes, len(pieces), func(i int) table.Span {
		fragment := w.read.Fragment(state.Sources[pieces[i].source])
		return table.Span{Fragment: fragment, First: pieces[i].first, End: pieces[i].end, Columns: columns}
	})
}

type sourceReader struct {
	state     *groupState
	checksums [][]uint64
	labels    labelRange
	feed      *reindex.Feed
	visit     func(*batch) error

	// part is the one being read, and rowMap its map.
	part   int
	rowMap *openMap
	// arrays are reused from one source to the next.
	arrays        []*array.Array
	swept, hashes []uint64
}

func (r *sourceReader) read(ctx context.Context, scanner *lancefile.Scanner, p piece) error {
	if r.arrays != nil {
		scanner.Batch = r.arrays
	}
	r.arrays = scanner.Batch
	r.swept = r.swept[:0]
	sweptFrom := p.first
	return scanner.Each(ctx, func() error {
		// Short batches share one sweep.
		if scanner.First+int64(scanner.Rows) > sweptFrom+int64(len(r.swept)) {
			sweptFrom = scanner.First
			rows := min(max(int64(scanner.Rows), sweepRows), p.end-sweptFrom)
			if err := r.sweep(ctx, p.source, sweptFrom, int(rows)); err != nil {
				return err
			}
		}
		b := &batch{columns: scanner.Batch, addresses: r.swept[scanner.First-sweptFrom:][:scanner.Rows]}
		b.first = r.state.starts[p.source] + scanner.First
		for c, column := range b.columns {
			r.hashes = column.Hashes(r.hashes)
			addToChecksums(r.checksums[c], r.hashes, b.addresses, r.part, r.state.spilled.perBucket)
		}
		started := time.Now()
		if err := r.feed.Offer(r.state.Sources[p.source], scanner.First, b.columns); err != nil {
			return err
		}
		b.indexing = time.Since(started)
		return r.visit(b)
	})
}

// sweep fills swept, in which rows with other labels count as deleted.
func (r *sourceReader) sweep(ctx context.Context, source int, offset int64, rows int) error {
	r.swept = mem.Sized(r.swept, rows)
	if err := r.rowMap.sweep(ctx, r.state, source, offset, r.swept); err != nil {
		return err
	}
	first, wanted := uint64(r.labels.first), uint64(r.labels.end-r.labels.first)
	if int(wanted) == r.state.Destinations {
		return nil
	}
	for i, address := range r.swept {
		if address>>32-first >= wanted {
			r.swept[i] = sweep.Deleted
		}
	}
	return nil
}
