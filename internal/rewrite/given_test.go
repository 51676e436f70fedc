package rewrite

import (
	"testing"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
	"github.com/rowremap/remap/rowmap"
)

// A map that notes no sources cannot show that those of a stored plan are damaged.
func TestPlannedSourcesMustHaveTheRowsOfTheirFragments(t *testing.T) {
	read := testkit.Must(table.Open(t.Context(), store.Local{}, testkit.CopyTable(t, "tiny14"), 0))
	given := &Given{planned: true}
	given.move.Sources = []rowmap.Source{{ID: 0, Rows: 39}, {ID: 2, Rows: 41}}
	_, err := given.fit(t.Context(), read, reindex.Resources{})
	testkit.WantError(t, err, errs.ErrCorrupt, "fragment 0 has 40 rows", "but 39 in the job's plan")
}
