package pin

import (
	"context"
	"errors"
	"math/rand/v2"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/lance/table"
)

// A lock only spares two processes the same work. Their commits are safe without it, so it may be short, and a
// process that was killed holds up the next one for no longer than that.

// LockTTL is how long a lock outlasts its process.
const LockTTL = 15 * time.Second

// ErrLocked means that a living process has the lock.
var ErrLocked = errors.New("another process has the lock")

// Lock makes the caller the only holder of a lease of one kind. It waits until a rival's is renewed, released or
// has run out.
func Lock(ctx context.Context, t *table.Table, kind Kind, ttl time.Duration, warn func(string)) (*Holder, error) {
	own := Lease{Kind: kind, ID: uuid.New()}
	watch := rivalWatch{own: own, seen: map[uuid.UUID]sighting{}}
	for {
		rivals, err := watch.count(ctx, t)
		if err != nil {
			return nil, err
		}
		if rivals == 0 {
			holder, err := watch.claim(ctx, t, ttl, warn)
			if holder != nil || err != nil {
				return holder, err
			}
		}
		select {
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-time.After(rand.N(ttl/30 + 1)): // at random, so that two who met do not meet again
		}
	}
}

type rivalWatch struct {
	own  Lease
	seen map[uuid.UUID]sighting
}

// sighting is when a lease was first seen, and what it said then.
type sighting struct{ at, expires time.Time }

// count returns how many leases may have a process. It also goes by its own clock, since another's may be ahead.
func (w *rivalWatch) count(ctx context.Context, t *table.Table) (rivals int, err error) {
	leases, err := Leases(ctx, t, w.own.Kind)
	if err != nil {
		return 0, err
	}
	for _, l := range leases {
		if l.ID == w.own.ID || l.Expired() {
			continue
		}
		first, known := w.seen[l.ID]
		if !known {
			first = sighting{time.Now(), l.Expires}
			w.seen[l.ID] = first
		}
		if !l.Expires.Equal(first.expires) {
			return 0, ErrLocked
		}
		if time.Since(first.at) < LockTTL {
			rivals++
		}
	}
	return rivals, nil
}

// claim writes a lease and then looks for others, so of two at once at least one gives way. That one gets nil.
func (w *rivalWatch) claim(ctx context.Context, t *table.Table, ttl time.Duration, warn func(string)) (*Holder, error) {
	w.own.ID = uuid.New() // or a rival would take a second claim for a renewal
	holder, err := w.own.Hold(ctx, t, ttl, warn)
	if err != nil {
		return nil, err
	}
	rivals, err := w.count(ctx, t)
	if err != nil || rivals > 0 {
		holder.Release(ctx)
		return nil, err
	}
	return holder, nil
}
