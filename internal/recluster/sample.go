package recluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// The ranges of a key come from a sample: one row of every so many, at a place that a hash picks. That
// depends on the plan alone, so every attempt, and any number of parts, leads to the same labels.

// sample writes keys of one part's rows to a scratch file.
func (w *worker) sample(ctx context.Context, state *groupState, part int, share share) (*engine.Output, error) {
	result := &engine.Output{}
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
	file, err := w.writeFile(ctx, w.run.Path("sample", w.newID()), func(out io.Writer) (int64, error) {
		n, err := out.Write(sample.AppendTo(nil))
		return int64(n), err
	})
	if err != nil {
		return result, err
	}
	result.Scratch = []engine.File{file}
	return result, nil
}

// chooseRanges reads the keys once for a sample, or else puts the samples of all parts together.
func (m *mapWriter) chooseRanges(ctx context.Context, keys keyReader) (*keyrange.Labeller, error) {
	if m.state.MapParts > 0 {
		return m.sharedRanges(ctx, m.state, keys.types)
	}
	curve, err := m.storedCurve(ctx)
	if err != nil {
		return nil, err
	}
	sample, err := m.takeSample(ctx, keys)
	if err != nil {
		return nil, err
	}
	return m.cutSample(m.state, sample, curve).Along(curve), nil
}

// cutSample takes the stored curve or nil. With one, the result labels positions on it, and not keys.
func (p *Plan) cutSample(state *groupState, sample *keyrange.Sample, stored *keyrange.Curve) *keyrange.Labeller {
	if stored != nil {
		sample = stored.Place(sample)
	}
	return keyrange.NewLabeller(sample, state.keyRanges(), p.Spec.fitsCurve())
}

// keyRanges is the number of ranges that the sample is cut into.
func (s *groupState) keyRanges() int {
	if s.sorted {
		return max(s.Buckets, 1)
	}
	return s.Destinations
}

// samplesWholeKeys reports whether all bytes of a long key count, as they do in a sort and on a stored curve.
func (p *Plan) samplesWholeKeys(state *groupState) bool {
	return state.sorted || p.Spec.CurveFile != ""
}

// newSample returns an empty one.
func (p *Plan) newSample(state *groupState, types []*array.Type) *keyrange.Sample {
	if p.samplesWholeKeys(state) {
		return keyrange.NewWholeSample(types)
	}
	return keyrange.NewSample(types)
}

// sharedRanges returns those of a group that was sampled in parts.
func (w *worker) sharedRanges(ctx context.Context, state *groupState, types []*array.Type) (*keyrange.Labeller, error) {
	return state.ranges.get(func() (*keyrange.Labeller, error) { return w.rangesOfParts(ctx, state, types) })
}

// rangesResult spares the tasks that start later the samples of all parts.
type rangesResult struct {
	engine.Output
	Ranges []byte `json:"ranges"`
}

func (w *worker) rangesOfParts(
	ctx context.Context, state *groupState, types []*array.Type,
) (*keyrange.Labeller, error) {
	curve, err := w.storedCurve(ctx)
	if err != nil {
		return nil, err
	}
	name := fmt.Sprint("ranges-", state.position)
	var result rangesResult
	found, err := w.run.Load(ctx, name, &result)
	if err != nil {
		return nil, err
	}
	if !found {
		sample, err := w.readSamples(ctx, state, types)
		if err != nil {
			return nil, err
		}
		result.Ranges = w.cutSample(state, sample, curve).Encode()
		if err := w.run.Record(ctx, name, &result); err != nil {
			return nil, err
		}
	}
	decode := keyrange.DecodeLabeller
	if w.samplesWholeKeys(state) {
		decode = keyrange.DecodeWholeLabeller
	}
	if curve != nil {
		types = keyrange.PositionTypes()
	}
	ranges, err := decode(result.Ranges, types, state.keyRanges(), w.Spec.fitsCurve())
	if err != nil {
		return nil, errs.At(err, "%s", w.run.ResultPath(name))
	}
	return ranges.Along(curve), nil
}

// readSamples puts those of all parts together.
func (w *worker) readSamples(ctx context.Context, state *groupState, types []*array.Type) (*keyrange.Sample, error) {
	depth := func(*keyrange.Sample) int { return w.read.FilesAhead(w.run.Memory, 0) }
	read := func(part int) (*keyrange.Sample, error) { return w.readSample(ctx, state, part, types) }
	samples := parallel.NewAhead(state.MapParts, depth, read)
	defer samples.Close(func(*keyrange.Sample) {})
	all := w.newSample(state, types)
	for part := range state.MapParts {
		sample, err := samples.Take(part)
		if err != nil {
			return nil, err
		}
		all.AddAll(sample)
	}
	return all, nil
}

func (w *worker) readSample(
	ctx context.Context, state *groupState, part int, types []*array.Type,
) (*keyrange.Sample, error) {
	name := partName(engine.Label, state.position, part)
	var result engine.Output
	if err := w.run.Require(ctx, name, &result); err != nil {
		return nil, err
	}
	if len(result.Scratch) != 1 {
		return nil, errs.Corrupt("%s names no sample", w.run.ResultPath(name))
	}
	location := w.run.Locate(result.Scratch[0])
	stored, err := store.ReadAll(ctx, w.read.Store, location, result.Scratch[0].Bytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, w.run.NotDone(name)
	}
	if err != nil {
		return nil, err
	}
	decode := keyrange.DecodeSample
	if w.samplesWholeKeys(state) {
		decode = keyrange.DecodeWholeSample
	}
	sample, _, err := decode(stored, types)
	return sample, errs.At(err, "%s", location)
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
	all := m.newSample(m.state, keys.types)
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
	sample := m.newSample(m.state, keys.types)
	stride := m.state.sampleStride()
	start := m.state.starts[p.source]
	deleted := m.deleted[p.source]
	err := keys.read(ctx, p, func(batch keyrange.Keys, first int64) error {
		from := start + first
		to := from + int64(batch[0].Len)
		for step := from / stride; step*stride < to; step++ {
			at := step*stride + int64(array.HashAt(0, uint64(step))%uint64(stride))
			if from <= at && at < to && !deleted.Contains(uint32(at-start)) {
				sample.Add(batch, int(at-from), uint64(at))
			}
		}
		return nil
	})
	return sample, err
}
