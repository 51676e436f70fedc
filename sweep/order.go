package sweep

import (
	"slices"

	"github.com/rowremap/remap/internal/errs"
)

// byDepth groups transitions so that each comes after those that made its sources.
func byDepth(transitions []*Transition) ([][]*Transition, error) {
	// One transition alone may number its destinations like its sources.
	if len(transitions) == 1 {
		return [][]*Transition{transitions}, nil
	}
	followers, err := followersOf(transitions)
	if err != nil {
		return nil, err
	}
	waiting := make([]int, len(transitions))
	for _, follower := range slices.Concat(followers...) {
		waiting[follower]++
	}
	var ready []int
	for i, count := range waiting {
		if count == 0 {
			ready = append(ready, i)
		}
	}
	var levels [][]*Transition
	for len(ready) > 0 {
		var level []*Transition
		var next []int
		for _, i := range ready {
			level = append(level, transitions[i])
			for _, follower := range followers[i] {
				waiting[follower]--
				if waiting[follower] == 0 {
					next = append(next, follower)
				}
			}
		}
		levels = append(levels, level)
		ready = next
	}
	if slices.ContainsFunc(waiting, func(count int) bool { return count > 0 }) {
		return nil, errs.Invalid("the transitions form a cycle")
	}
	return levels, nil
}

// followersOf lists, for each transition, the one that retires each of its destinations, if any does.
func followersOf(transitions []*Transition) ([][]int, error) {
	consumers := map[uint32]int{}
	for i, transition := range transitions {
		for _, source := range transition.sources {
			if _, taken := consumers[source.ID]; taken {
				return nil, errs.Invalid("fragment %d is a source of two transitions", source.ID)
			}
			consumers[source.ID] = i
		}
	}
	followers := make([][]int, len(transitions))
	produced := map[uint32]bool{}
	for i, transition := range transitions {
		for _, destination := range transition.destinations {
			if produced[destination.ID] {
				return nil, errs.Invalid("fragment %d is a destination of two transitions", destination.ID)
			}
			produced[destination.ID] = true
			next, consumed := consumers[destination.ID]
			if !consumed {
				continue
			}
			if rows := transitions[next].rowsOf[destination.ID]; rows != destination.Rows {
				return nil, errs.Invalid("fragment %d has %d rows as a destination but %d as a source",
					destination.ID, destination.Rows, rows)
			}
			followers[i] = append(followers[i], next)
		}
	}
	return followers, nil
}
