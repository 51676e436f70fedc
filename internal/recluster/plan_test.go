package recluster

import (
	"cmp"
	"context"
	"fmt"
	"io/fs"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/coverage"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func planOn(t testing.TB, from store.Store, name string, r Request) (*Plan, error) {
	s := testkit.Must(table.Open(t.Context(), from, testkit.Data("tables", name+".lance"), 0))
	r.TargetRows = cmp.Or(r.TargetRows, 1<<20)
	r.TaskBytes = cmp.Or(r.TaskBytes, 16<<30)
	r.Memory = cmp.Or(r.Memory, 1<<30)
	r.Warn = func(string) {}
	return NewPlan(t.Context(), s, r)
}

func byKey(targetRows int64) Spec { return Spec{By: []string{"key"}, TargetRows: targetRows} }

// decisions gives for each group its sources, its destinations, and how many of those one task writes.
func decisions(p *Plan) string {
	var groups []string
	for _, g := range p.Groups {
		group := fmt.Sprintf("%s to %d by %d", coverage.FormatIDs(g.Sources), g.Destinations, g.PerTask)
		if g.Scatters > 0 {
			group += fmt.Sprintf(" from %d spills", g.Scatters)
		}
		if g.MapParts > 0 {
			group += fmt.Sprintf(" in %d parts", g.MapParts)
		}
		groups = append(groups, group)
	}
	return strings.Join(groups, "; ")
}

func countTasks(p *Plan) (counts [4]int) {
	indexes := map[int]bool{}
	for _, task := range p.Tasks {
		switch {
		case task.Op == opJoinMap || task.Stage == engine.Join:
		case !reindex.IsTask(task, p.Indexes):
			counts[slices.Index(engine.Stages, task.Stage)]++
		case task.Stage == engine.Index:
			indexes[task.Group] = true
		}
	}
	counts[3] = len(indexes)
	return counts
}

func TestPlans(t *testing.T) {
	all := []uint32{0, 1, 2, 3, 4, 5}
	onCurve := Spec{By: []string{"key", "num"}, Curve: "hilbert", TargetRows: 4000, Fragments: []uint32{4, 1, 0}}
	deferred := byKey(4000)
	deferred.Defer = true
	leavingOut := byKey(4000)
	leavingOut.Withdraw = []string{"flag_idx"}
	for _, c := range []struct {
		table   string
		request Request
		groups  string
		// tasks counts those that label or cover, scatter and write, and then the indexes that get new files.
		tasks [4]int
	}{
		{
			"indexed13", Request{},
			"0-5 to 1 by 1", [4]int{1, 0, 1, 7},
		},
		{
			"indexed13", Request{Spec: Spec{TargetRows: 1000, Fragments: all}},
			"0-5 to 21 by 1", [4]int{1, 0, 21, 7},
		},
		{
			"indexed13", Request{Spec: Spec{TargetRows: 4000}},
			"1 to 2 by 1", [4]int{1, 0, 2, 7},
		},
		{
			"indexed13", Request{Spec: Spec{TargetRows: 4000, Fragments: all}},
			"0-1,3-5 to 5 by 1", [4]int{1, 0, 5, 7},
		},
		{
			"indexed13", Request{Spec: byKey(4000)},
			"0-5 to 6 by 6", [4]int{1, 0, 1, 7},
		},
		{
			"indexed13", Request{Spec: leavingOut},
			"0-4 to 5 by 5; 5 to 1 by 1", [4]int{2, 0, 2, 7},
		},
		{
			"indexed13", Request{Spec: byKey(50)},
			"0-5 to 417 by 16 from 1 spills", [4]int{1, 1, 27, 7},
		},
		{
			"indexed13", Request{Spec: byKey(500), Memory: 32 << 20},
			"0-5 to 42 by 16 from 1 spills", [4]int{1, 1, 3, 7},
		},
		{
			"indexed13", Request{Spec: onCurve},
			"4,1,0 to 3 by 3", [4]int{1, 0, 1, 7},
		},
		{
			"indexed13", Request{Spec: deferred},
			"0-2 to 4 by 4; 3-4 to 2 by 2; 5 to 1 by 1", [4]int{3, 0, 3, 0},
		},
		{
			"indexed13", Request{Spec: Spec{ByIndex: "vec_idx", TargetRows: 4000}},
			"0-5 to 6 by 6", [4]int{2, 0, 1, 7},
		},
		{
			"stable13", Request{},
			"0-4 to 1 by 1", [4]int{1, 0, 1, 5},
		},
		{
			"stable13", Request{Spec: byKey(1000)},
			"0-4 to 5 by 5", [4]int{1, 0, 1, 5},
		},
		{
			"tiny14", Request{},
			"0-2 to 1 by 1", [4]int{1, 0, 1, 1},
		},
		{
			"events15", Request{},
			"0-5 to 1 by 1", [4]int{1, 0, 1, 7},
		},
		{
			"reuse038", Request{},
			"4-9 to 1 by 1", [4]int{1, 0, 1, 2},
		},
		{
			"lost_blobs15", Request{},
			"", [4]int{},
		},
		{
			"indexed13", Request{Spec: byKey(4000), TaskBytes: 1 << 20, BlockRows: 1024},
			"0-5 to 6 by 3 from 2 spills in 2 parts", [4]int{2, 2, 2, 7},
		},
	} {
		plan := testkit.Must(planOn(t, store.Local{}, c.table, c.request))
		tasks := countTasks(plan)
		if got := decisions(plan); got != c.groups || tasks != c.tasks {
			t.Errorf("%s, %+v:\ngot  %s %v\nwant %s %v", c.table, c.request, got, tasks, c.groups, c.tasks)
		}
		if len(plan.Groups) > 0 {
			testkit.Check(plan.checkGroups())
		}
	}
}

