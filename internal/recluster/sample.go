package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/recluster/keyrange"
)

// The ranges of a key come from a sample: one row of every so many, at a place that a hash picks. That
// depends on the plan alone, so every attempt, and any number of parts, leads to the same labels.

// sampleResult is the sample of one part.
type sampleResult struct {
	engine.Output
	Sample keyrange.Encoded `json:"sample"`
}

// sample takes keys from the rows of one part.
func (w *worker) sample(ctx context.Context, state *groupState, part int, share share) (*sampleResult, error) {
	result := &sampleResult{}
	m, err := w.newMapWriter(ctx, state, state.partRows(part), share)
	if err != nil {
		return result, err
	}
	keys, err := m.openKeys(ctx)
	if err != nil {
		return result, err
	}
	defer keys.close()
	sample, err := m.takeSample(ctx, keys)
	if err != nil {
		return result, err
	}
	result.Sample = sample.Encode()
	return result, nil
}

// chooseRanges reads the keys once for a sample, or else puts the samples of all parts together.
func (m *mapWriter) chooseRanges(ctx context.Context, keys keyReader) (*keyrange.Labeller, error) {
	alongCurve := m.Spec.Curve != ""
	if m.state.MapParts == 0 {
		sample, err := m.takeSample(ctx, keys)
		if err != nil {
			return nil, err
		}
		return keyrange.NewLabeller(sample, m.state.Destinations, alongCurve), nil
	}
	return m.state.ranges.get(func() (*keyrange.Labeller, error) {
		sample, err := m.loadSamples(ctx, keys.types)
		if err != nil {
			return nil, err
		}
		return keyrange.NewLabeller(sample, m.state.Destinations, alongCurve), nil
	})
}

func (m *mapWriter) loadSamples(ctx context.Context, types []*array.Type) (*keyrange.Sample, error) {
	all := keyrange.NewSample(types)
	for part := range m.state.MapParts {
		name := partName(engine.Label, m.state.position, part)
		var result sampleResult
		if err := m.run.Require(ctx, name, &result); err != nil {
			return nil, err
		}
		sample, err := result.Sample.Decode(types)
		if err != nil {
			return nil, errs.At(err, "%s", m.run.ResultPath(name))
		}
		all.AddAll(sample)
	}
	return all, nil
}

// sampleStride returns of how many rows one is taken.
func (g Group) sampleStride() int64 {
	// With 1,024 rows for each destination, their sizes are off by about 3%.
	const perDestination, leastPerDestination, mostRows = 1024, 32, 1 << 18
	wanted := min(perDestination*max(g.Destinations, 16), mostRows)
	wanted = max(wanted, leastPerDestination*g.Destinations)
	return max(g.LiveRows/int64(wanted), 1)
}

func (m *mapWriter) takeSample(ctx context.Context, keys keyReader) (*keyrange.Sample, error) {
	all := keyrange.NewSample(keys.types)
	for wave := range slices.Chunk(m.state.pieces(m.rows, labelPiece), m.share.threads) {
		samples := make([]*keyrange.Sample, len(wave))
		err := parallel.Do(ctx, m.share.threads, len(wave), func(_, i int) (err error) {
			samples[i], err = m.samplePiece(ctx, keys, wave[i])
			return err
		})
		if err != nil {
			return nil, err
		}
		for _, sample := range samples {
			all.AddAll(sample)
		}
	}
	return all, nil
}

func (m *mapWriter) samplePiece(ctx context.Context, keys keyReader, p piece) (*keyrange.Sample, error) {
	sample := keyrange.NewSample(keys.types)
	stride := m.state.sampleStride()
	start := m.state.starts[p.source]
	deleted := m.deleted[p.source]
	err := keys.read(ctx, p, func(batch keyrange.Keys, first int64) {
		from := start + first
		to := from + int64(batch[0].Len)
		for step := from / stride; step*stride < to; step++ {
			at := step*stride + int64(array.HashAt(0, uint64(step))%uint64(stride))
			if from <= at && at < to && !deleted.Contains(uint32(at-start)) {
				sample.Add(batch, int(at-from), uint64(at))
			}
		}
	})
	return sample, err
}
