package lancefile

import (
	"context"
	"errors"

	"github.com/rowremap/remap/internal/array"
)

// Source is a column that can be read in pieces: a [Column], or several joined.
type Source interface {
	Read(ctx context.Context, dst *array.Array, first int64, n int) error
	RowsWithin(first int64, bytes int) int
}

// Scanner reads columns side by side, in batches of about a given size.
//
// However the rows are stored, a batch decodes to at most twice that size, or is a single row.
type Scanner struct {
	// Batch has an array per column. It is reused by Next, and the caller may change it.
	Batch []*array.Array
	// First is the first row of the batch, and Rows its length.
	First int64
	Rows  int

	sources []Source
	end     int64
	bytes   int
	// most is the rows to try next, or 0 before the first batch.
	most int
	// crowdedEnd is the end of the latest rows that were over the budget, until what made them so is passed.
	crowdedEnd int64
}

// leastBudget spares scans with tiny batches a search for every value of a few kilobytes.
const leastBudget = 32 << 10

// NewScanner starts on the rows from first up to end.
func NewScanner(sources []Source, types []*array.Type, first, end int64, bytes int) *Scanner {
	s := &Scanner{sources: sources, First: first, end: end, bytes: bytes}
	for _, t := range types {
		s.Batch = append(s.Batch, array.New(t))
	}
	return s
}

// Expect starts to fetch the rows from distant files. Next does so if the caller has not.
func (s *Scanner) Expect(ctx context.Context) {
	for _, source := range s.sources {
		if distant, ok := source.(interface {
			Expect(context.Context, int64, int64)
		}); ok {
			distant.Expect(ctx, s.First, s.end)
		}
	}
}

// Next reads a batch, and reports false at the end.
func (s *Scanner) Next(ctx context.Context) (bool, error) {
	s.First += int64(s.Rows)
	s.Rows = 0
	if s.First >= s.end {
		return false, nil
	}
	s.Expect(ctx)
	s.freeOversized()
	rows := s.guessRows()
	for {
		err := s.read(ctx, rows)
		if err == nil {
			break
		}
		if !errors.Is(err, errOverBudget) {
			return false, err
		}
		s.crowdedEnd = s.First + int64(rows)
		rows /= 2
		s.most = rows
	}
	s.Rows = rows
	size := 1
	for _, column := range s.Batch {
		size += column.Size()
	}
	if size > s.bytes/2 {
		s.crowdedEnd = 0
	}
	// Stored sizes say little of dictionaries and constants, so batches grow by what they turn out to take.
	s.most = max(min(int(float64(s.bytes)/float64(size)*float64(rows)), 16*max(s.most, rows), 1<<20), 1)
	return true, ctx.Err()
}

func (s *Scanner) budget() int { return max(2*s.bytes, leastBudget) }

// guessRows goes by the batch before, and by the stored sizes.
func (s *Scanner) guessRows() int {
	rows, bytesEach := s.most, s.bytes
	if s.most == 0 {
		// Nothing is known yet of how the columns share a batch, nor do the sources count those without data.
		rowBytes := 1
		for _, column := range s.Batch {
			rowBytes += column.RowBytes()
		}
		rows, bytesEach = min(group, s.bytes/rowBytes), min(s.bytes, s.budget()/max(len(s.sources), 1))
	}
	rows = int(min(int64(rows), s.end-s.First))
	for _, source := range s.sources {
		rows = min(rows, source.RowsWithin(s.First, bytesEach))
	}
	// Halving finds large rows in few steps, where growing again would run into them each time.
	if s.First < s.crowdedEnd {
		rows = min(rows, int(s.crowdedEnd-s.First)/2)
	}
	// Batches that end where chunks do save decoding a chunk twice.
	if end := s.First + int64(rows); rows > 8*group && end < s.end {
		rows = int(end&^(4*group-1) - s.First)
	}
	return max(rows, 1)
}

// read fills the batch. A single row has no budget, since there is no smaller batch.
func (s *Scanner) read(ctx context.Context, rows int) error {
	var b *budget
	if rows > 1 {
		b = &budget{total: s.budget()}
	}
	ctx = withBudget(ctx, b)
	for i, source := range s.sources {
		if err := source.Read(ctx, s.Batch[i].Reset(), s.First, rows); err != nil {
			return err
		}
	}
	return nil
}

// freeOversized keeps each column from holding on to the memory of the largest batch that it ever had.
func (s *Scanner) freeOversized() {
	var size, capacity int
	for _, column := range s.Batch {
		size += column.Size()
		capacity += column.Capacity()
	}
	if capacity <= 4*max(size, s.budget(), 1<<20) {
		return
	}
	for _, column := range s.Batch {
		column.Free()
	}
}

// Each calls visit after each batch that is left.
func (s *Scanner) Each(ctx context.Context, visit func() error) error {
	for {
		if more, err := s.Next(ctx); !more || err != nil {
			return err
		}
		if err := visit(); err != nil {
			return err
		}
	}
}
