package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/userio/labels"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/internal/view"
	"github.com/rowremap/remap/rowmap"
)

// The defaults of a recluster.
const (
	DefaultTargetRows = recluster.DefaultTargetRows
	DefaultTaskBytes  = 16 << 30
)

// ReclusterOptions configure [Recluster] and [PlanJob]. At most one of By, ByIndex and
// Labels is set. With none, small fragments and those with deletions are compacted.
type ReclusterOptions struct {
	CommitOptions
	// By names the key's columns. The rows are sorted by it: stably, with nulls first.
	By []string
	// Curve is "hilbert" to give all columns of By the same weight.
	Curve string
	// ByIndex names a vector index, by whose partitions the rows are sorted.
	ByIndex string
	// Labels has a destination number for each row of Fragments, as [WriteMap] takes them.
	Labels Input
	// KeepOrder gives each destination a range of the key, or some partitions, but leaves its rows in the
	// order that they had. Defer and Labels do so too. So does a job, with a warning, whose sort would add more
	// than 16 MiB of stable row ids to the manifest; see SpillRowIDs.
	KeepOrder bool
	// TargetRows is the rows of a destination, or with KeepOrder about that. Zero means the table's
	// lance.compaction.target_rows_per_fragment, or else [DefaultTargetRows].
	TargetRows int64
	// TargetBytes bounds a destination's data file, beside TargetRows. Zero means the table's
	// lance.compaction.max_bytes_per_file, which a file may exceed by a quarter, or else no limit.
	TargetBytes int64
	// Fragments are the ones to move: all if it is nil, and none if it is otherwise empty. A compaction takes
	// one that is named here for any deleted row, and others only if over a tenth of their rows are deleted.
	Fragments []uint32
	// Defer is as in [PublishOptions]. It keeps the order, and warns of that unless KeepOrder is set.
	Defer bool
	// IndexKey adds a ZONEMAP, in the same commit, on each column of By that has no index to prune by.
	IndexKey bool
	// SpillRowIDs lets a table with stable row ids keep large sequences of ids and versions in data files, and
	// not in every later manifest. It sets lance.row_lineage.spill in the table's config, in a commit before the
	// job's own. Lance before 14 cannot open a version that has such files.
	SpillRowIDs bool
	// TaskBytes is about the most that one task reads; zero means [DefaultTaskBytes].
	TaskBytes int64
	// BTreeRanges is for [PlanJob]. It leaves each part of a BTREE that is above TaskBytes in a file of its own,
	// so that the commit does not copy them into one.
	// Stock Lance 13 to 15 breaks such an index if it compacts away all rows of one file.
	BTreeRanges bool

	// unextended has the indexes that an earlier try found to refuse a value.
	unextended []string
	// curveFile is as in [recluster.Spec].
	curveFile string
}

// ReclusterReport says what a recluster, or the commit of a job, did.
type ReclusterReport struct {
	CommitReport
	// Job is nil if there was nothing to do.
	Job *JobReport `json:"job"`
	// Reasons say, in a sentence each, why there was nothing to do.
	Reasons []string `json:"reasons,omitempty"`
	// Targets are those by which there was nothing to do. A job has its own.
	Targets *Targets `json:"targets,omitempty"`
	// UnindexedKey has the key's columns if none has an index, without which Lance prunes nothing by the order.
	UnindexedKey []string `json:"unindexed_key,omitempty"`
	// ResumedTasks were done by an earlier run.
	ResumedTasks int   `json:"resumed_tasks"`
	BytesWritten int64 `json:"bytes_written"`
	// CheckSeconds is the time that write tasks, added up, took to read their files back.
	CheckSeconds float64 `json:"check_seconds"`
}

