// Package rowmap writes and reads row maps.
//
// A row map records a stable partition: a rewrite in which every destination
// fragment receives its rows in source order. It is a Lance file with one
// nullable uint16 column, "label", and one row per physical source row. A label
// is a position in the list of destinations; null means that the row was
// already deleted. The [counts.Matrix] lies in the global buffer that the schema
// metadata names. This is the layout of upstream Lance.
//
// A [Writer] belongs to one goroutine. A [Reader] may be shared, with one
// [Block] per goroutine. Package sweep turns labels into addresses.
package rowmap

import (
	"context"
	"fmt"
	"math"
	"strconv"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
)

// The classes of error that this package returns; test with errors.Is.
var (
	// ErrCorrupt means that a file is damaged or is no row map.
	ErrCorrupt = errs.ErrCorrupt
	// ErrInvalid means that labels, sources or options do not fit each other.
	ErrInvalid = errs.ErrInvalid
	// ErrUnsupported means that a version or encoding is unknown, or a limit is passed.
	ErrUnsupported = errs.ErrUnsupported
)

// MaxFragmentID is the highest id that a fragment can have.
const MaxFragmentID = math.MaxUint32 - 1

const (
	labelColumn = "label"
	countsKey   = "lance:stable_partition:counts_buffer_index"
	// noteKey holds "1;SOURCES" or "1;SOURCES;TABLE_VERSION", where 1 is the
	// note's version and SOURCES is "ID:ROWS,ID:ROWS".
	noteKey     = "remap:sources"
	noteVersion = "1"
)

// Source is a fragment that a rewrite retires.
type Source struct {
	ID uint32
	// Rows counts physical rows, deleted ones included.
	Rows uint32
	// Deleted holds the offsets of the deleted rows. It may be nil.
	Deleted *roaring.Bitmap
}

// LiveRows is the number of rows that are not deleted.
func (s Source) LiveRows() uint32 {
	if s.Deleted == nil {
		return s.Rows
	}
	return s.Rows - uint32(s.Deleted.GetCardinality())
}

// CheckSources returns the physical rows of all sources. It fails on an
// impossible or repeated id, and on a deletion past the end of its source.
func CheckSources(sources []Source) (uint64, error) {
	var seen *roaring.Bitmap // nil while the ids only rise
	var rows uint64
	for i, source := range sources {
		if seen == nil && i > 0 && source.ID <= sources[i-1].ID {
			seen = roaring.New()
			for _, earlier := range sources[:i] {
				seen.Add(earlier.ID)
			}
		}
		switch {
		case source.ID > MaxFragmentID:
			return 0, errs.Invalid("fragment id %d is above the highest, %d", source.ID, MaxFragmentID)
		case seen != nil && !seen.CheckedAdd(source.ID):
			return 0, errs.Invalid("fragment %d is listed twice", source.ID)
		case source.Deleted != nil && !source.Deleted.IsEmpty() && source.Deleted.Maximum() >= source.Rows:
			return 0, errs.Invalid("fragment %d has %d rows, but row %d is marked deleted", source.ID, source.Rows, source.Deleted.Maximum())
		}
		rows += uint64(source.Rows)
	}
	return rows, nil
}

// ParseSources reads a list such as "0:4000,3:2500" of ids and physical rows.
func ParseSources(list string) ([]Source, error) {
	sources := []Source{}
	if strings.TrimSpace(list) == "" {
		return sources, nil
	}
	for item := range strings.SplitSeq(list, ",") {
		idText, rowsText, _ := strings.Cut(item, ":")
		id, idErr := strconv.ParseUint(strings.TrimSpace(idText), 10, 32)
		rows, rowsErr := strconv.ParseUint(strings.TrimSpace(rowsText), 10, 32)
		if idErr != nil || rowsErr != nil {
			return nil, errs.Invalid("%.40q is not ID:ROWS with two whole numbers below 2^32", item)
		}
		sources = append(sources, Source{ID: uint32(id), Rows: uint32(rows)})
	}
	_, err := CheckSources(sources)
	return sources, err
}

// FormatSources is the inverse of [ParseSources].
func FormatSources(sources []Source) string {
	items := make([]string, len(sources))
	for i, source := range sources {
		items[i] = fmt.Sprintf("%d:%d", source.ID, source.Rows)
	}
	return strings.Join(items, ",")
}

// File is an immutable file that may be read from several goroutines.
type File interface {
	// Name is the location, for error messages.
	Name() string
	Size() int64
	// ReadRange fills all of dst from offset, or fails.
	ReadRange(ctx context.Context, dst []byte, offset int64) error
}

// InMemory returns data as a [File].
func InMemory(name string, data []byte) File { return store.Bytes{Location: name, Data: data} }
