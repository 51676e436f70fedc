package job

import (
	"context"
	"fmt"
	"slices"
	"time"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/view"
)

// laggingViews returns those that a refresh would bring up to date, and what is wrong with others. A target that is
// missing may only be unmounted, so it is for the user to have it made anew.
func (m *maintenance) laggingViews(ctx context.Context) (names, problems []string, _ error) {
	for _, name := range view.Names(m.now.Snapshot) {
		status := ViewStatus{Name: name}
		problem := errorText(status.fill(ctx, m.now.Snapshot))
		if ctx.Err() != nil {
			return nil, nil, ctx.Err()
		}
		lags := false
		for _, target := range status.Targets {
			lags = lags || target.Lag.Fragments > 0
			if problem == "" && target.Error != "" {
				problem = target.Error + "; remap view refresh makes the target anew"
			}
		}
		if problem != "" {
			problems = append(problems, fmt.Sprintf("view %q is not refreshed: %s", name, problem))
		} else if lags {
			names = append(names, name)
		}
	}
	return names, problems, nil
}

func (m *maintenance) doViewsLag(ctx context.Context) (bool, error) {
	names, _, err := m.laggingViews(ctx)
	return len(names) > 0, err
}

func (m *maintenance) refreshViews(ctx context.Context) error {
	names, _, err := m.laggingViews(ctx)
	if err != nil {
		return err
	}
	for _, name := range names {
		named := ViewOptions{CommitOptions: m.CommitOptions, Name: name}
		refreshed, err := named.refresh(ctx, m.now.Snapshot, m.options)
		var done *CommitReport
		if err == nil {
			done = &CommitReport{Status: refreshed.Status, Version: refreshed.Version}
		}
		step := MaintainStep{Kind: "views", Why: fmt.Sprintf("view %q lags", name)}
		if err := m.record(ctx, step, done, err); err != nil {
			return err
		}
	}
	return nil
}

// isTrimDue goes by the manifest, so a pin may yet keep all that it finds.
func (m *maintenance) isTrimDue(context.Context) (bool, error) {
	keys, err := m.now.Snapshot.MoveKeys()
	isOld := func(key table.MoveKey) bool { return time.Since(key.Made) > DefaultRecordAge }
	return m.hasHistory() || slices.ContainsFunc(keys, isOld), err
}

func (m *maintenance) trimHistory(ctx context.Context) error {
	if due, err := m.isTrimDue(ctx); !due || err != nil {
		return err
	}
	trimmed, err := TrimOptions{CommitOptions: m.CommitOptions}.trim(ctx, m.now.Snapshot, m.options)
	var done *CommitReport
	if err == nil {
		done = &trimmed.CommitReport
	}
	return m.record(ctx, MaintainStep{Kind: "trim", Why: "nothing needs some of the history any more"}, done, err)
}

// Looking for litter reads every manifest, and finds none that is younger than a day. Both intervals are four hours
// short, so that a nightly run has its turn.
const (
	intervalIfLitterIsLikely = 20 * time.Hour
	intervalIfLitterIsNot    = intervalIfLitterIsLikely + 6*24*time.Hour
)

func (m *maintenance) isCleanupDue(ctx context.Context) (bool, error) {
	notes := m.judge.Notes
	if notes.Cleaned.IsZero() {
		return true, nil
	}
	age := time.Since(notes.Cleaned).Abs()
	if notes.Littered && age > intervalIfLitterIsLikely && (age > intervalIfLitterIsNot || m.isLitterLikely(ctx)) {
		return true, nil
	}
	// The folder of a job is the sign that a process died.
	jobs, err := engine.List(ctx, m.now.Snapshot.Table)
	return len(jobs) > 0, err
}

// isLitterLikely reads no manifest. Work that succeeds leaves litter only in the targets of views, or once the last
// version that names a file is gone. What cannot be read here counts as a sign, so that the look reports it.
func (m *maintenance) isLitterLikely(ctx context.Context) bool {
	latest := m.now.Snapshot
	if m.judge.Notes.LitterLikely || len(view.Names(latest)) > 0 {
		return true
	}
	pins, err := pin.List(latest)
	if err != nil || slices.ContainsFunc(pins, pin.Pin.Expired) {
		return true
	}
	gone, err := countVersionsGone(ctx, latest.Table)
	if err != nil || gone != m.judge.Notes.VersionsGone {
		return true
	}
	// A process that died has left its lease.
	leases, err := pin.Leases(ctx, latest.Table, pin.Kinds...)
	return err != nil || slices.ContainsFunc(leases, pin.Lease.Expired)
}

// countVersionsGone rises with each version that is removed, wherever it lay, and not with a commit.
func countVersionsGone(ctx context.Context, t *table.Table) (uint64, error) {
	versions, err := t.Versions(ctx)
	if err != nil {
		return 0, err
	}
	return versions[len(versions)-1] - uint64(len(versions)), nil
}

func (m *maintenance) removeLitter(ctx context.Context) error {
	notes := m.judge.Notes
	if slices.ContainsFunc(m.report.Steps, func(step MaintainStep) bool { return step.Error != "" }) {
		notes.LitterLikely = true
	}
	if due, err := m.isCleanupDue(ctx); !due || err != nil {
		return err
	}
	// A version that goes during the look must lead to another.
	gone, err := countVersionsGone(ctx, m.now.Snapshot.Table)
	if err != nil {
		return err
	}
	step := MaintainStep{Kind: "cleanup"}
	cleaned, err := m.cleanUp(ctx, m.now.Snapshot, m.options, DefaultGrace)
	if err != nil {
		return m.record(ctx, step, nil, err)
	}
	files := len(cleaned.Files)
	for _, target := range cleaned.Targets {
		files += target.Files
	}
	if files+len(cleaned.ExpiredPins) > 0 {
		step.Why = fmt.Sprintf("nothing needs %d files and folders, and %d pins have expired",
			files, len(cleaned.ExpiredPins))
		done := &CommitReport{Status: statusDeleted}
		if m.DryRun {
			done.Status = string(commit.DryRun)
		}
		if err := m.record(ctx, step, done, nil); err != nil {
			return err
		}
	}
	notes.Cleaned = time.Now().UTC()
	notes.Littered = cleaned.SparedRecent+cleaned.SparedRunning > 0
	notes.LitterLikely = notes.Littered
	notes.VersionsGone = gone
	return nil
}
