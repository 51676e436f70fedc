package index

import (
	"context"

	"github.com/rowremap/remap/internal/array"
)

// valueCount counts the distinct values of segments that are to be merged, whose dictionary has 8-bit or 16-bit keys.
// Lance reads many of them into one array, and fails if its keys run out.
type valueCount struct {
	most  int
	seen  map[string]bool
	nulls int
}

func newValueCount(most int) *valueCount { return &valueCount{most: most, seen: map[string]bool{}} }

// add reads a column of a file. It refuses the merge as soon as there are too many values. Null counts as one.
func (c *valueCount) add(ctx context.Context, f *file, column int) error {
	return f.each(ctx, func(batch []*array.Array) error {
		values := batch[0]
		for row := range values.Len {
			if values.IsNull(row) {
				c.nulls = 1
			} else if row == 0 || !equalsNext(values, row-1) {
				c.seen[string(values.Value(row))] = true
			}
		}
		if len(c.seen)+c.nulls > c.most {
			return notMergeable("their values could outnumber the keys of their dictionary")
		}
		return nil
	}, column)
}

// needsValueCount reports whether segments with that many values in all, equal ones included, might not fit together.
func needsValueCount(values *array.Type, segments int, rows int64) bool {
	return segments > 1 && values.HasNarrowKeys() && rows > int64(values.MostKeys())
}
