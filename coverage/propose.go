package coverage

import (
	"fmt"
	"math"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
)

// ErrInvalid is the class of error for a rewrite that does not fit its table.
var ErrInvalid = errs.ErrInvalid

// Ref names a destination.
type Ref struct {
	// ID is a fragment id, or with Local a token that gets one at the commit.
	ID    uint32 `json:"id"`
	Local bool   `json:"local"`
}

// Rewrite is a proposed transition.
type Rewrite struct {
	Sources      []uint32
	Destinations []Ref
	// DropsRows says that some source has deleted rows.
	DropsRows bool
}

// Adjustment is one AdjustIndexCoverage action. It states how the coverage that
// readers derive changes. Only for a pure withdrawal, and for a segment that
// holds row ids, is it safe to edit the stored bitmap to match.
type Adjustment struct {
	UUID  string `json:"uuid"`
	Index string `json:"name"`
	Add   []Ref  `json:"add_fragments"`
	// Remove leaves out the sources of a rewrite that drops rows, if the segment holds
	// row ids. Readers then go on masking the ids of those rows, which they do only
	// while the bitmap names a fragment that is gone or has deletions.
	Remove []uint32 `json:"remove_fragments"`
}

// Proposal is what rewrites mean for a table's indexes.
type Proposal struct {
	Adjustments []Adjustment `json:"adjustments"`
	Findings    []Finding    `json:"findings"`
	// Groups splits the sources so that, with one transition for each group, no
	// index has a shared or an uncovered source. It is empty if none has now.
	Groups [][]uint32 `json:"groups"`
}

// Propose returns the adjustments for rewrites that are committed together.
//
// A destination is added to a segment only if that segment holds all of its rows
// and readers can reach them. Where the segments of an index share a
// destination, their sources are left alone, since readers then derive the
// coverage from the stored bitmaps.
func (t Table) Propose(rewrites ...Rewrite) (Proposal, error) {
	after, ids, err := t.afterRewrites(rewrites)
	if err != nil {
		return Proposal{}, err
	}
	p := &proposer{
		Table: t, after: after, rewrites: rewrites, before: t.Derive(),
		changes: make([]Adjustment, len(t.Segments)),
		result:  Proposal{Adjustments: []Adjustment{}, Findings: []Finding{}, Groups: [][]uint32{}},
	}
	for _, members := range t.indexes() {
		p.proposeForIndex(members)
	}
	p.reportBystanders(ids)
	for i, change := range p.changes {
		if len(change.Add)+len(change.Remove) > 0 {
			slices.Sort(change.Remove)
			p.result.Adjustments = append(p.result.Adjustments, Adjustment{
				UUID:   t.Segments[i].UUID,
				Index:  t.Segments[i].Index,
				Add:    append([]Ref{}, change.Add...),
				Remove: slices.Compact(change.Remove),
			})
		}
	}
	if slices.ContainsFunc(p.result.Findings, func(f Finding) bool { return len(f.Groups) > 0 }) {
		all := slices.Concat(t.indexes()...)
		for _, rewrite := range rewrites {
			p.result.Groups = append(p.result.Groups, p.group(rewrite.Sources, all)...)
		}
	}
	return p.result, nil
}

// afterRewrites returns the table with the rewrites applied and its bitmaps as
// they are, and all the destinations' ids. Local ones get ids that are not in use.
func (t Table) afterRewrites(rewrites []Rewrite) (Table, *roaring.Bitmap, error) {
	after := t
	after.Live, after.Segments, after.History = t.Live.Clone(), slices.Clone(t.Segments), slices.Clone(t.History)
	after.Tagged = !t.StableRowIDs
	used, made, seen := roaring.Or(t.Live, newLineage(t.History).fragments), roaring.New(), map[Ref]bool{}
	for _, segment := range t.Segments {
		if segment.Stored != nil {
			used.Or(segment.Stored)
		}
	}
	for _, rewrite := range rewrites {
		for _, source := range rewrite.Sources {
			if !after.Live.CheckedRemove(source) {
				return Table{}, nil, errs.Invalid("source fragment %d is not in the table, or is listed twice", source)
			}
		}
		for _, ref := range rewrite.Destinations {
			if seen[ref] {
				return Table{}, nil, errs.Invalid("destination %s is listed twice", FormatRefs([]Ref{ref}))
			}
			seen[ref] = true
			if !ref.Local && (ref.ID == math.MaxUint32 || !used.CheckedAdd(ref.ID)) {
				return Table{}, nil, errs.Invalid(
					"destination id %d is taken: the table, its history or an index already names that fragment",
					ref.ID)
			}
		}
	}
	spare := used.UnsetIterator(0, math.MaxUint32)
	for _, rewrite := range rewrites {
		transition := Transition{Sources: rewrite.Sources}
		for _, ref := range rewrite.Destinations {
			if ref.Local && !spare.HasNext() {
				return Table{}, nil, errs.Invalid("no fragment id is left for a destination")
			} else if ref.Local {
				ref.ID = spare.Next()
			}
			transition.Destinations = append(transition.Destinations, ref.ID)
		}
		made.AddMany(transition.Destinations)
		if !t.StableRowIDs {
			after.History = append(after.History, transition)
		}
	}
	after.Live.Or(made)
	return after, made, nil
}

