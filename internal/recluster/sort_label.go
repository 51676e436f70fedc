package recluster

import (
	"context"
	"io"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/sorting"
	"github.com/rowremap/remap/rowmap"
)

// writePermutation is the label task of a small sort. It sorts the keys alone, and the write task then
// moves the rows to where the stored permutation says.
func (m *mapWriter) writePermutation(ctx context.Context) (*mapResult, error) {
	result := &mapResult{Totals: m.state.plannedRows()}
	ranks, err := m.rankSources(ctx)
	if err != nil {
		return result, err
	}
	defer ranks.Close()
	file, err := m.writeFile(ctx, m.read.OwnPermutationPath(m.newID()), func(out io.Writer) (int64, error) {
		return m.encodeRanks(out, ranks)
	})
	if err != nil {
		return result, err
	}
	result.Files = []engine.File{file}
	// The write task finds out whether each position is there once, so the commit need not read the file at all.
	stored, err := m.openWholeMap(ctx, m.state, m.run.Locate(file), m.state.Destinations)
	if err != nil {
		return result, err
	}
	defer stored.close()
	return result, m.checkNulls(ctx, stored)
}

func (m *mapWriter) rankSources(ctx context.Context) (*sorting.Ranks, error) {
	keys, err := m.openKeys(ctx)
	if err != nil {
		return nil, err
	}
	defer keys.close()
	order, err := m.newKeyOrder(ctx, m.state, func() (*keyrange.Labeller, error) { return m.chooseRanges(ctx, keys) })
	if err != nil {
		return nil, err
	}
	ranking := share{m.share.threads, m.rankingMemory(m.share.memory)}
	return m.rank(ctx, order, m.state.LiveRows, ranking, func(add func(keyrange.Keys) error) error {
		return m.eachLiveKeys(ctx, keys, add)
	})
}

// rankingMemory is what a label task has for its keys.
func (p *Plan) rankingMemory(task mem.Budget) mem.Budget {
	if p.Spec.ByIndex != "" {
		return task.Without(mem.LabelTranslation, mem.LabelPartitions)
	}
	return task.For(mem.RankedKeys)
}

// eachLiveKeys hands visit those of all rows that are not deleted, in source order.
func (m *mapWriter) eachLiveKeys(ctx context.Context, keys keyReader, visit func(keyrange.Keys) error) error {
	kept := array.NewAll(keys.types)
	var live []uint32
	for _, p := range m.state.pieces(m.rows, labelPiece) {
		err := keys.read(ctx, p, func(batch keyrange.Keys, first int64) error {
			rows := piece{p.source, first, first + int64(batch[0].Len)}
			if !m.deleted[p.source].IntersectsWithInterval(uint64(rows.first), uint64(rows.end)) {
				return visit(batch)
			}
			live = mem.Sized(live, batch[0].Len)
			for row := range live {
				live[row] = uint32(row)
			}
			live = withoutDeleted(live, m.deleted[p.source], rows)
			for i, column := range batch {
				kept[i].Reset().AppendRows(column, live)
			}
			return visit(kept)
		})
		if err != nil {
			return err
		}
		m.progress.labelledRows(p.end - p.first)
	}
	return nil
}

func (m *mapWriter) encodeRanks(out io.Writer, ranks *sorting.Ranks) (int64, error) {
	writer, err := rowmap.NewPermutationWriter(out, rowmap.PermutationOptions{
		Sources: m.sourcesWithDeletions(), DestinationRows: m.state.plannedRows(),
		BlockRows: m.state.BlockRows, TableVersion: m.ReadVersion,
	})
	if err != nil {
		return 0, err
	}
	defer writer.Abort()
	const batchRows = 1 << 14
	var narrow []uint32
	var positions []uint64
	for first := int64(0); first < m.state.LiveRows; first += batchRows {
		narrow = mem.Sized(narrow, int(min(batchRows, m.state.LiveRows-first)))
		if err := ranks.Read(narrow, first); err != nil {
			return 0, err
		}
		positions = mem.Sized(positions, len(narrow))
		for i, rank := range narrow {
			positions[i] = uint64(rank)
		}
		if err := writer.Write(positions); err != nil {
			return 0, err
		}
	}
	if err := writer.Close(); err != nil {
		return 0, err
	}
	return writer.Size(), nil
}
