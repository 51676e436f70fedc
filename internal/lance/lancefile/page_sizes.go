package lancefile

import (
	"context"
	"errors"

	"github.com/rowremap/remap/internal/array"
)

// PageSize is what a file's metadata tells of one page.
type PageSize struct{ Rows, Bytes int64 }

// PageSizes lists the pages of a column of scalars, in order.
func (c *Column) PageSizes() []PageSize {
	var sizes []PageSize
	for _, p := range c.pagers[0].pages {
		sizes = append(sizes, PageSize{Rows: p.rows, Bytes: p.size()})
	}
	return sizes
}

// ReadRowWithin appends one row, unless it decodes to more than that many bytes. Then it reports false,
// without having allocated them, and dst must be reset.
func (c *Column) ReadRowWithin(ctx context.Context, dst *array.Array, row int64, bytes int) (fits bool, err error) {
	err = c.Read(withBudget(ctx, &budget{total: bytes}), dst, row, 1)
	if errors.Is(err, errOverBudget) {
		return false, nil
	}
	return true, err
}
