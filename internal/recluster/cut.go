package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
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
	memory mem.Budget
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
		c.result.Crowded = append(c.result.Crowded, d.file.Crowded()...)
		return nil
	}
	if d.rows == 1 && d.mostHeld == lancefile.MostHeldBytes {
		return errs.Unsupported("one row of column %q has more than stock Lance can read in a batch", overflowing.Name())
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
	order := c.Order
	if c.Spec.isCompaction() && len(ends) > 1 {
		order = fullOrder
	}
	var first int64
	for _, end := range ends {
		piece := &destination{label: d.label, rows: end - first, mostHeld: lancefile.MostHeldBytes}
		if err := c.writePiece(ctx, reader, first, order, piece); err != nil {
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
func (c *cutting) batchBytes() int { return int(min(c.memory.For(mem.CutBatch), lancefile.PageBytes)) }

// findEnds returns where each piece ends. There is only one if the file merely lacked memory for its dictionaries.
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
	if len(ends) == 0 && d.mostHeld == lancefile.MostHeldBytes {
		// The values fit, but their keys were too many for one page.
		ends = append(ends, d.rows/2)
	}
	return append(ends, d.rows), err
}

// writePiece copies a piece's rows, from the row first on.
func (c *cutting) writePiece(
	ctx context.Context, reader *table.FragmentReader, first int64, order string, piece *destination,
) error {
	if err := c.start(ctx, c.group, c.state, order, piece); err != nil {
		return err
	}
	defer piece.draft.Abort()
	var encoder lancefile.Encoder
	for i := range c.state.columns {
		source, column := reader.Sources[i:i+1], c.state.columns[i:i+1]
		scanner := lancefile.NewScanner(source, column, first, first+piece.rows, c.batchBytes())
		err := scanner.Each(ctx, func() error { return piece.file.WritePage(&encoder, i, scanner.Batch[0]) })
		if err != nil {
			return err
		}
	}
	if err := c.finishDestination(piece); err != nil {
		return err
	}
	c.written = append(c.written, piece.stored)
	return piece.draft.Commit()
}
