package verify

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

// checkEntries reads every segment's files. The segments of an index count together,
// since under a tagged history they may share a fragment.
func (c *checker) checkEntries(ctx context.Context) error {
	indexes, err := c.Indexes(ctx)
	if err != nil {
		return err
	}
	columns, err := c.Columns()
	if err != nil {
		return err
	}
	r := c.Resources
	r.Memory = r.Memory.For(mem.VerifyTranslation)
	follower, err := reindex.Follow(ctx, c.Snapshot, r)
	if err != nil {
		return err
	}
	defer follower.Close()
	byName := map[string]*entryCheck{}
	for i, served := range indexes.Coverage.Derive() {
		segment := indexes.Segments[i]
		if served == nil || served.IsEmpty() || len(segment.Entry.Fields) == 0 {
			continue
		}
		e := byName[segment.Index]
		if e == nil {
			field := table.FindField(columns, segment.Entry.Fields[0])
			e = &entryCheck{
				checker: c, follower: follower, field: field, covered: roaring.New(), unmasked: roaring.New(),
				translates: indexes.Coverage.Translates,
			}
			byName[segment.Index] = e
		}
		e.segments = append(e.segments, segment)
		e.positions = append(e.positions, i)
		e.covered.Or(served)
	}
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		c.Progress(int64(i), int64(len(byName)))
		err := byName[name].run(ctx)
		if errors.Is(err, errs.ErrUnsupported) {
			c.note("the entries of index %q were not read: %v", name, err)
			continue
		}
		if err := c.report("index", errs.At(err, "index %q", name)); err != nil {
			return err
		}
	}
	return nil
}

// entryCheck counts how often each covered row is in one index, for as many
// fragments at a time as memory allows.
type entryCheck struct {
	*checker
	follower  *reindex.Follower
	segments  []table.Segment
	positions []int
	covered   *roaring.Bitmap
	field     *table.FieldColumn
	// unmasked has the fragments that are gone, and that a segment has entries of without naming them.
	unmasked *roaring.Bitmap
	// translates is [coverage.Table.Translates] of the version.
	translates func(stored *roaring.Bitmap) bool

	tally *index.Tally
	rule  index.Occurrences
}

func (e *entryCheck) run(ctx context.Context) error {
	for pass, fragments := range e.passes() {
		e.tally = index.NewTally(e.FragmentsIn(roaring.BitmapOf(fragments...)))
		for i := range e.segments {
			if err := e.count(ctx, i, fragments, pass == 0); err != nil {
				return err
			}
		}
		if err := e.compareAll(ctx, fragments); err != nil {
			return err
		}
	}
	// Stock Lance leaves this by itself, when a fragment goes that was updated in place. No row is missing.
	if !e.unmasked.IsEmpty() {
		e.note("index %q has entries of fragments %s, which are gone, so its top-k searches can come back short on "+
			"Lance 13 and 14; remap indexes drops them", e.segments[0].Index, coverage.FormatIDs(e.unmasked.ToArray()))
	}
	return nil
}

// passes groups the covered fragments by how many can be counted at once. Each has at least one.
func (e *entryCheck) passes() [][]uint32 {
	var passes [][]uint32
	var room int64
	for id := range roaring.Values(e.covered) {
		if room <= 0 {
			passes = append(passes, nil)
			room = e.Memory.For(mem.VerifyTallies).Bytes()
		}
		last := len(passes) - 1
		passes[last] = append(passes[last], id)
		room -= index.TallyBytes(e.Fragment(id).PhysicalRows, true)
	}
	return passes
}

// count adds the entries of a segment to the tally. The first pass also checks that each of them is a row.
func (e *entryCheck) count(ctx context.Context, i int, fragments []uint32, firstPass bool) error {
	segment := e.segments[i]
	input, held, err := e.follower.Open(ctx, e.positions[i], fragments)
	if err != nil {
		return err
	}
	e.rule, err = index.OccurrencesOf(ctx, input.Segment)
	if err != nil {
		return err
	}
	if e.rule != nil && (input.Derived || e.field == nil || e.field.InList) {
		return errs.Unsupported("how often it must have a row depends on values that are not a column")
	}
	var waiting []uint64
	flush := func() error {
		if err := input.Translate(ctx, waiting); err != nil {
			return err
		}
		e.tally.Add(waiting)
		waiting = waiting[:0]
		return nil
	}
	checkRows := e.rowCheck(segment, input.Segment, held)
	err = index.Scan(ctx, input.Segment, func(addresses []uint64) error {
		if firstPass {
			e.Entries += int64(len(addresses))
			if err := checkRows(addresses); err != nil {
				return err
			}
		}
		waiting = append(waiting, addresses...)
		if len(waiting) < e.follower.Batch() {
			return nil
		}
		return flush()
	})
	if err != nil {
		return err
	}
	return flush()
}

// rowCheck returns a function that refuses stored addresses which no row ever had, and fills in unmasked.
func (e *entryCheck) rowCheck(segment table.Segment, files *index.Segment, held *roaring.Bitmap) func([]uint64) error {
	if segment.HoldsRowIDs {
		return func([]uint64) error { return nil }
	}
	isGone := func(id uint32) bool { return e.Fragment(id) == nil }
	if e.translates(segment.Stored) {
		// Readers drop its entries of the history's sources, whose rows are known.
		isGone = func(id uint32) bool { return files.Rows(id) == 0 }
	}
	rows := map[uint32]uint32{}
	return func(addresses []uint64) error {
		for _, address := range addresses {
			id, offset := sweep.Split(address)
			if offset < rows[id] {
				continue
			}
			rows[id] = e.rowsKnown(files, id)
			if offset >= rows[id] {
				return errs.Corrupt("segment %s has the address %d:%d, which is neither a row nor known to be dead",
					segment.UUID, id, offset)
			}
			if files.Type.MasksByCoverage && isGone(id) && !held.Contains(id) {
				e.unmasked.Add(id)
			}
		}
		return nil
	}
}

// rowsKnown returns how many rows of a fragment a segment may name.
func (e *entryCheck) rowsKnown(files *index.Segment, id uint32) uint32 {
	if rows := files.Rows(id); rows > 0 {
		return rows
	}
	if uint64(id) >= e.NextFragmentID() {
		return 0 // the fragment never existed
	}
	return math.MaxUint32 // it is gone, and nothing tells what it had
}

func (e *entryCheck) compareAll(ctx context.Context, ids []uint32) error {
	fragments := make([]*pb.DataFragment, len(ids))
	for i, id := range ids {
		fragments[i] = e.Fragment(id)
	}
	var field *table.FieldColumn
	if e.rule != nil {
		field = e.field
	}
	return e.ScanFragments(ctx, e.Memory, fragments, field, true).Each(ctx, 1, func(_, i int, scan table.Scan) error {
		return e.compare(ctx, fragments[i], scan)
	})
}

func (e *entryCheck) compare(ctx context.Context, fragment *pb.DataFragment, scan table.Scan) error {
	if e.rule == nil {
		return e.tally.CheckOnce(uint32(fragment.Id), scan.Deleted)
	}
	column := func(visit func(*array.Array) error) error { return scan.EachValues(ctx, e.field, visit) }
	return e.tally.Check(uint32(fragment.Id), scan.Deleted, e.rule, column)
}
