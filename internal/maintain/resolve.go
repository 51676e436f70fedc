package maintain

import (
	"cmp"
	"context"

	"github.com/rowremap/remap/internal/lance/table"
)

// Wishes are the user's changes to a policy. A zero field leaves its setting as it is.
type Wishes struct {
	By                      []string
	Curve, ByIndex          string
	MaxDepth                int
	TargetRows, TargetBytes int64
	// Budget is negative to remove it.
	Budget int64
}

// Any reports whether there is any wish.
func (w Wishes) Any() bool {
	hasNumbers := w.MaxDepth != 0 || w.TargetRows != 0 || w.TargetBytes != 0 || w.Budget != 0
	return len(w.By) > 0 || w.Curve != "" || w.ByIndex != "" || hasNumbers
}

// Where a policy came from.
const (
	FromOptions       = "option"
	FromTable         = "table"
	FromClusteringKey = "clustering_key"
	FromDefault       = "default"
)

// KeptOrder returns a policy with the key that a table is maintained by, if any. A clustering key counts only once a
// run has left notes.
func KeptOrder(ctx context.Context, s *table.Snapshot, warn func(string)) (Policy, error) {
	stored, err := ReadPolicy(s)
	if err != nil {
		return Policy{}, err
	}
	if stored != nil {
		return *stored, nil
	}
	by, err := clusteringKey(s)
	if err != nil || len(by) == 0 {
		return Policy{}, nil //nolint:nilerr // no run can have sorted by a key that is refused
	}
	notes, err := ReadNotes(ctx, s.Table, warn)
	if err != nil || len(notes.Fragments) == 0 {
		return Policy{}, err
	}
	return Policy{By: by}, nil
}

// resolve returns the policy that holds on a version, and where it came from. Stored may be nil.
func (j *Judge) resolve(s *table.Snapshot, stored *Policy) (p Policy, from string, err error) {
	w := j.Wishes
	from = FromDefault
	if stored != nil {
		p = *stored
		from = FromTable
	}
	switch {
	case len(w.By) > 0 || w.ByIndex != "":
		p.By, err = FindColumns(s, w.By)
		p.ByIndex = w.ByIndex
		p.Curve = ""
	case len(p.By) > 0:
		p.By, err = j.followColumns(s, p.By)
	case p.ByIndex == "":
		p.By, err = clusteringKey(s)
		if len(p.By) > 0 && stored == nil {
			from = FromClusteringKey
		}
	}
	if err != nil {
		return p, from, err
	}
	p.Curve = cmp.Or(w.Curve, p.Curve)
	p.MaxDepth = cmp.Or(w.MaxDepth, p.MaxDepth)
	p.TargetRows = cmp.Or(w.TargetRows, p.TargetRows)
	p.TargetBytes = cmp.Or(w.TargetBytes, p.TargetBytes)
	p.Budget = max(cmp.Or(w.Budget, p.Budget), 0)
	if stored == nil || !p.SameKey(*stored) {
		p.Fitted = FittedCurve{}
	}
	if w.Any() {
		from = FromOptions
	}
	return p, from, p.Check()
}
