package adopt

import (
	"fmt"
	"testing"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
)

func TestRowsAreFollowedInWindowsThatFitTheBudget(t *testing.T) {
	var fragments []*pb.DataFragment
	for id, millions := range []uint64{1, 2, 1, 9, 3, 2} {
		fragments = append(fragments, &pb.DataFragment{Id: uint64(id), PhysicalRows: millions << 20})
	}
	for memory, want := range map[mem.Budget]string{4 << 20: "[{0,1,2} {3} {4} {5}]", 1 << 30: "[{0,1,2,3,4,5}]"} {
		if got := fmt.Sprint(windowsOf(fragments, memory)); got != want {
			t.Errorf("with %d bytes the windows are %s, want %s", memory, got, want)
		}
	}
}
