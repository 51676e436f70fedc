package pick

import "slices"

// InOrder returns sets of fragments within which a compaction keeps a policy's order: those that are not sorted,
// and each stretch of a run whose fragments all have a flaw. Those of a stretch come by key, so their rows do too.
// Selected says which fragments the compaction may take.
func InOrder(fragments []Fragment, o Options, isSelected func(id uint32) bool) [][]uint32 {
	p := Policy{Options: o, Limits: o}
	p.Goal = ByKey
	mayMove := map[uint32]bool{}
	var sorted []Fragment
	var unsorted []uint32
	for _, f := range fragments {
		mayMove[f.ID] = isSelected(f.ID) && o.flawOf(f) != ""
		if f.Keys.Sorted {
			f.Cluster = "" // so that each is a unit
			sorted = append(sorted, f)
		} else {
			unsorted = append(unsorted, f.ID)
		}
	}
	sets := [][]uint32{unsorted}
	for _, ofKind := range byKind(p.newUnits(sorted)) {
		for _, r := range runsOf(ofKind) {
			for i, u := range r {
				if i == 0 || !mayMove[u.newest] || !mayMove[r[i-1].newest] {
					sets = append(sets, nil)
				}
				sets[len(sets)-1] = append(sets[len(sets)-1], u.newest)
			}
		}
	}
	return slices.DeleteFunc(sets, func(set []uint32) bool { return len(set) == 0 })
}
