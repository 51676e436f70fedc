package sweep

import (
	"context"
	"encoding/binary"
	"math"

	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// denseRowBytes is what a row of a dense table counts as.
const denseRowBytes = 4

// denseTable holds three bytes for every row of a stage, or four if that is too few.
//
// An entry is a place in a space in which each destination starts on a page of
// its own. The page then says what turns the entry into an address. The last page
// is kept for all ones, the entry of a deleted row.
type denseTable struct {
	entryShape
	spans   []simd.Span // one per slot of the source table
	entries []byte      // with a spare byte, since every entry is read as four
	shifts  []uint64    // by page
}

type entryShape struct {
	size     uint64 // in bytes
	pageBits uint
}

func (e entryShape) allOnes() uint32 { return 1<<(8*e.size) - 1 }

func (e entryShape) pages() uint64 { return 1 << (8 * e.size) >> e.pageBits }

func (d *denseTable) address(row uint32) uint64 {
	entry := binary.LittleEndian.Uint32(d.entries[uint64(row)*d.size:]) & d.allOnes()
	return d.shifts[entry>>(d.pageBits&31)] + uint64(entry)
}

// entryShape returns the smallest entry, and the largest page, with which the destinations fit.
func (s *stage) entryShape() (entryShape, bool) {
	// With smaller pages, their shifts would crowd the entries out of the cache.
	for _, least := range []entryShape{{3, 12}, {4, 14}} {
		for bits := uint(8*least.size - 1); bits >= least.pageBits; bits-- {
			if shape := (entryShape{least.size, bits}); s.fits(shape) {
				return shape, true
			}
		}
	}
	return entryShape{}, false
}

// fits reports whether the destinations leave a page for deleted rows.
func (s *stage) fits(shape entryShape) bool {
	left := shape.pages()
	for _, p := range s.parts {
		for _, destination := range p.destinations {
			pages := (uint64(destination.Rows) + 1<<shape.pageBits - 1) >> shape.pageBits
			if pages >= left {
				return false
			}
			left -= pages
		}
	}
	return true
}

// denseTable builds the table once. It returns nil if the table does not fit, or ranks have its memory.
func (s *stage) denseTable(ctx context.Context) (*denseTable, error) {
	size := denseRowBytes * int64(s.rows)
	if s.rows == 0 || s.rows > math.MaxUint32 || size > s.memory || s.ranks != nil {
		return nil, nil
	}
	s.building.Lock()
	defer s.building.Unlock()
	if table := s.dense.Load(); table != nil {
		return table, nil
	}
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
	shape, fits := s.entryShape()
	if !fits {
		return nil, nil
	}
	bits := shape.pageBits
	table := &denseTable{
		entryShape: shape,
		entries:    mem.Huge[byte](int(s.rows*shape.size + 1)),
		shifts:     make([]uint64, shape.pages()),
	}
	table.shifts[shape.pages()-1] = Deleted - uint64(shape.allOnes())
	for _, slot := range s.sources.slots {
		span := simd.Span{Address: slot.address, Rows: slot.rows, First: uint32(slot.first)}
		table.spans = append(table.spans, span)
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
	err := s.eachInStretches(ctx, s.blocks, func(w *worker, stageBlock int) error {
		p, block := s.partOf(stageBlock)
		first, rows := p.shape.Block(block)
		entries := table.entries[(p.firstRow+first)*shape.size:][:uint64(rows)*shape.size]
		if shape.size == 4 {
			return p.mapping.number32(ctx, w, block, mem.Cast[uint32](entries), starts[p.index])
		}
		w.wideEntries = mem.Sized(w.wideEntries, rows)
		if err := p.mapping.number32(ctx, w, block, w.wideEntries, starts[p.index]); err != nil {
			return err
		}
		narrow(entries, w.wideEntries)
		return nil
	})
	if err != nil {
		return nil, err
	}
	return table, nil
}

// narrow stores the low three bytes of each value.
func narrow(dst []byte, src []uint32) {
	// Each store spills a byte, which the next one overwrites.
	for ; len(src) > 8; src, dst = src[8:], dst[24:] {
		le := binary.LittleEndian
		from := (*[8]uint32)(src)
		to := (*[25]byte)(dst)
		le.PutUint32(to[0:], from[0])
		le.PutUint32(to[3:], from[1])
		le.PutUint32(to[6:], from[2])
		le.PutUint32(to[9:], from[3])
		le.PutUint32(to[12:], from[4])
		le.PutUint32(to[15:], from[5])
		le.PutUint32(to[18:], from[6])
		le.PutUint32(to[21:], from[7])
	}
	for i, value := range src {
		dst[3*i], dst[3*i+1], dst[3*i+2] = byte(value), byte(value>>8), byte(value>>16)
	}
}

// stride is the number of addresses that go through each step together. With
// the steps apart, the table reads of a stride all wait for memory at once.
const stride = 256

func (s *stage) batchDense(ctx context.Context, table *denseTable, dst, src []uint64) error {
	const task = 1 << 15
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
		n := min(len(src), stride)
		kept := 0
		for i := 0; ; i++ {
			i += simd.Locate(rows[i:n], src[i:n], table.spans, table.entries, int(table.size))
			if i == n {
				break
			}
			fragment, offset := Split(src[i])
			switch from := s.sources.find(fragment); {
			case from == nil:
				rows[i] = 0
				outsideAt[kept], outside[kept] = uint16(i), src[i]
				kept++
			case offset >= from.rows:
				return pastEnd(src[i], from.rows)
			default:
				rows[i] = uint32(from.first) + offset
			}
		}
		simd.Gather(dst, rows[:n], table.entries, int(table.size), table.shifts, src[n:])
		for k, i := range outsideAt[:kept] {
			dst[i] = outside[k]
		}
		dst, src = dst[n:], src[n:]
	}
	return nil
}
