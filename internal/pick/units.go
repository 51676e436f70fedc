package pick

import (
	"cmp"
	"maps"
	"slices"

	"github.com/rowremap/remap/internal/depth"
)

// unit is fragments that count as one range of keys: one that stays, or those that would be rewritten together.
type unit struct {
	// sources each have one fragment. That of a unit of one fragment is itself.
	sources []*unit
	span    depth.Span
	kind    unitKind
	// need is 0 for a unit that stays.
	need Need
	// newest is the highest id of its fragments.
	newest uint32
	// rows are the live ones.
	rows, deleted int64
	// bytes is what those take with their index entries, and cost what moving them is expected to write.
	bytes, cost int64
	// fill is the share of a destination that its rows take.
	fill float64
}

// unitKind is the same for units that may move together.
type unitKind struct {
	class int
	base  int64
	// fixed is set for those that never move.
	fixed bool
}

// newUnits has one for each fragment, except for those of one job that only seem to overlap.
func (p Policy) newUnits(fragments []Fragment) []*unit {
	ranges := make([]depth.Range, len(fragments))
	lastOf := map[string]uint32{}
	for i, f := range fragments {
		ranges[i] = depth.Range{Low: f.Keys.Low, High: f.Keys.High}
		lastOf[f.Cluster] = max(lastOf[f.Cluster], f.ID)
	}
	var units []*unit
	clusters := map[string][]*unit{}
	for i, span := range depth.Spans(ranges) {
		f := fragments[i]
		u := p.newUnit(f, span)
		// A job ends a destination only when it is full, if not by rows then by bytes or by what Lance can read.
		if f.Cluster != "" && f.ID < lastOf[f.Cluster] {
			u.fill = max(u.fill, 1-float64(f.Deleted)/float64(max(f.Rows, 1)))
		}
		if f.Cluster == "" || p.Goal == Compact {
			units = append(units, u)
		} else {
			clusters[f.Cluster] = append(clusters[f.Cluster], u)
		}
	}
	for _, name := range slices.Sorted(maps.Keys(clusters)) {
		// Their bounds overlap only if long keys were shortened, which no rewrite would mend.
		units = append(units, joinOverlapping(clusters[name], func(*unit) bool { return true }, 0)...)
	}
	return units
}

func (p Policy) newUnit(f Fragment, span depth.Span) *unit {
	u := &unit{
		span: span, kind: unitKind{class: f.Class, base: f.Base}, newest: f.ID, rows: f.LiveRows(), deleted: f.Deleted,
		fill: float64(f.LiveRows()) / float64(p.targetFor(f)),
	}
	u.bytes, u.cost = p.costOf(f)
	u.sources = []*unit{u}
	if p.Goal == Compact {
		u.span = depth.Span{High: 1} // without a key, any rows may go together
	} else if !f.Keys.Sorted {
		u.need |= NeedsSorting
	}
	if isMuchDeleted(f) {
		u.need |= NeedsPurging
	}
	if p.Limits.excessOf(f) != "" {
		u.need |= NeedsCutting
	}
	return u
}

// costOf returns the bytes of a fragment's live rows, and what moving them is expected to write. Both are above 0.
func (p Policy) costOf(f Fragment) (bytes, cost int64) {
	rowBytes := float64(f.Bytes)/float64(max(f.Rows, 1)) + p.IndexRowBytes
	bytes = int64(max(rowBytes, f.LeastRowBytes)*float64(f.LiveRows())) + 1
	grown := int64(min(rowBytes*p.Growth, p.GrownRowBytes) * float64(f.LiveRows()))
	// Growth is a guess, and must not keep a fragment from moving by itself.
	return bytes, max(bytes, min(grown, p.Budget))
}

// join returns one unit for several of a kind, with a further reason.
func join(units []*unit, need Need) *unit {
	joined := &unit{span: units[0].span, kind: units[0].kind, need: need}
	for _, u := range units {
		joined.sources = append(joined.sources, u.sources...)
		joined.span = joined.span.Join(u.span)
		joined.need |= u.need
		joined.newest = max(joined.newest, u.newest)
		joined.rows += u.rows
		joined.deleted += u.deleted
		joined.bytes += u.bytes
		joined.cost += u.cost
		joined.fill += u.fill
	}
	return joined
}

func (u *unit) ids() []uint32 {
	ids := make([]uint32, len(u.sources))
	for i, source := range u.sources {
		ids[i] = source.newest
	}
	slices.Sort(ids)
	return ids
}

func (u *unit) isSmall() bool { return u.fill < 0.5 }

func spansOf(units []*unit) []depth.Span {
	spans := make([]depth.Span, len(units))
	for i, u := range units {
		spans[i] = u.span
	}
	return spans
}

func compareSpans(a, b *unit) int {
	return cmp.Or(cmp.Compare(a.span.Low, b.span.Low), cmp.Compare(a.span.High, b.span.High), compareAges(a, b))
}

func compareAges(a, b *unit) int { return cmp.Compare(a.newest, b.newest) }

// partition returns the units for which a test holds, and the others.
func partition(units []*unit, test func(*unit) bool) (passed, others []*unit) {
	for _, u := range units {
		if test(u) {
			passed = append(passed, u)
		} else {
			others = append(others, u)
		}
	}
	return passed, others
}

// byKind returns the units of each kind. The kind that has gone longest without a new fragment comes first.
func byKind(units []*unit) [][]*unit {
	sets := map[unitKind][]*unit{}
	for _, u := range slices.SortedFunc(slices.Values(units), compareAges) {
		sets[u.kind] = append(sets[u.kind], u)
	}
	return slices.SortedFunc(maps.Values(sets), func(a, b []*unit) int { return compareAges(a[len(a)-1], b[len(b)-1]) })
}

// components returns the sets of units that overlaps connect.
func components(units []*unit) [][]*unit {
	var sets [][]*unit
	var end int
	for _, u := range slices.SortedFunc(slices.Values(units), compareSpans) {
		if len(sets) == 0 || u.span.Low >= end {
			sets = append(sets, nil)
		}
		sets[len(sets)-1] = append(sets[len(sets)-1], u)
		end = max(end, u.span.High)
	}
	return sets
}

// joinOverlapping joins those of the chosen units that are of one kind and that overlaps connect. That never adds
// to the depth, since the new unit spans no key that none of them did.
func joinOverlapping(units []*unit, isChosen func(*unit) bool, need Need) []*unit {
	chosen, result := partition(units, isChosen)
	for _, ofKind := range byKind(chosen) {
		for _, connected := range components(ofKind) {
			if len(connected) == 1 {
				result = append(result, connected[0])
			} else {
				result = append(result, join(connected, need))
			}
		}
	}
	return result
}
