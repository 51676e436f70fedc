package sweep

import (
	"context"
	"math"

	"github.com/rowremap/remap/internal/hugepage"
)

// denseTable holds four bytes for every row of a stage.
//
// An entry is a place in a 32-bit space in which each destination starts on a
// page of its own. The page then says what turns the entry into an address. The
// last page is kept for all ones, the entry of a deleted row.
type denseTable struct {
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
	var entries [stride]uint32
	var missedAt [stride]uint16
	var missed [stride]uint64
	for len(src) > 0 {
		n := min(len(src), stride)
		misses := route(entries[:n], &missedAt, src[:n], s.sources.slots)
		outside := 0
		for _, i := range missedAt[:misses] {
			fragment, offset := Split(src[i])
			switch from := s.sources.find(fragment); {
			case from == nil:
				missedAt[outside], missed[outside] = i, src[i]
				outside++
			case offset >= from.rows:
				return pastEnd(src[i], from.rows)
			default:
				entries[i] = uint32(from.first) + offset
			}
		}
		gather(entries[:n], table.entries)
		widen(dst[:n], entries[:n], table.shifts, table.pageBits)
		for k, i := range missedAt[:outside] {
			dst[i] = missed[k]
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}

// route turns addresses into rows of the stage. It lists those that their slot
// does not settle, and gives them row 0.
func route(rows []uint32, missedAt *[stride]uint16, addresses []uint64, slots []source) (misses int) {
	rows = rows[:len(addresses)]
	mask := uint64(len(slots) - 1)
	_ = slots[mask]
	for i, address := range addresses {
		slot := &slots[address>>32&mask]
		// Another id makes the difference at least 2^32.
		if offset := address - uint64(slot.id)<<32; offset < uint64(slot.rows) {
			rows[i] = uint32(slot.first + offset)
		} else {
			rows[i], missedAt[misses%stride] = 0, uint16(i)
			misses++
		}
	}
	return misses
}

func gather(rows, entries []uint32) {
	for i, row := range rows {
		rows[i] = entries[row]
	}
}

func widen(dst []uint64, entries []uint32, shifts []uint64, pageBits uint) {
	dst = dst[:len(entries)]
	for i, entry := range entries {
		dst[i] = shifts[entry>>(pageBits&31)] + uint64(entry)
	}
}
