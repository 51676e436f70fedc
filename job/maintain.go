package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/recluster"
)

// The defaults of a policy.
const (
	DefaultMaxDepth            = maintain.DefaultMaxDepth
	DefaultMaintainTargetBytes = maintain.DefaultTargetBytes
)

// NoBudget is the [MaintainOptions.Budget] that removes that of the stored policy.
const NoBudget = -1

// MaintainOptions configure [Maintain].
type MaintainOptions struct {
	CommitOptions

	// These change the policy that is stored with the table. A zero one leaves its setting as it is.

	// By, Curve and ByIndex are as in [ReclusterOptions]. Without a stored key, the rows are sorted by the table's
	// clustering key, and without that they are only compacted.
	By             []string
	Curve, ByIndex string
	// MaxDepth is the most fragments whose ranges of keys may overlap. An index has at most one segment more.
	MaxDepth int
	// TargetRows and TargetBytes bound a new fragment. Without them the user's own values in the table's config do,
	// or else [DefaultTargetRows] and [DefaultMaintainTargetBytes].
	TargetRows, TargetBytes int64
	// Budget bounds the bytes of data files and indexes that one run rewrites.
	Budget int64

	// These hold for one run.

	// Forget removes the stored policy and the config that came with it, and does nothing else.
	Forget bool
	// IndexKey, SpillRowIDs and TaskBytes are as in [ReclusterOptions].
	IndexKey, SpillRowIDs bool
	TaskBytes             int64
}

func (o MaintainOptions) wishes() maintain.Wishes {
	return maintain.Wishes{
		By: o.By, Curve: o.Curve, ByIndex: o.ByIndex, MaxDepth: o.MaxDepth,
		TargetRows: o.TargetRows, TargetBytes: o.TargetBytes, Budget: o.Budget,
	}
}

// Maintain does what is due to keep a table within its policy: it sorts, merges and compacts fragments, indexes new
// rows, merges segments, refreshes views, trims the history and removes litter. Each step is a commit of its own
// that leaves a good table. A step that is refused does not stop the others, and is an error of [MaintainReport.Err].
// If another process is maintaining the table, it does nothing, and the report's status is "busy".
func Maintain(ctx context.Context, o MaintainOptions) (*MaintainReport, error) {
	m, latest, err := o.beginMaintenance(ctx)
	if err != nil {
		return nil, err
	}
	if o.Forget {
		return m.forget(ctx, latest)
	}
	if err := m.judgeFirst(ctx, latest, o.DryRun); err != nil {
		return nil, err
	}
	if o.DryRun {
		return m.rehearse(ctx)
	}
	due, err := m.mayHaveWork(ctx)
	if err != nil {
		return nil, err
	}
	if due {
		err = m.work(ctx)
	} else {
		m.saveNotes(ctx)
	}
	if errors.Is(err, pin.ErrLocked) {
		err = m.giveWay(ctx)
	}
	if err != nil && m.report.Status == string(commit.Committed) {
		return nil, errs.At(err, "after the steps up to version %d, which stay", m.now.Snapshot.Version())
	}
	if err != nil {
		return nil, err
	}
	return m.finishReport(ctx)
}

// maintenance is one run.
type maintenance struct {
	MaintainOptions
	options commit.Options
	judge   *maintain.Judge
	// now is the verdict on the latest version that the run has seen.
	now    *maintain.Verdict
	report *MaintainReport
	// left has the fragments that this run does not try to move, or not again.
	left *roaring.Bitmap
	// obstacles say what has kept this run from some work.
	obstacles []string
	// unaffordable has the bytes of each work on segments that no run has room for.
	unaffordable map[string]int64
}

func (o MaintainOptions) beginMaintenance(ctx context.Context) (*maintenance, *table.Snapshot, error) {
	if o.Forget && (o.wishes().Any() || o.IndexKey || o.SpillRowIDs) {
		return nil, nil, errs.Usage("--forget goes with no other change")
	}
	if o.TaskBytes < 0 || o.Budget < NoBudget {
		return nil, nil, errs.Usage("a task's size and a budget are above 0")
	}
	o.Warn = eachOnce(o.warn)
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, nil, err
	}
	report := &MaintainReport{Table: o.Table, Status: string(commit.NothingToDo), Steps: []MaintainStep{}}
	m := &maintenance{
		MaintainOptions: o, options: options, report: report, left: roaring.New(), unaffordable: map[string]int64{},
	}
	return m, latest, nil
}

// eachOnce drops the warnings that each of a run's jobs would repeat.
func eachOnce(warn func(string)) func(string) {
	var given sync.Map
	return func(message string) {
		if _, repeated := given.LoadOrStore(message, true); !repeated {
			warn(message)
		}
	}
}

// newJudge reads the notes on a table.
func (o CommitOptions) newJudge(ctx context.Context, t *table.Table) (*maintain.Judge, error) {
	notes, err := maintain.ReadNotes(ctx, t, o.warn)
	if err != nil {
		return nil, err
	}
	base := recluster.Request{
		Memory: o.memoryBeside(o.Table), Threads: o.Threads, BlockRows: o.blockRows, Warn: o.warn,
	}
	base.Withdraw = slices.Sorted(slices.Values(o.Withdraw))
	return &maintain.Judge{Base: base, Notes: notes}, nil
}

