package index

import (
	"context"
	"encoding/json"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/mem"
)

// A partition's graph is a row per node and level, lowest level first: the node, its
// neighbours, and the distance to each. A node is the position of a vector in the
// partition, and level 0 has them all in order.
//
// graphKey is a JSON list with a string per partition: a graphHeader, or empty if it has no rows.
const graphKey = "lance:hnsw"

type graphHeader struct {
	Entry  uint32 `json:"entry_point"`
	Params struct {
		// M is the neighbours that a new node gets. On level 0 it may gain as many again.
		M uint16 `json:"m"`
	} `json:"params"`
	// Levels has the first row of each level, and then the end of the last.
	Levels []int64 `json:"level_offsets"`

	text string
}

func isGraphSchema(columns []*array.Type) bool {
	isList := func(t *array.Type, name string, item arrow.Type) bool {
		return t.Name() == name && t.Is(arrow.LIST) && t.Children[0].Is(item)
	}
	return len(columns) == 3 && columns[0].Name() == "__vector_id" && columns[0].Is(arrow.UINT32) &&
		isList(columns[1], "__neighbors", arrow.UINT32) && isList(columns[2], "_distance", arrow.FLOAT32)
}

// parseGraphHeaders checks each header against the rows of its graph and the vectors of its partition.
func parseGraphHeaders(text []byte, rows, vectors []uint32) ([]graphHeader, error) {
	var list []string
	if err := json.Unmarshal(text, &list); err != nil || len(list) != len(rows) {
		return nil, errs.Corrupt("%s is not a list of %d graphs", graphKey, len(rows))
	}
	headers := make([]graphHeader, len(list))
	for p := range headers {
		h := &headers[p]
		if rows[p] == 0 && vectors[p] == 0 {
			continue
		}
		h.text = list[p]
		switch err := json.Unmarshal([]byte(h.text), h); {
		case err != nil:
			return nil, errs.Corrupt("the graph of partition %d: %w", p, err)
		case len(h.Levels) < 2 || h.Levels[0] != 0 || !slices.IsSorted(h.Levels) || h.Levels[len(h.Levels)-1] > int64(rows[p]):
			return nil, errs.Corrupt("the graph of partition %d has levels that do not fit its %d rows", p, rows[p])
		case h.Levels[1] != int64(vectors[p]):
			return nil, errs.Corrupt("the graph of partition %d has %d nodes for %d vectors", p, h.Levels[1], vectors[p])
		case h.Entry >= vectors[p]:
			return nil, errs.Corrupt("the graph of partition %d is entered at position %d of %d", p, h.Entry, vectors[p])
		}
	}
	return headers, nil
}

// rewritten returns the header's text with another entry point and other levels. All else stays, even
// the order of the keys: Lance serializes a graph that it has loaded, and fails unless it gets the same text.
func (h *graphHeader) rewritten(entry uint32, levels []int64) (string, error) {
	changes := map[json.Token]any{"entry_point": entry, "level_offsets": levels}
	decoder := json.NewDecoder(strings.NewReader(h.text))
	if _, err := decoder.Token(); err != nil { // the opening brace
		return "", err
	}
	text, copied := "", 0
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return "", err
		}
		var old json.RawMessage
		if err := decoder.Decode(&old); err != nil {
			return "", err
		}
		if changes[key] == nil {
			continue
		}
		value, err := json.Marshal(changes[key])
		if err != nil {
			return "", err
		}
		end := int(decoder.InputOffset())
		text += h.text[copied:end-len(old)] + string(value)
		copied = end
	}
	return text + h.text[copied:], nil
}

// graphRow is a node on one level. The distances are the bits of float32 values.
type graphRow struct {
	node                  uint32
	neighbours, distances []uint32
}

// graphReader goes through index.idx once.
type graphReader struct {
	*ivfSegment
	scanner *lancefile.Scanner
}

func (v *ivfSegment) readGraphs(ctx context.Context, bytes int) (*graphReader, error) {
	scanner, err := v.index.scanner(ctx, v.index.Rows, bytes, 0, 1, 2)
	return &graphReader{v, scanner}, err
}

