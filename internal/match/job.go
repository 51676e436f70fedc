// Package match brings back the indexes that an overwrite dropped, by finding each of today's rows in an earlier
// version.
//
// A row's partner is a row of that version with the same key and the same indexed value, which the old index covered.
// Such rows are interchangeable for that index, so they are paired off one to one, and a null is a value like any
// other. Each index has a pairing of its own, and gets the fragments in which every live row has a partner. Its old
// entries are then given to the partners, and those of rows without one are dropped.
//
// Rows are compared by digests of 128 bits. The pairing is kept in memory or in scratch files, and is the same each
// time, so a job that is resumed makes it again.
package match

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
)

// KindName is the kind of such a job. Its read version is the earlier one, so that its pin keeps the old files.
const KindName = "match"

// Inputs are what such a job stores, besides its [reindex.Spec].
type Inputs struct {
	// HeadVersion has the rows that are matched. The commit checks for conflicts from there.
	HeadVersion uint64 `json:"head_version"`

	// findings are set once this process has matched the rows.
	findings *Findings
}

// Query finds an unfinished job with a spec. After one that has committed, the same command has a report to give.
func Query(spec reindex.Spec) engine.Query {
	return engine.Query{Kind: KindName, Options: spec, Recurs: true}
}

// FindingsOf returns nil unless this process has matched the rows of such a job.
func FindingsOf(kind engine.Kind) *Findings {
	if plan, writesSegments := kind.(*reindex.Plan); writesSegments {
		if inputs, matches := plan.Inputs.(*Inputs); matches {
			return inputs.findings
		}
	}
	return nil
}

// NewPlan returns a job that is yet to be prepared, and what releases the memory and the files of its pairings.
func NewPlan(old, head *table.Snapshot, spec reindex.Spec, r reindex.Resources) (plan *reindex.Plan, release func()) {
	base := engine.NewPlan(KindName, uuid.New(), old.Version())
	inputs := &Inputs{HeadVersion: head.Version()}
	m := matcher{old: old, head: head, names: spec.Match, resources: r}
	c := &change{id: base.ID, inputs: inputs, matcher: m, releasesPin: spec.Release != uuid.Nil}
	return reindex.NewPlan(base, spec, inputs, c), c.Close
}

// Check implements [reindex.Inputs].
func (in *Inputs) Check(plan *engine.Plan) error {
	if in.HeadVersion < plan.ReadVersion {
		return errs.Corrupt("it matches version %d with the earlier version %d", plan.ReadVersion, in.HeadVersion)
	}
	return nil
}

// Open implements [reindex.Inputs].
func (in *Inputs) Open(ctx context.Context, run *engine.Run) (reindex.Change, error) {
	head, err := run.Table.At(ctx, in.HeadVersion)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, run.CleanedUp(in.HeadVersion)
	}
	if err != nil {
		return nil, err
	}
	spec, _ := run.Kind.Options().(reindex.Spec)
	resources := reindex.Resources{Threads: run.Threads, Memory: run.Memory, Progress: run.Progress(Activity)}
	m := matcher{old: run.Read, head: head, names: spec.Match, resources: resources}
	return &change{id: run.ID, inputs: in, matcher: m, releasesPin: spec.Release != uuid.Nil}, nil
}

// change adds the new segments.
type change struct {
	reindex.NoMoves
	matcher
	id     uuid.UUID
	inputs *Inputs
	// releasesPin says that the commit does, after which stock cleanup may take the old indexes.
	releasesPin bool
	// carry is nil until the rows have been matched.
	carry *reindex.Carry
}

// PlanCarry implements [reindex.Change].
func (c *change) PlanCarry(ctx context.Context, _ *table.Snapshot, withdraw []string) (*reindex.Carry, error) {
	if c.carry != nil {
		return c.carry, nil
	}
	if err := c.match(ctx, withdraw); err != nil {
		return nil, err
	}
	findings := c.findings()
	for _, index := range findings.Indexes {
		if c.releasesPin && index.Status == NotRestored {
			return nil, errs.Unsupported("index %q cannot come back (%s), and --release would give up its files: "+
				"leave that out, or allow it with --withdraw %[1]q", index.Name, index.Reason)
		}
	}
	carry, err := c.revive()
	if err != nil {
		return nil, err
	}
	c.carry = carry
	c.inputs.findings = findings
	return carry, nil
}

// Land implements [reindex.Change].
func (c *change) Land(
	ctx context.Context, options commit.Options, carry *reindex.Carry, made map[*reindex.SegmentTask]reindex.NewSegment,
) (*commit.Outcome, error) {
	// Segments of one name that cover different fragments are no conflict for the commit itself.
	checkNamesFree := func(_ context.Context, head *table.Snapshot, _ map[string]*string) error {
		for _, task := range carry.Tasks {
			if reindex.HasIndex(head, task.Index()) {
				return errs.Conflict("another writer has made an index %q since %s", task.Index(), c.head)
			}
		}
		return nil
	}
	options.Edits = append(slices.Clip(options.Edits), checkNamesFree)
	transaction := txn.NewPlan(c.head.Version(), carry.Step(made))
	transaction.Uuid = c.id.String()
	return options.Apply(ctx, c.head, commit.Plan{Transaction: transaction})
}

// Explain implements [reindex.Change].
func (c *change) Explain(
	ctx context.Context, _ *table.Snapshot, _ commit.Options, failure error,
) (*commit.Outcome, error) {
	if !isLoss(failure) {
		return nil, failure
	}
	if conflict := c.cleanedUp(ctx); conflict != nil {
		return nil, conflict
	}
	return nil, failure
}

// Close may be called at any time, and again.
func (c *change) Close() {
	if c.carry != nil {
		c.carry.Close()
	}
	for _, p := range c.pairings() {
		p.close()
	}
}
