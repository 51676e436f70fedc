package pick

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/depth"
)

// Maintenance rewrites only what has degraded. It takes each fragment for a unit, and joins the units that are
// to be rewritten together, until the table that would result is within its policy. Nothing of earlier choices is
// needed, so other writers may do anything in between.

// Policy is the shape in which a table is to be kept.
type Policy struct {
	// Options have the goal, and the sizes of what is written. Fragments need their Keys unless the goal is Compact.
	Options
	// Limits have the sizes from which a fragment is too large. A budget lowers only those of Options.
	Limits   Options
	MaxDepth int
	// Budget is the most bytes that one run may rewrite, or 0 if that is no limit.
	Budget int64
	// IndexRowBytes is what a row takes in all indexes.
	IndexRowBytes float64
	// Rows are expected to grow by the factor Growth when they move, but to no more than GrownRowBytes.
	Growth, GrownRowBytes float64
	// MostPiece, unless 0, bounds a piece where the budget would allow more, and where it can be cut.
	MostPiece int64
	// Skipped, unless nil, has fragments that no piece is to have, nor any that would move with them.
	Skipped *roaring.Bitmap
}

// Need is a set of reasons to rewrite fragments. A lower one is more urgent.
type Need int

// The reasons.
const (
	NeedsSorting Need = 1 << iota
	NeedsMerging
	NeedsPurging
	NeedsCutting
	NeedsJoining
)

var needWords = []string{
	notSorted, "more ranges of keys overlap than the policy allows", muchDeleted, "too large", "small",
}

func (n Need) String() string {
	var words []string
	for bit, word := range needWords {
		if n&(1<<bit) != 0 {
			words = append(words, word)
		}
	}
	return strings.Join(words, "; ")
}

func (n Need) mostUrgent() Need { return n & -n }

// Piece is the work of one job, and so of one commit.
type Piece struct {
	Need Need
	// Groups each have sources that move together, by id.
	Groups   [][]uint32
	LiveRows int64
	// Bytes estimates what the job writes, in data files and indexes. SourceBytes is that without a guess at growth.
	Bytes, SourceBytes int64
}

// Sources returns those of all groups, by id.
func (p Piece) Sources() []uint32 { return slices.Sorted(slices.Values(slices.Concat(p.Groups...))) }

// Agenda is what is due.
type Agenda struct {
	// Pieces fit the room that was given, and have the most useful first. No two share a fragment.
	// Once they are done more may be due, since the picker cannot know where their destinations end.
	Pieces []Piece
	// DueBytes estimates all that is due, whatever the room, without the fragments above the budget.
	DueBytes int64
	// Need has the reasons for that work. It sorts the Unsorted rows, and drops the Deleted ones.
	Need              Need
	Unsorted, Deleted int64
	// Depth is that of the table now, and DepthAfter that once all that is due has been done.
	Depth, DepthAfter int
	// FragmentsAfter is about how many it then has.
	FragmentsAfter int
	// AboveBudget has the fragments that are due but that no run can move. LeastBudget would move any of them.
	AboveBudget []uint32
	LeastBudget int64
}

// IsEmpty reports whether nothing is due.
func (a Agenda) IsEmpty() bool { return a.DueBytes == 0 && len(a.AboveBudget) == 0 }

func (a *Agenda) add(u *unit) {
	if u.need == 0 {
		a.FragmentsAfter += len(u.sources)
		return
	}
	a.FragmentsAfter += int(math.Ceil(u.fill))
	a.DueBytes += u.cost
	a.Need |= u.need
	a.Deleted += u.deleted
	for _, source := range u.sources {
		if source.need&NeedsSorting != 0 {
			a.Unsorted += source.rows
		}
	}
}

// Due takes all of a table's fragments that can be put in order. Room is what is left of the budget, if there is one.
func Due(fragments []Fragment, p Policy, room int64) Agenda {
	units := p.newUnits(fragments)
	agenda := Agenda{Depth: p.depthOf(units)}
	units = p.settle(units)
	if p.Budget > 0 {
		units = p.settleWithinBudget(units, fragments, &agenda)
	}
	agenda.DepthAfter = p.depthOf(units)
	for _, u := range units {
		agenda.add(u)
	}
	units = slices.DeleteFunc(units, func(u *unit) bool { return u.need == 0 || p.skips(u) })
	slices.SortStableFunc(units, compareUse)
	agenda.Pieces = p.batch(p.affordable(units, room))
	return agenda
}

func (p Policy) skips(u *unit) bool {
	isSkipped := func(source *unit) bool { return p.Skipped.Contains(source.newest) }
	return p.Skipped != nil && slices.ContainsFunc(u.sources, isSkipped)
}

// settle joins units until no more are due.
func (p Policy) settle(units []*unit) []*unit {
	// Fragments that are rewritten anyway lose their overlap for nothing.
	units = joinOverlapping(units, func(u *unit) bool { return u.need != 0 }, 0)
	for {
		before := len(units)
		if p.Goal != Compact {
			units = p.mergeDeep(units)
		}
		units = p.joinSmall(units)
		if len(units) == before {
			return units
		}
	}
}

func (p Policy) depthOf(units []*unit) int {
	if p.Goal == Compact {
		return 0
	}
	return depth.ProfileOf(spansOf(units)).Worst()
}

// compareUse orders by the reason, and then by what a byte gains: fewer fragments, or fewer deleted rows.
func compareUse(a, b *unit) int {
	gain := func(u *unit) float64 {
		if u.need.mostUrgent() == NeedsPurging {
			return float64(u.deleted) / float64(max(u.rows, 1))
		}
		return float64(len(u.sources)) / float64(u.cost)
	}
	return cmp.Or(cmp.Compare(a.need.mostUrgent(), b.need.mostUrgent()), cmp.Compare(gain(b), gain(a)))
}

// Small units share a job, since each commit writes the whole manifest. That bounds what a conflict can cost them.
const (
	mostSharedBytes  = 256 << 20
	mostSharedGroups = 256
)

func (p Policy) batch(units []*unit) []Piece {
	most := min(cmp.Or(p.MostPiece, mostSharedBytes), mostSharedBytes)
	var pieces []Piece
	for _, u := range units {
		if len(pieces) == 0 || !pieces[len(pieces)-1].takes(u, most) {
			pieces = append(pieces, Piece{Need: u.need})
		}
		piece := &pieces[len(pieces)-1]
		piece.Groups = append(piece.Groups, u.ids())
		piece.LiveRows += u.rows
		piece.Bytes += u.cost
		piece.SourceBytes += u.bytes
	}
	return pieces
}

func (p Piece) takes(u *unit, most int64) bool {
	return p.Need == u.need && p.Bytes+u.cost <= most && len(p.Groups) < mostSharedGroups
}

// Given returns the choice that moves the groups of a piece.
func Given(fragments []Fragment, piece Piece, o Options) (Choice, error) {
	byID := indexByID(fragments)
	p := &picker{Options: o}
	for _, ids := range piece.Groups {
		sources := make([]Fragment, len(ids))
		for i, id := range ids {
			sources[i] = byID[id]
		}
		group, err := p.newGroup(sources)
		if err != nil {
			return Choice{}, err
		}
		p.choice.Groups = append(p.choice.Groups, group)
		p.move(piece.Need.String(), sources...)
	}
	return p.choice, nil
}
