package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"
	"time"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
)

// Upkeep is what was done to a target, or in a dry run would be.
type Upkeep struct {
	View, Target string
	// OrphanStates, with OrphanRows, are needed by no version. So are SparedStates, but a job may be about to commit them.
	OrphanStates, SparedStates int
	OrphanRows                 int64
	// MergedFiles were small, or had orphans, and were written anew together.
	MergedFiles int
	// OldVersions are the target's own. Files and Bytes count all that was deleted.
	OldVersions, Files int
	Bytes              int64
	// Dropped says that no view has the target any more, so that all of it goes.
	Dropped bool
	// Err is why the target was left as it is.
	Err error
}

// running is what the unexpired leases of a table say.
type running struct {
	leases map[string]bool
	// versions are those that jobs were planned on.
	versions []uint64
}

func readRunning(ctx context.Context, t *table.Table) (running, error) {
	leases, err := pin.Leases(ctx, t, pin.ForJob, pin.ForCommit)
	r := running{leases: map[string]bool{}}
	for _, l := range leases {
		if !l.Expired() {
			r.leases[l.ID.String()], r.versions = true, append(r.versions, l.Version)
		}
	}
	return r, err
}

// keeper looks after the targets of a table.
type keeper struct {
	Resources
	options commit.Options
	grace   time.Duration
	running
	latest *table.Snapshot
}

// needs is what the versions of a table need of one view.
type needs struct {
	stored *Definition
	// view is bound to the newest version that it fits.
	view *View
	ids  map[string]bool
	// floors has, by target, the watermark up to which no running job has shipped.
	floors map[string]uint64
}

// Tidy removes the state that no version of the table needs, merges the small files of its targets, and
// deletes the files that they no longer need. It changes nothing if any version cannot be read.
func Tidy(ctx context.Context, t *table.Table, o commit.Options, grace time.Duration, r Resources) (all []Upkeep, err error) {
	k := &keeper{Resources: r, options: o.Housekeeping(), grace: grace}
	// In this order, since a job gives up its lease after it has committed.
	if k.running, err = readRunning(ctx, t); err == nil {
		k.latest, err = table.Open(ctx, t.Store, t.Root, 0)
	}
	var views []*needs
	if err == nil {
		views, err = k.readNeeds(ctx)
	}
	if err != nil {
		return nil, errs.At(err, "the views' targets were left as they are")
	}
	for _, n := range views {
		for _, which := range n.stored.Targets {
			u := Upkeep{View: n.stored.Name, Target: which.In(t)}
			inherited := false
			if n.view != nil {
				inherited, u.Err = n.view.isInherited(ctx, which)
			}
			if inherited {
				continue
			}
			if u.Err == nil {
				u.Err = k.tidy(ctx, n, which, &u)
			}
			all = append(all, u)
		}
	}
	dropped, err := k.removeDropped(ctx, "")
	return append(all, dropped...), cmp.Or(err, ctx.Err())
}

func (k *keeper) readNeeds(ctx context.Context) (views []*needs, err error) {
	for _, name := range Names(k.latest) {
		d, err := Find(k.latest, name)
		if err != nil {
			return nil, err
		}
		n := &needs{stored: d, ids: map[string]bool{}, floors: map[string]uint64{}}
		for _, which := range d.Targets {
			n.floors[which.Location] = which.Watermark
		}
		views = append(views, n)
	}
	if len(views) == 0 {
		return nil, nil
	}
	versions, err := k.latest.Versions(ctx)
	unseen := slices.DeleteFunc(slices.Clone(k.versions), func(version uint64) bool { return version == 0 })
	for i := 0; err == nil && i < len(versions); i++ {
		s, atErr := k.latest.At(ctx, versions[i])
		if errors.Is(atErr, fs.ErrNotExist) && i < len(versions)-1 {
			continue // cleaned up just now
		} else if errors.Is(atErr, fs.ErrNotExist) && k.latest.Superseded(ctx, versions[i]) {
			return k.readNeeds(ctx) // its successor, which the listing lacks, may need the same state
		} else if atErr != nil {
			return nil, atErr
		}
		for _, n := range views {
			if err := n.add(ctx, s); err != nil {
				return nil, err
			}
			if slices.Contains(unseen, s.Version()) {
				n.lowerFloors(s)
			}
		}
		k.latest, unseen = s, slices.DeleteFunc(unseen, func(version uint64) bool { return version == s.Version() })
	}
	for i := 0; len(unseen) > 0 && i < len(views); i++ {
		clear(views[i].floors)
	}
	return views, err
}

