package mapfile

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/countsfmt"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Whole describes the one map that parts make.
type Whole struct {
	Destinations, BlockRows int
	Note                    Note
}

func (m Whole) shape() countsfmt.Shape {
	return countsfmt.Shape{Destinations: m.Destinations, BlockRows: m.BlockRows, Rows: m.Note.rows()}
}

// checkParts fails unless they make the map.
func (m Whole) checkParts(parts []Part) error {
	if _, err := m.shape().Header(); err != nil {
		return err
	}
	rows, _, err := addUp(parts, m.Destinations, m.BlockRows)
	if err != nil {
		return err
	}
	if rows != m.Note.rows() {
		return errs.Invalid("the parts of a row map have %d rows, but its sources have %d", rows, m.Note.rows())
	}
	return nil
}

// finish writes all that follows the labels. Counts adds their rows to the global buffer that it finds started.
func (m Whole) finish(file *lancefile.Writer, counts func() error) error {
	header, err := m.shape().Header()
	if err != nil {
		return err
	}
	countsBuffer := file.StartGlobalBuffer()
	if err := file.ExtendGlobalBuffer(header); err != nil {
		return err
	}
	if err := counts(); err != nil {
		return err
	}
	return file.Finish(Schema(countsBuffer, m.Note), int64(m.Note.rows()))
}

// writeBufferBytes gathers the many short writes of a join.
const writeBufferBytes = 64 << 10

// Join writes the map, and returns its size. It copies the labels as they are encoded, so damage to them shows when
// the result is read. It passes over the parts twice: for the labels, then for the counts.
func (m Whole) Join(ctx context.Context, s store.Store, out io.Writer, parts []Part) (size int64, err error) {
	all, err := m.Section(s, parts, 0, 1)
	if err != nil {
		return 0, err
	}
	buffered := bufio.NewWriterSize(out, writeBufferBytes)
	file := lancefile.NewWriter(buffered, lancefile.V21, 1)
	if err := all.copyLabels(ctx, file); err != nil {
		return 0, err
	}
	if err := m.finish(file, func() error { return all.copyCounts(ctx, file.ExtendGlobalBuffer) }); err != nil {
		return 0, err
	}
	return file.Size(), buffered.Flush()
}

func (s *Section) copyLabels(ctx context.Context, out *lancefile.Writer) error {
	// With this tail, the request that opens a part of a million rows brings all of it.
	const tail = 2 << 20
	column := lancefile.NewLabelJoiner(out)
	if err := s.eachPart(ctx, tail, func(f *file) error { return column.Append(ctx, f.lance) }); err != nil {
		return err
	}
	column.Finish()
	return nil
}

// copyCounts hands write those of each block, as they are in the whole map.
func (s *Section) copyCounts(ctx context.Context, write func(row []byte) error) error {
	before := slices.Clone(s.before)
	through := make([]uint32, len(before))
	var b Block
	return s.eachPart(ctx, 0, func(f *file) error {
		for block := range f.Shape.Blocks() {
			if err := f.readCounts(ctx, block, &b); err != nil {
				return err
			}
			add(through, before, b.counts.through)
			if err := write(mem.Bytes(through)); err != nil {
				return err
			}
		}
		add(before, before, f.Totals)
		return nil
	})
}

// eachPart visits the parts in order. It opens distant ones ahead, with at least that much of their ends.
func (s *Section) eachPart(ctx context.Context, tail int64, visit func(*file) error) error {
	depth := func(f *file) int {
		if store.Distant(f.source) {
			return 8
		}
		return 0
	}
	ahead := parallel.NewAhead(len(s.parts), depth, func(i int) (*file, error) {
		part := s.parts[i]
		source, err := store.OpenEnd(ctx, s.store, part.Path, max(tail, part.options().requestedTail()))
		if err != nil {
			return nil, err
		}
		return part.read(ctx, source, s.blockRows)
	})
	defer ahead.Close(func(f *file) { _ = f.Close() })
	for i := range s.parts {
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
