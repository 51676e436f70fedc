package job

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/reindex"
)

// areIndexesChecked reports whether a run has found no more work in these very segments and fragments.
func (m *maintenance) areIndexesChecked() bool {
	return len(m.now.Snapshot.Indices) == 0 || m.judge.Notes.IndexesChecked == m.now.IndexesDigest()
}

func (m *maintenance) hasHistory() bool { return len(m.now.Survey.Indexes().History.Records) > 0 }

func (m *maintenance) doIndexesWait() bool {
	return m.judge.Notes.IndexesWait || m.judge.Notes.CoverWaits
}

// catchUpFirst ends deferred moves, under which no segment can be split, and does what the last budget had no
// room for.
func (m *maintenance) catchUpFirst(ctx context.Context) error {
	if m.areIndexesChecked() {
		return nil
	}
	if m.hasHistory() || m.judge.Notes.IndexesWait {
		if err := m.rewriteSegments(ctx); err != nil {
			return err
		}
	}
	if m.judge.Notes.CoverWaits && !m.DryRun {
		return m.coverRows(ctx)
	}
	return nil
}

// mendIndexes covers the rows that no move has, and then merges segments. It goes on until it finds nothing to do,
// since another writer may have brought more meanwhile, and what a budget left out may fit once the rest is done.
func (m *maintenance) mendIndexes(ctx context.Context) error {
	if !m.areIndexesChecked() {
		m.judge.Notes.Unextended = nil
	}
	const mostRounds = 4
	for round := 0; round < mostRounds && !m.areIndexesChecked(); round++ {
		first := len(m.report.Steps)
		if err := m.coverRows(ctx); err != nil {
			return err
		}
		// In a dry run catchUpFirst has listed that work, or the moves will change it.
		if m.DryRun && (m.hasHistory() || m.judge.Notes.IndexesWait || m.quota.Used() > 0) {
			return nil
		}
		if err := m.rewriteSegments(ctx); err != nil {
			return err
		}
		steps := m.report.Steps[first:]
		isRefused := func(step MaintainStep) bool { return step.Status == statusRefused }
		if m.DryRun || m.doIndexesWait() || len(m.unaffordable) > 0 || slices.ContainsFunc(steps, isRefused) {
			return nil
		}
		if len(steps) == 0 {
			m.judge.Notes.IndexesChecked = m.now.IndexesDigest()
		}
	}
	return nil
}

func (m *maintenance) indexSpec() reindex.Spec {
	return IndexesOptions{CommitOptions: m.CommitOptions}.spec()
}

// coverRows takes of the budget only for the segments that it must rewrite, which have old entries of updated rows.
func (m *maintenance) coverRows(ctx context.Context) error {
	notes := m.judge.Notes
	notes.CoverWaits = false
	// A move may since have covered the rows for which there was no room.
	maps.DeleteFunc(m.unaffordable, func(work string, _ int64) bool { return work != catchUpWork })
	lacking := m.lackingFragments()
	if lacking.IsEmpty() {
		return nil
	}
	step := MaintainStep{Kind: "cover", Why: "indexes lack these rows", Fragments: lacking.ToArray()}
	step.Rows = reindex.LiveRows(m.now.Snapshot.FragmentsIn(lacking))
	extension := IndexesOptions{CommitOptions: m.CommitOptions, Extend: true}
	if m.DryRun {
		extension.Fragments = step.Fragments
	}
	replaced, err := m.fitToBudget(ctx, &extension)
	if err != nil {
		return m.record(ctx, step, nil, err)
	}
	stopped, err := m.doIndexWork(ctx, step, replaced, func() (*CommitReport, error) {
		done, err := extension.extend(ctx, m.now.Snapshot, m.options, m.indexSpec())
		if err == nil {
			m.noteUnextended(done.Unindexed)
		}
		return done, err
	})
	notes.CoverWaits = notes.CoverWaits || stopped
	return err
}

// lackingFragments returns those that some index is to be extended over. A dry run leaves out what it has listed.
func (m *maintenance) lackingFragments() *roaring.Bitmap {
	lacking := roaring.New()
	for _, index := range m.unindexed() {
		if index.Reason == "" {
			lacking.AddMany(index.Fragments)
		}
	}
	for _, step := range m.report.Steps {
		if step.Status == string(commit.DryRun) {
			lacking.AndNot(roaring.BitmapOf(step.Fragments...))
		}
	}
	return lacking
}

