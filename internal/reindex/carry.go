// Package reindex takes index segments across moves of rows.
//
// [PlanCarry] chooses what happens to each segment, and refuses what would cost an index coverage. [Commit] is the
// one path from there to reserved fragment ids, new segments and a commit. A kind of job that has no other work
// stores a [Plan], and supplies only a [Change].
package reindex

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/parallel"
)

// CarryRequest asks for the index files that hold old addresses to be rewritten.
type CarryRequest struct {
	// Head is the version whose segments are looked at.
	Head *table.Snapshot
	// Moves are yet to be committed. With any, only the segments that they touch are
	// carried, and those must be. With none, all are that can be.
	Moves []table.Record
	// Read is the version whose rows they take. It is nil if there are none.
	Read *table.Snapshot
	// Fragments are the destinations of the moves, without the empty ones.
	Fragments []*pb.DataFragment
	// Deferred leaves all index files as they are, for readers to translate.
	Deferred bool
	// Proposal is what the moves do to the coverage of the segments that keep their files.
	Proposal coverage.Proposal
	// Takeover, unless nil, limits the carry to making room for a new segment.
	Takeover *Takeover
	// Withdraw names the indexes that may lose coverage.
	Withdraw []string
	Choices  Choices
	// Extension, unless nil, has segments for the sources that an index does not cover.
	Extension *Extension
}

// Takeover has the segments of one index give up the fragments that a new segment covers.
type Takeover struct {
	// Index is empty if the new segment covers nothing.
	Index     string
	Fragments *roaring.Bitmap
	// Replaces says that the new segment has another definition, so that the others give up everything.
	Replaces bool
}

// Carry is what will happen to each segment. One that it does not list stays as it is.
type Carry struct {
	CarryRequest
	// Tasks each write one new segment in place of some old ones.
	Tasks []*SegmentTask
	// Superseded segments are removed, and nothing is written for them.
	Superseded []table.Segment
	// Withdrawn segments give up the fragments that they would need new files for.
	Withdrawn []Withdrawal
	// Kept says, by index, why its segments go on depending on the history.
	Kept map[string]string
	// Adopted, unless nil, writes the segment of a takeover. Its inputs are not in the table, and follow other records.
	Adopted *Carry

	// chosen has the choices that were not settled in the request.
	chosen map[string]Choice
	// listed has the table's versions, once they have been needed.
	listed []uint64
	// losses are those of coverage, whether Withdraw allows them or not.
	losses []txn.Loss
	// withoutDeadEntries has the uuids of the segments with row ids that were read, and need no masking.
	withoutDeadEntries map[string]bool
	// keySalt keeps the new segments of this carry from serving one on another version. Only a takeover has any.
	keySalt string
	// mergesGraphs is [index.Segment.MergesGraphs]. Only a revival has no other way to keep the coverage.
	mergesGraphs bool

	// indexes are those of Head. A segment is known by its position there, in after, and in the two lists below.
	indexes *table.Indexes
	// records are the history, and then the moves.
	records []table.Record
	// after is the table once the moves are made, if readers could translate every segment.
	after coverage.Table
	// coveredNow has the fragments that each segment covers in Head, and coveredAfter those that it would cover once
	// rewritten. Both have nil for a segment without recorded coverage.
	coveredNow, coveredAfter []*roaring.Bitmap
	// candidates has, by index, the segments that may need rewriting: those with addresses, or those of a takeover.
	candidates map[string][]int
	// built has, by uuid, the files of segments that are not in the table.
	built map[string]*index.Segment
}

// Withdrawal is a segment and the fragments that it gives up.
type Withdrawal struct {
	table.Segment
	Fragments *roaring.Bitmap
	Reason    string
}

// SegmentTask makes one new segment.
type SegmentTask struct {
	// Inputs are several if segments are merged.
	Inputs []*SegmentInput
	// Covered has the fragments that the new segment answers for.
	Covered *roaring.Bitmap
	// revival is set if the inputs are of an earlier version, from which no record leads to Head.
	revival *revival
	// build is set if the segment is made from rows.
	build *build
}

