package recluster

import (
	"context"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
)

// Request is a spec and what planning it needs besides.
type Request struct {
	Spec
	// InsteadOfSort is as in [pick.Options].
	InsteadOfSort bool
	// Destinations is the highest of the user's labels plus one.
	Destinations int
	// TaskBytes is about the most that one task should read.
	TaskBytes int64
	// BTreeRanges is as in [reindex.Split].
	BTreeRanges bool
	Memory      mem.Budget
	// Threads read keys, and will run the tasks. They are all cores if 0.
	Threads int
	// BlockRows is for tests, whose tables are too small to have several blocks of the usual size.
	BlockRows int
	// Unextended names the indexes that keep the coverage that they have.
	Unextended []string
	// SegmentCost is as in [reindex.Choices].
	SegmentCost int64
	// Piece has the groups of a job that Maintains, whose Fragments are their sources.
	Piece pick.Piece
	// Sets, unless nil, has all fragments of a compaction: those of a set in their order, and apart from others.
	Sets [][]uint32
	// Centroids, unless nil, remembers a digest of those of each segment, by its uuid.
	Centroids map[string]uint64
	Warn      func(string)
}

// planner gathers statistics, lets the picker choose, and checks that the job can do what it chose.
type planner struct {
	Request
	*table.Snapshot
	plan    *Plan
	indexes *table.Indexes
	keys    []*table.FieldColumn
	// storedCurve is nil unless the spec has a CurveFile.
	storedCurve *keyrange.Curve
	// inSchema has the ids of the fields that have not been dropped.
	inSchema map[int32]bool
	// sortedOrder is the plan's Order if the job sorts, and else what it would be.
	sortedOrder string
	// byCentroids takes the place of sortedOrder for each fragment that the index of the spec covers.
	byCentroids map[uint32]string
	// centroidsOf has, for the same fragments, the digest of the centroids alone.
	centroidsOf map[uint32]uint64
	// gaps are those in the selected fragments that the job can close.
	gaps []reindex.Gap
	// unmerged are the indexes whose segments keep rows apart.
	unmerged []reindex.Segmented
	// selected are the fragments that may move, in the order of their rows.
	selected []uint32
	counts   map[uint32]table.RowCount
	bases    map[uint32]*Base
}

// NewPlan writes nothing. A plan without groups means that there is nothing to do, and its explanation says why.
func NewPlan(ctx context.Context, s *table.Snapshot, r Request) (*Plan, error) {
	p := &planner{Request: r, Snapshot: s}
	p.plan = &Plan{
		Plan: engine.NewPlan(KindName, s.NewJobID(), s.Version()),
		Spec: r.Spec, Groups: []Group{}, Indexes: []reindex.Effect{},
	}
	fragments, err := p.gather(ctx)
	if err != nil {
		return nil, err
	}
	choice, err := p.choose(ctx, fragments)
	if err != nil {
		return nil, err
	}
	p.plan.Explanation = append(choice.Explanation, p.explainMissing()...)
	if len(choice.Groups) == 0 {
		p.warnOfSegments()
		return p.plan, nil
	}

	for _, group := range choice.Groups {
		if err := p.addGroup(ctx, group); err != nil {
			return nil, err
		}
	}
	if err := p.planLineage(ctx); err != nil {
		return nil, err
	}
	p.warnOfForeignBases()
	p.warnOfJoins()
	if err := p.planIndexes(ctx); err != nil {
		return nil, err
	}
	p.warnOfSegments()
	p.plan.listTasks(p.spillsLineage(s))
	return p.plan, nil
}

func (p *planner) choose(ctx context.Context, fragments []pick.Fragment) (pick.Choice, error) {
	options := p.PickOptions(p.Snapshot)
	if p.Maintains {
		return pick.Given(fragments, p.Piece, options)
	}
	if p.Sets != nil {
		fragments = pick.InSets(fragments, p.Sets)
		options.InOrder = true
	}
	options.KeysKnown = p.needsKeys(fragments)
	if err := p.allowForStock(ctx, fragments, options); err != nil {
		return pick.Choice{}, err
	}
	if options.KeysKnown {
		if err := p.readKeys(ctx, fragments, options); err != nil {
			return pick.Choice{}, err
		}
	}
	return pick.Choose(fragments, options)
}

