package sweep

import "math"

// Load describes a bulk translation, such as that of an index.
type Load struct {
	// Callers is the number of goroutines that call Batch at once; zero means one.
	Callers int
	// Addresses is about how many all of them will translate; zero means that this is not known.
	Addresses uint64
}

// Plan is how a translator is best given a [Load].
type Plan struct {
	// Batch is the number of addresses for one call.
	Batch int
	// Tables says that the translator has room for tables, so that smaller batches cost no more for each address.
	// Without them every call is a pass over the maps, and the callers' batches take their place in memory.
	Tables bool
}

// Sizes for the choice of a strategy.
const (
	// tableBatch is small enough to stay in the cache.
	tableBatch = 1 << 15
	// fewAddresses is the rows for each address above which a table costs more to fill than it saves.
	fewAddresses = 8
	addressBytes = 8
)

// Plan picks the quickest strategy for a load that fits in Options.Memory: ranks of two bits a row if every
// transition keeps its rows in order, else dense tables, else batches as large as can be. A load that is small beside
// the maps gets no tables. It must come before any translation, and never changes a result.
func (t *Translator) Plan(load Load) Plan {
	callers := int64(max(load.Callers, 1))
	rows := t.sourceRows()
	addresses := int64(min(load.Addresses, math.MaxInt64/2))
	known := addresses > 0
	largest := t.largestBatch(t.memory / callers)
	passes := max(callers, (addresses+largest-1)/largest)
	switch {
	case known && addresses <= rows/fewAddresses && passes <= tableCost:
		return t.planBatches(callers, min(largest, addresses))
	case known && rows/rowsPerRankByte <= t.memory && t.keepsOrder():
		t.ranks = newRanks(t)
		return Plan{Batch: tableBatch, Tables: true}
	case denseRowBytes*rows > t.memory:
		return t.planBatches(callers, min(largest, max(rows, addresses)))
	case known:
		t.wantsTables = true
		return Plan{Batch: tableBatch, Tables: true}
	}
	// Until the work has paid for the tables, each batch may decode the whole of a map.
	return Plan{Batch: int(min(max(4*tableBatch, rows/32), 32*tableBatch)), Tables: true}
}

// planBatches takes the callers' batches out of the memory, with what it takes to sort them.
func (t *Translator) planBatches(callers, batch int64) Plan {
	pieces := max((batch+pieceSize-1)/pieceSize, 1)
	t.working = pieces * t.sortingBytes()
	t.spare.Add(-callers * (pieces*pieceSize*addressBytes + t.working))
	return Plan{Batch: int(pieces * pieceSize)}
}

// largestBatch is the most addresses that fit in memory while they are sorted.
func (t *Translator) largestBatch(memory int64) int64 {
	return max(memory/(pieceSize*addressBytes+t.sortingBytes()), 1) * pieceSize
}

// sortingBytes is the working memory for each piece of a batch, in the stage that needs the most.
func (t *Translator) sortingBytes() (bytes int64) {
	for _, s := range t.stages {
		bytes = max(bytes, s.sortingBytes())
	}
	return bytes
}

func (t *Translator) sourceRows() (rows int64) {
	for _, s := range t.stages {
		rows += int64(s.rows)
	}
	return rows
}

func (t *Translator) keepsOrder() bool {
	for _, s := range t.stages {
		for _, p := range s.parts {
			if !p.mapping.keepsOrder() {
				return false
			}
		}
	}
	return true
}
