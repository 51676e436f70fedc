package index

import (
	"slices"
	"testing"
)

func TestEntryListGivesBackWhatItGot(t *testing.T) {
	// The entries count up, apart from a gap of that size within the second block.
	for _, gap := range []uint64{0, 1, 1 << 16, 1 << 32} {
		want := make([]uint64, 2*entriesInBlock+5)
		for i := range want {
			want[i] = 7<<32 + uint64(i)
			if i > entriesInBlock+1500 {
				want[i] += gap
			}
		}
		var list entryList
		for batch := range slices.Chunk(want, 1000) {
			list.add(batch)
		}
		got := make([]uint64, len(want))
		list.gather(got, firstRows(nil, len(want)))
		if !slices.Equal(got, want) {
			t.Errorf("the entries differ with a gap of %d", gap)
		}
	}
}
