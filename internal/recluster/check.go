package recluster

import (
	"context"
	"slices"
	"sync/atomic"
	"time"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/view"
	"github.com/rowremap/remap/sweep"
)

// check reads a task's files back. The views get their state from the same batches.
func (w *worker) check(ctx context.Context, state *groupState, task Task, r *result, want []uint64, share share) error {
	started, views := time.Now(), w.views.NewCollector(share.threads, share.memory)
	defer views.Close()
	err := w.readBack(ctx, state, r, want, views, share.threads)
	if r.CheckSeconds = time.Since(started).Seconds(); err != nil || views.Empty() {
		return err
	}
	var sources []*pb.DataFragment
	for i := task.Part; i < len(state.Sources); i += state.buckets() {
		sources = append(sources, w.read.Fragment(state.Sources[i]))
	}
	if err := views.AddSources(ctx, sources); err != nil {
		return err
	}
	r.Views, err = views.Write(ctx, func() string { return w.Table.Relative(w.path("state", w.newID().String()+".arrows")) })
	for _, handoff := range r.Views {
		r.Files = append(r.Files, writtenFile{handoff.Path, handoff.Bytes})
	}
	return err
}

// readBack opens the files as a reader would, which checks their row counts, and
// compares the checksum of each column with that of the sources.
func (w *worker) readBack(ctx context.Context, state *groupState, r *result, want []uint64, views *view.Collector, threads int) error {
	// Each pass reads some columns of one file. The first, if there are views, reads theirs side by side.
	var viewed, others []int
	var passes [][]int
	for c, t := range state.columns {
		if views.Reads(t) {
			viewed = append(viewed, c)
		} else {
			others = append(others, c)
		}
	}
	if !views.Empty() {
		passes = append(passes, viewed)
	}
	parts := max(threads/len(r.Files), 1) * 2
	passes = slices.AppendSeq(passes, slices.Chunk(others, max((len(others)+parts-1)/parts, 1)))
	sums, hashes := make([]atomic.Uint64, len(want)), make([][]uint64, threads)
	const batchBytes = 256 << 10
	typesOf := func(columns []int) (types []*array.Type) {
		for _, c := range columns {
			types = append(types, state.columns[c])
		}
		return types
	}
	fragmentOf := func(file int) *pb.DataFragment { return state.fragment(r.Files[file], r.Fragments[file].Rows) }
	// firsts has where each file starts among the rows of its label.
	firsts := make([]int64, len(r.Fragments))
	for i := 1; i < len(firsts); i++ {
		if before := r.Fragments[i-1]; before.Label == r.Fragments[i].Label {
			firsts[i] = firsts[i-1] + before.Rows
		}
	}
	scans := w.read.NewScans(ctx, w.Memory, batchBytes, len(r.Files)*len(passes), func(i int) table.Span {
		file := i / len(passes)
		return table.Span{Fragment: fragmentOf(file), End: r.Fragments[file].Rows, Columns: typesOf(passes[i%len(passes)])}
	})
	err := scans.Each(ctx, threads, func(worker, i int, opened table.Scan) (err error) {
		written, columns := r.Fragments[i/len(passes)], passes[i%len(passes)]
		scan := func(from, to int, visit func([]*array.Array, int) error) error {
			scanner := lancefile.NewScanner(opened.Reader.Sources[from:to], typesOf(columns[from:to]), 0, written.Rows, batchBytes)
			return scanner.Each(ctx, func() error {
				for k, column := range scanner.Batch {
					hashes[worker] = column.Hashes(hashes[worker])
					address := sweep.Address(uint32(written.Label), uint32(firsts[i/len(passes)]+scanner.First))
					sums[columns[from+k]].Add(sumPlaced(hashes[worker], address))
				}
				return visit(scanner.Batch, scanner.Rows)
			})
		}
		if i%len(passes) == 0 && !views.Empty() {
			rows := views.NewRows()
			if err := scan(0, len(columns), rows.Add); err != nil {
				return err
			}
			return rows.End(fragmentOf(i / len(passes)))
		}
		for k := 0; err == nil && k < len(columns); k++ {
			err = scan(k, k+1, func([]*array.Array, int) error { return nil })
		}
		return err
	})
	for c := 0; err == nil && c < len(want); c++ {
		if sums[c].Load() != want[c] {
			err = errs.Corrupt("column %q, read back from the %d files that start with %s, differs from the sources",
				state.columns[c].Name(), len(r.Files), w.locate(r.Files[0]))
		}
	}
	return err
}

func sumPlaced(hashes []uint64, address uint64) (sum uint64) {
	for row, hash := range hashes {
		sum += array.HashAt(hash, address+uint64(row))
	}
	return sum
}
