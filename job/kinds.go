package job

import (
	"github.com/rowremap/remap/internal/adopt"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/match"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/rewrite"
)

// kinds has a line for each kind of job.
func (o CommitOptions) kinds() engine.Kinds {
	kinds := engine.Kinds{
		recluster.KindName:     recluster.Decoder(o.hooks()),
		reindex.KindName:       reindex.Decoder(reindex.CatchUpInputs{}),
		reindex.ExtendKindName: reindex.Decoder(reindex.CatchUpInputs{}),
		rewrite.KindName:       reindex.Decoder(rewrite.Inputs{Watch: o.shipViews}),
		adopt.KindName:         reindex.Decoder(adopt.Inputs{}),
		match.KindName:         reindex.Decoder(match.Inputs{}),
	}
	// Before format 3 a plan had no kind, and that of an index job was one without a target.
	kinds[""] = func(stored []byte) (engine.Kind, error) {
		var plan recluster.Plan
		if err := engine.Unmarshal(stored, &plan); err != nil {
			return nil, err
		}
		if len(plan.Groups) == 0 && plan.Spec.TargetRows == 0 {
			return kinds[reindex.KindName](stored)
		}
		return kinds[recluster.KindName](stored)
	}
	return kinds
}

func (o CommitOptions) hooks() recluster.Hooks {
	copying := func(done, total recluster.Amount) {
		if o.Copying != nil {
			o.Copying(Amount(done), Amount(total))
		}
	}
	return recluster.Hooks{Observer: viewObserver{o.viewResources(o.Table)}, Copying: copying}
}

func (r Runtime) jobResources() engine.Resources {
	return engine.Resources{Threads: r.Threads, Memory: r.memory(), Progress: r.progress, Quota: r.quota}
}
