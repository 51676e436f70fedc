package index

import (
	"context"
	"maps"
	"slices"
	"unsafe"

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

	// What waits for its translation.
	scanner   rowset.Scanner
	addresses [][]uint64 // by input
	pieces    []setPiece
	pending   int

	// The set being regrouped: its latest addresses, and the earlier ones if they were too many.
	grouper rowset.Grouper
	earlier rowset.Union
	// grouped counts the addresses in the grouper, and grown all that it has ever had.
	grouped, grown int
}

// setPiece is some addresses of one input, or with none the end of a set.
type setPiece struct{ input, addresses int32 }

func newRegrouper(job *Job, sized bool, done func() error) *regrouper {
	return &regrouper{
		job:       job,
		out:       rowset.SetWriter{Sized: sized},
		done:      done,
		addresses: make([][]uint64, len(job.Inputs)),
	}
}

func startSet(scanner *rowset.Scanner, s *Segment, stored []byte, sized bool) (uint64, error) {
	if sized {
		return scanner.ResetSized(stored, s.Rows)
	}
	return scanner.Reset(stored)
}

// add joins a stored set of an input to the current one.
func (r *regrouper) add(ctx context.Context, input int, stored []byte) error {
	const mostInPiece = 1 << 30
	batch := min(max(r.job.Batch/2/len(r.addresses), 1), mostInPiece)
	left, err := startSet(&r.scanner, r.job.Inputs[input].Segment, stored, r.out.Sized)
	if err != nil {
		return err
	}
	for left > 0 {
		room := int(min(left, uint64(batch-r.pending)))
		n := r.scanner.Next(mem.Extend(&r.addresses[input], room))
		r.pieces = append(r.pieces, setPiece{int32(input), int32(n)})
		r.pending += n
		left -= uint64(n)
		if r.pending < batch {
			continue
		}
		if err := r.flush(ctx); err != nil {
			return err
		}
	}
	return nil
}

// end ends the current set.
func (r *regrouper) end() { r.pieces = append(r.pieces, setPiece{}) }

func (r *regrouper) piecesBytes() int { return len(r.pieces) * int(unsafe.Sizeof(setPiece{})) }

// flush handles all that has been added.
func (r *regrouper) flush(ctx context.Context) error {
	for i, input := range r.job.Inputs {
		if err := input.Translate(ctx, r.addresses[i]); err != nil {
			return err
		}
	}
	const offsetBytes = 4
	mostGrouped := max(int(r.job.Memory.For(mem.SetGroups).Count(offsetBytes)), 1<<16)
	rest := slices.Clone(r.addresses)
	for _, piece := range r.pieces {
		var err error
		if piece.addresses == 0 {
			err = r.emit()
		} else {
			err = r.group(rest[piece.input][:piece.addresses], mostGrouped)
			rest[piece.input] = rest[piece.input][piece.addresses:]
		}
		if err != nil {
			return err
		}
		// A grouper keeps the memory of the most that each fragment ever had.
		if r.grouped == 0 && r.grown > mostGrouped {
			r.grouper = rowset.Grouper{}
			r.grown = 0
		}
	}
	for i := range r.addresses {
		r.addresses[i] = r.addresses[i][:0]
	}
	r.pieces = r.pieces[:0]
	r.pending = 0
	return nil
}

// group adds translated addresses to the current set.
func (r *regrouper) group(addresses []uint64, mostGrouped int) error {
	r.grouper.Add(addresses)
	r.grouped += len(addresses)
	r.grown += len(addresses)
	if r.grouped <= mostGrouped {
		return nil
	}
	r.grouper.Drain(r.earlier.Add)
	r.grouped = 0
	// A few stored runs can stand for rows that are now scattered.
	var size int64
	for _, offsets := range r.earlier {
		size += int64(offsets.GetSizeInBytes())
	}
	if most := largestSet(r.job.Memory); size > most {
		return errSetTooLarge(most)
	}
	return nil
}

func (r *regrouper) emit() error {
	r.out.Begin()
	if r.earlier == nil {
		r.grouper.Drain(r.out.Add)
	} else {
		r.grouper.Drain(r.earlier.Add)
		writeUnion(&r.out, r.earlier)
	}
	r.earlier = nil
	r.grouped = 0
	return r.done()
}

func writeUnion(set *rowset.SetWriter, rows rowset.Union) {
	for _, fragment := range slices.Sorted(maps.Keys(rows)) {
		set.Add(fragment, rows[fragment].ToArray())
	}
}

// visitSet hands visit the addresses of a stored set.
func visitSet(
	scanner *rowset.Scanner, buffer []uint64, s *Segment, stored []byte, sized bool, visit func([]uint64) error,
) error {
	left, err := startSet(scanner, s, stored, sized)
	if err != nil {
		return err
	}
	for left > 0 {
		n := scanner.Next(buffer)
		left -= uint64(n)
		if err := visit(buffer[:n]); err != nil {
			return err
		}
	}
	return nil
}
