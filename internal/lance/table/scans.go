package table

import (
	"context"
	"errors"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Span is what one scan reads.
type Span struct {
	// Fragment need not be in the snapshot yet.
	Fragment   *pb.DataFragment
	First, End int64
	Columns    []*array.Type
	// Deletions asks for the fragment's too.
	Deletions bool
}

// Scan is about to read the physical rows of a span. The one who took it closes it.
type Scan struct {
	*lancefile.Scanner
	Reader *FragmentReader
	// Deleted is nil unless the span asked for it.
	Deleted *roaring.Bitmap
	bytes   int64
}

// Close closes the data files.
func (s Scan) Close() { _ = s.Reader.Close() } // they were only read

// EachValues hands visit a field's values in batches, if its column is the span's first.
func (s Scan) EachValues(ctx context.Context, field *FieldColumn, visit func(*array.Array) error) error {
	return s.Each(ctx, func() error { return visit(field.Values(s.Batch[0])) })
}

// Scans opens spans that are taken in about rising order. In a bucket it does so before their
// turn, so that no round trip lies between them.
type Scans struct{ *parallel.Ahead[Scan] }

// Close ends the scans that nobody took.
func (s Scans) Close() { s.Ahead.Close(Scan.Close) }

// NewScans takes the job's memory, and the size of a batch.
func (s *Snapshot) NewScans(
	ctx context.Context, memory mem.Budget, batchBytes, count int, spanOf func(i int) Span,
) Scans {
	depth := func(scan Scan) int { return s.FilesAhead(memory, scan.bytes) }
	return Scans{parallel.NewAhead(count, depth, func(i int) (scan Scan, err error) {
		span := spanOf(i)
		if len(span.Columns) == 0 && span.Deletions { // which can be had of any fragment, even one that cannot be read
			scan.Reader = &FragmentReader{}
		} else if scan.Reader, err = s.OpenFragment(ctx, span.Fragment, span.Columns...); err != nil {
			return scan, err
		}
		scan.Scanner = scan.Reader.Scanner(span.First, span.End, batchBytes)
		scan.bytes = scan.Reader.storedBytes(span.End - span.First)
		scan.Expect(ctx)
		if span.Deletions {
			if scan.Deleted, err = s.Deletions(ctx, span.Fragment); err != nil {
				return scan, errors.Join(err, scan.Reader.Close())
			}
			scan.bytes += int64(scan.Deleted.GetSizeInBytes())
		}
		return scan, nil
	})}
}

// Each hands visit all scans, on that many goroutines, and closes them and itself.
func (s Scans) Each(ctx context.Context, workers int, visit func(worker, i int, scan Scan) error) error {
	defer s.Close()
	return parallel.Do(ctx, workers, s.Len(), func(worker, i int) error {
		scan, err := s.Take(i)
		if err != nil {
			return err
		}
		defer scan.Close()
		return visit(worker, i, scan)
	})
}

// ScanFragments is NewScans for all rows of one field. With a nil field it only brings the deletions.
func (s *Snapshot) ScanFragments(
	ctx context.Context, memory mem.Budget, fragments []*pb.DataFragment, field *FieldColumn, deletions bool,
) Scans {
	return s.NewScans(ctx, memory, 512<<10, len(fragments), func(i int) Span {
		span := Span{Fragment: fragments[i], End: int64(fragments[i].PhysicalRows), Deletions: deletions}
		if field != nil {
			span.Columns = []*array.Type{field.Column}
		}
		return span
	})
}

// FilesAhead is how many files to open beyond one of which that many bytes are read. More would
// take the buffers that it needs.
func (t *Table) FilesAhead(memory mem.Budget, bytes int64) int {
	if !store.IsRemote(t.Root) {
		return 0
	}
	const opened = 256 << 10 // a file's tail and metadata
	return int(min(1+memory.For(mem.ReadAhead).Count(bytes+opened), parallel.IOConcurrency))
}
