package index_test

import (
	"fmt"
	"runtime"
	"slices"
	"strings"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/index"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/testkit"
)

// btreeMoves adds one that empties some parts in the middle.
func btreeMoves(entries []btreeEntry) map[string]rowMove {
	inGap := map[uint64]bool{}
	for _, entry := range entries[len(entries)/4 : len(entries)*3/4] {
		inGap[entry.address] = true
	}
	moves := map[string]rowMove{"a gap": spread(func(address uint64) bool { return inGap[address] })}
	for name, move := range rowMoves {
		moves[name] = move
	}
	return moves
}

// withManyAlike has nulls that fill several pages, and runs of equal keys that span parts.
func withManyAlike(entries []btreeEntry) []btreeEntry {
	for i := range entries {
		entries[i].key /= 5000
	}
	return entries
}

func eachBTreeCase(t *testing.T, test func(t *testing.T, old *index.Segment, c btreeCase)) {
	for _, entries := range [][]btreeEntry{sortedEntries(500, 0, 1, 2), withManyAlike(sortedEntries(400, 0, 1, 2))} {
		for keyType, version := range map[string]lancefile.Version{"int64": lancefile.V20, "string": lancefile.V22} {
			old := btreeSegment(t, "", keyType, version, entries)
			for name, move := range btreeMoves(entries) {
				t.Run(fmt.Sprint(len(entries), " ", keyType, " ", name), func(t *testing.T) {
					test(t, old, btreeCase{entries, keyType, version, move})
				})
			}
		}
	}
}

type btreeCase struct {
	entries []btreeEntry
	keyType string
	version lancefile.Version
	move    rowMove
}

func TestBTreeIsTheSameInAnyNumberOfParts(t *testing.T) {
	eachBTreeCase(t, func(t *testing.T, old *index.Segment, c btreeCase) {
		most := testkit.Must(index.MostParts(t.Context(), old))
		if want := (len(c.entries) + btreePageSize - 1) / btreePageSize; most != want {
			t.Errorf("at most %d parts of %d pages", most, want)
		}
		for _, of := range []int{2, 7, most} {
			made, _ := joinedOfParts(t, scalarBudgets["tiny"], c.version, c.move, of, old)
			wantBTree(t, made, c.keyType, c.move, c.entries)
		}
	})
}

func TestBTreeLeftInRanges(t *testing.T) {
	inRanges := scalarBudgets["tiny"]
	inRanges.BTreeRanges = true
	stay := func(address uint64) uint64 { return address }
	eachBTreeCase(t, func(t *testing.T, old *index.Segment, c btreeCase) {
		made, _ := joinedOfParts(t, inRanges, c.version, c.move, 7, old)
		listed := readStored(t, made, "page_lookup.lance").metadata["page_num_per_range_partition"]
		if strings.Contains(listed, ",0]") || len(made.Files) != 1+max(strings.Count(listed, "[")-1, 1) {
			t.Errorf("it has the files %v, and the ranges %s", made.Files, listed)
		}
		testkit.Must(scannedAddresses(t, made))
		// The next job cuts it elsewhere, and makes it one file again.
		again, _ := joinedOfParts(t, scalarBudgets["tiny"], c.version, stay, 3, made)
		wantBTree(t, again, c.keyType, c.move, c.entries)
	})
}

func TestBTreeWhoseValuesDecodeToFarMoreThanIsStored(t *testing.T) {
	const rows, keyBytes = 3000, 16 << 10
	s := emptySegment(t, "BTREE")
	lookup, _ := btreeFiles("string", lancefile.V22)
	lookup.metadata["batch_size"] = "4096"
	lookup.addTo(s, "page_lookup.lance")
	entries := storedFile{version: lancefile.V22, columns: emptyColumns("values string ids uint64")}
	key := slices.Repeat([]byte("k"), keyBytes)
	for row := range uint64(rows) {
		entries.columns[0].AppendValue(key)
		array.Append(entries.columns[1], row)
	}
	entries.addTo(s, "page_data.lance")

	job, _ := jobOf(t, index.Job{Memory: 1 << 20, Batch: rows}, lancefile.V22, nil, s)
	job.Inputs[0].Translate = dropAll
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	testkit.Check(index.Rewrite(t.Context(), job))
	runtime.ReadMemStats(&after)
	if allocated := after.TotalAlloc - before.TotalAlloc; allocated > rows*keyBytes/4 {
		t.Errorf("it allocated %d bytes for values of %d", allocated, rows*keyBytes)
	}
}
