package recluster

import (
	"errors"
	"strings"
	"testing"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/rewrite"
)

func TestAGroupThatWasCutIntoTooManyFragmentsIsRefused(t *testing.T) {
	const pieces = counts.MaxDestinations + 1
	for _, sorted := range []bool{false, true} {
		g := &writtenGroup{
			state: &groupState{Group: Group{Rows: pieces, Destinations: 2}, sorted: sorted},
			move:  &rewrite.Move{Destinations: make([]*pb.DataFragment, pieces)},
		}
		_, err := new(worker).openFinalMap(t.Context(), g)
		if !errors.Is(err, errs.ErrUnsupported) || !strings.Contains(err.Error(), "need 65537 fragments") {
			t.Errorf("sorted=%v: got %v, want a refusal that counts the fragments", sorted, err)
		}
	}
}
