package commit

import (
	"context"

	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// Reserve commits a reservation of n fragment ids, so that files can name them
// before they are used. It returns the first, and the version that reserved it.
func (o Options) Reserve(
	ctx context.Context, latest *table.Snapshot, n int,
) (first uint32, reserved *table.Snapshot, err error) {
	step := txn.Step("reserve fragment ids", &pb.ReserveFragmentIds{Count: uint32(n)})
	plan := Plan{Transaction: txn.NewPlan(latest.Version(), step)}
	outcome, err := o.Housekeeping().Apply(ctx, latest, plan)
	if err != nil {
		return 0, nil, err
	}
	if outcome.Draft != nil && outcome.Status != Committed {
		return uint32(outcome.Before.NextFragmentID()), outcome.Before, nil
	}
	if outcome.Draft != nil {
		// Its manifest is not read back, since a rival's commit and a stock cleanup may have removed it already.
		return uint32(outcome.After.NextFragmentID()) - uint32(n), outcome.After, nil
	}
	if reserved, err = latest.At(ctx, outcome.Version); err != nil {
		return 0, nil, err
	}
	return uint32(reserved.NextFragmentID()) - uint32(n), reserved, nil
}
