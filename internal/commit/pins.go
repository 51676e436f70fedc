package commit

import (
	"cmp"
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
func (o Options) AddPin(ctx context.Context, latest, pinned *table.Snapshot, id uuid.UUID, ttl time.Duration, label string) (pin.Pin, *Outcome, error) {
	record, err := pinned.Transaction(ctx)
	now := time.Now().UTC()
	p := pin.Pin{Format: pin.Format, ID: id, Version: pinned.Version(), Transaction: record.GetUuid(), Created: now, Expires: now.Add(ttl), Label: label}
	if o.Unwritten = o.DryRun; err == nil && !o.DryRun {
		err = p.WriteTag(ctx, latest)
	}
	var outcome *Outcome
	if err == nil {
		outcome, err = o.Amend(ctx, latest, func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
			pins, err := pin.List(head)
			if len(pins) >= pin.MaxPins {
				err = errs.Unsupported("%s has %d pins, which is the limit; remap cleanup --delete removes the expired ones", head.Root, len(pins))
			}
			_, openErr := p.Open(ctx, head)
			keys[p.Key()] = p.Value()
			return cmp.Or(err, openErr)
		})
	}
	if errors.Is(err, errs.ErrOutcomeUnknown) {
		err = errs.OutcomeUnknown("it is unknown whether pin %s was added to %s; remap pin list finds out", id, latest.Root)
	} else if err != nil {
		_ = pin.Untag(ctx, latest, id.String()) // cleanup removes one that stays
		err = errs.At(err, "cannot pin version %d", p.Version)
	} else if !o.DryRun {
		o.Warn(fmt.Sprintf("while the tag %s%s stays, a stock cleanup that would remove version %d stops with an error, unless it is told to pass over tagged versions",
			pin.TagPrefix, id, p.Version))
	}
	return p, outcome, err
}

// RenewPin makes a pin last for at least ttl from now.
func (o Options) RenewPin(ctx context.Context, latest *table.Snapshot, id uuid.UUID, ttl time.Duration) (p pin.Pin, outcome *Outcome, err error) {
	outcome, err = o.Amend(ctx, latest, func(ctx context.Context, head *table.Snapshot, keys map[string]*string) error {
		found, err := pin.Find(head, id)
		switch {
		case found == nil:
			return cmp.Or(err, errs.Unsupported("%s has no pin %s: it was released, or expired and was removed", head, id))
		case found.Expired():
			return errs.Unsupported("pin %s expired at %s, and cannot be renewed; add a new one", id, found.Expires.Format(time.RFC3339))
		}
		if p = *found; time.Now().Add(ttl).After(p.Expires) {
			p.Expires = time.Now().Add(ttl).UTC()
			keys[p.Key()] = p.Value()
		}
		_, err = p.Open(ctx, head)
		return errs.At(err, "what pin %s held is gone", id)
	})
	if err != nil || o.DryRun {
		return p, outcome, err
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