// PickOptions returns what the picker needs to know of a request.
func (r Request) PickOptions(s *table.Snapshot) pick.Options {
	options := pick.Options{
		Goal:          r.goal(),
		Sort:          r.Sort,
		Named:         len(r.Fragments) > 0,
		TargetRows:    r.TargetRows,
		TargetBytes:   r.TargetBytes,
		StockRows:     stockRows(s),
		Destinations:  r.Destinations,
		InsteadOfSort: r.InsteadOfSort,
	}
	if r.SoftBytes {
		options.StockBytes = stockBytes(s, r.TargetBytes)
	}
	return options
}

// explainMissing accounts for the fragments that were asked for, and that the table no longer has.
func (p *planner) explainMissing() pick.Explanation {
	gone := roaring.AndNot(roaring.BitmapOf(p.Fragments...), p.Live)
	if gone.IsEmpty() {
		return nil
	}
	return pick.Explanation{pick.Gone(gone.ToArray())}
}

// addGroup refuses sources whose columns cannot all be moved.
func (p *planner) addGroup(ctx context.Context, chosen pick.Group) error {
	columns, err := columnsOf(p.Snapshot, chosen.Sources)
	if err != nil {
		return err
	}
	if err := p.accountFor(ctx, chosen.Sources, columns); err != nil {
		return err
	}
	if err := p.checkBlobsCanMove(chosen.Sources, columns); err != nil {
		return err
	}
	division := pick.Divide(chosen, p.goal(), pick.Limits{
		Sort:               p.Sort,
		TaskBytes:          p.TaskBytes,
		Memory:             p.Memory,
		Counts:             p.Memory.For(mem.MapCounts),
		BlockRows:          p.BlockRows,
		OpenDestinations:   int64(max(store.OpenFileLimit()-otherFiles-2*filesPerLane, 1)),
		NarrowDictionaries: lancefile.NarrowDictionaries(columns),
	})
	p.plan.Groups = append(p.plan.Groups, Group{
		Sources:         chosen.Sources,
		Rows:            chosen.Rows,
		LiveRows:        chosen.LiveRows,
		Bytes:           chosen.Bytes,
		Destinations:    chosen.Destinations,
		DestinationRows: chosen.DestinationRows,
		Buckets:         division.Buckets,
		OwnOrder:        p.ownOrder(chosen.Sources[0]),
		MapParts:        division.MapParts,
		BlockRows:       p.BlockRows,
		Scatters:        division.Scatters,
		PerTask:         division.PerTask,
		Base:            p.baseOf(p.Fragment(chosen.Sources[0])),
	})
	return nil
}

// planIndexes refuses now what the commit would refuse after all the work.
func (p *planner) planIndexes(ctx context.Context) error {
	choices, err := p.chooseBuilds(ctx)
	if err != nil {
		return err
	}
	r, err := p.plan.sketch(ctx, p.Snapshot, choices)
	if err != nil {
		return err
	}
	split := reindex.Split{TaskBytes: p.TaskBytes, BTreeRanges: p.BTreeRanges}
	p.plan.Split = split
	p.plan.Indexes, err = r.PlanEffects(ctx, p.Snapshot, p.Withdraw, split)
	return err
}

// sketch returns the rewrite as far as it is known before any row has moved: with destinations of equal size.
func (p *Plan) sketch(ctx context.Context, read *table.Snapshot, choices reindex.Choices) (*rewrite.Rewrite, error) {
	extension, err := reindex.NewExtension(ctx, read, choices)
	if err != nil {
		return nil, err
	}
	r := &rewrite.Rewrite{Read: read, Defer: p.Spec.Defer, Choices: choices, Extension: extension}
	for _, g := range p.Groups {
		sources, err := read.RowCounts(ctx, g.Sources)
		if err != nil {
			return nil, err
		}
		destination := &pb.DataFragment{PhysicalRows: uint64(min(g.rowsPerDestination(), math.MaxUint32))}
		destinations := slices.Repeat([]*pb.DataFragment{destination}, g.Destinations)
		r.Moves = append(r.Moves, &rewrite.Move{Sources: sources, Destinations: destinations})
	}
	return r, nil
}

// rowsPerDestination rounds up, and is at least 1.
func (g Group) rowsPerDestination() int64 { return max(g.LiveRows-1, 0)/int64(g.Destinations) + 1 }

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
	if err != nil {
		return nil, err
	}
	for _, record := range records {
		gone.AndNot(roaring.BitmapOf(table.IDs(record.Sources)...))
	}
	if !gone.IsEmpty() {
		return nil, errs.Invalid("%s has no fragment %d", s, gone.Minimum())
	}
	return slices.DeleteFunc(slices.Clone(asked), func(id uint32) bool { return !s.Live.Contains(id) }), nil
}
