package reindex

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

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
	c.noteTasks(byName)
	if c.Adopted != nil {
		c.Adopted.noteTasks(byName)
	}
	for name, choice := range c.Chosen().ByIndex {
		if effect := byName[name]; effect != nil {
			effect.Choice = choice
		}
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

func (c *Carry) noteTasks(byName map[string]*Effect) {
	for _, task := range c.Tasks {
		effect := byName[task.Index()]
		if effect == nil {
			// An adopted or a built segment may be the first of its index.
			effect = &Effect{Name: task.Index(), Type: task.Inputs[0].Type, Effect: Untouched}
			byName[task.Index()] = effect
		}
		effect.Bytes += task.Bytes()
		effect.Outline.Written++
		if task.build != nil {
			effect.WriteBytes += task.build.bytes
			effect.Outline.NewRows += LiveRows(c.fragments(task.Covered))
			if effect.Effect == Untouched {
				effect.Effect = Extended
			}
			continue
		}
		effect.Effect = Rewritten
		if task.Rebuilds() {
			effect.Effect = Rebuilt
		}
		extended := roaring.New()
		var bytes int64
		for _, input := range task.Inputs {
			bytes += c.noteInput(effect, input)
			if c.Extension != nil && c.isBuilt(input.Segment) {
				extended.Or(input.Stored)
			}
		}
		if task.Rebuilds() {
			bytes = cmp.Or(c.bytesByZones(task), bytes)
		}
		effect.WriteBytes += bytes
		effect.Outline.NewRows += LiveRows(c.Head.FragmentsIn(extended))
	}
}

// noteInput returns about what is written of it.
func (c *Carry) noteInput(effect *Effect, input *SegmentInput) int64 {
	bytes := liveBytes(c.Head, input.Entry)
	switch {
	case input.stays:
		effect.Outline.Split++
		all := c.physicalRows(roaring.And(input.Stored, c.Head.Live))
		moved := c.physicalRows(roaring.FastAnd(input.Stored, sourcesOf(c.Moves), c.Head.Live))
		bytes = int64(float64(bytes) * float64(moved) / float64(max(all, 1)))
	case c.Extension != nil && c.isBuilt(input.Segment):
		bytes *= 2 // it is written once as it is built
	case !input.built:
		effect.Outline.Replaced++
		if effect.Replaces == nil {
			effect.Replaces = SegmentBytes{}
		}
		effect.Replaces[input.UUID] = bytes
	}
	return bytes
}

func (c *Carry) whyKept(name string) string {
	return fmt.Sprintf("index %q keeps its files and the history that serves them, because its segments share "+
		"destinations and %s; rebuilding it frees the history", name, c.Kept[name])
}
