// Package cleanup removes what remap wrote and nothing needs.
//
// It must never delete a file of a commit that is about to land, even if that
// commit's process stood still for longer than its lease. So the two each leave word
// and then look for the other's. Cleanup posts a notice of what it will delete, and then
// reads the leases. A commit holds a lease, and on each attempt looks for notices. If
// cleanup finds a commit's lease, it takes the next version itself, which is the one that
// any attempt that missed the notice was aiming for. Last, it reads the new manifests.
package cleanup

import (
	"context"
	"path"
	"slices"
	"time"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// fenceKey gives a commit that only takes a version something to change.
const fenceKey = table.OwnKeyPrefix + "cleaned"

// noticeTTL is short, since a killed cleanup's notice holds up a rerun that finds its old files doomed.
const noticeTTL = 5 * time.Minute

const nothingDeleted = "nothing was deleted"

// Result is what a cleanup removed, or in a dry run would.
type Result struct {
	Items []*Item
	// Running are kept for a running job, and Recent because of the grace period. No version names them.
	Running, Recent []*Item
	// Commit is that which removed the expired pins, if any.
	Commit *commit.Outcome
}

type cleaner struct {
	*table.Table
	Result
	references *references
	// before is the time from which on files are recent.
	before time.Time
}

// Run leaves alone what was written within the grace period.
func Run(ctx context.Context, latest *table.Snapshot, options commit.Options, grace time.Duration) (*Result, error) {
	c := &cleaner{Table: latest.Table, before: time.Now().Add(-grace)}
	items, err := findItems(ctx, latest)
	if err != nil {
		return nil, err
	}
	c.Items = items
	var names []string
	for _, item := range c.Items {
		names = append(names, item.name)
	}
	c.references = newReferences(latest, 0, names)
	leases, err := pin.Leases(ctx, c.Table, pin.Kinds...)
	if err != nil {
		return nil, errs.At(err, nothingDeleted)
	}
	if err := c.keepNeeded(ctx, leases); err != nil {
		return nil, errs.At(err, nothingDeleted)
	}
	if options.DryRun || len(c.Items) == 0 {
		c.Commit, err = options.Amend(ctx, latest, fence(false))
	} else {
		err = c.announceAndDelete(ctx, latest, options)
	}
	return &c.Result, err
}

// fence is an edit that forces a commit, or not. Any commit also removes the expired pins.
func fence(needed bool) commit.Edit {
	return func(_ context.Context, _ *table.Snapshot, keys map[string]*string) error {
		if needed {
			keys[fenceKey] = new(time.Now().UTC().Format(time.RFC3339Nano))
		}
		return nil
	}
}

// announceAndDelete follows the protocol that the package's comment describes.
func (c *cleaner) announceAndDelete(ctx context.Context, latest *table.Snapshot, options commit.Options) error {
	notice := pin.Lease{Kind: pin.ForCleanup, ID: naming.NewMark().NewID()}
	for _, item := range c.Items {
		notice.Doomed = append(notice.Doomed, item.files...)
	}
	posted, err := notice.Hold(ctx, c.Table, min(options.TTL(), noticeTTL), options.Warn)
	if err != nil {
		return err
	}
	defer posted.Release(ctx)
	leases, err := pin.Leases(ctx, c.Table, pin.Kinds...)
	if err != nil {
		return errs.At(err, nothingDeleted)
	}
	committing := slices.ContainsFunc(leases, func(l pin.Lease) bool { return l.Kind == pin.ForCommit })
	c.Commit, err = options.Amend(ctx, latest, fence(committing))
	if err != nil {
		return errs.At(err, nothingDeleted)
	}
	if err := c.keepNeeded(ctx, leases); err != nil {
		return errs.At(err, nothingDeleted)
	}
	return c.remove(ctx, func(location string) error {
		lapsed, err := posted.Refresh(ctx)
		if err != nil {
			return err
		}
		if lapsed {
			return errs.Conflict("cleanup stood still for so long that others no longer heed it")
		}
		return store.Remove(ctx, c.Store, location)
	})
}

// keepNeeded takes out of the items those that something needs. The leases must have been read
// before the manifests, since a job gives up its lease after it has committed.
func (c *cleaner) keepNeeded(ctx context.Context, leases []pin.Lease) error {
	if err := c.references.catchUp(ctx); err != nil {
		return err
	}
	head, err := c.Reopen(ctx)
	if err != nil {
		return err
	}
	pins, err := pin.List(head)
	if err != nil {
		return err
	}
	running := map[naming.Mark]bool{}
	for _, p := range pins {
		c.references.note(p.ID.String())
		if !p.Expired() {
			running[naming.MarkOf(p.ID)] = true
		}
	}
	for _, l := range leases {
		if l.Expired() {
			continue
		}
		c.references.note(l.ID.String())
		running[l.Mark()] = true
		if l.Kind == pin.ForCommit {
			running[""] = true // a commit also writes files that have no mark
		}
	}
	recent := c.recentJobs()
	c.Items = slices.DeleteFunc(c.Items, func(item *Item) bool {
		switch {
		case item.Kind != Job && c.references.needed[item.name]:
		case running[item.mark] && item.Kind != Lease:
			c.Running = append(c.Running, item)
		case item.Modified.After(c.before) || recent[item.mark]:
			c.Recent = append(c.Recent, item)
		default:
			return false
		}
		return true
	})
	return nil
}

// recentJobs returns the marks of the jobs that can be resumed and have recently written anything. Those stay whole.
func (c *cleaner) recentJobs() map[naming.Mark]bool {
	recent := map[naming.Mark]bool{}
	for _, item := range c.Items {
		if item.Kind == Job {
			recent[item.mark] = false
		}
	}
	for _, item := range c.Items {
		if _, isJob := recent[item.mark]; isJob && item.Modified.After(c.before) {
			recent[item.mark] = true
		}
	}
	return recent
}

func (c *cleaner) remove(ctx context.Context, removeFile func(string) error) error {
	var outside, plans, others, folders []string
	for _, item := range c.Items {
		// A job's folder is what leads to its files in the bases, so those go first.
		if item.outside {
			outside = append(outside, item.Path)
			continue
		}
		for _, file := range item.files {
			// Once its plan is gone, nothing goes on with a job.
			if item.Kind == Job && path.Base(file) == "plan.json" {
				plans = append(plans, c.Path(file))
			} else {
				others = append(others, c.Path(file))
			}
		}
		folders = append(folders, item.folders...)
	}
	for _, files := range [][]string{outside, plans, others} {
		err := parallel.Do(ctx, parallel.IOConcurrency, len(files), func(_, i int) error {
			return removeFile(files[i])
		})
		if err != nil {
			return err
		}
	}
	for _, folder := range slices.Backward(folders) {
		_ = c.Store.Delete(ctx, c.Path(folder)) // it stays if it has something that is not ours
	}
	return nil
}
