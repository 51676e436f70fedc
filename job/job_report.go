package job

import (
	"context"
	"time"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// JobReport describes a job.
type JobReport struct { //nolint:revive // beside the other reports, it says what it is about
	ID string `json:"id"`
	// Kind is "recluster", "indexes", "extend", "publish", "adopt" or "match".
	Kind        string        `json:"kind"`
	Created     time.Time     `json:"created"`
	ReadVersion uint64        `json:"read_version"`
	Groups      []GroupReport `json:"groups"`
	Indexes     []IndexEffect `json:"indexes"`
	// Sorted says that a recluster sorts the rows. Otherwise those of each destination keep their order.
	Sorted bool `json:"sorted"`
	// Targets is nil unless the job is a recluster that chooses the sizes itself.
	Targets *Targets `json:"targets,omitempty"`
	// Explanation has each fragment that a recluster considered under one reason.
	Explanation []FragmentReason `json:"explanation,omitempty"`
	// Tasks come stage by stage. Those of one stage may run at the same time.
	Tasks []TaskReport `json:"tasks"`
	// The bytes are estimates from the sizes of the sources and their indexes.
	ReadBytes  int64 `json:"read_bytes"`
	WriteBytes int64 `json:"write_bytes"`
	// SpillBytes are written and read again on the way. They are not compressed, so there may be more.
	SpillBytes int64 `json:"spill_bytes"`
	// MemoryBytes is the budget of the process that reports. A job stores none.
	MemoryBytes int64 `json:"memory_bytes"`
	// MemoryEstimate is set by a dry run of [Recluster], and by [PlanJob].
	MemoryEstimate *MemoryEstimate `json:"memory_estimate,omitempty"`
}

// GroupReport is sources that the same index segments cover, and which move together.
type GroupReport struct {
	Sources  []uint32 `json:"sources"`
	LiveRows int64    `json:"live_rows"`
	Bytes    int64    `json:"bytes"`
	// Destinations is what is planned. One that turns out too large becomes several.
	Destinations int `json:"destinations"`
	// Folder gets the new data files: the table's own, or that of the data base in which the sources lie.
	Folder string `json:"folder"`
}

// FragmentReason says why some fragments move, or stay. The words may change between releases.
type FragmentReason struct {
	Fragments []uint32 `json:"fragments"`
	Moves     bool     `json:"moves"`
	Why       string   `json:"why"`
}

// String returns the reason as a sentence, in which a long list is shortened.
func (r FragmentReason) String() string { return pick.Reason(r).String() }

// TaskReport is one piece of a job.
type TaskReport struct {
	Name string `json:"name"`
	// Stage is "label", "scatter", "write", "index" or "join".
	Stage string `json:"stage"`
	Done  bool   `json:"done"`
}

// JobsReport lists jobs of a table.
type JobsReport struct {
	Table string       `json:"table"`
	Jobs  []*JobReport `json:"jobs"`
	// Reasons say, in a sentence each, why [PlanJob] found nothing to do.
	Reasons []string `json:"reasons,omitempty"`
	// Targets are those by which it found nothing to do. A job has its own.
	Targets *Targets `json:"targets,omitempty"`
}

func (r Runtime) describeJob(j *engine.Job) *JobReport {
	report := &JobReport{
		ID: j.ID.String(), Kind: j.KindName, Created: j.Created, ReadVersion: j.ReadVersion,
		Groups: []GroupReport{}, Indexes: []IndexEffect{}, Tasks: []TaskReport{}, MemoryBytes: r.memory().Bytes(),
	}
	if plan, movesRows := j.Kind.(*recluster.Plan); movesRows {
		report.Sorted = plan.Spec.Sort
		if plan.Spec.Labels == "" {
			report.Targets = &Targets{Rows: plan.Spec.TargetRows, Bytes: plan.Spec.TargetBytes}
		}
		for _, g := range plan.Groups {
			report.addGroup(j.Table, g)
		}
		for _, reason := range plan.Explanation {
			report.Explanation = append(report.Explanation, FragmentReason(reason))
		}
	}
	if plan, changesIndexes := j.Kind.(interface{ Effects() []reindex.Effect }); changesIndexes {
		report.Indexes = describeEffects(plan.Effects())
	}
	for _, index := range report.Indexes {
		report.ReadBytes += index.Bytes
		report.WriteBytes += index.WriteBytes
	}
	for _, task := range j.Tasks {
		report.Tasks = append(report.Tasks, TaskReport{Name: task.Name, Stage: string(task.Stage)})
	}
	return report
}

func (r *JobReport) addGroup(t *table.Table, g recluster.Group) {
	folder := t.Path(table.DataDir)
	if g.Base != nil {
		folder = g.Base.Dir
	}
	r.Groups = append(r.Groups, GroupReport{g.Sources, g.LiveRows, g.Bytes, g.Destinations, folder})
	liveBytes := int64(float64(g.Bytes) * float64(g.LiveRows) / float64(max(g.Rows, 1)))
	r.ReadBytes += g.Bytes
	r.WriteBytes += liveBytes
	if g.Scatters > 0 {
		r.SpillBytes += liveBytes
	}
}

func (r Runtime) jobStatus(ctx context.Context, j *engine.Job) (*JobReport, error) {
	done, err := j.Done(ctx, j.Tasks)
	if err != nil {
		return nil, err
	}
	report := r.describeJob(j)
	for i := range done {
		report.Tasks[i].Done = done[i]
	}
	return report, nil
}
