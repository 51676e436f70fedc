package rewrite

import (
	"context"
	"errors"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowids"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/rowmap"
)

// Given is another engine's fragments and what says where its rows went, before they meet a table.
type Given struct {
	// move has the row map or the permutation, and its sources.
	move      table.Move
	mapFile   store.File
	mapDigest []byte
	// planned says that a job was planned with this very map, which was then compared with the sources' deletions.
	planned bool

	// addresses, unless nil, are what Rewrite makes the map from.
	addresses *oldAddresses
	// addressesDigest is set whenever the user gave addresses, also where a job has kept only the map.
	addressesDigest []byte

	fragments     []*pb.DataFragment
	fragmentsPath string
	// fragmentsJSON is the content of that file.
	fragmentsJSON []byte
}

// OpenGiven takes a row map or a permutation. It needs the sources only for a map that does not note them.
// The caller closes the result.
func OpenGiven(
	ctx context.Context, s store.Store, mapPath string, sources []rowmap.Source, fragmentsPath string,
) (*Given, error) {
	if mapPath == "" || fragmentsPath == "" {
		return nil, errs.Usage("a rewrite needs a row map and its new fragments")
	}
	g, err := readFragments(ctx, s, fragmentsPath)
	if err != nil {
		return nil, err
	}
	file, err := table.OpenMapFile(ctx, s, mapPath, 0, 0)
	if err != nil {
		return nil, err
	}
	if err := g.readMap(ctx, file, sources); err != nil {
		return nil, err
	}
	return g, nil
}

// OpenAddresses takes the old address of each row of the new fragments. Without sources, they are the
// fragments that the addresses name. The caller closes the result.
func OpenAddresses(
	ctx context.Context, s store.Store, in numfile.Input, sources []rowmap.Source, fragmentsPath string,
) (*Given, error) {
	if fragmentsPath == "" {
		return nil, errs.Usage("old addresses need their new fragments")
	}
	g, err := readFragments(ctx, s, fragmentsPath)
	if err != nil {
		return nil, err
	}
	g.addresses = newOldAddresses(in.Name(), g.fragments, sources)
	g.addressesDigest, err = g.addresses.read(ctx, in)
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

func readFragments(ctx context.Context, s store.Store, path string) (*Given, error) {
	data, err := store.ReadAll(ctx, s, path, MaxFragmentsBytes)
	if err != nil {
		return nil, err
	}
	fragments, err := ParseFragments(data)
	if err != nil {
		return nil, errs.At(err, "%s", path)
	}
	return &Given{fragments: fragments, fragmentsPath: path, fragmentsJSON: data}, nil
}

// readMap closes the file if it fails.
func (g *Given) readMap(ctx context.Context, file store.OpenFile, sources []rowmap.Source) error {
	move, err := table.ReadMapping(ctx, file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	move.Sources, err = SourcesOf(move.Mapping(), sources)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	g.mapDigest, err = Digest(ctx, file)
	if err != nil {
		return errors.Join(err, file.Close())
	}
	g.move = move
	g.mapFile = file
	return nil
}

// Close closes the map, and drops the copy of the addresses.
func (g *Given) Close() error {
	if g.addresses != nil {
		g.addresses.close()
	}
	return table.Moves{g.move}.Close()
}

// TableVersion is the one that a map from [OpenGiven] notes, or zero.
func (g *Given) TableVersion() uint64 { return g.move.Mapping().TableVersion() }

// TransactionID is the same for the same input and data files on the same version.
func (g *Given) TransactionID(readVersion uint64) uuid.UUID {
	if g.addressesDigest != nil {
		return transactionID(readVersion, g.fragments, g.addressesDigest)
	}
	return transactionID(readVersion, g.fragments, g.mapDigest)
}

// Rewrite checks all that was given against the version that was read.
func (g *Given) Rewrite(
	ctx context.Context, read *table.Snapshot, deferred bool, resources reindex.Resources,
) (*Rewrite, error) {
	return g.rewrite(ctx, read, deferred, resources, false)
}

// rewrite leaves the row ids and versions that the fragments lack to the caller, if that spills them.
func (g *Given) rewrite(
	ctx context.Context, read *table.Snapshot, deferred bool, resources reindex.Resources, spills bool,
) (*Rewrite, error) {
	sources, err := g.fit(ctx, read, resources)
	if err != nil {
		return nil, err
	}
	id := g.TransactionID(read.Version()).String()
	move := &Move{
		Map: g.move.Map, Permutation: g.move.Permutation, File: g.mapFile, MapID: MapID(id, g.mapDigest),
		Sources: sources, fromAddresses: g.addressesDigest != nil,
	}
	rewrite := &Rewrite{Read: read, ID: id, Moves: []*Move{move}, Defer: deferred, Spills: spills}
	if err := rewrite.CheckDeferrable(); err != nil {
		return nil, err
	}
	if err := move.take(ctx, read, g.fragments); err != nil {
		return nil, errs.At(err, "%s", g.fragmentsPath)
	}
	switch {
	case !read.StableRowIDs():
	case !move.fromAddresses || slices.ContainsFunc(move.Destinations, hasRowIDs):
		err = errs.At(move.checkLineage(ctx, read, resources, !spills), "%s", g.fragmentsPath)
	case !spills:
		err = move.GiveLineage(ctx, read, nil, resources)
	}
	if err != nil {
		return nil, err
	}
	return rewrite, nil
}

func hasRowIDs(fragment *pb.DataFragment) bool { return hasSequence(fragment, rowids.RowID) }

// fit returns the sources as the version has them. It makes the map if the user gave addresses.
func (g *Given) fit(ctx context.Context, read *table.Snapshot, r reindex.Resources) ([]table.RowCount, error) {
	if g.planned {
		return g.countSources(ctx, read)
	}
	if g.addresses != nil {
		file, err := g.addresses.toMap(ctx, read, r)
		if err != nil {
			return nil, err
		}
		if err := g.readMap(ctx, file, nil); err != nil {
			return nil, err
		}
	}
	sources, err := read.FitMove(ctx, g.move, r.Threads)
	return table.RowCountsOf(sources), err
}

// countSources spares each task of a job the deletions of all sources. The commit compares the map with them again.
func (g *Given) countSources(ctx context.Context, read *table.Snapshot) ([]table.RowCount, error) {
	ids := make([]uint32, len(g.move.Sources))
	for i, source := range g.move.Sources {
		ids[i] = source.ID
	}
	counts, err := read.RowCounts(ctx, ids)
	if err != nil {
		return nil, err
	}
	for i, count := range counts {
		if planned := g.move.Sources[i].Rows; count.Rows != planned {
			return nil, errs.Corrupt("fragment %d has %d rows in %s, but %d in the job's plan",
				count.ID, count.Rows, read, planned)
		}
	}
	return counts, nil
}
