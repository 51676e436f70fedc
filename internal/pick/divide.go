package pick

import (
	"cmp"
	"math"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/mem"
)

// Limits are what the tasks of a group must keep to.
type Limits struct {
	// TaskBytes is about the most that one task should read. It is above 0.
	TaskBytes int64
	// Memory is that of a process, and Counts its share for the counts of row maps.
	Memory, Counts mem.Budget
	// BlockRows is the size of a row map's blocks, or 0 for the usual one.
	BlockRows int
	// NarrowDictionaries counts the fields whose keys a destination holds until it is complete.
	NarrowDictionaries int
	// OpenDestinations is how many the limit on open files lets a task write at once, or 0 if that is no limit.
	OpenDestinations int64
	// Sort says that the rows are to be sorted by their key.
	Sort bool
}

// Division is how a group's work is cut into tasks.
type Division struct {
	// MapParts is the number of tasks that each label some of the rows, or 0 if one task labels all.
	MapParts int
	// Scatters is the number of tasks that spill the rows, or 0 if write tasks read the sources.
	// If both are set they are equal.
	Scatters int
	// PerTask is the destinations of one write task.
	PerTask int
	// Buckets is the number of key ranges by which a sort spills its rows, or 0 if it does not.
	Buckets int
}

// MostTasks bounds each stage of a group.
const MostTasks = 1 << 24

// BytesPerHeldKey is what a row of a narrow dictionary takes, in a buffer that grows by doubling.
const BytesPerHeldKey = 8

const (
	// One task writes all of a group's destinations if they are this few, and else that many of a spill's.
	mostDirect, mostPerSpill = 128, 16
	// leastDestinationBytes gives a destination pages that are long enough to encode well.
	leastDestinationBytes = 2 << 20
	// enoughTasks gives several cores work, and lets a crash lose little.
	enoughTasks = 8
	// leastScatterRows is the fewest that are worth a task.
	leastScatterRows = 1 << 16
)

// Divide cuts a group's work into tasks.
func Divide(g Group, goal Goal, l Limits) Division {
	shape := g.mapShape(cmp.Or(l.BlockRows, counts.DefaultBlockRows))
	if l.Sort && g.LiveRows > 0 {
		return l.divideSort(g, shape)
	}
	d := Division{MapParts: l.mapParts(g, shape)}
	// No part can be labelled until the keys of all are sampled, so the scatter tasks must label.
	labelsLate := d.MapParts > 0 && (goal == ByKey || goal == ByIndex)
	switch {
	case goal == Compact || g.Destinations == 1:
		d.PerTask = 1 // each reads only its own stretch of the sources
	case l.fitsOneTask(g) && !labelsLate:
		d.PerTask = g.Destinations
	default:
		d.PerTask = l.perSpill(g)
		d.Scatters = l.scatters(g)
	}
	if d.MapParts > 0 && d.Scatters > 0 {
		d.MapParts = min(max(d.MapParts, d.Scatters), shape.Blocks())
		d.Scatters = d.MapParts
	}
	return d
}

// divideSort gives a small group one task that sorts its keys, and one that writes. In a large one each write
// task sorts its own rows.
func (l Limits) divideSort(g Group, shape counts.Shape) Division {
	// Ranks have 32 bits, and a task also ranks the rows that share a bucket with its own.
	const mostTaskRows = 1 << 30
	if l.fitsOneTask(g) && g.LiveRows <= mostTaskRows {
		return Division{PerTask: g.Destinations}
	}
	blocks := int64(shape.Blocks())
	parts := max(int64(l.scatters(g)), g.Bytes/l.TaskBytes+1, leastParts(shape))
	byRows := max(mostTaskRows/max(g.DestinationRows, 1), 1)
	d := Division{MapParts: int(min(parts, blocks, MostTasks)), PerTask: int(min(int64(l.perSpill(g)), byRows))}
	d.Scatters = d.MapParts
	// A bucket at the end of a task's rows is read by its neighbour too, so several make up one task.
	const bucketsPerTask = 4
	tasks := divideUp(int64(g.Destinations), int64(d.PerTask))
	d.Buckets = int(min(bucketsPerTask*tasks, counts.MaxDestinations))
	return d
}

// leastParts keeps each part below 2^32 rows, since its offsets have 32 bits.
func leastParts(shape counts.Shape) int64 {
	return divideUp(int64(shape.Blocks()), math.MaxUint32/int64(shape.BlockRows))
}

// mapParts returns 0 for a group that one task can label.
func (l Limits) mapParts(g Group, shape counts.Shape) int {
	blocks := int64(shape.Blocks())
	parts := int64(1)
	if g.Bytes > l.TaskBytes {
		parts = g.Bytes/l.TaskBytes + 1
	}
	if !l.Counts.Fits(shape.Bytes()) {
		// The counts of several parts should fit, so that their tasks can run side by side.
		blockBytes := shape.Bytes() / max(blocks, 1)
		parts = max(parts, divideUp(blocks, max(l.Counts.Split(enoughTasks).Count(blockBytes), 1)))
	}
	if min(parts, blocks) <= 1 {
		return 0
	}
	return int(min(max(parts, leastParts(shape)), blocks, MostTasks))
}

// heldKeyBytes is what the narrow dictionaries of one destination take.
func (l Limits) heldKeyBytes(g Group) int64 {
	return BytesPerHeldKey * int64(l.NarrowDictionaries) * (g.LiveRows / int64(g.Destinations))
}

func (l Limits) mostOpen() int64 { return cmp.Or(l.OpenDestinations, mostDirect) }

func (l Limits) fitsOneTask(g Group) bool {
	byMemory := l.Memory.Count(leastDestinationBytes + l.heldKeyBytes(g))
	return int64(g.Destinations) <= min(mostDirect, byMemory, l.mostOpen()) && g.Bytes <= l.TaskBytes
}

func (l Limits) perSpill(g Group) int {
	// A larger size changes nothing, and its product could overflow.
	taskBytes := min(l.TaskBytes, mostPerSpill*max(g.Bytes, 1))
	byTaskSize := taskBytes * int64(g.Destinations) / max(g.Bytes, 1)
	byMemory := l.Memory.For(mem.SpilledDictionaryKeys).Count(l.heldKeyBytes(g))
	return int(max(min(mostPerSpill, byTaskSize, byMemory, l.mostOpen()), 1))
}

func (l Limits) scatters(g Group) int {
	wanted := max(g.Bytes/l.TaskBytes+1, enoughTasks)
	return int(max(min(wanted, g.Rows/leastScatterRows, MostTasks), 1))
}

func divideUp(a, b int64) int64 { return (a + b - 1) / b }
