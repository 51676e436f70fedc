package commit

import (
	"cmp"
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/lance/txn"
	"github.com/rowremap/remap/internal/naming"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/sweep"
)

// DeletedBetween returns the offsets of a fragment that are live in from and not in to.
func DeletedBetween(ctx context.Context, from, to *table.Snapshot, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
	later := to.Fragment(uint32(fragment.Id))
	if later != nil && proto.Equal(later.DeletionFile, fragment.DeletionFile) {
		return roaring.New(), nil
	}
	before, err := from.Deletions(ctx, fragment)
	if err != nil {
		return nil, err
	}
	if later == nil {
		return roaring.Flip(before, 0, fragment.PhysicalRows), nil
	}
	after, err := to.Deletions(ctx, later)
	if err != nil {
		return nil, err
	}
	if !roaring.AndNot(before, after).IsEmpty() {
		return nil, errs.Conflict("rows of fragment %d that were deleted in %s are live again in version %d",
			fragment.Id, from, to.Version())
	}
	return roaring.AndNot(after, before), nil
}

// eachDeletedBetween reads side by side: an attempt that took a round trip for each fragment would lose to the next
// delete.
func eachDeletedBetween(
	ctx context.Context, from, to *table.Snapshot, fragments []*pb.DataFragment,
) ([]*roaring.Bitmap, error) {
	offsets := make([]*roaring.Bitmap, len(fragments))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(fragments), func(_, i int) (err error) {
		offsets[i], err = DeletedBetween(ctx, from, to, fragments[i])
		return err
	})
	return offsets, err
}

// fold is the rows that were deleted from one group's sources since the plan. It is kept
// from one attempt to the next, so that each has only the newest deletions to follow.
type fold struct {
	// seen has, by source, the fragment as of the last attempt, and late its deletions since the plan.
	seen map[uint64]*pb.DataFragment
	late rowset.Union
	// moved is by position among the destinations, since their ids may change.
	moved rowset.Union

	moves      table.Moves
	translator *sweep.Translator
	positions  map[uint32]uint32 // by the ids that follow gives
}

func (c *planChange) closeFolds() {
	for _, f := range c.folds {
		_ = f.moves.Close()
	}
}

// foldDeletions deletes from the destinations the rows that were deleted from
// their sources since the plan.
func (c *planChange) foldDeletions(ctx context.Context, d *Draft) error {
	for i, group := range d.Applied.Groups {
		if c.folds[i] == nil {
			c.folds[i] = &fold{seen: map[uint64]*pb.DataFragment{}, late: rowset.Union{}, moved: rowset.Union{}}
		}
		f := c.folds[i]
		newest, err := f.catchUp(ctx, c.read, d.Before, group.Sources)
		if err != nil {
			return err
		}
		if len(newest) > 0 {
			if err := c.moveDeletions(ctx, d, f, group, newest); err != nil {
				return err
			}
		}
		for position, offsets := range f.moved {
			d.FoldedRows += offsets.GetCardinality()
			if err := c.addDeletionFile(d, group.Destinations[position].Id, offsets); err != nil {
				return err
			}
		}
	}
	return nil
}

// catchUp returns the deletions that no earlier attempt has seen.
func (f *fold) catchUp(
	ctx context.Context, read, head *table.Snapshot, sources []*pb.DataFragment,
) (rowset.Union, error) {
	sources = slices.DeleteFunc(slices.Clone(sources), func(source *pb.DataFragment) bool {
		seen, ok := f.seen[source.Id]
		now := head.Fragment(uint32(source.Id))
		return ok && (seen == nil) == (now == nil) && proto.Equal(seen.GetDeletionFile(), now.GetDeletionFile())
	})
	since, err := eachDeletedBetween(ctx, read, head, sources)
	if err != nil {
		return nil, err
	}
	newest := rowset.Union{}
	for i, source := range sources {
		id, late := uint32(source.Id), since[i]
		known := cmp.Or(f.late[id], roaring.New())
		if !roaring.AndNot(known, late).IsEmpty() {
			return nil, errs.Conflict("rows of fragment %d that were deleted are live again in %s", id, head)
		}
		if added := roaring.AndNot(late, known); !added.IsEmpty() {
			newest[id] = added
		}
		f.seen[source.Id], f.late[id] = head.Fragment(id), late
	}
	return newest, nil
}

// moveDeletions adds where some rows of the sources went to the fold.
func (c *planChange) moveDeletions(
	ctx context.Context, d *Draft, f *fold, group txn.Group, rows rowset.Union,
) (err error) {
	if f.translator == nil {
		f.positions = map[uint32]uint32{}
		for position, destination := range group.Destinations {
			f.positions[uint32(destination.Id)] = uint32(position)
		}
	}
	var moved rowset.Union
	if record := c.recordOf(group); record.Transition != nil {
		moved, err = c.followTransition(ctx, d, f, record, rows)
	} else {
		moved, err = followRowIDs(ctx, d.After, group, rows)
	}
	if err != nil {
		return err
	}
	for id, offsets := range moved {
		position := f.positions[id]
		f.moved[position] = roaring.Or(cmp.Or(f.moved[position], roaring.New()), offsets)
	}
	return nil
}

func (c *planChange) followTransition(
	ctx context.Context, d *Draft, f *fold, record table.Record, rows rowset.Union,
) (_ rowset.Union, err error) {
	if f.translator == nil {
		if f.moves, err = d.After.OpenMoves(ctx, record); err != nil {
			return nil, err
		}
		// A memory of zero would ask for the default.
		memory := c.Memory.Split(len(d.Applied.Groups)).Bytes() + 1
		f.translator, err = f.moves.Translator(sweep.Options{Threads: c.Threads, Memory: memory})
		if err != nil {
			return nil, err
		}
	}
	addresses, err := rows.AppendTreemap(nil)
	if err != nil {
		return nil, err
	}
	addresses, err = f.translator.AppendBitmap(ctx, nil, addresses)
	if err != nil {
		return nil, err
	}
	return rowset.ParseTreemap(addresses)
}

func followRowIDs(
	ctx context.Context, s *table.Snapshot, group txn.Group, late rowset.Union,
) (moved rowset.Union, err error) {
	deleted := roaring64.New()
	for _, source := range group.Sources {
		if offsets := late[uint32(source.Id)]; offsets != nil {
			if err := idsAt(ctx, s, deleted, source, offsets.Contains); err != nil {
				return nil, err
			}
		}
	}
	for _, destination := range group.Destinations {
		ids, err := s.RowIDs(ctx, destination)
		if err != nil {
			return nil, err
		}
		for offset, id := range ids.All() {
			if deleted.Contains(id) {
				moved.Add(uint32(destination.Id), []uint32{offset})
			}
		}
	}
	return moved, nil
}

func (c *planChange) addDeletionFile(d *Draft, fragment uint64, offsets *roaring.Bitmap) error {
	content, err := offsets.ToBytes()
	if err != nil {
		return err
	}
	file := &pb.DeletionFile{
		FileType: pb.DeletionFile_BITMAP, ReadVersion: c.read.Version(), NumDeletedRows: offsets.GetCardinality(),
		Id: naming.DeletionID(fragment, c.read.Version(), c.salted(content)),
	}
	path, err := d.After.DeletionPath(fragment, file)
	if err != nil {
		return err
	}
	d.pending[path] = content
	d.After.Fragment(uint32(fragment)).DeletionFile = file
	return nil
}
