package mem

// Holding is the most bytes that some work holds at once, by what they are for.
type Holding map[string]int64

// The uses that depend on the table's columns and fragments, and that no budget makes smaller.
const (
	Metadata     = "metadata"
	Columns      = "columns"
	NewFragments = "new fragments"
)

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

// Estimate is the memory of one process that does a whole job. It is meant as an upper bound, within about a
// factor of two; bench/tables/memory.py compares it with real peaks.
type Estimate struct {
	Stages []StageEstimate
	// Shortage is nil, or says why the job would fail for lack of memory.
	Shortage error
}

// StageEstimate is for a stage of tasks, or for the commit.
type StageEstimate struct {
	Name string
	// Holding has the program itself and garbage too, so that its total is the peak of resident memory.
	Holding Holding
}

// Peak is that of the stage that needs the most.
func (e Estimate) Peak() (peak int64) {
	for _, stage := range e.Stages {
		peak = max(peak, stage.Holding.Total())
	}
	return peak
}

// MostMetadata is the most that a stage holds of the uses that no budget makes smaller. Unlike the peak, it is
// counted rather than bounded.
func (e Estimate) MostMetadata() (most int64) {
	for _, stage := range e.Stages {
		most = max(most, stage.Holding[Metadata]+stage.Holding[Columns]+stage.Holding[NewFragments])
	}
	return most
}
