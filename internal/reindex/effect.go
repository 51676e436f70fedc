package reindex

import (
	"context"
	"fmt"
	"slices"

	"github.com/rowremap/remap/internal/engine"
	"github.com/rowremap/remap/internal/errs"
)

// Effect is what a job does to an index.
type Effect struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Effect is one of the constants below.
	Effect string `json:"effect"`
	// Bytes are read, and about WriteBytes written. Plans before format 4 have no WriteBytes, and no Outline.
	Bytes      int64   `json:"bytes"`
	WriteBytes int64   `json:"write_bytes,omitempty"`
	Outline    Outline `json:"outline,omitzero"`
	// Replaces has about what is written of each replaced segment. A stored plan lacks it.
	Replaces SegmentBytes `json:"-"`
	Choice
	Reason string `json:"reason,omitempty"`
	// Tasks is how many share the writing of the new segments, or 0 if one does it.
	Tasks int `json:"tasks,omitempty"`
	// Parts is how many of those write a part of a segment.
	Parts int `json:"parts,omitempty"`
	// Split is set where there are several.
	Split
}

// The effects.
const (
	Untouched = "untouched"
	Rewritten = "rewritten"
	Rebuilt   = "rebuilt"
	Deferred  = "deferred"
	Adjusted  = "adjusted"
	Withdrawn = "withdrawn"
	// Extended is for an index whose only new segments are built from rows.
	Extended = "extended"
)

// Outline says, for reports, what becomes of an index's segments.
type Outline struct {
	// Split segments keep their files, and hand the rows that move to a new one.
	Split int `json:"split,omitempty"`
	// Replaced segments give way to the Written ones.
	Replaced int `json:"replaced,omitempty"`
	Written  int `json:"written,omitempty"`
	// NewRows are the live rows that the index did not cover.
	NewRows int64 `json:"new_rows,omitempty"`
}

// Split is how large segments are cut into parts. Its zero value leaves all whole.
type Split struct {
	// TaskBytes is about the most that one part reads.
	TaskBytes int64 `json:"task_bytes,omitempty"`
	// BTreeRanges is [index.Job.BTreeRanges].
	BTreeRanges bool `json:"btree_ranges,omitempty"`
}

// Divide gives each effect a task for each segment that the carry writes, or for each part of a large one.
func (c *Carry) Divide(ctx context.Context, effects []Effect, split Split) error {
	for i := range effects {
		effect := &effects[i]
		pieces, err := c.piecesOf(ctx, effect.Name, split)
		if err != nil {
			return errs.At(err, "index %q", effect.Name)
		}
		if len(pieces) > 1 {
			effect.Tasks = len(pieces)
			effect.Parts = len(slices.DeleteFunc(slices.Clone(pieces), piece.isWhole))
			effect.TaskBytes = split.TaskBytes
			effect.BTreeRanges = split.BTreeRanges && slices.ContainsFunc(pieces, piece.isPartOfBTree)
		}
	}
	return nil
}

// WarnOfRanges says what it costs that a job leaves BTREEs in ranges, if it does.
func WarnOfRanges(kind engine.Kind, warn func(string)) {
	for _, effect := range effectsIn(kind) {
		if effect.BTreeRanges {
			warn(fmt.Sprintf("--btree-ranges leaves index %q in a file for each range of its values. If all rows "+
				"of one range are deleted and stock Lance (13 to 15) then compacts the table, each query that uses "+
				"the index panics until it is rebuilt; compact with remap, or rebuild the index first", effect.Name))
		}
	}
}

// DropRanges has this process write each BTREE of a job as one file, whatever was planned.
// Parts that were written as ranges have another key, and are not used.
func DropRanges(kind engine.Kind) {
	effects := effectsIn(kind)
	for i := range effects {
		effects[i].BTreeRanges = false
	}
}

// effectsIn returns those that a job's plan has stored.
func effectsIn(kind engine.Kind) []Effect {
	if plan, hasEffects := kind.(interface{ Effects() []Effect }); hasEffects {
		return plan.Effects()
	}
	return nil
}
