package aggregate

import (
	"cmp"
	"iter"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// Rows is a batch of a layout's inputs.
type Rows struct {
	Len    int
	Inputs []*array.Array
	// Deleted has the positions of rows that do not count.
	Deleted []uint32
}

// Table holds groups in memory. It belongs to one goroutine.
type Table struct {
	layout       *Layout
	keys         []*keyColumn
	pairs        []*keyPairs
	accumulators []accumulator
	// rows counts, for each group, what AddRows gave it, and added for all.
	rows          []int64
	added, bytes  int
	numbers, next []uint32
}

// NewTable returns an empty one.
func (l *Layout) NewTable() *Table {
	t := &Table{layout: l}
	t.reset()
	return t
}

func (t *Table) reset() {
	l := t.layout
	*t = Table{layout: l, numbers: t.numbers, next: t.next}
	for k := range l.keys {
		t.keys = append(t.keys, newKeyColumn(l.State[k]))
		if k > 0 {
			t.pairs = append(t.pairs, &keyPairs{slots: newSlots()})
		}
	}
	for _, m := range l.measures {
		var a accumulator
		switch {
		case m.Function == Count:
			a = &counter{rows: &t.rows}
		case m.Function != Sum:
			a = newExtreme(l.State[m.column], m.Function == Max)
		case m.columns > 1:
			a = &floatSum{}
		default:
			a = &exactSum{words: l.folded[m.column].Width / 8}
		}
		t.accumulators = append(t.accumulators, a)
	}
}

// reserve spares a table that will get about that many groups the copies of growing.
func (t *Table) reserve(groups int) {
	if len(t.keys) == 1 {
		t.keys[0].reserve(groups)
	}
	t.grow(groups + firstKey)
}

func (t *Table) grow(groups int) {
	lengthen(&t.rows, groups)
	for _, a := range t.accumulators {
		t.bytes += a.grow(len(t.rows))
	}
}

// Full reports whether the table must be emptied before it takes more.
func (t *Table) Full(memory mem.Budget) bool {
	// Arrays take up to twice their size, and sorting takes more.
	const overhead, leastBytes, mostRows, mostGroups = 3, 256 << 10, 1 << 30, 1 << 30
	return int64(t.bytes) > max(memory.Count(overhead), leastBytes) || t.added > mostRows || len(t.rows) > mostGroups
}

// number finds the group of each of n rows.
func (t *Table) number(n int, key func(k int) *array.Array) []uint32 {
	t.numbers, t.bytes = mem.Sized(t.numbers, n), 0
	groups := firstKey
	for row := 0; len(t.keys) == 0 && row < n; row++ {
		t.numbers[row] = nullKey
	}
	for k, column := range t.keys {
		if k == 0 {
			column.number(t.numbers, key(k))
			groups = column.values.Len
		} else {
			t.next = mem.Sized(t.next, n)
			column.number(t.next, key(k))
			t.pairs[k-1].number(t.numbers, t.next)
			groups = len(t.pairs[k-1].words)
			t.bytes += t.pairs[k-1].size()
		}
		t.bytes += column.values.Size() + column.size()
	}
	t.grow(groups)
	return t.numbers
}

// AddRows counts a batch in.
func (t *Table) AddRows(rows Rows) {
	numbers := t.number(rows.Len, func(k int) *array.Array { return rows.Inputs[t.layout.keys[k]] })
	for _, row := range rows.Deleted {
		numbers[row] = ignored
	}
	countRows(t.rows, numbers)
	for i, m := range t.layout.measures {
		if m.Input != AllRows {
			t.accumulators[i].addRows(numbers, rows.Inputs[m.Input])
		}
	}
	t.added += rows.Len
}

func countRows(counts []int64, numbers []uint32) {
	for _, number := range numbers {
		counts[number]++
	}
}

func (t *Table) addState(state []*array.Array) {
	numbers := t.number(state[0].Len, func(k int) *array.Array { return state[k] })
	for i, m := range t.layout.measures {
		t.accumulators[i].addState(numbers, state[m.column:][:m.columns])
	}
}

// groups returns those that have rows.
func (t *Table) groups() []uint32 {
	groups, all := make([]uint32, 0, len(t.rows)), t.accumulators[0].(*counter)
	for group := uint32(nullKey); int(group) < len(t.rows); group++ {
		if all.of(group) > 0 {
			groups = append(groups, group)
		}
	}
	return groups
}

// keyNumber returns where one key of a group is among the values of that key.
func (t *Table) keyNumber(group uint32, k int) uint32 {
	for _, p := range slices.Backward(t.pairs[min(k, len(t.pairs)):]) {
		group = uint32(p.words[group] >> 32)
	}
	if k > 0 {
		return uint32(t.pairs[k-1].words[group])
	}
	return group
}

func (t *Table) sort(groups []uint32) {
	if len(t.keys) == 0 {
		return
	}
	type ranked struct {
		rank  uint64
		group uint32
	}
	order, first := make([]ranked, len(groups)), t.keys[0].values
	for i, group := range groups {
		order[i].group = group
		if at := int(t.keyNumber(group, 0)); at != nullKey {
			order[i].rank = first.Rank(first.Value(at))
		}
	}
	slices.SortFunc(order, func(a, b ranked) int {
		order := cmp.Compare(a.rank, b.rank)
		for k := 0; order == 0 && k < len(t.keys); k++ {
			values := t.keys[k].values
			order = array.Compare(values, int(t.keyNumber(a.group, k)), values, int(t.keyNumber(b.group, k)))
		}
		return order
	})
	for i, entry := range order {
		groups[i] = entry.group
	}
}

const chunkRows = 1 << 12

// drain empties the table into chunks of folded state, which the caller may keep.
func (t *Table) drain(sorted bool) iter.Seq[[]*array.Array] {
	return func(yield func([]*array.Array) bool) {
		defer t.reset()
		groups := t.groups()
		if sorted {
			t.sort(groups)
		}
		for part := range slices.Chunk(groups, chunkRows) {
			if !yield(t.export(part)) {
				return
			}
		}
	}
}

func (t *Table) export(groups []uint32) []*array.Array {
	state := array.NewAll(t.layout.folded)
	t.next = mem.Sized(t.next, len(groups))
	for k, column := range t.keys {
		for i, group := range groups {
			t.next[i] = t.keyNumber(group, k)
		}
		state[k].AppendRows(column.values, t.next)
	}
	for i, m := range t.layout.measures {
		own := state[m.column:][:m.columns]
		for _, column := range own {
			column.Reserve(len(groups), len(groups)*column.Width)
		}
		t.accumulators[i].export(own, groups)
		for row, values := range array.Values[int64](state[m.counted]) {
			for c := 0; values == 0 && m.Function != Count && c < len(own); c++ {
				own[c].NullsAt(row, 1)[0] = 1
				clear(own[c].Value(row))
			}
		}
	}
	return state
}

// Drain empties the table into chunks of the layout's State, which visit may keep. They are
// sorted, so that a fold of many goes through its groups in order.
func (t *Table) Drain(visit func(state []*array.Array) error) error {
	for state := range t.drain(true) {
		for _, m := range t.layout.measures {
			if m.Function != Sum || m.columns != 1 {
				continue
			}
			narrowed, err := t.layout.narrow(m, state[m.column], t.layout.State[m.column])
			if err != nil {
				return err
			}
			state[m.column] = narrowed
		}
		if err := visit(state); err != nil {
			return err
		}
	}
	return nil
}
