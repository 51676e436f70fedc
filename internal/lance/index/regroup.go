package index

import (
	"context"
	"maps"
	"slices"
	"strconv"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/mem"
)

// regrouper translates stored sets of addresses. It gathers the addresses of many
// small sets for one call to Translate, and takes a large one in several.
type regrouper struct {
	job *Job
	out rowset.SetWriter
	// done gets each set that was ended, in order. The set is at the end of out.
	done func() error

	scanner   rowset.Scanner
	addresses [][]uint64 // by input
	pieces    []setPiece
	waiting   int

	// The set being regrouped: its latest addresses, and the earlier ones if they were too many.
	grouper        rowset.Grouper
	grouped, grown int
	earlier        rowset.Union
}

// setPiece is some addresses of one input, or with none the end of a set.
type setPiece struct{ input, addresses int }

func newRegrouper(job *Job, sized bool, done func() error) *regrouper {
	return &regrouper{job: job, out: rowset.SetWriter{Sized: sized}, done: done, addresses: make([][]uint64, len(job.Inputs))}
}

func startSet(scanner *rowset.Scanner, s *Segment, stored []byte, sized bool) (uint64, error) {
	if sized {
		return scanner.ResetSized(stored, s.Rows)
	}
	return scanner.Reset(stored)
}

// add joins a stored set of an input to the current one.
func (r *regrouper) add(ctx context.Context, input int, stored []byte) error {
	batch := max(r.job.Batch/2/len(r.addresses), 1)
	left, err := startSet(&r.scanner, r.job.Inputs[input].Segment, stored, r.out.Sized)
	for err == nil && left > 0 {
		n := r.scanner.Next(mem.Extend(&r.addresses[input], int(min(left, uint64(batch-r.waiting)))))
		r.pieces, r.waiting, left = append(r.pieces, setPiece{input, n}), r.waiting+n, left-uint64(n)
		if r.waiting == batch {
			err = r.flush(ctx)
		}
	}
	return err
}

// end ends the current set.
func (r *regrouper) end() { r.pieces = append(r.pieces, setPiece{}) }

// flush handles all that has been added.
func (r *regrouper) flush(ctx context.Context) error {
	for i, input := range r.job.Inputs {
		if err := input.Translate(ctx, r.addresses[i]); err != nil {
			return err
		}
	}
	rest, most := slices.Clone(r.addresses), max(int(r.job.Memory.Count(32)), 1<<16)
	for _, piece := range r.pieces {
		if piece.addresses == 0 {
			if err := r.emit(); err != nil {
				return err
			}
		} else {
			r.grouper.Add(rest[piece.input][:piece.addresses])
			rest[piece.input], r.grouped, r.grown = rest[piece.input][piece.addresses:], r.grouped+piece.addresses, r.grown+piece.addresses
		}
		if r.grouped > most {
			r.grouper.Drain(r.earlier.Add)
			r.grouped = 0
		}
		// A grouper keeps the memory of the most that each fragment ever had.
		if r.grouped == 0 && r.grown > most {
			r.grouper, r.grown = rowset.Grouper{}, 0
		}
	}
	for i := range r.addresses {
		r.addresses[i] = r.addresses[i][:0]
	}
	r.pieces, r.waiting = r.pieces[:0], 0
	return nil
}

func (r *regrouper) emit() error {
	if r.out.Begin(); r.earlier == nil {
		r.grouper.Drain(r.out.Add)
	} else {
		r.grouper.Drain(r.earlier.Add)
	}
	for _, fragment := range slices.Sorted(maps.Keys(r.earlier)) {
		r.out.Add(fragment, r.earlier[fragment].ToArray())
	}
	r.earlier, r.grouped = nil, 0
	return r.done()
}

// globalSet returns the sized set in the global buffer that a key of the metadata names, or nil.
func (f *file) globalSet(ctx context.Context, key string) ([]byte, error) {
	if f.metadata(key) == "" {
		return nil, nil
	}
	index, err := strconv.Atoi(f.metadata(key))
	if err != nil || index == 0 {
		return nil, errs.Corrupt("%s: %s is %.20q, expected the number of a buffer", f.Name(), key, f.metadata(key))
	}
	set, err := f.GlobalBuffer(ctx, index)
	return set, errs.At(err, "%s", f.Name())
}

// translateGlobalSets joins the set under a key in the file of each input.
func translateGlobalSets(ctx context.Context, job *Job, files []*file, key string) ([]byte, error) {
	r := newRegrouper(job, true, func() error { return nil })
	for i, f := range files {
		set, err := f.globalSet(ctx, key)
		if err == nil && set != nil {
			err = errs.At(r.add(ctx, i, set), "%s: %s", f.Name(), key)
		}
		if err != nil {
			return nil, err
		}
	}
	r.end()
	err := r.flush(ctx)
	return r.out.Data, err
}

func (f *newFile) addGlobalSet(key string, set []byte) {
	f.metadata[key] = strconv.AppendInt(nil, int64(f.AddGlobalBuffer(set)), 10)
}

// visitSet hands visit the addresses of a stored set.
func visitSet(scanner *rowset.Scanner, buffer []uint64, s *Segment, stored []byte, sized bool, visit func([]uint64) error) error {
	left, err := startSet(scanner, s, stored, sized)
	for err == nil && left > 0 {
		n := scanner.Next(buffer)
		left, err = left-uint64(n), visit(buffer[:n])
	}
	return err
}
