package job

import (
	"context"
	"fmt"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/reindex"
)

// areIndexesChecked reports whether a run has found no more work in these very segments and fragments.
func (m *maintenance) areIndexesChecked() bool {
	return len(m.now.Snapshot.Indices) == 0 || m.notes.IndexesChecked == m.now.IndexesDigest()
}

func (m *maintenance) hasHistory() bool { return len(m.now.Survey.Indexes().History.Records) > 0 }

// catchUpFirst ends deferred moves, under which no segment can be split, and does what the last budget had no
// room for.
func (m *maintenance) catchUpFirst(ctx context.Context) error {
	if m.areIndexesChecked() || !m.hasHistory() && !m.notes.IndexesWait {
		return nil
	}
	_, err := m.rewriteSegments(ctx)
	return err
}

// mendIndexes covers the rows that no move has, and then merges segments.
func (m *maintenance) mendIndexes(ctx context.Context) error {
	const mostTries = 3
	for tries := 0; tries < mostTries && !m.areIndexesChecked(); tries++ {
		version := m.now.Snapshot.Version()
		first := len(m.report.Steps)
		if err := m.coverRows(ctx); err != nil {
			return err
		}
		// In a dry run catchUpFirst has listed that work, or the moves will change it.
		if m.DryRun && (m.hasHistory() || m.notes.IndexesWait || m.rewritten > 0) {
			return nil
		}
		finished, err := m.rewriteSegments(ctx)
		if err != nil || m.DryRun || m.notes.IndexesWait {
			return err
		}
		for _, step := range m.report.Steps[first:] {
			if step.Status == statusRefused {
				return nil
			}
			finished = finished && step.Status == string(commit.Committed)
			version++
		}
		// Another writer's commit may have brought rows or segments that these steps did not see.
		if finished && m.now.Snapshot.Version() == version {
			m.notes.IndexesChecked = m.now.IndexesDigest()
		}
	}
	return nil
}

func (m *maintenance) indexSpec() reindex.Spec {
	return IndexesOptions{CommitOptions: m.CommitOptions}.spec()
}

// coverRows takes nothing of the budget, since it rewrites nothing.
func (m *maintenance) coverRows(ctx context.Context) error {
	m.notes.Unextended = nil
	lacking := roaring.New()
	for _, index := range m.unindexed() {
		if index.Reason == "" {
			lacking.AddMany(index.Fragments)
		}
	}
	extension := IndexesOptions{CommitOptions: m.CommitOptions, Extend: true}
	if m.DryRun {
		for _, step := range m.report.Steps {
			if step.Status != statusRefused {
				lacking.AndNot(roaring.BitmapOf(step.Fragments...))
			}
		}
		extension.Fragments = lacking.ToArray()
	}
	if lacking.IsEmpty() {
		return nil
	}
	done, err := extension.extend(ctx, m.now.Snapshot, m.options, m.indexSpec())
	if err == nil {
		m.notes.Unextended = map[string]maintain.Obstacle{}
		for _, index := range done.Unindexed {
			if index.Reason != "" {
				m.notes.Unextended[index.Name] = maintain.Obstacle{Reason: index.Reason, Pylance: index.Pylance}
			}
		}
	}
	step := MaintainStep{Kind: "cover", Why: "indexes lack these rows", Fragments: lacking.ToArray()}
	step.Rows = reindex.LiveRows(m.now.Snapshot.FragmentsIn(lacking))
	return m.record(ctx, step, done, err)
}

// unindexed has the reasons that were found by trying, too.
func (m *maintenance) unindexed() []Unindexed {
	all := unindexedOf(m.now.Snapshot, m.now.Survey.Indexes())
	for i := range all {
		if obstacle, known := m.notes.Unextended[all[i].Name]; known {
			all[i].Reason = obstacle.Reason
			all[i].Pylance = obstacle.Pylance
		}
		if all[i].Reason == "" && slices.Contains(m.Withdraw, all[i].Name) {
			all[i].Reason = "--withdraw leaves it out"
		}
	}
	return all
}

// rewriteSegments reports whether it has left nothing of its kind to do.
func (m *maintenance) rewriteSegments(ctx context.Context) (finished bool, _ error) {
	step := MaintainStep{Kind: "segments", Why: "segments are too many, or have many dead entries"}
	if m.hasHistory() {
		step = MaintainStep{Kind: "catch_up", Why: "indexes hold addresses from before a deferred move"}
	}
	upkeep := m.now.Upkeep()
	m.notes.IndexesWait = false
	if m.now.Budget > 0 {
		bytes, err := m.segmentBytes(ctx, upkeep)
		if err != nil {
			return false, m.record(ctx, step, nil, err)
		}
		if bytes > m.now.Budget {
			m.obstacles = append(m.obstacles, fmt.Sprintf("bringing the indexes up to date writes about %s, "+
				"which is above the budget", byteSize(bytes)))
		}
		// Work that cannot be cut gets a whole budget without that margin.
		if !m.canAfford(min(int64(float64(bytes)/maintain.IndexShare), max(bytes, m.now.Budget))) {
			m.notes.IndexesWait = true
			return false, nil
		}
	}
	done, err := m.catchUp(ctx, m.now.Snapshot, m.options, m.indexSpec(), upkeep)
	if err == nil {
		m.rewritten += indexBytesOf(done)
		// What a budget left out may fit once the rest is done.
		finished = m.now.Budget == 0 || done.Status == string(commit.NothingToDo)
	}
	return finished, m.record(ctx, step, done, err)
}

// segmentBytes estimates what rewriteSegments would write.
func (m *maintenance) segmentBytes(ctx context.Context, upkeep *reindex.Upkeep) (int64, error) {
	trial := m.options
	trial.DryRun = true
	trial.Warn = func(string) {}
	plan := reindex.NewCatchUp(m.now.Snapshot, m.indexSpec(), upkeep)
	if _, err := plan.Prepare(ctx, m.now.Snapshot, trial, reindex.Split{}); err != nil {
		return 0, err
	}
	return writeBytes(describeEffects(plan.Indexes)), nil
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
