package index

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"math"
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

// The columns of a file of entries.
const (
	btreeValuesColumn = iota
	btreeIDsColumn
)

// The columns of a lookup file.
const (
	lookupMin = iota
	lookupMax
	lookupNulls
	lookupPage
)

var btreeLookupColumns = []string{"min", "max", "null_count", "page_idx"}

// btreeRange is the id of a range and the number of its pages, as a lookup file lists them.
type btreeRange [2]uint64

func rangeFile(id uint64) string { return fmt.Sprintf("part_%d_%s", id, btreeEntries) }

var btreeType = &Type{
	Name:           "BTREE",
	details:        "BTreeIndexDetails",
	newestVersion:  1,
	holdsAddresses: fromVersion(1),
	Translated:     true,
	FindsValues:    true,
	ProvesCoverage: true,
	anyOffsets:     true,
	valueColumns:   []string{"values", "min", "max"},

	check:     checkBTrees,
	keyType:   btreeKeyType,
	rewrite:   rewriteBTree,
	scan:      scanBTree,
	addresses: btreeAddresses,
	split:     btreeSplitter,

	checkBuild:   checkBTreeBuild,
	build:        buildBTree,
	storedValues: btreeValues,
}

type btree struct {
	lookup   *file
	entries  []*file
	pageSize int
	// plainName says that the files are just page_data.lance and page_lookup.lance.
	plainName bool
}

func (b *btree) close() {
	closeEach(b.entries)
	_ = b.lookup.Close()
}

func (b *btree) keyType() *array.Type { return b.entries[0].columns[btreeValuesColumn] }

func openBTree(ctx context.Context, s *Segment) (*btree, error) {
	if err := s.checkFiles(btreeEntries, btreeLookup); err != nil {
		return nil, err
	}
	prefix := btreePrefix(s.Files)
	lookup, err := s.open(ctx, prefix+btreeLookup, btreeLookupColumns...)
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

// btreePrefix is "", unless the segment is one part of a distributed build that was never merged.
func btreePrefix(files []string) string {
	var prefixes []string
	for _, name := range files {
		if prefix, isLookup := strings.CutSuffix(name, btreeLookup); isLookup {
			prefixes = append(prefixes, prefix)
		}
	}
	if len(prefixes) != 1 {
		return ""
	}
	return prefixes[0]
}

func (b *btree) openEntries(ctx context.Context, s *Segment, prefix string) error {
	var err error
	b.pageSize, err = strconv.Atoi(cmp.Or(b.lookup.metadata("batch_size"), "4096"))
	if err != nil || b.pageSize < 1 || b.pageSize > math.MaxInt32 {
		return errs.Corrupt("%s has the batch size %.20q", b.lookup.Name(), b.lookup.metadata("batch_size"))
	}
	names, err := b.entryFiles(prefix)
	if err != nil {
		return err
	}
	if err := b.lookup.wantTypes(lookupNulls, "uint32", "uint32"); err != nil {
		return err
	}
	for _, name := range names {
		entries, err := s.open(ctx, name, "values")
		if err != nil {
			return err
		}
		b.entries = append(b.entries, entries)
		if err := b.checkColumns(entries); err != nil {
			return err
		}
	}
	return nil
}

func (b *btree) checkColumns(entries *file) error {
	// Lance 0.30 called the column of addresses row_ids.
	if entries.find("ids") != btreeIDsColumn && entries.find("row_ids") != btreeIDsColumn {
		return errs.Unsupported("%s does not have the columns values, ids", entries.Name())
	}
	if err := entries.wantTypes(btreeIDsColumn, "uint64"); err != nil {
		return err
	}
	keys, bounds := entries.columns[btreeValuesColumn], b.lookup.columns
	hasOthers := len(entries.columns) != 2 || len(bounds) != len(btreeLookupColumns)
	if hasOthers || !keys.IsScalar() || !sameValues(keys, bounds[lookupMin], bounds[lookupMax], b.keyType()) {
		return errs.Unsupported("%s has columns that are not those of a BTREE", entries.Name())
	}
	return nil
}

// sameValues reports whether rows of any of the types can be appended to any other.
func sameValues(first *array.Type, others ...*array.Type) bool {
	differs := func(t *array.Type) bool { return t.Arrow.Fingerprint() != first.Arrow.Fingerprint() }
	return !slices.ContainsFunc(others, differs)
}

func sameColumnTypes(a, b *file) bool {
	return slices.EqualFunc(a.columns, b.columns, func(a, b *array.Type) bool { return sameValues(a, b) })
}

func (b *btree) entryFiles(prefix string) ([]string, error) {
	if prefix != "" || b.lookup.metadata(rangesKey) != "true" {
		return []string{prefix + btreeEntries}, nil
	}
	var ranges []btreeRange
	if err := json.Unmarshal([]byte(b.lookup.metadata(rangePagesKey)), &ranges); err != nil || len(ranges) == 0 {
		return nil, errs.Corrupt("%s does not list its ranges", b.lookup.Name())
	}
	var names []string
	for _, part := range ranges {
		names = append(names, rangeFile(part[0]))
	}
	return names, nil
}

func btreeKeyType(ctx context.Context, s *Segment) (*array.Type, error) {
	b, err := openBTree(ctx, s)
	if err != nil {
		return nil, err
	}
	defer b.close()
	return b.keyType(), nil
}

func checkBTrees(ctx context.Context, segments []*Segment) error {
	var first *array.Type
	var rows int64
	for _, s := range segments {
		b, err := openBTree(ctx, s)
		if err != nil {
			return err
		}
		b.close()
		first = cmp.Or(first, b.keyType())
		if !sameValues(first, b.keyType()) {
			return notMergeable("their keys differ in type")
		}
		for _, entries := range b.entries {
			rows += entries.Rows
		}
	}
	return checkKeysFit(first, segments, rows)
}

func btreeAddresses(ctx context.Context, s *Segment, visit func([]uint64) error) error {
	b, err := openBTree(ctx, s)
	if err != nil {
		return err
	}
	defer b.close()
	visitBatch := func(batch []*array.Array) error { return visit(array.Values[uint64](batch[0])) }
	for _, entries := range b.entries {
		if err := entries.each(ctx, visitBatch, btreeIDsColumn); err != nil {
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
	bounds := newBTreeBounds(b)
	last := array.New(b.keyType())
	var all []uint32
	for _, entries := range b.entries {
		err := entries.each(ctx, func(batch []*array.Array) error {
			values := batch[btreeValuesColumn]
			if !isSortedAfter(last, values) {
				return errs.Corrupt("the values of %s are not sorted", entries.Name())
			}
			last.Reset().AppendRange(values, values.Len-1, values.Len)
			all = firstRows(all, values.Len)
			bounds.add(values, all)
			return visit(array.Values[uint64](batch[btreeIDsColumn]))
		}, btreeValuesColumn, btreeIDsColumn)
		if err != nil {
			return err
		}
		bounds.endPage()
	}
	return bounds.compare(ctx, b.lookup)
}

// isSortedAfter takes the value that came before the others, or none.
func isSortedAfter(last, values *array.Array) bool {
	if last.Len > 0 && array.Compare(last, 0, values, 0) > 0 {
		return false
	}
	for row := 1; row < values.Len; row++ {
		if array.Compare(values, row-1, values, row) > 0 {
			return false
		}
	}
	return true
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
