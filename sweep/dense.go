package sweep

import (
	"context"
	"math"

	"github.com/rowremap/remap/internal/hugepage"
	"github.com/rowremap/remap/simd"
)

// denseTable holds four bytes for every row of a stage.
//
// An entry is a place in a 32-bit space in which each destination starts on a
// page of its own. The page then says what turns the entry into an address. The
// last page is kept for all ones, the entry of a deleted row.
type denseTable struct {
	spans    []simd.Span // one per slot of the source table
	entries  []uint32
	pageBits uint
	shifts   []uint64 // by page
}

func (d *denseTable) address(entry uint32) uint64 {
	return d.shifts[entry>>(d.pageBits&31)] + uint64(entry)
}

// pageBits returns the largest page with which the destinations fit, or 0.
func (s *stage) pageBits() uint {
	for bits := uint(31); bits >= 14; bits-- {
		var pages uint64
		for _, p := range s.parts {
			for _, destination := range p.destinations {
				pages += (uint64(destination.Rows) + 1<<bits - 1) >> bits
			}
		}
		if pages < 1<<(32-bits) {
			return bits
		}
	}
	return 0
}

// denseTable builds the table once. It returns nil if the table does not fit.
func (s *stage) denseTable(ctx context.Context) (*denseTable, error) {
	if s.rows == 0 || s.rows > math.MaxUint32 || int64(4*s.rows) > s.memory {
		return nil, nil
	}
	s.building.Lock()
	defer s.building.Unlock()
	if table := s.dense.Load(); table != nil {
		return table, nil
	}
	size := int64(4 * s.rows)
	if !s.reserve(size) {
		return nil, nil
	}
	table, err := s.buildTable(ctx)
	if table == nil {
		s.spare.Add(size)
	}
	s.dense.Store(table)
	return table, err
}

func (s *stage) buildTable(ctx context.Context) (*denseTable, error) {
	bits := s.pageBits()
	if bits == 0 {
		return nil, nil
	}
	table := &denseTable{entries: hugepage.Make[uint32](int(s.rows)), pageBits: bits, shifts: make([]uint64, 1<<(32-bits))}
	table.shifts[len(table.shifts)-1] = Deleted - math.MaxUint32
	for _, slot := range s.sources.slots {
		table.spans = append(table.spans, simd.Span{Address: slot.address, Rows: slot.rows, First: uint32(slot.first)})
	}
	starts := make([][]uint32, len(s.parts))
	page := 0
	for i, p := range s.parts {
		for label, destination := range p.destinations {
			start := uint64(page) << bits
			starts[i] = append(starts[i], uint32(start))
			for ; uint64(page)<<bits < start+uint64(destination.Rows); page++ {
				table.shifts[page] = p.addresses[label] - start
			}
		}
	}
	err := s.each(ctx, s.blocks, func(w *worker, stageBlock int) error {
		p, block := s.partOf(stageBlock)
		first, rows := p.shape.Block(block)
		return number(ctx, p.Transition, block, table.entries[p.firstRow+first:][:rows], starts[p.index], w, &w.counters32)
	})
	if err != nil {
		return nil, err
	}
	return table, nil
}

// stride is the number of addresses that go through each step together. With
// the steps apart, the table reads of a stride all wait for memory at once.
const stride = 1024

func (s *stage) batchDense(ctx context.Context, table *denseTable, dst, src []uint64) error {
	const task = 64 * stride
	if len(src) <= task {
		return s.translateDense(table, dst, src)
	}
	return s.each(ctx, (len(src)+task-1)/task, func(_ *worker, i int) error {
		end := min((i+1)*task, len(src))
		return s.translateDense(table, dst[i*task:end], src[i*task:end])
	})
}

func (s *stage) translateDense(table *denseTable, dst, src []uint64) error {
	var rows [stride]uint32
	var outsideAt [stride]uint16
	var outside [stride]uint64
	for len(src) > 0 {
		n, kept := min(len(src), stride), 0
		for i := 0; ; i++ {
			if i += simd.Locate(rows[i:n], src[i:n], table.spans, table.entries); i == n {
				break
			}
			fragment, offset := Split(src[i])
			switch from := s.sources.find(fragment); {
			case from == nil:
				rows[i], outsideAt[kept], outside[kept] = 0, uint16(i), src[i]
				kept++
			case offset >= from.rows:
				return pastEnd(src[i], from.rows)
			default:
				rows[i] = uint32(from.first) + offset
			}
		}
		table.gather(dst[:n], rows[:n])
		for k, i := range outsideAt[:kept] {
			dst[i] = outside[k]
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}

//go:noinline
func (d *denseTable) gather(dst []uint64, rows []uint32) {
	entries, shifts, pageBits := d.entries, d.shifts, d.pageBits&31
	dst = dst[:len(rows)]
	for i, row := range rows {
		entry := entries[row]
		dst[i] = shifts[entry>>pageBits] + uint64(entry)
	}
}
