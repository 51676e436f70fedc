package keystats

import (
	"bytes"
	"context"
	"math"
	"slices"
	"sync"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
)

// Lookup is a search for one value of a column, through an index.
type Lookup struct {
	// Column is nil for the partitions of the vector index that is the key.
	Column *table.FieldColumn
	// ByZone says that the index finds zones. Otherwise it finds rows, and the blocks that have them are read.
	ByZone bool
	// ByBounds says that it knows only the lowest and highest value of each zone.
	ByBounds bool
}

// Cost is the rows that a lookup reads, on average over the values of live rows, nulls aside.
type Cost struct{ Now, Sorted float64 }

// SortKey is the order that Costs tries out.
type SortKey struct {
	// Index, unless empty, names the vector index by whose partitions rows go. Otherwise they go by the reader's Keys.
	Index      string
	AlongCurve bool
}

const (
	// leastBlockRows stands for the unit in which Lance reads: 8 KiB of numbers.
	leastBlockRows = 1024
	// soughtValues is how many lookups are tried on each column.
	soughtValues = 256
	// samplesPerBlock keeps the blocks of the sorted table about even.
	samplesPerBlock = 16
)

// Costs says what some lookups read now, and what they would after a sort of all rows. It reads the columns twice.
// A sample cuts the key's order into blocks and gives the values to look for. Then each row's values are noted
// in the block that it is in, and in the one that it would go to. Fragments outside the key's index do not count.
func (r Reader) Costs(ctx context.Context, by SortKey, lookups []Lookup) ([]Cost, error) {
	sizes, err := r.Snapshot.RowCounts(ctx, table.FragmentIDs(r.Snapshot.Manifest.Fragments))
	if err != nil {
		return nil, err
	}
	t := &trial{reader: pieceReader{Reader: r, index: by.Index}, lookups: lookups, sizes: sizes}
	t.alongCurve = by.AlongCurve
	t.starts = make([]int64, len(sizes)+1)
	for i, size := range sizes {
		t.starts[i+1] = t.starts[i] + int64(size.LiveRows())
	}
	for _, lookup := range lookups {
		if lookup.Column != nil {
			t.reader.others = append(t.reader.others, lookup.Column)
		}
	}
	t.chooseBlocks()
	keys, err := t.takeSample(ctx)
	if err != nil {
		return nil, err
	}
	blocks := int(max((t.rowsRead+t.reader.blockRows/2)/t.reader.blockRows, 1))
	if err := t.placeRows(ctx, keyrange.NewLabeller(keys, blocks, by.AlongCurve)); err != nil {
		return nil, err
	}
	costs := make([]Cost, len(lookups))
	for i, tally := range t.tallies {
		costs[i] = Cost{Now: tally.rowsRead(tally.now), Sorted: tally.rowsRead(tally.sorted)}
	}
	return costs, nil
}

// trial works out the costs for one key.
type trial struct {
	reader     pieceReader
	alongCurve bool
	lookups    []Lookup
	sizes      []table.RowCount
	// starts has the live rows before each fragment, and then those of all.
	starts []int64

	// mu guards what follows.
	mu       sync.Mutex
	rowsRead int64
	tallies  []*tally
}

// chooseBlocks makes them larger than Lance's if their sample or their tallies would not fit.
func (t *trial) chooseBlocks() {
	const positionBytes, copies, sliceBytes, layouts = 24, 3, 32, 2
	rowBytes := int64(positionBytes)
	for _, column := range slices.Concat(t.sortTypes(), typesOf(t.reader.others)) {
		width := int64(column.Width)
		if column.Kind == array.Variable {
			width = keyrange.KeyBytes
		}
		rowBytes += copies*width + sliceBytes
	}
	most := min(
		t.reader.Memory.For(mem.KeySamples).Count(samplesPerBlock*rowBytes),
		t.reader.Memory.For(mem.KeyBounds).Count(layouts*unitBytes*int64(max(len(t.lookups), 1))),
		math.MaxUint16,
	)
	t.reader.blockRows = leastBlockRows
	for t.reader.blockRows*max(most, 1) < t.starts[len(t.sizes)] {
		t.reader.blockRows *= 2
	}
}

var positionType = array.Of("uint64")

func (t *trial) sortTypes() []*array.Type {
	if t.alongCurve {
		return t.reader.keyTypes()
	}
	return append(t.reader.keyTypes(), positionType)
}

// sortKeys adds each row's position as a last column, unless that would be another axis of a curve.
// Without it a labeller would end blocks where keys end, which a sort does not.
func (t *trial) sortKeys(p piece) keyrange.Keys {
	if t.alongCurve {
		return p.keys
	}
	positions := array.New(positionType)
	first := t.starts[p.fragment] + p.liveBefore
	for row := range int64(p.rows()) {
		array.Append(positions, uint64(first+row))
	}
	return append(slices.Clip(p.keys), positions)
}

// columnsOf returns the values of each lookup.
func (t *trial) columnsOf(p piece) []*array.Array {
	columns := make([]*array.Array, len(t.lookups))
	others := p.others
	for i, lookup := range t.lookups {
		if lookup.Column == nil {
			columns[i] = p.keys[0]
			continue
		}
		columns[i] = others[0]
		others = others[1:]
	}
	return columns
}

// takeSample returns that of the key, and starts the tallies.
func (t *trial) takeSample(ctx context.Context) (*keyrange.Sample, error) {
	// A small table has room for more, and needs them to tell the values of a rare column.
	const leastSamples = 4 * soughtValues
	live := t.starts[len(t.sizes)]
	chosen := strata{rows: max(min(t.reader.blockRows/samplesPerBlock, live/leastSamples), 1)}
	parts := make([]*keyrange.Sample, len(t.sizes))
	values := make([][][]byte, len(t.lookups))
	err := t.reader.each(ctx, t.reader.Snapshot.Manifest.Fragments, func(p piece) error {
		if parts[p.fragment] == nil {
			parts[p.fragment] = keyrange.NewSample(t.sortTypes())
		}
		keys := t.sortKeys(p)
		columns := t.columnsOf(p)
		p.liveBefore += t.starts[p.fragment] // the strata run on through all fragments
		t.mu.Lock()
		defer t.mu.Unlock()
		t.rowsRead += int64(p.rows())
		chosen.eachIn(p, live, func(row int) {
			parts[p.fragment].Add(keys, row, uint64(p.liveBefore)+uint64(row))
			for i, column := range columns {
				if !column.IsNull(row) {
					values[i] = append(values[i], bytes.Clone(prefix(column.Value(row), keyrange.KeyBytes)))
				}
			}
		})
		return nil
	})
	if err != nil {
		return nil, err
	}
	for i, lookup := range t.lookups {
		t.tallies = append(t.tallies, newTally(lookup, values[i], t.reader.blockRows))
	}
	keys := keyrange.NewSample(t.sortTypes())
	for _, part := range parts {
		if part != nil {
			keys.AddAll(part)
		}
	}
	return keys, nil
}

func (t *trial) placeRows(ctx context.Context, sorted *keyrange.Labeller) error {
	return t.reader.each(ctx, t.reader.Snapshot.Manifest.Fragments, func(p piece) error {
		blocks := make([]uint16, p.rows())
		sorted.Label(blocks, t.sortKeys(p), uint64(t.starts[p.fragment]+p.liveBefore), new([]uint64))
		for i, column := range t.columnsOf(p) {
			places := t.tallies[i].placesOf(column)
			t.mu.Lock()
			t.tallies[i].add(p, places, blocks)
			t.mu.Unlock()
		}
		return nil
	})
}
