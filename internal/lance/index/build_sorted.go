package index

import (
	"math"
	"slices"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/mem"
)

// What the collectors of indexes that are sorted by value share.

// leastForRuns is what a merge of runs holds, whatever their size.
const leastForRuns mem.Budget = 4 << 20

// liveRows takes the deleted rows out of batches.
type liveRows struct {
	values, entries *array.Array
	rows            []uint32
}

// of returns arrays that are valid until the next call, and as long as its arguments.
func (l *liveRows) of(values *array.Array, entries []uint64) (*array.Array, []uint64) {
	if !slices.Contains(entries, Dead) {
		return values, entries
	}
	if l.values == nil {
		l.values = array.New(values.Type)
		l.entries = array.New(array.Of("uint64"))
	}
	l.rows = appendLive(l.entries.Reset(), l.rows[:0], entries, 0)
	l.values.Reset().AppendRows(values, l.rows)
	return l.values, array.Values[uint64](l.entries)
}

// roomForValues returns the bytes that many rows are likely to take, if they are like the first ones.
func roomForValues(first *array.Array, rows int) int {
	if first.Kind == array.Fixed {
		return rows * first.Width
	}
	const leeway = 1.1
	return int(leeway * float64(rows) * float64(len(first.Data)) / float64(first.Len))
}

// runBytes is what a collector answers that has that many entries, which take that many bytes.
func runBytes(job *BuildJob, entries, bytes int) int64 {
	if entries >= math.MaxInt32 {
		return math.MaxInt64 // entries are numbered in 32 bits
	}
	// Two pages are being filled, and one of them is encoded.
	return int64(bytes) + 4*int64(buildPageBytes(job))
}

// buildPageBytes keeps pages small enough to stay in a cache between being filled and being encoded.
func buildPageBytes(job *BuildJob) int {
	return max(min(int(job.Memory.For(mem.BuiltPage)), 1<<20), 64<<10)
}

// allowNulls is for the models of early releases, whose columns were nullable only if the table's then was.
func allowNulls(columns ...*array.Type) {
	for _, column := range columns {
		column.Field.Nullable = true
	}
}
