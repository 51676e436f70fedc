package recluster

import (
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

const (
	// A small page is encoded while it is in the cache. But a reader pays for each page that it
	// first touches, which tells on vectors and on many destinations.
	smallPageBytes, largePageBytes = 2 << 20, 8 << 20
	fewDestinations                = 4
)

// goodPageBytes is large for a sort. Stock Lance reads through the gaps between short pages, which would
// double the bytes of a lookup by the key.
func (s *groupState) goodPageBytes() int {
	if !s.sorted && s.Destinations <= fewDestinations {
		return smallPageBytes
	}
	return largePageBytes
}

// pager sizes and writes the pages of a lane's columns.
type pager struct {
	columns []int
	// pageBytes is what memory allows.
	pageBytes, goodPageBytes int
	encoder                  *lancefile.Encoder
}

func (s *groupState) newPager(columns []int, pageBytes int) pager {
	return pager{columns, pageBytes, s.goodPageBytes(), new(lancefile.Encoder)}
}

// batchBytes is how much to read at a time.
func (p pager) batchBytes() int { return min(p.pageBytes/2, 512<<10) }

// endOfStep cuts a batch that could add far more than a page to one destination, as a part of a spill can.
func (p pager) endOfStep(columns []*array.Array, from int) int {
	most := max(min(p.pageBytes, p.goodPageBytes), 1<<20)
	rows := sort.Search(columns[0].Len-from, func(i int) bool {
		return slices.ContainsFunc(columns, func(a *array.Array) bool { return a.RangeSize(from, from+i+1) > most })
	})
	return from + max(rows, 1)
}

func (p pager) fills(page *array.Array) bool {
	return page.Size() >= p.fullPageBytes(page.Kind)
}

// fullPageBytes is the size at which a page is written.
func (p pager) fullPageBytes(kind array.Kind) int {
	if kind == array.FixedList {
		return min(p.pageBytes, largePageBytes)
	}
	return min(p.pageBytes, p.goodPageBytes)
}

// writePage takes a position among the lane's columns, and empties the page.
func (p pager) writePage(d *destination, k int, page *array.Array) error {
	err := d.writePage(p.encoder, p.columns[k], page)
	// A buffer is allowed twice its page. Every destination could otherwise keep the room for a huge row.
	if page.Reset().Capacity() > 5*p.pageBytes/2 {
		page.Free()
	}
	return err
}
