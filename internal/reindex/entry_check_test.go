package reindex

import (
	"fmt"
	"testing"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
)

func TestEachFragmentIsCountedInOnePassThatFitsTheMemory(t *testing.T) {
	var fragments []*pb.DataFragment
	for id, rows := range []uint64{32 << 20, 32 << 20, 8, 90 << 20, 8} {
		fragments = append(fragments, &pb.DataFragment{Id: uint64(id), PhysicalRows: rows})
	}
	check := &entryCheck{
		Carry:  &Carry{CarryRequest: CarryRequest{Fragments: fragments}},
		task:   &SegmentTask{Inputs: []*SegmentInput{{}}, Covered: roaring.BitmapOf(0, 1, 2, 3, 4)},
		memory: 8 << 20,
	}
	check.planPasses()
	var passes [][]uint32
	for _, pass := range check.passes {
		passes = append(passes, table.FragmentIDs(pass))
	}
	if got, want := fmt.Sprint(passes), "[[0 1] [2] [3] [4]]"; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
