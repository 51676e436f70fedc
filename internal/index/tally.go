package index

import (
	"math"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/sweep"
)

// TallyBytesPerRow is the memory that a Tally takes.
const TallyBytesPerRow = 2

// Tally counts how often each row of some fragments is in an index. It belongs to one goroutine.
type Tally struct {
	counts map[uint32][]uint16
	// recent saves a lookup in counts for each address. It is indexed by the low bits of a fragment's id.
	recent [4096]tallySlot
	// strays has, by fragment, an offset that lies past its rows.
	strays map[uint32]uint32
}

type tallySlot struct {
	// key is the fragment's id plus one, so that 0 is an empty slot.
	key    uint64
	counts []uint16
}

// NewTally returns one with all counts at 0.
func NewTally(fragments []*pb.DataFragment) *Tally {
	t := &Tally{counts: map[uint32][]uint16{}, strays: map[uint32]uint32{}}
	for _, fragment := range fragments {
		t.counts[uint32(fragment.Id)] = make([]uint16, fragment.PhysicalRows)
	}
	return t
}

// Add counts addresses. It passes over Dead, and those of other fragments.
func (t *Tally) Add(addresses []uint64) {
	for _, address := range addresses {
		id, offset := sweep.Split(address)
		slot := &t.recent[id%uint32(len(t.recent))]
		if slot.key != uint64(id)+1 {
			*slot = tallySlot{uint64(id) + 1, t.counts[id]}
		}
		switch counts := slot.counts; {
		case int(offset) < len(counts):
			if counts[offset] < math.MaxUint16 {
				counts[offset]++
			}
		case counts != nil:
			t.strays[id] = offset
		}
	}
}

// reset does nothing to a nil tally.
func (t *Tally) reset() {
	if t == nil {
		return
	}
	for _, counts := range t.counts {
		clear(counts)
	}
}

// CheckOnce fails unless each row of a fragment, apart from the deleted ones, was counted once.
func (t *Tally) CheckOnce(fragment uint32, deleted *roaring.Bitmap) error {
	for offset, found := range t.counts[fragment] {
		if found != 1 && !deleted.ContainsInt(offset) {
			return miscounted(fragment, offset, int(found), 1)
		}
	}
	return t.checkStrays(fragment)
}

// Check is CheckOnce for a type in which a row's value decides how often the row is there.
func (t *Tally) Check(fragment uint32, deleted *roaring.Bitmap, rule Occurrences, column Column) error {
	counts, first := t.counts[fragment], 0
	err := column(func(values *array.Array) error {
		for row := range values.Len {
			least, most := rule(values, row)
			offset := first + row
			found := int(counts[offset])
			if (found < min(least, math.MaxUint16) || found > most) && !deleted.ContainsInt(offset) {
				return miscounted(fragment, offset, found, max(least, min(found, most)))
			}
		}
		first += values.Len
		return nil
	})
	if err != nil {
		return err
	}
	return t.checkStrays(fragment)
}

func (t *Tally) checkStrays(fragment uint32) error {
	offset, found := t.strays[fragment]
	if !found {
		return nil
	}
	return fault.Corrupt("row %d of fragment %d is there, but that has %d rows", offset, fragment, len(t.counts[fragment]))
}

func miscounted(fragment uint32, offset, found, expected int) error {
	return fault.Corrupt("row %d of fragment %d is there %d times, expected %d", offset, fragment, found, expected)
}
