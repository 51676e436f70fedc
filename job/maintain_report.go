package job

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/dustin/go-humanize"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/maintain"
	"github.com/rowremap/remap/internal/pick"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
)

// MaintainReport says what a run did, and how the table stands afterwards. In a dry run it has the table as it is.
type MaintainReport struct {
	Table string `json:"table"`
	// Status is "committed", "nothing_to_do", "dry_run", "busy", or "incomplete" if nothing was committed although
	// something is due.
	Status string `json:"status"`
	// Version is the one that the rest describes.
	Version uint64 `json:"version"`
	// Policy is nil after [MaintainOptions.Forget], and the figures are then zero.
	Policy *MaintainPolicy `json:"policy"`
	// Config has the keys of the table's config that the run set, and nil for those that it removed.
	Config map[string]*string `json:"config,omitempty"`
	Steps  []MaintainStep     `json:"steps"`
	// BytesWritten is that of all steps, in data files and indexes. IndexBytesWritten is a part of it.
	BytesWritten      int64 `json:"bytes_written"`
	IndexBytesWritten int64 `json:"index_bytes_written"`
	// BytesRewritten is what a budget bounds. It leaves out the indexing of rows that do not move.
	BytesRewritten int64 `json:"bytes_rewritten"`

	// Due says that work is left for a later run, and DueBytes is about what its moves of rows will write.
	Due      bool  `json:"due"`
	DueBytes int64 `json:"due_bytes"`
	// WithinPolicy is false if work is due, or if the table is in a shape that remap cannot mend.
	// Reasons then say why, in words that may change between releases.
	WithinPolicy bool     `json:"within_policy"`
	Reasons      []string `json:"reasons,omitempty"`
	// Depth is the most fragments whose ranges of keys overlap, or 0 without a key.
	Depth       int   `json:"depth"`
	Fragments   int   `json:"fragments"`
	LiveRows    int64 `json:"live_rows"`
	DeletedRows int64 `json:"deleted_rows"`
	// UnsortedRows are those of the fragments that are not in the order of the key.
	UnsortedRows int64 `json:"unsorted_rows"`
	// UnindexedRows and Segments are the most of any one index.
	UnindexedRows int64 `json:"unindexed_rows"`
	Segments      int   `json:"segments"`
	// SegmentsByIndex, Unindexed and UnindexedKey have the details; the last two are as in [ReclusterReport].
	SegmentsByIndex map[string]int `json:"segments_by_index,omitempty"`
	Unindexed       []Unindexed    `json:"unindexed,omitempty"`
	UnindexedKey    []string       `json:"unindexed_key,omitempty"`
	// Forecast is set by a dry run.
	Forecast *MaintainForecast `json:"forecast,omitempty"`

	failure error
}

// Err returns the error of the first step that was refused.
func (r *MaintainReport) Err() error { return r.failure }

// MaintainPolicy is the shape in which a table is kept.
type MaintainPolicy struct {
	// From is "option", "table", "clustering_key", or "default" for a table that is only compacted.
	From     string   `json:"from"`
	By       []string `json:"by,omitempty"`
	Curve    string   `json:"curve,omitempty"`
	ByIndex  string   `json:"by_index,omitempty"`
	MaxDepth int      `json:"max_depth"`
	// TargetRows and TargetBytes bound a new fragment. TargetByBudget says that the budget has lowered the second.
	TargetRows     int64 `json:"target_rows"`
	TargetBytes    int64 `json:"target_bytes"`
	TargetByBudget bool  `json:"target_by_budget,omitempty"`
	// Budget is 0 if there is none.
	Budget int64 `json:"budget"`
}

// MaintainStep is one thing that a run did, or in a dry run would.
type MaintainStep struct {
	// Kind is "policy", "catch_up", "sort", "compact", "index_key", "cover", "segments", "views", "trim" or "cleanup".
	Kind string `json:"kind"`
	// Why has words that may change between releases.
	Why string `json:"why"`
	// Status is that of a [CommitReport], "deleted" for a cleanup, or with an Error "conflict", "refused", or
	// "stopped" if it would have exceeded the budget.
	Status  string `json:"status"`
	Error   string `json:"error,omitempty"`
	Version uint64 `json:"version,omitempty"`
	// Fragments are those that it moves or covers, and Rows their live ones.
	Fragments []uint32 `json:"fragments,omitempty"`
	Rows      int64    `json:"rows,omitempty"`
	// BytesWritten has IndexBytesWritten in it. A dry run estimates them.
	// A step with an Error has written them in vain.
	BytesWritten      int64 `json:"bytes_written"`
	IndexBytesWritten int64 `json:"index_bytes_written"`
}

