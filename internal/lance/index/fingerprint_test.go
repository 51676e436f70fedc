package index_test

import (
	"slices"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
)

func TestFingerprintsBalanceOnlyIfEachLiveRowIsThereOnce(t *testing.T) {
	// The two ids share their low bits.
	const other = 4096
	covered := []*pb.DataFragment{{Id: 0, PhysicalRows: 100}, {Id: other, PhysicalRows: 2}}
	deleted := map[uint32]*roaring.Bitmap{0: roaring.BitmapOf(1, 33, 99)}
	all := slices.Concat(rowsOfFragment(0, 100), rowsOfFragment(other, 2))
	without := func(addresses ...uint64) []uint64 {
		return slices.DeleteFunc(slices.Clone(all), func(a uint64) bool { return slices.Contains(addresses, a) })
	}
	for name, c := range map[string]struct {
		entries []uint64
		sound   bool
	}{
		"all":                        {all, true},
		"some deleted rows are left": {append(without(33, 99), index.Dead), true},
		"the first is missing":       {without(0), false},
		"the last is missing":        {without(other<<32 | 1), false},
		"doubled":                    {append(without(), 7), false},
		"replaced":                   {append(without(7), 8), false},
		"replaced by a deleted row":  {append(without(7), 33), false},
		"the same sum of addresses":  {append(without(5, 9), 6, 8), false},
		"past the end":               {append(without(), 100), false},
	} {
		for _, of := range []int{1, 3, 200} {
			var sum uint64
			for number := range of {
				part := index.Part{Number: number, Of: of}
				first, end := part.Range(int64(len(c.entries)))
				fingerprint := index.NewFingerprint(deleted)
				fingerprint.Tally().Add(c.entries[first:end])
				sum += fingerprint.Balance(covered, part)
			}
			if (sum == 0) != c.sound {
				t.Errorf("%s, in %d parts: the balance is %x", name, of, sum)
			}
		}
	}
}

// Jobs store balances, and a later release may add them up.
func TestFingerprintKeepsItsHash(t *testing.T) {
	fingerprint := index.NewFingerprint(nil)
	fingerprint.Tally().Add([]uint64{0})
	if got := fingerprint.Balance(nil, index.Whole); got != 0x5692161d100b05e5 {
		t.Errorf("got %#x", got)
	}
}
