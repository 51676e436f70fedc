package mapfile

import (
	"context"
	"errors"
	"fmt"
	"math"
	"slices"
	"sort"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
)

// Part is a row map of some consecutive rows of a larger one. Its counts start from zero. All parts of a map have
// the same destinations and block size, and all but the last a whole number of blocks.
type Part struct {
	// Path is a full location.
	Path   string
	Rows   int64
	Totals []uint32
}

// heldOfPart is Options.Held for a part, of which several are open at once.
const heldOfPart = 512 << 10

func (p Part) options() Options {
	return Options{Rows: uint64(p.Rows), Destinations: len(p.Totals), Held: heldOfPart}
}

// read takes a part's open file, and closes it on failure. A blockRows of zero stands for any.
func (p Part) read(ctx context.Context, source store.OpenFile, blockRows int) (*file, error) {
	f, err := readFile(ctx, source, p.options())
	if err != nil {
		return nil, errors.Join(err, source.Close())
	}
	switch {
	case f.Shape.Rows != uint64(p.Rows):
		err = errs.Corrupt("%s has %d rows, expected %d", p.Path, f.Shape.Rows, p.Rows)
	case !slices.Equal(f.Totals, p.Totals):
		err = errs.Corrupt("%s does not give its destinations the rows that were recorded for it", p.Path)
	case blockRows != 0 && f.Shape.BlockRows != blockRows:
		err = errs.Corrupt("%s has %d rows per block, expected %d", p.Path, f.Shape.BlockRows, blockRows)
	default:
		return f, nil
	}
	return nil, errors.Join(err, f.Close())
}

func (p Part) open(ctx context.Context, s store.Store, blockRows int) (*file, error) {
	source, err := OpenFile(ctx, s, p.Path, p.options())
	if err != nil {
		return nil, err
	}
	return p.read(ctx, source, blockRows)
}

// addUp checks that parts make a map, and returns its rows and its totals.
func addUp(parts []Part, destinations, blockRows int) (rows uint64, totals []uint32, err error) {
	totals = make([]uint32, destinations)
	for i, part := range parts {
		switch {
		case len(part.Totals) != destinations:
			return 0, nil, errs.Invalid("%s has %d destinations, expected %d",
				part.Path, len(part.Totals), destinations)
		case part.Rows < 0 || sum(part.Totals) > uint64(part.Rows):
			return 0, nil, errs.Invalid("%s has %d rows, but %d live ones", part.Path, part.Rows, sum(part.Totals))
		case i < len(parts)-1 && part.Rows%int64(blockRows) != 0:
			return 0, nil, errs.Invalid("%s has %d rows, which are no whole blocks of %d",
				part.Path, part.Rows, blockRows)
		}
		for label, count := range part.Totals {
			if count > math.MaxUint32-totals[label] {
				return 0, nil, errs.Invalid("%s: destination %d would have 2^32 rows or more", part.Path, label)
			}
			totals[label] += count
		}
		rows += uint64(part.Rows)
	}
	return rows, totals, nil
}

// add sets dst to the sums of a and b. It may be either.
func add(dst, a, b []uint32) {
	a, b = a[:len(dst)], b[:len(dst)]
	for i := range dst {
		dst[i] = a[i] + b[i]
	}
}

// checkpointParts is the distance between the parts for which the rows before them are kept.
const checkpointParts = 32

// partedMap is the storage of a map that lies in parts.
type partedMap struct {
	store       store.Store
	parts       []Part
	blockRows   int
	firstBlocks []int
	// checkpoints has, by label, the rows before every so many parts.
	checkpoints [][]uint32
}

// OpenParts opens a map that lies in at least one part. It reads the block size from the first, and opens any other
// once a block of it is read. The parts must not change afterwards.
func OpenParts(ctx context.Context, s store.Store, parts []Part) (*Reader, error) {
	if len(parts) == 0 {
		return nil, errs.Invalid("a row map needs at least one part")
	}
	first, err := parts[0].open(ctx, s, 0)
	if err != nil {
		return nil, err
	}
	shape := first.Shape
	rows, totals, err := addUp(parts, shape.Destinations, shape.BlockRows)
	if err != nil {
		return nil, errors.Join(err, first.Close())
	}
	shape.Rows = rows
	if shape.Bytes() > counts.MaxBytes {
		err := errs.Unsupported("%s: the counts of all parts pass the limit of %d bytes", first.Name, counts.MaxBytes)
		return nil, errors.Join(err, first.Close())
	}
	m := newPartedMap(s, parts, shape)
	openParts.adopt(partKey{m, 0}, first, m.rowsBefore(0))
	info := Info{Name: first.Name, Format: first.Format, Shape: shape, Totals: totals}
	if len(parts) > 1 {
		info.Name = fmt.Sprintf("the row map in %d parts from %s on", len(parts), first.Name)
	}
	return newReader(info, m), nil
}

func newPartedMap(s store.Store, parts []Part, shape counts.Shape) *partedMap {
	m := &partedMap{store: s, parts: parts, blockRows: shape.BlockRows}
	before := make([]uint32, shape.Destinations)
	block := 0
	for i, part := range parts {
		if i%checkpointParts == 0 {
			m.checkpoints = append(m.checkpoints, slices.Clone(before))
		}
		m.firstBlocks = append(m.firstBlocks, block)
		add(before, before, part.Totals)
		block += int(part.Rows / int64(shape.BlockRows))
	}
	return m
}

// rowsBefore returns, by label, the rows of the parts before one.
func (m *partedMap) rowsBefore(part int) []uint32 {
	before := slices.Clone(m.checkpoints[part/checkpointParts])
	for _, earlier := range m.parts[part-part%checkpointParts : part] {
		add(before, before, earlier.Totals)
	}
	return before
}

// locate returns the part that holds a block, and its number there. It passes over empty parts.
func (m *partedMap) locate(block int) (part, local int) {
	part = sort.SearchInts(m.firstBlocks, block+1) - 1
	return part, block - m.firstBlocks[part]
}

// within has read fill b from the part that holds a block, and then makes its counts those of the whole map.
func (m *partedMap) within(ctx context.Context, block int, b *Block, read func(f *file, local int) error) error {
	index, local := m.locate(block)
	part, err := openParts.acquire(ctx, partKey{m, index}, func() (*file, []uint32, error) {
		f, err := m.parts[index].open(ctx, m.store, m.blockRows)
		return f, m.rowsBefore(index), err
	})
	if err != nil {
		return err
	}
	defer openParts.release(part)
	if err := read(part.file, local); err != nil {
		return err
	}
	c := &b.counts
	before, through := c.before, c.through
	c.useOwnMemory(len(before))
	add(c.before, before, part.before)
	add(c.through, through, part.before)
	return nil
}

func (m *partedMap) readCounts(ctx context.Context, block int, b *Block) error {
	return m.within(ctx, block, b, func(f *file, local int) error { return f.readCounts(ctx, local, b) })
}

func (m *partedMap) decode(ctx context.Context, block int, b *Block) (runs *lancefile.Runs, err error) {
	err = m.within(ctx, block, b, func(f *file, local int) (err error) {
		runs, err = f.decode(ctx, local, b)
		return err
	})
	return runs, err
}

func (m *partedMap) describe(block int) string {
	part, local := m.locate(block)
	return fmt.Sprintf("%s: block %d", m.parts[part].Path, local)
}

func (m *partedMap) Close() error { return openParts.closeAll(m) }
