package txn

import (
	"github.com/rowremap/remap/internal/lance/pb"
)

func init() { register(applyReserveFragmentIDs, footprintReserveFragmentIDs) }

func applyReserveFragmentIDs(s *state, a *pb.ReserveFragmentIds) error {
	s.reserved += uint64(a.Count)
	return nil
}

// Each reservation takes the ids that are free when it lands.
func footprintReserveFragmentIDs(*Footprint, *pb.ReserveFragmentIds) {}
