package index_test

import (
	"cmp"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/testkit"
)

const btreePageSize = 64

// btreeEntry has a key that sorts as its value does. The key 0 is null.
type btreeEntry struct {
	key     int
	address uint64
}

func appendKey(a *array.Array, key int) {
	switch {
	case key == 0:
		a.AppendNulls(1)
	case a.Kind == array.Variable:
		a.AppendValue(fmt.Appendf(nil, "customer %06d", key))
	default:
		a.AppendValue(binary.LittleEndian.AppendUint64(nil, uint64(key-5000)))
	}
}

// sortedEntries has n rows of each fragment, address 0 among them.
func sortedEntries(n int, fragments ...uint64) (entries []btreeEntry) {
	random := rand.New(rand.NewPCG(fragments[0], 1))
	for _, fragment := range fragments {
		for offset := range uint64(n) {
			entries = append(entries, btreeEntry{max(random.IntN(20_000)-500, 0), fragment<<32 | offset})
		}
	}
	slices.SortStableFunc(entries, func(a, b btreeEntry) int { return a.key - b.key })
	return entries
}

func btreeFiles(
	keyType string, version lancefile.Version, parts ...[]btreeEntry,
) (lookup storedFile, entries []storedFile) {
	lookup = storedFile{version: version, metadata: map[string]string{"batch_size": fmt.Sprint(btreePageSize)}}
	lookup.columns = emptyColumns("min " + keyType + " max " + keyType + " null_count uint32 page_idx uint32")
	for _, part := range parts {
		columns := emptyColumns("values " + keyType + " ids uint64")
		for page := range slices.Chunk(part, btreePageSize) {
			for _, entry := range page {
				appendKey(columns[0], entry.key)
				array.Append(columns[1], entry.address)
			}
			appendKey(lookup.columns[0], page[0].key)
			appendKey(lookup.columns[1], page[len(page)-1].key)
			array.Append(lookup.columns[2], uint32(columns[0].NullCount(columns[0].Len-len(page), columns[0].Len)))
			array.Append(lookup.columns[3], uint32(lookup.columns[3].Len))
		}
		entries = append(entries, storedFile{version: version, columns: columns})
	}
	return lookup, entries
}

func btreeSegment(
	t *testing.T, prefix, keyType string, version lancefile.Version, entries []btreeEntry,
) *index.Segment {
	s := emptySegment(t, "BTREE")
	lookup, files := btreeFiles(keyType, version, entries)
	lookup.addTo(s, prefix+"page_lookup.lance")
	files[0].addTo(s, prefix+"page_data.lance")
	return s
}

func sameColumns(a, b []*array.Array) bool {
	return slices.EqualFunc(a, b, func(a, b *array.Array) bool {
		sameValues := string(a.Data) == string(b.Data) && slices.Equal(a.Offsets, b.Offsets)
		return a.Len == b.Len && sameValues && a.NullCount(0, a.Len) == b.NullCount(0, b.Len)
	})
}

// wantBTree compares a segment with one that is built from the moved entries. Equal keys may come in any order.
func wantBTree(t *testing.T, s *index.Segment, keyType string, move rowMove, old []btreeEntry) {
	t.Helper()
	var entries []btreeEntry
	keyOf := map[uint64]int{}
	for _, entry := range old {
		if address := move(entry.address); address != index.Dead {
			entries = append(entries, btreeEntry{entry.key, address})
			keyOf[address] = entry.key
		}
	}
	slices.SortFunc(entries, func(a, b btreeEntry) int { return cmp.Compare(a.key, b.key) })
	wantLookup, wantEntries := btreeFiles(keyType, lancefile.V22, entries)
	lookup, got := readStored(t, s, "page_lookup.lance"), readStored(t, s, "page_data.lance")
	if !sameColumns(got.columns[:1], wantEntries[0].columns[:1]) || !sameColumns(lookup.columns, wantLookup.columns) {
		t.Fatalf("%d values in %d pages differ from the %d in %d that are wanted",
			got.columns[0].Len, lookup.columns[0].Len, len(entries), wantLookup.columns[0].Len)
	}
	if lookup.metadata["range_partitioned"] == "true" || lookup.metadata["batch_size"] != fmt.Sprint(btreePageSize) {
		t.Errorf("the lookup file has the metadata %v", lookup.metadata)
	}
	for row, address := range array.Values[uint64](got.columns[1]) {
		if keyOf[address] != entries[row].key {
			t.Fatalf("entry %d has the address %x, which is that of another key", row, address)
		}
	}
	wantScanned(t, s, array.Values[uint64](wantEntries[0].columns[1]))
}

