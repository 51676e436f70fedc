// Package mapfile is the mechanism behind package rowmap's reader. It adds what only jobs need: counts that are
// read a block at a time, maps that lie in parts, and the joining of those parts.
//
// rowmap.Reader and rowmap.Block are defined as this package's types, so a pointer to one converts to the other.
package mapfile

import (
	"context"
	"sync/atomic"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// Reader is an open row map. It may be shared between goroutines.
type Reader struct {
	info    Info
	stored  storage
	checked []atomic.Bool // by block: its labels agree with its counts
}

// Info is what is known of a map once it is open. Its slices are read-only.
type Info struct {
	Name string
	// Size is zero for a map in parts.
	Size   int64
	Format lancefile.Version
	Note   Note
	Shape  counts.Shape
	// Totals is the number of rows in each destination.
	Totals []uint32
	// Counts is nil unless the reader holds them all.
	Counts *counts.Matrix
}

// storage is where a map's blocks lie: in one file, or in parts.
type storage interface {
	// readCounts sets b.counts.
	readCounts(ctx context.Context, block int, b *Block) error
	// decode sets b.counts too. It fills b.Labels, unless it returns the block's runs.
	decode(ctx context.Context, block int, b *Block) (*lancefile.Runs, error)
	// describe names a block's place for an error message.
	describe(block int) string
	Close() error
}

func newReader(info Info, stored storage) *Reader {
	return &Reader{info: info, stored: stored, checked: make([]atomic.Bool, info.Shape.Blocks())}
}

// Info describes the map.
func (r *Reader) Info() *Info { return &r.info }

// Close releases the files.
func (r *Reader) Close() error { return r.stored.Close() }

// RowsOfLabels returns the rows outside of which none has a label from first up to end.
func (r *Reader) RowsOfLabels(ctx context.Context, first, end int) (from, to uint64, err error) {
	all := sum(r.info.Totals[first:end])
	if all == 0 {
		return 0, 0, nil
	}
	low, err := r.blockOfRank(ctx, first, end, 1)
	if err != nil {
		return 0, 0, err
	}
	high, err := r.blockOfRank(ctx, first, end, all)
	if err != nil {
		return 0, 0, err
	}
	from, _ = r.info.Shape.Block(low)
	start, rows := r.info.Shape.Block(high)
	return from, start + uint64(rows), nil
}

// blockOfRank finds the first block by whose end some labels have that many rows. The search trusts counts that
// it has not seen beside their labels, so it ends by decoding the block on whose counts its answer rests.
func (r *Reader) blockOfRank(ctx context.Context, first, end int, rank uint64) (int, error) {
	var b Block
	low, high := 0, r.info.Shape.Blocks()-1
	for low < high {
		middle := (low + high) / 2
		if err := r.stored.readCounts(ctx, middle, &b); err != nil {
			return 0, err
		}
		if sum(b.counts.through[first:end]) < rank {
			low = middle + 1
		} else {
			high = middle
		}
	}
	return low, r.ReadBlock(ctx, low, &b)
}

func sum(counts []uint32) (total uint64) {
	for _, count := range counts {
		total += uint64(count)
	}
	return total
}
