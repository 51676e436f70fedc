package index

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// A BTREE is its entries, sorted by value with nulls first, and a lookup file with
// the first value, the last value and the nulls of each page of batch_size entries.
// One that was built in ranges has a file of entries for each, which starts a new page.

const (
	btreeEntries = "page_data.lance"
	btreeLookup  = "page_lookup.lance"

	rangesKey     = "range_partitioned"
	rangePagesKey = "page_num_per_range_partition"
)

var btreeType = &Type{
	Name:           "BTREE",
	details:        "BTreeIndexDetails",
	newestVersion:  1,
	holdsAddresses: fromVersion(1),
	Translated:     true,
	ProvesCoverage: true,

	check:     checkBTrees,
	rewrite:   rewriteBTree,
	scan:      scanBTree,
	addresses: btreeAddresses,
}

type btree struct {
	lookup    *file
	entries   []*file
	pageSize  int
	plainName bool
}

func (b *btree) close() {
	for _, f := range append(b.entries, b.lookup) {
		_ = f.Close()
	}
}

func openBTree(ctx context.Context, s *Segment) (*btree, error) {
	if err := s.checkFiles(btreeEntries, btreeLookup); err != nil {
		return nil, err
	}
	prefix := ""
	if parts := slices.DeleteFunc(slices.Clone(s.Files), func(name string) bool { return !strings.HasSuffix(name, btreeLookup) }); len(parts) == 1 {
		prefix = strings.TrimSuffix(parts[0], btreeLookup)
	}
	lookup, err := s.open(ctx, prefix+btreeLookup, "min", "max", "null_count", "page_idx")
	if err != nil {
		return nil, err
	}
	b := &btree{lookup: lookup, plainName: prefix == "" && lookup.metadata(rangesKey) != "true"}
	if err := b.openEntries(ctx, s, prefix); err != nil {
		b.close()
		return nil, err
	}
	return b, nil
}

func (b *btree) openEntries(ctx context.Context, s *Segment, prefix string) error {
	names, err := b.entryFiles(prefix)
	if err != nil {
		return err
	}
	if err := b.lookup.wantTypes(2, "uint32", "uint32"); err != nil {
		return err
	}
	for _, name := range names {
		entries, err := s.open(ctx, name, "values")
		if err != nil {
			return err
		}
		b.entries = append(b.entries, entries)
		// Lance 0.30 called the column of addresses row_ids.
		if entries.find("ids") != 1 && entries.find("row_ids") != 1 {
			return errs.Unsupported("%s does not have the columns values, ids", entries.Name())
		}
		if err := entries.wantTypes(1, "uint64"); err != nil {
			return err
		}
		keys := entries.columns[0]
		if len(entries.columns) != 2 || len(b.lookup.columns) != 4 || !keys.IsScalar() ||
			!sameValues(keys, b.lookup.columns[0], b.lookup.columns[1], b.entries[0].columns[0]) {
			return errs.Unsupported("%s has columns that are not those of a BTREE", entries.Name())
		}
	}
	return nil
}

// sameValues reports whether rows of any of the types can be appended to any other.
func sameValues(first *array.Type, others ...*array.Type) bool {
	return !slices.ContainsFunc(others, func(t *array.Type) bool { return t.Arrow.Fingerprint() != first.Arrow.Fingerprint() })
}

func (b *btree) entryFiles(prefix string) (names []string, err error) {
	if b.pageSize, err = strconv.Atoi(cmp.Or(b.lookup.metadata("batch_size"), "4096")); err != nil || b.pageSize < 1 {
		return nil, errs.Corrupt("%s has the batch size %.20q", b.lookup.Name(), b.lookup.metadata("batch_size"))
	}
	if prefix != "" || b.lookup.metadata(rangesKey) != "true" {
		return []string{prefix + btreeEntries}, nil
	}
	var ranges [][2]uint64 // an id and its pages
	if err := json.Unmarshal([]byte(b.lookup.metadata(rangePagesKey)), &ranges); err != nil || len(ranges) == 0 {
		return nil, errs.Corrupt("%s does not list its ranges", b.lookup.Name())
	}
	for _, part := range ranges {
		names = append(names, fmt.Sprintf("part_%d_%s", part[0], btreeEntries))
	}
	return names, nil
}

func checkBTrees(ctx context.Context, segments []*Segment) error {
	var first *array.Type
	for _, s := range segments {
		b, err := openBTree(ctx, s)
		if err != nil {
			return err
		}
		b.close()
		if first = cmp.Or(first, b.entries[0].columns[0]); !sameValues(first, b.entries[0].columns[0]) {
			return notMergeable("their keys differ in type")
		}
	}
	return nil
}