// each hands visit the rows of a level, once it has checked that they name only existing positions.
func (g *graphReader) each(ctx context.Context, p, level int, visit func(graphRow) error) error {
	s, levels, start := g.scanner, g.graphs[p].Levels, g.index.starts[p]
	for row := levels[level]; row < levels[level+1]; row++ {
		for start+row >= s.First+int64(s.Rows) {
			if _, err := s.Next(ctx); err != nil {
				return err
			}
		}
		at := int(start + row - s.First)
		items := func(list *array.Array) []uint32 {
			return array.Values[uint32](list.Items[0])[list.Offsets[at]:list.Offsets[at+1]]
		}
		r := graphRow{array.Values[uint32](s.Batch[0])[at], items(s.Batch[1]), items(s.Batch[2])}
		highest := r.node
		for _, neighbour := range r.neighbours {
			highest = max(highest, neighbour)
		}
		var err error
		switch {
		case int64(highest) >= levels[1]:
			err = errs.Corrupt("it names position %d, but the partition has %d vectors", highest, levels[1])
		case level == 0 && int64(r.node) != row:
			err = errs.Corrupt("it is for position %d, out of order", r.node)
		case len(r.neighbours) != len(r.distances):
			err = errs.Corrupt("it has %d neighbours, but %d distances", len(r.neighbours), len(r.distances))
		}
		if err != nil {
			return errs.At(err, "%s: row %d of the graph of partition %d", g.index.Name(), row, p)
		}
		if err := visit(r); err != nil {
			return err
		}
	}
	return nil
}

func (v *ivfSegment) checkGraphs(ctx context.Context) error {
	if v.graphs == nil {
		return nil
	}
	g, err := v.readGraphs(ctx, scanBytes)
	for p, h := range v.graphs {
		for level := 0; err == nil && level < len(h.Levels)-1; level++ {
			err = g.each(ctx, p, level, func(graphRow) error { return nil })
		}
	}
	return err
}

// graphWriter reads each level twice: ahead to learn of its dead nodes, and behind to write the others.
type graphWriter struct {
	out           *newFile
	ahead, behind *graphReader
	repair        graphRepair
	page          [3]*array.Array
	pageBytes     int
}

func (r *ivfRewrite) writeGraphs(ctx context.Context, out *newFile) (err error) {
	in := r.inputs[0]
	w := &graphWriter{out: out, pageBytes: r.pageBytes()}
	w.repair.vectorBytes = flatRowBytes(in.storage.columns[in.storage.find(ivfKinds[in.kind].codes)])
	for i := range w.page {
		w.page[i] = array.New(out.Columns[i])
	}
	if w.ahead, err = in.readGraphs(ctx, r.readBytes()); err != nil {
		return err
	}
	if w.behind, err = in.readGraphs(ctx, r.readBytes()); err != nil {
		return err
	}
	lengths, headers := make([]uint32, len(r.lengths)), make([]string, len(r.lengths))
	for p, live := range r.lengths {
		if live == 0 {
			continue
		}
		if err := w.repair.start(in.dead, in.storage.starts[p], int(in.storage.model.Lengths[p]), int(in.graphs[p].Params.M), int(r.memory.For(mem.GraphRepair))); err != nil {
			return errs.At(err, "%s: partition %d", in.index.Name(), p)
		}
		if lengths[p], headers[p], err = w.writeGraph(ctx, p, &in.graphs[p]); err != nil {
			return err
		}
	}
	if err := w.out.pages(w.page[:]...); err != nil {
		return err
	}
	if out.metadata[graphKey], err = json.Marshal(headers); err != nil {
		return err
	}
	return in.index.writeBuffers(ctx, out, lengths)
}

func (w *graphWriter) writeGraph(ctx context.Context, p int, h *graphHeader) (rows uint32, header string, err error) {
	g, levels := &w.repair, make([]int64, len(h.Levels))
	entry := g.nodes[h.Entry].position
	entryDied := entry == deadNode
	for level := range len(levels) - 1 {
		if levels[level+1] = int64(rows); h.Levels[level] == h.Levels[level+1] {
			continue
		}
		g.startLevel(level)
		if g.dead > 0 {
			if err := w.ahead.each(ctx, p, level, g.survey); err != nil {
				return 0, "", err
			}
			g.plan()
		}
		err := w.behind.each(ctx, p, level, func(old graphRow) error {
			if g.nodes[old.node].position == deadNode {
				return nil
			}
			row := g.repaired(old)
			// The first survivor of the highest level that has one takes over.
			if entryDied && int64(rows) == levels[level] {
				entry = row.node
			}
			rows++
			return w.add(row)
		})
		if err != nil {
			return 0, "", err
		}
		levels[level+1] = int64(rows)
	}
	header, err = h.rewritten(entry, levels)
	return rows, header, err
}

func (w *graphWriter) add(row graphRow) error {
	array.Append(w.page[0], row.node)
	for i, items := range [][]uint32{row.neighbours, row.distances} {
		list := w.page[1+i]
		array.Append(list.Items[0], items...)
		list.Len, list.Offsets = list.Len+1, append(list.Offsets, list.Items[0].Len)
	}
	if 2*w.page[1].Size() < w.pageBytes {
		return nil
	}
	return w.out.pages(w.page[:]...)
}
