package cli

import (
	"context"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/job"
)

var jobPlanCommand = command{
	name: "job plan", summary: "plan a recluster as tasks that can run anywhere",
	usage: []string{
		"remap job plan TABLE [--by COLUMNS | --by-index NAME | --labels FILE] [--defer]",
		"remap job plan TABLE --indexes [--extend [--fragments IDS]]",
		"remap job plan TABLE --maintain",
	},
	about: `
Store the plan of a recluster beside the table, and print its id and its tasks. It takes the
options of 'remap recluster'. An unfinished job with the same options is printed in its place.
With --indexes, plan the work of 'remap indexes' instead. With --maintain, plan the most useful
move of rows that is due under the policy of 'remap maintain'.`,
	example: "remap job plan events.lance --by region --task-size 1GiB",
	define: func(c *call) func(context.Context) error {
		var o job.ReclusterOptions
		c.reclusterFlags(&o)
		onlyIndexes := c.flags.Bool("indexes", false, "move no rows, and bring index files up to date")
		extend := c.flags.Bool("extend", false, "with --indexes, index the rows that no segment covers")
		maintains := c.flags.Bool("maintain", false, "plan the next move that is due under the table's policy")
		c.flags.BoolVar(&o.BTreeRanges, "btree-ranges", false,
			"leave the parts of a large BTREE as separate files; a stock compaction can break such an index")
		c.withdrawFlag(&o.Withdraw)
		c.dryRunFlag(&o.DryRun)
		plan := func(ctx context.Context) (*job.JobsReport, error) {
			if *extend && !*onlyIndexes {
				return nil, errs.Usage("--extend needs --indexes; a recluster covers the rows that it moves anyway")
			}
			if *maintains {
				return planMaintenance(ctx, c, o)
			}
			if !*onlyIndexes {
				return job.PlanJob(ctx, o)
			}
			err := c.forbid("indexes", "by", "curve", "by-index", "labels", "column", "input-format", "blank-lines",
				"keep-order", "target-rows", "target-size", "defer", "index-key")
			if err != nil {
				return nil, err
			}
			return job.PlanIndexJob(ctx, job.IndexesOptions{
				CommitOptions: o.CommitOptions, TaskBytes: o.TaskBytes, BTreeRanges: o.BTreeRanges,
				Extend: *extend, Fragments: o.Fragments,
			})
		}
		return onTable(c, &o.CommitOptions, []string{"TABLE"}, nil, plan,
			func(out io.Writer, r *job.JobsReport) { printJobs(out, r, "nothing to do") })
	},
}

func planMaintenance(ctx context.Context, c *call, o job.ReclusterOptions) (*job.JobsReport, error) {
	err := c.forbid("maintain", "by", "curve", "by-index", "labels", "column", "input-format", "blank-lines",
		"keep-order", "target-rows", "target-size", "fragments", "defer", "index-key", "indexes", "btree-ranges")
	if err != nil {
		return nil, err
	}
	return job.PlanMaintainJob(ctx, job.MaintainOptions{
		CommitOptions: o.CommitOptions, TaskBytes: o.TaskBytes, SpillRowIDs: o.SpillRowIDs,
	})
}

var jobWorkCommand = command{
	name: "job work", summary: "do tasks of a job",
	usage: []string{
		"remap job work TABLE [JOB] [--task NAME]...",
		"remap job work TABLE [JOB] --stage STAGE [--shard I/N]",
	},
	about: `
Do the named tasks of a job, or all that are left. The stages are label, scatter, write, index
and join; a task needs those of the stages before it. The commit does what is left of the last two.
A task may run twice: one attempt counts. JOB may be left out if the table has only one.`,
	example: "remap job work events.lance --task write-0-3",
	define: func(c *call) func(context.Context) error {
		var o job.JobOptions
		c.flags.StringSliceVar(&o.Tasks, "task", nil, "do only the task `NAME`; may be repeated")
		flagOf(c, &o.Stage, notEmpty, "stage", "do only the `STAGE` label, scatter, write, index or join")
		flagOf(c, &o.Shard, func(text string) (shard int, err error) {
			shard, o.Shards, err = parseShard(text)
			return shard, err
		}, "shard", "cut the stage into N parts and do only part `I/N`, from 0/N")
		c.leaseFlag(&o.CommitOptions)
		c.dryRunFlag(&o.DryRun)
		return onTable(c, &o.CommitOptions, jobArguments, nil, withJob(c, &o, job.WorkJob),
			func(out io.Writer, r *job.WorkReport) {
				fmt.Fprintf(out, "%sdone %s tasks of job %s; %s were done before\n",
					wouldHave(o.DryRun), number(r.Ran), r.Job, number(r.Skipped))
			})
	},
}

