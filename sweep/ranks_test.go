package sweep_test

import (
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
	"github.com/rowremap/remap/sweep"
)

// compactions is a random chain of them.
type compactions struct {
	*rand.Rand
	transitions []*sweep.Transition
	all, live   []sweep.Fragment
	retired     []sweep.Fragment
}

// compact takes some of the live fragments, in any order.
func (c *compactions) compact() {
	c.Shuffle(len(c.live), func(i, k int) { c.live[i], c.live[k] = c.live[k], c.live[i] })
	taken := 1 + c.IntN(len(c.live))
	var sources []rowmap.Source
	var rows uint32
	for _, f := range c.live[:taken] {
		source := rowmap.Source{ID: f.ID, Rows: f.Rows, Deleted: roaring.New()}
		for range f.Rows * c.Uint32N(3) / 4 {
			source.Deleted.Add(c.Uint32N(f.Rows))
		}
		sources = append(sources, source)
		rows += source.LiveRows()
	}
	var made []sweep.Fragment
	for rows > 0 {
		// Ids that are far apart come to share a slot.
		f := sweep.Fragment{ID: uint32(len(c.all)) << 7, Rows: min(rows, 1+c.Uint32N(2<<c.IntN(17)))}
		made = append(made, f)
		c.all = append(c.all, f)
		rows -= f.Rows
	}
	c.retired = append(c.retired, c.live[:taken]...)
	c.live = append(c.live[taken:], made...)
	c.transitions = append(c.transitions, testkit.Must(sweep.Compaction(sources, made)))
}

func TestRanksAgreeWithOtherStrategies(t *testing.T) {
	for seed := range uint64(30) {
		c := &compactions{Rand: rand.New(rand.NewPCG(seed, 1))}
		for id, rows := range []uint32{64, 1, 1 << 16, 1 + c.Uint32N(90_000), 63} {
			c.all = append(c.all, sweep.Fragment{ID: uint32(id), Rows: rows})
		}
		c.live = slices.Clone(c.all)
		for range 1 + c.IntN(5) {
			c.compact()
		}
		addresses := []uint64{0}
		for _, f := range c.all {
			for range 200 {
				addresses = append(addresses, sweep.Address(f.ID, c.Uint32N(f.Rows)), sweep.Deleted)
			}
			addresses = append(addresses, sweep.Address(f.ID, f.Rows-1))
		}
		c.Shuffle(len(addresses), func(i, k int) { addresses[i], addresses[k] = addresses[k], addresses[i] })

		want := make([]uint64, len(addresses))
		plain := testkit.Must(sweep.New(sweep.Options{}, c.transitions...))
		testkit.Check(plain.Batch(t.Context(), want, addresses))

		// This is too little for a dense table of the largest fragment.
		ranked := testkit.Must(sweep.New(sweep.Options{Memory: 250_000}, c.transitions...))
		if plan := ranked.Plan(sweep.Load{Addresses: 1 << 30}); !plan.Tables {
			t.Fatalf("seed %d: ranks were not chosen", seed)
		}
		got := make([]uint64, len(addresses))
		testkit.Check(ranked.Batch(t.Context(), got, addresses))
		if !slices.Equal(got, want) {
			t.Fatalf("seed %d: the two ways disagree", seed)
		}
		for _, f := range c.retired {
			err := ranked.Batch(t.Context(), got[:2], []uint64{sweep.Address(f.ID, 0), sweep.Address(f.ID, f.Rows)})
			testkit.WantError(t, err, sweep.ErrInvalid, "past the end")
		}
	}
}
