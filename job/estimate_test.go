package job

import (
	"context"
	"testing"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/testkit"
)

func TestEstimateAddsUpAndFollowsTheBudget(t *testing.T) {
	o := newScene(t).byKey()
	o.DryRun = true
	o.Threads = 2
	writing := func(memory int64) StageMemory {
		o.Memory = memory
		report := testkit.Must(Recluster(t.Context(), o)).Job
		if report.MemoryBytes != memory {
			t.Errorf("the budget is reported as %d, expected %d", report.MemoryBytes, memory)
		}
		byStage := map[string]StageMemory{}
		var peak int64
		for _, stage := range report.MemoryEstimate.Stages {
			if sum := mem.Holding(stage.Uses).Total(); sum != stage.PeakBytes {
				t.Errorf("the uses of %+v add up to %d", stage, sum)
			}
			peak = max(peak, stage.PeakBytes)
			byStage[stage.Stage] = stage
		}
		if peak != report.MemoryEstimate.PeakBytes || byStage["index"].Uses["translation"] == 0 {
			t.Errorf("the estimate is %+v", report.MemoryEstimate)
		}
		return byStage["write"]
	}
	tight := writing(1 << 20)
	ample := writing(8 << 30)
	if tight.Uses["pages"] >= ample.Uses["pages"] || ample.PeakBytes > 128<<20 {
		t.Errorf("writing 2 MB takes %+v with 1 MiB, and %+v with 8 GiB", tight, ample)
	}
}

func TestEstimateOfTheCommitGrowsWithTheDestinations(t *testing.T) {
	o := newScene(t).byKey()
	o.DryRun = true
	committing := func(targetRows int64) int64 {
		o.TargetRows = targetRows
		stages := testkit.Must(Recluster(t.Context(), o)).Job.MemoryEstimate.Stages
		return stages[len(stages)-1].PeakBytes
	}
	if few, many := committing(5000), committing(2); many < few+8<<20 {
		t.Errorf("a few destinations take %d bytes, and thousands %d", few, many)
	}
}

func TestDryRunsOfJobsThatWriteOnlySegmentsHaveAnEstimate(t *testing.T) {
	type reporting = func(context.Context, CommitOptions) (*CommitReport, error)
	for name, prepare := range map[string]func(*scene) reporting{
		"indexes": func(s *scene) reporting {
			s.reclusterTiny(true)
			return func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
				return Indexes(ctx, IndexesOptions{CommitOptions: o})
			}
		},
		"adopt": func(s *scene) reporting {
			faultCases["adopt"].prepare(s)
			return func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
				return Indexes(ctx, IndexesOptions{CommitOptions: o, Adopt: s.root + "/second.json"})
			}
		},
		"publish": func(s *scene) reporting {
			s.prepareRewrite()
			s.publish.Defer = false
			return func(ctx context.Context, o CommitOptions) (*CommitReport, error) {
				s.publish.CommitOptions = o
				return Publish(ctx, s.publish)
			}
		},
	} {
		t.Run(name, func(t *testing.T) {
			s := tinyScene(t)
			run := prepare(s)
			dry := s.options()
			dry.DryRun = true
			wantIndexStage(t, testkit.Must(run(t.Context(), dry)).MemoryEstimate)

			// So has that of the job which an interrupted run leaves.
			command := func(ctx context.Context, o CommitOptions) error { return ignoring(run(ctx, o)) }
			stopped := &interrupted{scene: s, kind: name, run: command}
			stopped.stopBefore(table.IndicesDir)
			wantIndexStage(t, testkit.Must(run(t.Context(), dry)).MemoryEstimate)

			if report := testkit.Must(run(t.Context(), s.options())); report.MemoryEstimate != nil {
				t.Errorf("the real run reports %+v", report.MemoryEstimate)
			}
		})
	}
}

func wantIndexStage(t *testing.T, estimate *MemoryEstimate) {
	t.Helper()
	if estimate == nil || len(estimate.Stages) != 2 {
		t.Fatalf("the estimate is %+v", estimate)
	}
	index := estimate.Stages[0]
	if index.Uses["index files"] == 0 || index.PeakBytes != estimate.PeakBytes || index.PeakBytes > 64<<20 {
		t.Errorf("the estimate is %+v", estimate)
	}
}
