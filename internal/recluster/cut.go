package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/lancefile"
	"github.com/rowremap/remap/internal/table"
)

// Only the rows themselves show whether a destination has more than stock Lance can put in a batch.
// That is rare, so a write task finds out as it writes, and then cuts the file into consecutive pieces.
// Each piece becomes a fragment, and gets a label of its own when the results are put together.

// fullOrder stands in the names of a compaction's pieces, which later ones must not join again.
const fullOrder = "ffffffff"

// cutting turns the finished files of one write task into its result.
type cutting struct {
	*worker
	group  int
	state  *groupState
	memory int64
	result *result
	// written has all files, also those that pieces have replaced.
	written []writtenFile
}

// removeReplaced removes the files that the result does not name.
func (c *cutting) removeReplaced(ctx context.Context) {
	kept := map[writtenFile]bool{}
	for _, file := range c.result.Files {
		kept[file] = true
	}
	c.remove(ctx, slices.DeleteFunc(c.written, func(file writtenFile) bool { return kept[file] }))
}

// keepOrCut adds a file that can be read to the result, or its pieces.
func (c *cutting) keepOrCut(ctx context.Context, d *destination) error {
	overflowing := d.file.Overflowing()
	if overflowing == nil {
		c.result.Files = append(c.result.Files, d.stored)
		c.result.Fragments = append(c.result.Fragments, writtenFragment{d.label, d.rows})
		return nil
	}
	if d.rows == 1 {
		return fault.Unsupported("one row of column %q has more than stock Lance can read in a batch", overflowing.Name())
	}
	ends, err := c.findEnds(ctx, d)
	if err != nil {
		return err
	}
	reader, err := c.read.OpenFragment(ctx, c.state.fragment(d.stored, d.rows), c.state.columns...)
	if err != nil {
		return err
	}
	defer reader.Close()
	var first int64
	for _, end := range ends {
		piece, err := c.writePiece(ctx, reader, d.label, first, end)
		if err != nil {
			return err
		}
		if err := c.keepOrCut(ctx, piece); err != nil {
			return err
		}
		first = end
	}
	return nil
}

// batchBytes leaves room for the encoder, and for a batch that turns out larger.
func (c *cutting) batchBytes() int { return int(min(c.memory/16, lancefile.PageBytes)) }

// findEnds returns where each of at least two pieces ends.
func (c *cutting) findEnds(ctx context.Context, d *destination) (ends []int64, err error) {
	cutter := lancefile.NewCutter(c.state.version, c.state.columns)
	reader, err := c.read.OpenFragment(ctx, c.state.fragment(d.stored, d.rows), cutter.Columns...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	scanner := reader.Scanner(0, d.rows, c.batchBytes())
	err = scanner.Each(ctx, func() error {
		for row := range scanner.Rows {
			at := scanner.First + int64(row)
			if cutter.StartsFragment(scanner.Batch, row) && at > 0 {
				ends = append(ends, at)
			}
		}
		return nil
	})
	if len(ends) == 0 {
		// The values fit, but their keys were too many for one page.
		ends = append(ends, d.rows/2)
	}
	return append(ends, d.rows), err
}

func (c *cutting) writePiece(ctx context.Context, reader *table.FragmentReader, label int, first, end int64) (*destination, error) {
	order := c.Order
	if c.Spec.isCompaction() {
		order = fullOrder
	}
	piece, err := c.newDestination(ctx, c.group, c.state, order, label, end-first)
	if err != nil {
		return nil, err
	}
	defer piece.draft.Abort()
	var encoder lancefile.Encoder
	for i := range c.state.columns {
		scanner := lancefile.NewScanner(reader.Sources[i:i+1], c.state.columns[i:i+1], first, end, c.batchBytes())
		err := scanner.Each(ctx, func() error { return piece.file.WritePage(&encoder, i, scanner.Batch[0]) })
		if err != nil {
			return nil, err
		}
	}
	if err := c.finishDestination(piece); err != nil {
		return nil, err
	}
	c.written = append(c.written, piece.stored)
	return piece, piece.draft.Commit()
}
