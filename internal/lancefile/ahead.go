package lancefile

import (
	"cmp"
	"context"
	"math"
	"slices"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/store"
)

// wholePageBytes is the largest page that is fetched as one. A larger one's values are fetched as
// the reader goes through them, apart from the small buffers that it needs throughout.
const wholePageBytes = 1 << 20

// withSource returns the file as it is read through another view of its bytes.
func (f *File) withSource(source store.File) *File {
	view := *f
	view.source = source
	return &view
}

// extent returns the bytes from a page's first buffer to its last.
func (p *page) extent() store.Range {
	if len(p.buffers) == 0 {
		return store.Range{}
	}
	start, end := p.buffers[0].offset, int64(0)
	for _, b := range p.buffers {
		start, end = min(start, b.offset), max(end, b.offset+b.size)
	}
	return store.Range{Offset: start, Size: end - start}
}

// values returns the position of a page's largest buffer. It must have one.
func (p *page) values() int {
	return slices.Index(p.buffers, slices.MaxFunc(p.buffers, func(a, b span) int { return cmp.Compare(a.size, b.size) }))
}

// announce tells ahead of the order in which a stored column is read.
func (p *pager) announce(ahead *store.Ahead) {
	var values, others []store.Range
	for i := range p.pages {
		page := &p.pages[i]
		if whole := page.extent(); whole.Size <= wholePageBytes {
			values = append(values, whole)
			continue
		}
		largest := page.values()
		for b, buffer := range page.buffers {
			if where := (store.Range{Offset: buffer.offset, Size: buffer.size}); b == largest {
				values = append(values, where)
			} else {
				others = append(others, where)
			}
		}
	}
	p.values, p.others = ahead.Follow(values), ahead.Follow(others)
}

// expect narrows what is fetched to about the part of the column between two shares of its rows.
func (p *pager) expect(from, to float64) {
	if p.rows == 0 {
		return
	}
	place := func(share float64) (page store.Range, offset int64) {
		row := min(int64(share*float64(p.rows)+0.5), p.rows)
		at := &p.pages[p.find(min(row, p.rows-1))]
		if page = at.extent(); page.Size <= wholePageBytes {
			return page, page.Offset + int64(float64(page.Size)*float64(row-at.first)/float64(at.rows))
		}
		values := at.buffers[at.values()]
		return page, values.offset + int64(float64(values.size)*float64(row-at.first)/float64(at.rows))
	}
	firstPage, start := place(from)
	lastPage, end := place(to)
	if lastPage.Size == 0 { // a constant page has no place in the file
		lastPage.Offset, end = math.MaxInt64, math.MaxInt64
	}
	p.values.Between(start, end)
	p.others.Between(firstPage.Offset, lastPage.Offset+lastPage.Size)
}

// Together says that the same rows will be read of all these columns, so that they start to
// arrive when the first is expected.
func Together(columns []*Column) {
	for _, c := range columns {
		c.together = columns
	}
}

// Expect starts to fetch rows of a distant file. Only the first call counts.
func (c *Column) Expect(ctx context.Context, first, end int64) {
	if c.ahead == nil || c.expected {
		return
	}
	var views []*store.Ahead
	for _, c := range append([]*Column{c}, c.together...) {
		if c.ahead == nil || c.expected || first >= end || first < 0 || end > c.file.Rows {
			continue
		}
		for _, p := range c.pagers {
			p.expect(float64(first)/float64(c.file.Rows), float64(end)/float64(c.file.Rows))
		}
		c.expected, views = true, append(views, c.ahead)
	}
	store.Start(ctx, views...)
}

// MapTail is the size of a first read that holds the counts and the metadata of a row map.
// Zero destinations stand for a shape that is not known: then it is enough for 100 million rows
// and 1,000 destinations.
func MapTail(rows uint64, destinations int) int64 {
	if destinations <= 0 {
		return 8 << 20
	}
	shape := counts.Shape{Destinations: destinations, BlockRows: counts.DefaultBlockRows, Rows: rows}
	const perBlock = 512 // chunk words, a small dictionary and page metadata
	return shape.Bytes() + perBlock*int64(shape.Blocks()) + DefaultTail/4
}

// OpenMap opens a row map's file so that the request for its size brings its MapTail.
func OpenMap(ctx context.Context, s store.Store, path string, rows uint64, destinations int) (store.OpenFile, error) {
	return store.OpenEnd(ctx, s, path, MapTail(rows, destinations)+alignment)
}
