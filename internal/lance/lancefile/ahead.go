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

// inOrder returns the file as it is best read by one who goes through some pages, and what frees that.
func (f *File) inOrder(ctx context.Context, pages []page) (view *File, rest func()) {
	var ranges []store.Range
	for i := range pages {
		ranges = append(ranges, pages[i].extent())
	}
	if ahead, distant := store.InOrder(ctx, f.source, ranges...).(*store.Ahead); distant {
		return f.withSource(ahead), ahead.Rest
	}
	return f, func() {}
}

// values returns the position of a page's largest buffer. It must have one.
func (p *page) values() int {
	largest := slices.MaxFunc(p.buffers, func(a, b span) int { return cmp.Compare(a.size, b.size) })
	return slices.Index(p.buffers, largest)
}

// chunkBytes is how far a read may reach beyond its rows' even share of a page.
const chunkBytes = 32 << 10

// announce tells ahead of the order in which a stored column is read, and between which shares of its rows.
func (p *pager) announce(ahead *store.Ahead, from, to float64, sure bool) {
	first, end := int64(from*float64(p.rows)+0.5), int64(to*float64(p.rows)+0.5)
	var values, others []store.Range
	// These bound the values of those rows, and their pages.
	low, high, lowPage, highPage := int64(math.MaxInt64), int64(0), int64(math.MaxInt64), int64(0)
	for i := range p.pages {
		page := &p.pages[i]
		whole := page.extent()
		if whole.Size == 0 { // a constant page has no place in the file
			continue
		}
		skipped, through := min(max(first-page.first, 0), page.rows), min(max(end-page.first, 0), page.rows)
		wanted := whole
		if whole.Size <= wholePageBytes && (through-skipped)%max(page.rows, 1) == 0 || whole.Size <= 4*chunkBytes {
			values = append(values, whole)
		} else {
			largest := page.values()
			for b, buffer := range page.buffers {
				if b != largest {
					others = append(others, store.Range{Offset: buffer.offset, Size: buffer.size})
				}
			}
			parts := page.buffers[largest].cut(float64(skipped)/float64(page.rows), float64(through)/float64(page.rows))
			values = append(values, parts[:]...)
			wanted = parts[1]
		}
		if skipped < through {
			low, high = min(low, wanted.Offset), max(high, wanted.Offset+wanted.Size)
			lowPage, highPage = min(lowPage, whole.Offset), max(highPage, whole.Offset+whole.Size)
		}
	}
	ahead.Follow(values).Between(low, high, sure)
	ahead.Follow(others).Between(lowPage, highPage, sure)
}

// cut returns the bytes before, between and after two shares of a buffer.
func (s span) cut(from, to float64) [3]store.Range {
	var start, end int64
	if from < to {
		start, end = max(int64(from*float64(s.size))-chunkBytes, 0), min(int64(to*float64(s.size))+chunkBytes, s.size)
	}
	return [3]store.Range{
		{Offset: s.offset, Size: start},
		{Offset: s.offset + start, Size: end - start},
		{Offset: s.offset + end, Size: s.size - end},
	}
}

// Together says that the same rows will be read of all these columns, so that they start to
// arrive when the first is expected.
func Together(columns []*Column) {
	for _, c := range columns {
		c.together = columns
	}
}

// Expect starts to fetch rows of a distant file. Only the first call counts.
func (c *Column) Expect(ctx context.Context, first, end int64) { c.expect(ctx, first, end, true) }

// expect fetches little until the reads show a scan, unless it is sure of one.
func (c *Column) expect(ctx context.Context, first, end int64, sure bool) {
	if c.ahead == nil || c.expected {
		return
	}
	var views []*store.Ahead
	for _, c := range append([]*Column{c}, c.together...) {
		if c.ahead == nil || c.expected || first >= end || first < 0 || end > c.file.Rows {
			continue
		}
		for _, p := range c.pagers {
			p.announce(c.ahead, float64(first)/float64(c.file.Rows), float64(end)/float64(c.file.Rows), sure)
		}
		c.expected = true
		views = append(views, c.ahead)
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
