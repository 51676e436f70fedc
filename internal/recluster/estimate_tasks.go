package recluster

import (
	"cmp"
	"context"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/keyrange"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mapfile"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/pick"
)

// task returns the most that one task holds.
func (e *estimator) task(ctx context.Context, task engine.Task, share share) (mem.Holding, error) {
	state := e.states[task.Group]
	if state.sorted {
		return e.sortTask(ctx, task, state, share)
	}
	switch task.Op {
	case opLabel, opSample:
		return e.labelling(state, share)
	case opScatter:
		return e.scattering(state, share)
	case opWrite:
		return e.writing(ctx, state, share)
	default:
		return mem.Holding{"row maps": int64(share.threads) * openMapBytes(state.Group)}, nil
	}
}

// openMapBytes is for reading a map: the counts, if they are small enough to be held, and a sweep's addresses.
func openMapBytes(g Group) int64 {
	const bytesPerRow = 16
	return min(g.countsBytes(), mapfile.HoldSmall) + bytesPerRow*min(g.Rows, sweepRows)
}

// deletionBytes is for the sources of that many of a group's rows. A set takes a bit for each row at most.
func deletionBytes(state *groupState, rows int64) int64 {
	const bytesPerDeleted = 2
	return min(bytesPerDeleted*(state.Rows-state.LiveRows), rows/8)
}

// readingBytes is for a scan of some rows of one column: what is read of a page, and a batch.
func readingBytes(rowBytes, rows int64) int64 {
	const mostBytes = 1 << 20
	return min(rowBytes*rows, max(mostBytes, 2*rowBytes))
}

func (e *estimator) labelling(state *groupState, share share) (mem.Holding, error) {
	const labelBytes, addressBytes, partitionBytes = 2, 8, 4
	rows := state.Rows/int64(max(state.MapParts, 1)) + 1
	pieceRows := min(rows, labelPiece*int64(share.threads))
	h := mem.Holding{
		"counts": state.countsBytes(),
		// The map's writer has a copy.
		"deletions": 2 * deletionBytes(state, rows),
		"labels":    labelBytes*pieceRows + openMapBytes(state.Group),
	}
	if e.Spec.Labels != "" {
		h["labels"] += addressBytes * pieceRows
	}
	if !e.labelsByRanges(state.Group) {
		return h, nil
	}

	keys, err := FindKeys(e.read, e.Spec.By)
	if err != nil {
		return nil, err
	}
	// A sampled row has its position, and while it is sorted a number and a rank.
	sampleBytes := int64(3*8 + partitionBytes)
	for _, key := range keys {
		isKey := func(column *array.Type) bool { return column.Field.Id == key.Column.Field.Id }
		if c := slices.IndexFunc(state.columns, isKey); c >= 0 {
			sampleBytes += min(e.rowBytes[state.position][c], keyrange.KeyBytes)
			h["keys"] += int64(share.threads) * readingBytes(e.rowBytes[state.position][c], rows)
		}
	}
	h["samples"] = sampleBytes * (state.LiveRows / state.sampleStride())
	if e.Spec.ByIndex != "" {
		h["keys"] = min(partitionBytes*state.Rows, share.memory.For(mem.LabelPartitions).Bytes())
		h["translation"] = min(addressBytes*state.Rows, share.memory.For(mem.LabelTranslation).Bytes())
	}
	return h, nil
}

func (e *estimator) scattering(state *groupState, share share) (mem.Holding, error) {
	// A row's address, and its place in the sorter.
	rowBytes := int64(8 + 4)
	rows := state.Rows/int64(state.Scatters) + 1
	h := mem.Holding{"row maps": openMapBytes(state.Group)}
	for _, bytes := range e.rowBytes[state.position] {
		rowBytes += bytes
		h["reading"] += readingBytes(bytes, rows)
	}
	// Arrays grow by doubling.
	run := min(rowBytes*rows, int64(newSpillWriter(io.Discard, state, share.memory).runBytes))
	h["spill runs"] = 2 * (run + run/int64(state.spilled.buckets))
	if state.sorted || !e.samplesInParts(state.Group) {
		return h, nil
	}
	labelling, err := e.labelling(state, share)
	h.Add(labelling, 1)
	return h, err
}

func (e *estimator) writing(ctx context.Context, state *groupState, share share) (mem.Holding, error) {
	destinations := min(state.PerTask, state.Destinations)
	lanes, pageBytes, err := e.lanesOf(ctx, state, destinations, share.threads, share.memory.For(mem.Pages))
	if err != nil {
		return nil, err
	}
	h := largestLanes(lanes, share.threads, func(columns []int) mem.Holding {
		return e.lane(state, state.newPager(columns, pageBytes), int64(destinations))
	})
	h.Add(e.besideLanes(state, share), 1)
	return h, nil
}

// largestLanes adds up what they hold if those run side by side.
func largestLanes(lanes [][]int, threads int, holding func(columns []int) mem.Holding) mem.Holding {
	holdings := make([]mem.Holding, len(lanes))
	for i, columns := range lanes {
		holdings[i] = holding(columns)
	}
	slices.SortStableFunc(holdings, func(a, b mem.Holding) int { return cmp.Compare(b.Total(), a.Total()) })
	h := mem.Holding{}
	for _, holding := range holdings[:min(threads, len(lanes))] {
		h.Add(holding, 1)
	}
	return h
}

// besideLanes is what a write task holds for all of its columns.
func (e *estimator) besideLanes(state *groupState, share share) mem.Holding {
	h := mem.Holding{}
	rows := state.rowsPerWriteTask()
	keys := pick.BytesPerHeldKey * int64(lancefile.NarrowDictionaries(state.columns)) * rows
	h["dictionary keys"] = min(keys, share.memory.For(mem.DictionaryKeys).Bytes())
	if len(lancefile.BlobFields(state.columns...)) > 0 {
		// A page of descriptors is held twice more while it is changed and written.
		const descriptorBytes = 2 * 48
		windows := table.PayloadWindows * e.read.PayloadWindowBytes(share.payloadMemory())
		h["blobs"] = int64(share.threads*windows) + min(descriptorBytes*rows, 2*largePageBytes)
	}
	if e.observed {
		// At worst each row is a group of its own.
		const groupBytes = 128
		h["views"] = min(groupBytes*rows, share.memory.For(mem.ViewGroups).Bytes())
	}
	return h
}

func (g Group) rowsPerWriteTask() int64 {
	return min(int64(g.PerTask)*max(g.DestinationRows, g.rowsPerDestination()), g.LiveRows)
}

func (e *estimator) lane(state *groupState, l pager, destinations int64) mem.Holding {
	rows := max(state.DestinationRows, state.rowsPerDestination())
	rows = min(rows, state.LiveRows)
	h := mem.Holding{"row maps": openMapBytes(state.Group)}
	for _, c := range l.columns {
		rowBytes := e.rowBytes[state.position][c]
		full := int64(l.fullPageBytes(state.columns[c].Kind))
		page := min(rowBytes*rows, max(full, rowBytes))
		// A buffer grows by doubling, but most of what it has beyond its page is never touched.
		h["pages"] += destinations * (page + page/4)
		h["reading"] += readingBytes(rowBytes, destinations*rows)
		h["encoding"] = max(h["encoding"], 3*page)
	}
	return h
}
