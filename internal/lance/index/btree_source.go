package index

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// entryRange is some rows of a file of entries.
type entryRange struct {
	*file
	first, end int64
}

// btreeSource yields the entries of a BTREE that stay.
type btreeSource struct {
	input Input
	// batch is the addresses that are translated at a time, and readBytes what is read at a time.
	batch, readBytes int
	// keepSymbols leaves strings compressed, which they can be only if they are compared with no others.
	keepSymbols bool
	// unread are the ranges that come after the current one.
	unread []entryRange

	// The latest entries are the given rows of values, with the addresses in live. A merge has used the first taken.
	values *array.Array
	rows   []uint32
	live   *array.Array
	taken  int
	// all is the memory of firstRows.
	all []uint32

	// The current range has been yielded up to the row at, and ends at end.
	at, end int64
	scanner *lancefile.Scanner
	ids     *lancefile.Column
	// addresses are translated, and start at the row addressesFrom.
	addresses     *array.Array
	addressesFrom int64
}

func newBTreeSource(b *btree, input Input, job *Job, part Part) *btreeSource {
	ids := b.entries[0].columns[btreeIDsColumn]
	return &btreeSource{
		input:       input,
		batch:       max(job.Batch/len(job.Inputs), 1),
		readBytes:   job.inputBytes(),
		keepSymbols: len(job.Inputs) == 1,
		unread:      b.rangesOf(part),
		live:        array.New(ids),
		addresses:   array.New(ids),
	}
}

// startRange moves on to the next range, and reports false if there is none.
func (s *btreeSource) startRange(ctx context.Context) (bool, error) {
	if len(s.unread) == 0 {
		return false, nil
	}
	next := s.unread[0]
	s.unread = s.unread[1:]
	var err error
	s.scanner, err = next.scanValues(ctx, s.keepSymbols, s.readBytes)
	if err != nil {
		return false, err
	}
	s.ids, err = next.OpenColumn(ctx, next.columns, btreeIDsColumn)
	if err != nil {
		return false, err
	}
	s.ids.Expect(ctx, next.first, next.end)
	s.at = next.first
	s.end = next.end
	s.addressesFrom = next.first
	s.addresses.Reset()
	return true, nil
}

// scanValues bounds what a batch decodes to, which the stored size of repeated values does not.
func (r entryRange) scanValues(ctx context.Context, keepSymbols bool, bytes int) (*lancefile.Scanner, error) {
	values, err := r.OpenColumn(ctx, r.columns, btreeValuesColumn)
	if err != nil {
		return nil, err
	}
	values.KeepSymbols = keepSymbols
	sources, types := []lancefile.Source{values}, []*array.Type{values.Type}
	return lancefile.NewScanner(sources, types, r.first, r.end, bytes/2), nil
}

func (s *btreeSource) addressesEnd() int64 { return s.addressesFrom + int64(s.addresses.Len) }

// translateMore moves on to the next addresses of the current range.
func (s *btreeSource) translateMore(ctx context.Context) error {
	s.addressesFrom = s.addressesEnd()
	n := int(min(int64(s.batch), s.end-s.addressesFrom))
	if err := readAddresses(ctx, s.ids, s.addresses.Reset(), s.addressesFrom, n, s.readBytes); err != nil {
		return err
	}
	return s.input.Translate(ctx, array.Values[uint64](s.addresses))
}

// readAddresses reads in pieces, so that the stored bytes of many are not in memory at once.
func readAddresses(ctx context.Context, column *lancefile.Column, dst *array.Array, first int64, n, bytes int) error {
	piece := bytes / 8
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

// writeIDsWhileAllLive writes the addresses of a source with one range ahead of their values, and reports
// whether that was all of them. If not, next goes on with the values that those addresses lack.
func (s *btreeSource) writeIDsWhileAllLive(ctx context.Context, pages *btreeWriter) (bool, error) {
	if _, err := s.startRange(ctx); err != nil {
		return false, err
	}
	for s.addressesEnd() < s.end {
		if err := s.translateMore(ctx); err != nil {
			return false, err
		}
		addresses := array.Values[uint64](s.addresses)
		if slices.Contains(addresses, Dead) {
			return false, nil
		}
		for piece := range slices.Chunk(addresses, scanBytes/8) {
			if err := pages.addIDs(piece); err != nil {
				return false, err
			}
		}
	}
	return true, nil
}

// next yields more entries, perhaps none, and reports false at the end.
func (s *btreeSource) next(ctx context.Context) (bool, error) {
	if s.at == s.end {
		if more, err := s.startRange(ctx); err != nil || !more {
			return false, err
		}
	}
	if s.at == s.addressesEnd() {
		if err := s.translateMore(ctx); err != nil {
			return false, err
		}
	}
	if s.at == s.scanner.First+int64(s.scanner.Rows) {
		if _, err := s.scanner.Next(ctx); err != nil {
			return false, err
		}
		s.values = s.scanner.Batch[0]
	}

	s.live.Reset()
	s.taken = 0
	firstValue := s.at - s.scanner.First
	end := s.scanner.First + int64(s.scanner.Rows)
	if s.at < s.addressesFrom {
		// The addresses of these values have been written.
		end = min(end, s.addressesFrom)
		s.all = firstRows(s.all, int(end-s.scanner.First))
		s.rows = append(s.rows[:0], s.all[firstValue:]...)
	} else {
		end = min(end, s.addressesEnd())
		addresses := array.Values[uint64](s.addresses)[s.at-s.addressesFrom : end-s.addressesFrom]
		s.rows = appendLive(s.live, s.rows[:0], addresses, uint32(firstValue))
	}
	s.at = end
	return true, nil
}

// writeTo writes all entries that are left.
func (s *btreeSource) writeTo(ctx context.Context, pages *btreeWriter) error {
	for {
		more, err := s.next(ctx)
		if err != nil {
			return err
		}
		if !more {
			return pages.finish()
		}
		if err := pages.add(s.values, s.rows, array.Values[uint64](s.live)); err != nil {
			return err
		}
	}
}
