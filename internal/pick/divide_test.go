package pick

import (
	"math"
	"math/rand/v2"
	"testing"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/mem"
)

func TestEveryDivisionKeepsItsPromises(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	upTo := func(bits int) int64 { return 1 + random.Int64N(1<<random.IntN(bits+1)) }
	for range 50_000 {
		g := Group{Rows: upTo(38), Bytes: upTo(42), Destinations: int(upTo(16))}
		g.LiveRows = g.Rows
		goal := Goal(random.IntN(4))
		l := Limits{TaskBytes: upTo(62), Memory: mem.Budget(upTo(36)), BlockRows: int(upTo(20))}
		l.Counts = l.Memory.For(mem.MapCounts)
		if g.mapShape(l.BlockRows).Bytes() > counts.MaxBytes {
			continue
		}
		d := Divide(g, goal, l)
		if broken := brokenPromise(g, goal, l, d); broken != "" {
			t.Fatalf("%s: %+v for goal %d, %+v and %+v", broken, d, goal, g, l)
		}
	}
}

func brokenPromise(g Group, goal Goal, l Limits, d Division) string {
	whole := g.mapShape(l.BlockRows)
	partBlocks := divideUp(int64(whole.Blocks()), int64(max(d.MapParts, 1)))
	part := whole
	part.Rows = uint64(partBlocks) * uint64(l.BlockRows)
	canBeSmaller := partBlocks > 1 && d.MapParts < MostTasks
	switch {
	case d.PerTask < 1 || int64(d.Scatters) > min(g.Rows, MostTasks) || d.MapParts > min(whole.Blocks(), MostTasks):
		return "a number is out of range"
	case canBeSmaller && !l.Counts.Fits(part.Bytes()):
		return "the counts of a task do not fit"
	case canBeSmaller && g.Bytes/int64(max(d.MapParts, 1)) > l.TaskBytes:
		return "a task labels too much"
	case d.MapParts == 0:
		return ""
	case g.Bytes <= l.TaskBytes && l.Counts.Fits(whole.Bytes()):
		return "the map needs no parts"
	case part.Rows > math.MaxUint32:
		return "a part has too many rows"
	case d.Scatters != 0 && d.Scatters != d.MapParts:
		return "the spills are not those of the parts"
	case d.Scatters == 0 && g.Destinations > 1 && (goal == ByKey || goal == ByIndex):
		return "no task can label the parts"
	}
	return ""
}
