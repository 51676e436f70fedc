package job

import (
	"testing"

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
