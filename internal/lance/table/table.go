// Package table reads Lance tables: versions, manifests, feature flags, deletion
// files, index segments and the fragment reuse history.
package table

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// The folders of a table.
const (
	VersionsDir     = "_versions"
	TransactionsDir = "_transactions"
	DataDir         = "data"
	DeletionsDir    = "_deletions"
	IndicesDir      = "_indices"
	RowMapsDir      = "_fri"
	RefsDir         = "_refs"
	BranchesDir     = "tree"
)

const (
	manifestSuffix = ".manifest"
	hintFile       = "latest_version_hint.json"
)

// Table is a table's location and the way that it names its manifests.
type Table struct {
	Store store.Store
	Root  string
	// Memory is the budget of the process, for the checks that planning makes. It may be zero; see Budget.
	Memory mem.Budget
	// inverted names hold 2^64-1 minus the version in 20 digits, so that the
	// newest sorts first. The older scheme holds the version itself.
	inverted bool
	// hinted says that the table had a hintFile when it was opened.
	hinted bool
	// staged names a staged manifest that the table had when it was opened, if any.
	staged string
}

// Open returns a version of the table at root, or its latest for version 0.
func Open(ctx context.Context, s store.Store, root string, version uint64) (*Snapshot, error) {
	t := &Table{Store: s, Root: root}
	// Only the hint among the versions is ever replaced, and we do not read it.
	store.Unchanging(s, t.Path(DataDir), t.Path(DeletionsDir), t.Path(IndicesDir), t.Path(VersionsDir),
		t.Path(TransactionsDir), t.Path(OwnDir, OwnMapsDir), t.Path(OwnDir, MovesDir))
	versions, err := t.list(ctx)
	if err != nil {
		return nil, err
	}
	if latest := versions[len(versions)-1]; version == 0 {
		snapshot, err := t.At(ctx, latest)
		if errors.Is(err, fs.ErrNotExist) && t.Superseded(ctx, latest) {
			return Open(ctx, s, root, 0)
		}
		return snapshot, err
	} else if !slices.Contains(versions, version) {
		return nil, errs.Invalid("%s has no version %d: its versions run from %d to %d, less any that were cleaned up",
			root, version, versions[0], versions[len(versions)-1])
	}
	return t.At(ctx, version)
}

// Budget returns Memory, or else what a small job has.
func (t *Table) Budget() mem.Budget {
	const smallJob = 64 << 20
	return cmp.Or(t.Memory, smallJob)
}

// Reopen returns the version that is now the latest.
func (t *Table) Reopen(ctx context.Context) (*Snapshot, error) {
	latest, err := Open(ctx, t.Store, t.Root, 0)
	if err != nil {
		return nil, err
	}
	latest.Memory = t.Memory
	return latest, nil
}

// Superseded reports whether a version that was the latest is no longer, and so may have been cleaned up.
func (t *Table) Superseded(ctx context.Context, version uint64) bool {
	versions, err := t.Versions(ctx)
	return err == nil && versions[len(versions)-1] > version
}

// Versions returns the versions that exist, in increasing order, and at least one.
func (t *Table) Versions(ctx context.Context) ([]uint64, error) {
	return (&Table{Store: t.Store, Root: t.Root}).list(ctx)
}

// VersionsToFollow is Versions for a writer. It refuses a table that has a staged manifest.
func (t *Table) VersionsToFollow(ctx context.Context) ([]uint64, error) {
	listed := &Table{Store: t.Store, Root: t.Root}
	versions, err := listed.list(ctx)
	if err != nil {
		return nil, err
	}
	return versions, listed.checkNotStaged()
}

// isStaged reports whether a name is that of a version's manifest, a hyphen and an id.
// The temporary files of ordinary commits start with a dot, or end in # and a number.
func isStaged(name string) bool {
	digits, _, found := strings.Cut(name, manifestSuffix+"-")
	_, err := strconv.ParseUint(digits, 10, 64)
	return found && err == nil
}

// checkNotStaged refuses a table whose versions are decided elsewhere: an external manifest
// store may have given the next version to a staged manifest that has no final name yet.
func (t *Table) checkNotStaged() error {
	if t.staged == "" {
		return nil
	}
	return errs.Unsupported("%s is a staged manifest, so the table's commits seem to go through an external "+
		"manifest store or a catalog, which remap would bypass; if none is in use and no writer is running, "+
		"delete the file", t.Path(VersionsDir, t.staged))
}

// list also notes what the names say of the table.
func (t *Table) list(ctx context.Context) (versions []uint64, err error) {
	dir := t.Path(VersionsDir)
	names, err := t.Store.List(ctx, dir)
	if err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	for _, name := range names {
		if isStaged(name) {
			t.staged = name
		}
		// Detached versions start with a letter.
		digits, isManifest := strings.CutSuffix(name, manifestSuffix)
		number, err := strconv.ParseUint(digits, 10, 64)
		if !isManifest || err != nil {
			continue
		}
		if len(versions) > 0 && t.inverted != (len(digits) == 20) {
			return nil, errs.Corrupt("%s mixes the two schemes of manifest names", dir)
		}
		t.inverted = len(digits) == 20
		if t.inverted {
			number = math.MaxUint64 - number
		}
		versions = append(versions, number)
	}
	if len(versions) == 0 && t.staged != "" {
		return nil, t.checkNotStaged()
	}
	if len(versions) == 0 {
		return nil, errs.Invalid("%s is not a Lance table: there is no manifest in %s", t.Root, dir)
	}
	slices.Sort(versions)
	t.hinted = slices.Contains(names, hintFile)
	return versions, nil
}

// UpdateHint keeps up a file that stock writers keep. Readers do not rely on it.
func (t *Table) UpdateHint(ctx context.Context, version uint64) {
	if t.hinted {
		hint := fmt.Appendf(nil, `{"version":%d}`, version)
		_ = store.WriteAll(ctx, t.Store, t.Path(VersionsDir, hintFile), store.Replace, hint)
	}
}

// SideBySide is how many manifests or segments are read at once. That pays only in a bucket, and each may take much
// memory.
func (t *Table) SideBySide() int {
	if store.IsRemote(t.Root) {
		return 4
	}
	return 1
}

// ReadAhead is for going through versions.
func ReadAhead[T any](t *Table, versions int, read func(i int) (T, error)) *parallel.Ahead[T] {
	return parallel.NewAhead(versions, func(T) int { return t.SideBySide() - 1 }, read)
}

// Path returns the location of something under the table's root.
func (t *Table) Path(parts ...string) string { return store.Join(t.Root, parts...) }

// Relative is the inverse of Path.
func (t *Table) Relative(location string) string { return store.Relative(t.Root, location) }

// ManifestPath returns where the manifest of a version lies.
func (t *Table) ManifestPath(version uint64) string {
	if t.inverted {
		return t.Path(VersionsDir, fmt.Sprintf("%020d%s", math.MaxUint64-version, manifestSuffix))
	}
	return t.Path(VersionsDir, fmt.Sprint(version, manifestSuffix))
}
