package job

import (
	"context"
	"fmt"
	"sync"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/view"
)

func (r Runtime) viewResources(root string) view.Resources {
	var mu sync.Mutex
	progress := r.progress("scanning for views")
	report := func(done, total int64) {
		mu.Lock()
		defer mu.Unlock()
		progress(done, total)
	}
	memory := r.memoryBeside(root)
	return view.Resources{Threads: parallel.Threads(r.Threads), Memory: memory, Warn: r.warn, Progress: report}
}

// ship has a commit bring the views along.
func (o CommitOptions) ship(options *commit.Options) *view.Shipper {
	shipper := &view.Shipper{Resources: o.viewResources(o.Table)}
	options.Finish = shipper.Finish
	return shipper
}

// ViewOptions name a view.
type ViewOptions struct {
	CommitOptions
	// Name may be empty for [RefreshViews] and [Views], which then take all.
	Name string
}

// CreateViewOptions configure [CreateView].
type CreateViewOptions struct {
	ViewOptions
	// GroupBy names the keys' columns. With none, the answer has one row.
	GroupBy []string
	// Aggregates are such as "count(*)" and "sum(clicks) as total". An item may have several, with commas between them.
	Aggregates []string
	// Targets are the Lance tables that get the state. The default is one within the table.
	Targets []string
}

// ViewReport says what a change to a view did.
type ViewReport struct {
	Table string `json:"table"`
	// Status and Version are as in [CommitReport].
	Status    string     `json:"status"`
	Version   uint64     `json:"version"`
	Shipments []Shipment `json:"shipments"`
	// KeptTargets are those of a dropped view that lie outside the table, and so are not removed.
	KeptTargets []string `json:"kept_targets,omitempty"`
}

// Shipment is a target's acknowledgement of the state that a commit needs.
type Shipment struct {
	View   string `json:"view"`
	Target string `json:"target"`
	// Version is the target's.
	Version uint64 `json:"version"`
	// Rows of state were read back from that version, and Added of them were not there before.
	Rows  int64 `json:"rows"`
	Added int64 `json:"added"`
}

func shipmentsOf(d *commit.Draft) []Shipment {
	shipments := []Shipment{}
	for i := 0; d != nil && i < len(d.Shipments); i++ {
		shipments = append(shipments, Shipment(d.Shipments[i]))
	}
	return shipments
}

func (o ViewOptions) report(outcome *commit.Outcome, err error) (*ViewReport, error) {
	if err != nil {
		return nil, err
	}
	return &ViewReport{
		Table:     o.Table,
		Status:    string(outcome.Status),
		Version:   outcome.Version,
		Shipments: shipmentsOf(outcome.Draft),
	}, nil
}

// CreateView records a view with its table, and creates and fills its targets. If the view
// is there with the same keys and aggregates, it is refreshed, and gets any Targets in place of its own.
func CreateView(ctx context.Context, o CreateViewOptions) (*ViewReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	d, err := view.Define(latest, o.Name, o.GroupBy, o.Aggregates)
	if err != nil {
		return nil, err
	}
	if err := d.SetTargets(latest.Table, o.Targets); err != nil {
		return nil, err
	}
	if _, err := d.Bind(ctx, latest); err != nil {
		return nil, err
	}
	create := func() (*commit.Outcome, error) {
		return view.Create(ctx, latest, options, d, len(o.Targets) == 0, o.viewResources(o.Table))
	}
	return o.report(o.holding(ctx, latest, options, uuid.New(), latest.Version(), "view create", create))
}

func (o ViewOptions) names(latest *table.Snapshot) []string {
	if o.Name == "" {
		return view.Names(latest)
	}
	return []string{o.Name}
}

// RefreshViews ships the state that the targets lack. It makes a missing target anew, and mends a damaged one.
func RefreshViews(ctx context.Context, o ViewOptions) (*ViewReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	return o.refresh(ctx, latest, options)
}

func (o ViewOptions) refresh(ctx context.Context, latest *table.Snapshot, options commit.Options) (*ViewReport, error) {
	refresh := func() (*commit.Outcome, error) {
		return view.Refresh(ctx, latest, options, o.names(latest), o.viewResources(o.Table))
	}
	return o.report(o.holding(ctx, latest, options, uuid.New(), latest.Version(), "view refresh", refresh))
}

// DropView removes a view, and those of its targets that lie within the table. Without such a view, there is nothing to
// do.
func DropView(ctx context.Context, o ViewOptions) (*ViewReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	if o.Name == "" {
		return nil, errs.Usage("no view is given")
	}
	if _, err := view.Find(latest, o.Name); !view.Has(latest, o.Name) {
		o.warn(err.Error())
	}
	outcome, kept, err := view.Drop(ctx, latest, options, o.Name)
	report, err := o.report(outcome, err)
	if err != nil {
		return nil, err
	}
	report.KeptTargets = kept
	return report, nil
}

// ViewsReport lists views of a table.
type ViewsReport struct {
	Table   string       `json:"table"`
	Version uint64       `json:"version"`
	Views   []ViewStatus `json:"views"`
}

