package reindex

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// KindName is the kind of a job that moves no rows, and brings index files up to date after deferred rewrites.
// All of its tasks work on the read version, and the commit checks for conflicts from there.
const KindName = "indexes"

// Plan is that of an index job.
type Plan struct {
	engine.Plan
	Spec    Spec     `json:"spec"`
	Indexes []Effect `json:"indexes"`
}

// Spec is what the user asked of an index job.
type Spec struct {
	Withdraw []string `json:"withdraw,omitempty"`
}

// Decode reads a stored plan.
func Decode(stored []byte) (engine.Kind, error) {
	p := &Plan{}
	if err := engine.Unmarshal(stored, p); err != nil {
		return nil, err
	}
	if p.KindName == "" {
		p.KindName = KindName
		p.Tasks = Tasks(p.Indexes)
	}
	for _, task := range p.Tasks {
		if !IsTask(task, p.Indexes) {
			return nil, errs.Corrupt("its task %.50q does not fit its indexes", task.Name)
		}
	}
	return p, nil
}

// Options implements [engine.Kind].
func (p *Plan) Options() any { return p.Spec }

// Effects returns what the job does to each index.
func (p *Plan) Effects() []Effect { return p.Indexes }

// Query finds an unfinished job that does the same.
func (s Spec) Query() engine.Query {
	outdated := func(read, latest *table.Snapshot) string {
		if SameIndexes(read, latest) {
			return ""
		}
		return "the indexes have changed"
	}
	return engine.Query{Kind: KindName, Options: s, Recurs: true, Outdated: outdated}
}

// NewPlan returns nil if there is nothing to do.
func NewPlan(
	ctx context.Context, latest *table.Snapshot, spec Spec, split Split, options commit.Options,
) (*Plan, error) {
	p := &Plan{Plan: engine.NewPlan(KindName, uuid.New(), latest.Version()), Spec: spec, Indexes: []Effect{}}
	change := catchUp{p, latest}
	carry, err := change.PlanCarry(ctx, nil, nil)
	if err != nil {
		return nil, err
	}
	options.DryRun = true
	options.Warn = func(string) {}
	outcome, err := change.Land(ctx, options, carry, nil)
	if err != nil || outcome.Status == commit.NothingToDo {
		return nil, err
	}
	note := func(segment table.Segment, effect, reason string, bytes int64) {
		if last := len(p.Indexes) - 1; last >= 0 && p.Indexes[last].Name == segment.Index {
			p.Indexes[last].Bytes += bytes
		} else {
			p.Indexes = append(p.Indexes, Effect{
				Name: segment.Index, Type: segment.Type, Effect: effect, Bytes: bytes, Reason: reason,
			})
		}
	}
	for _, task := range carry.Tasks {
		note(task.Inputs[0].Segment, map[bool]string{false: Rewritten, true: Rebuilt}[task.Rebuilds()], "", task.Bytes())
	}
	for _, withdrawal := range carry.Withdrawn {
		note(withdrawal.Segment, Withdrawn, withdrawal.Reason, 0)
	}
	for _, name := range slices.Sorted(maps.Keys(carry.Kept)) {
		reason := fmt.Sprintf("index %q goes on needing the history until it is rebuilt: %s", name, carry.Kept[name])
		at := slices.IndexFunc(latest.Indices, func(entry *pb.IndexMetadata) bool { return entry.Name == name })
		p.Indexes = append(p.Indexes, Effect{
			Name: name, Type: table.IndexType(latest.Indices[at]), Effect: Deferred, Reason: reason,
		})
	}
	if err := carry.Divide(ctx, p.Indexes, split); err != nil {
		return nil, err
	}
	p.Tasks = Tasks(p.Indexes)
	return p, nil
}

// catchUp is the change of an index job: nothing but its segments.
type catchUp struct {
	plan *Plan
	read *table.Snapshot
}

func (catchUp) Destinations() int              { return 0 }
func (catchUp) UseIDs(uint32, *table.Snapshot) {}

func (c catchUp) PlanCarry(ctx context.Context, _ *table.Snapshot, _ []string) (*Carry, error) {
	return PlanCarry(ctx, CarryRequest{Head: c.read, Withdraw: c.plan.Spec.Withdraw})
}

func (c catchUp) Land(
	ctx context.Context, options commit.Options, carry *Carry, made map[*SegmentTask]NewSegment,
) (*commit.Outcome, error) {
	transaction := txn.NewPlan(c.plan.ReadVersion, carry.Step(made))
	transaction.Uuid = c.plan.ID.String()
	options.Unwritten = options.DryRun
	options.Withdraw = c.plan.Spec.Withdraw
	return options.Apply(ctx, carry.Head, commit.Plan{Transaction: transaction})
}

func (catchUp) Explain(_ context.Context, _ *table.Snapshot, _ commit.Options, failure error) (*commit.Outcome, error) {
	return nil, failure
}

type worker struct {
	run    *engine.Run
	change catchUp
}

// Start implements [engine.Kind].
func (p *Plan) Start(_ context.Context, run *engine.Run) (engine.Worker, error) {
	return worker{run, catchUp{p, run.Read}}, nil
}

func (worker) Check(context.Context, *table.Snapshot) error { return nil }
func (worker) Close()                                       {}

func (w worker) Do(ctx context.Context, tasks []engine.Task) error {
	return Do(ctx, w.run, w.change.plan.Indexes, tasks, func() (Change, error) { return w.change, nil })
}

func (w worker) Commit(ctx context.Context) (engine.Outcome, error) {
	outcome, err := w.commit(ctx)
	if err != nil {
		return engine.Outcome{}, err
	}
	for _, index := range w.change.plan.Indexes {
		if index.Reason != "" {
			w.run.Options.Warn(index.Reason)
		}
	}
	return engine.Outcome{Outcome: outcome}, nil
}

func (w worker) commit(ctx context.Context) (*commit.Outcome, error) {
	if !w.run.Options.DryRun {
		return Commit(ctx, w.run, w.change, w.run.Read)
	}
	carry, err := w.change.PlanCarry(ctx, nil, nil)
	if err != nil {
		return nil, err
	}
	return w.change.Land(ctx, w.run.Options, carry, nil)
}
