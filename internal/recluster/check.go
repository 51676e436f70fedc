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
)

// readBack opens a write task's files as a reader would, which checks their row counts, and compares the
// checksum of each column with that of the sources. An observer gets its rows from the same batches.
type readBack struct {
	*writeTask
	// observer may be nil.
	observer TaskObserver
	// passes are the columns that each scan of a file reads. With an observer, the first has those that it reads.
	passes [][]int
	// offsets has where each file starts among the rows of its label.
	offsets   []int64
	checksums []atomic.Uint64
	// hashes is a buffer for each thread.
	hashes [][]uint64
}

const readBackBatchBytes = 256 << 10

// check reads the task's files back, and adds the observer's note to its result.
func (t *writeTask) check(ctx context.Context, want []uint64) error {
	started := time.Now()
	observer := t.writes.StartTask(t.share.threads, t.share.memory)
	if observer != nil {
		defer observer.Close()
	}
	if err := t.newReadBack(observer).compare(ctx, want); err != nil {
		return err
	}
	t.result.CheckSeconds = time.Since(started).Seconds()
	if observer == nil {
		return nil
	}

	var sources []*pb.DataFragment
	for i := t.part; i < len(t.state.Sources); i += t.state.writeTasks() {
		sources = append(sources, t.read.Fragment(t.state.Sources[i]))
	}
	newPath := func() string { return t.read.Relative(t.run.Path("state", t.newID()+".arrows")) }
	note, err := observer.Finish(ctx, sources, newPath)
	t.result.Note = note.Content
	t.result.Files = append(t.result.Files, note.Files...)
	return err
}

func (t *writeTask) newReadBack(observer TaskObserver) *readBack {
	r := &readBack{
		writeTask: t,
		observer:  observer,
		offsets:   make([]int64, len(t.result.Fragments)),
		checksums: make([]atomic.Uint64, len(t.state.columns)),
		hashes:    make([][]uint64, t.share.threads),
	}
	var observed, others []int
	for c, column := range t.state.columns {
		if observer != nil && observer.Reads(column) {
			observed = append(observed, c)
		} else {
			others = append(others, c)
		}
	}
	if observer != nil {
		r.passes = append(r.passes, observed)
	}
	// Twice as many passes as threads even out their lengths.
	passesPerFile := 2 * max(t.share.threads/len(t.result.Files), 1)
	columnsPerPass := max((len(others)+passesPerFile-1)/passesPerFile, 1)
	r.passes = slices.AppendSeq(r.passes, slices.Chunk(others, columnsPerPass))

	for i := 1; i < len(r.offsets); i++ {
		if before := t.result.Fragments[i-1]; before.Label == t.result.Fragments[i].Label {
			r.offsets[i] = r.offsets[i-1] + before.Rows
		}
	}
	return r
}

func (r *readBack) fragment(file int) *pb.DataFragment {
	return r.state.fragment(r.result.Files[file], r.result.Fragments[file].Rows)
}

func (r *readBack) compare(ctx context.Context, want []uint64) error {
	files, passes := len(r.result.Fragments), len(r.passes)
	scans := r.read.NewScans(ctx, r.run.Memory, readBackBatchBytes, files*passes, func(i int) table.Span {
		fragment := r.fragment(i / passes)
		columns := r.state.typesOf(r.passes[i%passes])
		return table.Span{Fragment: fragment, End: int64(fragment.PhysicalRows), Columns: columns}
	})
	err := scans.Each(ctx, r.share.threads, func(thread, i int, opened table.Scan) error {
		return r.readPass(ctx, thread, i/passes, i%passes, opened.Reader.Sources)
	})
	if err != nil {
		return err
	}
	for c := range want {
		if r.checksums[c].Load() != want[c] {
			return errs.Corrupt("column %q, read back from the %d files that start with %s, differs from the sources",
				r.state.columns[c].Name(), files, r.run.Locate(r.result.Files[0]))
		}
	}
	return nil
}

// readPass reads the observer's columns side by side, and any others one after another.
func (r *readBack) readPass(ctx context.Context, thread, file, pass int, sources []lancefile.Source) error {
	columns := r.passes[pass]
	if r.observer != nil && pass == 0 {
		return r.observer.Fragment(r.fragment(file), func(visit func([]*array.Array, int) error) error {
			return r.scan(ctx, thread, file, columns, sources, visit)
		})
	}
	ignore := func([]*array.Array, int) error { return nil }
	for i := range columns {
		if err := r.scan(ctx, thread, file, columns[i:i+1], sources[i:i+1], ignore); err != nil {
			return err
		}
	}
	return nil
}

func (r *readBack) scan(
	ctx context.Context, thread, file int, columns []int, sources []lancefile.Source,
	visit func(batch []*array.Array, rows int) error,
) error {
	written := r.result.Fragments[file]
	places := newPlacer(r.parts, written.Label)
	scanner := lancefile.NewScanner(sources, r.state.typesOf(columns), 0, written.Rows, readBackBatchBytes)
	return scanner.Each(ctx, func() error {
		for i, column := range scanner.Batch {
			r.hashes[thread] = column.Hashes(r.hashes[thread])
			r.checksums[columns[i]].Add(places.checksum(r.hashes[thread], r.offsets[file]+scanner.First))
		}
		return visit(scanner.Batch, scanner.Rows)
	})
}
