package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Only the rows themselves show whether a destination has more than stock Lance can put in a batch, or more
// bytes than the target. That is rare, so a write task finds out as it writes, and then cuts the file into pieces.
// Each piece becomes a fragment, and gets a label of its own when the results are put together.

// fullOrder stands in the names of a compaction's pieces, which later ones must not join again.
const fullOrder = "ffffffff"

// keepOrCut adds a file that can be read to the result, or its pieces.
func (t *writeTask) keepOrCut(ctx context.Context, d *destination) error {
	if err := t.checkPayloads(ctx, d); err != nil {
		return err
	}
	overflowing := d.file.Overflowing()
	if overflowing == nil && t.Spec.isTooLarge(d.sizedBytes()) && d.rows > 1 {
		ends, err := t.findEndsBySize(ctx, d)
		if err != nil {
			return err
		}
		return t.cut(ctx, d, ends, t.order())
	}
	if overflowing == nil {
		t.result.Files = append(t.result.Files, d.stored)
		t.result.Fragments = append(t.result.Fragments, writtenFragment{d.label, d.rows})
		t.result.Crowded = append(t.result.Crowded, d.file.Crowded()...)
		if d.blobs != nil {
			t.sidecars = append(t.sidecars, d.blobs.sidecars...)
			t.result.SidecarBytes += d.blobs.copiedBytes
		}
		return nil
	}
	if d.rows == 1 && d.mostHeld == lancefile.MostHeldBytes {
		return errs.Unsupported("one row of column %q has more than stock Lance can read in a batch",
			overflowing.Name())
	}
	ends, err := t.findEnds(ctx, d)
	if err != nil {
		return err
	}
	if t.Spec.isCompaction() && len(ends) > 1 {
		return t.cut(ctx, d, ends, fullOrder)
	}
	return t.cut(ctx, d, ends, t.order())
}

// cut writes a file again as pieces that end at some rows, and adds those to the result.
func (t *writeTask) cut(ctx context.Context, d *destination, ends []int64, order string) error {
	reader, err := t.read.OpenFragment(ctx, t.state.fragment(d.stored, d.rows), t.state.columns...)
	if err != nil {
		return err
	}
	defer reader.Close()
	t.run.Quota.GiveBack(d.stored.Bytes)
	if d.blobs != nil {
		t.run.Quota.GiveBack(d.blobs.copiedBytes)
	}
	var first int64
	for _, end := range ends {
		piece := &destination{
			label: d.label, rows: end - first, mostHeld: lancefile.MostHeldBytes, whole: d, first: d.first + first,
		}
		if err := t.writePiece(ctx, reader, first, order, piece); err != nil {
			return err
		}
		if err := t.keepOrCut(ctx, piece); err != nil {
			return err
		}
		first = end
	}
	return nil
}

// batchBytes leaves room for the encoder, and for a batch that turns out larger.
func (t *writeTask) batchBytes() int {
	return int(min(t.share.memory.For(mem.CutBatch), lancefile.PageBytes))
}

// findEnds returns where each piece ends. There is only one if the file merely lacked memory for its dictionaries.
func (t *writeTask) findEnds(ctx context.Context, d *destination) (ends []int64, err error) {
	cutter := lancefile.NewCutter(t.state.version, t.state.columns)
	reader, err := t.read.OpenFragment(ctx, t.state.fragment(d.stored, d.rows), cutter.Columns...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	scanner := reader.Scanner(0, d.rows, t.batchBytes())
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

// findEndsBySize returns at least two, for pieces that decode to about the same size and should fit the target.
func (t *writeTask) findEndsBySize(ctx context.Context, d *destination) (ends []int64, err error) {
	fragment := t.state.fragment(d.stored, d.rows)
	reader, err := t.read.OpenFragment(ctx, fragment, t.state.columns...)
	if err != nil {
		return nil, err
	}
	defer reader.Close()
	eachRow := func(visit func(row, bytes int64)) error {
		scanner := reader.Scanner(0, d.rows, t.batchBytes())
		return scanner.Each(ctx, func() error {
			for _, column := range scanner.Batch {
				column.Expand()
			}
			for row := range scanner.Rows {
				bytes := rowBytes(scanner.Batch, row)
				if d.blobs != nil {
					bytes += t.payloadBytesOfRow(fragment.Files[0], scanner.Batch, row)
				}
				visit(scanner.First+int64(row), bytes)
			}
			return nil
		})
	}
	var total int64
	if err := eachRow(func(_, bytes int64) { total += bytes }); err != nil {
		return nil, err
	}
	each := t.Spec.pieceBytes(total, d.sizedBytes())
	var before int64
	err = eachRow(func(row, bytes int64) {
		// A row belongs to the piece that has its middle.
		if row > 0 && before+bytes/2 >= each*int64(len(ends)+1) {
			ends = append(ends, row)
		}
		before += bytes
	})
	if len(ends) == 0 {
		ends = append(ends, d.rows/2)
	}
	return append(ends, d.rows), err
}

// rowBytes is at least 1.
func rowBytes(columns []*array.Array, row int) int64 {
	bytes := 1
	for _, column := range columns {
		bytes += column.RangeSize(row, row+1)
	}
	return int64(bytes)
}

// writePiece copies a piece's rows, from the row first on.
func (t *writeTask) writePiece(
	ctx context.Context, reader *table.FragmentReader, first int64, order string, piece *destination,
) error {
	if err := t.start(ctx, order, piece); err != nil {
		return err
	}
	defer piece.draft.Abort()
	var encoder lancefile.Encoder
	for i := range t.state.columns {
		source, column := reader.Sources[i:i+1], t.state.columns[i:i+1]
		scanner := lancefile.NewScanner(source, column, first, first+piece.rows, t.batchBytes())
		err := scanner.Each(ctx, func() error { return piece.writePage(&encoder, i, scanner.Batch[0]) })
		if err != nil {
			return err
		}
	}
	if err := t.finish(piece); err != nil {
		return err
	}
	return piece.draft.Commit()
}
