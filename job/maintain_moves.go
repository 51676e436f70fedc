package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// PlanMaintainJob stores the most useful move of rows that is due under a table's policy as a job, for [WorkJob]
// and [CommitJob]. It lists no job if none is due. The options must not change the policy.
func PlanMaintainJob(ctx context.Context, o MaintainOptions) (*JobsReport, error) {
	if o.wishes().Any() || o.Forget || o.IndexKey {
		return nil, errs.Usage("a job follows the stored policy, which only Maintain changes")
	}
	m, latest, err := o.beginMaintenance(ctx)
	if err != nil {
		return nil, err
	}
	if err := m.judgeFirst(ctx, latest, true); err != nil {
		return nil, err
	}
	if m.now.NeedsCurve() {
		return nil, errs.Unsupported("the policy's curve is to be fitted again, which remap maintain does")
	}
	defer m.saveNotes(ctx)
	m.judge.Notes.MovesWaitBelow = 0 // each job has a whole budget
	moves := m.newMoves()
	for {
		piece, found := moves.next()
		if !found {
			return m.reportJob(ctx, nil, m.options)
		}
		planned, err := moves.plan(ctx, piece, false)
		if err != nil {
			return nil, err
		}
		if planned != nil {
			return m.reportJob(ctx, planned, m.options)
		}
	}
}

// moves chooses the pieces of a run, one after the other.
type moves struct {
	*maintenance
	// begun counts the jobs.
	begun int
	// conflicted has the fragments that have met a conflict.
	conflicted *roaring.Bitmap
	// share is how much of the budget's rest the next piece is chosen for.
	share float64
	// aboveBudget tells of the last piece that gave way to smaller ones, if no run could afford it.
	aboveBudget string
}

func (m *maintenance) newMoves() *moves {
	return &moves{maintenance: m, conflicted: roaring.New(), share: 1}
}

func (m *moves) next() (pick.Piece, bool) {
	room := int64(m.share * float64(m.budgetLeft()))
	var pieces []pick.Piece
	if m.begun == 0 {
		pieces = m.now.WaitingPieces(room, m.left)
	}
	if len(pieces) == 0 {
		pieces = m.now.Agenda(room, m.left).Pieces
	}
	if len(pieces) == 0 {
		return pick.Piece{}, false
	}
	return pieces[0], true
}

func (m *maintenance) moveRows(ctx context.Context) error {
	// Pieces lead to others, but a stream of appends must not keep a run going for ever.
	const morePieces = 12
	most := len(m.now.Due.Pieces) + morePieces
	moves := m.newMoves()
	for moves.begun < most {
		piece, found := moves.next()
		if !found {
			break
		}
		if err := moves.do(ctx, piece); err != nil {
			return err
		}
	}
	if moves.begun == 0 && moves.aboveBudget != "" {
		m.obstacles = append(m.obstacles, moves.aboveBudget)
	}
	m.now.NoteWaitingPieces(m.budgetLeft())
	return nil
}

func (m *moves) do(ctx context.Context, piece pick.Piece) error {
	step := m.describePiece(piece)
	j, err := m.plan(ctx, piece, true)
	if err != nil {
		return m.fail(ctx, step, err)
	}
	if j == nil {
		return nil
	}
	m.begun++
	room := m.budgetLeft()
	done, err := m.finishMove(ctx, j, &step)
	if isStopped(err) {
		j.AbortOrWarn(ctx, m.options)
		m.now.LearnOfStop(piece, room)
	}
	if err != nil {
		return m.fail(ctx, step, err)
	}
	if done.Status == string(commit.Committed) {
		m.judge.Notes.Growth.Learn(piece, step.BytesWritten, done.IndexBytesWritten, m.now.Budget)
	}
	return m.record(ctx, step, done, nil)
}

