// Package verify is the one integrity check of a table, for users and for tests.
package verify

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"sync/atomic"

	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/parallel"
	"github.com/rowremap/remap/internal/reindex"
	"github.com/rowremap/remap/sweep"
)

// Fault is one thing that is wrong.
type Fault struct {
	Kind    string
	Message string
}

// Findings is what a check found, and how much it looked at.
type Findings struct {
	Faults                                 []Fault
	Notes                                  []string
	Files, Segments, Transitions, Versions int
	Entries                                int64
}

type checker struct {
	Findings
	*table.Snapshot
	reindex.Resources
}

// Table checks a snapshot, and the versions that led to it.
func Table(ctx context.Context, s *table.Snapshot, deep bool, r reindex.Resources) (*Findings, error) {
	c := &checker{Snapshot: s, Resources: r}
	if s.HasOldGuard() {
		c.note("%s", table.OldGuardAdvice)
	}
	history, err := s.History(ctx)
	if err := c.report("history", err); err != nil {
		return nil, err
	}
	if err := c.checkFiles(ctx, cmp.Or(history, &table.History{})); err != nil {
		return nil, err
	}
	origins, err := c.checkVersions(ctx)
	if err == nil && history != nil {
		err = c.checkHistory(ctx, history)
	}
	if err == nil && history != nil {
		err = c.checkCoverage(ctx, origins)
	}
	if err == nil && history != nil && deep {
		err = c.report("index", c.checkEntries(ctx))
	}
	return &c.Findings, err
}

// report records damage as a fault. It returns other errors, which end the check.
func (c *checker) report(kind string, err error) error {
	if !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrInvalid) && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	c.fault(kind, "%v", err)
	return nil
}

func (c *checker) fault(kind, format string, args ...any) {
	c.Faults = append(c.Faults, Fault{kind, fmt.Sprintf(format, args...)})
}

func (c *checker) note(format string, args ...any) {
	c.Notes = append(c.Notes, fmt.Sprintf(format, args...))
}

// each runs checks side by side, and reports their faults in order.
func (c *checker) each(ctx context.Context, kind string, n int, check func(i int) error) error {
	results := make([]error, n)
	var done atomic.Int64
	err := parallel.Do(ctx, parallel.IOConcurrency, n, func(_, i int) error {
		results[i] = check(i)
		c.Progress(done.Add(1), int64(n))
		return nil
	})
	if err != nil {
		return err
	}
	for _, result := range results {
		if err := c.report(kind, result); err != nil {
			return err
		}
	}
	return nil
}

func (c *checker) checkFiles(ctx context.Context, history *table.History) error {
	files, err := c.Snapshot.Files(history)
	if err != nil {
		return c.report("file", err)
	}
	c.Findings.Files = len(files)
	err = c.each(ctx, "file", len(files), func(i int) error {
		if err := files[i].CheckSize(ctx, c.Store); err != nil {
			return err
		}
		return files[i].CheckFooter(ctx, c.Store)
	})
	if err != nil {
		return err
	}
	fragments := c.Manifest.Fragments
	return c.each(ctx, "file", len(fragments), func(i int) error {
		if _, err := c.Deletions(ctx, fragments[i]); err != nil && !errors.Is(err, fs.ErrNotExist) { // reported above
			return err
		}
		if !c.StableRowIDs() {
			return nil
		}
		_, err := c.RowIDs(ctx, fragments[i])
		return errs.At(err, "fragment %d", fragments[i].Id)
	})
}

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
			if live := c.Fragment(uint32(destination.Id)); live != nil && live.PhysicalRows != destination.PhysicalRows {
				c.fault("history", "fragment %d has %d rows, but the history says %d", live.Id, live.PhysicalRows, destination.PhysicalRows)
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
	return c.checkOwnRecords(ctx, history)
}

func (c *checker) checkOwnRecords(ctx context.Context, history *table.History) error {
	own, missing, err := c.OwnRecords(ctx)
	for _, path := range missing {
		c.note("%s is missing, so outside addresses cannot be taken across that move", path)
	}
	if err == nil {
		_, err = c.AllRecords(ctx, history)
	}
	for i := 0; err == nil && i < len(own); i++ {
		if own[i].GetStablePartition() != nil {
			err = c.report("row_map", c.checkMap(ctx, own[i]))
		}
	}
	return c.report("history", err)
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
	buffer := make([]uint64, min(1<<20, moves[0].Map.Counts().Shape().Rows))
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
			return errs.Corrupt("%s has %d nulls for fragment %d, but the history says %d", moves[0].Map.Name(), nulls, source.Id, source.NumDeletedRows)
		}
	}
	return nil
}
