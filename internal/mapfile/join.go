package mapfile

import (
	"bufio"
	"context"
	"errors"
	"io"

	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Join writes the one map that parts make, and returns its size. It copies the labels as they are encoded, so
// damage to them shows when the result is read. It passes over the parts twice: for the labels, then for the counts.
func Join(ctx context.Context, s store.Store, out io.Writer, parts []Part, destinations, blockRows int, note Note) (
	size int64, err error,
) {
	shape := countsfmt.Shape{Destinations: destinations, BlockRows: blockRows, Rows: note.rows()}
	header, err := shape.Header()
	if err != nil {
		return 0, err
	}
	rows, _, err := addUp(parts, destinations, blockRows)
	if err != nil {
		return 0, err
	}
	if rows != shape.Rows {
		return 0, errs.Invalid("the parts of a row map have %d rows, but its sources have %d", rows, shape.Rows)
	}
	buffered := bufio.NewWriterSize(out, 64<<10)
	j := joiner{store: s, parts: parts, shape: shape, out: lancefile.NewWriter(buffered, lancefile.V21, 1)}
	if err := j.copyLabels(ctx); err != nil {
		return 0, err
	}
	countsBuffer := j.out.StartGlobalBuffer()
	if err := j.out.ExtendGlobalBuffer(header); err != nil {
		return 0, err
	}
	if err := j.copyCounts(ctx); err != nil {
		return 0, err
	}
	if err := j.out.Finish(Schema(countsBuffer, note), int64(rows)); err != nil {
		return 0, err
	}
	return j.out.Size(), buffered.Flush()
}

type joiner struct {
	store store.Store
	parts []Part
	shape countsfmt.Shape
	out   *lancefile.Writer
}

func (j *joiner) copyLabels(ctx context.Context) error {
	// With this tail, the request that opens a part of a million rows brings all of it.
	const tail = 2 << 20
	column := lancefile.NewLabelJoiner(j.out)
	if err := j.eachPart(ctx, tail, func(f *file) error { return column.Append(ctx, f.lance) }); err != nil {
		return err
	}
	column.Finish()
	return nil
}

func (j *joiner) copyCounts(ctx context.Context) error {
	before := make([]uint32, j.shape.Destinations)
	through := make([]uint32, j.shape.Destinations)
	var b Block
	return j.eachPart(ctx, 0, func(f *file) error {
		for block := range f.Shape.Blocks() {
			if err := f.readCounts(ctx, block, &b); err != nil {
				return err
			}
			add(through, before, b.counts.through)
			if err := j.out.ExtendGlobalBuffer(mem.Bytes(through)); err != nil {
				return err
			}
		}
		add(before, before, f.Totals)
		return nil
	})
}

// eachPart visits the parts in order. It opens distant ones ahead, with at least that much of their ends.
func (j *joiner) eachPart(ctx context.Context, tail int64, visit func(*file) error) error {
	depth := func(f *file) int {
		if store.Distant(f.source) {
			return 8
		}
		return 0
	}
	ahead := parallel.NewAhead(len(j.parts), depth, func(i int) (*file, error) {
		part := j.parts[i]
		source, err := store.OpenEnd(ctx, j.store, part.Path, max(tail, part.options().requestedTail()))
		if err != nil {
			return nil, err
		}
		return part.read(ctx, source, j.shape.BlockRows)
	})
	defer ahead.Close(func(f *file) { _ = f.Close() })
	for i := range j.parts {
		f, err := ahead.Take(i)
		if err != nil {
			return err
		}
		err = visit(f)
		if err := errors.Join(err, f.Close()); err != nil {
			return err
		}
	}
	return nil
}
