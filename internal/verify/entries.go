package verify

import (
	"context"
	"errors"
	"maps"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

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
		if byName[segment.Index] == nil {
			byName[segment.Index] = &entryCheck{checker: c, follower: follower, covered: roaring.New(), field: table.FindField(columns, segment.Entry.Fields[0])}
		}
		e := byName[segment.Index]
		e.segments, e.positions = append(e.segments, segment), append(e.positions, i)
		e.covered.Or(served)
	}
	for i, name := range slices.Sorted(maps.Keys(byName)) {
		c.Progress(int64(i), int64(len(byName)))
		if err := byName[name].run(ctx); errors.Is(err, errs.ErrUnsupported) {
			c.note("the entries of index %q were not read: %v", name, err)
		} else if err := c.report("index", errs.At(err, "index %q", name)); err != nil {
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

	tally *index.Tally
	rule  index.Occurrences
}

func (e *entryCheck) run(ctx context.Context) error {
	for left, first := e.covered.ToArray(), true; len(left) > 0; first = false {
		var fragments []uint32
		for room := e.Memory.For(mem.VerifyTallies).Bytes(); len(left) > 0 && room > 0; left = left[1:] {
			fragments = append(fragments, left[0])
			room -= index.TallyBytes(e.Fragment(left[0]).PhysicalRows, true)
		}
		e.tally = index.NewTally(e.FragmentsIn(roaring.BitmapOf(fragments...)))
		for i := range e.segments {
			if err := e.count(ctx, i, fragments, first); err != nil {
				return err
			}
		}
		if err := e.compareAll(ctx, fragments); err != nil {
			return err
		}
	}
	return nil
}

func (e *entryCheck) count(ctx context.Context, i int, fragments []uint32, first bool) error {
	segment := e.segments[i]
	input, held, err := e.follower.Open(ctx, e.positions[i], fragments)
	if err == nil {
		e.rule, err = index.OccurrencesOf(ctx, input.Segment)
	}
	if err == nil && e.rule != nil && (input.Derived || e.field == nil || e.field.InList) {
		err = errs.Unsupported("how often it must have a row depends on values that are not a column")
	}
	if err != nil {
		return err
	}
	var waiting []uint64
	flush := func() error {
		err := input.Translate(ctx, waiting)
		e.tally.Add(waiting)
		waiting = waiting[:0]
		return err
	}
	rows := map[uint32]uint32{}
	err = index.Scan(ctx, input.Segment, func(addresses []uint64) error {
		if first {
			e.Entries += int64(len(addresses))
		}
		for i := 0; !segment.HoldsRowIDs && first && i < len(addresses); i++ {
			id, offset := sweep.Split(addresses[i])
			if offset >= rows[id] {
				if rows[id] = e.rowsKnown(input.Segment, held, id); offset >= rows[id] {
					return errs.Corrupt("segment %s has the address %d:%d, which is neither a row nor known to be dead", segment.UUID, id, offset)
				}
			}
		}
		if waiting = append(waiting, addresses...); len(waiting) >= e.follower.Batch() {
			return flush()
		}
		return nil
	})
	if err != nil {
		return err
	}
	return flush()
}

// rowsKnown returns how many rows of a fragment a segment may name. A vector search
// masks those of a fragment that is gone only while the segment's bitmap names it.
func (e *entryCheck) rowsKnown(files *index.Segment, held *roaring.Bitmap, id uint32) uint32 {
	if rows := files.Rows(id); rows > 0 || uint64(id) >= e.NextFragmentID() || files.Type.MasksByCoverage && !held.Contains(id) {
		return rows
	}
	return math.MaxUint32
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
