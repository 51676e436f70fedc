package commit

import (
	"context"
	"errors"
	"fmt"
	"io/fs"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// warnOfUnmasked names each index whose top-k searches suffer from a deferred rewrite. It reads a segment only once,
// so that further attempts are quick.
func (c *planChange) warnOfUnmasked(ctx context.Context, d *Draft) error {
	warned := map[string]bool{}
	for _, suspect := range d.Applied.Suspects {
		found, known := c.unmasks[suspect.Segment.UUID]
		if !known {
			var err error
			found, err = hasEntries(ctx, d.Before, suspect)
			if err != nil && !isUnreadable(err) {
				return errs.At(err, "index %q", suspect.Segment.Index)
			}
			c.unmasks[suspect.Segment.UUID] = found
		}
		if name := suspect.Segment.Index; found && !warned[name] {
			warned[name] = true
			d.warn(fmt.Sprintf("until remap indexes has run, top-k searches of index %q can come back short on "+
				"Lance 13 and 14, since it has old entries of moved fragments that were updated in place", name))
		}
	}
	return nil
}

func hasEntries(ctx context.Context, s *table.Snapshot, suspect txn.Suspect) (bool, error) {
	files, err := s.OpenSegment(ctx, suspect.Segment.Entry, nil)
	if err != nil {
		return false, err
	}
	return index.AnyAddresses(ctx, files, func(addresses []uint64) bool {
		return index.AnyIn(addresses, suspect.Fragments)
	})
}

// isUnreadable is true of files that must not stop a commit which leaves them as they are.
func isUnreadable(err error) bool {
	return errors.Is(err, errs.ErrUnsupported) || errors.Is(err, errs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist)
}
