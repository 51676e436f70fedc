package view

import (
	"context"
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// marker says whose state a target holds.
type marker struct {
	Format     int    `json:"format"`
	View       string `json:"view"`
	Definition string `json:"definition"`
	// Table is empty for a target within its table.
	Table string `json:"table,omitempty"`
}

func (v *View) checkMarker(s *table.Snapshot) (m marker, err error) {
	text, marked := s.Manifest.TableMetadata[markerKey]
	if !marked {
		return m, errs.Unsupported("it is a Lance table, but not the target of a view")
	}
	if err := decode(text, &m); err != nil {
		return m, errs.At(err, "its key %s", markerKey)
	}
	if m.Definition != v.digest() {
		return m, errs.Unsupported("it holds the state of another definition, that of a view %.80q; "+
			"remove it, or name another target", m.View)
	}
	return m, nil
}

func isAbsolute(location string) bool { return store.IsRemote(location) || filepath.IsAbs(location) }

// isUnder reports whether a location is a folder or lies in it.
func isUnder(location, folder string) bool {
	return strings.HasPrefix(location+"/", strings.TrimRight(folder, "/")+"/")
}

// SetTargets takes locations as a user gives them. With none, the view gets its default target.
func (d *Definition) SetTargets(source *table.Table, locations []string) error {
	root, err := store.Canonical(source.Root)
	if err != nil {
		return err
	}
	if len(locations) > maxTargets {
		return errs.Usage("a view takes up to %d targets", maxTargets)
	}
	d.Targets = nil
	if len(locations) == 0 {
		d.Targets = []Target{d.defaultTarget()}
	}
	var taken []string
	for _, given := range locations {
		location, err := store.Absolute(given)
		resolved, resolveErr := store.Canonical(given)
		if err := errors.Join(err, resolveErr); err != nil {
			return err
		}
		overlaps := func(other string) bool { return isUnder(resolved, other) || isUnder(other, resolved) }
		within := Target{Location: store.Relative(root, resolved)}
		switch {
		case given == "" || slices.ContainsFunc(taken, overlaps):
			return errs.Usage("the target %q is empty, is given twice, or overlaps another", given)
		case within.isWithin() && strings.HasSuffix(within.Location, ".lance"):
			location = within.Location
		case overlaps(root):
			return errs.Usage("the target %s overlaps the table; within that, a target is %s/NAME.lance", given, Dir)
		}
		taken = append(taken, resolved)
		d.Targets = append(d.Targets, Target{Location: strings.TrimRight(location, "/")})
	}
	return nil
}

func (v *View) markerFor(which Target) (m marker, err error) {
	m = marker{Format: Format, View: v.Name, Definition: v.digest()}
	if !which.isWithin() {
		m.Table, err = store.Canonical(v.source.Root)
	}
	return m, err
}

// otherOwner returns the table whose view has the target, if that is not ours. Then ours is a copy of it.
func (v *View) otherOwner(ctx context.Context, t *target, which Target) (string, error) {
	ours, err := v.markedAsOurs(t, which)
	if ours || err != nil {
		return "", err
	}
	other, err := table.Open(ctx, t.Store, t.marker.Table, 0)
	if errors.Is(err, errs.ErrInvalid) || err == nil && !Has(other, v.Name) {
		return "", nil // the table has moved, or the view was dropped
	} else if err != nil {
		return "", errs.At(err, "the table that it was made for")
	}
	theirs, err := Find(other, v.Name)
	if err != nil {
		return "", err
	}
	here, _ := store.Canonical(which.Location)
	for _, candidate := range theirs.Targets {
		if there, _ := store.Canonical(candidate.In(other.Table)); there == here {
			return t.marker.Table, nil
		}
	}
	return "", nil
}

func sameFolder(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

// prepareTargets creates those that are missing, once it has found nothing wrong with any.
func (v *View) prepareTargets(ctx context.Context, o commit.Options) (missing []Target, err error) {
	for _, which := range v.Targets {
		exists, err := v.checkTarget(ctx, which)
		if err != nil {
			return nil, errs.At(err, "view %q: target %s", v.Name, which.In(v.source.Table))
		}
		if !exists {
			missing = append(missing, which)
		}
	}
	for _, which := range missing {
		if err := v.createTarget(ctx, o, which); err != nil {
			return nil, v.failed(which, err)
		}
	}
	return missing, nil
}

// checkTarget refuses a location that holds anything but this view's target, or nothing.
func (v *View) checkTarget(ctx context.Context, which Target) (exists bool, err error) {
	t, err := v.openTarget(ctx, which)
	if errors.Is(err, errNoTarget) {
		return false, checkVacant(ctx, v.source.Store, which.In(v.source.Table))
	}
	if err != nil {
		return false, err
	}
	owner, err := v.otherOwner(ctx, t, which)
	if err != nil {
		return false, err
	}
	if owner != "" {
		return false, errs.Unsupported(
			"it belongs to the view of %s; give this table targets of its own with remap view create", owner)
	}
	return true, nil
}

// createTarget does nothing in a dry run.
func (v *View) createTarget(ctx context.Context, o commit.Options, which Target) error {
	m, err := v.markerFor(which)
	if err != nil || o.DryRun {
		return err
	}
	return o.Create(ctx, table.New(v.source.Store, which.In(v.source.Table)), &pb.Manifest{
		Fields:        array.Fields(v.targetColumns()...),
		TableMetadata: map[string]string{markerKey: *encode(m)},
		DataFormat:    &pb.DataStorageFormat{FileFormat: "lance", Version: fileVersion.String()},
	})
}

// fileVersion is the oldest with the encodings that keep state small.
const fileVersion = lancefile.V21

// checkVacant allows what an interrupted creation or removal leaves.
func checkVacant(ctx context.Context, s store.Store, location string) error {
	names, err := s.List(ctx, location)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	folders := []string{table.VersionsDir, table.TransactionsDir, table.DataDir, table.DeletionsDir, table.OwnDir}
	for _, name := range names {
		if !slices.Contains(folders, name) {
			return errs.Unsupported("it holds %.80q, and is no Lance table", name)
		}
	}
	return err
}
