package index

import (
	"context"
	"encoding/json"
	"errors"
	"math"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// A part of a BTREE is a range of its pages, of which it makes a small BTREE. The join copies their
// entries into one file. With Job.BTreeRanges those stay a file for each part, and the join only lists them.
//
// That is not the default, because of what stock Lance (13 to 15) does when it compacts a table in which all
// rows of one such file are deleted: it writes a range of no pages, and then panics on each query of the column.

var btreeSplitter = &splitter{mostParts: mostBTreeParts, rewritePart: rewriteBTreePart, join: joinBTree}

// HasRanges reports whether Job.BTreeRanges applies to the parts of a segment.
func HasRanges(s *Segment) bool { return s.Type == btreeType }

// mostBTreeParts does not cut a merge, whose inputs have their pages at different values.
func mostBTreeParts(ctx context.Context, segments []*Segment) (int, error) {
	if len(segments) > 1 {
		return 1, nil
	}
	b, err := openBTree(ctx, segments[0])
	if err != nil {
		return 0, err
	}
	defer b.close()
	return int(min(max(b.pages(), 1), math.MaxInt32)), nil
}

// pages counts those of all entries as if they were one file.
func (b *btree) pages() int64 {
	var rows int64
	for _, f := range b.entries {
		rows += f.Rows
	}
	return (rows + int64(b.pageSize) - 1) / int64(b.pageSize)
}

// rangesOf returns the entries of a part. None of the ranges is empty.
func (b *btree) rangesOf(part Part) []entryRange {
	firstPage, endPage := part.Range(b.pages())
	first := firstPage * int64(b.pageSize)
	end := endPage * int64(b.pageSize)
	var ranges []entryRange
	for _, f := range b.entries {
		within := entryRange{f, max(first, 0), min(end, f.Rows)}
		if within.first < within.end {
			ranges = append(ranges, within)
		}
		first -= f.Rows
		end -= f.Rows
	}
	return ranges
}

// rangeID is in the name of a part's file of entries. Lance numbers its own in this way.
func rangeID(part int) uint64 { return uint64(part) << 32 }

var errNoEntries = errors.New("no entry stays")

func rewriteBTreePart(ctx context.Context, job *Job, part Part, scratch *Output) (json.RawMessage, error) {
	old, err := openBTree(ctx, job.Inputs[0].Segment)
	if err != nil {
		return nil, err
	}
	defer old.close()
	folder, name := scratch, btreeEntries
	if job.BTreeRanges {
		folder, name = job.Output, rangeFile(rangeID(part.Number))
	}
	var pages *btreeWriter
	err = folder.write(ctx, name, job.Output.Version, old.entries[0], func(out *newFile) (err error) {
		pages, err = newBTreeWriter(ctx, out, job, old)
		if err != nil {
			return err
		}
		if err := newBTreeSource(old, job.Inputs[0], job, part).writeTo(ctx, pages); err != nil {
			return err
		}
		if job.BTreeRanges && pages.pages() == 0 {
			return errNoEntries // Lance cannot open a BTREE with an empty range
		}
		return nil
	})
	if err != nil && !errors.Is(err, errNoEntries) {
		return nil, err
	}
	return nil, pages.writeLookup(ctx, scratch, old, nil)
}

func joinBTree(ctx context.Context, job *Job, parts []WrittenPart) error {
	old, err := openBTree(ctx, job.Inputs[0].Segment)
	if err != nil {
		return err
	}
	defer old.close()
	j := &btreeJoin{newBTreeBounds(old), old}
	if job.BTreeRanges {
		return j.listRanges(ctx, job.Output, parts)
	}
	err = job.Output.write(ctx, btreeEntries, job.Output.Version, old.entries[0], func(out *newFile) error {
		for i, part := range parts {
			if err := j.copyPart(ctx, out, job.Output, part.Scratch, i == len(parts)-1); err != nil {
				return err
			}
		}
		return nil
	})
	if err != nil {
		return err
	}
	j.endPage()
	return j.writeLookup(ctx, job.Output, old, nil)
}

// btreeJoin works out the lookup file of all parts.
type btreeJoin struct {
	*btreeBounds
	old *btree
}

func (j *btreeJoin) listRanges(ctx context.Context, to *Output, parts []WrittenPart) error {
	var ranges []btreeRange
	for i, part := range parts {
		before := j.pages()
		if err := j.addLookup(ctx, part.Scratch); err != nil {
			return err
		}
		if pages := j.pages() - before; pages > 0 {
			ranges = append(ranges, btreeRange{rangeID(i), uint64(pages)})
		}
	}
	if len(ranges) == 0 {
		if err := to.write(ctx, btreeEntries, to.Version, j.old.entries[0], func(*newFile) error { return nil }); err != nil {
			return err
		}
	}
	return j.writeLookup(ctx, to, j.old, ranges)
}

// addLookup takes over the pages of a part, which starts a new one.
func (j *btreeJoin) addLookup(ctx context.Context, part *Segment) error {
	stored, err := part.open(ctx, btreeLookup, btreeLookupColumns...)
	if err != nil {
		return err
	}
	defer stored.Close()
	if !sameColumnTypes(stored, j.old.lookup) {
		return errs.Corrupt("%s does not have the columns of %s", stored.Name(), j.old.lookup.Name())
	}
	return stored.each(ctx, func(batch []*array.Array) error {
		j.addPages(batch)
		return nil
	}, lookupMin, lookupMax, lookupNulls)
}

func (j *btreeJoin) copyPart(ctx context.Context, out *newFile, to *Output, part *Segment, isLast bool) error {
	entries, err := part.open(ctx, btreeEntries)
	if err != nil {
		return err
	}
	defer entries.Close()
	if entries.Version != to.Version || !sameColumnTypes(entries, j.old.entries[0]) {
		return errs.Corrupt("%s does not have the format and the columns of its index", entries.Name())
	}
	for column := range entries.columns {
		if err := out.CopyColumn(ctx, column, entries.File); err != nil {
			return err
		}
	}
	if j.filled == 0 && (isLast || entries.Rows%int64(j.pageSize) == 0) {
		return j.addLookup(ctx, part)
	}
	// Once entries have been dropped, the pages of the whole no longer start where those of a part do.
	values, err := entryRange{entries, 0, entries.Rows}.scanValues(ctx, true)
	if err != nil {
		return err
	}
	var all []uint32
	return values.Each(ctx, func() error {
		all = firstRows(all, values.Rows)
		j.add(values.Batch[0], all)
		return nil
	})
}
