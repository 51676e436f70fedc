package rewrite

import (
	"bytes"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/rowmap"
)

// KindName is the kind of a job that commits another engine's rewrite with new index files. That engine's
// data files do not have the job's mark, so nothing that removes the job touches them.
const KindName = "publish"

// Inputs lead to the job's copies of what the user gave. The map is where the table keeps it after
// the commit, and the fragments are in the job's folder.
type Inputs struct {
	MapID   uuid.UUID `json:"map"`
	Sources []Source  `json:"sources"`
	// Permutation says that the map is one, and no row map.
	Permutation bool `json:"permutation,omitempty"`
	// Addresses is nil unless the map was made from old addresses.
	Addresses *Digests `json:"old_addresses,omitempty"`

	// Watch belongs to one process. It may add to the options of the commit, until done.
	Watch func(options *commit.Options) (done func()) `json:"-"`
}

// Digests tie a map to the addresses that it was made from, which the job does not keep.
type Digests struct {
	Addresses []byte `json:"digest"`
	Map       []byte `json:"map_digest"`
}

// Source is a fragment whose rows the map lists.
type Source struct {
	ID   uint32 `json:"id"`
	Rows uint32 `json:"rows"`
}

const fragmentsFile = "fragments.json"

func (in *Inputs) mapSources() []rowmap.Source {
	var sources []rowmap.Source
	for _, source := range in.Sources {
		sources = append(sources, rowmap.Source{ID: source.ID, Rows: source.Rows})
	}
	return sources
}

func (in *Inputs) mapPath(t *table.Table) string {
	if in.Permutation {
		return t.OwnPermutationPath(in.MapID.String())
	}
	return t.OwnMapPath(in.MapID.String())
}

// Check implements [reindex.Inputs].
func (in *Inputs) Check(plan *engine.Plan) error {
	if naming.MarkOf(in.MapID) != plan.Mark() || len(in.Sources) == 0 {
		return errs.Corrupt("it does not name its row map and its sources")
	}
	if _, err := rowmap.CheckSources(in.mapSources()); err != nil {
		return errs.Corrupt("its sources are damaged: %s", err.Error())
	}
	return nil
}

// Open implements [reindex.Inputs]. It checks that the copies are what the job was planned with.
func (in *Inputs) Open(ctx context.Context, run *engine.Run) (reindex.Change, error) {
	mapPath := in.mapPath(run.Table)
	given, err := OpenGiven(ctx, run.Table.Store, mapPath, in.mapSources(), run.Path(fragmentsFile))
	if errors.Is(err, fs.ErrNotExist) {
		return nil, errs.Corrupt("job %s has lost a file (%s); remap job abort removes the job", run.ID, err.Error())
	}
	if err != nil {
		return nil, err
	}
	if in.Addresses != nil && bytes.Equal(in.Addresses.Map, given.mapDigest) {
		given.addressesDigest = in.Addresses.Addresses
	}
	if given.TransactionID(run.ReadVersion) != run.TransactionID() {
		err := errs.Corrupt("%s and %s are not what job %s was planned with", mapPath, given.fragmentsPath, run.ID)
		return nil, errors.Join(err, given.Close())
	}
	given.planned = true
	p, err := given.Publication(ctx, run.Read, false, reindex.ResourcesOf(run))
	if err != nil {
		return nil, errors.Join(err, given.Close())
	}
	p.Job = run.ID
	p.Choices = reindex.ChoicesOf(run.Kind)
	p.DryRun = run.Options.DryRun
	p.Moves[0].MapID = in.MapID.String()
	done := in.Watch(&run.Options)
	p.release = func() {
		done()
		_ = given.Close() // it was only read
	}
	return p, nil
}

// Publication is the change of such a job.
type Publication struct {
	*Rewrite
	// DryRun says that no commit follows the rehearsal, so that it must write nothing.
	DryRun bool

	given     *Given
	inputs    Inputs
	resources reindex.Resources
	// planned is the id of the last job that Plan returned.
	planned uuid.UUID
	// removeLineage is nil until lineage files have been written. They have new names in each
	// process, so only a commit of this one can name them. It then does nothing.
	removeLineage func()
	// release, unless nil, gives up what Open took.
	release func()
}

