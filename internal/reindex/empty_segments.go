package reindex

import (
	"slices"

	"github.com/rowremap/remap/internal/lance/table"
)

// dropEmptySegments removes those that cover nothing, where their index is sure to stay defined. Lance 13 and 14 go on
// searching such a segment, and entries that an update in place has left in it take the places of live rows.
// Spares, unless nil, says which of them stay.
func (c *Carry) dropEmptySegments(spares func(table.Segment) bool) {
	for i, segment := range c.indexes.Segments {
		isSpared := spares != nil && spares(segment)
		isLeftAlone := isSpared || c.isBuilt(segment) || slices.Contains(c.Withdraw, segment.Index)
		if isLeftAlone || !c.coversNothing(i) || c.carries(segment.UUID) {
			continue
		}
		isIt := func(other table.Segment) bool { return other.UUID == segment.UUID }
		if !slices.ContainsFunc(c.Superseded, isIt) && c.staysDefined(segment.Index) {
			c.Superseded = append(c.Superseded, segment)
		}
	}
}

func (c *Carry) coversNothing(i int) bool {
	return c.coveredNow[i] != nil && c.coveredNow[i].IsEmpty() && c.coveredAfter[i].IsEmpty()
}

func (c *Carry) staysDefined(name string) bool {
	if slices.ContainsFunc(c.Tasks, func(task *SegmentTask) bool { return task.Index() == name }) {
		return true
	}
	// The record of a rewrite can only swap a segment for another.
	_, keepsHistory := c.Kept[name]
	return len(c.Moves) == 0 && !keepsHistory && len(c.idle(c.segmentsOf(name), nil)) > 0
}
