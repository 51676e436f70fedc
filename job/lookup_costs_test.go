package job

import (
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/table"
	"github.com/rowremap/remap/internal/recluster"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// blocksOf returns the live values of each so many physical rows of a column, nulls aside, and their live rows.
func blocksOf(t *testing.T, s *table.Snapshot, field *table.FieldColumn, size int) (values [][][]byte, rows []int) {
	for _, fragment := range s.Manifest.Fragments {
		reader := testkit.Must(s.OpenFragment(t.Context(), fragment, field.Column))
		deleted := testkit.Must(s.Deletions(t.Context(), fragment))
		scanner := reader.Scanner(0, int64(fragment.PhysicalRows), 1<<20)
		column := array.New(field.Field)
		testkit.Check(scanner.Each(t.Context(), func() error {
			column.AppendRange(field.Values(scanner.Batch[0]), 0, scanner.Rows)
			return nil
		}))
		testkit.Check(reader.Close())
		for offset := range column.Len {
			if offset%size == 0 {
				values = append(values, nil)
				rows = append(rows, 0)
			}
			if deleted.ContainsInt(offset) {
				continue
			}
			last := len(rows) - 1
			rows[last]++
			if !column.IsNull(offset) {
				values[last] = append(values[last], column.Value(offset))
			}
		}
	}
	return values, rows
}

// measureLookups looks up the value of every row of a column of trips15, and returns the mean of the rows read.
func measureLookups(t *testing.T, s *table.Snapshot, name string) float64 {
	field := testkit.Must(recluster.FindKeys(s, []string{name}))[0]
	byBounds := slices.Contains([]string{"destination", "week", "far.miles"}, name)
	size := 1024
	if byBounds || name == "batch" {
		size = 8192
	}
	blocks, rows := blocksOf(t, s, field, size)
	all := slices.Concat(blocks...)
	counts := map[string]int{}
	for _, value := range all {
		counts[string(value)]++
	}
	compare := field.Field.CompareValues
	var read int
	for i, block := range blocks {
		if len(block) == 0 {
			continue
		}
		reading := map[string]bool{}
		for _, value := range block {
			reading[string(value)] = true
		}
		if byBounds {
			low, high := slices.MinFunc(block, compare), slices.MaxFunc(block, compare)
			for value := range counts {
				if compare(low, []byte(value)) <= 0 && compare([]byte(value), high) <= 0 {
					reading[value] = true
				}
			}
		}
		for value := range reading {
			read += counts[value] * rows[i]
		}
	}
	return float64(read) / float64(len(all))
}

func latestOf(t *testing.T, root string) *table.Snapshot {
	return testkit.Must(table.Open(t.Context(), store.Local{}, root, 0))
}

func TestLookupCostsAreThoseMeasuredAfterASort(t *testing.T) {
	unsorted := map[string]float64{} // by column
	for _, key := range []ReclusterOptions{
		{By: []string{"destination"}},
		{By: []string{"region", "week"}},
		{By: []string{"day"}},
		{By: []string{"destination", "week"}, Curve: "hilbert"},
	} {
		key.Table = testkit.CopyTable(t, "trips15")
		before := latestOf(t, key.Table)
		costs := testkit.Must(Runtime{}.lookupCosts(t.Context(), before, key.By, key.Curve, ""))
		testkit.Must(Recluster(t.Context(), key))
		after := latestOf(t, key.Table)
		if costs[0].Column != key.By[0] || len(costs) < 6 {
			t.Fatalf("by %v: got %+v", key.By, costs)
		}
		for _, cost := range costs {
			if unsorted[cost.Column] == 0 {
				unsorted[cost.Column] = measureLookups(t, before, cost.Column)
			}
			now, sorted := unsorted[cost.Column], measureLookups(t, after, cost.Column)
			t.Logf("by %v: %+v; measured %.0f and %.0f", key.By, cost, now, sorted)
			isNear := func(estimate int64, measured float64) bool {
				return max(float64(estimate)/measured, measured/float64(estimate)) < 1.25
			}
			if !isNear(cost.RowsReadNow, now) || !isNear(cost.RowsReadAfter, sorted) {
				t.Errorf("by %v, the estimate for %s is off", key.By, cost.Column)
			}
			if cost.IsKey != slices.Contains(key.By, cost.Column) {
				t.Errorf("by %v: got %+v", key.By, cost)
			}
		}
	}
}

func TestLookupCostsTellWhichColumnsLoseAlsoInLittleMemory(t *testing.T) {
	s := latestOf(t, testkit.Data("tables", "trips15.lance"))
	for _, memory := range []int64{1 << 30, 4 << 20} {
		change := map[string]float64{}
		costs := testkit.Must(Runtime{Memory: memory}.lookupCosts(t.Context(), s, []string{"destination"}, "", ""))
		for _, cost := range costs {
			change[cost.Column] = float64(cost.RowsReadAfter) / float64(cost.RowsReadNow)
		}
		gain := max(change["destination"], change["region"], change["far.miles"])
		if change["id"] != 1 || min(change["day"], change["week"]) < 5 || gain > 0.25 {
			t.Errorf("in %d bytes, lookups change by the factors %v", memory, change)
		}
	}
}

func TestLookupCostsOfASortByIndex(t *testing.T) {
	options := ReclusterOptions{ByIndex: "vec_idx"}
	options.Table = testkit.CopyTable(t, "indexed13")
	before := testkit.Must(Runtime{}.lookupCosts(t.Context(), latestOf(t, options.Table), nil, "", "vec_idx"))
	if key := before[0]; key.Column != "vec" || !key.IsKey || key.RowsReadAfter > key.RowsReadNow/2 || before[1].IsKey {
		t.Errorf("got %+v", before)
	}
	testkit.Must(Recluster(t.Context(), options))
	after := testkit.Must(Runtime{}.lookupCosts(t.Context(), latestOf(t, options.Table), nil, "", "vec_idx"))
	if key := after[0]; max(key.RowsReadNow, key.RowsReadAfter) > min(key.RowsReadNow, key.RowsReadAfter)*3/2 {
		t.Errorf("after the sort, got %+v", key)
	}
}

func TestLookupCostsRefuseWhatIsNoKey(t *testing.T) {
	s := latestOf(t, testkit.Data("tables", "indexed13.lance"))
	_, err := Runtime{}.lookupCosts(t.Context(), s, nil, "", "none")
	testkit.WantError(t, err, errs.ErrInvalid, `no index "none"`)
	_, err = Runtime{}.lookupCosts(t.Context(), s, nil, "", "flag_idx")
	testkit.WantError(t, err, errs.ErrInvalid, "has no partitions")
	_, err = Runtime{}.lookupCosts(t.Context(), s, []string{"vec"}, "", "")
	testkit.WantError(t, err, errs.ErrInvalid, "has no order")
}
