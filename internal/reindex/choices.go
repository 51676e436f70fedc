package reindex

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

// Choice is what a job does to an index beyond what its moves force. Its zero value is nothing.
type Choice struct {
	// Keeps has the uuids of the segments that keep their files, although some of their rows move.
	Keeps []string `json:"keeps,omitempty"`
	// Takes has those of the segments that are written anew, although none of their rows need to be.
	Takes []string `json:"takes,omitempty"`
	// Covers has the fragments of each segment that is built from rows.
	Covers [][]uint32 `json:"covers,omitempty"`
	// Hosts is empty, or has an entry for each of Covers, whose fragments are then in the order of the host's scan.
	Hosts []Host `json:"hosts,omitempty"`
	// Creates is set for a new index.
	Creates *Creation `json:"creates,omitempty"`
}

// Choices are made once, when a job is planned, since they take reading the segments. Its tasks and its commit follow
// them, on whichever version they plan. A segment that another writer has added since is neither kept nor taken.
type Choices struct {
	ByIndex map[string]Choice
	// Settled says that Keeps and Takes have been chosen. The rest is up to the caller.
	Settled bool
	// SegmentCost is for tests, whose indexes are too small to be split. Zero means [DefaultSegmentCost].
	SegmentCost int64
	// Upkeep is nil unless the job maintains the table.
	Upkeep *Upkeep
}

// ChoicesIn returns those that a plan has stored.
func ChoicesIn(effects []Effect) Choices {
	choices := Choices{ByIndex: map[string]Choice{}, Settled: true}
	for _, effect := range effects {
		choices.ByIndex[effect.Name] = effect.Choice
	}
	return choices
}

// ChoicesOf returns those of a stored job.
func ChoicesOf(kind engine.Kind) Choices { return ChoicesIn(effectsIn(kind)) }

func (c Choices) segmentCost() int64 { return cmp.Or(c.SegmentCost, DefaultSegmentCost) }

// Chosen returns the carry's choices, which are settled.
func (c *Carry) Chosen() Choices {
	chosen := Choices{ByIndex: map[string]Choice{}, Settled: true}
	maps.Copy(chosen.ByIndex, c.Choices.ByIndex)
	maps.Copy(chosen.ByIndex, c.chosen)
	return chosen
}

// mayChoose is false for an index that may be withdrawn, so that its files cannot stop a job that does not need them.
func (c *Carry) mayChoose(name string) bool {
	return !c.Choices.Settled && c.Takeover == nil && !slices.Contains(c.Withdraw, name)
}

// among returns those of some segments that have one of the uuids.
func (c *Carry) among(segments []int, uuids []string) []int {
	isOther := func(i int) bool { return !slices.Contains(uuids, c.indexes.Segments[i].UUID) }
	return slices.DeleteFunc(slices.Clone(segments), isOther)
}

func (c *Carry) uuidsOf(segments []int) []string {
	var uuids []string
	for _, i := range segments {
		uuids = append(uuids, c.indexes.Segments[i].UUID)
	}
	return uuids
}

func (c *Carry) isBuilt(segment table.Segment) bool { return c.built[segment.UUID] != nil }

// movedShare is that of a segment's physical rows which are in the sources of the moves.
func (c *Carry) movedShare(i int) float64 {
	moved := c.physicalRows(roaring.And(c.coveredNow[i], sourcesOf(c.Moves)))
	return float64(moved) / float64(max(c.physicalRows(c.coveredNow[i]), 1))
}

func (c *Carry) physicalRows(ids *roaring.Bitmap) int64 { return physicalRows(c.fragments(ids)) }

func physicalRows(fragments []*pb.DataFragment) (rows int64) {
	for _, fragment := range fragments {
		rows += int64(fragment.GetPhysicalRows())
	}
	return rows
}

// LiveRows goes by the manifest, in which early releases of Lance did not count deleted rows.
func LiveRows(fragments []*pb.DataFragment) (rows int64) {
	for _, fragment := range fragments {
		rows += int64(fragment.PhysicalRows - fragment.DeletionFile.GetNumDeletedRows())
	}
	return rows
}

// movesLittle goes by metadata, which gives the least share of dead entries that a segment would be left with.
func (c *Carry) movesLittle(i int) bool {
	bytes := entryBytes(c.indexes.Segments[i].Entry)
	return len(c.Moves) > 0 && c.prefersKeeping(bytes, c.movedShare(i))
}

// canSplit reports whether a segment can keep its files, and hand its moved rows to a new one.
// Readers then see what they would if the sources had been deleted, and the destinations appended and indexed.
func (c *Carry) canSplit(i int) bool {
	segment := c.indexes.Segments[i]
	if len(c.Moves) == 0 || len(c.indexes.History.Records) > 0 || c.indexes.Coverage.Tagged {
		return false
	}
	// The ids of its moved rows stay alive, and only a vector search goes by each segment's own fragments.
	if segment.HoldsRowIDs && !index.TypeOf(segment.Entry).Partitioned {
		return false
	}
	// A graph of the moved rows alone would have next to no edges.
	if segment.Stored == nil || segment.NeedsEveryRow || c.isBuilt(segment) {
		return false
	}
	for _, sibling := range c.segmentsOf(segment.Index) {
		if sibling != i && c.coveredNow[sibling] != nil && c.coveredNow[sibling].Intersects(c.coveredNow[i]) {
			return false // a merge decides which of them has those rows
		}
	}
	sources := sourcesOf(c.Moves)
	return c.coveredNow[i].Intersects(sources) && !roaring.AndNot(c.coveredNow[i], sources).IsEmpty()
}

