package pick

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// InOrder returns sets of fragments within which a compaction keeps a policy's order: those that are not sorted,
// and each stretch of a run whose fragments all have a flaw. Those of a stretch come by key, so their rows do too.
// Selected has the fragments that the compaction may take, or is nil for all.
func InOrder(fragments []Fragment, o Options, selected []uint32) [][]uint32 {
	named := roaring.BitmapOf(selected...)
	p := Policy{Options: o, Limits: o}
	p.Goal = ByKey
	mayMove := map[uint32]bool{}
	var sorted []Fragment
	var unsorted []uint32
	for _, f := range fragments {
		mayMove[f.ID] = (selected == nil || named.Contains(f.ID)) && o.flawOf(f) != ""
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

// InSets puts fragments in the order of some sets, and gives them classes that keep the sets apart.
func InSets(fragments []Fragment, sets [][]uint32) []Fragment {
	byID := indexByID(fragments)
	classes := map[[2]int]int{}
	var ordered []Fragment
	for set, ids := range sets {
		for _, id := range ids {
			f, selected := byID[id]
			if !selected {
				continue
			}
			key := [2]int{set, f.Class}
			if _, known := classes[key]; !known {
				classes[key] = len(classes)
			}
			f.Class = classes[key]
			ordered = append(ordered, f)
		}
	}
	return ordered
}

func indexByID(fragments []Fragment) map[uint32]Fragment {
	byID := make(map[uint32]Fragment, len(fragments))
	for _, f := range fragments {
		byID[f.ID] = f
	}
	return byID
}
