package table

import (
	"context"

	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rowids"
)

// RowIDs returns the stable id of each physical row of a fragment, which need not be in the snapshot yet.
func (s *Snapshot) RowIDs(_ context.Context, fragment *pb.DataFragment) (rowids.Sequence, error) {
	return rowids.IDs(fragment)
}
