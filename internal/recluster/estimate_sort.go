package recluster

import (
	"context"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/permfile"
)

// sortTask returns the most that one task of a sort holds.
func (e *estimator) sortTask(
	ctx context.Context, task engine.Task, state *groupState, share share,
) (mem.Holding, error) {
	switch task.Op {
	case opLabel, opSample:
		h := e.readingKeys(state, share)
		if task.Op == opLabel {
			h["sorting keys"] = min(e.rankingBytes(state, state.LiveRows), e.rankingMemory(share.memory).Bytes())
			h["permutation"] = min(permfile.WriterBytes, 32*state.Rows)
		}
		return h, nil
	case opScatter:
		h, err := e.scattering(state, share)
		if err != nil {
			return nil, err
		}
		h.Add(e.readingKeys(state, share), 1)
		return h, nil
	case opWrite:
		return e.writingSorted(ctx, state, share)
	case opJoinMap:
		const pieceRowBytes = 8
		pieces := min(pieceRowBytes*state.Rows, share.memory.For(mem.JoinedPieces).Bytes())
		writer := min(permfile.WriterBytes, 32*state.Rows)
		return mem.Holding{"permutation": pieces + writer, "deletions": deletionBytes(state, state.Rows)}, nil
	}
	return mem.Holding{"row maps": int64(share.threads) * openMapBytes(state.Group)}, nil
}

// keyBytes is what the keys of one row decode to.
func (e *estimator) keyBytes(state *groupState) (bytes int64) {
	const partitionBytes = 4
	for _, key := range state.keys {
		if key.field == nil {
			return partitionBytes
		}
		holdsKey := func(column *array.Type) bool { return column.Field.Id == key.field.Column.Field.Id }
		if c := slices.IndexFunc(state.columns, holdsKey); c >= 0 {
			bytes += e.rowBytes[state.position][c]
		}
	}
	return bytes
}

// rankingBytes is for sorting that many keys in memory.
func (e *estimator) rankingBytes(state *groupState, rows int64) int64 {
	return rows * (e.keyBytes(state) + rankedRowBytes)
}

func (e *estimator) readingKeys(state *groupState, share share) mem.Holding {
	const partitionBytes, addressBytes, sampledRowBytes = 4, 8, 3 * 8
	rows := state.Rows/int64(max(state.MapParts, 1)) + 1
	h := mem.Holding{
		"deletions": 2 * deletionBytes(state, rows),
		"keys":      int64(share.threads) * readingBytes(e.keyBytes(state), rows),
	}
	if state.MapParts > 0 || e.Spec.Curve != "" {
		sampled := state.LiveRows / state.sampleStride()
		h["samples"] = sampledRowBytes*sampled + min(e.keyBytes(state)*sampled, 2*keyrange.WholeSampleBytes)
	}
	if e.Spec.ByIndex != "" {
		h["keys"] = min(partitionBytes*state.Rows, share.memory.For(mem.LabelPartitions).Bytes())
		h["translation"] = min(addressBytes*state.Rows, share.memory.For(mem.LabelTranslation).Bytes())
	}
	return h
}

// writingSorted returns the larger of a write task's two steps: ranking its keys, and copying its rows.
func (e *estimator) writingSorted(ctx context.Context, state *groupState, share share) (mem.Holding, error) {
	memory := state.sortedCopyMemory(share.memory)
	lanes, pageBytes, err := e.lanesOf(ctx, state, 1, share.threads, memory.For(mem.SortedPages))
	if err != nil {
		return nil, err
	}
	rows := state.rowsPerWriteTask()
	placing := memory.For(mem.PlacedRows).Split(min(share.threads, len(lanes)))
	copying := largestLanes(lanes, share.threads, func(columns []int) mem.Holding {
		// A row waits with its position. So do those of a lane that fetches, once that proves slow.
		rowBytes := int64(4)
		for _, c := range columns {
			rowBytes += e.rowBytes[state.position][c]
		}
		h := e.lane(state, state.newPager(columns, pageBytes), 1)
		h["sorting rows"] = min(rows*rowBytes, placing.Bytes())
		return h
	})
	copying.Add(e.besideLanes(state, share), 1)
	if state.Scatters == 0 {
		return copying, nil
	}
	// The buckets at both ends have rows of other tasks.
	ranked := min(rows+rows/2, state.LiveRows)
	ranking := min(e.rankingBytes(state, ranked), share.memory.For(mem.RankedKeys).Bytes())
	copying["ranks"] = min(4*ranked, ranking/4)
	if ranking > copying.Total() {
		return mem.Holding{"sorting keys": ranking}, nil
	}
	return copying, nil
}