type proposer struct {
	Table
	after    Table
	rewrites []Rewrite
	before   []*roaring.Bitmap
	changes  []Adjustment // by segment
	result   Proposal
}

func (p *proposer) proposeForIndex(members []int) {
	var carriers []int
	for _, i := range members {
		segment := p.Segments[i]
		if segment.Stored == nil {
			p.report(Finding{Kind: UnknownCoverage, Loses: !p.Tagged && p.after.Tagged}, []int{i},
				"has no recorded coverage, so it is never adjusted; rebuild it to record one")
		} else if reason := p.obstacle(i); reason != "" {
			p.withdraw(i, reason)
		} else {
			carriers = append(carriers, i)
		}
	}
	for _, rewrite := range p.rewrites {
		p.carry(rewrite, carriers)
	}
}

// obstacle says why a segment cannot follow the rewrites, if it cannot.
func (p *proposer) obstacle(i int) string {
	switch segment := p.Segments[i]; {
	case p.StableRowIDs && segment.HoldsRowIDs:
		return ""
	case p.StableRowIDs:
		return "it holds addresses, and a table with stable row ids keeps no history to translate them"
	case p.Opaque:
		return "the history has records that readers do not understand"
	case segment.NeedsEveryRow && segment.Untranslatable == "" && p.wouldDropRows(i):
		return "readers cannot translate its graph once deleted rows are dropped"
	default:
		return segment.Untranslatable
	}
}

// wouldDropRows reports whether translation may find some address of a segment dead.
func (p *proposer) wouldDropRows(i int) bool {
	for _, rewrite := range p.rewrites {
		covered := p.coveredBy(rewrite.Sources, i)
		if len(covered) > 0 && (rewrite.DropsRows || len(covered) < len(rewrite.Sources)) {
			return true
		}
	}
	if p.Tagged {
		return false // whatever else it holds, readers translate already
	}
	return newLineage(p.History).touches(p.Segments[i].Stored, p.Live)
}

// withdraw takes the sources from a segment that cannot follow them. Fragments
// that are long gone go too, or readers would leave the whole segment out.
func (p *proposer) withdraw(i int, reason string) {
	segment, lost := p.Segments[i], roaring.New()
	for _, rewrite := range p.rewrites {
		lost.AddMany(p.coveredBy(rewrite.Sources, i))
	}
	removed := lost.Clone()
	past := newLineage(p.History)
	if gone := roaring.AndNot(segment.Stored, p.Live); p.after.Tagged && !gone.Intersects(past.fragments) {
		removed.Or(gone)
	}
	if segment.Ranked && (!removed.IsEmpty() || p.after.Tagged && past.touches(segment.Stored, p.Live)) {
		lost = p.before[i]
		removed = roaring.Or(lost, segment.Stored)
	}
	p.changes[i].Remove = removed.ToArray()
	p.after.Segments[i].Stored, p.after.Segments[i].Untranslatable = roaring.AndNot(segment.Stored, removed), reason
	if !lost.IsEmpty() {
		p.report(Finding{Kind: Untranslatable, Loses: true, Fragments: lost.ToArray()}, []int{i},
			fmt.Sprintf("loses fragments %s, because %s", FormatIDs(lost.ToArray()), reason))
	}
}

