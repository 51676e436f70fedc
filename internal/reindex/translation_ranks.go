package reindex

import (
	"context"
	"math/bits"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

// Compactions keep rows in order, so however many follow each other, 64 neighbouring
// rows are told by which of them live and where the first of those went. That is two
// bits a row, which stay in the processor's cache where a dense table would not.

const groupRows = 64

type rankGroup struct {
	live uint64
	// first is an address. It is Dead if the rows part ways, and live is then their place in scattered.
	first uint64
}

// rankTable has the source rows of one record, laid end to end. It is built on first use.
type rankTable struct {
	record    table.Record
	once      sync.Once
	err       error
	groups    []rankGroup
	scattered [][groupRows]uint64
}

type rankedSource struct {
	table       *rankTable
	first, rows uint64
}

// ranks translates through records that are all compactions.
type ranks struct {
	translator *sweep.Translator
	sources    map[uint32]rankedSource
}

func newRanks(records []table.Record, moves table.Moves) (*ranks, error) {
	// With this little memory, the translator builds no tables of its own.
	translator, err := moves.Translator(sweep.Options{Threads: 1, Memory: 1 << 20})
	r := &ranks{translator, map[uint32]rankedSource{}}
	for _, record := range records {
		t, first := &rankTable{record: record}, uint64(0)
		for _, source := range record.Sources {
			r.sources[uint32(source.Id)], first = rankedSource{t, first, source.PhysicalRows}, first+source.PhysicalRows
		}
	}
	return r, err
}

func (t *rankTable) build(ctx context.Context, translator *sweep.Translator) error {
	var total uint64
	for _, source := range t.record.Sources {
		total += source.PhysicalRows
	}
	t.groups = make([]rankGroup, 0, (total+groupRows-1)/groupRows)
	addresses, offset := make([]uint64, min(cap(t.groups), 1<<10)*groupRows), uint64(0)
	for _, source := range t.record.Sources {
		for ; offset < source.PhysicalRows; offset += uint64(len(addresses)) {
			n, err := translator.Sweep(ctx, addresses, sweep.Address(uint32(source.Id), uint32(offset)))
			if err != nil {
				return err
			}
			for ; n%groupRows != 0; n++ {
				addresses[n] = index.Dead
			}
			for at := 0; at < n; at += groupRows {
				t.add((*[groupRows]uint64)(addresses[at:]))
			}
		}
		offset -= source.PhysicalRows
	}
	return nil
}

func (t *rankTable) add(addresses *[groupRows]uint64) {
	var g rankGroup
	for _, address := range addresses {
		if address != index.Dead {
			g.first = address
			break
		}
	}
	// Without a branch, since deleted rows come at random.
	next, strays := g.first, uint64(0)
	for _, address := range addresses {
		var live uint64
		if address != index.Dead {
			live = 1
		}
		g.live, strays, next = g.live>>1|live<<63, strays|(address^next)&-live, next+live
	}
	if strays != 0 {
		g, t.scattered = rankGroup{uint64(len(t.scattered)), index.Dead}, append(t.scattered, *addresses)
	}
	t.groups = append(t.groups, g)
}

// rankSlot remembers a fragment. One without a table did not move, and dead is all ones if its rows are dropped.
type rankSlot struct {
	rankedSource
	address, dead uint64
}

// from returns a translation in which rows outside the admitted fragments are dead.
func (r *ranks) from(admitted *roaring.Bitmap) translateFunc {
	var mu sync.Mutex
	var scratch movedRows
	slots := make([]rankSlot, 2<<bits.Len64(min(admitted.GetCardinality(), 1<<16)|128))
	return func(ctx context.Context, addresses []uint64) error {
		mu.Lock()
		defer mu.Unlock()
		for rest := rankKnown(addresses, slots, &scratch); len(rest) > 0; rest = rankKnown(rest, slots, &scratch) {
			id, offset := sweep.Split(rest[0])
			slot := rankSlot{rankedSource: rankedSource{rows: 1 << 32}, address: sweep.Address(id, 0)}
			if source, moved := r.sources[id]; !admitted.Contains(id) {
				slot.dead = index.Dead
			} else if t := source.table; moved {
				if uint64(offset) >= source.rows {
					_, err := r.translator.Lookup(ctx, rest[0])
					return err
				}
				if t.once.Do(func() { t.err = t.build(ctx, r.translator) }); t.err != nil {
					return t.err
				}
				slot.rankedSource = source
			}
			slots[int(id)&(len(slots)-1)] = slot
		}
		return ctx.Err()
	}
}

// rankStride is how many addresses go through each step together. With the reads
// of groups in a loop of their own, they all wait for memory at once.
const rankStride = 256

// rankKnown stops at the first address that its slot does not hold.
func rankKnown(addresses []uint64, slots []rankSlot, moved *movedRows) (rest []uint64) {
	for len(addresses) > 0 {
		part := addresses[:min(len(addresses), rankStride)]
		done, n := moved.locate(part, slots)
		moved.fetch(n)
		for k, g := range moved.groups[:n] {
			at, row := moved.at[k], moved.rows[k]
			if g.first == index.Dead {
				part[at] = slots[int(part[at]>>32)&(len(slots)-1)].table.scattered[g.live][row%groupRows]
				continue
			}
			through := g.live << (^row % groupRows)
			part[at] = (g.first + uint64(bits.OnesCount64(through)) - 1) | (through>>63 - 1)
		}
		if addresses = addresses[done:]; done < len(part) {
			break
		}
	}
	return addresses
}

// movedRows are those of a stride that need their group.
type movedRows struct {
	at, rows [rankStride]uint8 // in the stride, and in the group
	places   [rankStride]*rankGroup
	groups   [rankStride]rankGroup
}

// locate settles the addresses that did not move.
//
//go:noinline
func (m *movedRows) locate(addresses []uint64, slots []rankSlot) (done, moved int) {
	for i, address := range addresses {
		slot := &slots[int(address>>32)&(len(slots)-1)]
		offset := address - slot.address // at least 2^32 under another id
		if offset >= slot.rows {
			return i, moved
		}
		if slot.table == nil {
			addresses[i] = address | slot.dead
			continue
		}
		row, k := slot.first+offset, uint8(moved)
		m.at[k], m.rows[k], m.places[k] = uint8(i), uint8(row), &slot.table.groups[row/groupRows]
		moved++
	}
	return len(addresses), moved
}

//go:noinline
func (m *movedRows) fetch(n int) {
	for k, place := range m.places[:n] {
		m.groups[k] = *place
	}
}
