package recluster

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"
	"sync/atomic"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/sweep"
)

// fromSpills reads the rows of some buckets from all spills of a group, run by run.
func (w *worker) fromSpills(state *groupState, buckets labelRange) rowSource {
	return func(ctx context.Context, columns []int, _ int, checksums [][]uint64, visit func(*batch) error) error {
		r := &spillReader{state: state, buckets: buckets, columns: columns}
		r.inFileOrder = slices.Sorted(slices.Values(columns))
		r.batch.columns = array.NewAll(state.typesOf(columns))
		depth := func(s *spill) int { return w.read.FilesAhead(w.run.Memory, s.wanted) }
		open := func(number int) (*spill, error) { return w.openSpill(ctx, r, number) }
		spills := parallel.NewAhead(state.Scatters, depth, open)
		defer spills.Close(func(s *spill) { _ = s.Close() })
		for number := range state.Scatters {
			next, err := spills.Take(number)
			if err != nil {
				return err
			}
			r.spill = next
			r.batch.part = number
			err = r.read(ctx, checksums, visit)
			if err := errors.Join(err, r.Close()); err != nil {
				return err
			}
		}
		return nil
	}
}

// spill is an open file, and the index of some of its buckets.
type spill struct {
	io.Closer
	file store.File
	runs int
	// indexes has one for each bucket.
	indexes [][]uint64
	// wanted is how many of its bytes will be read.
	wanted int64
}

// spillFile is as much of a scatterResult as reading needs.
type spillFile struct {
	engine.Output
	Spill *spillIndex `json:"spill"`
}

// spills is what the scatter tasks of a group left.
type spills struct {
	files []spillFile
	// rows has, in a sort, those of each bucket in all files.
	rows []int64
}

// file returns the spill, which before format 3 was not marked as scratch.
func (s spillFile) file() engine.File { return slices.Concat(s.Scratch, s.Files)[0] }

func (w *worker) removeSpills(ctx context.Context, state *groupState, part int) error {
	spills, err := w.loadSpills(ctx, state)
	if err != nil {
		return err
	}
	first := part * spillsPerRemoval
	for _, spill := range spills.files[first:min(first+spillsPerRemoval, state.Scatters)] {
		w.run.RemoveFiles(ctx, spill.Scratch)
	}
	return nil
}

// loadSpills returns the results of a group's scatter tasks.
func (w *worker) loadSpills(ctx context.Context, state *groupState) (*spills, error) {
	return state.spills.get(func() (*spills, error) {
		all := &spills{files: make([]spillFile, state.Scatters), rows: make([]int64, state.Buckets)}
		return all, parallel.Do(ctx, w.read.SideBySide(), state.Scatters, func(_, number int) error {
			return w.addSpill(ctx, state, number, all)
		})
	})
}

// addSpill keeps only the sums of the totals, since those of all spills grow with the square of the table.
func (w *worker) addSpill(ctx context.Context, state *groupState, number int, to *spills) error {
	var result struct {
		spillFile
		Totals []uint32 `json:"totals"`
	}
	name := partName(engine.Scatter, state.position, number)
	if err := w.run.Require(ctx, name, &result); err != nil {
		return err
	}
	if len(result.Scratch)+len(result.Files) == 0 || result.Spill == nil {
		return errs.Corrupt("%s names no spill", w.run.ResultPath(name))
	}
	to.files[number] = result.spillFile
	if !state.sorted {
		return nil
	}
	if len(result.Totals) != state.Buckets {
		return errs.Corrupt("%s does not fit the plan", w.run.ResultPath(name))
	}
	for bucket, rows := range result.Totals {
		atomic.AddInt64(&to.rows[bucket], int64(rows))
	}
	return nil
}

