package sweep

import (
	"context"
	"math"
	"math/bits"
	"sync"
	"sync/atomic"
)

// Where transitions keep rows in order, however many follow each other, 64 neighbouring
// rows are told by which of them live and where the first of those went. That is two
// bits a row, which stay in the processor's cache where a dense table would not.

const (
	groupRows       = 64
	rowsPerRankByte = 4
)

type rankGroup struct {
	live uint64
	// first is an address. It is Deleted if the rows part ways, and live is then their place in scattered.
	first uint64
}

// rankTable takes the rows of one transition through all that follow. It is built on first use.
type rankTable struct {
	transition *Transition
	building   sync.Mutex
	slots      []*rankSlot // that hold its sources
	built      atomic.Bool
	groups     []rankGroup
	scattered  [][groupRows]uint64
}

// rankSource is where a fragment's rows lie in a table. The zero value holds no address.
type rankSource struct {
	table       *rankTable
	address     uint64 // of row 0
	first, rows uint64
}

// ranks finds the sources of all stages by id, as a sourceTable does those of one.
type ranks struct {
	translator *Translator
	slots      []rankSlot
	overflow   map[uint32]*rankSource
}

type rankSlot struct {
	rankSource
	// readyRows is zero until the table is built.
	readyRows atomic.Uint64
	// unmovedFrom is the offset from which on an address is in no source. Under another id
	// an offset is at least 2^32, so it is that, unless the slot is empty or others share it.
	unmovedFrom uint64
}

func newRanks(t *Translator) *ranks {
	var sources []rankSource
	for _, s := range t.stages {
		for _, p := range s.parts {
			table := &rankTable{transition: p.Transition}
			var first uint64
			for _, source := range p.sources {
				sources = append(sources, rankSource{table, Address(source.ID, 0), first, uint64(source.Rows)})
				first += uint64(source.Rows)
			}
		}
	}
	r := &ranks{translator: t, slots: make([]rankSlot, 4<<bits.Len(uint(len(sources))))}
	r.overflow = map[uint32]*rankSource{}
	for i, source := range sources {
		slot := r.slot(source.address)
		if slot.table == nil {
			slot.rankSource = source
			slot.unmovedFrom = 1 << 32
			source.table.slots = append(source.table.slots, slot)
			continue
		}
		slot.unmovedFrom = math.MaxUint64
		r.overflow[uint32(source.address>>32)] = &sources[i]
	}
	return r
}

func (r *ranks) slot(address uint64) *rankSlot { return &r.slots[int(address>>32)&(len(r.slots)-1)] }

// find returns nil for an address outside every source.
func (r *ranks) find(address uint64) *rankSource {
	if slot := r.slot(address); slot.table != nil && slot.address>>32 == address>>32 {
		return &slot.rankSource
	}
	return r.overflow[uint32(address>>32)]
}

// build does nothing if the table is built. A failure is not kept, since it may be that of the caller's context.
func (t *rankTable) build(ctx context.Context, translator *Translator) error {
	t.building.Lock()
	defer t.building.Unlock()
	if t.built.Load() {
		return nil
	}
	t.groups = make([]rankGroup, 0, (t.transition.shape.Rows+groupRows-1)/groupRows)
	t.scattered = nil
	addresses := make([]uint64, min(cap(t.groups), 1<<10)*groupRows)
	// A sweep runs on into the next sources, so offset may start beyond one.
	var offset uint64
	for _, source := range t.transition.sources {
		for ; offset < uint64(source.Rows); offset += uint64(len(addresses)) {
			n, err := translator.Sweep(ctx, addresses, Address(source.ID, uint32(offset)))
			if err != nil {
				return err
			}
			for ; n%groupRows != 0; n++ {
				addresses[n] = Deleted
			}
			for at := 0; at < n; at += groupRows {
				t.add((*[groupRows]uint64)(addresses[at:]))
			}
		}
		offset -= uint64(source.Rows)
	}
	for _, slot := range t.slots {
		slot.readyRows.Store(slot.rows)
	}
	t.built.Store(true)
	return nil
}

