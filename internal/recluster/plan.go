package recluster

import (
	"cmp"
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/rowmap"
)

// Request is a spec and what planning it needs besides.
type Request struct {
	Spec
	// Destinations is the highest of the user's labels plus one.
	Destinations int
	// TaskBytes is about the most that one task should read.
	TaskBytes int64
	// BTreeRanges is as in [reindex.Split].
	BTreeRanges bool
	Memory      mem.Budget
	// BlockRows is for tests, whose tables are too small to have several blocks of the usual size.
	BlockRows int
	Warn      func(string)
}

type planner struct {
	Request
	*table.Snapshot
	plan    *Plan
	indexes *table.Indexes
	keys    []*table.FieldColumn
	sources map[uint32]rowmap.Source
	sizes   map[uint32]sourceSize
	bases   map[uint32]*Base
}

// NewPlan writes nothing. A plan without groups means that there is nothing to do.
func NewPlan(ctx context.Context, s *table.Snapshot, r Request) (*Plan, error) {
	p := &planner{Request: r, Snapshot: s, sources: map[uint32]rowmap.Source{}, plan: &Plan{
		Plan: engine.NewPlan(KindName, s.NewJobID(), s.Version()), Spec: r.Spec, Groups: []Group{}, Indexes: []reindex.Effect{},
	}}
	var ids []uint32
	var sources []rowmap.Source
	err := parallel.All(ctx,
		func() (err error) { p.keys, err = findKeys(s, r.By); return err },
		func() (err error) { p.indexes, err = s.Indexes(ctx); return err },
		func() (err error) { p.bases, err = writableBases(ctx, s); return err },
		func() (err error) {
			if ids, err = Selection(ctx, s, r.Fragments); err == nil {
				sources, err = s.Sources(ctx, ids)
			}
			return err
		},
	)
	if err != nil {
		return nil, err
	}
	order := []any{r.Curve, r.ByIndex, r.Labels, r.TargetRows}
	for _, key := range p.keys {
		order = append(order, key.Field.Field.Id)
	}
	p.plan.Order = digest(order)
	for _, source := range sources {
		p.sources[source.ID] = source
	}
	if err := p.measureAll(ctx, ids); err != nil {
		return nil, err
	}
	if r.ByIndex != "" {
		if ids, err = p.coveredByIndex(ctx, ids); err != nil {
			return nil, err
		}
	}
	if r.Labels != "" && !slices.ContainsFunc(ids, func(id uint32) bool { return clusterOf(s.Fragment(id), p.plan.Order, nil) == "" }) {
		return p.plan, nil
	}
	groups, err := p.groups(ctx, ids)
	if err != nil {
		return nil, err
	}
	for _, group := range groups {
		for _, ids := range p.splitByBase(group) {
			if err := p.addGroup(ctx, p.worthMoving(ids)); err != nil {
				return nil, err
			}
		}
	}
	if len(p.plan.Groups) == 0 {
		return p.plan, nil
	}
	p.warnOfForeignBases()
	if err := p.planLineage(ctx); err != nil {
		return nil, err
	}
	if err := p.planIndexes(ctx); err != nil {
		return nil, err
	}
	p.plan.listTasks()
	return p.plan, nil
}

// planIndexes refuses now what the commit would refuse after all the work.
func (p *planner) planIndexes(ctx context.Context) (err error) {
	r := &rewrite.Rewrite{Read: p.Snapshot, Defer: p.Defer}
	for _, g := range p.plan.Groups {
		move := &rewrite.Move{Destinations: slices.Repeat([]*pb.DataFragment{{PhysicalRows: 1}}, g.Destinations)}
		for _, id := range g.Sources {
			move.Sources = append(move.Sources, table.RowCountsOf([]rowmap.Source{p.sources[id]})...)
		}
		r.Moves = append(r.Moves, move)
	}
	split := reindex.Split{TaskBytes: p.TaskBytes, BTreeRanges: p.BTreeRanges}
	p.plan.Indexes, err = r.PlanEffects(ctx, p.Snapshot, p.Withdraw, split)
	return err
}

// groups keeps pinned rows apart from later ones, as it does indexed rows from others,
// since an index that is being built on the pinned version has only those.
func (p *planner) groups(ctx context.Context, ids []uint32) ([][]uint32, error) {
	pinned, err := pin.Descendants(ctx, p.Snapshot)
	future := p.indexes.Coverage
	future.Segments = slices.Clone(future.Segments)
	for i, fragments := range pinned {
		name := fmt.Sprint(pin.KeyPrefix, i)
		future.Segments = append(future.Segments, coverage.Segment{UUID: name, Index: name, Stored: roaring.And(fragments, p.Live)})
	}
	return future.Groups(ids), err
}

