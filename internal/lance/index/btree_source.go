package index

import (
	"cmp"
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// btreeSource yields the entries of a BTREE that stay.
type btreeSource struct {
	*btree
	input Input
	batch int
	alone bool

	// The latest entries: the given rows of values, with the addresses in live.
	values, live *array.Array
	rows, all    []uint32
	taken        int

	file              int
	valueColumn, ids  *lancefile.Column
	addresses         *array.Array // translated, from the row addressesFrom on
	at, addressesFrom int64
}

func newBTreeSource(b *btree, input Input, job *Job) *btreeSource {
	ids := b.entries[0].columns[1]
	return &btreeSource{
		btree: b, input: input, batch: max(job.Batch/len(job.Inputs), 1), alone: len(job.Inputs) == 1,
		values: array.New(b.entries[0].columns[0]), live: array.New(ids), addresses: array.New(ids),
	}
}

// translateMore moves on to the next addresses of the current file.
func (s *btreeSource) translateMore(ctx context.Context) (err error) {
	f := s.entries[s.file]
	if s.ids == nil {
		var idsErr error
		s.valueColumn, err = f.OpenColumn(ctx, f.columns, 0)
		if s.ids, idsErr = f.OpenColumn(ctx, f.columns, 1); err != nil || idsErr != nil {
			return cmp.Or(err, idsErr)
		}
		s.valueColumn.KeepSymbols = s.alone
	}
	s.addressesFrom += int64(s.addresses.Len)
	if err := readAddresses(ctx, s.ids, s.addresses.Reset(), s.addressesFrom, int(min(int64(s.batch), f.Rows-s.addressesFrom))); err != nil {
		return err
	}
	return s.input.Translate(ctx, array.Values[uint64](s.addresses))
}

// readAddresses reads in pieces, so that the stored bytes of many are not in memory at once.
func readAddresses(ctx context.Context, column *lancefile.Column, dst *array.Array, first int64, n int) error {
	const piece = scanBytes / 8
	dst.Data = slices.Grow(dst.Data, 8*n)
	for done := 0; done < n; done += piece {
		if err := column.Read(ctx, dst, first+int64(done), min(piece, n-done)); err != nil {
			return err
		}
	}
	if dst.NullCount(0, dst.Len) > 0 {
		return errs.Corrupt("the column %q has a null address", column.Type.Name())
	}
	return nil
}

// whileNoneIsDead writes addresses alone, and reports whether that was all of them.
// If not, next goes on with the values that those addresses lack.
func (s *btreeSource) whileNoneIsDead(ctx context.Context, pages *btreeWriter) (bool, error) {
	for s.addressesFrom+int64(s.addresses.Len) < s.entries[0].Rows {
		if err := s.translateMore(ctx); err != nil || slices.Contains(array.Values[uint64](s.addresses), Dead) {
			return false, err
		}
		for part := range slices.Chunk(array.Values[uint64](s.addresses), scanBytes/8) {
			if err := pages.addIDs(part); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

func (s *btreeSource) next(ctx context.Context) (bool, error) {
	for s.at == s.entries[s.file].Rows {
		if s.file+1 == len(s.entries) {
			return false, nil
		}
		s.file, s.at, s.addressesFrom, s.ids = s.file+1, 0, 0, nil
		s.addresses.Reset()
	}
	if s.at == s.addressesFrom+int64(s.addresses.Len) {
		if err := s.translateMore(ctx); err != nil {
			return false, err
		}
	}
	from := int(s.at - s.addressesFrom)
	n := min(s.valueColumn.RowsWithin(s.at, scanBytes/2), s.addresses.Len-from)
	if s.live.Reset(); from < 0 {
		n = min(n, -from)
		s.all = firstRows(s.all, n)
		s.rows = append(s.rows[:0], s.all...)
	} else {
		s.rows = appendLive(s.live, s.rows[:0], array.Values[uint64](s.addresses)[from:from+n], 0)
	}
	s.at, s.taken = s.at+int64(n), 0
	return true, s.valueColumn.Read(ctx, s.values.Reset(), s.at-int64(n), n)
}
