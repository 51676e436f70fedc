package index

import (
	"context"
	"math"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
)

// A set is one value in its file, so it is held whole: as it was stored, while it is regrouped,
// in its new form, in its page, and encoded.
const copiesOfASet = 5

// alwaysAllowedSet is a bit for each of 134 million rows. It spares most tables a refusal for having many threads.
const alwaysAllowedSet = 16 << 20

// largestSet returns the bytes that one set may take.
func largestSet(memory mem.Budget) int64 {
	return max(memory.For(mem.SetsInHand).Split(copiesOfASet).Bytes(), alwaysAllowedSet)
}

// leastMemory goes by the page with the largest sets on average, since a file does not tell the size of each.
// That is close for a column with few values, which is where sets are large, and too low for sets that compress.
func (l setLayout) leastMemory(ctx context.Context, segments []*Segment, _ Workload) (mem.Budget, error) {
	files, err := openEach(ctx, segments, l.open)
	if err != nil {
		return 0, err
	}
	defer closeEach(files)
	var merged int64
	for _, f := range files {
		sets, err := f.OpenColumn(ctx, f.columns, setsColumn)
		if err != nil {
			return 0, err
		}
		var largest int64
		for _, page := range sets.PageSizes() {
			largest = max(largest, page.Bytes/max(page.Rows, 1))
		}
		merged += withLeeway(largest)
	}
	enough := func(bytes int) bool { return largestSet(mem.Budget(bytes)) >= merged }
	return mem.Budget(sort.Search(math.MaxInt, enough)), nil
}

func errSetTooLarge(most int64) error {
	return errs.Unsupported("a set of rows takes more than %d MiB, which is all that its share of the memory allows: "+
		"allow more memory or fewer threads", most>>20)
}

// boundedColumn refuses a row that decodes to more than some bytes. A scanner bounds all larger batches itself.
type boundedColumn struct {
	*lancefile.Column
	fileName string
	most     int64
}

func (c boundedColumn) Read(ctx context.Context, dst *array.Array, first int64, n int) error {
	if n != 1 {
		return c.Column.Read(ctx, dst, first, n)
	}
	fits, err := c.ReadRowWithin(ctx, dst, first, int(c.most))
	if !fits {
		return errs.At(errSetTooLarge(c.most), "%s: row %d", c.fileName, first)
	}
	return err
}

// setSource reads the file of one input within the job's budget.
type setSource struct {
	*file
	keys, sets boundedColumn
	pages      pageSizes // of the sets
	batchBytes int

	// read has the lowest and highest rows whose sets were used.
	read rowRange
	// ahead is the reader of setAt while sets are asked for in their order, and else nil.
	ahead  *lancefile.Scanner
	single *array.Array
	next   int64
}

func newSetSource(ctx context.Context, f *file, job *Job) (*setSource, error) {
	most := largestSet(job.Memory)
	keys, err := f.OpenColumn(ctx, f.columns, setKeysColumn)
	if err != nil {
		return nil, err
	}
	sets, err := f.OpenColumn(ctx, f.columns, setsColumn)
	if err != nil {
		return nil, err
	}
	return &setSource{
		file:       f,
		keys:       boundedColumn{keys, f.Name(), most},
		sets:       boundedColumn{sets, f.Name(), most},
		pages:      sets.PageSizes(),
		batchBytes: job.inputBytes(),
		single:     array.New(sets.Type),
	}, nil
}

func (s *setSource) scan(rows rowRange, columns ...boundedColumn) *lancefile.Scanner {
	var sources []lancefile.Source
	var types []*array.Type
	for _, column := range columns {
		sources = append(sources, column)
		types = append(types, column.Type)
	}
	return lancefile.NewScanner(sources, types, rows.first, rows.end, s.batchBytes)
}

// eachKeys hands visit all keys, in batches, with the row of the first.
func (s *setSource) eachKeys(ctx context.Context, visit func(keys *array.Array, first int64)) error {
	scanner := s.scan(rowRange{0, s.Rows}, s.keys)
	return scanner.Each(ctx, func() error {
		visit(scanner.Batch[0], scanner.First)
		return nil
	})
}

// setAt returns a set that is valid until the next call.
func (s *setSource) setAt(ctx context.Context, row int64) ([]byte, error) {
	inOrder := row == s.next
	s.next = row + 1
	if a := s.ahead; a != nil && a.First <= row && row < a.First+int64(a.Rows) {
		return a.Batch[0].Value(int(row - a.First)), nil
	}
	if !inOrder {
		s.ahead = nil
		if err := s.sets.Read(ctx, s.single.Reset(), row, 1); err != nil {
			return nil, err
		}
		return s.single.Value(0), nil
	}
	if s.ahead == nil {
		s.ahead = s.scan(rowRange{row, s.Rows}, s.sets)
	}
	if _, err := s.ahead.Next(ctx); err != nil {
		return nil, err
	}
	return s.ahead.Batch[0].Value(0), nil
}

// rowRange is the rows of a file from first up to end.
type rowRange struct{ first, end int64 }

// include widens the range so that it has a row.
func (r *rowRange) include(row int64) {
	if r.first == r.end {
		r.first = row
	}
	r.first = min(r.first, row)
	r.end = max(r.end, row+1)
}

// pageSizes are those of a column.
type pageSizes []lancefile.PageSize

// bytesAround returns the size of the pages that have any of some rows.
func (pages pageSizes) bytesAround(rows rowRange) (bytes int64) {
	first := int64(0)
	for _, page := range pages {
		if first < rows.end && rows.first < first+page.Rows {
			bytes += page.Bytes
		}
		first += page.Rows
	}
	return bytes
}
