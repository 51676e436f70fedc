package job

import (
	"context"
	"io"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rewrite"
	"github.com/rowremap/remap/internal/txn"
	"github.com/rowremap/remap/rowmap"
)

// CoverageOptions configure [Coverage].
type CoverageOptions struct {
	Runtime
	Table string
	// Version defaults to the latest.
	Version uint64
	Map     string
	// Sources is needed only for a map that does not note them.
	Sources []rowmap.Source
	// DestinationIDs are in label order. Without them, label n is local reference n.
	DestinationIDs []uint32
	// Output, if it has a path, gets the plan: as JSON if that ends in .json.
	Output Output
}

// CoverageReport holds the actions, and what they do not show.
type CoverageReport struct {
	Table   string   `json:"table"`
	Version uint64   `json:"version"`
	Sources []uint32 `json:"sources"`
	coverage.Proposal
	Plan *PlanReport `json:"plan"`
}

// Coverage works out the AdjustIndexCoverage actions for the rewrite that a map
// records. It does not change the table.
func Coverage(ctx context.Context, o CoverageOptions) (*CoverageReport, error) {
	if err := o.Output.refuseToReplace(o.Map); err != nil {
		return nil, err
	}
	labels, err := o.openMap(ctx, o.Map)
	if err != nil {
		return nil, err
	}
	defer labels.Close()
	sources, err := rewrite.SourcesOf(labels, o.Sources)
	if err != nil {
		return nil, err
	}
	snapshot, indexes, err := o.openIndexes(ctx, o.Table, o.Version)
	if err != nil {
		return nil, err
	}
	if sources, err = rewrite.Fit(ctx, snapshot, labels, sources, snapshot.Version() == labels.TableVersion(), o.Threads); err != nil {
		return nil, err
	}
	destinations := rewrite.LocalRefs(labels.Counts().Shape().Destinations)
	if o.DestinationIDs != nil && len(o.DestinationIDs) != len(destinations) {
		return nil, fault.Invalid("%s has %d destinations, but %d ids were given", o.Map, len(destinations), len(o.DestinationIDs))
	}
	for label, id := range o.DestinationIDs {
		destinations[label] = coverage.Ref{ID: id}
	}
	proposed := rewrite.Proposed(sources, destinations)
	report := &CoverageReport{Table: o.Table, Version: snapshot.Version(), Sources: proposed.Sources}
	if report.Proposal, err = indexes.Coverage.Propose(proposed); err != nil {
		return nil, fault.At(err, "%s", snapshot)
	}
	plan := txn.NewPlan(snapshot.Version(), rewrite.CoverageStep(indexes, report.Adjustments))
	if report.Plan, err = describePlan(plan); err != nil {
		return nil, err
	}
	return report, o.savePlan(ctx, plan, o.Output)
}

func (r Runtime) savePlan(ctx context.Context, plan *pb.Transaction, out Output) error {
	if out.Path == "" {
		return nil
	}
	encoded, err := txn.EncodePlan(plan, txn.IsJSON(out.Path))
	if err != nil {
		return err
	}
	return out.write(ctx, r, func(stream io.Writer) error {
		_, err := stream.Write(encoded)
		return err
	})
}
