package recluster

import (
	"bufio"
	"context"
	"errors"
	"io"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// A spill is runs of rows, each cut by bucket: the labels of one write task. A part
// has its rows' labels as u16, and then each column in the raw form of package array.
//
// An index of u64 follows, for one bucket after the other: the checksum of each
// column, and for each run where its labels and each column start, and where it ends.

// spillIndex says where a spill's index is.
type spillIndex struct {
	Position int64 `json:"position"`
	Runs     int   `json:"runs"`
}

type spillWriter struct {
	state    *groupState
	out      *bufio.Writer
	position uint64
	// index has that of each bucket, without the checksums.
	index [][]uint64
	runs  int
	// runBytes is the size at which a run is written.
	runBytes int

	// The run being gathered.
	addresses     []uint64
	columns, part []*array.Array
	sorter        sorter
	labels        []uint16
}

// scatter spills some of a group's rows.
func (w *worker) scatter(ctx context.Context, state *groupState, task Task, share share, r *result) error {
	path := w.path("spill", w.newID().String())
	draft, err := w.Table.Store.Create(ctx, path, store.Exclusive)
	if err != nil {
		return err
	}
	defer draft.Abort()
	s := &spillWriter{state: state, out: bufio.NewWriterSize(draft, 256<<10), index: make([][]uint64, state.buckets())}
	var columns []int
	var sums [][]uint64
	for c, t := range state.columns {
		columns, sums = append(columns, c), append(sums, make([]uint64, state.buckets()))
		s.columns, s.part = append(s.columns, array.New(t)), append(s.part, array.New(t))
	}
	// Arrays take up to twice their size, and one part may be as large as its run.
	s.runBytes = int(min(share.memory.For(mem.SpillRun).Bytes(), max(16<<20, int64(state.buckets())*256<<10)))
	bound := func(part int) int64 { return state.Rows / int64(state.Scatters) * int64(part) }
	to := bound(task.Part + 1)
	if task.Part+1 == state.Scatters {
		to = state.Rows
	}
	source := w.fromSources(state, bound(task.Part), to, 0, state.Destinations)
	err = source(ctx, columns, min(s.runBytes/4, 1<<20), sums, func(b *batch) error {
		size := 0
		for c, column := range s.columns {
			column.AppendRange(b.columns[c], 0, b.columns[c].Len)
			size += column.Size()
		}
		if s.addresses = append(s.addresses, b.addresses...); size+12*len(s.addresses) >= s.runBytes {
			w.copiedRows(state, s.writeRun(), len(columns))
		}
		return s.out.Flush()
	})
	if err != nil {
		return err
	}
	w.copiedRows(state, s.writeRun(), len(columns))
	r.Spill = &spillIndex{int64(s.position), s.runs}
	for bucket, index := range s.index {
		for _, sum := range sums {
			s.write(mem.Bytes(sum[bucket : bucket+1]))
		}
		s.write(mem.Bytes(index))
	}
	if err := s.out.Flush(); err != nil {
		return err
	}
	r.Files = []writtenFile{{w.Table.Relative(path), int64(s.position)}}
	return draft.Commit()
}

func (s *spillWriter) write(data []byte) {
	_, _ = s.out.Write(data) // Flush returns the error
	s.position += uint64(len(data))
}

// writeRun returns the number of rows that it wrote.
func (s *spillWriter) writeRun() int {
	s.sorter.sort(s.addresses, 0, s.state.PerTask, len(s.index))
	for bucket := range s.index {
		rows := s.sorter.of(bucket)
		s.labels = mem.Sized(s.labels, len(rows))
		for i, row := range rows {
			s.labels[i] = uint16(s.addresses[row] >> 32)
		}
		s.index[bucket] = append(s.index[bucket], s.position)
		s.write(mem.Bytes(s.labels))
		for c, part := range s.part {
			if s.index[bucket] = append(s.index[bucket], s.position); len(rows) > 0 {
				part.Reset().AppendRows(s.columns[c], rows)
				part.EachRaw(s.write)
			}
		}
		s.index[bucket] = append(s.index[bucket], s.position)
	}
	s.emptyRun()
	s.addresses, s.runs = s.addresses[:0], s.runs+1
	return int(s.sorter.starts[len(s.index)])
}

// emptyRun keeps the memory of the arrays, unless different columns have taken turns to fill the runs.
func (s *spillWriter) emptyRun() {
	arrays, capacity := slices.Concat(s.columns, s.part), 0
	for _, a := range arrays {
		capacity += a.Reset().Capacity()
	}
	if capacity <= 4*s.runBytes {
		return
	}
	for _, a := range arrays {
		a.Free()
	}
}

// fromSpills reads the rows of a write task from all spills of its group.
func (w *worker) fromSpills(state *groupState, task Task) rowSource {
	return func(ctx context.Context, columns []int, _ int, sums [][]uint64, visit func(*batch) error) error {
		r := &spillReader{state: state, bucket: task.Part, columns: columns}
		r.inFileOrder = slices.Sorted(slices.Values(columns))
		for _, c := range columns {
			r.batch.columns = append(r.batch.columns, array.New(state.columns[c]))
		}
		scatters := state.tasks(task.Group, Scatter)
		spills := parallel.NewAhead(len(scatters), func(s *spill) int { return w.Table.FilesAhead(w.Memory, s.wanted) },
			func(i int) (*spill, error) { return w.openSpill(ctx, r, scatters[i]) })
		defer spills.Close(func(s *spill) { _ = s.Close() })
		for i := range scatters {
			var err error
			if r.spill, err = spills.Take(i); err != nil {
				return err
			}
			if err := errors.Join(r.read(ctx, sums, visit), r.Close()); err != nil {
				return err
			}
		}
		return nil
	}
}

// spill is an open file, and the index of one of its buckets.
type spill struct {
	io.Closer
	file  store.File
	index []uint64
	// wanted is how many of its bytes will be read.
	wanted int64
}

func (w *worker) openSpill(ctx context.Context, r *spillReader, scatter Task) (*spill, error) {
	spilled, err := w.needs(ctx, scatter)
	if err != nil {
		return nil, err
	} else if len(spilled.Files) != 1 || spilled.Spill == nil {
		return nil, errs.Corrupt("%s names no spill", w.resultPath(scatter.Name()))
	}
	// Each task needs only its own part of the index, so no tail is worth its bytes.
	file, err := store.OpenEnd(ctx, w.Table.Store, w.Table.Path(spilled.Files[0].Path), 1)
	if err != nil {
		return nil, err
	}
	s, all := &spill{Closer: file, file: file}, len(r.state.columns)
	size := uint64(8 * (all + spilled.Spill.Runs*(all+2)))
	start := uint64(spilled.Spill.Position) + uint64(r.bucket)*size
	stored, err := s.bytes(ctx, start, start+size)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	s.index = mem.Cast[uint64](stored)
	if len(s.index) < all || (len(s.index)-all)%(all+2) != 0 {
		return nil, errors.Join(s.damaged(), file.Close())
	}
	var ranges []store.Range
	for starts := range slices.Chunk(s.index[all:], all+2) {
		for _, c := range append([]int{-1}, r.inFileOrder...) {
			ranges = append(ranges, store.Range{Offset: int64(starts[c+1]), Size: int64(starts[c+2] - starts[c+1])})
			s.wanted += ranges[len(ranges)-1].Size
		}
	}
	s.file = store.InOrder(ctx, file, ranges...)
	return s, nil
}

func (s *spill) damaged() error {
	return errs.Corrupt("%s is damaged; remap job abort removes the job", s.file.Name())
}

func (s *spill) bytes(ctx context.Context, from, to uint64) ([]byte, error) {
	if from > to || to > uint64(s.file.Size()) {
		return nil, s.damaged()
	}
	buffer := make([]byte, to-from)
	return buffer, s.file.ReadRange(ctx, buffer, int64(from))
}

type spillReader struct {
	*spill
	state   *groupState
	bucket  int
	columns []int
	// inFileOrder has the columns sorted, which is how they are read.
	inFileOrder []int
	batch       batch
	// stored has the current part of all columns, so that none keeps the room for its own largest.
	stored []byte
}

func (r *spillReader) read(ctx context.Context, sums [][]uint64, visit func(*batch) error) error {
	all, index := len(r.state.columns), r.index
	for k, c := range r.columns {
		sums[k][0] += index[c]
	}
	for starts := range slices.Chunk(index[all:], all+2) {
		if starts[0] == starts[1] {
			continue
		}
		if err := r.readPart(ctx, starts); err != nil {
			return err
		}
		if err := visit(&r.batch); err != nil {
			return err
		}
	}
	return nil
}

// readPart takes where the labels and each column start, and where the part ends.
func (r *spillReader) readPart(ctx context.Context, starts []uint64) error {
	if !slices.IsSorted(starts) || starts[len(starts)-1] > uint64(r.file.Size()) {
		return r.damaged()
	}
	size := starts[1] - starts[0]
	for _, c := range r.columns {
		size += starts[2+c] - starts[1+c]
	}
	r.stored = r.stored[:0]
	if uint64(cap(r.stored)) < size {
		r.stored = make([]byte, 0, size+size/8) // parts differ a little in size
	}
	next := func(from, to uint64) ([]byte, error) {
		buffer := mem.Extend(&r.stored, int(to-from))
		return buffer, r.file.ReadRange(ctx, buffer, int64(from))
	}
	labels, err := next(starts[0], starts[1])
	if err != nil {
		return err
	}
	r.batch.addresses = r.batch.addresses[:0]
	for _, label := range mem.Cast[uint16](labels) {
		if int(label)/r.state.PerTask != r.bucket {
			return r.damaged()
		}
		r.batch.addresses = append(r.batch.addresses, uint64(label)<<32)
	}
	for _, c := range r.inFileOrder {
		raw, err := next(starts[1+c], starts[2+c])
		if err != nil {
			return err
		}
		if _, err := r.batch.columns[slices.Index(r.columns, c)].SetRaw(raw, len(r.batch.addresses)); err != nil {
			return r.damaged()
		}
	}
	return nil
}