// MaintainForecast is what all the moves that are due would gain, in however many runs.
type MaintainForecast struct {
	Depth     int `json:"depth"`
	Fragments int `json:"fragments"`
	// SortedRows are not sorted now, and DroppedRows are deleted ones that go.
	SortedRows  int64 `json:"sorted_rows"`
	DroppedRows int64 `json:"dropped_rows"`
	// Lookups is set for a new key.
	Lookups []LookupCost `json:"lookups,omitempty"`
}

const (
	statusBusy       = "busy"
	statusIncomplete = "incomplete"
	statusConflict   = "conflict"
	statusRefused    = "refused"
	statusStopped    = "stopped"
	statusDeleted    = "deleted"
)

func (s *MaintainStep) takeFrom(done *CommitReport) {
	s.Status = done.Status
	if done.Status != string(commit.DryRun) {
		s.Version = done.Version
	}
	s.IndexBytesWritten = indexBytesOf(done)
	s.BytesWritten += s.IndexBytesWritten
}

func (r *MaintainReport) add(step MaintainStep) {
	r.Steps = append(r.Steps, step)
	r.BytesWritten += step.BytesWritten
	r.IndexBytesWritten += step.IndexBytesWritten
	if step.Status == string(commit.Committed) {
		r.Status = step.Status
	}
}

func (m *maintenance) forecast(ctx context.Context) (_ *MaintainForecast, err error) {
	v := m.now
	agenda := v.Due
	forecast := &MaintainForecast{
		Depth: agenda.DepthAfter, Fragments: agenda.FragmentsAfter,
		SortedRows: agenda.Unsorted, DroppedRows: agenda.Deleted,
	}
	if v.IsNewKey {
		forecast.Lookups, err = m.lookupCosts(ctx, v.Snapshot, v.Request.By, v.Curve, v.ByIndex)
	}
	return forecast, err
}

func (m *maintenance) finishReport(ctx context.Context) (*MaintainReport, error) {
	r, v := m.report, m.now
	r.Version = v.Snapshot.Version()
	r.BytesRewritten = m.quota.Used()
	r.Policy = &MaintainPolicy{
		From: v.From, By: maintain.Names(v.By), Curve: v.Curve, ByIndex: v.ByIndex, MaxDepth: v.Depth(),
		TargetRows: v.Sizes.Rows, TargetBytes: v.Sizes.Bytes, TargetByBudget: v.Sizes.ByBudget, Budget: v.Budget,
	}
	r.UnindexedKey = unindexedKey(v.Snapshot, r.Policy.By)
	m.reportRows()
	if err := m.reportIndexes(ctx); err != nil {
		return nil, err
	}
	lagging, problems, err := m.laggingViews(ctx)
	if err != nil {
		return nil, err
	}
	for _, name := range lagging {
		r.isDue(fmt.Sprintf("view %q lags", name))
	}
	r.Reasons = append(r.Reasons, problems...)
	for _, obstacle := range append(m.obstacles, m.whyUnaffordable()...) {
		m.warn(obstacle)
		if !slices.Contains(r.Reasons, obstacle) {
			r.isDue(obstacle)
		}
	}
	if m.DryRun && len(r.Steps) > 0 && !r.Due {
		r.isDue("the steps above are due")
	}
	r.WithinPolicy = len(r.Reasons) == 0
	if r.Due && r.Status == string(commit.NothingToDo) {
		r.Status = statusIncomplete
	}
	return r, nil
}

func (r *MaintainReport) isDue(reason string) {
	r.Due = true
	r.Reasons = append(r.Reasons, reason)
}