func (p *proposer) carry(rewrite Rewrite, carriers []int) {
	var holders, whole []int
	covered := roaring.New()
	for _, i := range carriers {
		sources := p.coveredBy(rewrite.Sources, i)
		covered.AddMany(sources)
		if len(sources) > 0 {
			holders = append(holders, i)
		}
		if len(sources) == len(rewrite.Sources) {
			whole = append(whole, i)
		}
	}
	if len(holders) == 0 {
		return
	}
	uncovered := roaring.AndNot(roaring.BitmapOf(rewrite.Sources...), covered).ToArray()
	finding := Finding{Groups: p.group(rewrite.Sources, carriers)}
	advice := "; rewriting these groups apart avoids that: " + FormatGroups(finding.Groups)
	switch {
	case len(whole) == len(holders):
		for _, i := range whole {
			p.changes[i].Add = append(p.changes[i].Add, rewrite.Destinations...)
		}
	case len(uncovered) > 0:
		finding.Kind, finding.Loses, finding.Fragments = UncoveredSource, true, uncovered
		p.report(finding, holders,
			fmt.Sprintf("does not cover fragments %s, so it loses every destination%s", FormatIDs(uncovered), advice))
	case p.StableRowIDs:
		finding.Kind, finding.Loses, finding.Fragments = SharedDestination, true, rewrite.Sources
		p.report(finding, holders,
			fmt.Sprintf("has %d segments that would share the destinations, so it loses them%s", len(holders), advice))
	default:
		finding.Kind, finding.Fragments = SharedDestination, rewrite.Sources
		p.report(finding, holders,
			fmt.Sprintf("has %d segments that would share the destinations, which no action can state; "+
				"readers will query them all through the history%s", len(holders), advice))
		return
	}
	for _, i := range holders {
		if p.Segments[i].HoldsRowIDs && rewrite.DropsRows && len(whole) == len(holders) {
			continue // see Adjustment.Remove
		}
		p.changes[i].Remove = append(p.changes[i].Remove, p.coveredBy(rewrite.Sources, i)...)
	}
}

// reportBystanders finds segments that lose fragments which do not move, because
// readers leave out what they cannot translate once the history is tagged.
func (p *proposer) reportBystanders(destinations *roaring.Bitmap) {
	staying := roaring.AndNot(p.after.Live, destinations)
	for i, derived := range p.after.Derive() {
		if derived == nil {
			continue
		}
		derived.AddMany(p.changes[i].Remove)
		if lost := roaring.AndNot(roaring.And(p.before[i], staying), derived).ToArray(); len(lost) > 0 {
			p.changes[i].Remove = append(p.changes[i].Remove, lost...)
			reason := p.after.Segments[i].Untranslatable
			message := fmt.Sprintf("loses fragments %s, which do not move, because %s", FormatIDs(lost), reason)
			p.report(Finding{Kind: Untranslatable, Loses: true, Fragments: lost}, []int{i}, message)
		}
	}
}

func (p *proposer) coveredBy(sources []uint32, i int) []uint32 {
	return slices.DeleteFunc(slices.Clone(sources), func(source uint32) bool { return !p.before[i].Contains(source) })
}

// Groups splits fragments by which segments cover them, keeping their order. One
// rewrite for each group costs no index any coverage.
func (t Table) Groups(fragments []uint32) [][]uint32 {
	return (&proposer{before: t.Derive()}).group(fragments, slices.Concat(t.indexes()...))
}

// group splits sources by which of the segments cover them, keeping their order.
func (p *proposer) group(sources []uint32, segments []int) [][]uint32 {
	var groups [][]uint32
	place := map[string]int{}
	for _, source := range sources {
		signature := make([]byte, len(segments))
		for k, i := range segments {
			if p.before[i] != nil && p.before[i].Contains(source) {
				signature[k] = 1
			}
		}
		at, seen := place[string(signature)]
		if !seen {
			at = len(groups)
			place[string(signature)] = at
			groups = append(groups, nil)
		}
		groups[at] = append(groups[at], source)
	}
	return groups
}

func (p *proposer) report(finding Finding, segments []int, message string) {
	finding.Index = p.Segments[segments[0]].Index
	for _, i := range segments {
		finding.Segments = append(finding.Segments, p.Segments[i].UUID)
	}
	finding.Message = fmt.Sprintf("index %q %s", finding.Index, message)
	p.result.Findings = append(p.result.Findings, finding)
}
