package index

import (
	"cmp"
	"context"
	"errors"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/rowset"
)

// setLayout describes an index whose one file has a set of addresses for each key.
type setLayout struct {
	// file is the name of that file, and keys and sets those of its columns.
	file, keys, sets string
	// sized says which of the two stored forms the sets have. Package rowset describes them.
	sized bool
}

// The positions of the columns.
const (
	setKeysColumn = iota
	setsColumn
)

const (
	// A LABEL_LIST keeps the rows whose list is null in the global buffer that this key names.
	nullListsKey = "lance:label_list_nulls"
	setCountKey  = "lance:index_stats"
)

func (f *file) recordsNullLists() bool { return f.metadata(nullListsKey) != "" }

func (l setLayout) open(ctx context.Context, s *Segment) (*file, error) {
	f, err := s.open(ctx, l.file, l.keys, l.sets)
	if err != nil {
		return nil, err
	}
	knownBuffers := 1 // the schema's
	if f.recordsNullLists() {
		knownBuffers++
	}
	knownColumns := len(f.columns) == 2 &&
		f.columns[setKeysColumn].IsScalar() && f.columns[setsColumn].Kind == array.Variable
	if !knownColumns || f.GlobalBuffers() > knownBuffers {
		return nil, errors.Join(errs.Unsupported("%s has columns or buffers that are not known", f.Name()), f.Close())
	}
	return f, nil
}

func (l setLayout) check(ctx context.Context, segments []*Segment) error {
	var first *file
	var keys int64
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
		sameKeys := sameValues(first.columns[setKeysColumn], f.columns[setKeysColumn])
		// Index version 0 promises no record of null lists, so a merge may have that of only some inputs.
		sameRecord := first.GlobalBuffers() == f.GlobalBuffers() || s.Entry.GetIndexVersion() == 0
		if !sameKeys || !sameRecord {
			return notMergeable("they differ in the type of their keys, or in whether they record null lists")
		}
		keys += f.Rows
	}
	return checkKeysFit(first.columns[setKeysColumn], segments, keys)
}

func (l setLayout) scan(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	f, err := l.open(ctx, s)
	if err != nil {
		return err
	}
	defer f.Close()
	if err := f.visitGlobalSet(ctx, s, nullListsKey, visit); err != nil {
		return err
	}
	var scanner rowset.Scanner
	buffer := make([]uint64, scanBytes/8)
	return f.each(ctx, func(batch []*array.Array) error {
		if err := l.visitSets(&scanner, buffer, s, batch[0], visit); err != nil {
			return errs.At(err, "%s", f.Name())
		}
		return nil
	}, setsColumn)
}

// visitSets hands over neighbouring sets of one address together, since a unique column has no others.
func (l setLayout) visitSets(
	scanner *rowset.Scanner, buffer []uint64, s *Segment, sets *array.Array, visit func([]uint64) error,
) error {
	for row := 0; row < sets.Len; {
		singles := l.leadingSingles(buffer, sets, row)
		var err error
		if len(singles) > 0 {
			err = visit(singles)
		} else {
			err = visitSet(scanner, buffer, s, sets.Value(row), l.sized, visit)
		}
		if err != nil {
			return err
		}
		row += max(len(singles), 1)
	}
	return nil
}

// leadingSingles fills the buffer with the addresses of the sets from a row on, for as long as each has one.
func (l setLayout) leadingSingles(buffer []uint64, sets *array.Array, from int) []uint64 {
	if !l.sized {
		return nil
	}
	buffer = buffer[:min(len(buffer), sets.Len-from)]
	for i := range buffer {
		address, isSingle := rowset.Single(sets.Value(from + i))
		if !isSingle {
			return buffer[:i]
		}
		buffer[i] = address
	}
	return buffer
}
