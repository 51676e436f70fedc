package reindex

import (
	"cmp"
	"context"
	"slices"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
)

// Plan is that of every kind of job whose only tasks write segments. Such a kind is its
// [Inputs], the [Change] that they stand for, and a line with its [Decoder] in job/kinds.go.
type Plan struct {
	engine.Plan
	Spec    Spec     `json:"spec"`
	Inputs  Inputs   `json:"inputs"`
	Indexes []Effect `json:"indexes"`
	// Split is what was asked for, and only for warnings.
	Split Split `json:"split,omitzero"`

	// change is set only in the process that plans the job, and carry once that has prepared it.
	change Change
	carry  *Carry
}

// Spec is what the user asked for. The same command resumes a job with the same.
type Spec struct {
	// Withdraw names, in order, the indexes that may lose coverage.
	Withdraw []string `json:"withdraw,omitempty"`
	// Release is a pin that the commit releases, or zero.
	Release uuid.UUID `json:"release,omitzero"`
	// Given is a digest of the files that the user gave, or empty if the kind takes none.
	Given string `json:"given,omitempty"`
	// FromVersion is the version whose indexes are brought back, or 0. Match has the columns to match its rows by.
	FromVersion uint64   `json:"from_version,omitempty"`
	Match       []string `json:"match,omitempty"`
	// Fragments are the only ones that indexes are extended over, or nil for all.
	Fragments []uint32 `json:"fragments,omitempty"`
	// IndexKey has the columns that get an index, in a job that extends none.
	IndexKey []string `json:"index_key,omitempty"`
}

func (s Spec) addTo(options commit.Options) commit.Options {
	options.Withdraw = slices.Concat(options.Withdraw, s.Withdraw)
	if s.Release != uuid.Nil {
		options.Edits = append(slices.Clip(options.Edits), commit.Release(s.Release))
	}
	return options
}

// Inputs are a kind's own part of a stored plan: what any process needs to make the job's change again.
type Inputs interface {
	// Check fails with ErrCorrupt for fields that no planner of that plan could have stored.
	Check(plan *engine.Plan) error
	// Open returns the change. If that has a method Close(), the worker calls it in the end.
	Open(ctx context.Context, run *engine.Run) (Change, error)
}

// Storable is a [Change] whose transaction has another id than its job.
type Storable interface {
	// BelongTo comes before the plan is saved. From then on, all that the change writes has the job's mark.
	BelongTo(ctx context.Context, j *engine.Job) error
}

// NewPlan returns one that has no tasks until it is prepared.
func NewPlan(base engine.Plan, spec Spec, inputs Inputs, change Change) *Plan {
	return &Plan{Plan: base, Spec: spec, Inputs: inputs, change: change}
}

