package index

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
)

// setCursor is the next key and set of an input.
type setCursor struct {
	*lancefile.Scanner
	input int
	// at is a row of the batch.
	at int
}

func (c *setCursor) compare(other *setCursor) int {
	return array.Compare(c.Batch[setKeysColumn], c.at, other.Batch[setKeysColumn], other.at)
}

// cursorQueue has the cursors that are not at their end, by key.
type cursorQueue []*setCursor

func (q *cursorQueue) push(ctx context.Context, c *setCursor) error {
	if c.at == c.Rows {
		more, err := c.Next(ctx)
		if err != nil || !more {
			return err
		}
		c.at = 0
	}
	at, _ := slices.BinarySearchFunc(*q, c, (*setCursor).compare)
	*q = slices.Insert(*q, at, c)
	return nil
}

// addSorted merges inputs whose keys rise. Unlike addMerged, it reads them once however little memory there is.
func (w *setsWriter) addSorted(ctx context.Context) error {
	var queue cursorQueue
	for input, source := range w.sources {
		scanner := source.scan(rowRange{0, source.Rows}, source.keys, source.sets)
		if err := queue.push(ctx, &setCursor{Scanner: scanner, input: input}); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		c := queue[0]
		queue = slices.Delete(queue, 0, 1)
		if err := w.addOldSet(ctx, c.input, c.First+int64(c.at), c.Batch[setsColumn].Value(c.at)); err != nil {
			return err
		}
		if len(queue) == 0 || c.compare(queue[0]) != 0 {
			w.endKey(c.Batch[setKeysColumn], c.at)
		}
		c.at++
		if err := queue.push(ctx, c); err != nil {
			return err
		}
	}
	return nil
}
