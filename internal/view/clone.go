package view

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"path"
	"slices"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
)

// A clone or a branch starts with the table metadata of its original, and so with its views, but not with their
// targets: those within the original are not copied, and those outside go on serving the original alone.

func (d *Definition) defaultTarget() Target {
	return Target{Location: path.Join(Dir, d.Name+"-"+d.digest()[:8]+".lance")}
}

// isInherited reports whether the table is a clone or a branch, and the target only its original's.
func (v *View) isInherited(ctx context.Context, which Target) (bool, error) {
	if which.Watermark == 0 {
		return false, nil // it has just been named
	}
	t, openErr := v.openTarget(ctx, which)
	if openErr == nil {
		ours, err := v.markedAsOurs(t, which)
		if ours || err != nil {
			return false, err
		}
	} else if which.isWithin() && !errors.Is(openErr, errNoTarget) {
		return false, nil // whoever uses it reports why it cannot be opened
	}
	first, err := firstVersionOfClone(ctx, v.source)
	if err != nil {
		return false, err
	}
	origins := v.source.Origins()
	if first == nil && len(origins) == 0 {
		return false, nil
	}
	if which.isWithin() || first != nil && v.hasTarget(first, which) {
		return true, nil
	}
	for _, origin := range origins {
		original, err := table.Open(ctx, v.source.Store, origin.Path, 0)
		if errors.Is(err, errs.ErrInvalid) {
			continue // it is no table
		} else if err != nil {
			return false, errs.At(err, "the table that %s was cloned from", v.source.Root)
		}
		if v.hasTarget(original, which) {
			return true, nil
		}
	}
	return false, nil
}

// firstVersionOfClone returns nil for a table that is no clone, or whose first version has been cleaned up.
// A deep clone has no other sign.
func firstVersionOfClone(ctx context.Context, s *table.Snapshot) (*table.Snapshot, error) {
	versions, err := s.Versions(ctx)
	if err != nil {
		return nil, err
	}
	first, err := s.At(ctx, versions[0])
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	record, err := first.Transaction(ctx)
	if err != nil || record.GetClone() == nil {
		return nil, err
	}
	return first, nil
}

// hasTarget reports whether a version of any table has a view of this name with that target.
func (v *View) hasTarget(s *table.Snapshot, which Target) bool {
	d, err := Find(s, v.Name)
	return err == nil && slices.ContainsFunc(d.Targets, func(t Target) bool { return t.Location == which.Location })
}

// inheritedTargets returns the locations of those that isInherited finds.
func (v *View) inheritedTargets(ctx context.Context) (map[string]bool, error) {
	inherited := map[string]bool{}
	for _, which := range v.Targets {
		is, err := v.isInherited(ctx, which)
		if err != nil {
			return nil, v.failed(which, err)
		}
		inherited[which.Location] = is
	}
	return inherited, nil
}

// replaceInherited gives a clone or a branch targets of its own, within it, in place of its original's.
func (sh *shipment) replaceInherited(ctx context.Context) (err error) {
	if sh.inherited == nil {
		if sh.inherited, err = sh.inheritedTargets(ctx); err != nil {
			return err
		}
	}
	var targets, fresh []Target
	for _, which := range sh.Targets {
		switch {
		case !sh.inherited[which.Location]:
			targets = append(targets, which)
		case which.isWithin():
			fresh = append(fresh, Target{Location: which.Location})
		default:
			sh.Warn(fmt.Sprintf("view %q: the target %s stays with the table that this one was made from, "+
				"and this one keeps its state within itself", sh.Name, which.Location))
		}
	}
	if len(targets)+len(fresh) == 0 {
		fresh = append(fresh, sh.defaultTarget())
	}
	sh.Targets = append(targets, fresh...)
	for _, which := range fresh {
		// An earlier attempt may have made it.
		_, err := sh.openTarget(ctx, which)
		if errors.Is(err, errNoTarget) {
			sh.absent = append(sh.absent, which)
			err = sh.createTarget(ctx, sh.options, which)
		}
		if err != nil {
			return sh.failed(which, err)
		}
	}
	return nil
}

func (v *View) markedAsOurs(t *target, which Target) (bool, error) {
	if which.isWithin() || t.marker.Table == "" {
		return true, nil
	}
	root, err := store.Canonical(v.source.Root)
	return root == t.marker.Table || sameFolder(root, t.marker.Table), err
}
