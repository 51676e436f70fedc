package job

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/reindex"
)

// Unindexed is the rows that an index does not cover, and which Lance therefore scans.
type Unindexed struct {
	Name      string   `json:"name"`
	Type      string   `json:"type"`
	Rows      int64    `json:"rows"`
	Fragments []uint32 `json:"fragments"`
	// Reason says why remap cannot extend the index. Only [Indexes] with Extend looks further than its type.
	// The words may change between releases.
	Reason string `json:"reason,omitempty"`
	// Pylance is the call on a dataset ds that covers those rows. It is empty if the Reason is a value,
	// on which that would fail too.
	Pylance string `json:"pylance"`
}

// extension is the plan of [Indexes] with Extend on one version.
type extension struct {
	plan *reindex.Plan
	gaps []reindex.Gap
	// refused has the indexes that an earlier plan had, and that could not take a value.
	refused []reindex.Gap
}

// planExtension takes about the most that one segment should read, or 0 for no limit.
func (o IndexesOptions) planExtension(
	ctx context.Context, latest *table.Snapshot, spec reindex.Spec, taskBytes int64,
) (extension, error) {
	fragments := latest.Live
	if o.Fragments != nil {
		fragments = roaring.BitmapOf(o.Fragments...)
		spec.Fragments = fragments.ToArray()
	}
	if gone := roaring.AndNot(fragments, latest.Live); !gone.IsEmpty() {
		return extension{}, errs.Invalid("%s has no fragment %d", latest, gone.Minimum())
	}
	gaps, err := reindex.Gaps(ctx, latest, fragments)
	if err != nil {
		return extension{}, err
	}
	gaps = slices.DeleteFunc(gaps, func(gap reindex.Gap) bool { return slices.Contains(spec.Withdraw, gap.Name) })
	for i, gap := range gaps {
		if !slices.Contains(o.keepsSegments, gap.Name) {
			continue
		}
		if err := gaps[i].LeaveOutUpdated(ctx, latest); err != nil {
			return extension{}, err
		}
	}
	choices, err := reindex.ChooseToClose(latest, gaps, taskBytes)
	if err != nil {
		return extension{}, err
	}
	return extension{plan: reindex.NewExtend(latest, spec, choices), gaps: gaps}, nil
}

// extend starts again if another writer moves or indexes the same rows meanwhile, and after finishing
// an earlier run's job that knew of fewer rows. So it does without an index that turns out to refuse a value.
func (o IndexesOptions) extend(
	ctx context.Context, latest *table.Snapshot, options commit.Options, spec reindex.Spec,
) (*CommitReport, error) {
	var planned extension
	newPlan := func(latest *table.Snapshot) (_ *reindex.Plan, err error) {
		planned, err = o.planExtension(ctx, latest, spec, 0)
		return planned.plan, err
	}
	var refused []reindex.Gap
	const mostTries = 5
	for tries := 1; ; tries++ {
		outcome, err := o.resumeOrCommit(ctx, latest, options, newPlan)
		again := conflictsWithTable(err) && o.Fragments == nil || err == nil && planned.leftUndone(outcome)
		refusal, isRefused := errors.AsType[*reindex.BuildRefusal](err)
		if isRefused && !slices.Contains(spec.Withdraw, refusal.Index) {
			refused = append(refused, reindex.Gap{Name: refusal.Index, Obstacle: refusal.Cause})
			spec.Withdraw = slices.Sorted(slices.Values(append(spec.Withdraw, refusal.Index)))
		} else if !again || tries >= mostTries+len(refused) {
			planned.refused = refused
			return o.reportExtension(planned, outcome, err)
		}
		latest, err = o.openTable(ctx, o.Table, 0)
		if err != nil {
			return nil, err
		}
	}
}

// leftUndone reports whether a commit has not closed a gap that the plan would have.
func (e extension) leftUndone(outcome *commit.Outcome) bool {
	if outcome.Status != commit.Committed {
		return outcome.Status == commit.AlreadyCommitted
	}
	return slices.ContainsFunc(e.gaps, func(gap reindex.Gap) bool {
		covered := outcome.CoveredAfter[gap.Name]
		if gap.Obstacle != nil || covered == nil {
			return false
		}
		return roaring.AndNot(gap.Fragments, covered).Intersects(outcome.After.Live)
	})
}

func (o IndexesOptions) reportExtension(planned extension, outcome *commit.Outcome, err error) (*CommitReport, error) {
	report, err := o.report(outcome, err)
	if err != nil {
		return nil, err
	}
	report.Effects = describeEffects(planned.plan.Indexes)
	if outcome.Draft != nil {
		report.Unindexed = unindexedAfter(outcome.Draft)
	}
	for i := range report.Unindexed {
		left := &report.Unindexed[i]
		for _, gap := range planned.gaps {
			if gap.Name == left.Name && gap.Obstacle != nil {
				left.Reason = gap.Obstacle.Error()
			}
		}
		for _, gap := range planned.refused {
			if gap.Name == left.Name {
				left.Reason = gap.Obstacle.Error()
				left.Pylance = ""
			}
		}
	}
	return report, nil
}

// unindexedNow is unindexedIn for a version whose coverage is yet to be derived.
func unindexedNow(ctx context.Context, s *table.Snapshot) ([]Unindexed, error) {
	indexes, err := s.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	return unindexedOf(s, indexes), nil
}

func unindexedOf(s *table.Snapshot, indexes *table.Indexes) []Unindexed {
	return unindexedIn(s, txn.CoveredByIndex(indexes.Coverage, indexes.Coverage.Derive()), indexes.Segments)
}

// unindexedAfter is unindexedIn for the version that a plan of actions has made.
func unindexedAfter(d *commit.Draft) []Unindexed {
	return unindexedIn(d.After, d.CoveredAfter, d.Applied.SegmentsBefore)
}

// unindexedIn takes the fragments of each index, and does no I/O.
// Described are segments whose files have told their type, since the manifest calls all vector indexes alike.
func unindexedIn(s *table.Snapshot, covered map[string]*roaring.Bitmap, described []table.Segment) []Unindexed {
	typeNames := map[string]string{}
	for _, segment := range described {
		typeNames[segment.Index] = segment.Type
	}
	last := map[string]*pb.IndexMetadata{}
	for _, entry := range s.Indices {
		last[entry.Name] = entry
	}
	var all []Unindexed
	for _, name := range slices.Sorted(maps.Keys(covered)) {
		lacking := roaring.AndNot(s.Live, cmp.Or(covered[name], s.Live))
		if lacking.IsEmpty() || last[name] == nil {
			continue
		}
		t := index.TypeOf(last[name])
		u := Unindexed{Name: name, Type: cmp.Or(typeNames[name], t.Name), Fragments: lacking.ToArray()}
		u.Rows = reindex.LiveRows(s.FragmentsIn(lacking))
		u.Pylance = reindex.CoveringCall(s, name)
		if err := t.CheckBuilds(); err != nil {
			u.Reason = err.Error()
		}
		all = append(all, u)
	}
	return all
}