func (n *needs) add(ctx context.Context, s *table.Snapshot) error {
	// Going on from the version before spares a walk back to each rename.
	d := n.stored
	if n.view != nil && n.view.source.Version() >= d.Seen {
		d = new(*n.view.Definition)
		d.Seen = n.view.source.Version()
	}
	v, err := d.Bind(ctx, s)
	if errors.Is(err, errUnfit) {
		return nil
	} else if err != nil {
		return err
	}
	n.view = v
	for _, fragment := range s.Manifest.Fragments {
		n.ids[v.identity(fragment)] = true
	}
	return nil
}

// lowerFloors takes the version of a running job. Whatever that has shipped is above its watermarks.
func (n *needs) lowerFloors(s *table.Snapshot) {
	then := map[string]uint64{}
	if d, err := Find(s, n.stored.Name); err == nil && d.digest() == n.stored.digest() {
		for _, which := range d.Targets {
			then[which.Location] = which.Watermark
		}
	}
	for location, floor := range n.floors {
		n.floors[location] = min(floor, then[location])
	}
}

// smallRows is the size below which a file is worth merging with others.
const smallRows = fileRows / 4

func (k *keeper) tidy(ctx context.Context, n *needs, which Target, u *Upkeep) error {
	if n.view == nil {
		return fmt.Errorf("the view fits no version of the table; %w", errUnfit)
	}
	t, err := n.view.openTarget(ctx, which)
	if err != nil {
		return err
	}
	if owner, err := n.view.otherOwner(ctx, t, which); owner != "" || err != nil {
		return cmp.Or(err, errs.Unsupported("it belongs to the view of %s", owner))
	}
	// Above the watermark lies what was shipped for a commit that has not landed, and may never.
	isOrphan := func(e *entry) bool {
		return !n.ids[e.ID] && (e.version <= n.floors[which.Location] || len(k.leases) == 0 && time.Since(time.Unix(e.shipped, 0)) >= k.grace)
	}
	files, small := t.untidy(), []string{}
	for _, file := range slices.Sorted(maps.Keys(t.files)) {
		orphans := slices.DeleteFunc(slices.Clone(t.files[file]), func(e *entry) bool { return !isOrphan(e) })
		u.OrphanStates, u.OrphanRows = u.OrphanStates+len(orphans), u.OrphanRows+rowsOf(orphans)
		u.SparedStates += len(slices.DeleteFunc(slices.Clone(t.files[file]), func(e *entry) bool { return n.ids[e.ID] })) - len(orphans)
		if len(orphans) > 0 {
			files = append(files, file)
		} else if rowsOf(t.files[file]) < smallRows {
			small = append(small, file)
		}
	}
	if len(small) > 1 || len(files) > 0 {
		files = append(files, small...)
	}
	slices.Sort(files)
	files = slices.Compact(files)
	if u.MergedFiles = len(files); len(files)+len(t.foreign) > 0 && !k.options.DryRun {
		c, err := t.retiring(ctx, files, func(e *entry) bool { return !isOrphan(e) }, k.Threads)
		if u.OrphanStates > 0 {
			c.confirm = func(ctx context.Context) error { return k.confirm(ctx, n, t, isOrphan) }
		}
		if err == nil {
			err = t.commit(ctx, k.options, c)
		}
		if err != nil {
			*u = Upkeep{View: u.View, Target: u.Target}
			return err
		}
	}
	return k.sweep(ctx, t.Table, u)
}

// confirm looks once more, just before orphans go, for a job or a version that may have taken one up.
func (k *keeper) confirm(ctx context.Context, n *needs, t *target, isOrphan func(*entry) bool) error {
	now, err := readRunning(ctx, k.latest.Table)
	for id := range now.leases {
		if !k.leases[id] {
			return errs.Conflict("a job has started meanwhile")
		}
	}
	versions, listErr := k.latest.Versions(ctx)
	later := &needs{stored: n.stored, view: n.view, ids: map[string]bool{}}
	for _, version := range versions {
		if err = cmp.Or(err, listErr); err == nil && version > k.latest.Version() {
			var s *table.Snapshot
			if s, err = k.latest.At(ctx, version); err == nil {
				err = later.add(ctx, s)
			}
		}
	}
	for id := range later.ids {
		if e := t.states[id]; e != nil && isOrphan(e) {
			return errs.Conflict("a new version needs state that none did")
		}
	}
	return cmp.Or(err, listErr)
}
