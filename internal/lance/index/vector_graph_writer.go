package index

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
)

// graphWriter reads each level twice: ahead to learn of its dead nodes, and behind to write the others.
type graphWriter struct {
	in            *ivfInput
	out           *newFile
	ahead, behind *graphReader
	repair        graphRepair
	// page has an array for each column.
	page      []*array.Array
	pageBytes int
}

// writeGraphs takes the only input, since segments with graphs are not merged.
func (r *ivfRewrite) writeGraphs(ctx context.Context, out *newFile) error {
	in := r.inputs[0]
	ahead, err := in.readGraphs(ctx, r.partitionRange, r.readBytes())
	if err != nil {
		return err
	}
	behind, err := in.readGraphs(ctx, r.partitionRange, r.readBytes())
	if err != nil {
		return err
	}
	w := &graphWriter{
		in: in, out: out, ahead: ahead, behind: behind, page: blankColumns(in.index.file), pageBytes: r.pageBytes(),
		repair: graphRepair{vectorBytes: flatRowBytes(in.codeType()), memory: r.memory.For(mem.GraphRepair)},
	}
	for i, live := range r.made.Vectors {
		graph, err := w.writeGraph(ctx, r.first+i, live)
		if err != nil {
			return err
		}
		r.made.GraphRows = append(r.made.GraphRows, graph.rows)
		r.made.GraphHeaders = append(r.made.GraphHeaders, graph.header)
	}
	return out.pages(w.page...)
}

// writtenGraph is the zero value for a partition without vectors.
type writtenGraph struct {
	rows   uint32
	header string
}

// writeGraph takes a partition, and how many of its vectors are left.
func (w *graphWriter) writeGraph(ctx context.Context, p int, live uint32) (writtenGraph, error) {
	switch live {
	case 0:
		return writtenGraph{}, nil
	case w.in.storage.model.Lengths[p]:
		return w.writeIntact(ctx, p)
	}
	return w.writeRepaired(ctx, p)
}

func (w *graphWriter) writeIntact(ctx context.Context, p int) (writtenGraph, error) {
	if err := w.behind.eachLevel(ctx, p, w.add); err != nil {
		return writtenGraph{}, err
	}
	old := &w.in.graphs[p]
	return writtenGraph{uint32(old.Levels[len(old.Levels)-1]), old.text}, nil
}

func (w *graphWriter) writeRepaired(ctx context.Context, p int) (writtenGraph, error) {
	old := &w.in.graphs[p]
	first, end := w.in.rowsOf(p)
	if err := w.repair.start(w.in.dead, first, int(end-first), int(old.Params.M)); err != nil {
		return writtenGraph{}, errs.At(err, "%s: partition %d", w.in.index.Name(), p)
	}
	entry := w.repair.nodes[old.Entry].position
	entryDied := entry == deadNode
	levels := make([]int64, len(old.Levels))
	for level := range len(levels) - 1 {
		rows, firstNode, err := w.writeLevel(ctx, p, level)
		if err != nil {
			return writtenGraph{}, err
		}
		levels[level+1] = levels[level] + rows
		// The first survivor of the highest level that has one takes over.
		if entryDied && rows > 0 {
			entry = firstNode
		}
	}
	header, err := old.rewritten(entry, levels)
	if err != nil {
		return writtenGraph{}, err
	}
	return writtenGraph{uint32(levels[len(levels)-1]), header}, nil
}

// writeLevel returns the number of survivors on a level, and the new position of the first.
func (w *graphWriter) writeLevel(ctx context.Context, p, level int) (rows int64, firstNode uint32, err error) {
	if levels := w.in.graphs[p].Levels; levels[level] == levels[level+1] {
		return 0, 0, nil
	}
	g := &w.repair
	g.startLevel(level)
	if err := w.ahead.each(ctx, p, level, g.survey); err != nil {
		return 0, 0, err
	}
	g.plan()
	err = w.behind.each(ctx, p, level, func(old graphRow) error {
		if g.nodes[old.node].position == deadNode {
			return nil
		}
		row := g.repaired(old)
		if rows == 0 {
			firstNode = row.node
		}
		rows++
		return w.add(row)
	})
	return rows, firstNode, err
}

func (w *graphWriter) add(row graphRow) error {
	array.Append(w.page[0], row.node)
	for i, items := range [][]uint32{row.neighbours, row.distances} {
		list := w.page[1+i]
		array.Append(list.Items[0], items...)
		list.Offsets = append(list.Offsets, list.Items[0].Len)
		list.Len++
	}
	if 2*w.page[1].Size() < w.pageBytes {
		return nil
	}
	return w.out.pages(w.page...)
}
