package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// PublishOptions configure [Publish].
type PublishOptions struct {
	CommitOptions
	Map string
	// Sources is needed only for a map that does not note them.
	Sources []rowmap.Source
	// NewFragments is a file with a JSON array of pylance's fragment metadata, in
	// label order. An empty destination may be null or be left out.
	NewFragments string
	// ReadVersion is the version whose rows were rewritten.
	ReadVersion uint64
	// Defer leaves the index files as they are, for readers to translate. It shuts
	// out Lance older than 13. Without it, they are rewritten in the same commit.
	Defer bool
}

// Publish commits another engine's rewrite, so that the indexes go on serving its
// rows. Rows deleted from the sources since the read version stay deleted.
func Publish(ctx context.Context, o PublishOptions) (*CommitReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	given, err := o.openRewrite(ctx, o.Map, o.Sources, o.NewFragments)
	if err != nil {
		return nil, err
	}
	defer given.labels.Close()
	read, landed, err := commit.OpenPlanned(ctx, latest, o.ReadVersion, given.transactionID(o.ReadVersion))
	if read == nil {
		return o.report(landed, err)
	}
	planned, err := given.plan(ctx, read, o.Threads)
	if err != nil {
		return nil, err
	}
	planned.Defer = o.Defer
	skipped, err := planned.Moves[0].CompareSample(ctx, read, o.Threads)
	if err != nil {
		return nil, errs.At(err, "%s", o.NewFragments)
	}
	for _, why := range skipped {
		o.warn("moved rows were not compared with their sources: " + why)
	}
	defer o.ship(&options).Close()
	return o.report(o.holding(ctx, latest, options, uuid.MustParse(planned.ID), read.Version(), "publish", func() (*commit.Outcome, error) {
		return o.commit(ctx, latest, options, planned)
	}))
}

// commit first moves large sequences of row ids and versions into data files, if the table has opted in to that.
func (o PublishOptions) commit(
	ctx context.Context, latest *table.Snapshot, options commit.Options, planned *rewrite.Rewrite,
) (outcome *commit.Outcome, err error) {
	read, move, resources := planned.Read, planned.Moves[0], o.resources("rewriting indexes")
	planned.Spills = read.StableRowIDs() && read.SpillsLineage()
	if !planned.Spills {
		o.warnOfGrowth(read, move)
		return planned.Commit(ctx, latest, options, resources)
	}
	spiller, err := move.NewSpiller(read, naming.MarkOf(uuid.MustParse(planned.ID)))
	if err != nil {
		return nil, err
	}
	if !o.DryRun {
		err = move.SpillLineage(ctx, read, spiller, resources)
	}
	if err == nil {
		outcome, err = planned.Commit(ctx, latest, options, resources)
	}
	// The files have new names on each run, so only a commit of this one can name them.
	mayBeNamed := errors.Is(err, errs.ErrOutcomeUnknown) || err == nil && outcome.Status == commit.Committed
	if !mayBeNamed {
		spiller.Remove(ctx, read.Table)
	}
	return outcome, err
}

func (o PublishOptions) warnOfGrowth(read *table.Snapshot, move *rewrite.Move) {
	growth := rewrite.InlineLineageBytes(move.Destinations...)
	for _, source := range move.Sources {
		growth -= rewrite.InlineLineageBytes(read.Fragment(source.ID))
	}
	if growth > rewrite.MostManifestGrowth {
		o.warn(fmt.Sprintf("the new fragments add %d MiB of row ids and versions to every later manifest. With %s=true "+
			"in the config of the read version they go into data files, which shuts out Lance before 14",
			growth>>20, table.SpillLineageKey))
	}
}

// givenRewrite is a row map and its fragments, before they meet a table.
type givenRewrite struct {
	file          store.File
	labels        *rowmap.Reader
	digest        []byte
	sources       []rowmap.Source
	fragments     []*pb.DataFragment
	fragmentsPath string
}

// openRewrite leaves it to the caller to close the labels.
func (r Runtime) openRewrite(ctx context.Context, mapPath string, sources []rowmap.Source, fragmentsPath string) (*givenRewrite, error) {
	if mapPath == "" || fragmentsPath == "" {
		return nil, errs.Usage("a rewrite needs a row map and its new fragments")
	}
	data, err := store.ReadAll(ctx, r.store(), fragmentsPath, rewrite.MaxFragmentsBytes)
	if err != nil {
		return nil, err
	}
	g := &givenRewrite{fragmentsPath: fragmentsPath}
	if g.fragments, err = rewrite.ParseFragments(data); err != nil {
		return nil, errs.At(err, "%s", fragmentsPath)
	}
	file, err := lancefile.OpenMap(ctx, r.store(), mapPath, 0, 0)
	if err != nil {
		return nil, err
	}
	g.file = file
	if g.labels, err = rowmap.NewReader(ctx, file, rowmap.ReadOptions{}); err == nil {
		g.sources, err = rewrite.SourcesOf(g.labels, sources)
	}
	if err == nil {
		g.digest, err = rewrite.Digest(ctx, file)
	}
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return g, nil
}

func (g *givenRewrite) transactionID(readVersion uint64) string {
	return rewrite.TransactionID(readVersion, g.fragments, g.digest)
}

func (g *givenRewrite) plan(ctx context.Context, read *table.Snapshot, threads int) (*rewrite.Rewrite, error) {
	id := g.transactionID(read.Version())
	move := &rewrite.Move{Map: g.labels, File: g.file, MapID: rewrite.MapID(id, g.digest)}
	sources, err := read.Fit(ctx, g.labels, g.sources, true, threads)
	if err != nil {
		return nil, err
	}
	move.Sources = table.RowCountsOf(sources)
	return &rewrite.Rewrite{Read: read, ID: id, Moves: []*rewrite.Move{move}}, errs.At(move.Take(ctx, read, g.fragments), "%s", g.fragmentsPath)
}
