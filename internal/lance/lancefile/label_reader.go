package lancefile

import (
	"context"
	"sort"
	"sync/atomic"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/simd"
)

// LabelReader reads a nullable uint16 column straight into the caller's memory,
// without Arrow. It may be shared between goroutines.
type LabelReader struct {
	file   *File
	pages  []page
	opened []atomic.Pointer[labelPage]
	// held is the bytes of the opened pages' tables, and mostHeld its limit or zero.
	held     atomic.Int64
	mostHeld int64
}

// labelPage decodes rows of one page, counted from the page's first.
type labelPage interface {
	read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error
}

// Labels receives a range of rows.
type Labels struct {
	// Values gets one value per row, and simd.Null for a null.
	Values []uint16
	// IsNull, unless it is nil, tells a null from a stored value of simd.Null.
	IsNull []bool
	// Nulls goes up by one for each null.
	Nulls int
}

func (l *Labels) slice(from, to int) Labels {
	part := Labels{Values: l.Values[from:to]}
	if l.IsNull != nil {
		part.IsNull = l.IsNull[from:to]
	}
	return part
}

func (l *Labels) setNull(i int) {
	l.Values[i] = simd.Null
	l.Nulls++
	if l.IsNull != nil {
		l.IsNull[i] = true
	}
}

// applyLevels takes one definition level per row: 0 is present and 1 is null.
func (l *Labels) applyLevels(levels []uint16) error {
	var seen uint16
	values := l.Values[:len(levels)]
	nulls := 0
	for i, level := range levels {
		values[i] |= -level
		nulls += int(level)
		seen |= level
	}
	if seen > 1 {
		return errs.Corrupt("a definition level is above 1")
	}
	l.Nulls += nulls
	for i := range l.IsNull {
		l.IsNull[i] = levels[i] != 0
	}
	return nil
}

// LabelScratch is the working memory of one goroutine's reads.
type LabelScratch struct {
	stored, storedLevels, indices []byte
	values, levels                []uint16
	fixed                         fixedScratch
	part                          Labels // here so that passing it to a page allocates nothing
}

// Labels opens a column that the schema declares as uint16.
func (f *File) Labels(ctx context.Context, column int) (*LabelReader, error) {
	pages, rows, err := f.pages(ctx, column)
	if err != nil {
		return nil, errs.At(err, "%s", f.Name())
	}
	if rows != f.Rows {
		return nil, errs.Corrupt("%s: the pages of column %d hold %d rows but the file has %d",
			f.Name(), column, rows, f.Rows)
	}
	return &LabelReader{
		file:   f.withSource(store.Cached(f.source)),
		pages:  pages,
		opened: make([]atomic.Pointer[labelPage], len(pages)),
	}, nil
}

// HoldAtMost bounds the chunk tables and dictionaries that are kept of pages. It must come before any read.
func (r *LabelReader) HoldAtMost(bytes int64) { r.mostHeld = bytes }

// Read fills out with the rows from first on, which must all exist.
func (r *LabelReader) Read(ctx context.Context, out *Labels, first int64, s *LabelScratch) error {
	clear(out.IsNull)
	index := r.find(first)
	for done := 0; done < len(out.Values); index++ {
		p := &r.pages[index]
		skip := first + int64(done) - p.first
		n := int(min(int64(len(out.Values)-done), p.rows-skip))
		if n == 0 {
			continue
		}
		s.part = out.slice(done, done+n)
		decoder, err := r.open(ctx, index)
		if err != nil {
			return r.at(err, index)
		}
		if err := decoder.read(ctx, &s.part, skip, s); err != nil {
			return r.at(err, index)
		}
		out.Nulls += s.part.Nulls
		done += n
	}
	return nil
}

// find returns the page that holds a row.
func (r *LabelReader) find(row int64) int {
	return sort.Search(len(r.pages), func(i int) bool { return r.pages[i].first+r.pages[i].rows > row })
}

func (r *LabelReader) at(err error, page int) error {
	return errs.At(err, "%s: page %d", r.file.Name(), page)
}

// open parses a page on its first use. Two goroutines may both do so.
func (r *LabelReader) open(ctx context.Context, index int) (labelPage, error) {
	if decoder := r.opened[index].Load(); decoder != nil {
		return *decoder, nil
	}
	open := openLabelPage
	if !r.file.Version.hasPageLayouts() {
		open = openLabelPage20
	}
	decoder, err := open(ctx, r.file, &r.pages[index])
	if err != nil {
		return nil, err
	}
	if m, ok := decoder.(*miniBlockLabels); ok && r.mostHeld > 0 {
		r.makeRoom(int64(8*len(m.chunks) + 2*len(m.dictionary)))
	}
	r.opened[index].Store(new(decoder))
	return decoder, nil
}

// makeRoom forgets all pages once they pass the limit. Blocks are read in passes, which come back to none soon.
func (r *LabelReader) makeRoom(bytes int64) {
	if r.held.Add(bytes) <= r.mostHeld {
		return
	}
	r.held.Store(bytes)
	for i := range r.opened {
		r.opened[i].Store(nil)
	}
}