func (m *maintenance) judgeFirst(ctx context.Context, latest *table.Snapshot, onlyPlans bool) (err error) {
	m.judge, err = m.newJudge(ctx, latest.Table)
	if err != nil {
		return err
	}
	m.judge.Wishes = m.wishes()
	m.judge.InOneStep = onlyPlans
	m.judge.Base.TaskBytes = cmp.Or(m.TaskBytes, DefaultTaskBytes)
	m.judge.Base.SpillRowIDs = m.SpillRowIDs
	m.now, err = m.judge.Judge(ctx, latest)
	if err != nil {
		return err
	}
	m.openBudget()
	if m.IndexKey && len(m.now.By) == 0 {
		return errs.Usage("--index-key needs key columns")
	}
	return nil
}

// judgeAgain looks at the latest version. A dry run stays on the one that it began with.
func (m *maintenance) judgeAgain(ctx context.Context) error {
	if m.DryRun {
		return nil
	}
	latest, err := m.now.Snapshot.Reopen(ctx)
	if err != nil {
		return err
	}
	if err := latest.CheckWritable(); err != nil {
		return err
	}
	verdict, err := m.judge.Judge(ctx, latest)
	if err != nil {
		return err
	}
	m.now = verdict
	return nil
}

// saveNotes only warns, since a run can do without them.
func (m *maintenance) saveNotes(ctx context.Context) {
	if m.DryRun {
		return
	}
	err := m.judge.Notes.Save(context.WithoutCancel(ctx), m.now.Snapshot.Table)
	if err != nil {
		m.warn(fmt.Sprintf("the next run will read the keys again, since the notes on them were not saved: %v", err))
	}
}

// mayHaveWork reads no data, and takes few requests.
func (m *maintenance) mayHaveWork(ctx context.Context) (bool, error) {
	if m.now.Differs || len(m.now.Due.Pieces) > 0 || m.IndexKey || !m.areIndexesChecked() {
		return true, nil
	}
	for _, isDue := range []func(context.Context) (bool, error){m.isTrimDue, m.isCleanupDue, m.doViewsLag} {
		if due, err := isDue(ctx); due || err != nil {
			return due, err
		}
	}
	return false, nil
}

func (m *maintenance) lock(ctx context.Context, t *table.Table) (*pin.Holder, error) {
	return pin.Lock(ctx, t, pin.ForMaintenance, min(m.options.TTL(), pin.LockTTL), m.warn)
}

var errPolicyUnchanged = errs.Conflict("the policy stays as it is, since another process is maintaining the table")

// giveWay fails if the run was to change the policy, which no later run would make up for.
func (m *maintenance) giveWay(ctx context.Context) error {
	m.report.Status = statusBusy
	if !m.wishes().Any() || m.now.IsStored() {
		return nil
	}
	// The other process may have been given the same.
	if err := m.judgeAgain(ctx); err != nil || m.now.IsStored() {
		return err
	}
	return errPolicyUnchanged
}

func (m *maintenance) work(ctx context.Context) error {
	lock, err := m.lock(ctx, m.now.Snapshot.Table)
	if err != nil {
		return err
	}
	defer lock.Release(ctx)
	// What the run has found out spares the next one work even if this one fails.
	defer m.saveNotes(ctx)
	// A rival may have done it all while this run waited for the lock.
	if err := m.judgeAgain(ctx); err != nil {
		return err
	}
	m.openBudget()
	m.saveNotes(ctx)
	return m.doSteps(ctx, m.storePolicy, m.finishEarlierJobs, m.catchUpFirst, m.moveRows, m.indexKey,
		m.mendIndexes, m.storePolicy, m.refreshViews, m.trimHistory, m.removeLitter)
}

// rehearse lists the steps that are due on the present version.
func (m *maintenance) rehearse(ctx context.Context) (*MaintainReport, error) {
	err := m.doSteps(ctx, m.storePolicy, m.catchUpFirst, m.rehearseMoves, m.indexKey, m.mendIndexes,
		m.refreshViews, m.trimHistory, m.removeLitter)
	if err != nil {
		return nil, err
	}
	m.report.Status = string(commit.DryRun)
	m.report.Forecast, err = m.forecast(ctx)
	if err != nil {
		return nil, err
	}
	return m.finishReport(ctx)
}

func (m *maintenance) doSteps(ctx context.Context, steps ...func(context.Context) error) error {
	for _, step := range steps {
		if err := step(ctx); err != nil {
			return err
		}
	}
	return nil
}

// record adds a step to the report, unless it found nothing to do. It takes the step's own report or error, and
// returns an error only if that ends the run. It then judges the table again.
func (m *maintenance) record(ctx context.Context, step MaintainStep, done *CommitReport, err error) error {
	switch {
	case isStopped(err):
		step.Status = statusStopped
		step.Error = "its files came out larger than what was left of the budget"
	case isRefusal(err):
		step.Status = statusRefused
		step.Error = err.Error()
		m.report.failure = cmp.Or(m.report.failure, err)
	case conflictsWithTable(err):
		step.Status = statusConflict
		step.Error = err.Error()
	case err != nil:
		return err
	case done.Status == string(commit.NothingToDo):
		return nil
	default:
		step.takeFrom(done)
	}
	m.report.add(step)
	m.judge.Notes.Littered = true
	if err := m.judgeAgain(ctx); err != nil {
		return err
	}
	m.saveNotes(ctx)
	return nil
}
