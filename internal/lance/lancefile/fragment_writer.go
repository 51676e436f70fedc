package lancefile

import (
	"io"

	"github.com/rowremap/remap/internal/array"
)

// NewFragmentWriter starts the data file of a fragment with that many rows, at least one.
// It lays out dictionaries so that stock Lance can join their pages, and notes what it could not.
// To that end it holds up to mostHeld bytes of each column with narrow dictionaries.
func NewFragmentWriter(
	out io.Writer, version Version, columns []*array.Type, rows int64, mostHeld int,
) (*FileWriter, error) {
	w, err := NewFileWriter(out, version, columns)
	if err != nil {
		return nil, err
	}
	w.fragmentRows = rows
	w.mostHeld = mostHeld
	w.held = map[int32]*heldDictionary{}
	w.heldLists = map[int32]*array.Array{}
	for _, t := range columns {
		w.offsets = append(w.offsets, newOffsetLoads(t))
		eachLeaf(t, nil, 0, func(path []*array.Type, _ int) { w.holdIfNarrow(path) })
	}
	return w, nil
}

func (w *FileWriter) holdIfNarrow(path []*array.Type) {
	leaf := path[len(path)-1]
	if !hasNarrowKeys(leaf) {
		return
	}
	if !w.file.version.ShapesHaveColumns() {
		w.held[leaf.Field.Id] = newHeldDictionary(path)
		return
	}
	w.held[leaf.Field.Id] = newHeldDictionary([]*array.Type{leaf})
	// In format 2.0 a reader decodes the dictionary anew for each page of a list above it, and joins the copies.
	for _, t := range path {
		if t.Kind == array.List {
			w.heldLists[t.Field.Id] = &array.Array{Type: t, Offsets: []int{0}}
		}
	}
}

// appendShape adds the lengths and the nulls of some lists, without their items.
func appendShape(shape, lists *array.Array) {
	if len(lists.Nulls) > 0 {
		copy(shape.NullsAt(shape.Len, len(lists.Nulls)), lists.Nulls)
	}
	items := shape.Offsets[shape.Len]
	for _, end := range lists.Offsets[1:] {
		shape.Offsets = append(shape.Offsets, items+end)
	}
	shape.Len += lists.Len
}

// noteFragmentRows follows the writing of some rows.
// It writes what is held once the column ends, or takes too much memory.
func (w *FileWriter) noteFragmentRows(e *Encoder, column int, rows *array.Array) error {
	for i := range w.offsets[column] {
		w.offsets[column][i].add(rows, 0, rows.Len)
	}
	fields := array.Fields(rows.Type)
	heldBytes := 0
	for _, field := range fields {
		if held := w.held[field.Id]; held != nil {
			heldBytes += held.size()
		} else if shape := w.heldLists[field.Id]; shape != nil {
			heldBytes += shape.Size()
		}
	}
	if w.rows[column] < w.fragmentRows && heldBytes <= w.mostHeld {
		return nil
	}
	for _, field := range fields {
		var err error
		if held := w.held[field.Id]; held != nil {
			err = held.flush(e)
		} else if shape := w.heldLists[field.Id]; shape != nil && shape.Len > 0 {
			err = (&page20{Encoder: e}).writeList(shape)
			*shape = array.Array{Type: shape.Type, Offsets: []int{0}}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// Overflowing returns a column of a fragment of which stock Lance may fail to read a batch, or nil.
func (w *FileWriter) Overflowing() *array.Type {
	for i, t := range w.Columns {
		for _, load := range w.offsets[i] {
			if load.overflows() {
				return t
			}
		}
		for _, field := range array.Fields(t) {
			if held := w.held[field.Id]; held != nil && held.overflows() {
				return t
			}
		}
	}
	return nil
}

// Crowded names the columns with a dictionary that uses more than half of its keys. Stock
// Lance can read each such fragment, but may run out of keys when it joins rows of several.
func (w *FileWriter) Crowded() (names []string) {
	for _, t := range w.Columns {
		for _, field := range array.Fields(t) {
			if held := w.held[field.Id]; held != nil && held.crowded() {
				names = append(names, t.Name())
				break
			}
		}
	}
	return names
}
