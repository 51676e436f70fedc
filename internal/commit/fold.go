package commit

import (
	"context"
	"math/rand/v2"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/RoaringBitmap/roaring/v2/roaring64"
	"google.golang.org/protobuf/proto"

	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/pb"
	"github.com/rowremap/remap/internal/rowids"
	"github.com/rowremap/remap/internal/rowset"
	"github.com/rowremap/remap/internal/table"
	"github.com/rowremap/remap/internal/txn"
	"github.com/rowremap/remap/sweep"
)

// deletedBetween returns the offsets of a fragment that are live in from and not in to.
func deletedBetween(ctx context.Context, from, to *table.Snapshot, fragment *pb.DataFragment) (*roaring.Bitmap, error) {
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
	if err == nil && !roaring.AndNot(before, after).IsEmpty() {
		err = fault.Conflict("rows of fragment %d that were deleted in %s are live again in version %d", fragment.Id, from, to.Version())
	}
	if err != nil {
		return nil, err
	}
	return roaring.AndNot(after, before), nil
}

// foldDeletions deletes from the destinations the rows that were deleted from
// their sources since the plan.
func (c *planChange) foldDeletions(ctx context.Context, d *Draft) error {
	for _, group := range d.Applied.Groups {
		late := rowset.Union{}
		for _, source := range group.Sources {
			offsets, err := deletedBetween(ctx, c.read, d.Before, source)
			if err != nil {
				return err
			}
			if !offsets.IsEmpty() {
				late[uint32(source.Id)], d.FoldedRows = offsets, d.FoldedRows+offsets.GetCardinality()
			}
		}
		if len(late) == 0 {
			continue
		}
		var moved rowset.Union
		var err error
		if record := c.recordOf(group); record.Transition != nil {
			moved, err = c.followTransition(ctx, d, record, late)
		} else {
			moved, err = followRowIDs(group, late)
		}
		if err != nil {
			return err
		}
		if err := d.addDeletionFiles(moved); err != nil {
			return err
		}
	}
	return nil
}

func (c *planChange) followTransition(ctx context.Context, d *Draft, record table.Record, late rowset.Union) (rowset.Union, error) {
	moves, err := d.After.OpenMoves(ctx, record)
	if err != nil {
		return nil, err
	}
	defer moves.Close()
	translator, err := moves.Translator(sweep.Options{Threads: c.Threads, Memory: c.Memory})
	if err != nil {
		return nil, err
	}
	addresses, err := late.AppendTreemap(nil)
	if err == nil {
		addresses, err = translator.AppendBitmap(ctx, nil, addresses)
	}
	if err != nil {
		return nil, err
	}
	return rowset.ParseTreemap(addresses)
}

func followRowIDs(group txn.Group, late rowset.Union) (moved rowset.Union, err error) {
	deleted := roaring64.New()
	for _, source := range group.Sources {
		if offsets := late[uint32(source.Id)]; offsets != nil {
			if err := idsAt(deleted, source, offsets.Contains); err != nil {
				return nil, err
			}
		}
	}
	for _, destination := range group.Destinations {
		ids, err := rowids.IDs(destination)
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

func (d *Draft) addDeletionFiles(deleted rowset.Union) error {
	for id, offsets := range deleted {
		file := &pb.DeletionFile{FileType: pb.DeletionFile_BITMAP, ReadVersion: d.Before.Version(), Id: rand.Uint64(), NumDeletedRows: offsets.GetCardinality()}
		path, err := d.After.DeletionPath(uint64(id), file)
		if err != nil {
			return err
		}
		if d.pending[path], err = offsets.ToBytes(); err != nil {
			return err
		}
		d.After.Fragment(id).DeletionFile = file
	}
	return nil
}
