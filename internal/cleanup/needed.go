package cleanup

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strings"
	"sync"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
)

// references finds which items the versions of a table and of its branches name. It goes by
// names and not by paths, since a branch reaches the table's files through a base path.
type references struct {
	table *table.Table

	mu sync.Mutex
	// needed has a key for the name of each item.
	needed map[string]bool
	// read has the manifests, histories and records that have been looked at.
	read map[string]bool
}

func newReferences(t *table.Table, items []*Item) *references {
	r := &references{table: t, needed: map[string]bool{}, read: map[string]bool{}}
	for _, item := range items {
		r.needed[item.name] = false
	}
	return r
}

func (r *references) note(names ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		if _, isItem := r.needed[name]; isItem && name != "" {
			r.needed[name] = true
		}
	}
}

// once calls read unless that has succeeded for the key before.
func (r *references) once(key string, read func() error) error {
	r.mu.Lock()
	done := r.read[key]
	r.mu.Unlock()
	if done {
		return nil
	}
	err := read()
	r.mu.Lock()
	defer r.mu.Unlock()
	r.read[key] = r.read[key] || err == nil
	return err
}

// catchUp reads the manifests that it has not read yet.
func (r *references) catchUp(ctx context.Context) error {
	for {
		manifests, err := r.listManifests(ctx)
		if err != nil {
			return err
		}
		failures := make([]error, len(manifests))
		err = parallel.Do(ctx, parallel.Waiting, len(manifests), func(_, i int) error {
			failures[i] = r.once(manifests[i], func() error { return r.readManifest(ctx, manifests[i]) })
			return nil
		})
		if err != nil || errors.Join(failures...) == nil {
			return err
		}
		// One that stock cleanup took meanwhile has a successor, which the listing may have missed.
		left, err := r.listManifests(ctx)
		for i := 0; err == nil && i < len(manifests); i++ {
			if _, stays := slices.BinarySearch(left, manifests[i]); stays {
				err = failures[i]
			}
		}
		if err != nil {
			return err
		}
	}
}

// listManifests returns them sorted, detached ones too.
func (r *references) listManifests(ctx context.Context) (manifests []string, err error) {
	t := r.table
	branches, err := t.Store.List(ctx, t.Path(table.RefsDir, "branches"))
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	dirs := []string{t.Path(table.VersionsDir)}
	for _, file := range branches {
		if escaped, isBranch := strings.CutSuffix(file, ".json"); isBranch {
			name, err := url.PathUnescape(escaped)
			if err != nil || store.CheckRelative(name) != nil {
				return nil, fault.Corrupt("%s does not name a branch", t.Path(table.RefsDir, "branches", file))
			}
			dirs = append(dirs, t.Path(table.BranchesDir, name, table.VersionsDir))
		}
	}
	for _, dir := range dirs {
		names, err := t.Store.List(ctx, dir)
		if names = slices.DeleteFunc(names, func(name string) bool { return !isManifest(name) }); err != nil || len(names) == 0 {
			return nil, cmp.Or(err, fault.Corrupt("%s has no manifest", dir))
		}
		for _, name := range names {
			manifests = append(manifests, store.Join(dir, name))
		}
	}
	// A branch that is being created has its first manifest before it has a name.
	err = t.Store.Walk(ctx, t.Path(table.BranchesDir), func(entry store.Entry) error {
		if isManifest(entry.Path) && path.Base(path.Dir(entry.Path)) == table.VersionsDir {
			manifests = append(manifests, t.Path(table.BranchesDir, entry.Path))
		}
		return nil
	})
	slices.Sort(manifests)
	return slices.Compact(manifests), err
}

func isManifest(name string) bool { return strings.HasSuffix(name, ".manifest") }

func (r *references) readManifest(ctx context.Context, location string) error {
	root := location[:strings.LastIndex(location, "/"+table.VersionsDir+"/")]
	s, err := (&table.Table{Store: r.table.Store, Root: root}).ReadManifest(ctx, location)
	if err != nil {
		return err
	}
	files, filesErr := s.Files(&table.History{})
	waiting, waitingErr := s.Waiting()
	moves, movesErr := s.MoveKeys()
	if err := cmp.Or(filesErr, waitingErr, movesErr); err != nil {
		return err
	}
	names := []string{s.Manifest.TransactionFile}
	for _, file := range files {
		names = append(names, path.Base(file.Path))
	}
	for _, w := range waiting {
		names = append(names, w.ID.String())
	}
	for _, entry := range s.Indices {
		id := table.UUIDText(entry.Uuid)
		if names = append(names, id); entry.Name == table.HistoryName {
			err = cmp.Or(err, r.once(id, func() error { return r.readHistory(ctx, s) }))
		}
	}
	for _, move := range moves {
		names, err = append(names, move.ID), cmp.Or(err, r.once(move.ID, func() error { return r.readRecord(ctx, move.ID) }))
	}
	r.note(names...)
	return err
}

func (r *references) readHistory(ctx context.Context, s *table.Snapshot) error {
	history, err := s.History(ctx)
	if err != nil {
		return err
	} else if history.Opaque {
		return fault.Unsupported("the history of %s has records that are not understood, and may name any row map", s)
	}
	for _, record := range history.Records {
		r.note(record.GetStablePartition().GetMapId())
	}
	return nil
}

func (r *references) readRecord(ctx context.Context, id string) error {
	record, err := r.table.ReadMoveRecord(ctx, id)
	for _, transition := range record.GetTransitions() {
		r.note(transition.GetStablePartition().GetMapId())
	}
	return err
}
