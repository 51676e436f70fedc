package reindex

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// randomCompactions starts from the fragments, and takes some of those that are left, in any order, for each.
func randomCompactions(random *rand.Rand, fragments []sweep.Fragment, n int) (records []table.Record, moves table.Moves, all []sweep.Fragment) {
	all, fragments = slices.Clone(fragments), slices.Clone(fragments)
	for ; n > 0 && len(fragments) > 0; n-- {
		random.Shuffle(len(fragments), func(i, k int) { fragments[i], fragments[k] = fragments[k], fragments[i] })
		taken, record, live := 1+random.IntN(len(fragments)), &pb.Transition{}, uint32(0)
		var sources []rowmap.Source
		for _, f := range fragments[:taken] {
			source := rowmap.Source{ID: f.ID, Rows: f.Rows, Deleted: roaring.New()}
			for range f.Rows * random.Uint32N(3) / 4 {
				source.Deleted.Add(random.Uint32N(f.Rows))
			}
			sources, live = append(sources, source), live+f.Rows-uint32(source.Deleted.GetCardinality())
			record.Sources = append(record.Sources, &pb.FragmentDigest{Id: uint64(f.ID), PhysicalRows: uint64(f.Rows)})
		}
		var made []sweep.Fragment
		for live > 0 {
			// Ids that are far apart come to share a slot.
			f := sweep.Fragment{ID: uint32(len(all)) << 7, Rows: min(live, 1+random.Uint32N(2<<random.IntN(17)))}
			made, all, live = append(made, f), append(all, f), live-f.Rows
			record.Destinations = append(record.Destinations, &pb.FragmentDigest{Id: uint64(f.ID), PhysicalRows: uint64(f.Rows)})
		}
		fragments, records = append(fragments[taken:], made...), append(records, table.Record{Transition: record})
		moves = append(moves, table.Move{Transition: testkit.Must(sweep.Compaction(sources, made))})
	}
	return records, moves, all
}

func TestRanksAgreeWithTheTranslator(t *testing.T) {
	for seed := range uint64(30) {
		random := rand.New(rand.NewPCG(seed, 1))
		first := []sweep.Fragment{{ID: 0, Rows: 64}, {ID: 1, Rows: 1}, {ID: 2, Rows: 1 << 16}, {ID: 3, Rows: 1 + random.Uint32N(90_000)}, {ID: 4, Rows: 63}}
		records, moves, all := randomCompactions(random, first, 1+random.IntN(5))
		admitted, addresses := roaring.New(), []uint64{0}
		for _, f := range all {
			if random.IntN(5) > 0 {
				admitted.Add(f.ID)
			}
			for range 200 {
				addresses = append(addresses, sweep.Address(f.ID, random.Uint32N(f.Rows)), sweep.Address(f.ID, f.Rows-1), index.Dead)
			}
		}
		random.Shuffle(len(addresses), func(i, k int) { addresses[i], addresses[k] = addresses[k], addresses[i] })
		var results [2][]uint64
		for i, ranked := range []bool{false, true} {
			through, _, err := (&translation{records: records, moves: moves, ranked: ranked}).newLeg(0, len(records))
			testkit.Check(err)
			results[i] = slices.Clone(addresses)
			testkit.Check(through(admitted)(t.Context(), results[i]))
			source := records[0].Sources[0]
			err = through(roaring.BitmapOf(uint32(source.Id)))(t.Context(), []uint64{source.Id << 32, source.Id<<32 | source.PhysicalRows})
			testkit.WantError(t, err, errs.ErrInvalid, "past the end")
		}
		if !slices.Equal(results[0], results[1]) {
			t.Fatalf("seed %d: the two ways disagree", seed)
		}
	}
}