// fitToBudget has an extension keep the segments that there is no room to rewrite, and returns the others.
func (m *maintenance) fitToBudget(ctx context.Context, o *IndexesOptions) (reindex.SegmentBytes, error) {
	replaced := reindex.SegmentBytes{}
	if m.now.Budget == 0 && !m.DryRun {
		return replaced, nil
	}
	planned, err := o.planExtension(ctx, m.now.Snapshot, m.indexSpec(), 0)
	if err != nil {
		return nil, err
	}
	effects, err := m.tryOut(ctx, planned.plan)
	if err != nil {
		return nil, err
	}
	for _, effect := range effects {
		withIt := maps.Clone(replaced)
		maps.Copy(withIt, effect.Replaces)
		switch {
		case !m.anyRunHasRoom(fmt.Sprintf("adding updated rows to index %q", effect.Name), effect.Replaces):
			o.keepsSegments = append(o.keepsSegments, effect.Name)
		case !m.hasRoomFor(withIt):
			o.keepsSegments = append(o.keepsSegments, effect.Name)
			m.judge.Notes.CoverWaits = true
		default:
			replaced = withIt
		}
	}
	return replaced, nil
}

func (m *maintenance) noteUnextended(left []Unindexed) {
	m.judge.Notes.Unextended = map[string]maintain.Obstacle{}
	for _, index := range left {
		if index.Reason != "" {
			m.judge.Notes.Unextended[index.Name] = maintain.Obstacle{Reason: index.Reason, Pylance: index.Pylance}
		}
	}
}

// unindexed has the reasons that were found by trying, too.
func (m *maintenance) unindexed() []Unindexed {
	all := unindexedOf(m.now.Snapshot, m.now.Survey.Indexes())
	for i := range all {
		if obstacle, known := m.judge.Notes.Unextended[all[i].Name]; known {
			all[i].Reason = obstacle.Reason
			all[i].Pylance = obstacle.Pylance
		}
		if all[i].Reason == "" && slices.Contains(m.Withdraw, all[i].Name) {
			all[i].Reason = "--withdraw leaves it out"
		}
	}
	return all
}

const catchUpWork = "bringing the indexes up to date"

// rewriteSegments catches up deferred moves, merges segments and drops their dead entries.
func (m *maintenance) rewriteSegments(ctx context.Context) error {
	step := MaintainStep{Kind: "segments", Why: "segments are too many, or have many dead entries"}
	if m.hasHistory() {
		step = MaintainStep{Kind: "catch_up", Why: "indexes hold addresses from before a deferred move"}
	}
	upkeep := m.now.Upkeep()
	notes := m.judge.Notes
	notes.IndexesWait = false
	notes.OnlyIndexesWait = false
	replaced, err := m.shareOutBudget(ctx, upkeep)
	if err != nil {
		return m.record(ctx, step, nil, err)
	}
	if !m.anyRunHasRoom(catchUpWork, replaced) {
		notes.IndexesWait = true
		return nil
	}
	waits := true
	if m.hasRoomFor(replaced) {
		waits, err = m.doIndexWork(ctx, step, replaced, func() (*CommitReport, error) {
			return m.catchUp(ctx, m.now.Snapshot, m.options, m.indexSpec(), upkeep)
		})
	}
	notes.IndexesWait = waits
	notes.OnlyIndexesWait = waits && m.now.Due.DueBytes == 0
	return err
}

// indexBytesOf is what a commit wrote, or what a dry run expects it to.
func indexBytesOf(done *CommitReport) int64 {
	if done.Status == string(commit.DryRun) {
		return writeBytes(done.Effects)
	}
	return done.IndexBytesWritten
}

func (m *maintenance) indexKey(ctx context.Context) error {
	if !m.IndexKey {
		return nil
	}
	latest := m.now.Snapshot
	step := MaintainStep{Kind: "index_key", Why: "the key has no index to prune by"}
	choices, err := m.now.Request.KeyIndexes(latest)
	if err != nil || len(choices.ByIndex) == 0 {
		return m.record(ctx, step, &CommitReport{Status: string(commit.NothingToDo)}, err)
	}
	done, err := m.commitAndReport(ctx, latest, m.options, func(latest *table.Snapshot) *reindex.Plan {
		return reindex.NewExtend(latest, reindex.Spec{IndexKey: m.now.Request.By}, choices)
	})
	return m.record(ctx, step, done, err)
}