func (w *worker) openSpill(ctx context.Context, r *spillReader, number int) (*spill, error) {
	spills, err := w.loadSpills(ctx, r.state)
	if err != nil {
		return nil, err
	}
	// Each task needs only its own part of the index, so no tail is worth its bytes.
	file, err := store.OpenEnd(ctx, w.read.Store, w.run.Locate(spills.files[number].file()), 1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, w.run.NotDone(partName(engine.Scatter, r.state.position, number))
	}
	if err != nil {
		return nil, err
	}
	s := &spill{Closer: file, file: file}
	columns := len(r.state.spilled.columns)
	if err := s.readIndex(ctx, spills.files[number].Spill, r.buckets, columns); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	var ranges []store.Range
	want := func(from, to uint64) {
		ranges = append(ranges, store.Range{Offset: int64(from), Size: int64(to - from)})
		s.wanted += int64(to - from)
	}
	for run := range s.runs {
		for bucket := range s.indexes {
			starts := s.starts(run, bucket, columns)
			want(starts[0], starts[1])
			for _, c := range r.inFileOrder {
				want(starts[1+c], starts[2+c])
			}
		}
	}
	s.file = store.InOrder(ctx, file, ranges...)
	return s, nil
}

func (s *spill) readIndex(ctx context.Context, index *spillIndex, buckets labelRange, columns int) error {
	if index.Runs < 0 || int64(index.Runs) > s.file.Size() {
		return s.damaged()
	}
	entries := columns + index.Runs*(columns+2)
	start := func(bucket int) uint64 { return uint64(index.Position) + 8*uint64(bucket)*uint64(entries) }
	stored, err := s.bytes(ctx, start(buckets.first), start(buckets.end))
	if err != nil {
		return err
	}
	s.runs = index.Runs
	s.indexes = slices.Collect(slices.Chunk(mem.Cast[uint64](stored), entries))
	return nil
}

// starts returns where the tags and each column of a run's bucket start, and where it ends.
func (s *spill) starts(run, bucket, columns int) []uint64 {
	return s.indexes[bucket][columns+run*(columns+2):][:columns+2]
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
	buckets labelRange
	columns []int
	// inFileOrder has the columns sorted, which is how they are read.
	inFileOrder []int
	batch       batch
	// stored has the current bucket of all columns, so that none keeps the room for its own largest.
	stored []byte
}

func (r *spillReader) read(ctx context.Context, checksums [][]uint64, visit func(*batch) error) error {
	for _, index := range r.indexes {
		for k, c := range r.columns {
			checksums[k][0] += index[c]
		}
	}
	for run := range r.runs {
		r.batch.run++
		for i := range r.indexes {
			starts := r.starts(run, i, len(r.state.spilled.columns))
			if starts[0] == starts[1] {
				continue
			}
			if err := r.readBucket(ctx, r.buckets.first+i, starts); err != nil {
				return err
			}
			if err := visit(&r.batch); err != nil {
				return err
			}
		}
	}
	return nil
}

// readBucket makes the batch one bucket of a run.
func (r *spillReader) readBucket(ctx context.Context, bucket int, starts []uint64) error {
	if !slices.IsSorted(starts) || starts[len(starts)-1] > uint64(r.file.Size()) {
		return r.damaged()
	}
	size := starts[1] - starts[0]
	for _, c := range r.columns {
		size += starts[2+c] - starts[1+c]
	}
	r.stored = r.stored[:0]
	if uint64(cap(r.stored)) < size {
		r.stored = make([]byte, 0, size+size/8) // buckets differ a little in size
	}
	next := func(from, to uint64) ([]byte, error) {
		buffer := mem.Extend(&r.stored, int(to-from))
		return buffer, r.file.ReadRange(ctx, buffer, int64(from))
	}
	tags, err := next(starts[0], starts[1])
	if err != nil {
		return err
	}
	if err := r.setAddresses(bucket, tags); err != nil {
		return err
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

// setAddresses gives the rows of a sort the addresses that they had in the scatter task, and others only their labels.
func (r *spillReader) setAddresses(bucket int, tags []byte) error {
	r.batch.addresses = r.batch.addresses[:0]
	if r.state.sorted {
		for _, number := range mem.Cast[uint32](tags) {
			r.batch.addresses = append(r.batch.addresses, sweep.Address(uint32(bucket), number))
		}
		return nil
	}
	for _, label := range mem.Cast[uint16](tags) {
		if int(label)/r.state.PerTask != bucket {
			return r.damaged()
		}
		r.batch.addresses = append(r.batch.addresses, uint64(label)<<32)
	}
	return nil
}
