package pin

import (
	"context"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"
	"strings"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// A lease is the file _remap/leases/KIND.ID.json, and its id has the mark of its job.
const (
	LeasesDir     = "leases"
	maxLeaseBytes = 1 << 30
)

// DefaultTTL is how long a lease outlasts its process.
const DefaultTTL = time.Hour

// Kind is what a lease is for.
type Kind string

// The kinds.
const (
	// ForJob keeps the job's files, and the history since its version.
	ForJob Kind = "job"
	// ForCommit says that an attempt at a commit may be under way.
	ForCommit Kind = "commit"
	// ForCleanup names what is about to be deleted, which no commit may then use.
	ForCleanup Kind = "cleanup"
	// ForMaintenance is the [Lock] of a run that maintains the table.
	ForMaintenance Kind = "maintain"
)

// Kinds lists them all.
var Kinds = []Kind{ForJob, ForCommit, ForCleanup, ForMaintenance}

// Lease is the word of a process that is taken to run until the lease expires.
type Lease struct {
	Format  int       `json:"format"`
	Kind    Kind      `json:"-"`
	ID      uuid.UUID `json:"-"`
	Expires time.Time `json:"expires"`
	Version uint64    `json:"version,omitempty"`
	// Doomed are relative to the table.
	Doomed []string `json:"doomed,omitempty"`
}

// Expired leases keep nothing.
func (l Lease) Expired() bool { return !time.Now().Before(l.Expires) }

// Mark is that of the lease's job.
func (l Lease) Mark() naming.Mark { return naming.MarkOf(l.ID) }

// Path returns the lease's location.
func (l Lease) Path(t *table.Table) string {
	return t.Path(table.OwnDir, LeasesDir, string(l.Kind)+"."+l.ID.String()+".json")
}

// Write makes the lease last for ttl from now.
func (l Lease) Write(ctx context.Context, t *table.Table, ttl time.Duration) error {
	l.Format, l.Expires = Format, time.Now().Add(ttl).UTC()
	encoded, err := json.Marshal(l)
	if err != nil {
		return err
	}
	return store.WriteAll(ctx, t.Store, l.Path(t), store.Replace, encoded)
}

// Holder keeps a lease renewed.
type Holder struct {
	lease Lease
	table *table.Table
	ttl   time.Duration
	stop  func()

	mu sync.Mutex
	// written is when the last write began. It has no monotonic reading, which would not count a suspension.
	written time.Time
	lapsed  bool
}

// Hold writes the lease, and renews it until Release.
func (l Lease) Hold(ctx context.Context, t *table.Table, ttl time.Duration, warn func(string)) (*Holder, error) {
	h := &Holder{lease: l, table: t, ttl: ttl, stop: func() {}}
	if _, err := h.Refresh(ctx); err != nil {
		h.Release(ctx)
		return nil, err
	}
	h.stop = Renewing(ctx, ttl, warn, func(ctx context.Context) error {
		_, err := h.Refresh(ctx)
		return errs.At(err, "the lease was not renewed")
	})
	return h, nil
}

// Refresh renews the lease if that is due, and reports whether it has ever run out.
func (h *Holder) Refresh(ctx context.Context) (lapsed bool, err error) {
	h.mu.Lock()
	defer h.mu.Unlock()
	began := time.Now().Round(0)
	if began.Sub(h.written) <= h.ttl/4 {
		return h.lapsed, nil
	}
	if err := h.lease.Write(ctx, h.table, h.ttl); err != nil {
		return h.lapsed, err
	}
	if !h.written.IsZero() && time.Since(h.written) > h.ttl {
		h.lapsed = true
	}
	h.written = began
	return h.lapsed, nil
}

// Release removes the lease. One that it cannot remove expires.
func (h *Holder) Release(ctx context.Context) {
	h.stop()
	_ = store.Remove(context.WithoutCancel(ctx), h.table.Store, h.lease.Path(h.table))
}

// Renewing calls renew three times in each ttl, so that one failure costs nothing, until stop.
func Renewing(
	ctx context.Context, ttl time.Duration, warn func(string), renew func(context.Context) error,
) (stop func()) {
	// A renewal that was cut off could still land after the release, so stop waits for it.
	going, cancel := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		ticks := time.Tick(max(ttl/3, 10*time.Millisecond))
		for going.Err() == nil {
			select {
			case <-going.Done():
			case <-ticks:
				if err := renew(ctx); err != nil && going.Err() == nil {
					warn(err.Error())
				}
			}
		}
	}()
	return func() {
		cancel()
		<-stopped
	}
}

// leaseNames returns leases that have only their kind and id.
func leaseNames(ctx context.Context, t *table.Table, kinds []Kind) (leases []Lease, err error) {
	names, err := t.Store.List(ctx, t.Path(table.OwnDir, LeasesDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		kind, rest, _ := strings.Cut(name, ".")
		if id, err := uuid.Parse(strings.TrimSuffix(rest, ".json")); err == nil && slices.Contains(kinds, Kind(kind)) {
			leases = append(leases, Lease{Kind: Kind(kind), ID: id})
		}
	}
	return leases, nil
}

// Leases reads those of some kinds, expired ones too.
func Leases(ctx context.Context, t *table.Table, kinds ...Kind) ([]Lease, error) {
	leases, err := leaseNames(ctx, t, kinds)
	if err != nil {
		return nil, err
	}
	err = parallel.Do(ctx, parallel.IOConcurrency, len(leases), func(_, i int) error {
		return errs.At(leases[i].read(ctx, t), "the lease %s", leases[i].Path(t))
	})
	if err != nil {
		return nil, err
	}
	return slices.DeleteFunc(leases, func(l Lease) bool { return l.Format == 0 }), nil
}

// read fills in a lease that has its kind and id. It leaves Format at 0 if the lease has been released meanwhile.
func (l *Lease) read(ctx context.Context, t *table.Table) error {
	data, err := store.ReadAll(ctx, t.Store, l.Path(t), maxLeaseBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	return decode(data, l)
}

// EndLeases removes those of a job that is over, the ones of its killed processes too.
func EndLeases(ctx context.Context, t *table.Table, mark naming.Mark) error {
	leases, err := leaseNames(ctx, t, []Kind{ForJob})
	if err != nil {
		return err
	}
	var failures []error
	for _, l := range leases {
		if l.Mark() == mark {
			failures = append(failures, store.Remove(ctx, t.Store, l.Path(t)))
		}
	}
	return errors.Join(failures...)
}
