package index

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/rowset"
)

// setEncoder makes the stored form of one set after another.
type setEncoder struct {
	parts   [][]uint64
	offsets []uint32
	grouper rowset.Grouper
}

// add takes entries in any order, and keeps them until appendTo. An entry may come more than once.
func (e *setEncoder) add(entries []uint64) { e.parts = append(e.parts, entries) }

func (e *setEncoder) appendTo(dst []byte, sized bool) []byte {
	if sized && len(e.parts) == 1 && len(e.parts[0]) == 1 {
		only := e.parts[0][0]
		e.parts = e.parts[:0]
		return rowset.AppendSingle(dst, only)
	}
	set := rowset.SetWriter{Data: dst, Sized: sized}
	set.Begin()
	if !e.addRising(&set) {
		set.Data = set.Data[:len(dst)]
		set.Begin()
		e.addUnordered(&set)
	}
	e.parts = e.parts[:0]
	return set.Data
}

// addRising gives up at an entry that is lower than the one before, which only stable row ids can be.
func (e *setEncoder) addRising(set *rowset.SetWriter) bool {
	offsets := e.offsets[:0]
	last := uint64(0)
	for _, part := range e.parts {
		offsets = slices.Grow(offsets, len(part))
		for _, entry := range part {
			switch {
			case len(offsets) == 0:
			case entry < last:
				return false
			case entry == last:
				continue
			case entry>>32 != last>>32:
				set.Add(uint32(last>>32), offsets)
				offsets = offsets[:0]
			}
			offsets = append(offsets, uint32(entry))
			last = entry
		}
	}
	if len(offsets) > 0 {
		set.Add(uint32(last>>32), offsets)
	}
	e.offsets = offsets
	return true
}

func (e *setEncoder) addUnordered(set *rowset.SetWriter) {
	for _, part := range e.parts {
		e.grouper.Add(part)
	}
	e.grouper.Drain(set.Add)
}
