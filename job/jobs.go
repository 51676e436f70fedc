package job

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strings"
	"time"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
)

// JobReport describes a job.
type JobReport struct { //nolint:revive // beside the other reports, it says what it is about
	ID          string        `json:"id"`
	Created     time.Time     `json:"created"`
	ReadVersion uint64        `json:"read_version"`
	Groups      []GroupReport `json:"groups"`
	Indexes     []IndexEffect `json:"indexes"`
	// Tasks come stage by stage. Those of one stage may run at the same time.
	Tasks []TaskReport `json:"tasks"`
	// The bytes are estimates from the sizes of the sources and their indexes.
	ReadBytes  int64 `json:"read_bytes"`
	WriteBytes int64 `json:"write_bytes"`
	// SpillBytes are written and read again on the way. They are not compressed, so there may be more.
	SpillBytes int64 `json:"spill_bytes"`
	// MemoryBytes is the budget of each process.
	MemoryBytes int64 `json:"memory_bytes"`
}

// GroupReport is sources that the same index segments cover, and which move together.
type GroupReport struct {
	Sources  []uint32 `json:"sources"`
	LiveRows int64    `json:"live_rows"`
	Bytes    int64    `json:"bytes"`
	// Destinations is what is planned. One that stock Lance could not read in batches becomes several.
	Destinations int `json:"destinations"`
	// Folder gets the new data files: the table's own, or that of the data base in which the sources lie.
	Folder string `json:"folder"`
}

// IndexEffect is what a job does to an index.
type IndexEffect struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Effect is "rewritten", "rebuilt", "deferred", "adjusted", "withdrawn" or "untouched".
	Effect string `json:"effect"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason,omitempty"`
}

// TaskReport is one piece of a job.
type TaskReport struct {
	Name string `json:"name"`
	// Stage is "label", "scatter", "write" or "index".
	Stage string `json:"stage"`
	Done  bool   `json:"done"`
}

// JobsReport lists jobs of a table.
type JobsReport struct {
	Table string       `json:"table"`
	Jobs  []*JobReport `json:"jobs"`
}

func (r Runtime) describeJob(j *recluster.Job) *JobReport {
	report := &JobReport{ID: j.ID.String(), Created: j.Created, ReadVersion: j.ReadVersion, MemoryBytes: r.memory().Bytes()}
	report.Groups, report.Indexes, report.Tasks = []GroupReport{}, []IndexEffect{}, []TaskReport{}
	for _, g := range j.Groups {
		live := int64(float64(g.Bytes) * float64(g.LiveRows) / float64(max(g.Rows, 1)))
		folder := j.Table.Path(table.DataDir)
		if g.Base != nil {
			folder = g.Base.Dir
		}
		report.Groups = append(report.Groups, GroupReport{g.Sources, g.LiveRows, g.Bytes, g.Destinations, folder})
		report.ReadBytes, report.WriteBytes, report.SpillBytes = report.ReadBytes+g.Bytes, report.WriteBytes+live, report.SpillBytes+live*int64(min(g.Scatters, 1))
	}
	for _, index := range j.Indexes {
		report.Indexes = append(report.Indexes, IndexEffect(index))
		report.ReadBytes, report.WriteBytes = report.ReadBytes+index.Bytes, report.WriteBytes+index.Bytes
	}
	for _, task := range j.Tasks() {
		report.Tasks = append(report.Tasks, TaskReport{Name: task.Name(), Stage: task.Stage.String()})
	}
	return report
}

func (r Runtime) jobStatus(ctx context.Context, j *recluster.Job) (*JobReport, error) {
	report := r.describeJob(j)
	done, err := j.Done(ctx, j.Tasks())
	for i := range done {
		report.Tasks[i].Done = done[i]
	}
	return report, err
}