// Publication is [Given.Rewrite] for a commit. The caller closes the result.
func (g *Given) Publication(
	ctx context.Context, read *table.Snapshot, deferred bool, resources reindex.Resources,
) (*Publication, error) {
	rewrite, err := g.rewrite(ctx, read, deferred, resources, read.StableRowIDs() && read.SpillsLineage())
	if err != nil {
		return nil, err
	}
	return &Publication{Rewrite: rewrite, given: g, resources: resources}, nil
}

func (p *Publication) id() uuid.UUID { return p.given.TransactionID(p.Read.Version()) }

// Plan returns the job, which is yet to be prepared.
func (p *Publication) Plan(spec reindex.Spec) *reindex.Plan {
	base := engine.NewPlanFor(KindName, p.id(), p.Read.Version())
	p.planned = base.ID
	p.inputs = Inputs{MapID: base.Mark().NewID(), Permutation: p.Moves[0].isPermutation()}
	if p.given.addressesDigest != nil {
		p.inputs.Addresses = &Digests{Addresses: p.given.addressesDigest, Map: p.given.mapDigest}
	}
	for _, source := range p.Moves[0].Sources {
		p.inputs.Sources = append(p.inputs.Sources, Source{source.ID, source.Rows})
	}
	digest := sha256.New()
	fmt.Fprintln(digest, p.ID, p.Defer, p.inputs.Sources)
	digest.Write(p.given.fragmentsJSON)
	spec.Given = hex.EncodeToString(digest.Sum(nil))
	return reindex.NewPlan(base, spec, &p.inputs, p)
}

// BelongTo implements [reindex.Storable]. It makes the job's copies.
func (p *Publication) BelongTo(ctx context.Context, j *engine.Job) error {
	p.Job = j.ID
	move := p.Moves[0]
	move.MapID = p.inputs.MapID.String()
	err := store.WriteCopy(ctx, j.Table.Store, p.inputs.mapPath(j.Table), move.File)
	if err != nil && !errors.Is(err, fs.ErrExist) {
		return err
	}
	return store.WriteAll(ctx, j.Table.Store, j.Path(fragmentsFile), store.Replace, p.given.fragmentsJSON)
}

// Land first puts large sequences of row ids and versions into data files, if the table has opted in to that.
// It does so for a rehearsal too, which would otherwise need all of them in memory.
func (p *Publication) Land(
	ctx context.Context, options commit.Options, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment,
) (*commit.Outcome, error) {
	owner := cmp.Or(p.Job, p.id())
	if options.DryRun {
		owner = cmp.Or(p.Job, p.planned) // only a job that is to be stored is rehearsed
	}
	if err := p.placeLineage(ctx, naming.MarkOf(owner)); err != nil {
		return nil, err
	}
	outcome, err := p.Rewrite.Land(ctx, options, carry, made)
	if !options.DryRun && commit.MayHaveCommitted(outcome, err) {
		p.removeLineage = func() {}
	}
	return outcome, err
}

// placeLineage writes files at most once.
func (p *Publication) placeLineage(ctx context.Context, mark naming.Mark) error {
	if p.DryRun || !p.Spills || p.removeLineage != nil {
		return p.completeInManifest(ctx)
	}
	spiller, err := p.Moves[0].NewSpiller(p.Read, mark)
	if err != nil {
		return err
	}
	p.removeLineage = func() { spiller.Remove(ctx, p.Read.Table) }
	return p.Moves[0].completeLineage(ctx, p.Read, spiller, p.resources)
}

// completeInManifest does nothing unless the destinations still lack row ids or versions.
func (p *Publication) completeInManifest(ctx context.Context) error {
	if !p.Spills {
		return nil
	}
	return p.Moves[0].completeLineage(ctx, p.Read, nil, p.resources)
}

// Explain implements [reindex.Change]. A task that fails must not hold the row ids of all destinations.
func (p *Publication) Explain(
	ctx context.Context, latest *table.Snapshot, options commit.Options, failure error,
) (*commit.Outcome, error) {
	if !p.Spills {
		return p.Rewrite.Explain(ctx, latest, options, failure)
	}
	move, err := p.Moves[0].withPlaceholderIDs()
	if err != nil {
		return nil, failure
	}
	trial := *p.Rewrite
	trial.Moves = []*Move{move}
	return trial.Explain(ctx, latest, options, failure)
}

// Close removes the lineage files that no version can name.
func (p *Publication) Close() {
	if p.removeLineage != nil {
		p.removeLineage()
	}
	if p.release != nil {
		p.release()
	}
}
