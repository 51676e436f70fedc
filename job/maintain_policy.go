package job

import (
	"context"
	"errors"
	"fmt"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/pin"
	"github.com/rowremap/remap/internal/recluster"
)

// storePolicy fails if it cannot, since all other steps would work towards a policy that the next run lacks.
func (m *maintenance) storePolicy(ctx context.Context) error {
	change := m.now.Change
	if !change.Differs {
		return nil
	}
	step := MaintainStep{Kind: "policy", Why: "the policy has changed"}
	if change.OnlyConfig {
		step.Why = "the sizes for stock compaction follow those of the table"
	}
	if change.NeedsCurve() && !m.DryRun {
		var err error
		change.Fitted, err = m.now.FitCurve(ctx)
		if err != nil {
			return err
		}
		step.Why = "the curve is fitted to the table's rows"
	}
	done, err := m.commitPolicy(ctx, m.now.Snapshot, change, change.Step(false))
	if err != nil {
		return err
	}
	if err := m.record(ctx, step, done, nil); err != nil || m.DryRun {
		return err
	}
	return m.now.RemoveOldCurves(ctx, m.now.Snapshot.Table)
}

func (m *maintenance) commitPolicy(
	ctx context.Context, latest *table.Snapshot, change maintain.Change, step *pb.UserStep,
) (*CommitReport, error) {
	plan := commit.Plan{Transaction: txn.NewPlan(latest.Version(), step)}
	done, err := m.CommitOptions.report(m.options.Apply(ctx, latest, plan))
	if err != nil {
		return nil, err
	}
	for key, value := range change.Entries {
		if m.report.Config == nil {
			m.report.Config = map[string]*string{}
		}
		m.report.Config[key] = value
	}
	return done, nil
}

// forget reports nothing of the table's state, which has no policy to be measured by.
func (m *maintenance) forget(ctx context.Context, latest *table.Snapshot) (*MaintainReport, error) {
	if maintain.Forget(latest).Differs && !m.DryRun {
		lock, err := m.lock(ctx, latest.Table)
		if errors.Is(err, pin.ErrLocked) {
			return nil, errPolicyUnchanged
		}
		if err != nil {
			return nil, err
		}
		defer lock.Release(ctx)
		latest, err = latest.Reopen(ctx)
		if err != nil {
			return nil, err
		}
	}
	m.report.Version = latest.Version()
	change := maintain.Forget(latest)
	if !change.Differs {
		return m.report, nil
	}
	done, err := m.commitPolicy(ctx, latest, change, change.Step(true))
	if err != nil {
		return nil, err
	}
	step := MaintainStep{Kind: "policy", Why: "the policy is removed"}
	step.takeFrom(done)
	m.report.add(step)
	m.report.Status = done.Status
	m.report.Version = done.Version
	return m.report, nil
}

// heedPolicy keeps a compaction from undoing the order that a table is maintained in, and warns of any other order.
func (o ReclusterOptions) heedPolicy(ctx context.Context, latest *table.Snapshot, request *recluster.Request) error {
	policy, err := maintain.KeptOrder(ctx, latest, o.warn)
	if err != nil || !policy.HasKey() {
		return err
	}
	if o.hasKey() || o.Labels.Path != "" {
		if !policy.HasOrderOf(request.Spec) || !request.Sort && !request.InsteadOfSort {
			o.warn("the next remap maintain will sort these rows back into the order of the table's policy")
		}
		return nil
	}
	judge, err := o.newJudge(ctx, latest.Table)
	if err != nil {
		return err
	}
	verdict, err := judge.Judge(ctx, latest)
	if errors.Is(err, ErrInvalid) {
		o.warn(fmt.Sprintf("the table's policy has no order to keep: %v", err))
		return nil
	}
	if err != nil {
		return err
	}
	request.Sets = pick.InOrder(verdict.Survey.Fragments, request.PickOptions(latest), request.Fragments)
	return nil
}
