package table

import (
	"cmp"
	"context"
	"errors"
	"io"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// The readers that this file opens hold a few megabytes however large the map is. Their Counts are nil unless the
// map is small, so callers use Shape, Totals and RowsOfLabels.

// MapPart is the row map of some consecutive rows of a move: one source with id 0, and counts that start from zero.
// Every part but the last is a whole number of blocks.
type MapPart = mapfile.Part

func mapOptions(rows uint64, destinations int) mapfile.Options {
	return mapfile.Options{Rows: rows, Destinations: destinations, Held: mapfile.HoldSmall}
}

// OpenMapFile opens the file that [ReadMap] takes. The rows and destinations are hints, or zero.
func OpenMapFile(
	ctx context.Context, s store.Store, path string, rows uint64, destinations int,
) (store.OpenFile, error) {
	return mapfile.OpenFile(ctx, s, path, mapOptions(rows, destinations))
}

// ReadMap is rowmap.NewReader in bounded memory.
func ReadMap(ctx context.Context, file store.File, rows uint64, destinations int) (*rowmap.Reader, error) {
	labels, err := mapfile.NewReader(ctx, file, mapOptions(rows, destinations))
	return (*rowmap.Reader)(labels), err
}

// OpenMap is [OpenMapFile] and then [ReadMap]. Closing the reader closes the file.
func OpenMap(
	ctx context.Context, s store.Store, path string, rows uint64, destinations int,
) (*rowmap.Reader, store.File, error) {
	file, err := OpenMapFile(ctx, s, path, rows, destinations)
	if err != nil {
		return nil, nil, err
	}
	labels, err := ReadMap(ctx, file, rows, destinations)
	if err != nil {
		return nil, nil, errors.Join(err, file.Close())
	}
	return labels, file, nil
}

// OpenMapParts reads parts as the one map that they make, which notes no sources and has no size. It opens the
// first at once and any other when it is needed, and keeps few open.
func OpenMapParts(ctx context.Context, s store.Store, parts []MapPart) (*rowmap.Reader, error) {
	labels, err := mapfile.OpenParts(ctx, s, parts)
	return (*rowmap.Reader)(labels), err
}

// JoinMap writes the one row map that parts make, by copying their encoded labels. The options' Compact has no effect.
func JoinMap(
	ctx context.Context, s store.Store, out io.Writer, parts []MapPart, options rowmap.Options,
) (size int64, err error) {
	whole, err := WholeMap(options)
	if err != nil {
		return 0, err
	}
	return whole.Join(ctx, s, out, parts)
}

// WholeMap describes the row map that parts make, for a join that several processes share.
func WholeMap(options rowmap.Options) (mapfile.Whole, error) {
	if _, err := rowmap.CheckSources(options.Sources); err != nil {
		return mapfile.Whole{}, err
	}
	note := mapfile.Note{TableVersion: options.TableVersion}
	for _, source := range options.Sources {
		note.Sources = append(note.Sources, mapfile.Fragment{ID: source.ID, Rows: source.Rows})
	}
	blockRows := cmp.Or(options.BlockRows, counts.DefaultBlockRows)
	return mapfile.Whole{Destinations: options.Destinations, BlockRows: blockRows, Note: note}, nil
}

// RowsOfLabels returns the source rows, in whole blocks, outside of which none has a label from first up to end.
func RowsOfLabels(ctx context.Context, labels *rowmap.Reader, first, end int) (from, to int64, err error) {
	low, high, err := (*mapfile.Reader)(labels).RowsOfLabels(ctx, first, end)
	return int64(low), int64(high), err
}