// SegmentInput is an old segment, and which of its entries stay.
type SegmentInput struct {
	table.Segment
	files *index.Segment
	// built says that the segment is not in the table.
	built bool
	// stays says that it keeps its files and its place, and hands only the rows that move to the new one.
	stays bool
	// held has the fragments whose addresses may be in the files.
	held *roaring.Bitmap
	// excluded has the fragments whose rows belong to a sibling. An entry that passes through one is dropped.
	excluded *roaring.Bitmap
	// covered has the fragments in which an entry must end in order to stay.
	covered *roaring.Bitmap
	// rows, unless nil, gives the only rows of each present fragment whose stable ids stay.
	rows offsetsFunc
}

// PlanCarry is where every kind of job has its loss of coverage judged. It writes nothing. It reads
// metadata, file footers, and the row ids of segments that may have dead ones.
func PlanCarry(ctx context.Context, request CarryRequest) (*Carry, error) {
	c, err := chooseForAddresses(ctx, request)
	if err != nil {
		return nil, err
	}
	if !request.Deferred && request.Takeover == nil {
		if err := c.planRowIDMerges(ctx); err != nil {
			return nil, err
		}
		c.dropSettledFindings()
	}
	losses := slices.Concat(proposedLosses(c.Proposal), c.losses)
	if err := commit.CheckLosses(losses, request.Withdraw, request.Deferred); err != nil {
		return nil, err
	}
	if request.Deferred || request.Takeover != nil {
		return c, nil
	}
	if err := c.planDeadEntries(ctx); err != nil {
		return nil, err
	}
	c.dropEmptySegments(nil)
	return c, c.addCreations(ctx)
}

// chooseForAddresses chooses as if every loss of coverage were allowed.
func chooseForAddresses(ctx context.Context, request CarryRequest) (*Carry, error) {
	if request.Deferred {
		return EmptyCarry(request), nil
	}
	c, err := newCarry(ctx, request)
	if err != nil {
		return nil, err
	}
	names := slices.Sorted(maps.Keys(c.candidates))
	plans := make([]indexPlan, len(names))
	err = parallel.Do(ctx, c.Head.SideBySide(), len(names), func(_, i int) (err error) {
		plans[i], err = c.planIndex(ctx, names[i])
		return errs.At(err, "index %q", names[i])
	})
	if err != nil {
		return nil, err
	}
	for _, plan := range plans {
		c.addIndexPlan(plan)
	}
	return c, nil
}

// EmptyCarry returns one that changes no segment.
func EmptyCarry(request CarryRequest) *Carry {
	return &Carry{CarryRequest: request, indexes: &table.Indexes{History: &table.History{}}}
}

// newCarry has chosen nothing yet.
func newCarry(ctx context.Context, request CarryRequest) (*Carry, error) {
	indexes, err := request.Head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	if indexes.History.Opaque {
		return nil, errs.Unsupported("the history of %s has records that are not understood", request.Head)
	}
	if request.Head.Manifest.ReaderFeatureFlags&table.FlagOverlays != 0 {
		return nil, errs.Unsupported("%s has overlays, which are not supported", request.Head)
	}
	c := &Carry{
		CarryRequest: request,
		Kept:         map[string]string{},
		indexes:      indexes,
		records:      slices.Concat(indexes.History.Records, request.Moves),
		candidates:   map[string][]int{},
		chosen:       map[string]Choice{},
	}
	if err := c.addBuilt(ctx); err != nil {
		return nil, err
	}
	c.coveredNow = c.indexes.Coverage.Derive()
	for i, segment := range c.indexes.Segments {
		if c.isCandidate(segment) {
			c.candidates[segment.Index] = append(c.candidates[segment.Index], i)
		}
	}
	c.after = c.tableAfterMoves()
	c.coveredAfter = c.deriveCoverage(c.after)
	if c.Takeover != nil {
		c.keySalt = fmt.Sprint("taken over on ", c.Head.Version())
		c.losses = c.lossByReplacing()
	}
	return c, nil
}

// WritesSegments reports whether there is any task.
func (c *Carry) WritesSegments() bool {
	return len(c.Tasks) > 0 || c.Adopted != nil && len(c.Adopted.Tasks) > 0
}
