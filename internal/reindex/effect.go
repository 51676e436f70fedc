package reindex

import (
	"context"

	"github.com/rowremap/remap/internal/errs"
)

// Effect is what a job does to an index.
type Effect struct {
	Name string `json:"name"`
	Type string `json:"type"`
	// Effect is one of the constants below.
	Effect string `json:"effect"`
	Bytes  int64  `json:"bytes"`
	Reason string `json:"reason,omitempty"`
	// Tasks is how many share the writing of the new segments, or 0 if one does it.
	Tasks int `json:"tasks,omitempty"`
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
)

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
			effect.Split = split
		}
	}
	return nil
}
