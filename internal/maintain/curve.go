package maintain

import (
	"context"
	"errors"
	"io/fs"
	"path"
	"strings"

	"github.com/google/uuid"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keystats"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/internal/store"
)

// FittedCurve is the one that all jobs of a policy share, so that the ranges of their fragments can be compared.
type FittedCurve struct {
	// File is its name in the folder of the notes.
	File string `json:"file"`
	// Rows is how many the table had when it was fitted.
	Rows int64 `json:"rows"`
}

const curveSuffix = ".curve"

// refitGrowth is by how much a table grows before its curve is fitted again, since new values may lie beyond the
// old quantiles. That sorts all rows anew, so it adds a third of a write to each over time.
const refitGrowth = 4

func isCurveFile(name string) bool {
	id, isCurve := strings.CutSuffix(name, curveSuffix)
	return isCurve && uuid.Validate(id) == nil
}

// path is relative to the table, or empty if there is no curve.
func (c FittedCurve) path() string {
	if c.File == "" {
		return ""
	}
	return path.Join(table.OwnDir, table.MaintainDir, c.File)
}

// isUsable is false of a curve that is outgrown, damaged or missing, as it is in a clone or a branch.
func (c FittedCurve) isUsable(ctx context.Context, s *table.Snapshot, by []Column) (bool, error) {
	if c.File == "" || reindex.LiveRows(s.Manifest.Fragments) > refitGrowth*c.Rows {
		return false, nil
	}
	keys, err := recluster.FindKeys(s, Names(by))
	if err != nil {
		return false, err
	}
	_, err = keystats.LoadCurve(ctx, s, keys, c.path())
	if errors.Is(err, fs.ErrNotExist) || errors.Is(err, errs.ErrCorrupt) {
		return false, nil
	}
	return err == nil, err
}

// NeedsCurve reports whether the policy has a curve that is yet to be fitted.
func (p Policy) NeedsCurve() bool { return p.Curve != "" && p.Fitted.File == "" }

// FitCurve stores one for the rows of a version. It counts once the policy that names it is committed.
func (v *Verdict) FitCurve(ctx context.Context) (FittedCurve, error) {
	s := v.Snapshot
	keys, err := recluster.FindKeys(s, Names(v.By))
	if err != nil {
		return FittedCurve{}, err
	}
	reader := keystats.Reader{Snapshot: s, Keys: keys, Threads: v.Request.Threads, Memory: v.Request.Memory}
	encoded, err := reader.FitCurve(ctx)
	if err != nil {
		return FittedCurve{}, err
	}
	curve := FittedCurve{File: uuid.NewString() + curveSuffix, Rows: reindex.LiveRows(s.Manifest.Fragments)}
	return curve, store.WriteAll(ctx, s.Store, s.Path(curve.path()), store.Exclusive, encoded)
}

// RemoveOldCurves deletes all but the policy's own. Only the holder of the lock may call it.
func (p Policy) RemoveOldCurves(ctx context.Context, t *table.Table) error {
	names, err := t.Store.List(ctx, t.Path(table.OwnDir, table.MaintainDir))
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	for _, name := range names {
		if !isCurveFile(name) || name == p.Fitted.File {
			continue
		}
		if err := store.Remove(ctx, t.Store, t.Path(table.OwnDir, table.MaintainDir, name)); err != nil {
			return err
		}
	}
	return nil
}