// fail lets the run go on with other pieces if it can, and after a conflict try the same rows once more.
func (m *moves) fail(ctx context.Context, step MaintainStep, failure error) error {
	if refusal, isRefused := errors.AsType[*reindex.BuildRefusal](failure); isRefused {
		m.warnOfRefusal(refusal)
		m.judge.Base.Unextended = append(m.judge.Base.Unextended, refusal.Index)
		return m.judgeAgain(ctx)
	}
	sources := roaring.BitmapOf(step.Fragments...)
	if conflictsWithTable(failure) && !sources.Intersects(m.conflicted) {
		m.conflicted.Or(sources)
	} else {
		m.left.Or(sources)
	}
	return m.record(ctx, step, nil, failure)
}

func (m *maintenance) describePiece(piece pick.Piece) MaintainStep {
	step := MaintainStep{
		Kind: "compact", Why: piece.Need.String(), Fragments: piece.Sources(), Rows: piece.LiveRows,
	}
	if m.now.HasKey() {
		step.Kind = "sort"
	}
	return step
}

// plan returns neither a job nor an error if another piece is to be chosen.
func (m *moves) plan(ctx context.Context, piece pick.Piece, runsHere bool) (*engine.Job, error) {
	latest := m.now.Snapshot
	request := m.now.RequestFor(piece)
	found, err := m.kinds().Find(ctx, latest, request.Query(), m.options)
	if found != nil || err != nil {
		return found, err
	}
	plan, err := recluster.NewPlan(ctx, latest, request)
	if _, tooLarge := errors.AsType[recluster.GrowthError](err); tooLarge && request.Sort {
		if m.now.GiveUpSorting(piece) {
			return nil, nil
		}
		plan, err = recluster.NewPlan(ctx, latest, request.WithoutSort())
	}
	if err != nil {
		return nil, err
	}
	if bytes := m.describeJob(engine.NewJob(plan, latest)).WriteBytes; !m.canAfford(bytes) {
		m.passOver(piece, bytes)
		return nil, nil
	}
	jobOptions := ReclusterOptions{CommitOptions: m.CommitOptions}
	planned, err := jobOptions.newJob(ctx, latest, plan, nil, m.options, runsHere)
	return planned.job, err
}

// passOver is for a piece whose plan writes more than the picker expected, as when a graph must be rewritten whole.
func (m *moves) passOver(piece pick.Piece, bytes int64) {
	const leastShare, shrink = 0.4, 0.75
	obstacle := ""
	if bytes > m.now.Budget {
		obstacle = fmt.Sprintf("moving fragments %s writes about %s with their indexes, which is above the budget",
			coverage.FormatIDs(piece.Sources()), byteSize(bytes))
	}
	if m.share > leastShare && bytes < 2*m.budgetLeft() {
		m.share *= shrink
		m.aboveBudget = obstacle
		return
	}
	m.left.AddMany(piece.Sources())
	if obstacle != "" {
		m.obstacles = append(m.obstacles, obstacle)
		m.aboveBudget = ""
	}
}

// finishMove gives the step the bytes of the data files. A job that is refused is removed.
func (m *maintenance) finishMove(ctx context.Context, j *engine.Job, step *MaintainStep) (*CommitReport, error) {
	before := m.quota.Used()
	outcome, err := m.finishJob(ctx, j, m.options)
	if isRefusal(err) {
		j.AbortOrWarn(ctx, m.options)
	}
	done, err := m.CommitOptions.report(outcome.Outcome, err)
	if err != nil {
		step.BytesWritten = m.quota.Used() - before
		return nil, err
	}
	step.BytesWritten = outcome.BytesWritten
	return done, nil
}

