package pick

import (
	"bytes"
	"cmp"
	"slices"
	"sort"
)

// A sort by a key leaves alone the fragments that are sorted, of a good size, and overlap no other. These
// settled fragments cut the key's range into gaps. Every other fragment lies within one gap, and each gap
// is a group of its own, so that no destination spans a settled fragment.

// Keys is what the picker knows of the keys of a fragment's live rows.
type Keys struct {
	// Sorted says that they never fall from one row to the next.
	Sorted bool
	// No key is below Low or above High, in an encoding whose bytes compare as the keys do.
	Low, High []byte
}

func (k Keys) isConstant() bool { return bytes.Equal(k.Low, k.High) }

// NeedsOrder reports whether a choice may depend on a fragment's Keys.Sorted. If it is set, so must the bounds be.
func (o Options) NeedsOrder(f Fragment) bool { return !isMuchDeleted(f) && o.excessOf(f) == "" }

// NeedsBounds returns the ids of the fragments that are not known to be sorted, and whose bounds a choice
// depends on, since they may overlap one that could stay.
func (o Options) NeedsBounds(fragments []Fragment) (ids []uint32) {
	for _, candidates := range splitApart(fragments) {
		if !slices.ContainsFunc(candidates, o.couldSettle) {
			continue
		}
		for _, f := range candidates {
			if !f.Keys.Sorted {
				ids = append(ids, f.ID)
			}
		}
	}
	return ids
}

// isMuchDeleted has the threshold of stock compaction.
func isMuchDeleted(f Fragment) bool { return 10*f.Deleted > f.Rows }

func (o Options) couldSettle(f Fragment) bool { return o.sortFlawOf(f) == "" }

// sortFlawOf returns what a sort would mend in a fragment by itself, or "".
func (o Options) sortFlawOf(f Fragment) string {
	switch {
	case isMuchDeleted(f):
		return muchDeleted
	case o.excessOf(f) != "":
		return o.excessOf(f)
	case !f.Keys.Sorted:
		return notSorted
	case o.isSmall(f):
		return tooSmall
	}
	return ""
}

// layout is fragments that may move together, as a sort sees them.
type layout struct {
	Options
	candidates []Fragment
	// byKey has them by their bounds.
	byKey []Fragment
	// flaws has, by id, the reason why a fragment is not settled.
	flaws map[uint32]string
}

func compareBounds(a, b Fragment) int {
	return cmp.Or(bytes.Compare(a.Keys.Low, b.Keys.Low), bytes.Compare(a.Keys.High, b.Keys.High))
}

func (o Options) newLayout(candidates []Fragment) *layout {
	l := &layout{Options: o, candidates: candidates, flaws: map[uint32]string{}}
	l.byKey = slices.SortedStableFunc(slices.Values(candidates), compareBounds)
	var highest []byte
	for i, f := range l.byKey {
		// Ranges that only touch do not overlap.
		overlapsEarlier := bytes.Compare(f.Keys.Low, highest) < 0
		overlapsLater := i+1 < len(l.byKey) && bytes.Compare(l.byKey[i+1].Keys.Low, f.Keys.High) < 0
		flaw := o.sortFlawOf(f)
		if flaw == "" && (overlapsEarlier || overlapsLater) {
			flaw = overlaps
		}
		l.flaws[f.ID] = flaw
		if bytes.Compare(f.Keys.High, highest) > 0 {
			highest = f.Keys.High
		}
	}
	return l
}

// gap is the fragments between two settled ones, in the order in which their rows are read.
type gap struct {
	fragments []Fragment
	// borders are those two, or fewer at the ends of the key's range.
	borders []Fragment
	// frequentKey is set if the upper of them has only that key.
	frequentKey []byte
}

// gaps returns those that have fragments, by key.
func (l *layout) gaps() []gap {
	settled := slices.DeleteFunc(slices.Clone(l.byKey), func(f Fragment) bool { return l.flaws[f.ID] != "" })
	gaps := make([]gap, len(settled)+1)
	for i := range gaps {
		gaps[i].borders = settled[max(i-1, 0):min(i+1, len(settled))]
		if i < len(settled) && settled[i].Keys.isConstant() {
			gaps[i].frequentKey = settled[i].Keys.Low
		}
	}
	for _, f := range l.candidates {
		if l.flaws[f.ID] != "" {
			isAfter := func(i int) bool { return bytes.Compare(settled[i].Keys.Low, f.Keys.High) >= 0 }
			at := sort.Search(len(settled), isAfter)
			gaps[at].fragments = append(gaps[at].fragments, f)
		}
	}
	return slices.DeleteFunc(gaps, func(g gap) bool { return len(g.fragments) == 0 })
}