func (m *maintenance) reportRows() {
	r, v := m.report, m.now
	var uncovered []uint32
	for _, f := range v.Survey.Fragments {
		r.LiveRows += f.LiveRows()
		r.DeletedRows += f.Deleted
		if v.HasKey() && !f.Keys.Sorted {
			r.UnsortedRows += f.LiveRows()
		}
		if f.Uncovered {
			uncovered = append(uncovered, f.ID)
		}
	}
	agenda := v.Due
	r.Fragments = len(v.Survey.Fragments)
	r.Depth = agenda.Depth
	r.DueBytes = agenda.DueBytes
	if agenda.DueBytes > 0 {
		r.isDue(fmt.Sprintf("about %s are yet to be rewritten: %s", byteSize(agenda.DueBytes), agenda.Need))
	}
	if agenda.DueBytes > 0 && len(agenda.Pieces) == 0 {
		m.obstacles = append(m.obstacles, "the fragments that are to be merged do not fit the budget two at a time, "+
			"with their index entries; that takes a --budget of up to "+roundedUp(2*v.Budget))
	}
	if len(agenda.AboveBudget) > 0 {
		why := "that takes a --budget of at least " + roundedUp(agenda.LeastBudget)
		m.obstacles = append(m.obstacles, pick.Reason{Fragments: agenda.AboveBudget, Why: why}.String())
	}
	if agenda.DepthAfter > v.Depth() && len(agenda.AboveBudget) == 0 {
		r.Reasons = append(r.Reasons, fmt.Sprintf("the depth cannot go below %d, since not all fragments may move "+
			"together", agenda.DepthAfter))
		r.Reasons = append(r.Reasons, v.Survey.WhyApart()...)
	}
	if len(uncovered) > 0 {
		why := fmt.Sprintf("not covered by index %q", v.ByIndex)
		r.Reasons = append(r.Reasons, pick.Reason{Fragments: uncovered, Why: why}.String())
	}
	if len(v.Unsortable) > 0 {
		reason := "some fragments are not sorted: the table has stable row ids, which would take too much room in " +
			"every later manifest. " + recluster.SpillAdvice
		m.warn(reason)
		r.Reasons = append(r.Reasons, reason)
	}
}

func byteSize(bytes int64) string { return humanize.IBytes(uint64(bytes)) }

// roundedUp is a size that is enough when it is given as it is printed.
func roundedUp(bytes int64) string {
	if bytes < 10<<20 {
		return fmt.Sprint(bytes>>10+1, "KiB")
	}
	return fmt.Sprint(bytes>>20+1, "MiB")
}

func (m *maintenance) reportIndexes(ctx context.Context) error {
	r, v := m.report, m.now
	r.Unindexed = m.unindexed()
	for _, index := range r.Unindexed {
		r.UnindexedRows = max(r.UnindexedRows, index.Rows)
		reason := fmt.Sprintf("index %q lacks %s rows", index.Name, humanize.Comma(index.Rows))
		if index.Reason == "" {
			r.isDue(reason)
		} else {
			r.Reasons = append(r.Reasons, reason+", which remap cannot add")
		}
	}
	if (m.doIndexesWait() || m.hasHistory()) && !m.areIndexesChecked() {
		r.isDue("index files are yet to be rewritten")
	}
	r.SegmentsByIndex = map[string]int{}
	for _, segment := range v.Survey.Indexes().Segments {
		r.SegmentsByIndex[segment.Index]++
		r.Segments = max(r.Segments, r.SegmentsByIndex[segment.Index])
	}
	if r.Segments > v.MostSegments() {
		return m.reportSurplusSegments(ctx)
	}
	return nil
}

func (m *maintenance) reportSurplusSegments(ctx context.Context) error {
	r, v := m.report, m.now
	segmented, err := reindex.SegmentedIndexes(ctx, v.Snapshot)
	if err != nil {
		return err
	}
	for _, name := range slices.Sorted(maps.Keys(r.SegmentsByIndex)) {
		if r.SegmentsByIndex[name] <= v.MostSegments() {
			continue
		}
		reason := fmt.Sprintf("index %q has %d segments, above the limit of %d",
			name, r.SegmentsByIndex[name], v.MostSegments())
		at := slices.IndexFunc(segmented, func(index reindex.Segmented) bool { return index.Name == name })
		switch {
		case at >= 0 && !segmented[at].Merges:
			r.Reasons = append(r.Reasons, fmt.Sprintf("%s, and remap cannot merge them. In pylance, %s makes them one",
				reason, segmented[at].Mending()))
		case v.Budget > 0 && r.DueBytes == 0 && m.areIndexesChecked():
			m.obstacles = append(m.obstacles, reason+", and merging more of them takes a larger budget")
		default:
			r.isDue(reason)
		}
	}
	return nil
}
