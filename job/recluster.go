package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/userio/labels"
	"github.com/rowremap/remap/internal/userio/numfile"
	"github.com/rowremap/remap/rowmap"
)

// The defaults of a recluster.
const (
	DefaultTargetRows = 1 << 20
	DefaultTaskBytes  = 16 << 30
)

// ReclusterOptions configure [Recluster] and [PlanJob]. At most one of By, ByIndex and
// Labels is set. With none, small fragments and those with deletions are compacted.
type ReclusterOptions struct {
	CommitOptions
	// By names the key's columns. A destination gets one range of the key.
	By []string
	// Curve is "hilbert" to give all columns of By the same weight.
	Curve string
	// ByIndex names a vector index, whose partitions are kept together.
	ByIndex string
	// Labels has a destination number for each row of Fragments, as [WriteMap] takes them.
	Labels Input
	// TargetRows is about the rows of a destination; zero means [DefaultTargetRows].
	TargetRows int64
	// Fragments are the ones to move: all if it is nil, and none if it is otherwise empty.
	Fragments []uint32
	// Defer is as in [PublishOptions].
	Defer bool
	// SpillRowIDs lets a table with stable row ids keep large sequences of ids and versions in data files, and
	// not in every later manifest. It sets lance.row_lineage.spill in the table's config, in a commit before the
	// job's own. Lance before 14 cannot open a version that has such files.
	SpillRowIDs bool
	// TaskBytes is about the most that one task reads; zero means [DefaultTaskBytes].
	TaskBytes int64
}

// ReclusterReport says what a recluster, or the commit of a job, did.
type ReclusterReport struct {
	CommitReport
	// Job is nil if there was nothing to do.
	Job *JobReport `json:"job"`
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
	j, err := o.plan(ctx, latest, options)
	if err != nil {
		return nil, err
	}
	if len(j.Groups) == 0 || o.DryRun {
		return o.reportPlanned(ctx, latest, j)
	}
	stop, err := o.holdJob(ctx, j, options)
	if err != nil {
		return nil, err
	}
	report, err := o.finish(ctx, j, options)
	stop()
	// Labels on a stream cannot be read again, and would hardly fit the changed table.
	if errors.Is(err, ErrConflict) && j.ReadVersion < latest.Version() && o.Labels.Path == "" {
		if ids, listErr := recluster.List(ctx, j.Table); listErr == nil && !slices.Contains(ids, j.ID) {
			o.warn(fmt.Sprintf("starting afresh, since job %s cannot go on: %v", j.ID, err))
			return Recluster(ctx, o)
		}
	}
	return report, err
}

// finish removes the job after a conflict.
func (o ReclusterOptions) finish(ctx context.Context, j *recluster.Job, options commit.Options) (*ReclusterReport, error) {
	// The commit does the index tasks, on the latest version and all at once.
	tasks := slices.DeleteFunc(j.Tasks(), func(task recluster.Task) bool { return task.Stage == recluster.Index })
	ran, err := j.Work(ctx, tasks, options, o.jobResources())
	if err != nil && ctx.Err() == nil {
		// Another run of the same command may have finished the job.
		if landed, _ := j.Landed(ctx); landed != 0 {
			err = nil
		}
	}
	var report *ReclusterReport
	if err == nil {
		report, err = o.commitJob(ctx, j, options)
	}
	if errors.Is(err, ErrConflict) {
		if _, abortErr := j.Abort(ctx, options); abortErr != nil {
			o.warn(fmt.Sprintf("job %s was not removed: %v", j.ID, abortErr))
		}
	}
	if err != nil {
		return nil, err
	}
	report.ResumedTasks = len(tasks) - ran
	return report, nil
}

func (r Runtime) jobResources() recluster.Resources {
	return recluster.Resources{
		Resources: r.resources("rewriting indexes"), Labelling: r.progress("choosing labels"), Viewing: r.viewResources().Progress,
		Copying: func(done, total recluster.Amount) {
			if r.Copying != nil {
				r.Copying(Amount(done), Amount(total))
			}
		},
	}
}