func (t *rankTable) add(addresses *[groupRows]uint64) {
	var g rankGroup
	for _, address := range addresses {
		if address != Deleted {
			g.first = address
			break
		}
	}
	// Without a branch, since deleted rows come at random.
	var strays uint64
	next := g.first
	for _, address := range addresses {
		var live uint64
		if address != Deleted {
			live = 1
		}
		g.live = g.live>>1 | live<<63
		strays |= (address ^ next) & -live
		next += live
	}
	if strays != 0 {
		g = rankGroup{live: uint64(len(t.scattered)), first: Deleted}
		t.scattered = append(t.scattered, *addresses)
	}
	t.groups = append(t.groups, g)
}

// batch translates addresses in place, a stride at a time. With the reads of groups
// in a loop of their own, they all wait for memory at once.
func (r *ranks) batch(ctx context.Context, addresses []uint64) error {
	w := takeWorker()
	defer idle.Put(w)
	moved := scratchOf[movedRows](w)
	for len(addresses) > 0 {
		part := addresses[:min(len(addresses), stride)]
		moved.n = 0
		for i := moved.locate(0, part, r.slots); i < len(part); i = moved.locate(i+1, part, r.slots) {
			if err := r.locateSlowly(ctx, moved, i, part[i]); err != nil {
				return err
			}
		}
		moved.fetch()
		for k := moved.rank(0, part); k < moved.n; k = moved.rank(k+1, part) {
			part[moved.at[k]] = moved.tables[k].scattered[moved.groups[k].live][moved.rows[k]%groupRows]
		}
		addresses = addresses[len(part):]
	}
	return ctx.Err()
}

// locateSlowly is movedRows.locate for one address that its slot does not settle.
func (r *ranks) locateSlowly(ctx context.Context, moved *movedRows, i int, address uint64) error {
	source := r.find(address)
	if source == nil {
		return nil
	}
	offset := address - source.address
	if offset >= source.rows {
		return pastEnd(address, uint32(source.rows))
	}
	if !source.table.built.Load() {
		if err := source.table.build(ctx, r.translator); err != nil {
			return err
		}
	}
	moved.set(moved.n, i, source.table, source.first+offset)
	moved.n++
	return nil
}

// movedRows are those of a stride that need their group.
type movedRows struct {
	n      int
	at     [stride]uint8 // in the stride
	tables [stride]*rankTable
	rows   [stride]uint64
	groups [stride]rankGroup
}

func (m *movedRows) set(n, i int, table *rankTable, row uint64) {
	k := uint8(n)
	m.at[k] = uint8(i)
	m.tables[k] = table
	m.rows[k] = row
}

// locate handles addresses from i on until one is not settled by its slot, and returns that one's index.
// It has no branch on whether a row moved, since in an index those that did and did not come at random.
//
//go:noinline
func (m *movedRows) locate(i int, addresses []uint64, slots []rankSlot) int {
	mask := uint64(len(slots) - 1)
	_ = &slots[mask]
	n := m.n
	for ; uint(i) < uint(len(addresses)); i++ {
		slot := &slots[addresses[i]>>32&mask]
		offset := addresses[i] - slot.address
		rows := slot.readyRows.Load()
		pastRows, moved := bits.Sub64(offset, rows, 0)
		if pastRows < slot.unmovedFrom-rows {
			break
		}
		m.set(n, i, slot.table, slot.first+offset)
		n += int(moved)
	}
	m.n = n
	return i
}

//go:noinline
func (m *movedRows) fetch() {
	for k, table := range m.tables[:m.n] {
		m.groups[k] = table.groups[m.rows[k]/groupRows]
	}
}

// rank translates the moved rows from k on until one's group is scattered, and returns that one's index.
//
//go:noinline
func (m *movedRows) rank(k int, addresses []uint64) int {
	for groups := m.groups[:m.n]; uint(k) < uint(len(groups)); k++ {
		g := groups[k]
		if g.first == Deleted {
			break
		}
		through := g.live << (^m.rows[uint8(k)] % groupRows)
		addresses[m.at[uint8(k)]] = (g.first + uint64(bits.OnesCount64(through)) - 1) | (through>>63 - 1)
	}
	return k
}