// Recluster plans a job, works through its tasks and commits it. If an earlier run
// with the same options did not finish, it goes on from that one's finished tasks.
func Recluster(ctx context.Context, o ReclusterOptions) (*ReclusterReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	planned, err := o.plan(ctx, latest, options, true)
	if err != nil {
		return nil, err
	}
	j := planned.job
	if j == nil {
		return o.reportNothingToDo(ctx, latest, planned)
	}
	if o.DryRun {
		return o.reportDryRun(ctx, planned)
	}
	outcome, err := o.finishJob(ctx, j, options)
	// Labels on a stream cannot be read again, and would hardly fit the changed table.
	wasResumed := j.ReadVersion < latest.Version()
	if conflictsWithTable(err) && wasResumed && o.Labels.Path == "" && isRemoved(ctx, j) {
		o.warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %v", j.ID, err))
		return Recluster(ctx, o)
	}
	refusal, isRefused := errors.AsType[*reindex.BuildRefusal](err)
	if isRefused && o.Labels.Path == "" && !slices.Contains(o.unextended, refusal.Index) {
		if _, err := j.Abort(ctx, options); err != nil {
			return nil, err
		}
		o.warnOfRefusal(refusal)
		o.unextended = append(slices.Clip(o.unextended), refusal.Index)
		return Recluster(ctx, o)
	}
	if err != nil {
		return nil, err
	}
	report, err := o.reportCommit(j, outcome)
	if err != nil {
		return nil, err
	}
	report.Job.Targets = planned.targets
	return report, nil
}

// warnOfRefusal is for a move that goes on without extending that index.
func (r Runtime) warnOfRefusal(refusal *reindex.BuildRefusal) {
	r.warn(fmt.Sprintf("index %q does not get the rows that it lacks: %v", refusal.Index, refusal.Cause))
}

func isRemoved(ctx context.Context, j *engine.Job) bool {
	ids, err := engine.List(ctx, j.Table)
	return err == nil && !slices.Contains(ids, j.ID)
}

// reportCommit takes nil for a job that there is no plan of.
func (o CommitOptions) reportCommit(j *engine.Job, outcome engine.Outcome) (*ReclusterReport, error) {
	committed, err := o.report(outcome.Outcome, nil)
	if err != nil {
		return nil, err
	}
	report := &ReclusterReport{
		CommitReport: *committed,
		ResumedTasks: outcome.Resumed,
		BytesWritten: outcome.BytesWritten,
		CheckSeconds: outcome.CheckSeconds,
	}
	if j != nil {
		report.Job = o.describeJob(j)
		for i := range report.Job.Tasks {
			report.Job.Tasks[i].Done = true
		}
	}
	if j == nil || outcome.Draft == nil {
		return report, nil
	}
	report.Unindexed = unindexedAfter(outcome.Draft)
	if plan, movesRows := j.Kind.(*recluster.Plan); movesRows {
		report.UnindexedKey = unindexedKey(outcome.After, plan.Spec.By)
	}
	return report, nil
}

func unindexedKey(s *table.Snapshot, by []string) []string {
	if recluster.KeyIsIndexed(s, by) {
		return nil
	}
	return by
}

func (o ReclusterOptions) reportNothingToDo(
	ctx context.Context, latest *table.Snapshot, planned plannedJob,
) (*ReclusterReport, error) {
	outcome := &commit.Outcome{Status: commit.NothingToDo, Version: latest.Version()}
	report, err := o.reportCommit(nil, engine.Outcome{Outcome: outcome})
	if err != nil {
		return nil, err
	}
	report.Reasons = planned.reasons
	report.Targets = planned.targets
	report.UnindexedKey = unindexedKey(latest, o.By)
	report.Unindexed, err = unindexedNow(ctx, latest)
	if err != nil {
		return nil, err
	}
	return report, nil
}

func (o ReclusterOptions) reportDryRun(ctx context.Context, planned plannedJob) (*ReclusterReport, error) {
	j := planned.job
	outcome := &commit.Outcome{Status: commit.DryRun, Version: j.Opened.Version()}
	report, err := o.reportCommit(nil, engine.Outcome{Outcome: outcome})
	if err != nil {
		return nil, err
	}
	report.Job, err = o.jobStatus(ctx, j)
	if err != nil {
		return nil, err
	}
	if !o.IndexKey {
		report.UnindexedKey = unindexedKey(j.Opened, o.By)
	}
	report.Job.MemoryEstimate = planned.estimate
	report.Job.Targets = planned.targets
	return report, nil
}

func (o ReclusterOptions) hasKey() bool { return len(o.By) > 0 || o.ByIndex != "" }