func parseShard(text string) (shard, shards int, err error) {
	malformed := errors.New("expected a part and the number of parts, such as 0/8 to 7/8")
	before, after, _ := strings.Cut(text, "/")
	shards, err = parseCount(1, math.MaxInt32)(after)
	if err != nil {
		return 0, 0, malformed
	}
	shard, err = parseCount(0, shards-1)(before)
	if err != nil {
		return 0, 0, malformed
	}
	return shard, shards, nil
}

var jobCommitCommand = command{
	name: "job commit", summary: "check a job's results and commit them",
	usage: []string{"remap job commit TABLE [JOB]"},
	about: `
Check the result of every task, do the index and join tasks that are left or that another writer
has outdated, commit once, and remove the job. Running it again after it has landed changes nothing.`,
	example: "remap job commit events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.JobOptions
		c.leaseFlag(&o.CommitOptions)
		c.planFlags(&o.CommitOptions)
		return changing(c, &o.CommitOptions, jobArguments, nil, withJob(c, &o, job.CommitJob), printRecluster)
	},
}

var jobStatusCommand = command{
	name: "job status", summary: "list a table's unfinished jobs and their tasks",
	usage:   []string{"remap job status TABLE [JOB]"},
	about:   "List a table's unfinished jobs, or one of them, and which tasks are done.",
	example: "remap job status events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.JobOptions
		return onTable(c, &o.CommitOptions, jobArguments, nil, withJob(c, &o, job.Jobs),
			func(out io.Writer, r *job.JobsReport) { printJobs(out, r, "no unfinished job") })
	},
}

var jobAbortCommand = command{
	name: "job abort", summary: "remove all that an unfinished job wrote",
	usage:   []string{"remap job abort TABLE [JOB]"},
	about:   "Remove all that an unfinished job wrote. Its running tasks fail, and it can no longer be committed.",
	example: "remap job abort events.lance",
	define: func(c *call) func(context.Context) error {
		var o job.JobOptions
		c.dryRunFlag(&o.DryRun)
		return onTable(c, &o.CommitOptions, jobArguments, nil, withJob(c, &o, job.AbortJob),
			func(out io.Writer, r *job.AbortReport) {
				fmt.Fprintf(out, "%sremoved job %s: %s files and folders\n",
					wouldHave(o.DryRun), r.Job, number(r.Removed))
			})
	},
}

var jobArguments = []string{"TABLE", "[JOB]"}

func withJob[R any](
	c *call, o *job.JobOptions, run func(context.Context, job.JobOptions) (R, error),
) func(context.Context) (R, error) {
	return func(ctx context.Context) (report R, err error) {
		o.Job = c.flags.Arg(1)
		if o.Job == "" && c.flags.NArg() > 1 || len(o.Tasks) == 0 && c.flags.Changed("task") {
			return report, errs.Usage("the name of a job or of a task is empty")
		}
		return run(ctx, *o)
	}
}

func printJobs(out io.Writer, r *job.JobsReport, none string) {
	if len(r.Jobs) == 0 {
		fmt.Fprintf(out, "%s: %s\n", none, r.Table)
		printReasons(out, r.Reasons)
		printTargets(out, r.Targets)
	}
	for _, j := range r.Jobs {
		fmt.Fprintf(out, "job %s, planned on version %d of %s\n", j.ID, j.ReadVersion, r.Table)
		printJobPlan(out, j)
		printStages(out, j.Tasks)
	}
}

func printStages(out io.Writer, tasks []job.TaskReport) {
	rows := [][]any{{"stage", "tasks", "done", "left"}}
	for len(tasks) > 0 {
		stage := tasks[0].Stage
		var left []string
		n := 0
		for ; n < len(tasks) && tasks[n].Stage == stage; n++ {
			if !tasks[n].Done {
				left = append(left, tasks[n].Name)
			}
		}
		rows = append(rows, []any{stage, number(n), number(n - len(left)), shortened(strings.Join(left, ","))})
		tasks = tasks[n:]
	}
	printTable(out, rows)
}
