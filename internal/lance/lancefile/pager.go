package lancefile

import (
	"context"
	"os"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// pager walks the pages of one stored column.
type pager struct {
	column      *Column
	pages       []page
	rows, bytes int64
	open        func(ctx context.Context, p *page) (pageReader, error)

	// opened has the latest page. Under a budget it has the others of the same read too, since the read
	// may be repeated with fewer rows, and opening a page can mean decompressing all of it.
	opened []openedPage
	// newRead is set by the column before each of its reads, which may call the pager several times.
	newRead bool
}

// pageReader appends n rows of its page, from the row first on.
type pageReader func(ctx context.Context, dst *array.Array, first, n int) error

type openedPage struct {
	number int
	read   pageReader
	// temporaries hold buffers that are too large for memory.
	temporaries []*os.File
}

const mostOpenedPages = 4

func (c *Column) newPager(ctx context.Context, t *array.Type, stored map[int32]int) (*pager, error) {
	column, ok := stored[t.Field.Id]
	if !ok {
		return nil, errs.Corrupt("field %q has no column", t.Name())
	}
	pages, rows, err := c.file.pages(ctx, column)
	p := &pager{column: c, pages: pages, rows: rows}
	for i := range pages {
		p.bytes += pages[i].size()
	}
	c.pagers = append(c.pagers, p)
	return p, err
}

func (p *pager) find(row int64) int {
	return sort.Search(len(p.pages), func(i int) bool { return p.pages[i].first+p.pages[i].rows > row })
}

func (p *pager) read(ctx context.Context, dst *array.Array, first int64, n int) error {
	if first < 0 || int64(n) > p.rows-first {
		return errs.Corrupt("its pages have %d values, expected at least %d", p.rows, first+int64(n))
	}
	for n > 0 {
		number := p.find(first)
		page := &p.pages[number]
		part := int(min(int64(n), page.first+page.rows-first))
		if err := p.readPage(ctx, dst, number, int(first-page.first), part); err != nil {
			return errs.At(err, "page %d", number)
		}
		first, n = first+int64(part), n-part
	}
	return nil
}

func (p *pager) readPage(ctx context.Context, dst *array.Array, number, first, n int) error {
	read, err := p.readerOf(ctx, number)
	if err != nil {
		return err
	}
	if err := read(ctx, dst, first, n); err != nil {
		return err
	}
	return p.column.admit(dst.Size(), 1)
}

func (p *pager) readerOf(ctx context.Context, number int) (pageReader, error) {
	c := p.column
	for (p.newRead || c.budget == nil) && len(p.opened) > 0 && p.opened[0].number != number {
		p.close(0)
	}
	p.newRead = false
	for _, page := range p.opened {
		if page.number == number {
			return page.read, nil
		}
	}
	if len(p.opened) == mostOpenedPages {
		p.close(1) // a repeated read starts with the first
	}
	// What a page needs for all its rows, such as its dictionary, does not shrink with the batch.
	outer := c.budget
	c.budget = nil
	read, err := p.open(ctx, &p.pages[number])
	c.budget = outer
	p.opened = append(p.opened, openedPage{number, read, c.newTemporaries})
	c.newTemporaries = nil
	if err != nil {
		p.close(len(p.opened) - 1)
	}
	return read, err
}

func (p *pager) close(i int) {
	p.column.file.temporaries.close(p.opened[i].temporaries)
	p.opened = slices.Delete(p.opened, i, i+1)
}