// request checks the options. Its Labels are a path until they have been read. Targets is nil with labels.
func (o ReclusterOptions) request(targets *Targets) (recluster.Request, error) {
	request := recluster.Request{
		Spec: recluster.Spec{
			By:          orNil(o.By),
			Curve:       o.Curve,
			CurveFile:   o.curveFile,
			ByIndex:     o.ByIndex,
			Labels:      o.Labels.Path,
			TargetRows:  DefaultTargetRows,
			Sort:        o.hasKey() && !o.KeepOrder && !o.Defer,
			Fragments:   o.Fragments,
			Defer:       o.Defer,
			Withdraw:    slices.Sorted(slices.Values(o.Withdraw)),
			IndexKey:    o.IndexKey,
			SpillRowIDs: o.SpillRowIDs,
		},
		TaskBytes:   cmp.Or(o.TaskBytes, DefaultTaskBytes),
		BTreeRanges: o.BTreeRanges,
		Memory:      o.memoryBeside(o.Table),
		Threads:     o.Threads,
		BlockRows:   o.blockRows,
		SegmentCost: o.segmentCost,
		Unextended:  o.unextended,
		Warn:        o.warn,
	}
	if targets != nil {
		request.TargetRows = targets.Rows
		request.TargetBytes = targets.Bytes
		request.SoftBytes = targets.Bytes > 0 && o.TargetBytes == 0
	}
	if o.Labels.Path != "" && (o.TargetRows != 0 || o.TargetBytes != 0) {
		return request, errs.Usage("labels decide the size of each destination, so they take no target")
	}
	if o.TaskBytes < 0 {
		return request, errs.Usage("a task's size is above 0")
	}
	return request, request.Check()
}

// plannedJob has no job if there is nothing to do, and then the reasons.
type plannedJob struct {
	job     *engine.Job
	reasons []string
	// targets is nil with labels.
	targets *Targets
	// estimate is nil if no report needs it, and the job is sure to fit.
	estimate *MemoryEstimate
}

// plan returns an unfinished job with these options, or else a new one, which it stores
// unless this is a dry run. RunsHere says that this process is to do the tasks.
func (o ReclusterOptions) plan(
	ctx context.Context, latest *table.Snapshot, options commit.Options, runsHere bool,
) (plannedJob, error) {
	targets, err := o.targets(latest)
	if err != nil {
		return plannedJob{}, err
	}
	request, err := o.request(targets)
	if err != nil {
		return plannedJob{}, err
	}
	planned, err := o.findOrPlan(ctx, latest, request, options, runsHere)
	if growth, tooLarge := errors.AsType[recluster.GrowthError](err); tooLarge && request.Sort {
		planned, err = o.findOrPlan(ctx, latest, request.WithoutSort(), options, runsHere)
		if err == nil {
			o.warn(fmt.Sprintf("the rows are not sorted, but keep their order within each destination: the table "+
				"has stable row ids, and a sort would add %v. %s, or --keep-order to accept this",
				growth, recluster.SpillAdvice))
		}
	}
	if err != nil {
		return plannedJob{}, err
	}
	planned.targets = targets
	if planned.job != nil && o.hasKey() && o.Defer && !o.KeepOrder {
		o.warn("--defer does not sort: the rows of each destination keep their order, since that is the only " +
			"move that Lance's history can record. Drop --defer to sort, or add --keep-order to accept this")
	}
	return planned, nil
}

func (o ReclusterOptions) findOrPlan(
	ctx context.Context, latest *table.Snapshot, request recluster.Request, options commit.Options, runsHere bool,
) (_ plannedJob, err error) {
	var spool *labels.Spool
	if o.Labels.Path != "" {
		spool, err = o.readLabels(ctx, latest)
		if err != nil {
			return plannedJob{}, err
		}
		defer spool.Close()
		request.Destinations = spool.Destinations()
		request.Labels, err = spool.Digest()
		if err != nil {
			return plannedJob{}, err
		}
	}
	if o.Fragments != nil && len(o.Fragments) == 0 {
		// A stored plan could not tell this from all fragments.
		return plannedJob{reasons: []string{"no fragment was asked for"}}, nil
	}
	found, err := o.kinds().Find(ctx, latest, request.Query(), options)
	if err != nil {
		return plannedJob{}, err
	}
	if found != nil {
		estimate, err := o.estimateResumed(ctx, found, runsHere)
		return plannedJob{job: found, estimate: estimate}, err
	}
	if err := o.heedPolicy(ctx, latest, &request); err != nil {
		return plannedJob{}, err
	}
	plan, err := recluster.NewPlan(ctx, latest, request)
	if err != nil {
		return plannedJob{}, err
	}
	if len(plan.Groups) == 0 {
		planned, err := o.planKeyIndexAlone(ctx, latest, request, options)
		planned.reasons = plan.Explanation.Lines()
		return planned, err
	}
	return o.newJob(ctx, latest, plan, spool, options, runsHere)
}

