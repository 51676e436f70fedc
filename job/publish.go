package job

import (
	"context"
	"errors"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/internal/txn"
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
	// out Lance older than 13. A table with stable row ids needs no history.
	Defer bool
}

// Publish commits another engine's rewrite, so that the indexes go on serving its
// rows. Rows deleted from the sources since the read version stay deleted.
func Publish(ctx context.Context, o PublishOptions) (*CommitReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	if !o.Defer && !latest.StableRowIDs() {
		return nil, fault.Unsupported("rewriting index files is not supported, so publishing needs --defer")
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
	deferred, transaction, err := given.plan(ctx, read, o.Threads)
	if err != nil {
		return nil, err
	}
	plan := commit.Plan{Transaction: transaction, Maps: map[string]store.File{}}
	if !read.StableRowIDs() {
		plan.Maps[deferred.MapID] = given.file
	}
	var shared []string
	plan.Restate = func(head *table.Indexes) (*pb.UserStep, error) {
		proposal, err := deferred.Propose(head)
		shared = nil
		for _, finding := range proposal.Findings {
			if finding.Kind == coverage.SharedDestination && !finding.Loses {
				shared = append(shared, finding.Message)
			}
		}
		return rewrite.CoverageStep(head, proposal.Adjustments), err
	}
	report, err := o.report(options.Apply(ctx, read, plan))
	for i := 0; err == nil && i < len(shared); i++ {
		o.warn(shared[i])
	}
	return report, err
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
		return nil, fault.Usage("a rewrite needs a row map and its new fragments")
	}
	data, err := store.ReadAll(ctx, r.store(), fragmentsPath, rewrite.MaxFragmentsBytes)
	if err != nil {
		return nil, err
	}
	g := &givenRewrite{fragmentsPath: fragmentsPath}
	if g.fragments, err = rewrite.ParseFragments(data); err != nil {
		return nil, fault.At(err, "%s", fragmentsPath)
	}
	file, err := r.store().Open(ctx, mapPath)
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

// plan returns the rewrite's transaction without its coverage actions.
func (g *givenRewrite) plan(ctx context.Context, read *table.Snapshot, threads int) (rewrite.Deferred, *pb.Transaction, error) {
	id := g.transactionID(read.Version())
	deferred := rewrite.Deferred{Read: read, Map: g.labels, Fragments: g.fragments, MapID: rewrite.MapID(id, g.digest)}
	var err error
	if deferred.Sources, err = read.Fit(ctx, g.labels, g.sources, true, threads); err != nil {
		return deferred, nil, err
	}
	step, err := deferred.Step(ctx)
	if err != nil {
		return deferred, nil, fault.At(err, "%s", g.fragmentsPath)
	}
	transaction := txn.NewPlan(read.Version(), step)
	transaction.Uuid = id
	return deferred, transaction, nil
}
