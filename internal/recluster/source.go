package recluster

import (
	"context"
	"math"
	"sort"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/sweep"
)

// batch is rows of some columns, each with its label. Those with no label are passed over.
type batch struct {
	columns []*array.Array
	// addresses have a label as their fragment id, or are sweep.Deleted.
	addresses []uint64
}

// rowSource hands visit the rows of some columns in source order. It adds to sums, for
// each column and bucket of labels, what array.HashAt gives for the rows that it read.
type rowSource func(ctx context.Context, columns []int, bytes int, sums [][]uint64, visit func(*batch) error) error

// fromSources reads the rows between two positions whose labels lie between two others.
func (w *worker) fromSources(state *groupState, from, to int64, firstLabel, endLabel int) rowSource {
	return func(ctx context.Context, columns []int, bytes int, sums [][]uint64, visit func(*batch) error) error {
		r := &sourceReader{state: state, sums: sums, firstLabel: uint64(firstLabel), labels: uint64(endLabel - firstLabel)}
		for _, c := range columns {
			r.types = append(r.types, state.columns[c])
		}
		pieces := state.pieces(from, to, math.MaxUint32)
		return w.scansOf(ctx, state, pieces, r.types, bytes).Each(ctx, 1, func(_, i int, scan table.Scan) error {
			return r.read(ctx, scan.Scanner, pieces[i], visit)
		})
	}
}

func (w *worker) scansOf(ctx context.Context, state *groupState, pieces []piece, columns []*array.Type, batchBytes int) table.Scans {
	return w.read.NewScans(ctx, w.Memory, batchBytes, len(pieces), func(i int) table.Span {
		return table.Span{Fragment: w.read.Fragment(state.Sources[pieces[i].source]), First: pieces[i].first, End: pieces[i].end, Columns: columns}
	})
}

type sourceReader struct {
	state              *groupState
	types              []*array.Type
	sums               [][]uint64
	firstLabel, labels uint64
	// arrays are reused from one source to the next.
	arrays        []*array.Array
	swept, hashes []uint64
}

func (r *sourceReader) read(ctx context.Context, scanner *lancefile.Scanner, p piece, visit func(*batch) error) error {
	if r.arrays != nil {
		scanner.Batch = r.arrays
	}
	r.arrays, r.swept = scanner.Batch, r.swept[:0]
	sweptFrom := p.first
	return scanner.Each(ctx, func() error {
		// A sweep decodes whole blocks of the map, so short batches share one.
		if scanner.First+int64(scanner.Rows) > sweptFrom+int64(len(r.swept)) {
			sweptFrom, r.swept = scanner.First, mem.Sized(r.swept, int(min(max(int64(scanner.Rows), 1<<17), p.end-scanner.First)))
			if _, err := r.state.translator.Sweep(ctx, r.swept, sweep.Address(r.state.Sources[p.source], uint32(sweptFrom))); err != nil {
				return err
			}
			for i := 0; int(r.labels) < r.state.Destinations && i < len(r.swept); i++ {
				if r.swept[i]>>32-r.firstLabel >= r.labels {
					r.swept[i] = sweep.Deleted
				}
			}
		}
		b := &batch{scanner.Batch, r.swept[scanner.First-sweptFrom:][:scanner.Rows]}
		for c, column := range b.columns {
			r.hashes = column.Hashes(r.hashes)
			addPlaced(r.sums[c], r.hashes, b.addresses, uint64(r.state.PerTask))
		}
		return visit(b)
	})
}

// addPlaced takes one sum for all labels, or one for each bucket of them.
func addPlaced(sums, hashes, addresses []uint64, perBucket uint64) {
	hashes = hashes[:len(addresses)]
	var all uint64
	for row, address := range addresses {
		placed := array.HashAt(hashes[row], address)
		if len(sums) == 1 {
			all += placed &^ uint64(int64(address)>>63)
		} else if address != sweep.Deleted {
			sums[uint32(address>>32)/uint32(perBucket)] += placed
		}
	}
	sums[0] += all
}

// rowsOfLabels returns positions outside of which no row has one of some labels.
func (s *groupState) rowsOfLabels(first, end int) (from, to int64) {
	matrix := s.move.Map.Counts()
	shape := matrix.Shape()
	through := func(block int) (rows uint64) {
		for _, n := range matrix.Through(block)[first:end] {
			rows += uint64(n)
		}
		return rows
	}
	if shape.Blocks() == 0 {
		return 0, 0
	}
	all := through(shape.Blocks() - 1)
	low, high := sort.Search(shape.Blocks(), func(b int) bool { return through(b) > 0 }), sort.Search(shape.Blocks(), func(b int) bool { return through(b) == all })
	return min(int64(low)*int64(shape.BlockRows), s.Rows), min(int64(high+1)*int64(shape.BlockRows), s.Rows)
}

// sorter orders the rows of a batch by a number that each has, keeping their order within one.
type sorter struct {
	rows []uint32
	// starts has where each number's rows begin, and then where those without one do.
	starts, next []uint32
}

// sort gives each row the number (label-firstLabel)/perNumber, which must be below n.
func (s *sorter) sort(addresses []uint64, firstLabel, perNumber, n int) {
	s.rows, s.starts = mem.Sized(s.rows, len(addresses)), mem.Sized(s.starts, n+2)
	clear(s.starts)
	// Labels have 16 bits, so multiplying by this is dividing. A deleted row comes out above all.
	first, reciprocal, last := uint64(firstLabel), uint64(math.MaxUint32)/uint64(perNumber)+1, uint64(n)
	for _, address := range addresses {
		s.starts[min((address>>32-first)*reciprocal>>32, last)+1]++
	}
	for i := range n + 1 {
		s.starts[i+1] += s.starts[i]
	}
	s.next = append(s.next[:0], s.starts...)
	next, rows := s.next, s.rows
	for row, address := range addresses {
		at := &next[min((address>>32-first)*reciprocal>>32, last)]
		rows[*at] = uint32(row)
		*at++
	}
}

func (s *sorter) of(number int) []uint32 { return s.rows[s.starts[number]:s.starts[number+1]] }
