package commit

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/pin"
)

// Work is a job that will commit.
type Work struct {
	// ID is that of the job, whose commit releases its pin.
	ID uuid.UUID
	// Version is what the job was planned on.
	Version uint64
	// Label, unless empty, asks for a pin with that label, if the job has none.
	Label string
}

// Hold keeps what a job needs until stop: it holds a lease, and renews the job's pin if there is one.
func (o Options) Hold(ctx context.Context, latest *table.Snapshot, w Work) (stop func(), err error) {
	if o.DryRun {
		return func() {}, nil
	}
	wanted := pin.Lease{Kind: pin.ForJob, ID: naming.MarkOf(w.ID).NewID(), Version: w.Version}
	lease, err := wanted.Hold(ctx, latest.Table, o.TTL(), o.Warn)
	if err != nil {
		return nil, err
	}
	release := func() { lease.Release(ctx) }
	pinned, err := o.Housekeeping().keepPinned(ctx, latest, w)
	if err != nil {
		release()
		return nil, err
	}
	if !pinned {
		return release, nil
	}
	w.Label = "" // a pin that is gone has been released by the commit, or by the user
	stopRenewing := pin.Renewing(ctx, o.TTL(), o.Warn, func(ctx context.Context) error {
		return errs.At(o.renewJobPin(ctx, latest.Table, w), "the job's pin was not renewed")
	})
	return func() {
		stopRenewing()
		release()
	}, nil
}

func (o Options) renewJobPin(ctx context.Context, t *table.Table, w Work) error {
	latest, err := t.Reopen(ctx)
	if err != nil {
		return err
	}
	_, err = o.Housekeeping().keepPinned(ctx, latest, w)
	return err
}

func pinsOf(s *table.Snapshot, job uuid.UUID) ([]pin.Pin, error) {
	pins, err := pin.List(s)
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(pins, func(p pin.Pin) bool { return naming.MarkOf(p.ID) != naming.MarkOf(job) }), nil
}

// keepPinned reports whether the job has a pin. It leaves one alone that another of the job's processes has just
// renewed.
func (o Options) keepPinned(ctx context.Context, latest *table.Snapshot, w Work) (bool, error) {
	pins, err := pinsOf(latest, w.ID)
	if err != nil {
		return false, err
	}
	if len(pins) == 0 && w.Label == "" {
		return false, nil
	}
	for _, p := range pins {
		w.Label = cmp.Or(w.Label, p.Label)
		if time.Until(p.Expires) > o.TTL()*3/4 {
			return true, nil
		}
		if !p.Expired() {
			_, _, err := o.RenewPin(ctx, latest, p.ID, o.TTL())
			return true, err
		}
	}
	planned, err := pin.Pin{Version: w.Version}.Snapshot(ctx, latest.Table)
	if err != nil {
		return false, errs.Conflict("the job cannot be pinned: %s", err.Error())
	}
	_, _, err = o.AddPin(ctx, latest, planned, naming.MarkOf(w.ID).NewID(), o.TTL(), w.Label)
	return true, err
}

// ReleaseJobHolds gives up the leases of a job that is over, and any pin that its commit did not release.
func (o Options) ReleaseJobHolds(ctx context.Context, t *table.Table, job uuid.UUID) {
	if o.DryRun {
		return
	}
	ctx = context.WithoutCancel(ctx)
	pinsErr := o.releaseJobPins(ctx, t, job)
	// The leases go even if a pin stays.
	leasesErr := pin.EndLeases(ctx, t, naming.MarkOf(job))
	if err := errors.Join(pinsErr, leasesErr); err != nil {
		o.Warn(fmt.Sprintf("the job's pin or leases stay until they expire: %v", err))
	}
}

func (o Options) releaseJobPins(ctx context.Context, t *table.Table, job uuid.UUID) error {
	latest, err := t.Reopen(ctx)
	if err != nil {
		return err
	}
	pins, err := pinsOf(latest, job)
	if err != nil {
		return err
	}
	for _, p := range pins {
		if _, err := o.Housekeeping().Amend(ctx, latest, Release(p.ID)); err != nil {
			return err
		}
	}
	return nil
}
