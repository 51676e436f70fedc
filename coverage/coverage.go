// Package coverage works out which index segment may claim which fragment.
//
// [Table.Derive] gives the coverage that stock Lance readers derive from the
// stored bitmaps and the history. [Table.Propose] gives the AdjustIndexCoverage
// actions for a rewrite, and says what the rewrite would cost each index.
//
// The package does no I/O and changes none of its inputs. Package job builds a
// [Table] from a real one.
package coverage

import (
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
)

// Segment is one part of an index.
type Segment struct {
	UUID string
	// Index is the name that the segments of one index share.
	Index string
	// Stored is the bitmap in the manifest. Nil means that none was recorded,
	// which is not the same as an empty one.
	Stored *roaring.Bitmap
	// Untranslatable, unless empty, says why readers cannot take the segment's
	// addresses through a tagged history.
	Untranslatable string
	// NeedsEveryRow marks a segment that readers can translate only as long as
	// none of its rows is dropped, as is true of HNSW graphs.
	NeedsEveryRow bool
	// Ranked marks a segment that answers top-k searches. Readers mask the rows of a
	// retired fragment only while its id is in the bitmap, and unmasked they would
	// crowd out live rows. So such a segment can be withdrawn only as a whole.
	Ranked bool
	// HoldsRowIDs marks a segment that stores stable row ids, not addresses.
	HoldsRowIDs bool
}

// Transition is a past rewrite.
type Transition struct {
	Sources, Destinations []uint32
}

// Table is what coverage depends on, at one version.
type Table struct {
	Live     *roaring.Bitmap
	Segments []Segment
	// History may be in any order, but must have no cycle.
	History []Transition
	// Tagged says that the history has index version 1.
	Tagged bool
	// Opaque says that the history has records that readers do not understand.
	Opaque bool
	// StableRowIDs says that rewrites keep row ids, and are not recorded in the history.
	StableRowIDs bool
}

// Derive returns, for each segment, the live fragments that it answers for, and
// nil for a segment without recorded coverage.
//
// A fragment in a stored bitmap belongs to those segments. Any other is covered
// if every source of the transition that made it is, and then by all segments
// that cover one of those sources. Under a tagged history the segments of an
// index count together. Under an untagged one each must cover all sources alone.
func (t Table) Derive() []*roaring.Bitmap {
	derived := make([]*roaring.Bitmap, len(t.Segments))
	lineage := newLineage(t.History)
	for _, members := range t.indexes() {
		var usable []int
		for _, i := range members {
			if t.Segments[i].Stored == nil {
				continue
			}
			derived[i] = roaring.New()
			if t.usable(t.Segments[i], lineage) {
				usable = append(usable, i)
			}
		}
		for group := range slices.Chunk(usable, t.segmentsThatCountTogether(len(usable))) {
			resolver := t.newResolver(lineage, group)
			for fragment := range roaring.Values(t.Live) {
				for _, i := range resolver.owners(fragment) {
					derived[i].Add(fragment)
				}
			}
		}
	}
	return derived
}

func (t Table) segmentsThatCountTogether(segments int) int {
	if t.Tagged {
		return max(segments, 1)
	}
	return 1
}

// usable is false for a segment that readers leave out because they would have
// to translate it and cannot.
func (t Table) usable(s Segment, l lineage) bool {
	return !t.Tagged || !t.Opaque && (s.Untranslatable == "" || !l.touches(s.Stored, t.Live))
}

// Translates reports whether readers take a segment with this bitmap through a
// tagged history, and so drop the addresses that it does not cover.
func (t Table) Translates(stored *roaring.Bitmap) bool {
	return t.Tagged && newLineage(t.History).touches(stored, t.Live)
}

// Origins returns the fragments, and all those that their rows came from.
func (t Table) Origins(fragments *roaring.Bitmap) *roaring.Bitmap {
	origins, producers, followed := fragments.Clone(), newLineage(t.History).producers, map[int]bool{}
	for pending := fragments.ToArray(); len(pending) > 0; pending = pending[1:] {
		if producer, made := producers[pending[0]]; made && !followed[producer] {
			followed[producer] = true
			origins.AddMany(t.History[producer].Sources)
			pending = append(pending, t.History[producer].Sources...)
		}
	}
	return origins
}

// indexes groups the positions of the segments by index, in order of first appearance.
func (t Table) indexes() [][]int {
	var groups [][]int
	place := map[string]int{}
	for i, segment := range t.Segments {
		at, seen := place[segment.Index]
		if !seen {
			at = len(groups)
			place[segment.Index] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], i)
	}
	return groups
}

type lineage struct {
	history   []Transition
	producers map[uint32]int
	fragments *roaring.Bitmap
}

func newLineage(history []Transition) lineage {
	l := lineage{history: history, producers: map[uint32]int{}, fragments: roaring.New()}
	for i, transition := range history {
		for _, destination := range transition.Destinations {
			l.producers[destination] = i
		}
		l.fragments.AddMany(transition.Sources)
		l.fragments.AddMany(transition.Destinations)
	}
	return l
}

// touches reports whether readers translate a segment with this bitmap.
func (l lineage) touches(stored, live *roaring.Bitmap) bool {
	return stored.AndCardinality(live) < stored.GetCardinality() || stored.Intersects(l.fragments)
}

// resolver finds the segments, among some, that answer for a fragment.
type resolver struct {
	lineage
	direct   map[uint32][]int
	resolved map[int][]int // by transition; empty if a source is not covered
}

func (t Table) newResolver(l lineage, segments []int) *resolver {
	r := &resolver{lineage: l, direct: map[uint32][]int{}, resolved: map[int][]int{}}
	// Only these fragments are ever asked for, however large a bitmap claims to be.
	known := roaring.Or(t.Live, l.fragments)
	for _, i := range segments {
		for fragment := range roaring.Values(roaring.And(t.Segments[i].Stored, known)) {
			r.direct[fragment] = append(r.direct[fragment], i)
		}
	}
	return r
}

func (r *resolver) owners(fragment uint32) []int {
	producer, produced := r.producers[fragment]
	if direct := r.direct[fragment]; direct != nil || !produced {
		return direct
	}
	if owners, done := r.resolved[producer]; done {
		return owners
	}
	r.resolved[producer] = nil
	var all []int
	for _, source := range r.history[producer].Sources {
		owners := r.owners(source)
		if len(owners) == 0 {
			return nil
		}
		all = append(all, owners...)
	}
	slices.Sort(all)
	r.resolved[producer] = slices.Clone(slices.Compact(all))
	return r.resolved[producer]
}