func TestBTreesAreRewrittenAndMerged(t *testing.T) {
	first, second, third := sortedEntries(4000, 0, 1, 2, 3), sortedEntries(3000, 4), sortedEntries(1, 5)
	eachMoveAndBudget(t, func(t *testing.T, job index.Job, version lancefile.Version, move rowMove) {
		for _, keyType := range []string{"int64", "string"} {
			segments := []*index.Segment{
				btreeSegment(t, "", keyType, version, first),
				btreeSegment(t, "part_7_", keyType, lancefile.V20, second),
				btreeSegment(t, "", keyType, version, nil),
				btreeSegment(t, "", keyType, version, third),
			}
			wantBTree(t, rewritten(t, job, version, move, segments[0]), keyType, move, first)
			wantBTree(t, rewritten(t, job, version, move, segments[1]), keyType, move, second)
			wantBTree(t, rewritten(t, job, version, move, segments[2]), keyType, move, nil)
			merged := rewritten(t, job, version, move, segments...)
			wantBTree(t, merged, keyType, move, slices.Concat(first, second, third))
		}
	})
}

func TestAMergeOfManyBTreesKeepsEqualValuesInTheOrderOfItsInputs(t *testing.T) {
	const inputs = 20
	for name, keyOf := range map[string]func(key, input int) int{
		"mixed":      func(key, _ int) int { return key },
		"few values": func(key, _ int) int { return key / 7000 },
		"apart":      func(key, input int) int { return key + 20_000*(inputs-input) },
	} {
		for _, keyType := range []string{"int64", "string"} {
			var segments []*index.Segment
			var all []btreeEntry
			for input := range inputs {
				entries := sortedEntries(1+150*input, uint64(input))
				for i := range entries {
					entries[i].key = keyOf(entries[i].key, input)
				}
				segments = append(segments, btreeSegment(t, "", keyType, lancefile.V22, entries))
				all = append(all, entries...)
			}
			slices.SortStableFunc(all, func(a, b btreeEntry) int { return a.key - b.key })
			_, want := btreeFiles(keyType, lancefile.V22, all)
			stay := func(address uint64) uint64 { return address }
			for budget, job := range scalarBudgets {
				merged := rewritten(t, job, lancefile.V22, stay, segments...)
				if !sameColumns(readStored(t, merged, "page_data.lance").columns, want[0].columns) {
					t.Errorf("%s, %s, %s: the entries differ", name, keyType, budget)
				}
			}
		}
	}
}

// Addresses are written ahead of their values while it seems that the values can be copied.
func TestBTreeWhoseFirstDeadEntryComesLate(t *testing.T) {
	entries := sortedEntries(10_000, 0, 1)
	s := btreeSegment(t, "", "string", lancefile.V22, entries)
	for _, late := range []int{333, 15_000, len(entries) - 1} {
		move := spread(func(address uint64) bool { return address == entries[late].address })
		wantBTree(t, rewritten(t, scalarBudgets["tiny"], lancefile.V22, move, s), "string", move, entries)
	}
}

