package rewrite

import (
	"context"
	"errors"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// Given is another engine's row map and fragments, before they meet a table.
type Given struct {
	Map       *rowmap.Reader
	mapFile   store.File
	mapDigest []byte
	sources   []rowmap.Source

	fragments     []*pb.DataFragment
	fragmentsPath string
	// fragmentsJSON is the content of that file.
	fragmentsJSON []byte
}

// OpenGiven needs the sources only for a map that does not note them. The caller closes the result.
func OpenGiven(
	ctx context.Context, s store.Store, mapPath string, sources []rowmap.Source, fragmentsPath string,
) (*Given, error) {
	if mapPath == "" || fragmentsPath == "" {
		return nil, errs.Usage("a rewrite needs a row map and its new fragments")
	}
	data, err := store.ReadAll(ctx, s, fragmentsPath, MaxFragmentsBytes)
	if err != nil {
		return nil, err
	}
	g := &Given{fragmentsPath: fragmentsPath, fragmentsJSON: data}
	g.fragments, err = ParseFragments(data)
	if err != nil {
		return nil, errs.At(err, "%s", fragmentsPath)
	}
	g.Map, g.mapFile, err = table.OpenMap(ctx, s, mapPath, 0, 0)
	if err != nil {
		return nil, err
	}
	g.sources, err = SourcesOf(g.Map, sources)
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	g.mapDigest, err = Digest(ctx, g.mapFile)
	if err != nil {
		return nil, errors.Join(err, g.Close())
	}
	return g, nil
}

// Close closes the map.
func (g *Given) Close() error { return g.Map.Close() }

// TransactionID is the same for the same map and data files on the same version.
func (g *Given) TransactionID(readVersion uint64) uuid.UUID {
	return transactionID(readVersion, g.fragments, g.mapDigest)
}

// Rewrite checks the map and the fragments against the version that was read.
func (g *Given) Rewrite(ctx context.Context, read *table.Snapshot, threads int) (*Rewrite, error) {
	sources, err := read.Fit(ctx, g.Map, g.sources, true, threads)
	if err != nil {
		return nil, err
	}
	id := g.TransactionID(read.Version()).String()
	move := &Move{Map: g.Map, File: g.mapFile, MapID: MapID(id, g.mapDigest), Sources: table.RowCountsOf(sources)}
	if err := move.take(ctx, read, g.fragments); err != nil {
		return nil, errs.At(err, "%s", g.fragmentsPath)
	}
	return &Rewrite{Read: read, ID: id, Moves: []*Move{move}}, nil
}
