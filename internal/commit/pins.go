package commit

import (
	"context"
	"errors"
	"fmt"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/pin"
)

// AddPin pins a version for ttl. The tag comes first, so that the version is safe once the pin is there.
func (o Options) AddPin(
	ctx context.Context, latest, pinned *table.Snapshot, id uuid.UUID, ttl time.Duration, label string,
) (pin.Pin, *Outcome, error) {
	record, err := pinned.Transaction(ctx)
	if err != nil {
		return pin.Pin{}, nil, errs.At(err, "cannot pin version %d", pinned.Version())
	}
	now := time.Now().UTC()
	p := pin.Pin{
		Format: pin.Format, ID: id, Version: pinned.Version(), Transaction: record.GetUuid(),
		Created: now, Expires: now.Add(ttl), Label: label,
	}
	outcome, err := o.tagAndCommit(ctx, latest, p)
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		return p, nil, errs.OutcomeUnknown("it is unknown whether pin %s was added to %s; remap pin list finds out",
			id, latest.Root)
	}
	if err != nil {
		_ = pin.Untag(ctx, latest, id.String()) // cleanup removes one that stays
		return p, nil, errs.At(err, "cannot pin version %d", p.Version)
	}
	if !o.DryRun {
		o.Warn(fmt.Sprintf("while the tag %s%s stays, a stock cleanup that would remove version %d stops with an "+
			"error, unless it is told to pass over tagged versions", pin.TagPrefix, id, p.Version))
	}
	return p, outcome, nil
}

func (o Options) tagAndCommit(ctx context.Context, latest *table.Snapshot, p pin.Pin) (*Outcome, error) {
	o.Unwritten = o.DryRun
	if !o.DryRun {
		if err := p.WriteTag(ctx, latest); err != nil {
			return nil, err
		}
	}
	return o.Amend(ctx, latest, func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
		pins, err := pin.List(head)
		if err != nil {
			return err
		}
		if len(pins) >= pin.MaxPins {
			return errs.Unsupported("%s has %d pins, which is the limit; "+
				"remap cleanup --delete removes the expired ones", head.Root, len(pins))
		}
		if _, err := p.Open(ctx, head); err != nil {
			return err
		}
		keys[p.Key()] = p.Value()
		return nil
	})
}

// RenewPin makes a pin last for at least ttl from now.
func (o Options) RenewPin(
	ctx context.Context, latest *table.Snapshot, id uuid.UUID, ttl time.Duration,
) (pin.Pin, *Outcome, error) {
	var p pin.Pin
	renew := func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
		found, err := pin.Find(head, id)
		if err != nil {
			return err
		}
		if found == nil {
			return errs.Unsupported("%s has no pin %s: it was released, or expired and was removed", head, id)
		}
		if found.Expired() {
			return errs.Unsupported("pin %s expired at %s, and cannot be renewed; add a new one",
				id, found.Expires.Format(time.RFC3339))
		}
		p = *found
		if wanted := time.Now().Add(ttl); wanted.After(p.Expires) {
			p.Expires = wanted.UTC()
			keys[p.Key()] = p.Value()
		}
		_, err = p.Open(ctx, head)
		return errs.At(err, "what pin %s held is gone", id)
	}
	outcome, err := o.Amend(ctx, latest, renew)
	if err != nil {
		return p, nil, err
	}
	if o.DryRun {
		return p, outcome, nil
	}
	// The pin stands, so a tag that cannot be put back is no failure of the renewal.
	if err := p.RestoreTag(ctx, latest); err != nil {
		o.Warn(fmt.Sprintf("pin %s may lack its tag, and so not hold against stock cleanup: %v", id, err))
	}
	return p, outcome, nil
}

// Release is the edit that removes a pin, if it is there.
func Release(id uuid.UUID) Edit {
	return func(_ context.Context, head *table.Snapshot, keys map[string]*string) error {
		if key := (pin.Pin{ID: id}).Key(); head.Manifest.TableMetadata[key] != "" {
			keys[key] = nil
		}
		return nil
	}
}

// Housekeeping returns the options for a small commit that a job makes on its way.
func (o Options) Housekeeping() Options {
	o.V2, o.Edits, o.Finish, o.Unwritten = false, nil, nil, false
	// The guard cannot be taken back, so it waits for the main commit, while its withdrawal must not.
	if o.Guard == txn.SetGuard {
		o.Guard = txn.KeepGuard
	}
	return o
}
