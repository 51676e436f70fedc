package table

import (
	"context"
	"math"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/parallel"
)

// A compaction's rows are compared in spots of neighbouring rows, since a few cost no more to read than one.
// There is a spot at both ends of each old and each new fragment, which shows fragments in another order,
// and some spread over each new one.
const (
	spotsPerDestination = 32
	mostSpotRows        = 64
	spotBytes           = 128 << 10
)

// checkOrder refuses a rewrite whose new fragments do not have the live rows of the old ones in order.
func (c *compaction) checkOrder(ctx context.Context) error {
	if len(c.destinations) == 0 {
		return nil
	}
	if c.next.StableRowIDs() {
		if err := c.compareRowIDs(ctx); err != nil {
			return err
		}
	}
	all, err := c.next.Columns()
	if err != nil {
		return err
	}
	columns, unreadable := ComparableColumns(all, slices.Concat(c.old, c.destinations))
	switch {
	case len(columns) > 0 && c.next.StableRowIDs():
		return c.compareSample(ctx, columns)
	case len(columns) > 0:
		if err := c.compareSample(ctx, columns); err != nil {
			return err
		}
		return c.compareEveryRow(ctx, columns)
	case c.next.StableRowIDs():
		return nil
	case len(unreadable) > 0:
		return errs.Unsupported("the order of that rewrite's rows cannot be checked: %s", unreadable[0])
	}
	return errs.Unsupported("the order of that rewrite's rows cannot be checked: no column can be compared")
}

// ComparableColumns returns those that a rewrite leaves alike in all the fragments, and why any cannot be read.
func ComparableColumns(all []*array.Type, fragments []*pb.DataFragment) (columns []*array.Type, unreadable []string) {
	for _, column := range all {
		if err := checkAllReadable(fragments, column); err != nil {
			unreadable = append(unreadable, err.Error())
			continue
		}
		// An engine may store the same JSON in other bytes.
		if !hasLogicalType(column, "json") && !mayLoseNullStructs(column, fragments) {
			columns = append(columns, column)
		}
	}
	return columns, slices.Compact(unreadable)
}

func hasLogicalType(column *array.Type, logicalType string) bool {
	isOfType := func(field *pb.Field) bool { return field.LogicalType == logicalType }
	return slices.ContainsFunc(array.Fields(column), isOfType)
}

// mayLoseNullStructs is about the nulls of fragments without data. Format 2.0 turns a null struct into one of nulls.
func mayLoseNullStructs(column *array.Type, fragments []*pb.DataFragment) bool {
	lacksData := func(f *pb.DataFragment) bool { return f.PhysicalRows > 0 && !HasData(f, column) }
	if !hasLogicalType(column, "struct") || !slices.ContainsFunc(fragments, lacksData) {
		return false
	}
	for _, fragment := range fragments {
		for _, file := range fragment.Files {
			version, err := lancefile.VersionOf(file.FileMajorVersion, file.FileMinorVersion)
			if err != nil || !version.HasNullStructs() {
				return true
			}
		}
	}
	return false
}

func checkAllReadable(fragments []*pb.DataFragment, column *array.Type) error {
	for _, fragment := range fragments {
		if err := CheckReadable(fragment, column); err != nil {
			return err
		}
	}
	return nil
}

func notInOrder(old *pb.DataFragment, oldRow uint32, moved *pb.DataFragment, movedRow uint32, what string) error {
	return errs.Unsupported("that rewrite did not keep the rows in order, as a compaction does: "+
		"row %d of fragment %d and row %d of fragment %d have different %s", oldRow, old.Id, movedRow, moved.Id, what)
}

// compareRowIDs checks every row.
func (c *compaction) compareRowIDs(ctx context.Context) error {
	var moved rowids.Cursor
	var row, rows uint32
	destination := -1
	for i, source := range c.sources {
		ids, err := c.next.RowIDs(ctx, c.old[i])
		if err != nil {
			return errs.At(err, "fragment %d, as that rewrite lists it", source.ID)
		}
		deleted := source.Deleted.Iterator()
		for offset, id := range ids.All() {
			if deleted.HasNext() && deleted.PeekNext() == offset {
				deleted.Next()
				continue
			}
			for row == rows {
				destination++
				next, err := c.next.RowIDs(ctx, c.destinations[destination])
				if err != nil {
					return err
				}
				moved = next.Cursor()
				row = 0
				rows = uint32(c.destinations[destination].PhysicalRows)
			}
			if moved.Next() != id {
				return notInOrder(c.old[i], offset, c.destinations[destination], row, "row ids")
			}
			row++
		}
	}
	return nil
}

// sampledRows is one side of a comparison.
type sampledRows struct {
	fragments []*pb.DataFragment
	// starts has the number of live rows before each fragment, and then of all.
	starts []uint64
	// offsetOf finds a fragment's live row.
	offsetOf func(fragment int, live uint32) uint32
}