func TestRefusedPlans(t *testing.T) {
	for _, c := range []struct {
		table string
		spec  Spec
		class error
		says  string
	}{
		{"indexed13", Spec{ByIndex: "num_idx"}, errs.ErrInvalid, `"num_idx" is a BTREE, which has no partitions`},
		{"indexed13", Spec{ByIndex: "no"}, errs.ErrInvalid, `index "no"; those with partitions are ["vec_idx"]`},
		{"indexed13", Spec{By: []string{"key DESC"}}, errs.ErrInvalid, "only in ascending order"},
		{"indexed13", Spec{By: []string{"vec"}}, errs.ErrInvalid, "which has no order"},
		{"indexed13", Spec{By: []string{"key", "key"}}, errs.ErrUsage, "is given twice"},
		{"indexed13", Spec{Fragments: []uint32{9}}, errs.ErrInvalid, "has no fragment 9"},
		{"untyped018", Spec{}, errs.ErrUnsupported, `pass --withdraw "btree"`},
		{"old_inverted027", Spec{}, errs.ErrUnsupported, `pass --withdraw "inverted"`},
	} {
		_, err := planOn(t, store.Local{}, c.table, Request{Spec: c.spec})
		testkit.WantError(t, err, c.class, c.says)
	}
}

// withoutDeletions is a store whose deletion files cannot be opened.
type withoutDeletions struct{ store.Store }

func (s withoutDeletions) Open(ctx context.Context, name string) (store.OpenFile, error) {
	if strings.Contains(name, "_deletions") {
		return nil, fs.ErrPermission
	}
	return s.Store.Open(ctx, name)
}

func TestPlanningReadsNoDeletionFile(t *testing.T) {
	plan := testkit.Must(planOn(t, withoutDeletions{store.Local{}}, "indexed13", Request{Spec: byKey(4000)}))
	if g := plan.Groups[0]; g.LiveRows != 20849 || g.Rows == g.LiveRows {
		t.Errorf("%d of %d rows are live, expected 20849 and some deleted ones", g.LiveRows, g.Rows)
	}
}
