package keyrange

import "math/bits"

// guide says where to start a search among rising ranks. It divides their range into cells of equal width, so for
// evenly spread keys a search takes one step however many ranks there are, and for others no more than without it.
type guide struct {
	lowest uint64
	// shift turns a distance from the lowest rank into a cell.
	shift int
	// before has, for each cell, how many ranks lie in earlier ones.
	before []int32
	// firstStep is that of a binary search through the fullest cell.
	firstStep int
}

func newGuide(ranks []uint64) guide {
	const cellsPerRank, mostCellBits = 4, 14
	cellBits := min(bits.Len(uint(cellsPerRank*len(ranks))), mostCellBits)
	g := guide{before: make([]int32, 1<<cellBits)}
	if len(ranks) == 0 {
		return g
	}
	g.lowest = ranks[0]
	g.shift = max(bits.Len64(ranks[len(ranks)-1]-g.lowest)-cellBits, 0)

	for _, rank := range ranks {
		g.before[g.cellOf(rank)]++
	}
	var sum, fullest int32
	for cell, count := range g.before {
		g.before[cell] = sum
		sum += count
		fullest = max(fullest, count)
	}
	g.firstStep = 1 << (bits.Len32(uint32(fullest)) - 1)
	return g
}

// cellOf gives a rank outside the range the nearest cell.
func (g *guide) cellOf(rank uint64) uint64 {
	distance := max(rank, g.lowest) - g.lowest
	return min(distance>>(g.shift&63), uint64(len(g.before)-1))
}
