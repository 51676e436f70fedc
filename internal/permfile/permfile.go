// Package permfile is the format of a permutation, which records any reordering of rows with deletions.
//
// A position is a row's number among the rows of all destinations, laid end to end. A permutation gives each physical
// source row a position, or says that it was deleted.
//
// Fixed-size numbers are little-endian, "n" is an unsigned varint, and checksums are CRC-32C. A file is
//
//	blocks and merges, in any order
//	footer:   n table version, n rows per block,
//	          n sources, each: n id, n physical rows
//	          n destinations, each: n rows
//	          for each block: u64 offset, u32 size, u32 checksum
//	trailer:  u32 size of the footer, u32 checksum of the footer and that size, u32 version, "RMPM"
//
// A block is
//
//	n deleted rows; if there are any, n form and what deleted.go says for it
//	a sequence of the positions of the live rows
//
// sequence.go describes sequences, merge.go merges, piece_writer.go the pieces that a sort in many tasks leaves,
// and parts.go how many tasks make one file of those.
//
// rowmap.Permutation and rowmap.PermutationBlock are defined as this package's types, so pointers to them convert.
package permfile

import (
	"cmp"
	"fmt"
	"sort"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mapfile"
)

// NoPosition is the position of a deleted row.
const NoPosition = ^uint64(0)

// A position has at most maxWidth bits, so that one load of 8 bytes holds it at any bit offset.
const (
	maxWidth = 48
	maxRows  = 1<<maxWidth - 1
)

// Source is a fragment that a rewrite retires. It has the fields of rowmap.Source.
type Source struct {
	ID uint32
	// Rows counts physical rows, deleted ones included.
	Rows uint32
	// Deleted holds the offsets of the deleted rows. It may be nil.
	Deleted *roaring.Bitmap
}

// Sources converts a slice of rowmap.Source, which this package cannot import.
func Sources[S ~struct {
	ID      uint32
	Rows    uint32
	Deleted *roaring.Bitmap
}](sources []S) []Source {
	converted := make([]Source, len(sources))
	for i, source := range sources {
		converted[i] = Source(source)
	}
	return converted
}

// Options describe a permutation to be written.
type Options struct {
	// Sources are in scan order. Their bitmaps are only read.
	Sources []Source
	// DeletedOf, unless nil, takes the place of the sources' bitmaps, so that those need not all be in memory.
	// It gets the position of a source, and mostly that of the last call or the next.
	DeletedOf func(source int) (*roaring.Bitmap, error)
	// DestinationRows has the rows of each destination, which add up to the live rows of the sources.
	DestinationRows []uint32
	// BlockRows is the number of source rows per block; zero means 65,536.
	BlockRows int
	// TableVersion, unless zero, is noted as the version that was read.
	TableVersion uint64
}

// Info is what is known of a permutation once it is open. Its slices are read-only.
type Info struct {
	Name string
	// Size is zero for a permutation in pieces.
	Size  int64
	Shape counts.Shape
	// Sources are without their deletions.
	Sources []Source
	// Totals is the number of rows in each destination, and Live is their sum.
	Totals       []uint32
	Live         uint64
	TableVersion uint64
}

// info checks the options, but does not compare the destinations with the sources' deletions.
func (o Options) info() (Info, error) {
	if err := mapfile.CheckIDs(len(o.Sources), func(i int) uint32 { return o.Sources[i].ID }); err != nil {
		return Info{}, errs.At(err, "sources")
	}
	info := Info{
		Shape:        counts.Shape{Destinations: len(o.DestinationRows)},
		Sources:      make([]Source, len(o.Sources)),
		Totals:       append([]uint32{}, o.DestinationRows...),
		TableVersion: o.TableVersion,
	}
	info.Shape.BlockRows = cmp.Or(o.BlockRows, counts.DefaultBlockRows)
	for i, source := range o.Sources {
		if source.Deleted != nil && !source.Deleted.IsEmpty() && source.Deleted.Maximum() >= source.Rows {
			return Info{}, errs.Invalid("fragment %d has %d rows, but row %d is marked deleted",
				source.ID, source.Rows, source.Deleted.Maximum())
		}
		info.Sources[i] = Source{ID: source.ID, Rows: source.Rows}
		info.Shape.Rows += uint64(source.Rows)
	}
	for _, rows := range o.DestinationRows {
		info.Live += uint64(rows)
	}
	switch {
	case o.BlockRows < 0 || o.BlockRows > countsfmt.MaxBlockRows:
		return Info{}, errs.Invalid("%d rows per block, expected 1 to %d", o.BlockRows, countsfmt.MaxBlockRows)
	case info.Shape.Rows > maxRows:
		return Info{}, errs.Unsupported("the sources have %d rows, above the limit of %d", info.Shape.Rows, maxRows)
	case info.Live > info.Shape.Rows:
		return Info{}, errs.Invalid("the sources have %d rows, but the destinations have %d",
			info.Shape.Rows, info.Live)
	}
	return info, nil
}

// sourceRows is the physical rows of some sources, laid end to end.
type sourceRows struct {
	sources []Source
	before  []uint64 // the rows before each source, and after the last
	// live is not known if deletedOf reads the bitmaps one by one.
	live      uint64
	deletedOf func(source int) (*roaring.Bitmap, error)
}

func (o Options) sourceRows() sourceRows {
	s := newSourceRows(o.Sources)
	if o.DeletedOf != nil {
		s.deletedOf = o.DeletedOf
	}
	return s
}

func newSourceRows(sources []Source) sourceRows {
	s := sourceRows{sources: sources, before: make([]uint64, len(sources)+1)}
	s.deletedOf = func(source int) (*roaring.Bitmap, error) { return sources[source].Deleted, nil }
	for i, source := range sources {
		s.before[i+1] = s.before[i] + uint64(source.Rows)
		s.live += uint64(source.Rows)
		if source.Deleted != nil {
			s.live -= source.Deleted.GetCardinality()
		}
	}
	return s
}

// holder returns the last i with before[i] <= n, which passes over empty fragments.
func holder(before []uint64, n uint64) int {
	return sort.Search(len(before), func(i int) bool { return before[i] > n }) - 1
}

func (s sourceRows) describe(row uint64) string {
	i := holder(s.before, row)
	return fmt.Sprintf("row %d of fragment %d", row-s.before[i], s.sources[i].ID)
}

// appendDeleted appends those of some rows that are deleted, counted from the first.
func (s sourceRows) appendDeleted(dst []uint64, first uint64, rows int) ([]uint64, error) {
	end := first + uint64(rows)
	for i := holder(s.before, first); s.before[i] < end; i++ {
		offsets, err := s.deletedOf(i)
		if err != nil {
			return nil, err
		}
		if offsets == nil {
			continue
		}
		deleted := offsets.Iterator()
		deleted.AdvanceIfNeeded(uint32(max(first, s.before[i]) - s.before[i]))
		for deleted.HasNext() {
			row := s.before[i] + uint64(deleted.Next())
			if row >= end {
				break
			}
			dst = append(dst, row-first)
		}
	}
	return dst, nil
}
