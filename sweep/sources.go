package sweep

import "math/bits"

// source says where a fragment's rows lie in its stage.
type source struct {
	id, rows uint32
	first    uint64 // among the rows of the stage
	part     *part

	// For the inner loops: the address and the place of row 0, and the rows if
	// the places of the others follow from that by addition, or else 0.
	address, firstPlace, regularRows uint64
	_                                uint64 // indexing 64 bytes needs only a shift
	_                                uint64
}

// sourceTable finds sources by id. Ids are mostly consecutive, so their low bits
// index an array, and a map takes the few that collide.
type sourceTable struct {
	slots    []source
	overflow map[uint32]*source
}

func newSourceTable(sources []source) sourceTable {
	table := sourceTable{slots: make([]source, 4<<bits.Len(uint(len(sources))))}
	for i, s := range sources {
		slot := table.slot(s.id)
		if slot.part == nil {
			*slot = s
			continue
		}
		if table.overflow == nil {
			table.overflow = map[uint32]*source{}
		}
		table.overflow[s.id] = &sources[i]
	}
	return table
}

func (t *sourceTable) slot(id uint32) *source { return &t.slots[int(id)&(len(t.slots)-1)] }

// find returns nil for a fragment that is not a source.
func (t *sourceTable) find(id uint32) *source {
	if slot := t.slot(id); slot.id == id && slot.part != nil {
		return slot
	}
	return t.overflow[id]
}
