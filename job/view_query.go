package job

import (
	"context"
	"io"

	"github.com/rowremap/remap/internal/userio/export"
	"github.com/rowremap/remap/internal/view"
)

// QueryViewOptions configure [QueryView] and [ViewSQL].
type QueryViewOptions struct {
	Runtime
	Table, Name string
	// Version is that of the table; zero means the latest.
	Version uint64
	Output  Output
	// Format is "table", "csv", "json", "jsonl", "parquet", "arrow" or "arrows". The default follows the output's
	// extension.
	Format string
	// Verbatim leaves text in CSV as it is. Otherwise text that a spreadsheet would run as a formula gets a leading '.
	Verbatim bool
}

// QueryReport says where an answer came from.
type QueryReport struct {
	Table   string `json:"table"`
	View    string `json:"view"`
	Version uint64 `json:"version"`
	// Columns are the keys, and then the aggregates.
	Columns []AnswerColumn `json:"columns"`
	Groups  int64          `json:"groups"`
	// Fragments counts those with live rows. StateRows stand for the ones that were not scanned.
	Fragments        int   `json:"fragments"`
	StateRows        int64 `json:"state_rows"`
	ScannedFragments int   `json:"scanned_fragments"`
	ScannedRows      int64 `json:"scanned_rows"`
}

// AnswerColumn has its type as Lance names it.
type AnswerColumn struct {
	Name string `json:"name"`
	Type string `json:"type"`
}

// bind takes the latest definition, so a view also answers for versions from before it. Only one that was dropped is
// looked for in the version itself.
func (o QueryViewOptions) bind(ctx context.Context) (*view.View, error) {
	latest, err := o.openTable(ctx, o.Table, 0)
	if err != nil {
		return nil, err
	}
	read := latest
	if o.Version != 0 && o.Version != latest.Version() {
		if read, err = o.openTable(ctx, o.Table, o.Version); err != nil {
			return nil, err
		}
	}
	if !view.Has(latest, o.Name) && view.Has(read, o.Name) {
		latest = read
	}
	d, err := view.Find(latest, o.Name)
	if err != nil {
		return nil, err
	}
	return d.Bind(ctx, read)
}

// QueryView writes a view's answer, in the order of its keys. The answer is exact: fragments without state are scanned.
func QueryView(ctx context.Context, o QueryViewOptions) (*QueryReport, error) {
	format, err := export.Format(o.Output.Path, o.Format)
	if err != nil {
		return nil, err
	}
	v, err := o.bind(ctx)
	if err != nil {
		return nil, err
	}
	answer, err := v.Query(ctx, o.viewResources(o.Table))
	if err != nil {
		return nil, err
	}
	defer answer.Close()
	err = o.Output.write(ctx, o.Runtime, func(out io.Writer) error {
		return export.Options{Format: format, Verbatim: o.Verbatim, Warn: o.warn}.Write(out, answer.Rows)
	})
	if err != nil {
		return nil, err
	}
	report := &QueryReport{
		Table:            o.Table,
		View:             o.Name,
		Version:          v.Source().Version(),
		Groups:           answer.Groups,
		Fragments:        answer.Fragments,
		StateRows:        answer.StateRows,
		ScannedFragments: answer.ScannedFragments,
		ScannedRows:      answer.ScannedRows,
	}
	for i, name := range answer.Names {
		report.Columns = append(report.Columns, AnswerColumn{name, answer.Types[i].LogicalName()})
	}
	return report, nil
}

// SQLReport has a query that gets a view's answer from a target.
type SQLReport struct {
	Table   string `json:"table"`
	View    string `json:"view"`
	Version uint64 `json:"version"`
	// SQL reads a table named state, which may be any of Targets.
	SQL     string         `json:"sql"`
	Targets []TargetStatus `json:"targets"`
}

// ViewSQL is for other engines. It refuses a version whose state no target has whole, and takes no output.
func ViewSQL(ctx context.Context, o QueryViewOptions) (*SQLReport, error) {
	v, err := o.bind(ctx)
	if err != nil {
		return nil, err
	}
	query, targets, err := v.SQL(ctx)
	if err != nil {
		return nil, err
	}
	return &SQLReport{o.Table, o.Name, v.Source().Version(), query, describeTargets(v.Source(), targets)}, nil
}
