package mem

// Holding is the most bytes that some work holds at once, by what they are for.
type Holding map[string]int64

// Total adds up all uses.
func (h Holding) Total() (total int64) {
	for _, bytes := range h {
		total += bytes
	}
	return total
}

// Add adds what some goroutines or tasks hold, each as much as another holding says.
func (h Holding) Add(each Holding, times int) {
	for use, bytes := range each {
		if bytes > 0 {
			h[use] += bytes * int64(times)
		}
	}
}

// Garbage returns the most that a process with this budget leaves uncollected beside that many live bytes.
func (b Budget) Garbage(live int64) int64 {
	// The collector lets the heap double, but not past its limit. Above that it runs all the time, and lags a little.
	const lagDivisor = 16
	return max(min(live, b.HeapLimit()-live), 0) + live/lagDivisor
}