// newJob checks a plan that has groups, and stores it unless this is a dry run. Spool may be nil.
func (o ReclusterOptions) newJob(
	ctx context.Context, latest *table.Snapshot, plan *recluster.Plan, spool *labels.Spool, options commit.Options,
	runsHere bool,
) (plannedJob, error) {
	plan.Hooks = o.hooks()
	for _, problem := range view.NewSet(ctx, latest, latest).Check(ctx) {
		o.warn(fmt.Sprintf("the job cannot commit while this lasts: %v", problem))
	}

	j := engine.NewJob(plan, latest)
	estimate, err := o.checkMemory(ctx, j, runsHere)
	if err != nil {
		return plannedJob{}, err
	}
	if err := o.save(ctx, j, spool); err != nil {
		if !o.DryRun {
			_, _ = j.Abort(context.WithoutCancel(ctx), options) // what stays is only litter
		}
		return plannedJob{}, err
	}
	return plannedJob{job: j, estimate: estimate}, nil
}

// planKeyIndexAlone is for a table whose rows stay where they are. It plans no job unless the key is to get an index.
func (o ReclusterOptions) planKeyIndexAlone(
	ctx context.Context, latest *table.Snapshot, request recluster.Request, options commit.Options,
) (plannedJob, error) {
	if !o.IndexKey {
		return plannedJob{}, nil
	}
	choices, err := request.KeyIndexes(latest)
	if err != nil {
		return plannedJob{}, err
	}
	plan := reindex.NewExtend(latest, reindex.Spec{IndexKey: o.By}, choices)
	return o.findOrSave(ctx, latest, options, plan, reindex.Split{TaskBytes: request.TaskBytes})
}

// save stores a new job with its labels, which may be nil. A dry run only checks those.
func (o ReclusterOptions) save(ctx context.Context, j *engine.Job, spool *labels.Spool) error {
	if spool != nil {
		if err := o.storeLabels(ctx, j, spool); err != nil {
			return err
		}
	}
	if o.DryRun {
		return nil
	}
	return j.Save(ctx)
}

// orNil makes an empty list among the options mean the same as none.
func orNil[T any](list []T) []T {
	if len(list) == 0 {
		return nil
	}
	return list
}

func (o ReclusterOptions) readLabels(ctx context.Context, latest *table.Snapshot) (*labels.Spool, error) {
	in, err := o.Labels.open(o.Runtime, numfile.Labels)
	if err != nil {
		return nil, err
	}
	var rows uint64
	for _, fragment := range latest.Manifest.Fragments {
		rows += fragment.PhysicalRows
	}
	return labels.Read(ctx, in, rows)
}

func (o ReclusterOptions) storeLabels(ctx context.Context, j *engine.Job, spool *labels.Spool) error {
	latest := j.Opened
	ids, err := recluster.Selection(ctx, latest, o.Fragments)
	if err != nil {
		return err
	}
	sources, err := latest.Sources(ctx, ids)
	if err != nil {
		return err
	}
	fit, err := spool.Fit(sources, true)
	if err != nil {
		return err
	}
	out := Output{Path: j.Path(recluster.LabelsFile)}
	if o.DryRun {
		out = Output{Path: "-", Stream: io.Discard}
	}
	options := rowmap.Options{Sources: sources, Destinations: fit.Destinations(), TableVersion: latest.Version()}
	_, err = o.writeMap(ctx, out, options, func(w *rowmap.Writer) error { return fit.WriteTo(ctx, w) })
	if errors.Is(err, ErrInvalid) {
		return errs.At(err, "%s", o.Labels.Path)
	}
	return err
}
