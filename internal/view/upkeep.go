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
	// OrphanStates, with OrphanRows, are needed by no version. So are SparedStates, but a job may be about to commit
	// them.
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
			r.leases[l.ID.String()] = true
			r.versions = append(r.versions, l.Version)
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
func Tidy(
	ctx context.Context, t *table.Table, o commit.Options, grace time.Duration, r Resources,
) (all []Upkeep, err error) {
	k := &keeper{Resources: r, options: o.Housekeeping(), grace: grace}
	views, err := k.load(ctx, t)
	if err != nil {
		return nil, errs.At(err, "the views' targets were left as they are")
	}
	for _, n := range views {
		for _, which := range n.stored.Targets {
			u := Upkeep{View: n.stored.Name, Target: which.In(t)}
			if n.view == nil {
				u.Err = fmt.Errorf("the view fits no version of the table; %w", errUnfit)
				all = append(all, u)
				continue
			}
			inherited, err := n.view.isInherited(ctx, which)
			if inherited {
				continue
			}
			if err != nil {
				u.Err = err
			} else {
				u.Err = k.tidy(ctx, n, which, &u)
			}
			all = append(all, u)
		}
	}
	dropped, err := k.removeDropped(ctx, "")
	return append(all, dropped...), cmp.Or(err, ctx.Err())
}

// load reads the leases before the versions, since a job gives up its lease after it has committed.
func (k *keeper) load(ctx context.Context, t *table.Table) (views []*needs, err error) {
	if k.running, err = readRunning(ctx, t); err != nil {
		return nil, err
	}
	if k.latest, err = t.Reopen(ctx); err != nil {
		return nil, err
	}
	return k.readNeeds(ctx)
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
	if err != nil {
		return nil, err
	}
	unseen := slices.DeleteFunc(slices.Clone(k.versions), func(version uint64) bool { return version == 0 })
	for i, version := range versions {
		s, err := k.latest.At(ctx, version)
		switch gone := errors.Is(err, fs.ErrNotExist); {
		case gone && i < len(versions)-1:
			continue // cleaned up just now
		case gone && k.latest.Superseded(ctx, version):
			return k.readNeeds(ctx) // its successor, which the listing lacks, may need the same state
		case err != nil:
			return nil, err
		}
		for _, n := range views {
			if err := n.add(ctx, s); err != nil {
				return nil, err
			}
			if slices.Contains(unseen, s.Version()) {
				n.lowerFloors(s)
			}
		}
		k.latest = s
		unseen = slices.DeleteFunc(unseen, func(other uint64) bool { return other == version })
	}
	if len(unseen) > 0 {
		for _, n := range views {
			clear(n.floors)
		}
	}
	return views, nil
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
	t, err := n.view.openTarget(ctx, which)
	if err != nil {
		return err
	}
	if owner, err := n.view.otherOwner(ctx, t, which); owner != "" || err != nil {
		return cmp.Or(err, errs.Unsupported("it belongs to the view of %s", owner))
	}
	// Above the watermark lies what was shipped for a commit that has not landed, and may never.
	isOrphan := func(e *entry) bool {
		abandoned := len(k.leases) == 0 && time.Since(time.Unix(e.shipped, 0)) >= k.grace
		return !n.ids[e.ID] && (e.version <= n.floors[which.Location] || abandoned)
	}
	files, small := t.untidy(), []string{}
	for _, file := range slices.Sorted(maps.Keys(t.files)) {
		orphans := slices.DeleteFunc(slices.Clone(t.files[file]), func(e *entry) bool { return !isOrphan(e) })
		unneeded := slices.DeleteFunc(slices.Clone(t.files[file]), func(e *entry) bool { return n.ids[e.ID] })
		u.OrphanStates += len(orphans)
		u.OrphanRows += rowsOf(orphans)
		u.SparedStates += len(unneeded) - len(orphans)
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
	u.MergedFiles = len(files)
	merge := func() error {
		c, err := t.retiring(ctx, files, func(e *entry) bool { return !isOrphan(e) }, k.Threads)
		if err != nil {
			return err
		}
		if u.OrphanStates > 0 {
			c.confirm = func(ctx context.Context) error { return k.confirm(ctx, n, t, isOrphan) }
		}
		return t.commit(ctx, k.options, c)
	}
	if len(files)+len(t.foreign) > 0 && !k.options.DryRun {
		if err := merge(); err != nil {
			*u = Upkeep{View: u.View, Target: u.Target}
			return err
		}
	}
	return k.sweep(ctx, t.Table, u)
}

// confirm looks once more, just before orphans go, for a job or a version that may have taken one up.
func (k *keeper) confirm(ctx context.Context, n *needs, t *target, isOrphan func(*entry) bool) error {
	now, err := readRunning(ctx, k.latest.Table)
	if err != nil {
		return err
	}
	for id := range now.leases {
		if !k.leases[id] {
			return errs.Conflict("a job has started meanwhile")
		}
	}
	versions, err := k.latest.Versions(ctx)
	if err != nil {
		return err
	}
	later := &needs{stored: n.stored, view: n.view, ids: map[string]bool{}}
	for _, version := range versions {
		if version <= k.latest.Version() {
			continue
		}
		s, err := k.latest.At(ctx, version)
		if err != nil {
			return err
		}
		if err := later.add(ctx, s); err != nil {
			return err
		}
	}
	for id := range later.ids {
		if e := t.states[id]; e != nil && isOrphan(e) {
			return errs.Conflict("a new version needs state that none did")
		}
	}
	return nil
}
