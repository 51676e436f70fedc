package lancefile

import (
	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/mem"
	"github.com/rowremap/remap/simd"
)

// From format 2.1 on, the nulls and lists above a leaf are two numbers per entry.
//
// The repetition level counts the lists that the entry starts. The definition
// level is 0 for a value. Higher ones are handed out from the leaf upwards: one to
// each layer that has nulls, and after that one to a list that has empty rows.
// An entry that ends at a null or empty list has no value slot.
//
// For list<int32> and the rows [1, null], null, [] the entries are (1,0) (0,1) (1,2) (1,3).

// layer is what the levels of a page mean for one node between a column and its leaf.
type layer struct {
	// A node has an entry's row if its levels are at least rep and at most visible.
	rep, visible uint16
	// below is the highest definition level of the nodes under this one.
	below uint16
	// null and empty are 0 if the page has no such row.
	null, empty uint16
}

// shape has a layer per node, from the top down.
type shape struct {
	layers         []layer
	maxRep, maxDef uint16
}

func shapeOf(stored []pb.Layer, path []*array.Type) (*shape, error) {
	if len(stored) != len(path) {
		return nil, errs.Corrupt("%d layers, expected %d", len(stored), len(path))
	}
	s := &shape{layers: make([]layer, len(path))}
	for i, kind := range stored {
		at := len(path) - 1 - i
		l := &s.layers[at]
		ofList := kind != pb.Layer_LAYER_VALID_ITEM && kind != pb.Layer_LAYER_NULLABLE_ITEM
		known := kind >= pb.Layer_LAYER_VALID_ITEM && kind <= pb.Layer_LAYER_NULLABLE_EMPTYABLE_LIST
		if !known || ofList != (path[at].Kind == array.List) {
			return nil, errs.Corrupt("the layers %v do not fit the column's type", stored)
		}
		if ofList {
			s.maxRep++
		}
		l.rep, l.below = s.maxRep, s.maxDef
		nullableList := kind == pb.Layer_LAYER_NULLABLE_LIST || kind == pb.Layer_LAYER_NULLABLE_EMPTYABLE_LIST
		if nullableList || kind == pb.Layer_LAYER_NULLABLE_ITEM {
			s.maxDef++
			l.null = s.maxDef
		}
		if kind == pb.Layer_LAYER_EMPTYABLE_LIST || kind == pb.Layer_LAYER_NULLABLE_EMPTYABLE_LIST {
			s.maxDef++
			l.empty = s.maxDef
		}
	}
	visible := s.maxDef
	for at := range s.layers {
		s.layers[at].visible = visible
		if path[at].Kind == array.List {
			visible = s.layers[at].below
		}
	}
	return s, nil
}

func (s *shape) leaf() layer { return s.layers[len(s.layers)-1] }

// levels is a run of entries. A kind of level that the page does not have is nil.
type levels struct {
	n        int
	rep, def []uint16
}

func (l levels) slice(from, to int) levels {
	part := levels{n: to - from}
	if l.rep != nil {
		part.rep = l.rep[from:to]
	}
	if l.def != nil {
		part.def = l.def[from:to]
	}
	return part
}

func (l levels) at(i int) (rep, def uint16) {
	if l.rep != nil {
		rep = l.rep[i]
	}
	if l.def != nil {
		def = l.def[i]
	}
	return rep, def
}

// slots counts the entries that have a value slot.
func (s *shape) slots(l levels) int {
	visible := s.leaf().visible
	if visible == s.maxDef || l.def == nil {
		return l.n
	}
	n := 0
	for def := range visible + 1 {
		n += simd.Count(l.def, def)
	}
	return n
}

// skipRows returns the entry that starts the row after some more have started,
// or the end, and how many rows did start before it.
func (s *shape) skipRows(l levels, rows int) (at, skipped int) {
	if l.rep == nil {
		return min(rows, l.n), min(rows, l.n)
	}
	for ; at < l.n; at += group {
		started := simd.Count(l.rep[at:min(at+group, l.n)], s.maxRep)
		if skipped+started > rows {
			break
		}
		skipped += started
	}
	for ; at < l.n; at++ {
		skipped += atLeast(l.rep[at], s.maxRep)
		if skipped > rows {
			return at, rows
		}
	}
	return l.n, skipped
}

// atLeast is 1 or 0. Levels are hard to predict, so the loops over them count and do not branch.
func atLeast(level, bound uint16) int { return int(uint(int(bound)-int(level)-1) >> 63) }

// exceeds reports whether some level is above a limit that is below 2^15.
func exceeds(levels []uint16, limit uint16) bool {
	const each = 0x0001_0001_0001_0001
	var over uint64
	room := each * uint64(0x7FFF-limit)
	for _, four := range mem.Cast[uint64](levels) {
		over |= four | (four + room)
	}
	for _, level := range levels[len(levels)&^3:] {
		over |= uint64(atLeast(level, limit+1)) << 15
	}
	return over&(each<<15) != 0
}

func (s *shape) check(l levels) error {
	if exceeds(l.rep, s.maxRep) || exceeds(l.def, s.maxDef) {
		return errs.Corrupt("a level is above the highest, which are %d for repetition and %d for definition",
			s.maxRep, s.maxDef)
	}
	if l.rep == nil && s.maxRep > 0 {
		return errs.Corrupt("a list has no repetition levels")
	}
	return nil
}
