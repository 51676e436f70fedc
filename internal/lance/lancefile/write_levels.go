package lancefile

import (
	"bytes"
	"cmp"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// walk appends the entries of some rows. The first has the repetition level rep,
// and all have the definition level outer unless that is 0.
func (p *leafPage) walk(arrays []*array.Array, layers []layer, from, to int, rep, outer uint16) {
	a, meaning := arrays[0], layers[0]
	switch {
	case len(arrays) == 1:
		reps, defs := p.extendLevels(to - from)
		reps[0] = rep
		fillDefs(defs, a, from, meaning.null, outer)
		return
	case len(arrays) == 2 && a.Kind == array.List && outer == 0:
		p.walkInnermostLists(a, arrays[1], meaning, layers[1].null, from, to, rep)
		return
	}
	var end int
	for row := from; row < to; row, rep = end, meaning.rep {
		def := outer
		if def == 0 && a.IsNull(row) {
			def = meaning.null
		}
		end = row + 1
		switch {
		case a.Kind != array.List:
			each := max(a.Width, 1)
			end = sameNullness(a, row, to)
			p.walk(arrays[1:], layers[1:], row*each, end*each, rep, def)
		case a.Offsets[row] < a.Offsets[end]:
			p.walk(arrays[1:], layers[1:], a.Offsets[row], a.Offsets[end], rep, def)
		default:
			p.rep = append(p.rep, rep)
			p.def = append(p.def, cmp.Or(def, meaning.empty))
		}
	}
}

func (p *leafPage) extendLevels(n int) (reps, defs []uint16) {
	reps, defs = mem.Extend(&p.rep, n), mem.Extend(&p.def, n)
	clear(reps)
	clear(defs)
	return reps, defs
}

// fillDefs sets levels that are 0 so far, for a leaf's rows from one on.
func fillDefs(defs []uint16, leaf *array.Array, from int, null, outer uint16) {
	if outer != 0 {
		for i := range defs {
			defs[i] = outer
		}
		return
	}
	for i, isNull := range leaf.Nulls[min(from, len(leaf.Nulls)):min(from+len(defs), len(leaf.Nulls))] {
		defs[i] = uint16(isNull) * null
	}
}

// sameNullness returns the end of the rows from one on that are all null, or all not.
func sameNullness(a *array.Array, row, to int) int {
	if row >= len(a.Nulls) {
		return to
	}
	nulls := a.Nulls[row:min(to, len(a.Nulls))]
	if n := bytes.IndexByte(nulls, nulls[0]^1); n >= 0 {
		return row + n
	}
	return row + len(nulls)
}

// walkInnermostLists touches only the first entry of each list, unless there are null items.
func (p *leafPage) walkInnermostLists(a, leaf *array.Array, meaning layer, nullItem uint16, from, to int, rep uint16) {
	offsets := a.Offsets[from : to+1]
	reps, defs := p.extendLevels(offsets[to-from] - offsets[0] + to - from)
	at, nullItems := 0, leaf.NullCount(offsets[0], offsets[to-from]) > 0
	for i, end := range offsets[1:] {
		size, def := end-offsets[i], meaning.empty
		if a.IsNull(from + i) {
			def = meaning.null
		} else if size > 0 {
			def = 0
		}
		reps[at], defs[at] = meaning.rep, def
		if nullItems && def == 0 {
			fillDefs(defs[at:at+size], leaf, offsets[i], nullItem, 0)
		}
		at += max(size, 1)
	}
	reps[0] = rep
	p.rep, p.def = p.rep[:len(p.rep)-len(reps)+at], p.def[:len(p.def)-len(defs)+at]
}
