package recluster

import (
	"context"

	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/keystats"
)

// storedCurve returns that of the spec's CurveFile, or nil if it has none.
func (w *worker) storedCurve(ctx context.Context) (*keyrange.Curve, error) {
	if w.Spec.CurveFile == "" {
		return nil, nil
	}
	return w.curve.get(func() (*keyrange.Curve, error) {
		keys, err := FindKeys(w.read, w.Spec.By)
		if err != nil {
			return nil, err
		}
		return keystats.LoadCurve(ctx, w.read, keys, w.Spec.CurveFile)
	})
}

// fitsCurve reports whether each group gets a curve of its own, from its sample.
func (s Spec) fitsCurve() bool { return s.Curve != "" && s.CurveFile == "" }

// curveFor returns the stored curve, or else one that is fitted to a sample, and the sample's positions on it.
func (p *planner) curveFor(sample *keyrange.Sample) (*keyrange.Curve, *keyrange.Sample) {
	if p.storedCurve == nil {
		return keyrange.NewCurve(sample)
	}
	return p.storedCurve, p.storedCurve.Place(sample)
}