func (c *compaction) sides() (old, moved sampledRows) {
	old = sampledRows{fragments: c.old, starts: []uint64{0}}
	for i, source := range c.sources {
		old.starts = append(old.starts, old.starts[i]+uint64(source.LiveRows()))
	}
	old.offsetOf = func(fragment int, live uint32) uint32 {
		source := c.sources[fragment]
		// At most all deleted rows lie before it.
		return live + uint32(sort.Search(int(source.Deleted.GetCardinality()), func(skipped int) bool {
			return source.Deleted.Rank(live+uint32(skipped)) <= uint64(skipped)
		}))
	}
	moved = sampledRows{fragments: c.destinations, starts: []uint64{0}}
	for i, destination := range c.destinations {
		moved.starts = append(moved.starts, moved.starts[i]+destination.PhysicalRows)
	}
	moved.offsetOf = func(_ int, live uint32) uint32 { return live }
	return old, moved
}

func (s sampledRows) locate(position uint64) (*pb.DataFragment, uint32) {
	after, _ := slices.BinarySearch(s.starts, position+1)
	return s.fragments[after-1], s.offsetOf(after-1, uint32(position-s.starts[after-1]))
}

func (c *compaction) compareSample(ctx context.Context, columns []*array.Type) error {
	spotRows, err := c.spotRows(ctx, columns)
	if err != nil {
		return err
	}
	old, moved := c.sides()
	positions := samplePositions(old.starts, moved.starts, spotRows)
	want, err := old.hashes(ctx, c.next, columns, positions, spotRows)
	if err != nil {
		return err
	}
	got, err := moved.hashes(ctx, c.next, columns, positions, spotRows)
	if err != nil {
		return err
	}
	for i, position := range positions {
		if got[i] != want[i] {
			source, sourceRow := old.locate(position)
			destination, destinationRow := moved.locate(position)
			return notInOrder(source, sourceRow, destination, destinationRow, "values")
		}
	}
	return nil
}

// spotRows is fewer for large rows.
func (c *compaction) spotRows(ctx context.Context, columns []*array.Type) (uint64, error) {
	first := c.destinations[0]
	reader, err := c.next.OpenFragment(ctx, first, columns...)
	if err != nil {
		return 0, err
	}
	defer reader.Close()
	return uint64(min(max(spotBytes/max(reader.storedBytes(1), 1), 1), mostSpotRows)), nil
}

// samplePositions returns numbers of live rows, in rising order.
func samplePositions(oldStarts, movedStarts []uint64, spotRows uint64) (positions []uint64) {
	rows := movedStarts[len(movedStarts)-1]
	add := func(from, to uint64) {
		for position := from; position < min(to, rows); position++ {
			positions = append(positions, position)
		}
	}
	for _, start := range slices.Concat(oldStarts, movedStarts) {
		add(start-min(start, spotRows), start+spotRows)
	}
	for i, start := range movedStarts[:len(movedStarts)-1] {
		// A hash picks the place within each step, so that no period in the rows can hide from the sample.
		step := (movedStarts[i+1]-start)/spotsPerDestination + 1
		for from := start; from < movedStarts[i+1]; from += step {
			at := from + array.HashAt(from, 1)%(step-min(step-1, spotRows-1))
			add(at, at+spotRows)
		}
	}
	slices.Sort(positions)
	return slices.Compact(positions)
}

// hashes returns one for the row at each position.
func (s sampledRows) hashes(
	ctx context.Context, snapshot *Snapshot, columns []*array.Type, positions []uint64, spotRows uint64,
) ([]uint64, error) {
	hashes := make([]uint64, len(positions))
	err := parallel.Do(ctx, max(snapshot.SideBySide(), 2), len(s.fragments), func(_, i int) error {
		from, _ := slices.BinarySearch(positions, s.starts[i])
		to, _ := slices.BinarySearch(positions, s.starts[i+1])
		if from == to {
			return nil
		}
		offsets := make([]uint32, to-from)
		for k, position := range positions[from:to] {
			offsets[k] = s.offsetOf(i, uint32(position-s.starts[i]))
		}
		reader, err := snapshot.OpenFragment(ctx, s.fragments[i], columns...)
		if err != nil {
			return err
		}
		defer reader.Close()
		return reader.hashRows(ctx, hashes[from:to], offsets, 2*spotRows)
	})
	return hashes, err
}

// hashRows takes rising offsets, and reads those together that lie within some rows.
func (r *FragmentReader) hashRows(ctx context.Context, hashes []uint64, offsets []uint32, together uint64) error {
	var values []uint64
	for c, source := range r.Sources {
		rows := array.New(r.columns[c])
		for from := 0; from < len(offsets); {
			first := offsets[from]
			to, _ := slices.BinarySearch(offsets, uint32(min(uint64(first)+together, math.MaxUint32)))
			if err := source.Read(ctx, rows.Reset(), int64(first), int(offsets[to-1]-first)+1); err != nil {
				return err
			}
			values = rows.Hashes(values)
			for ; from < to; from++ {
				hashes[from] = array.HashAt(values[offsets[from]-first], hashes[from])
			}
		}
	}
	return nil
}
