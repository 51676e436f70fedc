package index

import (
	"context"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/parallel"
)

func joinBTree(ctx context.Context, job *Job, parts []WrittenPart) error {
	old, err := openBTree(ctx, job.Inputs[0].Segment)
	if err != nil {
		return err
	}
	defer old.close()
	j := &btreeJoin{bounds: newBTreeBounds(old), old: old, parts: parts, to: job.Output}
	if job.BTreeRanges {
		return j.listRanges(ctx)
	}
	starts, err := j.joinEntries(ctx)
	if err != nil {
		return err
	}
	if err := j.findBounds(ctx, starts); err != nil {
		return err
	}
	return j.bounds.writeLookup(ctx, j.to, old, nil)
}

func shareBTreeJoin(ctx context.Context, job *Job, parts []WrittenPart, own []int) ([][]byte, error) {
	if job.BTreeRanges {
		return nil, nil
	}
	old, err := openBTree(ctx, job.Inputs[0].Segment)
	if err != nil {
		return nil, err
	}
	defer old.close()
	j := &btreeJoin{bounds: newBTreeBounds(old), old: old, parts: parts, to: job.Output}
	starts, err := j.joinEntries(ctx)
	if err != nil {
		return nil, err
	}
	hints := make([][]byte, len(own))
	return hints, parallel.Do(ctx, parallel.Threads(0), len(own), func(_, i int) error {
		if j.hasWholePages(starts, own[i]) {
			return nil
		}
		found, err := j.readPageEnds(ctx, own[i], starts[own[i]]%int64(old.pageSize))
		hints[i] = found.encode()
		return err
	})
}

// btreeJoin makes one BTREE of those that the parts wrote.
type btreeJoin struct {
	bounds *btreeBounds
	old    *btree
	parts  []WrittenPart
	to     *Output
}

// listRanges writes the lookup file for parts that each start a new page.
func (j *btreeJoin) listRanges(ctx context.Context) error {
	lookups := make([][]*array.Array, len(j.parts))
	err := parallel.Do(ctx, parallel.IOConcurrency, len(j.parts), func(_, i int) (err error) {
		lookups[i], err = j.readLookup(ctx, j.parts[i].Scratch)
		return err
	})
	if err != nil {
		return err
	}
	var ranges []btreeRange
	for i, lookup := range lookups {
		if pages := lookup[lookupMin].Len; pages > 0 {
			j.bounds.addPages(lookup)
			ranges = append(ranges, btreeRange{rangeID(i), uint64(pages)})
		}
	}
	if len(ranges) == 0 {
		noEntries := func(*newFile) error { return nil }
		if err := j.to.write(ctx, btreeEntries, j.to.Version, j.old.entries[0], noEntries); err != nil {
			return err
		}
	}
	return j.bounds.writeLookup(ctx, j.to, j.old, ranges)
}

// readLookup leaves out the page numbers.
func (j *btreeJoin) readLookup(ctx context.Context, part *Segment) ([]*array.Array, error) {
	stored, err := j.openLike(ctx, part, btreeLookup, j.old.lookup)
	if err != nil {
		return nil, err
	}
	defer stored.Close()
	columns := make([]*array.Array, lookupPage)
	for i := range columns {
		columns[i], err = stored.readAll(ctx, i)
		if err != nil {
			return nil, err
		}
	}
	return columns, nil
}

func (j *btreeJoin) openLike(ctx context.Context, part *Segment, name string, like *file) (*file, error) {
	f, err := part.open(ctx, name)
	if err != nil {
		return nil, err
	}
	if f.Version != j.to.Version || !sameColumnTypes(f, like) {
		_ = f.Close()
		return nil, errs.Corrupt("%s does not have the table's format and the columns of %s", f.Name(), like.Name())
	}
	return f, nil
}

