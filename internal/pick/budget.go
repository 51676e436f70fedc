package pick

import (
	"cmp"
	"slices"

	"github.com/rowremap/remap/internal/depth"
)

// FragmentsPerBudget is how many destinations a budget should have room for. Sorting within a budget is a merge
// sort with that many ways.
const FragmentsPerBudget = 8

// settleWithinBudget takes the units as they were settled without regard to the budget. If any has a fragment that
// no run could move, it notes that in the agenda, and settles again around all such fragments.
func (p Policy) settleWithinBudget(units []*unit, fragments []Fragment, agenda *Agenda) []*unit {
	for _, u := range units {
		for _, source := range u.sources {
			if u.need != 0 && source.cost > p.Budget {
				agenda.AboveBudget = append(agenda.AboveBudget, source.newest)
				agenda.LeastBudget = max(agenda.LeastBudget, source.cost)
			}
		}
	}
	if len(agenda.AboveBudget) == 0 {
		return units
	}
	slices.Sort(agenda.AboveBudget)
	units = p.newUnits(fragments)
	for _, u := range units {
		if u.cost > p.Budget {
			u.kind = unitKind{fixed: true}
			u.need = 0
		}
	}
	return p.settle(units)
}

// affordable takes units by their use, and returns those that fit some room, or parts of them.
func (p Policy) affordable(units []*unit, room int64) []*unit {
	if p.Budget == 0 {
		return units
	}
	var fitting []*unit
	for _, u := range units {
		// A part that is much smaller than the budget gains too little for its bytes.
		if u.cost > room && room < p.Budget/4 {
			continue
		}
		if part := p.mostOf(u, room); part != nil {
			fitting = append(fitting, part)
			room -= part.cost
		}
	}
	return fitting
}

// mostOf returns a unit, or a part of it, that fits the room and exceeds MostPiece as little as it can. Or nil.
func (p Policy) mostOf(u *unit, room int64) *unit {
	for size := cmp.Or(p.MostPiece, room); ; size *= 2 {
		size = min(size, room)
		if u.cost <= size {
			return u
		}
		if part := p.partOf(u, size); part != nil || size == room {
			return part
		}
	}
}

// partOf returns some of a unit's fragments that fit the room and bring the end nearer, or nil.
func (p Policy) partOf(u *unit, room int64) *unit {
	sources := slices.SortedFunc(slices.Values(u.sources), compareSpans)
	flawed, sound := partition(sources, func(source *unit) bool { return source.need != 0 })
	if len(flawed) > 0 {
		first := slices.IndexFunc(flawed, func(source *unit) bool { return source.cost <= room })
		if first < 0 {
			return nil
		}
		return join(leading(flawed[first:], room), 0)
	}
	// Runs are merged in the order of the keys. What a part leaves of a wide fragment is taken up by the next.
	sound = fromDeepest(sound)
	for len(sound) > 1 && !p.belongTogether(sound[0], sound[1]) {
		sound = sound[1:]
	}
	if len(sound) < 2 {
		return nil
	}
	need := u.need & (NeedsMerging | NeedsJoining)
	pair := join(sound[:2], need)
	if pair.cost <= room {
		return join(leading(sound, room), need)
	}
	// Growth is a guess, and must not keep a whole budget from merging two fragments.
	if room == p.Budget && pair.bytes <= room {
		pair.cost = room
		return pair
	}
	// Fragments from before the budget may be too large to be merged, until they have been cut.
	for _, source := range sound[:2] {
		if source.cost <= room && source.bytes > p.Budget/2 && source.fill > 1 {
			return join([]*unit{source}, NeedsCutting)
		}
	}
	return nil
}

// fromDeepest leaves out the units that end before the first key where the most overlap. A merge that always began
// at the lowest key would never reach the highest, since each night's rows make the lowest due again.
func fromDeepest(units []*unit) []*unit {
	profile := depth.ProfileOf(spansOf(units))
	if profile.Worst() <= 1 {
		return units
	}
	deepest := slices.Index(profile, profile.Worst())
	return slices.DeleteFunc(units, func(u *unit) bool { return u.span.High <= deepest })
}

func (p Policy) belongTogether(a, b *unit) bool {
	return p.Goal != Compact && a.span.Overlaps(b.span) || a.isSmall() && b.isSmall()
}

// leading returns the first units that fit the room together.
func leading(units []*unit, room int64) []*unit {
	for i, u := range units {
		room -= u.cost
		if room < 0 {
			return units[:i]
		}
	}
	return units
}