// chooseKept returns those of some stale segments with addresses that cost less split than rewritten.
func (c *Carry) chooseKept(ctx context.Context, stale []int) ([]int, error) {
	var kept []int
	for _, i := range stale {
		if !c.canSplit(i) || !c.movesLittle(i) {
			continue
		}
		dead, unmasks, err := c.deadShare(ctx, i)
		if err != nil {
			return nil, err
		}
		if !unmasks && c.prefersKeeping(c.bytesOf(i), dead) {
			kept = append(kept, i)
		}
	}
	return kept, nil
}

// deadShare returns that of the entries of a segment with addresses once the moves are made, if it keeps its files.
// If the moves would unmask any, the files cannot stay at any cost, and the share means nothing.
// No manifest has the size of a fragment that is gone, so a segment that names any is read.
func (c *Carry) deadShare(ctx context.Context, i int) (share float64, unmasks bool, err error) {
	segment := c.indexes.Segments[i]
	suspects := c.unmaskedByMoves(i)
	if roaring.AndNot(segment.Stored, c.Head.Live).IsEmpty() {
		unmasks, err = c.hasEntriesIn(ctx, segment, suspects)
		return c.movedShare(i), unmasks, err
	}
	files, err := c.Head.OpenSegment(ctx, segment.Entry, c.records)
	if err != nil {
		return 0, false, ignoreUnsupported(err)
	}
	if files.Type.Summarizes {
		// The zones of a fragment that is gone have no known size, so each such fragment counts as an average one.
		staying := roaring.AndNot(c.coveredNow[i], sourcesOf(c.Moves))
		return 1 - float64(staying.GetCardinality())/float64(segment.Stored.GetCardinality()), false, nil
	}
	staying := newFragmentSet(roaring.AndNot(c.coveredNow[i], sourcesOf(c.Moves)))
	var count deadCount
	unmasks, err = index.AnyAddresses(ctx, files, func(addresses []uint64) bool {
		if index.AnyIn(addresses, suspects) {
			return true
		}
		staying.keepOnly(addresses)
		count.add(addresses)
		return false
	})
	return count.share(), unmasks, ignoreUnsupported(err)
}

// ignoreUnsupported is for a segment whose files are not read, and which planning refuses elsewhere if it must.
func ignoreUnsupported(err error) error {
	if errors.Is(err, errs.ErrUnsupported) {
		return nil
	}
	return err
}

// deadCount counts a segment's entries, and those that are index.Dead.
type deadCount struct{ dead, all int64 }

func (c *deadCount) add(entries []uint64) {
	for _, entry := range entries {
		if entry == index.Dead {
			c.dead++
		}
	}
	c.all += int64(len(entries))
}

func (c *deadCount) share() float64 { return float64(c.dead) / float64(max(c.all, 1)) }

// idle returns those of an index's segments that cover any fragment, and are not among some others.
func (c *Carry) idle(siblings, others []int) []int {
	return slices.DeleteFunc(slices.Clone(siblings), func(i int) bool {
		return slices.Contains(others, i) || c.coveredNow[i] == nil || c.coveredNow[i].IsEmpty()
	})
}

// chooseSpent returns those of some idle segments with addresses whose dead entries cost more than a rewrite.
// Only a job that moves nothing looks for them.
func (c *Carry) chooseSpent(ctx context.Context, idle []int) ([]int, error) {
	if len(c.Moves) > 0 || c.Choices.Upkeep != nil && c.Choices.Upkeep.KeepsDead {
		return nil, nil
	}
	var spent []int
	for _, i := range idle {
		// Without moves, nothing is unmasked.
		dead, _, err := c.deadShare(ctx, i)
		if err != nil {
			return nil, err
		}
		if keepingIsCheaper(1, dead, 0) {
			continue
		}
		writable, err := c.canMerge(ctx, []int{i})
		if err != nil {
			return nil, err
		}
		if writable {
			spent = append(spent, i)
		}
	}
	return union(c.affordable(spent, nil)), nil
}

// chooseMerged returns those of some idle segments that are worth merging with the ones that are written anyway.
// A job with moves takes none: stock writers see only its sources, and would miss their conflict with such a merge.
func (c *Carry) chooseMerged(ctx context.Context, idle, written []int) ([]int, error) {
	if len(c.Moves) > 0 {
		return nil, nil
	}
	merged := c.toMerge(idle, written)
	if len(merged) == 0 || len(written)+len(merged) < 2 {
		return nil, nil
	}
	possible, err := c.canMerge(ctx, union(written, merged))
	if err != nil || !possible {
		return nil, err
	}
	return merged, nil
}

func (c *Carry) toMerge(idle, written []int) []int {
	if c.Choices.Upkeep != nil {
		return c.surplus(idle, written)
	}
	return worthMerging(c.sized(idle), c.bytesOf(written...), c.Choices.segmentCost())
}

// sized leaves out the segments of early releases of Lance, which did not record the size.
func (c *Carry) sized(segments []int) (sized []sizedSegment) {
	for _, i := range segments {
		if bytes := c.bytesOf(i); bytes > 0 {
			sized = append(sized, sizedSegment{i, bytes})
		}
	}
	return sized
}

// union returns the positions of some lists in order, each once.
func union(lists ...[]int) []int {
	all := slices.Concat(lists...)
	slices.Sort(all)
	return slices.Compact(all)
}
