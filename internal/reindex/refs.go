package reindex

import (
	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// refOf takes an id that the snapshot has not handed out for the local one that would get it.
func refOf(s *table.Snapshot, id uint32) coverage.Ref {
	if next := s.NextFragmentID(); uint64(id) >= next {
		return coverage.Ref{ID: id - uint32(next), Local: true}
	}
	return coverage.Ref{ID: id}
}

// WireRef returns a reference as actions have it.
func WireRef(ref coverage.Ref) *pb.Ref {
	if ref.Local {
		return txn.Local(ref.ID)
	}
	return txn.Committed(uint64(ref.ID))
}
