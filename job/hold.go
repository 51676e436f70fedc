package job

import (
	"cmp"
	"context"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
)

// hold keeps what a job needs until stop. What names the job in the label of its pin.
func (o CommitOptions) hold(
	ctx context.Context, latest *table.Snapshot, options commit.Options, id uuid.UUID, version uint64, what string,
) (stop func(), err error) {
	work := commit.Work{ID: id, Version: version}
	if o.Pin {
		work.Label = "remap " + what
	}
	return options.Hold(ctx, latest, work)
}

// holding runs work that is not stored as a job, and so needs nothing once it has ended.
func (o CommitOptions) holding(
	ctx context.Context, latest *table.Snapshot, options commit.Options, id uuid.UUID, version uint64, what string,
	run func() (*commit.Outcome, error),
) (*commit.Outcome, error) {
	if o.Pin {
		defer options.ReleaseJobHolds(ctx, latest.Table, id)
	}
	stop, err := o.hold(ctx, latest, options, id, version, what)
	if err != nil {
		return nil, err
	}
	defer stop()
	return run()
}

// holdJob is for a stored job. Its pin outlasts a failure, so that it can go on.
func (o CommitOptions) holdJob(ctx context.Context, j *engine.Job, options commit.Options) (stop func(), err error) {
	return o.hold(ctx, j.Opened, options, j.ID, j.ReadVersion, "job "+j.ID.String())
}

// leaveHeld gives a planned job a lease that no process renews, and its pin, for the time between its tasks.
func (o CommitOptions) leaveHeld(ctx context.Context, j *engine.Job, options commit.Options) error {
	options.Lease = cmp.Or(o.Lease, DefaultPlanLease)
	stop, err := o.holdJob(ctx, j, options)
	if err != nil || o.DryRun {
		return err
	}
	defer stop()
	return pin.Lease{Kind: pin.ForJob, ID: j.ID, Version: j.ReadVersion}.Write(ctx, j.Table, options.Lease)
}
