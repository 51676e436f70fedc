package lancefile

import (
	"math"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
)

// Stock Lance hands out a fragment's rows in batches, each of one Arrow array for each field. So
// what is valid in two fragments can overflow in one: a dictionary's keys, or 32-bit offsets.
//
// By default a batch has 8,192 rows on a disk and 16,384 in a bucket. After deletes or a filter they
// need not be neighbours. A fragment is safe if all its rows fit the offsets together, or if any batch does
// even with all that its rows have beyond a fair share.
const (
	mostOffset    = math.MaxInt32
	mostBatchRows = 16384
	// FairRowBytes is a size up to which any number of rows may share a fragment.
	FairRowBytes = 64 << 10
	mostExcess   = mostOffset - mostBatchRows*FairRowBytes
)

// RowsThatFit is how many strings of one size a fragment can have.
func RowsThatFit(rowBytes int64) int64 {
	if rowBytes <= FairRowBytes {
		return math.MaxInt64
	}
	return max(mostOffset/rowBytes, mostExcess/(rowBytes-FairRowBytes), 1)
}

// node is a field within a column.
type node struct {
	*array.Type
	// steps has the position of each array on the way down among its siblings.
	steps []int
}

func findNodes(t *array.Type, steps []int, wanted func(*array.Type) bool) (found []node) {
	if wanted(t) {
		found = append(found, node{t, steps})
	}
	for i, child := range t.Children {
		below := append(steps[:len(steps):len(steps)], i)
		found = append(found, findNodes(child, below, wanted)...)
	}
	return found
}

// within returns the node's array, and which of its rows belong to some rows of the column.
func (n node) within(column *array.Array, from, to int) (*array.Array, int, int) {
	a := column
	for _, step := range n.steps {
		switch a.Kind {
		case array.List:
			from, to = a.Offsets[from], a.Offsets[to]
		case array.FixedList:
			from, to = from*a.Width, to*a.Width
		}
		a = a.Items[step]
	}
	return a, from, to
}

// Lance stores JSON with 64-bit offsets, but hands it out as text with 32-bit ones.
func isJSON(t *array.Type) bool { return t.Field.GetLogicalType() == "json" }

func hasNarrowOffsets(t *array.Type) bool {
	return t.Is(arrow.STRING, arrow.BINARY, arrow.LIST, arrow.MAP) || isJSON(t)
}

// NarrowStrings returns the ids of a column's strings and binaries with 32-bit offsets.
func NarrowStrings(column *array.Type) (ids []int32) {
	for _, n := range findNodes(column, nil, hasNarrowOffsets) {
		if n.Kind == array.Variable && n.Field != nil {
			ids = append(ids, n.Field.Id)
		}
	}
	return ids
}

// NarrowDictionaries counts the fields whose keys a FileWriter holds until its column ends.
func NarrowDictionaries(columns []*array.Type) (count int) {
	for _, column := range columns {
		count += len(findNodes(column, nil, hasNarrowKeys))
	}
	return count
}

// offsetLoad is the bytes or the items that one field with 32-bit offsets has in some rows.
type offsetLoad struct {
	node
	// excess is what single rows have beyond their fair share.
	total, excess int64
}

func newOffsetLoads(column *array.Type) (loads []offsetLoad) {
	for _, n := range findNodes(column, nil, hasNarrowOffsets) {
		loads = append(loads, offsetLoad{node: n})
	}
	return loads
}

func (l *offsetLoad) add(column *array.Array, from, to int) {
	a, first, end := l.within(column, from, to)
	size := int64(a.Offsets[end] - a.Offsets[first])
	if isJSON(l.Type) {
		size *= 2 // numbers are longer as text
	}
	if size > FairRowBytes && to-from > 1 {
		middle := (from + to) / 2
		l.add(column, from, middle)
		l.add(column, middle, to)
		return
	}
	l.total += size
	l.excess += max(size-FairRowBytes, 0)
}

func (l *offsetLoad) overflows() bool { return l.total > mostOffset && l.excess > mostExcess }

// keyLoad is the different values that one field with narrow keys has in some rows.
type keyLoad struct {
	node
	values map[string]bool
	// nullEntries is 1 once there is a null, in the format that gives it a key.
	nullEntries int
}

func (l *keyLoad) add(column *array.Array, row int, version Version) {
	a, first, end := l.within(column, row, row+1)
	for i := first; i < end; i++ {
		if !a.IsNull(i) {
			if !l.values[string(a.Value(i))] { // a look-up copies no string
				l.values[string(a.Value(i))] = true
			}
		} else if version.nullIsDictionaryEntry() {
			l.nullEntries = 1
		}
	}
}

func (l *keyLoad) overflows() bool { return len(l.values)+l.nullEntries > l.MostKeys() }

// Cutter finds where rows must start a new fragment, so that stock Lance can read any batch of each.
type Cutter struct {
	// Columns are those that can overflow.
	Columns []*array.Type

	version Version
	// offsets and keys are by column, for the fragment that is being filled.
	offsets [][]offsetLoad
	keys    [][]keyLoad
}

// NewCutter takes all columns of the rows.
func NewCutter(version Version, columns []*array.Type) *Cutter {
	c := &Cutter{version: version}
	for _, t := range columns {
		if len(findNodes(t, nil, hasNarrowOffsets))+len(findNodes(t, nil, hasNarrowKeys)) > 0 {
			c.Columns = append(c.Columns, t)
		}
	}
	c.reset()
	return c
}

func (c *Cutter) reset() {
	c.offsets = make([][]offsetLoad, len(c.Columns))
	c.keys = make([][]keyLoad, len(c.Columns))
	for i, t := range c.Columns {
		c.offsets[i] = newOffsetLoads(t)
		for _, n := range findNodes(t, nil, hasNarrowKeys) {
			c.keys[i] = append(c.keys[i], keyLoad{node: n, values: map[string]bool{}})
		}
	}
}

// StartsFragment takes the next row, from a batch of Columns, and reports whether it does not fit after those before.
func (c *Cutter) StartsFragment(batch []*array.Array, row int) bool {
	if c.add(batch, row) {
		return false
	}
	c.reset()
	c.add(batch, row)
	return true
}

func (c *Cutter) add(batch []*array.Array, row int) (fits bool) {
	fits = true
	for i, column := range batch {
		for k := range c.offsets[i] {
			c.offsets[i][k].add(column, row, row+1)
			fits = fits && !c.offsets[i][k].overflows()
		}
		for k := range c.keys[i] {
			c.keys[i][k].add(column, row, c.version)
			fits = fits && !c.keys[i][k].overflows()
		}
	}
	return fits
}
