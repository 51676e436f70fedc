package view

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"path"
	"slices"
	"strings"
	"time"

	"github.com/rowremap/remap/internal/cleanup"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/store"
)

// graceNow is longer while a job runs, which may be about to commit to a target.
func (k *keeper) graceNow(ctx context.Context) (time.Duration, error) {
	now, err := readRunning(ctx, k.latest.Table)
	if len(now.leases) > 0 {
		return max(k.grace, pin.DefaultTTL), err
	}
	return k.grace, err
}

// sweep deletes a target's old versions and dead files.
func (k *keeper) sweep(ctx context.Context, t *table.Table, u *Upkeep) error {
	grace, err := k.graceNow(ctx)
	if err != nil {
		return err
	}
	latest, err := t.Reopen(ctx)
	if err != nil {
		return err
	}
	if err := k.expire(ctx, latest, grace, u); err != nil {
		return err
	}
	dead, err := cleanup.Run(ctx, latest, k.options, grace)
	if err != nil {
		return err
	}
	for _, item := range dead.Items {
		u.countFile(item.Bytes)
	}
	return nil
}

func (u *Upkeep) countFile(bytes int64) {
	u.Files++
	u.Bytes += bytes
}

// expire removes the versions that were replaced before the grace period, and the files that only
// they name. A target with tags or branches is left to stock cleanup.
func (k *keeper) expire(ctx context.Context, latest *table.Snapshot, grace time.Duration, u *Upkeep) error {
	// A walk follows no link, and only what it finds is deleted.
	sizes, hasRefs := map[string]int64{}, false
	err := latest.Store.Walk(ctx, latest.Root, func(entry store.Entry) error {
		if !entry.Folder && !entry.Link {
			sizes[latest.Path(entry.Path)] = entry.Size
			hasRefs = hasRefs || strings.HasPrefix(entry.Path, table.RefsDir+"/")
		}
		return nil
	})
	if err != nil {
		return err
	}
	versions, err := latest.Versions(ctx)
	if err != nil || hasRefs {
		return err
	}
	var manifests []string
	kept, doomed, old := map[string]bool{}, map[string]bool{}, false
	for _, version := range slices.Backward(versions) {
		s, err := latest.At(ctx, version)
		if errors.Is(err, fs.ErrNotExist) {
			return nil // stock cleanup is at the same work
		} else if err != nil {
			return err
		}
		files, err := s.Files(&table.History{})
		if err != nil {
			return err
		}
		files = append(files, table.StoredFile{Path: s.Path(table.TransactionsDir, s.Manifest.TransactionFile)})
		for _, file := range files {
			if !old {
				kept[file.Path] = true
			} else if !kept[file.Path] {
				doomed[file.Path] = true
			}
		}
		if old {
			manifests = append(manifests, s.ManifestPath(version))
		}
		committed := time.Unix(s.Manifest.Timestamp.GetSeconds(), int64(s.Manifest.Timestamp.GetNanos()))
		old = old || time.Since(committed) >= grace
	}
	remove := func(file string) error {
		if !k.options.DryRun {
			if err := store.Remove(ctx, latest.Store, file); err != nil {
				return err
			}
		}
		u.countFile(sizes[file])
		return nil
	}
	// The oldest first, and all before their files, so that each version that is there is whole.
	for _, manifest := range slices.Backward(manifests) {
		if _, found := sizes[manifest]; !found {
			return nil
		}
		if err := remove(manifest); err != nil {
			return err
		}
		u.OldVersions++
	}
	var names []string
	for file := range doomed {
		names = append(names, path.Base(file))
	}
	var referenced map[string]bool
	if !k.options.DryRun {
		if referenced, err = cleanup.Referenced(ctx, latest, 0, names); err != nil {
			return err
		}
	}
	for file := range doomed {
		if _, found := sizes[file]; !found || referenced[path.Base(file)] {
			continue
		}
		if err := remove(file); err != nil {
			return err
		}
	}
	return nil
}

// removeDropped deletes the targets within the table that no view has: those last written
// before the grace period, or only the one at a given location.
func (k *keeper) removeDropped(ctx context.Context, only string) (all []Upkeep, err error) {
	found, written := map[string]*Upkeep{}, map[string]time.Time{}
	// From further down, a walk would follow a link above it.
	err = k.latest.Store.Walk(ctx, k.latest.Path(table.OwnDir), func(entry store.Entry) error {
		below, within := strings.CutPrefix(path.Join(table.OwnDir, entry.Path), Dir+"/")
		name, _, _ := strings.Cut(below, "/")
		location := path.Join(Dir, name)
		inTarget := within && strings.HasSuffix(name, ".lance") && (name != below || entry.Folder)
		if !inTarget || only != "" && location != only {
			return nil
		}
		if found[location] == nil {
			found[location] = &Upkeep{Target: k.latest.Path(location), Dropped: true}
		}
		if entry.Modified.After(written[location]) {
			written[location] = entry.Modified
		}
		if !entry.Folder {
			found[location].countFile(entry.Size)
		}
		return nil
	})
	if err != nil || len(found) == 0 {
		return nil, err
	}
	// A view that is being created has a lease from before its target is there until it is in the table.
	grace, err := k.graceNow(ctx)
	if err != nil {
		return nil, err
	}
	head, err := k.latest.Reopen(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range Names(head) {
		d, err := Find(head, name)
		if err != nil {
			return nil, err
		}
		for _, which := range d.Targets {
			delete(found, which.Location)
		}
	}
	for _, location := range slices.Sorted(maps.Keys(found)) {
		if time.Since(written[location]) < grace {
			continue
		}
		all = append(all, *found[location])
		if !k.options.DryRun {
			// Once its versions are gone, it is no table that could be taken for whole.
			store.RemoveFolder(ctx, head.Store, head.Path(location, table.VersionsDir))
			store.RemoveFolder(ctx, head.Store, head.Path(location))
		}
	}
	return all, nil
}

// Drop removes a view, even one whose definition cannot be read, and the targets that lie
// within the table. It returns those that stay. Without such a view, there is nothing to do.
func Drop(
	ctx context.Context, latest *table.Snapshot, o commit.Options, name string,
) (outcome *commit.Outcome, kept []string, err error) {
	var targets []Target
	outcome, err = o.Amend(ctx, latest, func(_ context.Context, head *table.Snapshot, keys map[string]*string) error {
		targets = nil
		if Has(head, name) {
			keys[KeyPrefix+name] = nil
		}
		if d, err := Find(head, name); err == nil {
			targets = d.Targets
		}
		return nil
	})
	if err != nil {
		return outcome, nil, err
	}
	k := &keeper{options: o, latest: latest, grace: -time.Hour} // whatever the store's clock says
	for _, which := range targets {
		if !which.isWithin() {
			kept = append(kept, which.Location)
			continue
		}
		removed, err := k.removeDropped(ctx, which.Location)
		if len(removed) == 0 && !o.DryRun {
			cause := cmp.Or(err, errors.New("a job is running, or it is gone already"))
			o.Warn(fmt.Sprintf("%s stays until remap cleanup: %v", which.In(latest.Table), cause))
		}
	}
	return outcome, kept, nil
}
