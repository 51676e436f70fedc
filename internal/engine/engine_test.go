package engine_test

import (
	"context"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// counting is a whole kind of job: its first tasks each write a file, the next adds up their
// sizes, and the commit reserves that many fragment ids.
type counting struct {
	engine.Plan
	Name string `json:"name"`
}

type sum struct {
	engine.Output
	Bytes int64 `json:"bytes"`
}

func (c *counting) Options() any { return c.Name }

func (c *counting) Start(_ context.Context, run *engine.Run) (engine.Worker, error) {
	return counter{run}, nil
}

type counter struct{ run *engine.Run }

func (counter) Close() {}

// Check takes a reservation by anyone else for a conflict.
func (c counter) Check(_ context.Context, latest *table.Snapshot) error {
	if latest.NextFragmentID() != c.run.Read.NextFragmentID() {
		return errs.Conflict("ids were reserved")
	}
	return nil
}

func (c counter) Do(ctx context.Context, tasks []engine.Task) error {
	return c.run.SideBySide(ctx, 2, tasks, func(task engine.Task) (engine.Result, error) {
		if task.Op == "add" {
			return c.add(ctx, task)
		}
		return writeFile(ctx, c.run.Job, task.Part+1), nil
	})
}

func writeFile(ctx context.Context, j *engine.Job, size int) *engine.Output {
	file := engine.File{Path: "data/" + j.Mark().DataFile("00000000", 0), Bytes: int64(size)}
	testkit.Check(store.WriteAll(ctx, j.Table.Store, j.Locate(file), store.Exclusive, make([]byte, size)))
	return &engine.Output{Files: []engine.File{file}}
}

func (c counter) add(ctx context.Context, task engine.Task) (*sum, error) {
	total := &sum{}
	for _, needed := range testkit.Must(c.run.Named(task.Needs...)) {
		var written engine.Output
		if err := c.run.Require(ctx, needed.Name, &written); err != nil {
			return total, err
		}
		total.Bytes += written.Files[0].Bytes
	}
	return total, nil
}

func (c counter) Commit(ctx context.Context) (engine.Outcome, error) {
	var total sum
	if err := c.run.Require(ctx, "sum", &total); err != nil {
		return engine.Outcome{}, err
	}
	transaction := txn.NewPlan(c.run.ReadVersion, txn.Step("count", &pb.ReserveFragmentIds{Count: uint32(total.Bytes)}))
	transaction.Uuid = c.run.ID.String()
	outcome, err := c.run.Options.Apply(ctx, c.run.Read, commit.Plan{Transaction: transaction})
	return engine.Outcome{Outcome: outcome}, err
}

var kinds = engine.Kinds{"counting": func(stored []byte) (engine.Kind, error) {
	plan := &counting{}
	return plan, engine.Unmarshal(stored, plan)
}}

var options = commit.Options{Warn: func(string) {}}

func countingPlan(readVersion uint64) *counting {
	plan := &counting{Plan: engine.NewPlan("counting", uuid.New(), readVersion), Name: "first"}
	for part := range 3 {
		plan.Tasks = append(plan.Tasks, engine.Task{Name: fmt.Sprint("file-", part), Stage: engine.Label, Part: part})
	}
	plan.Tasks = append(plan.Tasks, engine.Task{Name: "sum", Stage: engine.Write, Op: "add", Needs: []string{"file"}})
	return plan
}

func savedJob(t *testing.T) *engine.Job {
	latest := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.CopyTable(t, "indexed13"), 0))
	j := engine.NewJob(countingPlan(latest.Version()), latest)
	testkit.Check(j.Save(t.Context()))
	return j
}

// reopen returns the job as another process has it.
func reopen(t *testing.T, j *engine.Job) *engine.Job {
	return testkit.Must(kinds.Open(t.Context(), testkit.Must(j.Latest(t.Context())), j.ID))
}

func work(t *testing.T, j *engine.Job, names ...string) (int, error) {
	return j.Work(t.Context(), testkit.Must(j.Named(names...)), options, engine.Resources{})
}

func filesOf(j *engine.Job) []string {
	return testkit.Must(filepath.Glob(j.Table.Path("data", "*"+string(j.Mark())+"*")))
}

func TestAJobGoesOnInAnotherProcess(t *testing.T) {
	j := savedJob(t)
	testkit.Must(work(t, j, "file-1"))
	outcome := testkit.Must(reopen(t, j).Finish(t.Context(), options, engine.Resources{}))
	reserved := outcome.After.NextFragmentID() - outcome.Before.NextFragmentID()
	if outcome.Status != commit.Committed || outcome.Resumed != 1 || reserved != 1+2+3 {
		t.Errorf("%s after %d earlier tasks, with %d ids", outcome.Status, outcome.Resumed, reserved)
	}
	if jobs := testkit.Must(engine.List(t.Context(), j.Table)); len(jobs) > 0 || len(filesOf(j)) > 0 {
		t.Errorf("the jobs %v and the files %v are left", jobs, filesOf(j))
	}
	again := testkit.Must(j.Commit(t.Context(), options, engine.Resources{}))
	if again.Status != commit.AlreadyCommitted || again.Version != outcome.Version {
		t.Errorf("a second commit gives %+v", again.Outcome)
	}
}

