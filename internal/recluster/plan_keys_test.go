package recluster

import (
	"context"
	"io/fs"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

func TestASortPlansByTheKeys(t *testing.T) {
	for _, c := range []struct {
		key        string
		targetRows int64
		groups     string
	}{
		{"id", 1000, ""},
		{"id", 4000, "0-5 to 2 by 2"},
		{"user", 1000, "0-5 to 6 by 6"},
	} {
		spec := Spec{By: []string{c.key}, Sort: true, TargetRows: c.targetRows}
		plan := testkit.Must(planOn(t, store.Local{}, "events15", Request{Spec: spec}))
		if got := decisions(plan); got != c.groups {
			t.Errorf("%+v gives %q, expected %q: %s", spec, got, c.groups, plan.Explanation.Lines())
		}
	}
}

// withoutData is a store whose data files cannot be opened.
type withoutData struct{ store.Store }

func (s withoutData) Open(ctx context.Context, name string) (store.OpenFile, error) {
	if strings.Contains(name, ".lance/data/") {
		return nil, fs.ErrPermission
	}
	return s.Store.Open(ctx, name)
}

func TestKeysThatCannotBeReadFailThePlan(t *testing.T) {
	spec := Spec{By: []string{"id"}, Sort: true, TargetRows: 1000}
	_, err := planOn(t, withoutData{store.Local{}}, "events15", Request{Spec: spec})
	testkit.WantError(t, err, fs.ErrPermission, "")
}

func TestSortedCuts(t *testing.T) {
	// Each has two sources of four rows.
	for keys, want := range map[string][2]int64{
		"abcdefgh": {0, 8},
		"aaaaaaaa": {0, 1},
		"efghabcd": {1, 8},
		"hgfedcba": {7, 8},
		"acegbdfh": {7, 8},
		"aabbaabb": {3, 2},
	} {
		text := &array.Type{Kind: array.Variable, Order: array.Bytewise}
		sample := keyrange.NewSample([]*array.Type{text})
		for position, key := range []byte(keys) {
			sample.Keys[0].AppendValue([]byte{key})
			sample.Positions = append(sample.Positions, uint64(position))
		}
		cuts, different := sortedCuts(sample, []uint64{4, 8})
		if got := [2]int64{cuts, different}; got != want {
			t.Errorf("%s has the cuts and keys %v, expected %v", keys, got, want)
		}
	}
}
