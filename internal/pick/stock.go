package pick

import (
	"cmp"
	"slices"
)

// Stock compaction joins fragments that are below its targets, have the same indexes, and follow each other
// by id. New fragments get the highest ids. A job must not bring two such fragments together, or stock
// compaction would rewrite them, and the next job would have to repair that.

// isBelowStock disregards that stock compaction goes by rows alone for a fragment with even one deleted row.
// Forestalling that would rewrite much of a sorted table after a few deletes, though stock compaction may never run.
func (o Options) isBelowStock(f Fragment) bool {
	hasTheBytes := o.StockBytes > 0 && f.Files == 1 && f.Bytes >= o.StockBytes
	return f.Rows < o.StockRows && !hasTheBytes
}

// stockRowsFor returns the rows from which stock compaction leaves a destination of some sources alone.
func (o Options) stockRowsFor(sources []Fragment) int64 {
	if rows := o.destinationRows(sources); o.StockBytes > 0 && rows < o.TargetRows {
		return min(rows, o.StockRows) // these fill the target in bytes
	}
	return o.StockRows
}

func isCompacted(f Fragment) bool { return f.Compacted }

// withoutUnfinished clears Compacted where stock compaction would go on, as after a run with a lower target.
func (o Options) withoutUnfinished(candidates []Fragment) []Fragment {
	byID := slices.SortedFunc(slices.Values(candidates), compareIDs)
	joinable := map[uint32]bool{}
	for i := 1; i < len(byID); i++ {
		if o.isBelowStock(byID[i-1]) && o.isBelowStock(byID[i]) {
			joinable[byID[i-1].ID] = true
			joinable[byID[i].ID] = true
		}
	}
	candidates = slices.Clone(candidates)
	for i, f := range candidates {
		candidates[i].Compacted = f.Compacted && !joinable[f.ID]
	}
	return candidates
}

func compareIDs(a, b Fragment) int { return cmp.Compare(a.ID, b.ID) }

// avoidsJoins reports whether there is anything to gain: if even full destinations are below stock
// compaction's target, it joins them anyway.
func (o Options) avoidsJoins(candidates []Fragment) bool {
	return o.StockRows > 0 && o.destinationRows(candidates) >= o.stockRowsFor(candidates)
}

// joins is what stock compaction would join after a job: fragments that it would have left alone without
// the job, and those of an earlier job that have got a new neighbour.
type joins struct {
	// fragments were to stay, and one of each pair is enough to part it.
	fragments []Fragment
	// groups are the positions of those whose only destination follows a small fragment.
	groups []int
	// last is the fragment that comes before the first group.
	last Fragment
}

// joinsAfter takes the groups in the order in which they get their ids.
func (o Options) joinsAfter(candidates []Fragment, groups [][]Fragment) joins {
	moves := map[uint32]bool{}
	for _, f := range slices.Concat(groups...) {
		moves[f.ID] = true
	}
	byID := slices.SortedFunc(slices.Values(candidates), compareIDs)
	isBelow := func(i int) bool { return i >= 0 && i < len(byID) && o.isBelowStock(byID[i]) }
	wasAlone := func(i int) bool { return !isBelow(i-1) && !isBelow(i+1) }

	var j joins
	previous := -1
	for i, f := range byID {
		if moves[f.ID] {
			continue
		}
		if isBelow(previous) && isBelow(i) {
			followsOurs := isUnclustered(f) && !isUnclustered(byID[previous])
			isOursAndMeets := !isUnclustered(f) && previous < i-1
			if followsOurs && o.Goal == Compact { // alone, the appended rows would only be copied
				j.fragments = append(j.fragments, byID[previous])
			}
			if wasAlone(i) || followsOurs || isOursAndMeets {
				j.fragments = append(j.fragments, f)
				continue
			}
			if wasAlone(previous) {
				j.fragments = append(j.fragments, byID[previous])
			}
		}
		previous = i
		j.last = f
	}

	followsSmall := isBelow(previous)
	for i, sources := range groups {
		live := liveRows(sources)
		if live == 0 {
			continue
		}
		if followsSmall && live < o.stockRowsFor(sources) {
			j.groups = append(j.groups, i)
		}
		rest := (live-1)%o.destinationRows(sources) + 1
		followsSmall = rest < o.stockRowsFor(sources)
	}
	return j
}
