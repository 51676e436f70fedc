package reindex

import (
	"context"
	"errors"
	"slices"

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
	options sweep.Options
	// ranked says that the records are all compactions, and that their ranks fit in memory.
	ranked bool
	whole  leg
	// batch and jobMemory are for each task.
	batch     int
	jobMemory mem.Budget
}

type translateFunc = func(ctx context.Context, addresses []uint64) error

// leg is a way through some records. Rows outside the admitted fragments come out dead.
type leg func(admitted *roaring.Bitmap) translateFunc

// newTranslation takes ranks or a dense table if there is room for that, and else
// batches as large as can be, since each then costs a pass over the row maps.
func newTranslation(ctx context.Context, s *table.Snapshot, records []table.Record, r Resources, workers int) (*translation, error) {
	moves, err := s.OpenMoves(ctx, records...)
	if err != nil {
		return nil, err
	}
	var rows int64
	for _, record := range records {
		for _, source := range record.Sources {
			rows += int64(source.PhysicalRows)
		}
	}
	t := &translation{records: records, moves: moves, batch: 1 << 15, jobMemory: r.Memory.For(mem.IndexFiles).Split(workers)}
	t.options = sweep.Options{Threads: max(parallel.Threads(r.Threads)/workers, 1), Memory: r.Memory.For(mem.Translation).Bytes()}
	// Each task may need ranks of its own, beside the shared ones.
	t.ranked = int64(workers+1)*rows/4 <= t.options.Memory && !slices.ContainsFunc(moves, func(m table.Move) bool { return m.Map != nil })
	dense := 4*rows <= t.options.Memory
	if !dense && !t.ranked {
		const bytesPerAddress = 8 + 2
		t.batch = max(int(min(r.Memory.For(mem.Translation).Split(workers).Count(bytesPerAddress), rows)), t.batch)
		t.options.Memory = 3 * int64(t.batch)
	}
	var translator *sweep.Translator
	if t.whole, translator, err = t.newLeg(0, len(records)); err == nil && dense && !t.ranked {
		err = translator.Prepare(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, moves.Close())
	}
	return t, nil
}

// newLeg goes through the records from one up to another.
func (t *translation) newLeg(from, to int) (leg, *sweep.Translator, error) {
	if t.ranked {
		r, err := newRanks(t.records[from:to], t.moves[from:to])
		return r.from, r.translator, err
	}
	options := t.options
	if to-from < len(t.records) {
		options.Memory /= int64(len(t.records))
	}
	translator, err := t.moves[from:to].Translator(options)
	return func(admitted *roaring.Bitmap) translateFunc {
		set := newFragmentSet(admitted)
		return func(ctx context.Context, addresses []uint64) error {
			set.keepOnly(addresses)
			return translator.Batch(ctx, addresses, addresses)
		}
	}, translator, err
}

func (t *translation) of(input *SegmentInput) (translateFunc, error) {
	path, reached := table.Downstream(t.records, input.held), input.held.Clone()
	steps := []translateFunc{t.whole(input.held)}
	if sourcesOf(path).Intersects(input.barred) {
		// Rows leave the segment on the way, so it goes one record at a time.
		steps = nil
		for i, record := range t.records {
			one, _, err := t.newLeg(i, i+1)
			if err != nil {
				return nil, err
			}
			steps = append(steps, one(roaring.AndNot(reached, input.barred)))
			reached.AddMany(table.IDs(record.Destinations))
		}
	}
	for _, record := range path {
		reached.AddMany(table.IDs(record.Destinations))
	}
	if reached.AndNot(sourcesOf(path)); !roaring.AndNot(reached, input.covered).IsEmpty() {
		covered := newFragmentSet(input.covered)
		steps = append(steps, func(_ context.Context, addresses []uint64) error {
			covered.keepOnly(addresses)
			return nil
		})
	}
	return func(ctx context.Context, addresses []uint64) error {
		for _, step := range steps {
			if err := step(ctx, addresses); errors.Is(err, errs.ErrInvalid) {
				return errs.Corrupt("segment %s: %s", input.UUID, err.Error())
			} else if err != nil {
				return err
			}
		}
		return nil
	}, nil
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
	s := &fragmentSet{all: ids, masks: []int8{-1}}
	if ids.IsEmpty() {
		return s
	}
	if s.first, s.masks = uint64(ids.Minimum()), nil; ids.Maximum()-ids.Minimum() < widest {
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
	return &Follower{c, t}, err
}

// Close closes the row maps.
func (f *Follower) Close() error { return f.translation.moves.Close() }

// Batch is how many addresses a call to Translate should take.
func (f *Follower) Batch() int { return f.translation.batch }

// Open takes a position in the snapshot's Indexes. It also returns the fragments
// whose addresses the segment may hold. Stable row ids are found only in the wanted fragments.
func (f *Follower) Open(ctx context.Context, segment int, wanted []uint32) (index.Input, *roaring.Bitmap, error) {
	input, err := f.carry.newInput(ctx, segment, nil, f.carry.served)
	if err != nil {
		return index.Input{}, nil, err
	}
	translate, err := f.translation.of(input)
	if input.HoldsRowIDs {
		// An updated row keeps its id, so its old segment has it too. Readers go by each segment's own fragments.
		translate, err = rowIDTranslator(ctx, f.carry.Head, roaring.And(roaring.BitmapOf(wanted...), input.covered))
	}
	return index.Input{Segment: input.files, Translate: translate}, input.held, err
}
