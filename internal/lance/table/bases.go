package table

import (
	"context"
	"crypto/sha256"
	"slices"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/store"
)

// Origins returns the bases through which a shallow clone or a branch reads the files of other tables.
//
// No field marks them. Lance adds one as a dataset root with the lowest free id, where a user's bases start at 1,
// and gives it no name unless it is a branch. A user's base that looks the same counts as one.
func (s *Snapshot) Origins() (origins []*pb.BasePath) {
	for _, base := range s.Manifest.BasePaths {
		isBranch := strings.HasSuffix(strings.TrimRight(base.Path, "/"), "/"+BranchesDir+"/"+base.GetName())
		if base.IsDatasetRoot && (base.Id == 0 || base.GetName() == "" || isBranch) {
			origins = append(origins, base)
		}
	}
	return origins
}

// OwnDataBases returns the bases, besides its root, to which the table writes its own data.
//
// A shallow clone or a branch has none. It inherits all bases of its original, and its manifest does not tell those
// from any that were added later.
func (s *Snapshot) OwnDataBases() []*pb.BasePath {
	if s.Manifest.GetBranch() != "" || len(s.Origins()) > 0 {
		return nil
	}
	return slices.Clone(s.Manifest.BasePaths)
}

// HoldsTable reports whether a base is the root of a table. Nothing may be written there, since that table's
// cleanup deletes the files that its own versions do not name.
func (s *Snapshot) HoldsTable(ctx context.Context, base *pb.BasePath) (bool, error) {
	root := strings.TrimRight(base.Path, "/")
	if !base.IsDatasetRoot {
		var isDataDir bool
		root, isDataDir = strings.CutSuffix(root, "/"+DataDir)
		if !isDataDir {
			return false, nil
		}
	}
	return store.Exists(ctx, s.Store, store.Join(root, VersionsDir, "."))
}

// DataDirOf returns the folder that has the data files of a base, or for nil those of the table's root.
func (s *Snapshot) DataDirOf(baseID *uint32) (string, error) {
	root, dataDir, err := s.baseRoot(baseID)
	if dataDir == "" {
		return strings.TrimRight(root, "/"), err
	}
	return store.Join(root, dataDir), nil
}

// baseRoot returns what the URIs of managed blobs in a base are relative to, and the data folder within that.
func (s *Snapshot) baseRoot(id *uint32) (root, dataDir string, err error) {
	if id == nil {
		return s.Root, DataDir, nil
	}
	at := slices.IndexFunc(s.Manifest.BasePaths, func(base *pb.BasePath) bool { return base.Id == *id })
	if at < 0 {
		return "", "", errs.Corrupt("%s does not list base %d", s, *id)
	}
	base := s.Manifest.BasePaths[at]
	if base.IsDatasetRoot {
		return base.Path, DataDir, nil
	}
	return base.Path, "", nil
}

// NewJobID returns a random uuid whose first 4 bytes are a checksum of the rest and of the table's location.
// Tables can share a base, and a copy of a table has its jobs too, so only this shows whose a job's files there are.
func (t *Table) NewJobID() uuid.UUID { return t.signJobID(uuid.New()) }

// MadeJobID reports whether an id is from NewJobID of a table at this location.
func (t *Table) MadeJobID(id uuid.UUID) bool { return t.signJobID(id) == id }

func (t *Table) signJobID(id uuid.UUID) uuid.UUID {
	root, err := store.Canonical(t.Root)
	if err != nil {
		root = t.Root // at worst the job is not recognized, and its files in bases stay
	}
	sum := sha256.Sum256(append([]byte(root), id[4:]...))
	copy(id[:4], sum[:])
	return id
}