// Decoder returns what reads the stored plans of a kind. Blank has the fields of its inputs that are not stored.
func Decoder[T any, Pointer interface {
	*T
	Inputs
}](blank T) func(stored []byte) (engine.Kind, error) {
	return func(stored []byte) (engine.Kind, error) {
		inputs := blank
		p := &Plan{Inputs: Pointer(&inputs)}
		if err := engine.Unmarshal(stored, p); err != nil {
			return nil, err
		}
		if p.Inputs == nil {
			return nil, errs.Corrupt("it has no inputs")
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
		return p, p.Inputs.Check(&p.Plan)
	}
}

// Options implements [engine.Kind].
func (p *Plan) Options() any { return p.Spec }

// Query finds an unfinished job that does the same.
func (p *Plan) Query() engine.Query {
	query := engine.Query{Kind: p.KindName, Options: p.Spec}
	if p.KindName == KindName || p.KindName == ExtendKindName {
		query.Recurs = true
		query.Outdated = whyCatchUpIsOutdated
	}
	return query
}

// Effects returns what the job does to each index.
func (p *Plan) Effects() []Effect { return p.Indexes }

// Prepare lists the tasks, and stores no job. It refuses all that can be known to stop them from being committed.
// It returns an outcome if that is all there is to do, as in a dry run.
func (p *Plan) Prepare(
	ctx context.Context, latest *table.Snapshot, options commit.Options, split Split,
) (*commit.Outcome, error) {
	options = p.Spec.addTo(options)
	carry, err := p.change.PlanCarry(ctx, latest, options.Withdraw)
	if err != nil {
		return p.change.Explain(ctx, latest, options, err)
	}
	p.carry = carry
	p.Split = split
	p.Indexes, err = carry.Effects(ctx, split)
	if err != nil {
		return nil, err
	}
	p.Tasks = Tasks(p.Indexes)
	if !options.DryRun && !carry.WritesSegments() {
		return nil, nil // the commit is all that is left, and makes its own checks
	}
	return rehearse(ctx, p.change, carry, options, false)
}

// WritesSegments is false of a prepared plan that has nothing to resume, and so need not be stored.
func (p *Plan) WritesSegments() bool { return p.carry.WritesSegments() }

// Save stores a prepared plan as a job.
func (p *Plan) Save(ctx context.Context, j *engine.Job) error {
	if change, storable := p.change.(Storable); storable {
		if err := change.BelongTo(ctx, j); err != nil {
			return err
		}
	}
	return j.Save(ctx)
}

// CommitUnstored commits a plan that writes no segments. Its files and its pin have the transaction's mark.
func (p *Plan) CommitUnstored(ctx context.Context, options commit.Options) (*commit.Outcome, error) {
	return p.change.Land(ctx, p.Spec.addTo(options), p.carry, nil)
}

// Start implements [engine.Kind].
func (p *Plan) Start(_ context.Context, run *engine.Run) (engine.Worker, error) {
	run.Options = p.Spec.addTo(run.Options)
	return &worker{plan: p, run: run}, nil
}

type worker struct {
	plan *Plan
	run  *engine.Run
	// opened is the change of a job that another process planned, once it has been needed.
	opened Change
}

func (w *worker) change(ctx context.Context) (Change, error) {
	if known := cmp.Or(w.plan.change, w.opened); known != nil {
		return known, nil
	}
	opened, err := w.plan.Inputs.Open(ctx, w.run)
	if err != nil {
		return nil, err
	}
	w.opened = opened
	return opened, nil
}

// Check leaves conflicts to the tasks and the commit, which have the job's inputs open.
func (w *worker) Check(context.Context, *table.Snapshot) error { return nil }

func (w *worker) Close() {
	if closer, closes := w.opened.(interface{ Close() }); closes {
		closer.Close()
	}
}

func (w *worker) Do(ctx context.Context, tasks []engine.Task) error {
	change, err := w.change(ctx)
	if err != nil {
		return err
	}
	latest, err := w.run.Latest(ctx)
	if err != nil {
		return err
	}
	if err := change.CheckCommits(ctx, latest); err != nil {
		return err
	}
	if change.Destinations() == 0 {
		// The task of an index that is taken over also stands for the adopted segment.
		carry, err := change.PlanCarry(ctx, w.run.Head, w.run.Options.Withdraw)
		if err != nil {
			return err
		}
		if _, err := writeAdopted(ctx, w.run, carry); err != nil {
			return err
		}
	}
	return Do(ctx, w.run, w.plan.Indexes, tasks, func() (Change, error) { return change, nil })
}

func (w *worker) Commit(ctx context.Context) (engine.Outcome, error) {
	change, err := w.change(ctx)
	if err != nil {
		return engine.Outcome{}, err
	}
	if w.opened != nil && !w.run.Options.DryRun {
		// The table may have changed since the job was prepared.
		outcome, err := planAndRehearse(ctx, w.run, change, w.run.Head)
		if outcome != nil || err != nil {
			return engine.Outcome{Outcome: outcome}, err
		}
	}
	outcome, err := Commit(ctx, w.run, change, w.run.Head)
	return engine.Outcome{Outcome: outcome}, err
}
