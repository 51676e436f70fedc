package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/sorting"
	"github.com/rowremap/remap/internal/store"
)

// sorts reports whether a group's rows go to their destinations in the order of the key.
func (p *Plan) sorts(g Group) bool { return p.Spec.Sort && g.LiveRows > 0 }

// sortKey is one of the values by which rows are sorted.
type sortKey struct {
	// field is nil for the partition of a vector index.
	field *table.FieldColumn
	// spilledAt is its position among the spilled columns.
	spilledAt int
}

// prepareSort finds the keys. One that is not a whole column of the destinations gets its own in the spills.
func (w *worker) prepareSort(state *groupState) error {
	fields, err := FindKeys(w.read, w.Spec.By)
	if err != nil {
		return err
	}
	columns := slices.Clone(state.columns)
	for _, field := range fields {
		isKey := func(column *array.Type) bool { return column.Field.Id == field.Field.Field.Id }
		at := slices.IndexFunc(state.columns, isKey)
		if at < 0 {
			at = len(columns)
			columns = append(columns, field.Field)
		}
		state.keys = append(state.keys, sortKey{field, at})
	}
	if w.Spec.ByIndex != "" {
		state.keys = []sortKey{{spilledAt: len(columns)}}
		columns = append(columns, partitionType)
	}
	state.sorted = true
	state.spilled = spillLayout{columns: columns, buckets: state.Buckets, perBucket: 1}
	return nil
}

// keyColumns returns the positions of the keys among the spilled columns.
func (s *groupState) keyColumns() []int {
	columns := make([]int, len(s.keys))
	for i, key := range s.keys {
		columns[i] = key.spilledAt
	}
	return columns
}

// rowsBefore returns the position of a destination's first row among those of all. It also takes the end.
func (g Group) rowsBefore(label int) int64 { return min(int64(label)*g.DestinationRows, g.LiveRows) }

// plannedRows returns those of each destination of a sort.
func (g Group) plannedRows() []uint32 {
	rows := make([]uint32, g.Destinations)
	for label := range rows {
		rows[label] = uint32(g.rowsBefore(label+1) - g.rowsBefore(label))
	}
	return rows
}

// keyOrder turns keys into what is compared: their place on a curve, or else themselves. It belongs to one goroutine.
type keyOrder struct {
	// onCurve is nil unless the job has a curve.
	onCurve func(keys keyrange.Keys, scratch *[]uint64) keyrange.Keys
	types   []*array.Type
	scratch []uint64
}

// newKeyOrder calls ranges only for a curve that is not stored, whose axes come from the same sample.
func (w *worker) newKeyOrder(
	ctx context.Context, state *groupState, ranges func() (*keyrange.Labeller, error),
) (*keyOrder, error) {
	o := &keyOrder{types: state.typesOf(state.keyColumns())}
	if w.Spec.Curve == "" {
		return o, nil
	}
	o.types = keyrange.PositionTypes()
	if w.Spec.fitsCurve() {
		fitted, err := ranges()
		if err != nil {
			return nil, err
		}
		o.onCurve = fitted.Keys
		return o, nil
	}
	stored, err := w.storedCurve(ctx)
	if err != nil {
		return nil, err
	}
	o.onCurve = stored.Keys
	return o, nil
}

func (o *keyOrder) of(keys keyrange.Keys) keyrange.Keys {
	if o.onCurve == nil {
		return keys
	}
	return o.onCurve(keys, &o.scratch)
}

// scratchDir is where a sort keeps what its memory cannot. That may be as large as the task, so it lies
// beside a local table. Empty means the system's folder for temporary files.
func (w *worker) scratchDir() string {
	dir, err := store.LocalPath(w.run.Path())
	if err != nil {
		return "" // the table is in a bucket
	}
	return dir
}

// rankedRowBytes is what sorting takes for a row, besides its keys.
const rankedRowBytes = 28

// rank sorts that many keys, which feed hands over in source order. The caller closes the result.
func (w *worker) rank(
	ctx context.Context, order *keyOrder, rows int64, share share, feed func(add func(keyrange.Keys) error) error,
) (*sorting.Ranks, error) {
	ranker := sorting.NewRanker(order.types, rows, share.memory, share.threads)
	ranker.ScratchDir = w.scratchDir()
	defer ranker.Close()
	err := feed(func(keys keyrange.Keys) error { return ranker.Add(ctx, order.of(keys)) })
	if err != nil {
		return nil, err
	}
	return ranker.Finish(ctx)
}
