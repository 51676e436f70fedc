package depth

import "math"

// Keep chooses a merge that leaves at most that many runs. Sizes are those of the runs, from the largest. It
// returns how many of them stay, and the others become one.
//
// This is the binomial policy, which writes equal appends least often (Mathieu, Rajaraman, Young and Yousefi,
// arXiv 2011.02615). There, a run with j-1 places after it has C(a, j) appends, and is merged once the later runs
// have C(a, j-1). Solving for a from the size takes the place of counting appends, so nothing needs to be stored.
func Keep(sizes []int64, most int) int {
	if len(sizes) <= most {
		return len(sizes)
	}
	// The smallest run stands for one append, unless it is a stray that would make all others look overdue.
	// With few runs, the next one grows further before it is merged.
	mostBelowNext := max(math.Exp2(12/float64(most)), 8)
	last := len(sizes) - 1
	unit := max(float64(sizes[last]), float64(sizes[last-1])/mostBelowNext, 1)
	var later int64
	for _, size := range sizes {
		later += size
	}
	for i, size := range sizes[:most-1] {
		later -= size
		places := most - i
		due := binomial(inverseBinomial(float64(size)/unit, places), places-1)
		const rounding = 1e-6
		if float64(later)/unit >= due-rounding {
			return i
		}
	}
	return most - 1
}

// binomial is C(a, j) for any real a.
func binomial(a float64, j int) float64 {
	product := 1.0
	for i := range j {
		product *= (a - float64(i)) / float64(i+1)
	}
	return product
}

// inverseBinomial returns the a from j-1 on for which C(a, j) is the value.
func inverseBinomial(value float64, j int) float64 {
	low := float64(j - 1)
	high := float64(j) + value
	const halvings = 100
	for range halvings {
		middle := (low + high) / 2
		if binomial(middle, j) < value {
			low = middle
		} else {
			high = middle
		}
	}
	return low
}