// finishEarlierJobs goes on with the moves that a run left unfinished, and removes those of another policy.
func (m *maintenance) finishEarlierJobs(ctx context.Context) error {
	ids, err := engine.List(ctx, m.now.Snapshot.Table)
	if err != nil {
		return err
	}
	for _, id := range ids {
		j, err := m.kinds().Open(ctx, m.now.Snapshot, id)
		if engine.HasNoUsablePlan(err) {
			continue
		}
		if err != nil {
			return err
		}
		switch plan := j.Kind.(type) {
		case *recluster.Plan:
			if plan.Spec.Maintains {
				err = m.finishEarlierJob(ctx, j, plan.Spec)
			}
		case *reindex.Plan:
			if plan.Query().Recurs {
				err = m.endIfLanded(ctx, j)
			}
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// endIfLanded is for an index job that was killed after its commit, since no step is due that would come upon it.
func (m *maintenance) endIfLanded(ctx context.Context, j *engine.Job) error {
	ended, err := j.EndIfLanded(ctx, m.options)
	if err != nil || !ended {
		return err
	}
	// The release of its pin may have made a version.
	return m.judgeAgain(ctx)
}

func (m *maintenance) finishEarlierJob(ctx context.Context, j *engine.Job, spec recluster.Spec) error {
	planned := m.describeJob(j)
	query := spec.Query()
	query.Recurs = true
	j, err := m.kinds().Find(ctx, m.now.Snapshot, query, m.options)
	if j == nil || err != nil {
		return err
	}
	if !m.now.HasOrderOf(spec) {
		m.warn(fmt.Sprintf("the unfinished job %s is removed, since it follows another policy", j.ID))
		j.AbortOrWarn(ctx, m.options)
		return nil
	}
	piece := pick.Piece{Groups: [][]uint32{spec.Fragments}, SourceBytes: planned.WriteBytes}
	for _, group := range planned.Groups {
		piece.LiveRows += group.LiveRows
	}
	if bytes := max(planned.WriteBytes, m.now.LeastOf(spec.Fragments)); !m.canAfford(bytes) {
		m.leaveToWorkers(j, piece, bytes)
		return nil
	}
	step := m.describePiece(piece)
	step.Why = "an earlier run began to move them"
	room := m.budgetLeft()
	done, err := m.finishMove(ctx, j, &step)
	if _, refusesValue := errors.AsType[*reindex.BuildRefusal](err); refusesValue {
		return nil // the piece is planned again, and then without that index
	}
	if isStopped(err) {
		m.now.LearnOfStop(piece, room)
		m.leaveToWorkers(j, piece, room)
	}
	return m.record(ctx, step, done, err)
}

// leaveToWorkers keeps a job that the budget has no room for, since other processes may be at work on it.
func (m *maintenance) leaveToWorkers(j *engine.Job, piece pick.Piece, bytes int64) {
	m.left.AddMany(piece.Sources())
	m.obstacles = append(m.obstacles, fmt.Sprintf("the unfinished job %s writes at least %s, for which the budget "+
		"has no room; remap job work and commit finish it, and remap job abort removes it", j.ID, byteSize(bytes)))
}

// rehearseMoves plans each piece on the present version. Those along a curve that is yet to be fitted are
// planned along one of their own, which costs the same.
func (m *maintenance) rehearseMoves(ctx context.Context) error {
	moves := m.newMoves()
	for {
		piece, found := moves.next()
		if !found {
			return nil
		}
		step := m.describePiece(piece)
		j, err := moves.plan(ctx, piece, true)
		if j == nil && err == nil {
			continue
		}
		moves.begun++
		m.left.AddMany(step.Fragments)
		done := &CommitReport{Status: string(commit.DryRun)}
		if j != nil {
			planned := m.describeJob(j)
			done.Effects = planned.Indexes
			step.BytesWritten = planned.WriteBytes - writeBytes(planned.Indexes)
			err = m.quota.Take(planned.WriteBytes)
		}
		if err := m.record(ctx, step, done, err); err != nil {
			return err
		}
	}
}

func writeBytes(effects []IndexEffect) (bytes int64) {
	for _, effect := range effects {
		bytes += effect.WriteBytes
	}
	return bytes
}
