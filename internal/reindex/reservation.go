package reindex

import (
	"context"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
)

// reservation is the fragment ids that a job has set aside for its destinations.
type reservation struct {
	engine.Output
	FirstID uint32 `json:"first_id"`
}

// reserveAhead does the task that reserves ids for as many destinations as were planned.
func reserveAhead(ctx context.Context, run *engine.Run, task engine.Task) error {
	latest, err := run.Latest(ctx)
	if err != nil {
		return err
	}
	_, _, err = reserveAs(ctx, run, task.Name, latest, task.Part)
	return err
}

// reserve sets ids aside once for the whole job. It also returns a version in which they are reserved.
func reserve(ctx context.Context, run *engine.Run, latest *table.Snapshot, n int) (uint32, *table.Snapshot, error) {
	name := "reservation"
	for _, task := range run.Tasks {
		// Destinations that were cut into more than were planned need a reservation of their own.
		if task.Op == opReserve && task.Part == n {
			name = task.Name
		}
	}
	return reserveAs(ctx, run, name, latest, n)
}

// reserveAs takes the name of the result that all processes go by.
func reserveAs(
	ctx context.Context, run *engine.Run, name string, latest *table.Snapshot, n int,
) (uint32, *table.Snapshot, error) {
	var counting reservation
	found, err := run.Load(ctx, name, &counting)
	if err != nil {
		return 0, nil, err
	}
	if !found {
		first, reserved, err := run.Options.Reserve(ctx, latest, n)
		if err != nil {
			return 0, nil, err
		}
		counting.FirstID = first
		if err := run.Record(ctx, name, &counting); err != nil {
			return 0, nil, err
		}
		if counting.FirstID == first {
			return first, reserved, nil
		}
	}
	reserved, err := run.Latest(ctx)
	return counting.FirstID, reserved, err
}
