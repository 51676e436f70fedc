package job

import (
	"cmp"
	"context"
	"errors"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// PinOptions configure [AddPin], [RenewPin] and [ReleasePin].
type PinOptions struct {
	CommitOptions
	// ID is for renewing and releasing.
	ID string
	// Version, which defaults to the latest, and Label are for adding.
	Version uint64
	Label   string
	// TTL is how long from now the pin lasts.
	TTL time.Duration
}

// Pin keeps a version, and the history that leads from its fragments to the present.
type Pin struct {
	ID string `json:"id"`
	// SourceVersion is the pinned one, and Transaction the id of the commit that made it.
	SourceVersion uint64    `json:"source_version"`
	Transaction   string    `json:"transaction"`
	Label         string    `json:"label"`
	Created       time.Time `json:"created"`
	Expires       time.Time `json:"expires"`
	// Expired pins count until a commit removes them.
	Expired bool `json:"expired"`
	// Problem, unless empty, says what another writer has taken from the pin.
	Problem string `json:"problem,omitempty"`
}

func describePin(p pin.Pin) Pin {
	return Pin{
		ID:            p.ID.String(),
		SourceVersion: p.Version,
		Transaction:   p.Transaction,
		Label:         p.Label,
		Created:       p.Created,
		Expires:       p.Expires,
		Expired:       p.Expired(),
	}
}

// PinReport says what a commit made of a pin.
type PinReport struct {
	CommitReport
	Pin
}

func (o PinOptions) reportPin(p pin.Pin, outcome *commit.Outcome, err error) (*PinReport, error) {
	committed, err := o.report(outcome, err)
	if err != nil {
		return nil, err
	}
	return &PinReport{*committed, describePin(p)}, nil
}

func (o PinOptions) checkTTL() error {
	if o.TTL <= 0 || o.TTL > pin.MaxTTL {
		return errs.Usage("a pin lasts more than 0 and at most %d days", pin.MaxTTL/(24*time.Hour))
	}
	return nil
}

func parsePinID(text string) (uuid.UUID, error) {
	id, err := uuid.Parse(strings.TrimSpace(text))
	if err != nil {
		return id, errs.Usage("%.50q is not the id of a pin; remap pin list shows them", text)
	}
	return id, nil
}

// AddPin pins a version. It refuses one that is gone, or whose rows have since moved without a record.
func AddPin(ctx context.Context, o PinOptions) (*PinReport, error) {
	if len(o.Label) > pin.MaxLabelBytes || !utf8.ValidString(o.Label) {
		return nil, errs.Usage("a label is UTF-8 text of at most %d bytes", pin.MaxLabelBytes)
	}
	if err := o.checkTTL(); err != nil {
		return nil, err
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	pinned, err := pin.Pin{Version: cmp.Or(o.Version, latest.Version())}.Open(ctx, latest)
	if o.Version > latest.Version() {
		err = errs.Invalid("%s has no version %d: its latest is %d", o.Table, o.Version, latest.Version())
	}
	if err != nil {
		return nil, err
	}
	return o.reportPin(options.AddPin(ctx, latest, pinned, uuid.New(), o.TTL, o.Label))
}

// RenewPin moves a pin's expiry later, and never earlier. It refuses a pin that has expired.
func RenewPin(ctx context.Context, o PinOptions) (*PinReport, error) {
	id, err := parsePinID(o.ID)
	if err != nil {
		return nil, err
	}
	if err := o.checkTTL(); err != nil {
		return nil, err
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	return o.reportPin(options.RenewPin(ctx, latest, id, o.TTL))
}

// ReleasePin removes a pin and its tag, and does nothing if they are gone.
func ReleasePin(ctx context.Context, o PinOptions) (*CommitReport, error) {
	id, err := parsePinID(o.ID)
	if err != nil {
		return nil, err
	}
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	outcome, err := options.Amend(ctx, latest, commit.Release(id))
	if err != nil || o.DryRun {
		return o.report(outcome, err)
	}
	err = pin.Untag(ctx, latest, id.String()) // an earlier run, or a stock restore, may have left it
	return o.report(outcome, err)
}

// PinsReport lists the pins of a table.
type PinsReport struct {
	Table   string `json:"table"`
	Version uint64 `json:"version"`
	Pins    []Pin  `json:"pins"`
}

// Pins lists a table's pins, the oldest first, and checks that each still has what it keeps.
func Pins(ctx context.Context, r Runtime, root string) (*PinsReport, error) {
	latest, err := r.openTable(ctx, root, 0)
	if err != nil {
		return nil, err
	}
	pins, err := pin.List(latest)
	if err != nil {
		return nil, err
	}
	report := &PinsReport{Table: root, Version: latest.Version(), Pins: make([]Pin, len(pins))}
	for i, p := range pins {
		report.Pins[i] = describePin(p)
		if report.Pins[i].Problem, err = problemOf(ctx, latest, p); err != nil {
			return nil, err
		}
	}
	return report, nil
}

func problemOf(ctx context.Context, latest *table.Snapshot, p pin.Pin) (string, error) {
	if _, err := p.Open(ctx, latest); errors.Is(err, ErrUnsupported) {
		return err.Error(), nil
	} else if err != nil {
		return "", err
	}
	tagged, err := store.Exists(ctx, latest.Store, pin.TagOf(latest, p.ID.String()))
	if tagged || err != nil {
		return "", err
	}
	return "its tag is gone, so stock cleanup may remove its version; remap pin renew puts the tag back", nil
}