func TestATaskAndTheCommitWaitForWhatTheyNeed(t *testing.T) {
	j := savedJob(t)
	testkit.Must(work(t, j, "file-0", "file-2"))
	_, err := work(t, j, "sum")
	testkit.WantError(t, err, errs.ErrInvalid, "task file-1", "not done")
	_, err = j.Commit(t.Context(), options, engine.Resources{})
	testkit.WantError(t, err, errs.ErrInvalid, "task file-1", "not done")
}

func TestATaskWhoseFilesAreGoneIsDoneAgain(t *testing.T) {
	j := savedJob(t)
	testkit.Must(work(t, j, "file"))
	testkit.Check(os.Remove(filesOf(j)[0]))
	if ran := testkit.Must(work(t, j, "file")); ran != 1 || len(filesOf(j)) != 3 {
		t.Errorf("%d tasks ran, and left %v", ran, filesOf(j))
	}
}

func TestResultsThatAreNotKeptAreReadAgain(t *testing.T) {
	engine.KeepNoResults(t)
	j := savedJob(t)
	testkit.Must(work(t, j, "file"))
	testkit.Must(work(t, j, "sum"))
	var total sum
	if found := testkit.Must(j.Load(t.Context(), "sum", &total)); !found || total.Bytes != 1+2+3 {
		t.Errorf("the sum is %+v", total)
	}
	testkit.Check(os.Remove(j.ResultPath("sum")))
	if found, err := j.Load(t.Context(), "sum", &total); found || err != nil {
		t.Errorf("a result that is gone gives %t and %v", found, err)
	}
	testkit.Must(work(t, j, "file-0"))
	testkit.Check(os.Remove(j.ResultPath("file-0")))
	_, err := work(t, j, "sum")
	testkit.WantError(t, err, errs.ErrInvalid, "task file-0", "not done")
}

func TestTheFirstAttemptCounts(t *testing.T) {
	j := savedJob(t)
	first := writeFile(t.Context(), j, 5)
	second := writeFile(t.Context(), j, 7)
	testkit.Check(j.Record(t.Context(), "file-0", first))
	testkit.Check(reopen(t, j).Record(t.Context(), "file-0", second))
	if !slices.Equal(second.Files, first.Files) || !slices.Equal(filesOf(j), []string{j.Locate(first.Files[0])}) {
		t.Errorf("the second attempt has %v, and the files are %v", second.Files, filesOf(j))
	}
}

func TestAnAbortStopsTasksAndRemovesTheirFiles(t *testing.T) {
	j := savedJob(t)
	testkit.Must(work(t, j, "file-0"))
	if removed := testkit.Must(reopen(t, j).Abort(t.Context(), options)); removed != 2 {
		t.Errorf("it removed %d files and folders", removed)
	}
	_, err := work(t, j, "file-1")
	testkit.WantError(t, err, errs.ErrConflict, "aborted")
	if len(filesOf(j)) > 0 {
		t.Errorf("%v are left", filesOf(j))
	}
}

func TestFindResumesOnlyTheSameJobAndOnlyIfItCanLand(t *testing.T) {
	j := savedJob(t)
	testkit.Must(work(t, j, "file-0"))
	find := func(kind, name string) *engine.Job {
		latest := testkit.Must(j.Latest(t.Context()))
		return testkit.Must(kinds.Find(t.Context(), latest, engine.Query{Kind: kind, Options: name}, options))
	}
	if find("counting", "second") != nil || find("other", "first") != nil || find("counting", "first").ID != j.ID {
		t.Error("another job was found")
	}
	_, _, err := options.Reserve(t.Context(), j.Opened, 1)
	testkit.Check(err)
	_, err = work(t, j, "file")
	testkit.WantError(t, err, errs.ErrConflict, "ids were reserved")
	if find("counting", "first") != nil || len(filesOf(j)) > 0 {
		t.Errorf("the job was kept, or its files %v", filesOf(j))
	}
}

func TestPlansThatCannotRunAreRefused(t *testing.T) {
	for _, c := range []struct {
		edit   func(*counting)
		class  error
		phrase string
	}{
		{func(p *counting) { p.Format++ }, errs.ErrUnsupported, "newer version"},
		{func(p *counting) { p.KindName = "sort" }, errs.ErrUnsupported, `"sort"`},
		{func(p *counting) { p.KindName = "" }, errs.ErrCorrupt, "not the plan"},
		{func(p *counting) { p.ReadVersion = 0 }, errs.ErrCorrupt, "read version"},
		{func(p *counting) { p.Tasks[1].Name = "file-0" }, errs.ErrCorrupt, "cannot be the name"},
		{func(p *counting) { p.Tasks[1].Name = "../file" }, errs.ErrCorrupt, "cannot be the name"},
		{func(p *counting) { p.Tasks[0].Stage = "sort" }, errs.ErrCorrupt, "unknown or out of order"},
		{func(p *counting) { p.Tasks[0].Stage = engine.Index }, errs.ErrCorrupt, "unknown or out of order"},
		{func(p *counting) { p.Tasks[3].Needs = []string{"fil"} }, errs.ErrCorrupt, "not in an earlier stage"},
		{func(p *counting) { p.Tasks[1].Needs = []string{"file-0"} }, errs.ErrCorrupt, "not in an earlier stage"},
	} {
		plan := countingPlan(1)
		testkit.Must(kinds.Decode(testkit.Must(json.Marshal(plan))))
		c.edit(plan)
		_, err := kinds.Decode(testkit.Must(json.Marshal(plan)))
		testkit.WantError(t, err, c.class, c.phrase)
	}
}
