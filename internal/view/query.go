package view

import (
	"context"
	"fmt"
	"strings"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/userio/export"
	"github.com/rowremap/remap/internal/view/aggregate"
)

// Answer is a view's rows in its snapshot. It must be closed.
type Answer struct {
	export.Rows
	Work
	Groups int64
	Close  func()
}

// Query folds the state that matches the snapshot, and scans the fragments that have none.
func (v *View) Query(ctx context.Context, r Resources) (*Answer, error) {
	parts, err := v.partsOf(ctx, v.source.Manifest.Fragments, nil)
	if err != nil {
		return nil, err
	}
	fold, work, err := v.fold(ctx, &supply{held: v.newHeld(nil), unopened: v.Targets}, parts, r)
	if err != nil {
		return nil, err
	}
	answer, err := fold.Answer(ctx)
	if err != nil {
		fold.Close()
		return nil, errs.At(err, "view %q", v.Name)
	}
	rows := export.Rows{Names: v.AnswerNames(), Types: v.layout.AnswerTypes(), Each: answer.Each}
	return &Answer{Rows: rows, Work: work, Groups: answer.Groups, Close: fold.Close}, nil
}

// Lag is how much of a snapshot has no state.
type Lag struct {
	Fragments int
	Rows      int64
}

// Status is that of a target.
type Status struct {
	Target
	Lag
	Version uint64
	// StateRows are those that match the snapshot, and OtherRows those that do not.
	StateRows, OtherRows int64
	Err                  error
}

// Status returns the view's own lag, which is what no target has, and the status of each target.
func (v *View) Status(ctx context.Context) (Lag, []Status, error) {
	parts, err := v.partsOf(ctx, v.source.Manifest.Fragments, nil)
	if err != nil {
		return Lag{}, nil, err
	}
	everywhere, all := parts, []Status{}
	for _, which := range v.Targets {
		status := Status{Target: which, Lag: Lag{len(parts), liveRows(parts)}}
		if t, err := v.openTarget(ctx, which); err != nil {
			status.Err = err
		} else {
			present, _ := t.split(distinct(parts))
			_, missing := t.split(parts)
			_, everywhere = t.split(everywhere)
			status.Version = t.Version()
			status.Lag = Lag{len(missing), liveRows(missing)}
			status.StateRows = rowsOf(present)
			for _, entries := range t.files {
				status.OtherRows += rowsOf(entries)
			}
			status.OtherRows -= status.StateRows
		}
		all = append(all, status)
	}
	return Lag{len(everywhere), liveRows(everywhere)}, all, ctx.Err()
}

// SQL returns a query that gets the answer from a table named state, and the targets that have all that it needs.
func (v *View) SQL(ctx context.Context) (query string, complete []Status, err error) {
	parts, err := v.partsOf(ctx, v.source.Manifest.Fragments, nil)
	if err != nil {
		return "", nil, err
	}
	_, all, err := v.Status(ctx)
	if err != nil {
		return "", nil, err
	}
	for _, status := range all {
		if status.Err == nil && status.Fragments == 0 {
			complete = append(complete, status)
		}
	}
	if complete == nil {
		return "", nil, errs.Unsupported("no target of view %q has all the state of %s; "+
			"remap view refresh ships that of the latest version", v.Name, v.source)
	}
	columns, ids := v.layout.SQL(), []string{}
	keys := strings.Join(columns[:len(v.Keys)], ", ")
	for i, name := range v.AnswerNames() {
		columns[i] += ` AS "` + strings.ReplaceAll(name, `"`, `""`) + `"`
	}
	// A join, since two fragments may have the same files.
	for _, p := range parts {
		ids = append(ids, "('"+p.id+"')")
	}
	if len(ids) == 0 {
		ids = append(ids, "('')")
	}
	query = fmt.Sprintf("SELECT %s\nFROM state JOIN (VALUES\n  %s\n) AS live(%s) USING (%[3]s)",
		strings.Join(columns, ",\n  "), strings.Join(ids, ",\n  "), aggregate.IDColumn)
	if keys != "" {
		query += "\nGROUP BY " + keys
	}
	return query + "\n", complete, nil
}
