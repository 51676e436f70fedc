package reindex

import (
	"context"
	"errors"
	"io/fs"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
)

// A segment with entries that a move would unmask is written anew, although it covers nothing that moves.
// Package txn says how those come about.

func (c *Carry) unmaskedByMoves(i int) *roaring.Bitmap {
	return txn.MayUnmask(c.Head, c.indexes.Segments, c.coveredNow, i, sourcesOf(c.Moves))
}

// unmaskedAlready returns all fragments that are gone and that a segment's bitmap does not name.
func (c *Carry) unmaskedAlready(i int) *roaring.Bitmap {
	segment := c.indexes.Segments[i]
	gone := roaring.New()
	if c.Takeover != nil || !segment.Ranked || c.coveredNow[i].IsEmpty() {
		return gone
	}
	gone.AddRange(0, c.Head.NextFragmentID())
	gone.AndNot(c.Head.Live)
	gone.AndNot(segment.Stored)
	return gone
}

// hasUnmaskedEntries says no for files that cannot be read if their index may be withdrawn, so that they stop no job.
func (c *Carry) hasUnmaskedEntries(ctx context.Context, segment table.Segment, gone *roaring.Bitmap) (bool, error) {
	found, err := c.hasEntriesIn(ctx, segment, gone)
	isDamaged := errors.Is(err, errs.ErrCorrupt) || errors.Is(err, fs.ErrNotExist)
	if isDamaged && slices.Contains(c.Withdraw, segment.Index) {
		return false, nil
	}
	return found, err
}