// withoutStrays leaves out the fragments that a sort wrote with only the frequent key, unless rows have come
// since. They may belong to the gap above, and a second run must not join them with the fragments of this one.
func (g gap) withoutStrays() []Fragment {
	var newest uint32
	for _, f := range g.fragments {
		if isUnclustered(f) {
			newest = max(newest, f.ID)
		}
	}
	return slices.DeleteFunc(slices.Clone(g.fragments), func(f Fragment) bool {
		return !isUnclustered(f) && f.ID >= newest && bytes.Equal(f.Keys.Low, g.frequentKey)
	})
}

// whyGapStays returns "" if a sort would change the order or the sizes of a gap's fragments.
func (l *layout) whyGapStays(g gap) string {
	allSmall := true
	for _, f := range g.fragments {
		if flaw := l.flaws[f.ID]; flaw != tooSmall && flaw != overlaps {
			return ""
		}
		allSmall = allSmall && l.flaws[f.ID] == tooSmall
	}
	switch {
	case !allSmall && isOneCluster(g.fragments):
		return sortedTogether // they only seem to overlap, since the bounds of long keys are shortened
	case !allSmall:
		return ""
	case len(g.fragments) == 1:
		return smallButSorted
	case isOneCluster(g.fragments):
		return cutThisWay
	case slices.ContainsFunc(g.fragments, isCompacted) && areApart(g.fragments):
		return justCompacted
	}
	if rest := g.withoutStrays(); len(rest) <= 1 || isOneCluster(rest) {
		return cutThisWay
	}
	return ""
}

// areApart reports whether no two ranges of keys overlap.
func areApart(fragments []Fragment) bool {
	byKey := slices.SortedFunc(slices.Values(fragments), compareBounds)
	for i, f := range byKey[1:] {
		if bytes.Compare(f.Keys.Low, byKey[i].Keys.High) < 0 {
			return false
		}
	}
	return true
}

// movingGaps has first those that fill no destination. The others end in a small one, but start with a full one.
func (l *layout) movingGaps() []gap {
	var small, large []gap
	for _, g := range l.gaps() {
		switch {
		case l.whyGapStays(g) != "":
		case liveRows(g.fragments) < l.destinationRows(g.fragments):
			small = append(small, g)
		default:
			large = append(large, g)
		}
	}
	return append(small, large...)
}

// unclusteredGaps returns the fragments of each moving gap, for a job that keeps the order. It leaves out a gap that
// one job wrote, which is clustered even if it is not sorted, unless that has too many deleted rows.
func (l *layout) unclusteredGaps() [][]Fragment {
	return slices.DeleteFunc(sourcesOf(l.movingGaps()), isWellClustered)
}

func compareRows(a, b Fragment) int { return cmp.Compare(a.Rows, b.Rows) }

func sourcesOf(gaps []gap) [][]Fragment {
	groups := make([][]Fragment, len(gaps))
	for i, g := range gaps {
		groups[i] = g.fragments
	}
	return groups
}

// partSmallFragments moves more fragments until stock compaction would find nothing new to join. A group
// that is too small takes in a neighbour, and so starts with a full destination.
func (l *layout) partSmallFragments() {
	for {
		gaps := l.movingGaps()
		joins := l.joinsAfter(l.candidates, sourcesOf(gaps))
		more := joins.fragments
		for _, at := range joins.groups {
			if borders := gaps[at].borders; len(borders) > 0 {
				more = append(more, slices.MinFunc(borders, compareRows))
			}
		}
		if len(more) == 0 {
			return
		}
		for _, f := range more {
			l.flaws[f.ID] = wouldBeJoined
		}
	}
}

// worthSorting takes fragments that may move together, and returns the sources of each group.
func (p *picker) worthSorting(candidates []Fragment) [][]Fragment {
	l := p.newLayout(candidates)
	if p.avoidsJoins(candidates) {
		l.partSmallFragments()
	}
	for _, f := range candidates {
		if l.flaws[f.ID] == "" {
			p.stay(sortedAndApart, f)
		}
	}
	for _, g := range l.gaps() {
		if why := l.whyGapStays(g); why != "" {
			p.stay(why, g.fragments...)
			continue
		}
		for _, f := range g.fragments {
			p.move(l.flaws[f.ID], f)
		}
	}
	return sourcesOf(l.movingGaps())
}