// PlanJob stores the plan of a recluster beside the table, for [WorkJob] and [CommitJob].
// It lists no job if there is nothing to do, and an unfinished one if that has the same options.
func PlanJob(ctx context.Context, o ReclusterOptions) (*JobsReport, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, err
	}
	j, err := o.plan(ctx, latest, options)
	if err != nil {
		return nil, err
	} else if len(j.Groups) == 0 {
		j = nil
	}
	return o.reportJob(ctx, j, options)
}

// reportJob takes a job that has just been planned, or nil.
func (o CommitOptions) reportJob(ctx context.Context, j *recluster.Job, options commit.Options) (*JobsReport, error) {
	if j == nil {
		return &JobsReport{o.Table, []*JobReport{}}, nil
	}
	status, err := o.jobStatus(ctx, j)
	if err != nil {
		return nil, err
	}
	if err := o.leaveHeld(ctx, j, options); err != nil {
		return nil, err
	}
	return &JobsReport{o.Table, []*JobReport{status}}, nil
}

// JobOptions name a job.
type JobOptions struct { //nolint:revive // as for JobReport
	CommitOptions
	// Job may be empty if the table has exactly one.
	Job string

	// The rest is for [WorkJob] alone.

	// Tasks are all if it is nil, and none if it is otherwise empty.
	Tasks []string
	// Stage, in place of Tasks, takes those of one stage.
	Stage string
	// Shards, unless zero, cuts the stage's tasks into that many even parts, and Shard takes one, from 0.
	Shard, Shards int
}

// open returns the job, if its id is known, even with an error.
func (o JobOptions) open(ctx context.Context) (*recluster.Job, commit.Options, error) {
	latest, options, err := o.begin(ctx)
	if err != nil {
		return nil, options, err
	}
	id, err := uuid.Parse(strings.TrimSpace(o.Job))
	if o.Job == "" {
		ids, err := recluster.List(ctx, latest.Table)
		if err != nil || len(ids) != 1 {
			return nil, options, cmp.Or(err, errs.Usage("%s has %d unfinished jobs, so name one by its id; remap job status lists them", o.Table, len(ids)))
		}
		id = ids[0]
	} else if err != nil {
		return nil, options, errs.Usage("%.50q is not the id of a job", o.Job)
	}
	j, err := recluster.Open(ctx, latest, id)
	return j, options, err
}

// WorkReport says what [WorkJob] did.
type WorkReport struct {
	Table string `json:"table"`
	Job   string `json:"job"`
	// Ran counts the tasks that this call did, or in a dry run would, and Skipped those that were done before.
	Ran     int `json:"ran"`
	Skipped int `json:"skipped"`
}

// WorkJob does tasks of a job. Any number of processes may, and a task may run more
// than once: one attempt counts. A task needs those of the stages before it.
func WorkJob(ctx context.Context, o JobOptions) (*WorkReport, error) {
	j, options, err := o.open(ctx)
	if err != nil {
		return nil, err
	}
	tasks, err := o.choose(j)
	if err != nil {
		return nil, err
	}
	stop, err := o.holdJob(ctx, j, options)
	if err != nil {
		return nil, err
	}
	defer stop()
	work := j.Work
	if j.OnlyIndexes() {
		work = j.WorkIndexes
	}
	ran, err := work(ctx, tasks, options, o.jobResources())
	if err != nil {
		return nil, err
	}
	return &WorkReport{o.Table, j.ID.String(), ran, len(tasks) - ran}, nil
}

