package engine

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
)

// Run is one process's turn at a job: some of its tasks, or its commit.
type Run struct {
	*Job
	Resources
	// Options are for every commit that the worker makes.
	Options commit.Options
	// Read is the version that the job was planned on.
	Read *table.Snapshot
	// Head was the latest version when the run began.
	Head *table.Snapshot
	// Pending are the tasks that the run is to do.
	Pending []Task

	watch *watch
	// seen has the results whose files this run has found.
	seen *doneCheck
}

// start returns a run and its worker, which the caller closes.
func (j *Job) start(
	ctx context.Context, head *table.Snapshot, pending []Task, options commit.Options, resources Resources,
) (*Run, Worker, error) {
	read, err := j.OpenReadVersion(ctx)
	if err != nil {
		return nil, nil, err
	}
	resources = resources.ForWork(j.Table.Root)
	run := &Run{Job: j, Resources: resources, Options: options, Read: read, Head: head, Pending: pending}
	run.seen = &doneCheck{job: j}
	worker, err := j.Kind.Start(ctx, run)
	if err != nil {
		return nil, nil, err
	}
	run.watch = &watch{job: j, worker: worker, checked: read.Version()}
	return run, worker, nil
}

// Work does those of the tasks that are not done, stage by stage, and returns how many that was.
func (j *Job) Work(ctx context.Context, tasks []Task, options commit.Options, resources Resources) (int, error) {
	var pending []Task
	var head *table.Snapshot
	err := parallel.All(ctx,
		func() (err error) {
			pending, err = j.notDone(ctx, tasks)
			return err
		},
		func() (err error) {
			head, err = j.Latest(ctx)
			return err
		},
	)
	if err != nil {
		return 0, err
	}
	if options.DryRun || len(pending) == 0 {
		return len(pending), nil
	}

	run, worker, err := j.start(ctx, head, pending, options, resources)
	if err != nil {
		return 0, err
	}
	defer worker.Close()
	if err := run.watch.check(ctx, head); err != nil {
		return 0, err
	}
	for _, stage := range Stages {
		if err := run.doStage(ctx, worker, InStage(pending, stage)); err != nil {
			return 0, j.unlessEnded(ctx, err)
		}
	}
	return len(pending), nil
}

// unlessEnded returns a task's failure, unless the job's end has taken away a file or a folder that it used.
func (j *Job) unlessEnded(ctx context.Context, failure error) error {
	if !errors.Is(failure, fs.ErrNotExist) {
		return failure
	}
	if ended := j.checkOpen(ctx); errors.Is(ended, errs.ErrConflict) {
		return ended
	}
	return failure
}

func (r *Run) doStage(ctx context.Context, worker Worker, tasks []Task) error {
	if len(tasks) == 0 {
		return nil
	}
	var names []string
	for _, task := range tasks {
		names = append(names, task.Needs...)
	}
	slices.Sort(names)
	needed, err := r.Named(slices.Compact(names)...)
	if err != nil {
		return err
	}
	if err := r.requireAll(ctx, needed); err != nil {
		return err
	}
	return worker.Do(ctx, tasks)
}

func (r *Run) requireAll(ctx context.Context, tasks []Task) error {
	return parallel.Do(ctx, parallel.IOConcurrency, len(tasks), func(_, i int) error {
		_, err := r.require(ctx, tasks[i].Name)
		return err
	})
}

// Require reads the result of a task that must be done. It looks at the task's files once in a run.
func (r *Run) Require(ctx context.Context, name string, into Result) error {
	stored, err := r.require(ctx, name)
	if err != nil {
		return err
	}
	return r.decodeRequired(ctx, name, stored, into)
}

func (r *Run) require(ctx context.Context, name string) (*storedResult, error) {
	stored, err := r.seen.intact(ctx, name)
	if stored != nil {
		return stored, nil
	}
	r.seen.looks.Delete(name) // the task may yet be done
	if err != nil {
		return nil, err
	}
	return nil, r.whyMissing(ctx, name)
}

// NotDone returns the error for a task that is needed and is missing, or whose scratch files are.
func (j *Job) NotDone(name string) error {
	return errs.Invalid("task %s of job %s is not done, or its files are gone; remap job work does it", name, j.ID)
}

// SideBySide runs tasks on some goroutines, and records their results. Before each it looks for conflicts.
// A task that fails may return a result too, whose files are then removed.
func (r *Run) SideBySide(ctx context.Context, workers int, tasks []Task, do func(Task) (Result, error)) error {
	return parallel.Do(ctx, workers, len(tasks), func(_, i int) error {
		if err := r.Watch(ctx); err != nil {
			return err
		}
		result, err := do(tasks[i])
		if err == nil {
			return r.Record(ctx, tasks[i].Name, result)
		}
		if result != nil {
			r.RemoveFiles(ctx, result.output().all())
		}
		// Another attempt may have finished the task, after which its input was removed.
		if done, doneErr := r.Done(ctx, tasks[i:i+1]); doneErr == nil && done[0] {
			return nil
		}
		return errs.At(err, "task %s", tasks[i].Name)
	})
}
