package recluster

import (
	"cmp"
	"context"
	"slices"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/keyrange"
)

// newLabeller returns what the job's options choose. The caller calls release after the last label.
func (m *mapWriter) newLabeller(ctx context.Context) (label labeller, release func(), err error) {
	if m.Spec.Labels != "" {
		return m.byGivenLabels(ctx)
	}
	if !m.labelsByRanges(m.state.Group) {
		return m.byPosition(), func() {}, nil
	}
	keys, err := m.openKeys(ctx)
	if err != nil {
		return nil, nil, err
	}
	ranges, err := m.chooseRanges(ctx, keys)
	if err != nil {
		keys.close()
		return nil, nil, err
	}
	return m.byRanges(keys, ranges), keys.close, nil
}

// byPosition cuts the group's live rows into destinations of the planned size, or else into equal parts.
func (m *mapWriter) byPosition() labeller {
	liveBefore := []int64{0}
	for i, source := range m.state.sources {
		liveBefore = append(liveBefore, liveBefore[i]+int64(source.LiveRows()))
	}
	live := max(liveBefore[len(liveBefore)-1], 1)
	destinations := int64(m.state.Destinations)
	return func(_ context.Context, p piece, labels []uint16) error {
		labelAt := func(offset int64) int64 {
			deleted := int64(m.deleted[p.source].CardinalityInRange(0, uint64(offset)))
			before := liveBefore[p.source] + offset - deleted
			if m.state.DestinationRows > 0 {
				return min(before/m.state.DestinationRows, destinations-1)
			}
			return min(before*destinations/live, destinations-1)
		}
		for at := p.first; at < p.end; {
			label := labelAt(at)
			rows := sort.Search(int(p.end-at), func(i int) bool { return labelAt(at+int64(i)) > label })
			run := labels[at-p.first:][:rows]
			for i := range run {
				run[i] = uint16(label)
			}
			at += int64(rows)
		}
		return nil
	}
}

// byGivenLabels takes the user's, which are a map of the sources of all groups.
func (m *mapWriter) byGivenLabels(ctx context.Context) (labeller, func(), error) {
	given, err := m.openRowMap(ctx, m.run.Path(LabelsFile), nil, m.state.Destinations)
	if err != nil {
		return nil, nil, err
	}
	return byAddresses(m.state, given, func(address uint64) uint16 { return uint16(address >> 32) }), given.close, nil
}

// byAddresses labels rows by where another map puts them. The label of a deleted row does not matter.
func byAddresses(state *groupState, other *openMap, labelOf func(address uint64) uint16) labeller {
	return func(ctx context.Context, p piece, labels []uint16) error {
		addresses := make([]uint64, len(labels))
		if err := other.sweep(ctx, state, p.source, p.first, addresses); err != nil {
			return err
		}
		for row, address := range addresses {
			labels[row] = labelOf(address)
		}
		return nil
	}
}

func (m *mapWriter) byRanges(keys keyReader, ranges *keyrange.Labeller) labeller {
	return func(ctx context.Context, p piece, labels []uint16) error {
		var scratch []uint64
		return keys.read(ctx, p, func(batch keyrange.Keys, first int64) error {
			ranges.Label(labels[first-p.first:], batch, uint64(m.state.starts[p.source]+first), &scratch)
			return nil
		})
	}
}

// keyReader reads the keys of physical rows, in the pieces that writeLabels takes.
type keyReader struct {
	types []*array.Type
	// read hands visit batches, each with the offset of its first row.
	read  func(ctx context.Context, p piece, visit func(keys keyrange.Keys, first int64) error) error
	close func()
}

func (m *mapWriter) openKeys(ctx context.Context) (keyReader, error) {
	if m.Spec.ByIndex != "" {
		return m.partitionKeys(), nil
	}
	return m.columnKeys(ctx)
}

func (m *mapWriter) columnKeys(ctx context.Context) (keyReader, error) {
	fields, err := FindKeys(m.read, m.Spec.By)
	if err != nil {
		return keyReader{}, err
	}
	var types, columns []*array.Type
	for _, field := range fields {
		types = append(types, field.Field)
		columns = append(columns, field.Column)
	}
	const batchBytes = 256 << 10
	pieces := m.state.pieces(m.rows, labelPiece)
	scans := m.scansOf(ctx, m.state, pieces, columns, batchBytes)
	read := func(ctx context.Context, p piece, visit func(keyrange.Keys, int64) error) error {
		at, _ := slices.BinarySearchFunc(pieces, p, comparePieces)
		scanner, err := scans.Take(at)
		if err != nil {
			return err
		}
		defer scanner.Close()
		keys := make(keyrange.Keys, len(fields))
		return scanner.Each(ctx, func() error {
			for i, field := range fields {
				keys[i] = field.Values(scanner.Batch[i])
			}
			return visit(keys, scanner.First)
		})
	}
	return keyReader{types: types, read: read, close: scans.Close}, nil
}

func comparePieces(a, b piece) int {
	return cmp.Or(cmp.Compare(a.source, b.source), cmp.Compare(a.first, b.first))
}
