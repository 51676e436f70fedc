package reindex

import (
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/rowremap/remap/coverage"
)

// Effects returns what happens to each index, in the order of their names.
// Without moves it leaves the untouched ones out.
func (c *Carry) Effects(ctx context.Context, split Split) ([]Effect, error) {
	indexes, err := c.Head.Indexes(ctx)
	if err != nil {
		return nil, err
	}
	byName := map[string]*Effect{}
	for _, segment := range indexes.Segments {
		byName[segment.Index] = &Effect{Name: segment.Index, Type: segment.Type, Effect: Untouched}
	}
	c.noteProposal(byName)
	noteTasks(byName, c.Tasks)
	if c.Adopted != nil {
		noteTasks(byName, c.Adopted.Tasks)
	}
	for _, withdrawal := range c.Withdrawn {
		byName[withdrawal.Index].Effect = Withdrawn
		byName[withdrawal.Index].Reason = withdrawal.Reason
	}
	for name := range c.Kept {
		byName[name].Effect = Deferred
		byName[name].Reason = c.whyKept(name)
	}

	effects := []Effect{}
	for _, name := range slices.Sorted(maps.Keys(byName)) {
		if len(c.Moves) > 0 || byName[name].Effect != Untouched {
			effects = append(effects, *byName[name])
		}
	}
	return effects, c.Divide(ctx, effects, split)
}

// noteProposal is for the segments that keep their files.
func (c *Carry) noteProposal(byName map[string]*Effect) {
	adjusted := Deferred
	if c.Head.StableRowIDs() {
		adjusted = Adjusted
	}
	for _, adjustment := range c.Proposal.Adjustments {
		byName[adjustment.Index].Effect = adjusted
	}
	for _, finding := range c.Proposal.Findings {
		if finding.Loses {
			byName[finding.Index].Effect = Withdrawn
			byName[finding.Index].Reason = finding.Message
		} else if finding.Kind == coverage.SharedDestination {
			byName[finding.Index].Effect = Deferred
		}
	}
}

func noteTasks(byName map[string]*Effect, tasks []*SegmentTask) {
	for _, task := range tasks {
		effect := byName[task.Index()]
		if effect == nil {
			// An adopted segment may be the first of its index.
			effect = &Effect{Name: task.Index(), Type: task.Inputs[0].Type}
			byName[task.Index()] = effect
		}
		effect.Bytes += task.Bytes()
		effect.Effect = Rewritten
		if task.Rebuilds() {
			effect.Effect = Rebuilt
		}
	}
}

func (c *Carry) whyKept(name string) string {
	return fmt.Sprintf("index %q keeps its files and the history that serves them, because its segments share "+
		"destinations and %s; rebuilding it frees the history", name, c.Kept[name])
}
