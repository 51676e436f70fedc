package engine

import (
	"context"

	"github.com/rowremap/remap/internal/store"
)

// CleanIfEnded is for work that failed after it wrote files which no result owns. If the job has been committed
// or aborted meanwhile, nobody else will remove those.
func (j *Job) CleanIfEnded(ctx context.Context) {
	ctx = context.WithoutCancel(ctx)
	// While the plan is there, a commit may still land.
	hasPlan, err := store.Exists(ctx, j.Table.Store, j.Path(planFile))
	if err == nil && !hasPlan {
		// What stays is only litter.
		_ = j.removeUnusedOutputs(ctx)
		_ = j.removeFolder(ctx)
	}
}
