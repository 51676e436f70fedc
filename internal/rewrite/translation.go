package rewrite

import (
	"context"
	"errors"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/index"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/sweep"
)

// translation is what the tasks of one run share.
type translation struct {
	records    []table.Record
	moves      table.Moves
	options    sweep.Options
	translator *sweep.Translator
	// batch and jobMemory are for each task.
	batch, jobMemory int
}

// newTranslation takes a dense table if there is room for one, and else batches
// as large as can be, since each then costs a pass over the row maps.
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
	t := &translation{records: records, moves: moves, batch: 1 << 15, jobMemory: int(r.Memory/4) / workers}
	t.options = sweep.Options{Threads: max(parallel.Threads(r.Threads)/workers, 1), Memory: r.Memory / 2}
	dense := 4*rows <= t.options.Memory
	if !dense {
		const bytesPerAddress = 8 + 2
		t.batch = max(int(min(r.Memory/2/bytesPerAddress/int64(workers), rows)), t.batch)
		t.options.Memory = 3 * int64(t.batch)
	}
	if t.translator, err = moves.Translator(t.options); err == nil && dense {
		err = t.translator.Prepare(ctx)
	}
	if err != nil {
		return nil, errors.Join(err, moves.Close())
	}
	return t, nil
}

func (t *translation) of(input *SegmentInput) (func(context.Context, []uint64) error, error) {
	type leg struct {
		translator *sweep.Translator
		allowed    *fragmentSet
	}
	legs := []leg{{t.translator, newFragmentSet(input.covered)}}
	path := table.Downstream(t.records, input.held)
	if reached := input.held.Clone(); sourcesOf(path).Intersects(input.barred) {
		// Rows leave the segment on the way, so it goes one record at a time.
		legs = nil
		for i, record := range t.records {
			translator, err := t.moves[i : i+1].Translator(sweep.Options{Threads: t.options.Threads, Memory: t.options.Memory / int64(len(t.records))})
			if err != nil {
				return nil, err
			}
			reached.AddMany(table.IDs(record.Destinations))
			legs = append(legs, leg{translator, newFragmentSet(roaring.AndNot(reached, input.barred))})
		}
		legs[len(legs)-1].allowed = newFragmentSet(input.covered)
	}
	held := newFragmentSet(input.held)
	return func(ctx context.Context, addresses []uint64) error {
		held.keepOnly(addresses)
		for _, l := range legs {
			if err := l.translator.Batch(ctx, addresses, addresses); errors.Is(err, fault.ErrInvalid) {
				return fault.Corrupt("segment %s: %s", input.UUID, err.Error())
			} else if err != nil {
				return err
			}
			l.allowed.keepOnly(addresses)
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
// whose addresses the segment may hold.
func (f *Follower) Open(ctx context.Context, segment int) (index.Input, *roaring.Bitmap, error) {
	input, err := f.carry.newInput(ctx, segment, nil, f.carry.served)
	if err != nil {
		return index.Input{}, nil, err
	}
	translate, err := f.translation.of(input)
	return index.Input{Segment: input.files, Translate: translate}, input.held, err
}