func TestBTreeBuiltInRanges(t *testing.T) {
	entries := sortedEntries(500, 0, 1, 2)
	eachMoveAndBudget(t, func(t *testing.T, job index.Job, version lancefile.Version, move rowMove) {
		s := emptySegment(t, "BTREE")
		lookup, files := btreeFiles("int64", version, entries[:100], nil, entries[100:])
		lookup.metadata["range_partitioned"] = "true"
		lookup.metadata["page_num_per_range_partition"] = "[[2,2],[9,0],[10,22]]"
		lookup.addTo(s, "page_lookup.lance")
		for i, id := range []int{2, 9, 10} {
			files[i].addTo(s, fmt.Sprintf("part_%d_page_data.lance", id))
		}
		testkit.Must(scannedAddresses(t, s))
		wantBTree(t, rewritten(t, job, version, move, s), "int64", move, entries)
	})
}

func TestScanFindsWhatWouldMakeLookupsMiss(t *testing.T) {
	entries := sortedEntries(1000, 1)
	swapped := slices.Clone(entries)
	swapped[500], swapped[700] = swapped[700], swapped[500]
	for phrase, stored := range map[string][]btreeEntry{
		"do not fit its values":            slices.Delete(slices.Clone(entries), 200, 210),
		"the bounds of page 0":             entries[1:],
		"lists 16 pages, but there are 15": entries[:950],
		"are not sorted":                   swapped,
	} {
		s := btreeSegment(t, "", "int64", lancefile.V21, entries)
		_, files := btreeFiles("int64", lancefile.V21, stored)
		files[0].addTo(s, "page_data.lance")
		_, err := scannedAddresses(t, s)
		testkit.WantError(t, err, errs.ErrCorrupt, phrase)
	}
}

func TestScanRefusesAMinimumWithinThePageBefore(t *testing.T) {
	entries := sortedEntries(1000, 1)
	const first = 3 * btreePageSize
	for minimum, harmless := range map[int]bool{entries[first-1].key: true, entries[first-20].key: false} {
		s := emptySegment(t, "BTREE")
		_, files := btreeFiles("int64", lancefile.V21, entries)
		files[0].addTo(s, "page_data.lance")
		widened := slices.Clone(entries)
		widened[first].key = minimum
		lookup, _ := btreeFiles("int64", lancefile.V21, widened)
		lookup.addTo(s, "page_lookup.lance")
		_, err := scannedAddresses(t, s)
		if harmless {
			testkit.Check(err)
		} else {
			testkit.WantError(t, err, errs.ErrCorrupt, "the bounds of page 3")
		}
	}
}

func TestBTreesAreRefusedByName(t *testing.T) {
	numbers := btreeSegment(t, "", "int64", lancefile.V22, nil)
	texts := btreeSegment(t, "", "string", lancefile.V22, nil)
	testkit.WantError(t, index.Check(t.Context(), numbers, texts), index.ErrNotMergeable, "keys differ in type")
	for _, columns := range []string{
		"values int64 ids uint32", "values int32 ids uint64", "ids uint64", "values int64 ids uint64 more bool",
	} {
		storedFile{columns: emptyColumns(columns)}.addTo(numbers, "page_data.lance")
		testkit.WantError(t, index.Check(t.Context(), numbers), errs.ErrUnsupported, "page_data.lance")
	}
	for key, value := range map[string]string{"batch_size": "0", "range_partitioned": "true"} {
		lookup, _ := btreeFiles("string", lancefile.V22)
		lookup.metadata[key] = value
		lookup.addTo(texts, "page_lookup.lance")
		err := index.Check(t.Context(), texts)
		testkit.WantError(t, err, errs.ErrCorrupt, "page_lookup.lance", strings.Split(key, "_")[0])
	}
}

func TestBTreeWhoseAddressesAreCalledRowIDs(t *testing.T) {
	entries := sortedEntries(100, 0)
	lookup, files := btreeFiles("int64", lancefile.V20, entries)
	files[0].columns[1].Field.Name = "row_ids"
	old := emptySegment(t, "BTREE")
	lookup.addTo(old, "page_lookup.lance")
	files[0].addTo(old, "page_data.lance")
	made := rewritten(t, index.Job{Memory: 1, Batch: 50}, lancefile.V20, rowMoves["none dead"], old)
	wantScanned(t, made, rowsOfFragment(0, 100))
}
