package reindex

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/sweep"
)

// translation is what the tasks of one run share.
type translation struct {
	records []table.Record
	moves   table.Moves
	// whole goes through all the records, and steps through one each.
	whole leg
	steps []func() (leg, error)
	// batch is for each task.
	batch int
}

type translateFunc = func(ctx context.Context, addresses []uint64) error

// leg is a way through some records. Rows outside the admitted fragments come out dead.
type leg func(admitted *roaring.Bitmap) translateFunc

// newTranslation is for workers that translate whole segments. The caller closes the result's moves.
func newTranslation(
	ctx context.Context, s *table.Snapshot, records []table.Record, r Resources, workers int,
) (*translation, error) {
	return newPartTranslation(ctx, s, records, r, workers, 0)
}

// newPartTranslation is for workers that together translate about that many addresses. Zero means all that moved.
func newPartTranslation(
	ctx context.Context, s *table.Snapshot, records []table.Record, r Resources, workers int, addresses int64,
) (*translation, error) {
	moves, err := s.OpenMoves(ctx, records...)
	if err != nil {
		return nil, err
	}
	rows := max(moves.SourceRows(), 1)
	load := sweep.Load{Callers: workers, Addresses: cmp.Or(uint64(addresses), rows)}
	threads := max(parallel.Threads(r.Threads)/workers, 1)
	memory := r.Memory.For(mem.Translation)
	t := &translation{records: records, moves: moves}
	t.whole, t.batch, err = newLeg(moves, threads, memory, load)
	if err != nil {
		return nil, errors.Join(err, moves.Close())
	}
	for i := range moves {
		one := moves[i : i+1]
		share := mem.Budget(float64(memory) * float64(one.SourceRows()) / float64(rows))
		t.steps = append(t.steps, sync.OnceValues(func() (leg, error) {
			step, _, err := newLeg(one, threads, share, load)
			return step, err
		}))
	}
	return t, nil
}

// newLeg also returns how many addresses a call should take.
func newLeg(moves table.Moves, threads int, memory mem.Budget, load sweep.Load) (leg, int, error) {
	translator, err := moves.Translator(sweep.Options{Threads: threads, Memory: max(memory.Bytes(), 1)})
	if err != nil {
		return nil, 0, err
	}
	plan := translator.Plan(load)
	return func(admitted *roaring.Bitmap) translateFunc {
		set := newFragmentSet(admitted)
		return func(ctx context.Context, addresses []uint64) error {
			set.keepOnly(addresses)
			return translator.Batch(ctx, addresses, addresses)
		}
	}, plan.Batch, nil
}

// of returns what takes a segment's addresses to where they are now, or else to index.Dead.
func (t *translation) of(input *SegmentInput) (translateFunc, error) {
	retired := sourcesOf(table.Downstream(t.records, input.held))
	steps, err := t.stepsOf(input, retired)
	if err != nil {
		return nil, err
	}
	ends := roaring.AndNot(table.Reached(t.records, input.held), retired)
	if !roaring.AndNot(ends, input.covered).IsEmpty() {
		covered := newFragmentSet(input.covered)
		steps = append(steps, func(_ context.Context, addresses []uint64) error {
			covered.keepOnly(addresses)
			return nil
		})
	}
	return func(ctx context.Context, addresses []uint64) error {
		for _, step := range steps {
			err := step(ctx, addresses)
			if errors.Is(err, errs.ErrInvalid) {
				return errs.Corrupt("segment %s: %s", input.UUID, err.Error())
			}
			if err != nil {
				return err
			}
		}
		return nil
	}, nil
}

// stepsOf goes one record at a time if rows leave the segment in one of the retired fragments on their way.
func (t *translation) stepsOf(input *SegmentInput, retired *roaring.Bitmap) ([]translateFunc, error) {
	if !retired.Intersects(input.excluded) {
		return []translateFunc{t.whole(input.held)}, nil
	}
	var steps []translateFunc
	reached := input.held.Clone()
	for i, record := range t.records {
		if !slices.ContainsFunc(table.IDs(record.Sources), reached.Contains) {
			continue
		}
		step, err := t.steps[i]()
		if err != nil {
			return nil, err
		}
		steps = append(steps, step(roaring.AndNot(reached, input.excluded)))
		reached.AddMany(table.IDs(record.Destinations))
	}
	return steps, nil
}

// fragmentSet is a set of ids that is quick to ask.
type fragmentSet struct {
	all   *roaring.Bitmap
	first uint64
	// masks has 0 for the members and -1 for the others, from first on, and ends in one that is not a member.
	masks []int8
}

func newFragmentSet(ids *roaring.Bitmap) *fragmentSet {
	const widest = 1 << 24
	if ids.IsEmpty() {
		return &fragmentSet{all: ids, masks: []int8{-1}}
	}
	s := &fragmentSet{all: ids, first: uint64(ids.Minimum())}
	if ids.Maximum()-ids.Minimum() < widest {
		s.masks = slices.Repeat([]int8{-1}, int(ids.Maximum()-ids.Minimum())+2)
		for id := range roaring.Values(ids) {
			s.masks[uint64(id)-s.first] = 0
		}
	}
	return s
}

// keepOnly makes the addresses in other fragments dead.
func (s *fragmentSet) keepOnly(addresses []uint64) {
	if masks, first := s.masks, s.first; len(masks) > 0 {
		last := uint64(len(masks) - 1)
		for i, address := range addresses {
			addresses[i] = address | uint64(masks[min(address>>32-first, last)])
		}
		return
	}
	for i, address := range addresses {
		if !s.all.Contains(uint32(address >> 32)) {
			addresses[i] = index.Dead
		}
	}
}

// Follower takes the addresses in a table's segments to where readers find their rows.
type Follower struct {
	carry       *Carry
	translation *translation
}

// Follow opens a snapshot's history. The caller closes the result.
func Follow(ctx context.Context, s *table.Snapshot, r Resources) (*Follower, error) {
	c, err := newCarry(ctx, CarryRequest{Head: s})
	if err != nil {
		return nil, err
	}
	t, err := newTranslation(ctx, s, c.records, r, 1)
	if err != nil {
		return nil, err
	}
	return &Follower{c, t}, nil
}

// Close closes the row maps.
func (f *Follower) Close() error { return f.translation.moves.Close() }

// Batch is how many addresses a call to Translate should take.
func (f *Follower) Batch() int { return f.translation.batch }

// Open takes a position in the snapshot's Indexes. It also returns the fragments
// whose addresses the segment may hold. Stable row ids are found only in the wanted fragments.
func (f *Follower) Open(ctx context.Context, segment int, wanted []uint32) (index.Input, *roaring.Bitmap, error) {
	input, err := f.carry.newInput(ctx, segment, nil, f.carry.coveredNow)
	if err != nil {
		return index.Input{}, nil, err
	}
	var translate translateFunc
	if input.HoldsRowIDs {
		// An updated row keeps its id, so its old segment has it too. Readers go by each segment's own fragments.
		own := roaring.And(roaring.BitmapOf(wanted...), input.covered)
		translate, err = rowIDTranslator(ctx, f.carry.Head, own)
	} else {
		translate, err = f.translation.of(input)
	}
	return index.Input{Segment: input.files, Translate: translate}, input.held, err
}
