package index

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/sweep"
)

// A ZONEMAP or BLOOMFILTER has a row for each zone: a range of one fragment's rows,
// with a summary of their values. The zones of fragments that moved are made anew.

// nullRowsKey names the global buffer with the addresses of all null rows, if there is one.
const nullRowsKey = "null_bitmap"

// zoneColumns say which rows a zone has.
var zoneColumns = []string{"fragment_id", "zone_start", "zone_length"}

// zoneColumn is the position of the first of zoneColumns.
func (f *file) zoneColumn() int { return f.find(zoneColumns[0]) }

// zoneLayout is what the two types differ in.
type zoneLayout struct {
	file string
	// variants has the names of the columns in each version of the file.
	variants [][]string
	// start checks the file's other columns, and returns the rows of a zone and an empty summary.
	start func(f *file) (int, summary, error)
}

// summary describes the values of one zone.
type summary interface {
	add(values *array.Array, from, to int)
	// absorb widens the summary by a stored one.
	absorb(zones []*array.Array, row int)
	// fit makes what was absorbed valid for a zone of that many rows and nulls. Nulls is -1 if unknown.
	fit(rows, nulls int) error
	// take appends the summary to its columns, and empties it.
	take(zones []*array.Array)
}

func (l zoneLayout) open(ctx context.Context, s *Segment) (*file, error) {
	f, err := s.open(ctx, l.file)
	if err != nil {
		return nil, err
	}
	if err := l.checkColumns(f); err != nil {
		return nil, errors.Join(err, f.Close())
	}
	return f, nil
}

func (l zoneLayout) checkColumns(f *file) error {
	var names []string
	for _, column := range f.columns {
		names = append(names, column.Name())
	}
	if !slices.ContainsFunc(l.variants, func(variant []string) bool { return slices.Equal(variant, names) }) {
		return errs.Unsupported("%s has columns that are not known: %s", f.Name(), strings.Join(names, ", "))
	}
	if err := f.wantTypes(f.zoneColumn(), "uint64", "uint64", "uint64"); err != nil {
		return err
	}
	_, _, err := l.start(f)
	return err
}

func (l zoneLayout) check(ctx context.Context, segments []*Segment) error {
	var first *file
	for _, s := range segments {
		if err := s.checkFiles(l.file); err != nil {
			return err
		}
		f, err := l.open(ctx, s)
		if err != nil {
			return err
		}
		_ = f.Close()
		first = cmp.Or(first, f)
		sameMetadata := maps.EqualFunc(first.Schema.Metadata, f.Schema.Metadata, slices.Equal)
		if !sameMetadata || !sameValues(first.columns[0], f.columns[0]) {
			return notMergeable("they differ in their parameters")
		}
		if s.Derived && len(first.columns) != len(f.columns) {
			return notMergeable("they differ in the version of their zones")
		}
	}
	return nil
}

// scan visits every row of every zone.
func (l zoneLayout) scan(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	f, err := l.open(ctx, s)
	if err != nil {
		return err
	}
	defer f.Close()
	buffer := make([]uint64, scanBytes/8)
	return f.each(ctx, func(batch []*array.Array) error {
		starts, lengths := array.Values[uint64](batch[1]), array.Values[uint64](batch[2])
		for row, fragment := range array.Values[uint64](batch[0]) {
			start, length := starts[row], lengths[row]
			rows := uint64(s.Rows(uint32(fragment)))
			if rows == 0 {
				length = min(length, 1) // one address shows what the zone is about
			} else if start > rows || length > rows-start {
				return errs.Corrupt("%s has a zone of %d rows from row %d of fragment %d, which has %d",
					f.Name(), length, start, fragment, rows)
			}
			first := sweep.Address(uint32(fragment), uint32(start))
			if err := visitRange(buffer, first, length, visit); err != nil {
				return err
			}
		}
		return nil
	}, f.zoneColumn(), f.zoneColumn()+1, f.zoneColumn()+2)
}

// visitRange hands visit n consecutive addresses, a buffer at a time.
func visitRange(buffer []uint64, first, n uint64, visit func([]uint64) error) error {
	for n > 0 {
		addresses := buffer[:min(n, uint64(len(buffer)))]
		for i := range addresses {
			addresses[i] = first + uint64(i)
		}
		first += uint64(len(addresses))
		n -= uint64(len(addresses))
		if err := visit(addresses); err != nil {
			return err
		}
	}
	return nil
}
