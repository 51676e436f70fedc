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
	if err := c.checkBlobs(ctx); err != nil {
		return nil, err
	}
	origins, err := c.checkVersions(ctx)
	if err != nil {
		return nil, err
	}
	if history == nil {
		return &c.Findings, nil // it is damaged, and nothing that follows can be judged without it
	}
	if err := c.checkHistory(ctx, history); err != nil {
		return nil, err
	}
	if err := c.checkCoverage(ctx, origins); err != nil {
		return nil, err
	}
	if deep {
		if err := c.report("index", c.checkEntries(ctx)); err != nil {
			return nil, err
		}
	}
	return &c.Findings, nil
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