func (o CommitOptions) commitJob(ctx context.Context, j *recluster.Job, options commit.Options) (*ReclusterReport, error) {
	outcome, summary, err := j.Commit(ctx, options, o.jobResources())
	committed, err := o.report(outcome, err)
	if err != nil {
		return nil, err
	}
	report := &ReclusterReport{CommitReport: *committed, Job: o.describeJob(j), BytesWritten: summary.Bytes, CheckSeconds: summary.CheckSeconds}
	for i := range report.Job.Tasks {
		report.Job.Tasks[i].Done = true
	}
	return report, nil
}

func (o ReclusterOptions) reportPlanned(ctx context.Context, latest *table.Snapshot, j *recluster.Job) (*ReclusterReport, error) {
	committed, err := o.report(&commit.Outcome{Status: commit.NothingToDo, Version: latest.Version()}, nil)
	report := &ReclusterReport{CommitReport: *committed}
	if len(j.Groups) > 0 {
		report.Status = string(commit.DryRun)
		report.Job, err = o.jobStatus(ctx, j)
	}
	return report, err
}

// plan returns an unfinished job with these options, or else a new one, which it
// stores unless this is a dry run or there is nothing to do.
func (o ReclusterOptions) plan(ctx context.Context, latest *table.Snapshot, options commit.Options) (*recluster.Job, error) {
	request := recluster.Request{TaskBytes: cmp.Or(o.TaskBytes, DefaultTaskBytes), Memory: o.memory(), Warn: o.warn, Spec: recluster.Spec{
		By: orNil(o.By), Curve: o.Curve, ByIndex: o.ByIndex, Labels: o.Labels.Path,
		TargetRows: cmp.Or(o.TargetRows, DefaultTargetRows),
		Fragments:  o.Fragments, Defer: o.Defer, Withdraw: slices.Sorted(slices.Values(o.Withdraw)),
		SpillRowIDs: o.SpillRowIDs,
	}}
	if o.Labels.Path != "" && o.TargetRows != 0 || o.TaskBytes < 0 {
		return nil, errs.Usage("labels decide the size of each destination, so they take no target; and a task's size is above 0")
	}
	err := request.Check()
	var spool *labels.Spool
	if err == nil && o.Labels.Path != "" {
		if spool, err = o.readLabels(ctx, latest); err == nil {
			defer spool.Close()
			request.Destinations = spool.Destinations()
			request.Labels, err = spool.Digest()
		}
	}
	if err != nil {
		return nil, err
	}
	if o.Fragments != nil && len(o.Fragments) == 0 {
		// A stored plan could not tell this from all fragments.
		return recluster.NewJob(&recluster.Plan{}, latest), nil
	}
	if found, err := recluster.Find(ctx, latest, request.Spec, options); found != nil || err != nil {
		return found, err
	}
	plan, err := recluster.NewPlan(ctx, latest, request)
	j := recluster.NewJob(plan, latest)
	if err != nil || len(plan.Groups) == 0 {
		return j, err
	}
	if spool != nil {
		err = o.storeLabels(ctx, latest, j, spool)
	}
	if err == nil && !o.DryRun {
		err = j.Save(ctx)
	}
	if err != nil && !o.DryRun {
		_, _ = j.Abort(context.WithoutCancel(ctx), options) // what stays is only litter
	}
	return j, err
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

func (o ReclusterOptions) storeLabels(ctx context.Context, latest *table.Snapshot, j *recluster.Job, spool *labels.Spool) error {
	ids, err := recluster.Selection(ctx, latest, j.Spec.Fragments)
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
	out := Output{Path: j.LabelsPath()}
	if o.DryRun {
		out = Output{Path: "-", Stream: io.Discard}
	}
	options := rowmap.Options{Sources: sources, Destinations: fit.Destinations(), TableVersion: latest.Version()}
	if _, err = o.writeMap(ctx, out, options, func(w *rowmap.Writer) error { return fit.WriteTo(ctx, w) }); errors.Is(err, ErrInvalid) {
		return errs.At(err, "%s", o.Labels.Path)
	}
	return err
}
