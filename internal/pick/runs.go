package pick

import (
	"cmp"
	"slices"

	"github.com/rowremap/remap/internal/depth"
)

// MostDepth is the highest limit that a policy may have.
const MostDepth = 64

// run is units of one kind that do not overlap, by key.
type run []*unit

func (r run) rows() (rows int64) {
	for _, u := range r {
		rows += u.rows
	}
	return rows
}

// place returns where a unit would go, and whether it overlaps none.
func (r run) place(u *unit) (at int, fits bool) {
	at, _ = slices.BinarySearchFunc(r, u, compareSpans)
	overlapsEarlier := at > 0 && r[at-1].span.Overlaps(u.span)
	overlapsLater := at < len(r) && r[at].span.Overlaps(u.span)
	return at, !overlapsEarlier && !overlapsLater
}

// runsOf takes units by age, and puts each in the first run that has room for it. So what one job wrote stays
// together, and a fragment that was rewritten alone returns to its gap.
func runsOf(units []*unit) []run {
	// With more runs than that nearly all are merged, and searching them would take quadratic time.
	const mostSearched = 4 * MostDepth
	var runs []run
next:
	for _, u := range units {
		for i, r := range runs[:min(len(runs), mostSearched)] {
			if at, fits := r.place(u); fits {
				runs[i] = slices.Insert(r, at, u)
				continue next
			}
		}
		runs = append(runs, run{u})
	}
	return runs
}

// mergeDeep merges runs where too many overlap. It looks only at the units that reach into such a place, so a hot
// range of keys, or rows that came late, never cost more than what they overlap.
func (p Policy) mergeDeep(units []*unit) []*unit {
	profile := depth.ProfileOf(spansOf(units))
	deepBefore := make([]int, len(profile)+1)
	for at, overlapping := range profile {
		deepBefore[at+1] = deepBefore[at]
		if overlapping > p.MaxDepth {
			deepBefore[at+1]++
		}
	}
	deep, result := partition(units, func(u *unit) bool { return deepBefore[u.span.High] > deepBefore[u.span.Low] })
	for _, connected := range components(deep) {
		result = append(result, p.mergeRuns(connected)...)
	}
	return result
}

// mergeRuns leaves as many runs as the policy allows, or else one of each kind. Kinds that get no new rows give way
// first: that is paid once, while a kind with a single run would be rewritten whole for each append.
func (p Policy) mergeRuns(units []*unit) []*unit {
	var kinds [][]run
	excess := -p.MaxDepth
	for _, ofKind := range byKind(units) {
		runs := runsOf(ofKind)
		kinds = append(kinds, runs)
		excess += len(runs)
	}
	merged := map[*unit]bool{}
	for _, runs := range kinds {
		if excess <= 0 || runs[0][0].kind.fixed {
			continue
		}
		slices.SortStableFunc(runs, func(a, b run) int { return cmp.Compare(b.rows(), a.rows()) })
		sizes := make([]int64, len(runs))
		for i, r := range runs {
			sizes[i] = r.rows()
		}
		merging := runs[depth.Keep(sizes, max(len(runs)-excess, 1)):]
		excess -= max(len(merging)-1, 0)
		for _, u := range slices.Concat(merging...) {
			merged[u] = true
		}
	}
	return joinOverlapping(units, func(u *unit) bool { return merged[u] }, NeedsMerging)
}

// joinSmall joins small units that follow each other in a run, or without a key any of one kind.
func (p Policy) joinSmall(units []*unit) []*unit {
	var result []*unit
	for _, ofKind := range byKind(units) {
		if ofKind[0].kind.fixed {
			result = append(result, ofKind...)
			continue
		}
		if p.Goal == Compact {
			small, others := partition(ofKind, (*unit).isSmall)
			slices.SortStableFunc(small, func(a, b *unit) int { return cmp.Compare(a.rows, b.rows) })
			result = joinStretch(append(result, others...), small)
			continue
		}
		for _, r := range runsOf(ofKind) {
			start := 0
			for at, u := range r {
				if !u.isSmall() {
					result = append(joinStretch(result, r[start:at]), u)
					start = at + 1
				}
			}
			result = joinStretch(result, r[start:])
		}
	}
	return result
}

// joinStretch appends to the result what becomes of consecutive small units. The largest is joined with the others
// only if that nearly doubles it, so both their number and how often a row is written stay logarithmic.
func joinStretch(result, stretch []*unit) []*unit {
	if len(stretch) < 2 {
		return append(result, stretch...)
	}
	largest := slices.MaxFunc(stretch, func(a, b *unit) int { return cmp.Compare(a.rows, b.rows) })
	others := run(stretch).rows() - largest.rows
	if 4*largest.rows <= 5*others {
		return append(result, join(stretch, NeedsJoining))
	}
	at := slices.Index(stretch, largest)
	result = append(joinStretch(result, stretch[:at]), largest)
	return joinStretch(result, stretch[at+1:])
}