func rewriteBTree(ctx context.Context, job *Job) error {
	var sources []*btreeSource
	for _, input := range job.Inputs {
		b, err := openBTree(ctx, input.Segment)
		if err != nil {
			return err
		}
		defer b.close()
		sources = append(sources, newBTreeSource(b, input, job))
	}
	first := sources[0]
	var pages *btreeWriter
	// whole says that no entry is dropped, so that the values and the lookup file stay as they are.
	whole := false
	err := job.Output.write(ctx, btreeEntries, job.Output.Version, first.entries[0], func(out *newFile) (err error) {
		if pages, err = newBTreeWriter(ctx, out, job, first.btree); err != nil {
			return err
		}
		if len(sources) > 1 {
			if err := mergeBTrees(ctx, sources, pages); err != nil {
				return err
			}
			return pages.finish()
		}
		if first.plainName && first.entries[0].Version == job.Output.Version {
			if whole, err = first.whileNoneIsDead(ctx, pages); err != nil {
				return err
			}
		}
		if whole {
			if err := pages.writeIDs(); err != nil {
				return err
			}
			return out.CopyColumn(ctx, 0, first.entries[0].File)
		}
		for {
			more, err := first.next(ctx)
			if err != nil {
				return err
			}
			if !more {
				return pages.finish()
			}
			if err := pages.add(first.values, first.rows, array.Values[uint64](first.live)); err != nil {
				return err
			}
		}
	})
	if err != nil {
		return err
	}
	if whole {
		return job.Output.copy(ctx, btreeLookup, job.Inputs[0].Segment, btreeLookup)
	}
	return job.Output.write(ctx, btreeLookup, job.Output.Version, first.lookup, func(out *newFile) error {
		delete(out.metadata, rangePagesKey)
		out.metadata[rangesKey] = []byte("false")
		return out.pages(pages.lookup...)
	})
}

// mergeBTrees takes runs from whichever source has the lowest value.
func mergeBTrees(ctx context.Context, sources []*btreeSource, pages *btreeWriter) error {
	var queue []*btreeSource // by next value
	compareNext := func(a, b *btreeSource) int {
		return array.Compare(a.values, int(a.rows[a.taken]), b.values, int(b.rows[b.taken]))
	}
	enqueue := func(s *btreeSource) error {
		for s.taken == len(s.rows) {
			if more, err := s.next(ctx); err != nil || !more {
				return err
			}
		}
		at, _ := slices.BinarySearchFunc(queue, s, compareNext)
		queue = slices.Insert(queue, at, s)
		return nil
	}
	for _, s := range sources {
		if err := enqueue(s); err != nil {
			return err
		}
	}
	for len(queue) > 0 {
		s, from := queue[0], queue[0].taken
		queue = slices.Delete(queue, 0, 1)
		for s.taken++; s.taken < len(s.rows) && (len(queue) == 0 || compareNext(s, queue[0]) <= 0); {
			s.taken++
		}
		if err := pages.add(s.values, s.rows[from:s.taken], array.Values[uint64](s.live)[from:s.taken]); err != nil {
			return err
		}
		if err := enqueue(s); err != nil {
			return err
		}
	}
	return nil
}

func btreeAddresses(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	b, err := openBTree(ctx, s)
	if err != nil {
		return err
	}
	defer b.close()
	for _, entries := range b.entries {
		err := entries.each(ctx, func(batch []*array.Array) error { return visit(array.Values[uint64](batch[0])) }, 1)
		if err != nil {
			return err
		}
	}
	return nil
}

// scanBTree also checks that the values are sorted and that the lookup file fits them.
func scanBTree(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	b, err := openBTree(ctx, s)
	if err != nil {
		return err
	}
	defer b.close()
	bounds, last := newBTreeBounds(b), array.New(b.entries[0].columns[0])
	for _, entries := range b.entries {
		var all []uint32
		err := entries.each(ctx, func(batch []*array.Array) error {
			values := batch[0]
			for row := range values.Len {
				if row == 0 && last.Len > 0 && array.Compare(last, 0, values, 0) > 0 || row > 0 && array.Compare(values, row-1, values, row) > 0 {
					return errs.Corrupt("the values of %s are not sorted", entries.Name())
				}
			}
			last.Reset().AppendRange(values, values.Len-1, values.Len)
			all = firstRows(all, values.Len)
			bounds.add(values, all)
			return visit(array.Values[uint64](batch[1]))
		}, 0, 1)
		if bounds.endPage(); err != nil {
			return err
		}
	}
	return bounds.compare(ctx, b.lookup)
}

// firstRows returns 0 to n-1, in the memory of an earlier result.
func firstRows(rows []uint32, n int) []uint32 {
	rows = rows[:cap(rows)]
	if len(rows) < n {
		rows = make([]uint32, n)
		for i := range rows {
			rows[i] = uint32(i)
		}
	}
	return rows[:n]
}