// ViewStatus describes a view.
type ViewStatus struct {
	Name       string   `json:"name"`
	GroupBy    []string `json:"group_by"`
	Aggregates []string `json:"aggregates"`
	// Lag is what no target has state for, and so what a query scans.
	Lag     Lag            `json:"lag"`
	Targets []TargetStatus `json:"targets"`
	// Error is why the view cannot be queried.
	Error string `json:"error,omitempty"`
}

// Lag counts fragments without state, and their live rows.
type Lag struct {
	Fragments int   `json:"fragments"`
	Rows      int64 `json:"rows"`
}

// TargetStatus describes a view's target.
type TargetStatus struct {
	Location string `json:"location"`
	// Version is the target's latest, and Watermark the one that the table records.
	Version   uint64 `json:"version"`
	Watermark uint64 `json:"watermark"`
	Lag       Lag    `json:"lag"`
	// StateRows match the table's version. OtherRows are those of other versions, or orphans.
	StateRows int64 `json:"state_rows"`
	OtherRows int64 `json:"other_rows"`
	// Error is why the target cannot be used.
	Error string `json:"error,omitempty"`
}

func describeTargets(s *table.Snapshot, all []view.Status) []TargetStatus {
	targets := []TargetStatus{}
	for _, t := range all {
		targets = append(targets, TargetStatus{
			Location:  t.In(s.Table),
			Version:   t.Version,
			Watermark: t.Watermark,
			Lag:       Lag(t.Lag),
			StateRows: t.StateRows,
			OtherRows: t.OtherRows,
			Error:     errorText(t.Err),
		})
	}
	return targets
}

func errorText(err error) string {
	if err == nil {
		return ""
	}
	return err.Error()
}

// Views describes the view that is named, or else all, with their lag.
func Views(ctx context.Context, o ViewOptions) (*ViewsReport, error) {
	latest, err := o.openTable(ctx, o.Table, 0)
	if err != nil {
		return nil, err
	}
	report := &ViewsReport{Table: o.Table, Version: latest.Version(), Views: []ViewStatus{}}
	for _, name := range o.names(latest) {
		status := ViewStatus{Name: name, GroupBy: []string{}, Aggregates: []string{}, Targets: []TargetStatus{}}
		err := status.fill(ctx, latest)
		if err != nil && (!view.Has(latest, name) || ctx.Err() != nil) {
			return nil, err
		}
		status.Error = errorText(err)
		report.Views = append(report.Views, status)
	}
	return report, nil
}

func (s *ViewStatus) fill(ctx context.Context, latest *table.Snapshot) error {
	d, err := view.Find(latest, s.Name)
	if err != nil {
		return err
	}
	s.GroupBy, s.Aggregates = d.Describe()
	for _, which := range d.Targets {
		s.Targets = append(s.Targets, TargetStatus{Location: which.In(latest.Table), Watermark: which.Watermark})
	}
	v, err := d.Bind(ctx, latest)
	if err != nil {
		return err
	}
	lag, targets, err := v.Status(ctx)
	s.GroupBy, s.Aggregates = v.Describe()
	s.Lag = Lag(lag)
	s.Targets = describeTargets(latest, targets)
	return err
}

// TargetUpkeep is what [Cleanup] did to a view's target, or would.
type TargetUpkeep struct {
	// View is empty if Dropped is set: no view has the target any more, so all of it goes.
	View    string `json:"view"`
	Target  string `json:"target"`
	Dropped bool   `json:"dropped"`
	// No version needs the orphans or the spared states, but a job may be about to commit the latter.
	OrphanStates int   `json:"orphan_states"`
	OrphanRows   int64 `json:"orphan_rows"`
	SparedStates int   `json:"spared_states"`
	// MergedFiles were small, or had orphans, and are written anew together.
	MergedFiles int `json:"merged_files"`
	// OldVersions are the target's own. Files and Bytes count all that is deleted.
	OldVersions int   `json:"old_versions"`
	Files       int   `json:"files"`
	Bytes       int64 `json:"bytes"`
	// Error is why the target was passed over.
	Error string `json:"error,omitempty"`
}

func (r Runtime) tidyViews(
	ctx context.Context, t *table.Table, options commit.Options, grace time.Duration,
) ([]TargetUpkeep, error) {
	all, err := view.Tidy(ctx, t, options, grace, r.viewResources(t.Root))
	targets := []TargetUpkeep{}
	for _, u := range all {
		if u.Err != nil {
			r.warn(fmt.Sprintf("view %q: target %s was passed over: %v", u.View, u.Target, u.Err))
		}
		targets = append(targets, TargetUpkeep{
			View:         u.View,
			Target:       u.Target,
			Dropped:      u.Dropped,
			OrphanStates: u.OrphanStates,
			OrphanRows:   u.OrphanRows,
			SparedStates: u.SparedStates,
			MergedFiles:  u.MergedFiles,
			OldVersions:  u.OldVersions,
			Files:        u.Files,
			Bytes:        u.Bytes,
			Error:        errorText(u.Err),
		})
	}
	return targets, err
}
