package reindex

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/commit"
	"github.com/rowremap/remap/internal/lance/pb"
	"github.com/rowremap/remap/internal/lance/rowset"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

// A deletion is late if another writer made it in the source of a move after that was read. The row is in a
// destination, where the commit will mark it as deleted. A segment that was built since has no entry for it.

// countLateDeletions goes by the manifest.
func (c *Carry) countLateDeletions() int64 {
	var late int64
	for _, move := range c.Moves {
		for _, source := range move.Sources {
			deleted := source.PhysicalRows
			if fragment := c.Head.Fragment(uint32(source.Id)); fragment != nil {
				deleted = fragment.DeletionFile.GetNumDeletedRows()
			}
			late += max(int64(deleted)-int64(source.NumDeletedRows), 0)
		}
	}
	return late
}

// lateDeletions returns those that lie in some fragments. Beside the result it holds the deletions of one source.
func (e *entryCheck) lateDeletions(ctx context.Context, fragments []*pb.DataFragment) (rowset.Union, error) {
	wanted := roaring.BitmapOf(table.FragmentIDs(fragments)...)
	var sources []uint32
	for _, move := range e.Moves {
		if slices.ContainsFunc(table.IDs(move.Destinations), wanted.Contains) {
			sources = append(sources, table.IDs(move.Sources)...)
		}
	}
	late := rowset.Union{}
	var translate translateFunc
	err := e.eachLateBatch(ctx, sources, func(addresses []uint64) error {
		if translate == nil {
			t, err := e.translation()
			if err != nil {
				return err
			}
			translate = t.whole(roaring.BitmapOf(sources...))
		}
		if err := translate(ctx, addresses); err != nil {
			return err
		}
		for _, address := range addresses {
			id, offset := sweep.Split(address)
			if !wanted.Contains(id) {
				continue
			}
			if late[id] == nil {
				late[id] = roaring.New()
			}
			late[id].Add(offset)
		}
		return nil
	})
	return late, err
}

// eachLateBatch hands visit the old addresses of the late deletions of some sources, which it may change.
func (c *Carry) eachLateBatch(ctx context.Context, sources []uint32, visit func(addresses []uint64) error) error {
	// The addresses come in the order of the map, so all batches together make one pass over it.
	const batch = 1 << 16
	var addresses []uint64
	for _, id := range sources {
		offsets, err := commit.DeletedBetween(ctx, c.Read, c.Head, c.Read.Fragment(id))
		if err != nil {
			return err
		}
		for offset := range roaring.Values(offsets) {
			addresses = append(addresses, sweep.Address(id, offset))
			if len(addresses) < batch {
				continue
			}
			if err := visit(addresses); err != nil {
				return err
			}
			addresses = addresses[:0]
		}
	}
	if len(addresses) == 0 {
		return nil
	}
	return visit(addresses)
}
