// Package pick chooses which fragments a job rewrites, and cuts that work into tasks.
//
// It takes plain statistics and does no I/O, so a choice can be tested, or repeated a thousand
// times in a simulation, without a table. The scripts in testdata show each rule.
package pick

import (
	"cmp"
	"slices"

	"github.com/rowremap/remap/counts"
	"github.com/rowremap/remap/internal/errs"
)

// Fragment is what the picker knows of one.
type Fragment struct {
	ID uint32
	// Rows counts physical rows, of which Deleted are deleted.
	Rows, Deleted int64
	// Bytes is the size of its files, and Files the number of those that hold columns of the schema.
	Bytes int64
	Files int
	// WastedBytes is the part of Bytes that its rows would not take along: footers and dropped columns.
	WastedBytes int64
	// LeastRowBytes, unless 0, is what a row is known to take when it moves, with its index entries.
	LeastRowBytes float64
	// MostRows is how many rows as large as these a destination can hold, or 0 if that is no limit.
	MostRows int64
	// Full says that a compaction had to end it early, since stock Lance could not read more.
	Full bool
	// Compacted says that stock compaction wrote it, and that no rows have come since. Its size is then no
	// reason to move it, unless stock compaction would join it with a neighbour.
	Compacted bool
	// Cluster is the same for fragments that an earlier job with the same goal and target wrote as
	// one group. It is empty for all others.
	Cluster string
	// FromSort says that the job of its Cluster was a sort.
	FromSort bool
	// Class is the same for fragments that the same index segments cover, and that the same pins hold.
	Class int
	// Base stands for the place where its rows must stay. The table's root is 0.
	Base int64
	// Uncovered says that the index of [ByIndex] does not cover it.
	Uncovered bool
	// Keys is for [Options.KeysKnown].
	Keys Keys
}

// LiveRows is the number of rows that are not deleted.
func (f Fragment) LiveRows() int64 { return f.Rows - f.Deleted }

// Goal is what a job is for.
type Goal int

// The goals.
const (
	// Compact keeps the order of the rows.
	Compact Goal = iota
	// ByKey gives each destination a range of a key, and ByIndex some partitions of a vector index.
	ByKey
	ByIndex
	// ByLabels sends each row where the user says.
	ByLabels
)

// Options are what the user asked for.
type Options struct {
	Goal Goal
	// Sort orders the rows of [ByKey] or [ByIndex], within destinations too.
	Sort bool
	// KeysKnown says that the fragments have their Keys, as far as [Options.NeedsOrder] and
	// [Options.NeedsBounds] ask for them. Without it only their Cluster tells what is left to do.
	KeysKnown bool
	// Named says that the user named the fragments. A compaction then takes one for any deleted row.
	Named bool
	// InOrder says that the classes of a compaction come from [InSets].
	InOrder bool
	// TargetRows is about the rows of a destination. It is above 0.
	TargetRows int64
	// TargetBytes is the most that a destination may take, or 0 if that is no limit.
	TargetBytes int64
	// InsteadOfSort says that a sort was asked for, so that a fragment which would only be copied is to stay,
	// and destinations are to be full.
	InsteadOfSort bool
	// StockRows is the target of stock compaction on this table, or 0 to take no account of that.
	StockRows int64
	// StockBytes is the size from which stock compaction takes a fragment of one file for full. It is 0 unless
	// TargetBytes is the table's own. Stock compaction ends a file only once it is past that target, so a fragment
	// may then have twice as much.
	StockBytes int64
	// Destinations is, for [ByLabels], the highest label plus one.
	Destinations int
}

// Group is fragments that move together. They have one class and one base, so no index loses coverage.
type Group struct {
	Sources               []uint32
	Rows, LiveRows, Bytes int64
	Destinations          int
	// DestinationRows is the rows of every destination but the last, which has the rest. It is 0 if
	// the rows are shared out in equal parts, by sampled ranges or by labels.
	DestinationRows int64
}

// Choice is what a job is to do, and why. Without groups there is nothing to do.
type Choice struct {
	Groups      []Group
	Explanation Explanation
}

// Choose takes fragments in the order in which their rows are to be read. It refuses a group that is too large
// for one move.
func Choose(fragments []Fragment, o Options) (Choice, error) {
	p := &picker{Options: o}
	for _, candidates := range splitApart(p.eligible(fragments)) {
		for _, sources := range p.worthMoving(candidates) {
			if len(sources) == 0 {
				continue
			}
			group, err := p.newGroup(sources)
			if err != nil {
				return Choice{}, err
			}
			p.choice.Groups = append(p.choice.Groups, group)
		}
	}
	return p.choice, nil
}

type picker struct {
	Options
	choice Choice
}

// splitApart returns the fragments of each class and base, in their order. Classes come as they first
// appear, and within one the bases rise.
func splitApart(fragments []Fragment) [][]Fragment {
	type kind struct {
		class int
		base  int64
	}
	classRanks := map[int]int{}
	positions := map[kind]int{}
	var sets [][]Fragment
	for _, f := range fragments {
		if _, seen := classRanks[f.Class]; !seen {
			classRanks[f.Class] = len(classRanks)
		}
		at, seen := positions[kind{f.Class, f.Base}]
		if !seen {
			at = len(sets)
			positions[kind{f.Class, f.Base}] = at
			sets = append(sets, nil)
		}
		sets[at] = append(sets[at], f)
	}
	slices.SortFunc(sets, func(a, b []Fragment) int {
		return cmp.Or(cmp.Compare(classRanks[a[0].Class], classRanks[b[0].Class]), cmp.Compare(a[0].Base, b[0].Base))
	})
	return sets
}

func (p *picker) newGroup(sources []Fragment) (Group, error) {
	var g Group
	for _, f := range sources {
		g.Sources = append(g.Sources, f.ID)
		g.Rows += f.Rows
		g.LiveRows += f.LiveRows()
		g.Bytes += f.Bytes
	}
	destinations := cmp.Or(int64(p.Destinations), p.destinationsFor(sources))
	if p.Sort || p.Goal == Compact {
		g.DestinationRows = p.destinationRows(sources)
		destinations = max(divideUp(g.LiveRows, g.DestinationRows), 1)
	}
	const advice = "raise --target-rows, or take fewer --fragments at a time"
	if destinations > counts.MaxDestinations {
		return g, errs.Unsupported("%d rows would need %d destinations, above the limit of %d for one move; %s",
			g.LiveRows, destinations, counts.MaxDestinations, advice)
	}
	g.Destinations = int(destinations)
	if p.Sort {
		return g, nil // a permutation has no counts
	}
	if bytes := g.mapShape(counts.DefaultBlockRows).Bytes(); bytes > counts.MaxBytes {
		return g, errs.Unsupported("%d rows over %d destinations would need %d bytes of counts, "+
			"above the limit of %d for one move; %s", g.Rows, destinations, bytes, int64(counts.MaxBytes), advice)
	}
	return g, nil
}

func (g Group) mapShape(blockRows int) counts.Shape {
	return counts.Shape{Destinations: g.Destinations, BlockRows: blockRows, Rows: uint64(g.Rows)}
}
