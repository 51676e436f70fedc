package recluster

import (
	"context"
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

// scatterByKey is the scatter task of a large sort. It spills its rows by ranges of the key, and counts those of each.
func (w *worker) scatterByKey(
	ctx context.Context, state *groupState, part int, share share, feed *reindex.Feed,
) (*scatterResult, error) {
	result := &scatterResult{}
	m, err := w.newMapWriter(ctx, state, state.partRows(part), share)
	if err != nil {
		return result, err
	}
	ranges, err := w.sharedRanges(ctx, state, state.typesOf(state.keyColumns()))
	if err != nil {
		return result, err
	}
	result.Totals = make([]uint32, state.Buckets)
	b := &bucketer{mapWriter: m, part: part, ranges: ranges, totals: result.Totals, offer: feed.Offer}
	b.partitions.mapWriter = m
	return result, w.writeSpill(ctx, state, b.read, share, result)
}

// bucketer gives source rows an address of their bucket and their number within the task.
type bucketer struct {
	*mapWriter
	part       int
	ranges     *keyrange.Labeller
	partitions partitionReader
	totals     []uint32
	// offer is [reindex.Feed.Offer].
	offer func(source uint32, first int64, columns []*array.Array) error

	batch           batch
	keys            keyrange.Keys
	labels          []uint16
	scratch, hashes []uint64
}

// read is a [rowSource] of all spilled columns.
func (b *bucketer) read(ctx context.Context, _ []int, bytes int, checksums [][]uint64, visit func(*batch) error) error {
	scanned := slices.Clone(b.state.columns)
	for _, key := range b.state.keys {
		if key.field != nil && key.spilledAt >= len(b.state.columns) {
			scanned = append(scanned, key.field.Column)
		}
	}
	pieces := b.state.pieces(b.rows, math.MaxUint32)
	return b.scansOf(ctx, b.state, pieces, scanned, bytes).Each(ctx, 1, func(_, i int, scan table.Scan) error {
		return scan.Each(ctx, func() error {
			rows := piece{pieces[i].source, scan.First, scan.First + int64(scan.Rows)}
			if err := b.takeColumns(ctx, scan.Batch, rows); err != nil {
				return err
			}
			b.giveAddresses(rows)
			for c, column := range b.batch.columns {
				b.hashes = column.Hashes(b.hashes)
				addToChecksums(checksums[c], b.hashes, b.batch.addresses, b.part, 1)
			}
			// The checksums come first, so that they show it if a build changes the values.
			if err := b.offer(b.state.Sources[rows.source], rows.first, scan.Batch); err != nil {
				return err
			}
			return visit(&b.batch)
		})
	})
}

// takeColumns makes the spilled columns of those that were scanned, and picks the keys out.
func (b *bucketer) takeColumns(ctx context.Context, scanned []*array.Array, rows piece) error {
	columns := append(b.batch.columns[:0], scanned...)
	b.keys = b.keys[:0]
	for _, key := range b.state.keys {
		if key.field == nil {
			numbers, err := b.partitions.keys(ctx, rows)
			if err != nil {
				return err
			}
			columns = append(columns, numbers)
		} else if key.spilledAt >= len(b.state.columns) {
			columns[key.spilledAt] = key.field.Values(columns[key.spilledAt])
		}
		columns[key.spilledAt].Expand()
		b.keys = append(b.keys, columns[key.spilledAt])
	}
	b.batch.columns = columns
	return nil
}

func (b *bucketer) giveAddresses(rows piece) {
	position := b.state.starts[rows.source] + rows.first
	b.labels = mem.Sized(b.labels, int(rows.end-rows.first))
	b.ranges.Label(b.labels, b.keys, uint64(position), &b.scratch)
	addresses := mem.Sized(b.batch.addresses, len(b.labels))
	first := uint32(position - b.rows.from)
	for row, bucket := range b.labels {
		addresses[row] = sweep.Address(uint32(bucket), first+uint32(row))
		b.totals[bucket]++
	}
	for offset := range deletedIn(b.deleted[rows.source], rows) {
		row := offset - rows.first
		addresses[row] = sweep.Deleted
		b.totals[b.labels[row]]--
	}
	b.batch.addresses = addresses
}
