package lancefile

import (
	"context"

	"github.com/rowremap/remap/internal/array"
)

// Source is a column that can be read in pieces: a [Column], or several joined.
type Source interface {
	Read(ctx context.Context, dst *array.Array, first int64, n int) error
	RowsWithin(first int64, bytes int) int
}

// Scanner reads columns side by side, in batches of about a given size.
type Scanner struct {
	// Batch has an array per column. It is reused by Next, and the caller may change it.
	Batch []*array.Array
	// First is the first row of the batch, and Rows its length.
	First int64
	Rows  int

	sources []Source
	end     int64
	bytes   int
	most    int
}

// NewScanner starts on the rows from first up to end.
func NewScanner(sources []Source, types []*array.Type, first, end int64, bytes int) *Scanner {
	s := &Scanner{sources: sources, First: first, end: end, bytes: bytes, most: group}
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
	s.Rows = int(min(s.end-s.First, int64(s.most)))
	if s.Rows <= 0 {
		return false, nil
	}
	s.Expect(ctx)
	for _, source := range s.sources {
		s.Rows = min(s.Rows, source.RowsWithin(s.First, s.bytes))
	}
	// Batches that end where chunks do save decoding a chunk twice.
	if end := (s.First + int64(s.Rows)) &^ (4*group - 1); s.Rows > 8*group && s.First+int64(s.Rows) < s.end {
		s.Rows = int(end - s.First)
	}
	size := 1
	for i, source := range s.sources {
		if err := source.Read(ctx, s.Batch[i].Reset(), s.First, s.Rows); err != nil {
			return false, err
		}
		size += s.Batch[i].Size()
	}
	// Stored sizes say little of dictionaries and constants, so batches grow by what they turn out to take.
	s.most = max(min(int(float64(s.bytes)/float64(size)*float64(s.Rows)), 16*s.most, 1<<20), 1)
	return true, ctx.Err()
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
