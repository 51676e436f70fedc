package recluster

import (
	"context"
	"errors"
	"io"
	"io/fs"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/store"
)

// fromSpills reads the rows of a write task from all spills of its group.
func (w *worker) fromSpills(state *groupState, bucket int) rowSource {
	return func(ctx context.Context, columns []int, _ int, checksums [][]uint64, visit func(*batch) error) error {
		r := &spillReader{state: state, bucket: bucket, columns: columns}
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
			err = r.read(ctx, checksums, visit)
			if err := errors.Join(err, r.Close()); err != nil {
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

// spillFile is as much of a scatterResult as reading needs.
type spillFile struct {
	engine.Output
	Spill *spillIndex `json:"spill"`
}

// file returns the spill, which before format 3 was not marked as scratch.
func (s spillFile) file() engine.File { return slices.Concat(s.Scratch, s.Files)[0] }

func (w *worker) removeSpills(ctx context.Context, state *groupState, part int) error {
	spills, err := w.loadSpills(ctx, state)
	if err != nil {
		return err
	}
	first := part * spillsPerRemoval
	for _, spill := range spills[first:min(first+spillsPerRemoval, len(spills))] {
		w.run.RemoveFiles(ctx, spill.Scratch)
	}
	return nil
}

// loadSpills returns the results of a group's scatter tasks.
func (w *worker) loadSpills(ctx context.Context, state *groupState) ([]spillFile, error) {
	return state.spills.get(func() ([]spillFile, error) {
		spills := make([]spillFile, state.Scatters)
		for number := range spills {
			name := partName(engine.Scatter, state.position, number)
			if err := w.run.Require(ctx, name, &spills[number]); err != nil {
				return nil, err
			}
			if len(spills[number].Scratch)+len(spills[number].Files) == 0 || spills[number].Spill == nil {
				return nil, errs.Corrupt("%s names no spill", w.run.ResultPath(name))
			}
		}
		return spills, nil
	})
}

func (w *worker) openSpill(ctx context.Context, r *spillReader, number int) (*spill, error) {
	spills, err := w.loadSpills(ctx, r.state)
	if err != nil {
		return nil, err
	}
	// Each task needs only its own part of the index, so no tail is worth its bytes.
	file, err := store.OpenEnd(ctx, w.read.Store, w.run.Locate(spills[number].file()), 1)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, w.run.NotDone(partName(engine.Scatter, r.state.position, number))
	}
	if err != nil {
		return nil, err
	}
	s := &spill{Closer: file, file: file}
	columns := len(r.state.columns)
	if err := s.readIndex(ctx, spills[number].Spill, r.bucket, columns); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	var ranges []store.Range
	want := func(from, to uint64) {
		ranges = append(ranges, store.Range{Offset: int64(from), Size: int64(to - from)})
		s.wanted += int64(to - from)
	}
	for starts := range slices.Chunk(s.index[columns:], columns+2) {
		want(starts[0], starts[1])
		for _, c := range r.inFileOrder {
			want(starts[1+c], starts[2+c])
		}
	}
	s.file = store.InOrder(ctx, file, ranges...)
	return s, nil
}

func (s *spill) readIndex(ctx context.Context, index *spillIndex, bucket, columns int) error {
	size := uint64(8 * (columns + index.Runs*(columns+2)))
	start := uint64(index.Position) + uint64(bucket)*size
	stored, err := s.bytes(ctx, start, start+size)
	if err != nil {
		return err
	}
	s.index = mem.Cast[uint64](stored)
	if len(s.index) < columns || (len(s.index)-columns)%(columns+2) != 0 {
		return s.damaged()
	}
	return nil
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

func (r *spillReader) read(ctx context.Context, checksums [][]uint64, visit func(*batch) error) error {
	all, index := len(r.state.columns), r.index
	for k, c := range r.columns {
		checksums[k][0] += index[c]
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
