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
	_, _, err = reserveAs(ctx, run, task.Name, latest, task.Count)
	return err
}

// reserve sets ids aside once for the whole job. It also returns a version in which they are reserved.
func reserve(ctx context.Context, run *engine.Run, latest *table.Snapshot, n int) (uint32, *table.Snapshot, error) {
	return reserveAs(ctx, run, reservationName(run, n), latest, n)
}

func reservationName(run *engine.Run, n int) string {
	for _, task := range run.Tasks {
		// Destinations that were cut into more than were planned need a reservation of their own.
		if task.Op == opReserve && task.Count == n {
			return task.Name
		}
	}
	return "reservation"
}

// planWithStoredIDs is planWithIDs for a job that is not to reserve any now. It reports whether it used a reservation.
func planWithStoredIDs(
	ctx context.Context, run *engine.Run, change Change, latest *table.Snapshot,
) (*Carry, bool, error) {
	change.UseIDs(0, nil)
	carry, err := change.PlanCarry(ctx, latest, run.Options.Withdraw)
	if err != nil || !needsIDs(change, carry) {
		return carry, false, err
	}
	var stored reservation
	found, err := run.Load(ctx, reservationName(run, change.Destinations()), &stored)
	if err != nil || !found {
		return carry, false, err
	}
	// The reservation may be newer than the version that this process has opened.
	reserved, err := run.Latest(ctx)
	if err != nil {
		return nil, false, err
	}
	change.UseIDs(stored.FirstID, reserved)
	carry, err = change.PlanCarry(ctx, nil, run.Options.Withdraw)
	return carry, true, err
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