// joinEntries returns the row of the whole at which each part starts, and then its number of rows.
func (j *btreeJoin) joinEntries(ctx context.Context) ([]int64, error) {
	starts := make([]int64, len(j.parts)+1)
	return starts, j.to.join(ctx, btreeEntries, j.to.Version, j.old.entries[0], func(out joinedFile) error {
		for i := range j.parts {
			entries, err := j.openEntries(ctx, i)
			if err != nil {
				return err
			}
			starts[i+1] = starts[i] + entries.Rows
			err = out.parts.AppendFile(ctx, entries.File)
			_ = entries.Close()
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func (j *btreeJoin) openEntries(ctx context.Context, part int) (*file, error) {
	return j.openLike(ctx, j.parts[part].Scratch, btreeEntries, j.old.entries[0])
}

// partPages is what a part adds to the lookup file of the whole.
type partPages struct {
	// lookup is set if the part's own pages are pages of the whole.
	lookup []*array.Array
	// Otherwise runs has its entries, cut where those pages end, and ends the first and the last value of each run.
	runs []entryRun
	ends *array.Array
}

// entryRun is some entries of one page.
type entryRun struct{ rows, nulls int }

// findBounds works out the lookup file for the entries of all parts in one file.
func (j *btreeJoin) findBounds(ctx context.Context, starts []int64) error {
	found := make([]partPages, len(j.parts))
	err := parallel.Do(ctx, parallel.Threads(0), len(j.parts), func(_, i int) (err error) {
		found[i], err = j.pagesOf(ctx, starts, i)
		return err
	})
	if err != nil {
		return err
	}
	for _, part := range found {
		if part.lookup != nil {
			j.bounds.addPages(part.lookup)
		}
		j.bounds.addRuns(part.ends, part.runs)
	}
	j.bounds.endPage()
	return nil
}

// hasWholePages reports whether a part's own pages are pages of the whole.
func (j *btreeJoin) hasWholePages(starts []int64, part int) bool {
	pageSize := int64(j.old.pageSize)
	endsPage := part == len(j.parts)-1 || starts[part+1]%pageSize == 0
	return starts[part]%pageSize == 0 && endsPage
}

func (j *btreeJoin) pagesOf(ctx context.Context, starts []int64, part int) (partPages, error) {
	if j.hasWholePages(starts, part) {
		lookup, err := j.readLookup(ctx, j.parts[part].Scratch)
		return partPages{lookup: lookup}, err
	}
	// No part can know where the pages of the whole start: that depends on how many entries all before it drop.
	// Nor will wider bounds do, since Lance takes it that those of two pages do not overlap.
	pageSize := int64(j.old.pageSize)
	hint, err := j.parts[part].hint()
	if err != nil {
		return partPages{}, err
	}
	if hint == nil {
		return j.readPageEnds(ctx, part, starts[part]%pageSize)
	}
	found, err := decodePartPages(hint, j.old.keyType(), starts[part], starts[part+1], pageSize)
	return found, errs.At(err, "%s", j.parts[part].Scratch.Dir)
}

// readPageEnds takes how many entries of earlier parts are in the page in which a part starts.
func (j *btreeJoin) readPageEnds(ctx context.Context, part int, filled int64) (partPages, error) {
	entries, err := j.openEntries(ctx, part)
	if err != nil {
		return partPages{}, err
	}
	defer entries.Close()
	if entries.Rows == 0 {
		return partPages{}, nil
	}
	column, err := entries.OpenColumn(ctx, entries.columns, btreeValuesColumn)
	if err != nil {
		return partPages{}, err
	}
	column.Expect(ctx, 0, entries.Rows)
	found := partPages{ends: array.New(column.Type)}
	if err := column.Read(ctx, found.ends, 0, 1); err != nil {
		return partPages{}, err
	}
	pageSize := int64(j.bounds.pageSize)
	for start := -filled; start < entries.Rows; start += pageSize {
		within := entryRange{entries, max(start, 0), min(start+pageSize, entries.Rows)}
		// The last value of a run and the first of the next are nearly always in one chunk.
		wanted := min(entries.Rows-within.end+1, 2)
		if err := column.Read(ctx, found.ends, within.end-1, int(wanted)); err != nil {
			return partPages{}, err
		}
		nulls, err := within.countNulls(ctx, found.ends, 2*len(found.runs))
		if err != nil {
			return partPages{}, err
		}
		found.runs = append(found.runs, entryRun{rows: int(within.end - within.first), nulls: nulls})
	}
	return found, nil
}

// countNulls takes the position of the range's first and last value in ends. It reads only where the nulls end.
func (r entryRange) countNulls(ctx context.Context, ends *array.Array, at int) (int, error) {
	if !ends.IsNull(at) {
		return 0, nil
	}
	if ends.IsNull(at + 1) {
		return int(r.end - r.first), nil
	}
	values, err := r.scanValues(ctx, false, scanBytes)
	if err != nil {
		return 0, err
	}
	nulls := 0
	err = values.Each(ctx, func() error {
		nulls += values.Batch[0].NullCount(0, values.Rows)
		return nil
	})
	return nulls, err
}
