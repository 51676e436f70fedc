package lancefile

import (
	"github.com/rowremap/remap/internal/array"
)

// Stock Lance joins the dictionaries of all pages that a batch touches, and fails if the keys cannot
// number the result. Before release 15 it may count a value twice, so even two pages with the same 120
// values are too many for 8-bit keys. A field with narrow keys therefore gets one page for the whole file.

// MostHeldBytes is the most that is worth allowing for the keys and entries of one column that wait for their page.
const MostHeldBytes = 32 << 20

// hasNarrowKeys reports whether a field is a dictionary whose keys a fragment can use up.
func hasNarrowKeys(t *array.Type) bool { return t.Key != nil && t.Key.Width <= 2 }

// heldDictionary gathers one page of a field with narrow keys.
type heldDictionary struct {
	// path leads from the column to the field. In format 2.0, whose pages hold no lists, it has only the field.
	path []*array.Type
	// rows has an array for each node of path, each the only child of the one before. The last has the keys.
	rows    []*array.Array
	entries *array.Array
	keyOf   map[string]uint32
	// nullKey is the entry that stands for null in format 2.0, or -1.
	nullKey int

	// What has been written.
	pages, writtenEntries int
}

func newHeldDictionary(path []*array.Type) *heldDictionary {
	leaf := path[len(path)-1]
	keys := *leaf.Key
	keys.Field = leaf.Field
	types := make([]*array.Type, len(path))
	types[len(path)-1] = &keys
	for at := len(path) - 2; at >= 0; at-- {
		types[at] = new(*path[at])
		types[at].Children = []*array.Type{types[at+1]}
	}
	h := &heldDictionary{path: types, entries: array.New(leaf)}
	h.reset()
	return h
}

func (h *heldDictionary) reset() {
	h.rows = arraysOn(nil, array.New(h.path[0]), h.path)
	h.entries = array.New(h.entries.Type)
	h.keyOf = map[string]uint32{}
	h.nullKey = -1
}

// add takes the arrays along the field's path. It returns errSplit if they alone have too many values.
func (h *heldDictionary) add(e *Encoder, arrays []*array.Array) error {
	values := arrays[len(arrays)-1]
	values.Expand()
	if !e.distinct.Find(values, values.Len, values.MostKeys()+1, true) {
		return errSplit
	}
	if h.entries.Len+h.countNew(e, values) > values.MostKeys() {
		if err := h.flush(e); err != nil {
			return err
		}
		if h.countNew(e, values) > values.MostKeys() {
			return errSplit
		}
	}
	renumbered := make([]uint32, len(e.distinct.Firsts))
	for i, row := range e.distinct.Firsts {
		renumbered[i] = h.keyFor(e, values, int(row))
	}
	keys := e.distinct.Keys
	for row, key := range keys {
		keys[row] = renumbered[key]
	}

	// The same rows, with keys for values and without the other members of any struct.
	keyType := h.path[len(h.path)-1]
	keyed := &array.Array{Type: keyType, Len: values.Len, Nulls: values.Nulls}
	keyed.Data = array.AppendKeys(nil, keys, keyType.Width)
	for at := len(arrays) - 2; at >= 0; at-- {
		above := *arrays[at]
		above.Type = h.path[at]
		above.Items = []*array.Array{keyed}
		keyed = &above
	}
	h.rows[0].AppendRange(keyed, 0, keyed.Len)
	return nil
}

// size counts each entry twice, since keyOf has a copy.
func (h *heldDictionary) size() int { return h.rows[0].Size() + 2*h.entries.Size() }

// countNew counts the entries that the values, which e.distinct has numbered, would add.
func (h *heldDictionary) countNew(e *Encoder, values *array.Array) (count int) {
	for _, row := range e.distinct.Firsts {
		if values.IsNull(int(row)) {
			if e.w.file.version.nullIsDictionaryEntry() && h.nullKey < 0 {
				count++
			}
		} else if _, known := h.keyOf[string(values.Value(int(row)))]; !known {
			count++
		}
	}
	return count
}

func (h *heldDictionary) keyFor(e *Encoder, values *array.Array, row int) uint32 {
	if values.IsNull(row) {
		if !e.w.file.version.nullIsDictionaryEntry() {
			return 0 // the levels mark it, so any key will do
		}
		if h.nullKey < 0 {
			h.nullKey = h.entries.Len
			h.entries.AppendNulls(1)
		}
		return uint32(h.nullKey)
	}
	key, known := h.keyOf[string(values.Value(row))]
	if !known {
		key = uint32(h.entries.Len)
		h.keyOf[string(values.Value(row))] = key
		h.entries.AppendValue(values.Value(row))
	}
	return key
}

// flush writes what is held, as one page if the format allows. It leaves e.distinct as it is.
func (h *heldDictionary) flush(e *Encoder) error {
	if h.rows[0].Len == 0 {
		return nil
	}
	defer h.reset()
	return splitting(h.rows[0], func(part *array.Array) error {
		if err := h.writePage(e, part); err != nil {
			return err
		}
		h.pages++
		h.writtenEntries += h.entries.Len
		return nil
	})
}

func (h *heldDictionary) writePage(e *Encoder, rows *array.Array) error {
	arrays := arraysOn(nil, rows, h.path)
	keys := arrays[len(arrays)-1]
	if !e.w.file.version.hasPageLayouts() {
		p := &page20{Encoder: e}
		encoding := p.dictionary(keys.Data, keys.Width, h.entries)
		return e.w.emit(keys.Type, keys.Len, encoding, p.buffers...)
	}
	p := &leafPage{Encoder: e, values: keys, rows: rows.Len * repeats(h.path)[0]}
	p.settings = e.settingsOf(h.path[0], h.entries.Type)
	if err := p.shred(arrays, h.path, false); err != nil {
		return err
	}
	if keys.NullCount(0, keys.Len) == keys.Len {
		return p.writeAllNull()
	}
	return p.writeMiniBlock(p.chooseIntegers(keys.Data, measure(keys.Data, keys.Width)), p.encodeEntries(h.entries))
}

// overflows reports whether a reader that joins the written pages may run out of keys.
func (h *heldDictionary) overflows() bool {
	return h.pages > 1 && h.writtenEntries >= h.entries.MostKeys()
}

// crowded reports whether the keys may run out if a reader counts each value twice.
func (h *heldDictionary) crowded() bool { return 2*h.writtenEntries > h.entries.MostKeys() }
