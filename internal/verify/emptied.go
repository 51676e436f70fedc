package verify

import (
	"context"
	"slices"

	"github.com/RoaringBitmap/roaring/v2"

	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

// emptiedSources returns those of some fragments that the history has moved, and none of whose rows is still live.
// A segment may name them without having their rows, as after a rewrite during which a source was emptied.
func (c *checker) emptiedSources(
	ctx context.Context, fragments *roaring.Bitmap, history *table.History,
) (*roaring.Bitmap, error) {
	emptied := roaring.New()
	records := table.Downstream(history.Records, fragments)
	if len(records) == 0 {
		return emptied, nil
	}
	moves, err := c.OpenMoves(ctx, records...)
	if err != nil {
		return emptied, err
	}
	defer moves.Close()
	translator, err := moves.Translator(sweep.Options{Threads: c.Threads, Memory: c.Memory.Bytes()})
	if err != nil {
		return emptied, err
	}
	present, _, err := c.Since(ctx, 0)
	if err != nil {
		return emptied, err
	}
	hasLiveRow := func(id uint32, rows uint64) (bool, error) {
		const batch = 1 << 16
		for first := uint64(0); first < rows; first += batch {
			addresses := make([]uint64, min(batch, rows-first))
			for i := range addresses {
				addresses[i] = sweep.Address(id, uint32(first)+uint32(i))
			}
			if err := translator.Batch(ctx, addresses, addresses); err != nil {
				return false, err
			}
			addresses = slices.DeleteFunc(addresses, func(address uint64) bool {
				return address == sweep.Deleted || !c.Live.Contains(uint32(address>>32))
			})
			if err := present.Filter(ctx, addresses); err != nil {
				return false, err
			}
			if slices.ContainsFunc(addresses, func(address uint64) bool { return address != sweep.Deleted }) {
				return true, nil
			}
		}
		return false, nil
	}
	for _, record := range records {
		for _, source := range record.Sources {
			id := uint32(source.Id)
			if !fragments.Contains(id) {
				continue
			}
			live, err := hasLiveRow(id, source.PhysicalRows)
			if err != nil {
				return emptied, err
			}
			if !live {
				emptied.Add(id)
			}
		}
	}
	return emptied, nil
}