// choose returns the tasks that the options name, in the job's order.
func (o JobOptions) choose(j *recluster.Job) ([]recluster.Task, error) {
	tasks := j.Tasks()
	switch {
	case o.Stage != "" && len(o.Tasks) > 0:
		return nil, errs.Usage("give either tasks or a stage")
	case o.Stage != "" && !slices.Contains([]string{"label", "scatter", "write", "index"}, o.Stage):
		return nil, errs.Usage("there is no stage %.50q, only label, scatter, write and index", o.Stage)
	case (o.Shard != 0 || o.Shards != 0) && (o.Stage == "" || o.Shard < 0 || o.Shard >= o.Shards || o.Shards > math.MaxInt32):
		return nil, errs.Usage("a shard needs a stage, and a number from 0 to one less than the number of shards")
	case o.Stage != "":
		tasks = slices.DeleteFunc(tasks, func(task recluster.Task) bool { return task.Stage.String() != o.Stage })
		// Neighbours stay together, as they share a row map.
		shards := max(o.Shards, 1)
		return tasks[o.Shard*len(tasks)/shards : (o.Shard+1)*len(tasks)/shards], nil
	case o.Tasks == nil:
		return tasks, nil
	}
	unmet := map[string]bool{}
	for _, name := range o.Tasks {
		unmet[name] = true
	}
	tasks = slices.DeleteFunc(tasks, func(task recluster.Task) bool { return !unmet[task.Name()] })
	for _, task := range tasks {
		delete(unmet, task.Name())
	}
	if len(unmet) > 0 {
		return nil, errs.Usage("job %s has no task %.50q; remap job status lists them", j.ID, slices.Sorted(maps.Keys(unmet))[0])
	}
	return tasks, nil
}

// CommitJob checks the results of a job's tasks, does any index task that is left,
// and commits once. After a conflict the job stays, until [AbortJob].
func CommitJob(ctx context.Context, o JobOptions) (*ReclusterReport, error) {
	j, options, err := o.open(ctx)
	if errors.Is(err, recluster.ErrNoJob) {
		if version, landedErr := j.Landed(ctx); version != 0 || landedErr != nil {
			committed, err := o.report(&commit.Outcome{Status: commit.AlreadyCommitted, Version: version}, landedErr)
			if err != nil {
				return nil, err
			}
			return &ReclusterReport{CommitReport: *committed}, nil
		}
	}
	if err != nil {
		return nil, err
	}
	stop, err := o.holdJob(ctx, j, options)
	if err != nil {
		return nil, err
	}
	defer stop()
	return o.commitJob(ctx, j, options)
}

// Jobs describes the job that is named, or else all unfinished ones.
func Jobs(ctx context.Context, o JobOptions) (*JobsReport, error) {
	latest, err := o.openTable(ctx, o.Table, 0)
	if err != nil {
		return nil, err
	}
	ids, err := recluster.List(ctx, latest.Table)
	if id, parseErr := uuid.Parse(o.Job); parseErr == nil {
		ids = []uuid.UUID{id}
	} else if o.Job != "" {
		return nil, errs.Usage("%.50q is not the id of a job", o.Job)
	}
	report := &JobsReport{Table: o.Table, Jobs: []*JobReport{}}
	for _, id := range ids {
		j, err := recluster.Open(ctx, latest, id)
		if recluster.HasNoUsablePlan(err) && o.Job == "" {
			o.warn(fmt.Sprintf("the folder of job %s has no usable plan (%v); remap job abort removes it", id, err))
			continue
		}
		var status *JobReport
		if err == nil {
			status, err = o.jobStatus(ctx, j)
		}
		if report.Jobs = append(report.Jobs, status); err != nil {
			return nil, err
		}
	}
	return report, err
}

// AbortReport says what [AbortJob] did.
type AbortReport struct {
	Table string `json:"table"`
	Job   string `json:"job"`
	// Removed counts the files and folders that are gone, or in a dry run would be.
	Removed int `json:"removed"`
}

// AbortJob removes all that an unfinished job wrote. Its running tasks fail.
func AbortJob(ctx context.Context, o JobOptions) (*AbortReport, error) {
	j, options, err := o.open(ctx)
	if j == nil || err != nil && !errors.Is(err, recluster.ErrNoJob) && !errors.Is(err, ErrCorrupt) {
		return nil, err
	}
	removed, err := j.Abort(ctx, options)
	if err != nil {
		return nil, err
	}
	return &AbortReport{o.Table, j.ID.String(), removed}, nil
}