// Selection returns the fragments that were asked for, or all. It is empty if all
// that were asked for have been moved by remap already.
func Selection(ctx context.Context, s *table.Snapshot, asked []uint32) ([]uint32, error) {
	if asked == nil {
		return table.FragmentIDs(s.Manifest.Fragments), nil
	}
	gone := roaring.AndNot(roaring.BitmapOf(asked...), s.Live)
	if gone.IsEmpty() {
		return asked, nil
	}
	records, _, err := s.OwnRecords(ctx)
	for _, record := range records {
		gone.AndNot(roaring.BitmapOf(table.IDs(record.Sources)...))
	}
	if err == nil && !gone.IsEmpty() {
		err = errs.Invalid("%s has no fragment %d", s, gone.Minimum())
	}
	return slices.DeleteFunc(slices.Clone(asked), func(id uint32) bool { return !s.Live.Contains(id) }), err
}

func (p *planner) coveredByIndex(ctx context.Context, ids []uint32) ([]uint32, error) {
	covered, found := roaring.New(), false
	for i, served := range p.indexes.Coverage.Derive() {
		segment := p.indexes.Segments[i]
		if segment.Index != p.ByIndex || served == nil {
			continue
		}
		if found = true; !index.TypeOf(segment.Entry).Partitioned {
			return nil, errs.Invalid("index %q is a %s, which has no partitions; cluster by its column with --by", p.ByIndex, segment.Type)
		}
		if covered.Or(served); !served.IsEmpty() {
			files, err := p.OpenSegment(ctx, segment.Entry, nil)
			if err == nil {
				err = index.Check(ctx, files)
			}
			if err != nil {
				return nil, errs.At(err, "index %q", p.ByIndex)
			}
		}
	}
	if !found {
		return nil, errs.Invalid("%s has no index %q", p.Snapshot, p.ByIndex)
	}
	if left := roaring.AndNot(roaring.BitmapOf(ids...), covered); !left.IsEmpty() {
		p.Warn(fmt.Sprintf("fragments %s stay as they are, because index %q does not cover them", coverage.FormatIDs(left.ToArray()), p.ByIndex))
	}
	return slices.DeleteFunc(slices.Clone(ids), func(id uint32) bool { return !covered.Contains(id) }), nil
}

// worthMoving returns the fragments of a group that the job would change.
func (p *planner) worthMoving(ids []uint32) []uint32 {
	if !p.isCompaction() {
		first := clusterOf(p.Fragment(ids[0]), p.plan.Order, p.keys)
		if p.Labels == "" && first != "" && !slices.ContainsFunc(ids, func(id uint32) bool { return clusterOf(p.Fragment(id), p.plan.Order, p.keys) != first }) {
			return nil
		}
		return ids
	}
	ids = slices.DeleteFunc(ids, func(id uint32) bool { return p.isWhole(id) && p.isFull(id) })
	if len(ids) == 1 && p.isWhole(ids[0]) {
		return nil
	}
	return ids
}

func (p *planner) addGroup(ctx context.Context, ids []uint32) error {
	if len(ids) == 0 {
		return nil
	}
	columns, err := columnsOf(p.Snapshot, ids)
	if err != nil {
		return err
	}
	if err := p.accountFor(ctx, ids, columns); err != nil {
		return err
	}
	g := Group{Sources: ids, BlockRows: p.BlockRows, Base: p.baseOf(p.Fragment(ids[0]))}
	for _, id := range ids {
		s := p.sources[id]
		g.Rows += int64(s.Rows)
		g.LiveRows += int64(s.LiveRows())
		g.Bytes += p.sizes[id].bytes
	}
	destinations := cmp.Or(int64(p.Destinations), p.destinationsFor(ids))
	const advice = "raise --target-rows, or take fewer --fragments at a time"
	if destinations > counts.MaxDestinations {
		return errs.Unsupported("%d rows would need %d destinations, above the limit of %d for one move; %s",
			g.LiveRows, destinations, counts.MaxDestinations, advice)
	}
	g.Destinations = int(destinations)
	shape := counts.Shape{Destinations: g.Destinations, BlockRows: counts.DefaultBlockRows, Rows: uint64(g.Rows)}
	if shape.Bytes() > counts.MaxBytes {
		return errs.Unsupported("%d rows over %d destinations would need %d bytes of counts, "+
			"above the limit of %d for one move; %s", g.Rows, destinations, shape.Bytes(), int64(counts.MaxBytes), advice)
	}
	p.divide(&g, columns)
	p.plan.Groups = append(p.plan.Groups, g)
	return nil
}
