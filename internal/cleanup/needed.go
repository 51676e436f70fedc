package cleanup

import (
	"cmp"
	"context"
	"errors"
	"io/fs"
	"maps"
	"math"
	"net/url"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// Referenced returns those of some names that a retained version of the table, or of any of its branches, refers to.
// It is the one proof that a file may be deleted, and fails unless it has seen every such version. The caller must
// know that no commit which is still under way can name the files.
//
// A name is that of a data, deletion or transaction file or of a folder of sidecars, or the uuid of a segment,
// a row map, a permutation or a record.
// Versions up to a given one are not read: they were there before the files.
func Referenced(ctx context.Context, s *table.Snapshot, after uint64, names []string) (map[string]bool, error) {
	r := newReferences(s, after, names)
	if err := r.catchUp(ctx); err != nil {
		return nil, err
	}
	maps.DeleteFunc(r.needed, func(_ string, needed bool) bool { return !needed })
	return r.needed, nil
}

// references finds which names the versions of a table and of its branches have. It goes by
// names and not by paths, since a branch reaches the table's files through a base path.
type references struct {
	table *table.Table
	// main is the root of the main branch. The table may be another branch, whose children lie beside it.
	main  string
	after uint64

	mu sync.Mutex
	// needed has a key for each name, and open counts those that are false.
	needed map[string]bool
	open   int
	// read has the manifests, histories and records that have been looked at.
	read map[string]bool
}

func newReferences(s *table.Snapshot, after uint64, names []string) *references {
	r := &references{table: s.Table, after: after, needed: map[string]bool{}, read: map[string]bool{}}
	r.main, _ = s.Main()
	for _, name := range names {
		r.needed[name] = false
	}
	r.open = len(r.needed)
	return r
}

func (r *references) note(names ...string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, name := range names {
		if needed, asked := r.needed[name]; asked && !needed && name != "" {
			r.needed[name] = true
			r.open--
		}
	}
}

// allNeeded reports whether nothing is left to prove.
func (r *references) allNeeded() bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.open == 0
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

// catchUp reads the manifests that it has not read yet, until it has found every name or has seen them all.
//
// Stock cleanup may remove a manifest at any time, even the newest of a listing once a rival has committed. What
// that named can live on in a successor that the listing does not have. Nor is a listing atomic: it can miss both.
// So it takes two listings in a row of which every manifest was read.
func (r *references) catchUp(ctx context.Context) error {
	const mostListings = 100
	var failures map[string]error
	wholeListings := 0
	for range mostListings {
		if wholeListings == 2 || r.allNeeded() {
			return nil
		}
		manifests, err := r.listManifests(ctx)
		if err != nil {
			return err
		}
		for _, manifest := range manifests {
			if err := failures[manifest]; err != nil {
				return err // it is still there, so it failed for another reason than a cleanup
			}
		}
		failures, err = r.readManifests(ctx, manifests)
		if err != nil {
			return err
		}
		wholeListings++
		if len(failures) > 0 {
			wholeListings = 0
		}
	}
	return errs.Conflict("versions of %s were removed while they were read, %d times over", r.table.Root, mostListings)
}

// readManifests returns, by location, why some could not be read.
func (r *references) readManifests(ctx context.Context, manifests []string) (map[string]error, error) {
	failures := map[string]error{}
	read := func(location string) {
		if r.allNeeded() {
			return
		}
		err := r.once(location, func() error { return r.readManifest(ctx, location) })
		if err != nil {
			r.mu.Lock()
			defer r.mu.Unlock()
			failures[location] = err
		}
	}
	if len(manifests) == 0 {
		return nil, nil
	}
	// The first alone, since it often has every name.
	read(manifests[0])
	rest := manifests[1:]
	err := parallel.Do(ctx, parallel.IOConcurrency, len(rest), func(_, i int) error {
		read(rest[i])
		return nil
	})
	return failures, err
}

// listManifests returns those that may name the files, detached ones too. The table's own come first, from the newest.
func (r *references) listManifests(ctx context.Context) ([]string, error) {
	own, err := r.manifestsOf(ctx, r.table.Root)
	if err != nil {
		return nil, err
	}
	slices.SortFunc(own, func(a, b string) int { return cmp.Compare(versionOf(b), versionOf(a)) })
	others, err := r.manifestsOfBranches(ctx)
	if err != nil {
		return nil, err
	}
	// A branch counts on from the version that it was made from, so the bound holds for it too.
	return slices.DeleteFunc(append(own, others...), func(location string) bool {
		version := versionOf(location)
		return version != 0 && version <= r.after
	}), nil
}

func (r *references) manifestsOf(ctx context.Context, root string) (manifests []string, err error) {
	dir := store.Join(root, table.VersionsDir)
	names, err := r.table.Store.List(ctx, dir)
	if err != nil {
		return nil, err
	}
	for _, name := range names {
		if isManifest(name) {
			manifests = append(manifests, store.Join(dir, name))
		}
	}
	if len(manifests) == 0 {
		return nil, errs.Corrupt("%s has no manifest", dir)
	}
	return manifests, nil
}

func (r *references) manifestsOfBranches(ctx context.Context) (manifests []string, err error) {
	refs, tree := store.Join(r.main, table.RefsDir, "branches"), store.Join(r.main, table.BranchesDir)
	files, err := r.table.Store.List(ctx, refs)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	var roots []string
	if r.main != r.table.Root {
		roots = append(roots, r.main)
	}
	for _, file := range files {
		escaped, isBranch := strings.CutSuffix(file, ".json")
		if !isBranch {
			continue
		}
		name, err := url.PathUnescape(escaped)
		if err != nil || store.CheckRelative(name) != nil {
			return nil, errs.Corrupt("%s does not name a branch", store.Join(refs, file))
		}
		roots = append(roots, store.Join(tree, name))
	}
	for _, root := range roots {
		some, err := r.manifestsOf(ctx, root)
		if err != nil {
			return nil, err
		}
		manifests = append(manifests, some...)
	}
	// A branch that is being created has its first manifest before it has a name.
	err = r.table.Store.Walk(ctx, tree, func(entry store.Entry) error {
		if isManifest(entry.Path) && path.Base(path.Dir(entry.Path)) == table.VersionsDir {
			manifests = append(manifests, store.Join(tree, entry.Path))
		}
		return nil
	})
	slices.Sort(manifests)
	return slices.Compact(manifests), err
}

func isManifest(name string) bool { return strings.HasSuffix(name, ".manifest") }

// versionOf takes a manifest's location, and returns 0 for one that is detached.
func versionOf(location string) uint64 {
	digits := strings.TrimSuffix(path.Base(location), ".manifest")
	number, err := strconv.ParseUint(digits, 10, 64)
	if err != nil {
		return 0
	}
	if len(digits) == 20 {
		return math.MaxUint64 - number
	}
	return number
}

func (r *references) readManifest(ctx context.Context, location string) error {
	root := location[:strings.LastIndex(location, "/"+table.VersionsDir+"/")]
	s, err := (&table.Table{Store: r.table.Store, Root: root}).ReadManifest(ctx, location)
	if err != nil {
		return err
	}
	files, err := s.Files(&table.History{})
	if err != nil {
		return err
	}
	waiting, err := s.Waiting()
	if err != nil {
		return err
	}
	moves, err := s.MoveKeys()
	if err != nil {
		return err
	}
	r.note(s.Manifest.TransactionFile)
	for _, file := range files {
		r.note(path.Base(file.Path), table.SidecarFolder(file.Path))
	}
	if err := r.noteManagedBlobs(ctx, s); err != nil {
		return err
	}
	for _, w := range waiting {
		r.note(w.ID.String())
	}
	for _, entry := range s.Indices {
		id := table.UUIDText(entry.Uuid)
		r.note(id)
		if entry.Name != table.HistoryName {
			continue
		}
		if err := r.once(id, func() error { return r.readHistory(ctx, s) }); err != nil {
			return err
		}
	}
	return parallel.Do(ctx, parallel.IOConcurrency, len(moves), func(_, i int) error {
		r.note(moves[i].ID)
		return r.once(moves[i].ID, func() error { return r.readRecord(ctx, moves[i].ID) })
	})
}

func (r *references) readHistory(ctx context.Context, s *table.Snapshot) error {
	history, err := s.History(ctx)
	if err != nil {
		return err
	}
	if history.Opaque {
		return errs.Unsupported("the history of %s has records that are not understood, and may name any row map", s)
	}
	for _, record := range history.Records {
		r.note(record.MapID())
	}
	return nil
}

func (r *references) readRecord(ctx context.Context, id string) error {
	record, err := r.table.ReadMoveRecord(ctx, id)
	if err != nil {
		return err
	}
	for _, move := range table.RecordsIn(record) {
		r.note(move.MapID())
	}
	return nil
}
