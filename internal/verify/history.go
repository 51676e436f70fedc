package verify

import (
	"context"
	"errors"
	"io/fs"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/sweep"
)

func (c *checker) checkHistory(ctx context.Context, history *table.History) error {
	c.Transitions = len(history.Records)
	if history.Opaque {
		c.note("the history has records that readers do not understand, so they use no index")
	}
	if history.Tagged() && (c.Manifest.ReaderFeatureFlags&table.FlagTaggedHistory == 0 || c.StableRowIDs()) {
		c.fault("history", "a tagged history needs flag bit 10, and a table without stable row ids")
	}
	mapIDs := map[string]bool{}
	for _, record := range history.Records {
		for _, source := range record.Sources {
			if c.Live.Contains(uint32(source.Id)) {
				c.fault("history", "fragment %d is live, but the history has retired it", source.Id)
			}
		}
		for _, destination := range record.Destinations {
			live := c.Fragment(uint32(destination.Id))
			if live != nil && live.PhysicalRows != destination.PhysicalRows {
				c.fault("history", "fragment %d has %d rows, but the history says %d",
					live.Id, live.PhysicalRows, destination.PhysicalRows)
			}
		}
		partition := record.GetStablePartition()
		if partition == nil {
			continue
		}
		if mapIDs[partition.MapId] {
			c.fault("history", "the row map %s serves two transitions", partition.MapId)
		}
		mapIDs[partition.MapId] = true
		if err := c.checkMap(ctx, record); !errors.Is(err, fs.ErrNotExist) { // reported with the files
			if err := c.report("row_map", err); err != nil {
				return err
			}
		}
	}
	return c.report("history", c.checkOwnRecords(ctx, history))
}

func (c *checker) checkOwnRecords(ctx context.Context, history *table.History) error {
	own, missing, err := c.OwnRecords(ctx)
	if err != nil {
		return err
	}
	for _, path := range missing {
		c.note("%s is missing, so outside addresses cannot be taken across that move", path)
	}
	if _, err := c.AllRecords(ctx, history); err != nil {
		return err
	}
	for _, record := range own {
		if record.GetStablePartition() == nil {
			continue
		}
		if err := c.report("row_map", c.checkMap(ctx, record)); err != nil {
			return err
		}
	}
	return nil
}

// checkMap sweeps every row, which checks each block, and counts each source's nulls.
func (c *checker) checkMap(ctx context.Context, record table.Record) error {
	moves, err := c.OpenMoves(ctx, record)
	if err != nil {
		return err
	}
	defer moves.Close()
	translator, err := moves.Translator(sweep.Options{Threads: c.Threads})
	if err != nil {
		return err
	}
	buffer := make([]uint64, min(1<<20, moves[0].Map.Shape().Rows))
	for _, source := range record.Sources {
		var nulls uint64
		for offset := uint64(0); offset < source.PhysicalRows; offset += uint64(len(buffer)) {
			addresses := buffer[:min(uint64(len(buffer)), source.PhysicalRows-offset)]
			if _, err := translator.Sweep(ctx, addresses, source.Id<<32|offset); err != nil {
				return err
			}
			for _, address := range addresses {
				if address == sweep.Deleted {
					nulls++
				}
			}
		}
		if nulls != source.NumDeletedRows {
			return errs.Corrupt("%s has %d nulls for fragment %d, but the history says %d",
				moves[0].Map.Name(), nulls, source.Id, source.NumDeletedRows)
		}
	}
	return nil
}
