package lancefile_test

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

const (
	batchBytes = 32 << 10
	largeBytes = 24 << 10
)

// countingFile counts the bytes that are read of it.
type countingFile struct {
	store.Bytes
	read int
}

func (f *countingFile) ReadRange(ctx context.Context, dst []byte, offset int64) error {
	f.read += len(dst)
	return f.Bytes.ReadRange(ctx, dst, offset)
}

// unevenColumn is a type with two kinds of row.
type unevenColumn struct {
	values       arrow.DataType
	settings     string
	small, large func(a *array.Array, row int)
}

func appendNull(a *array.Array, _ int) { a.AppendNulls(1) }

func appendWord(a *array.Array, row int) { a.AppendValue(fmt.Appendf(nil, "w%d", row)) }

func appendProse(a *array.Array, row int) {
	a.AppendValue(bytes.Repeat(fmt.Appendf(nil, "%07d ", row), largeBytes/8))
}

func appendNoise(a *array.Array, row int) {
	value := make([]byte, largeBytes)
	_, _ = rand.NewChaCha8([32]byte{byte(row), byte(row >> 8)}).Read(value) // it never fails
	a.AppendValue(value)
}

func appendNumber(a *array.Array, row int) { array.Append(a, int64(row)) }

// oneOf repeats a few values.
func oneOf(few int, value func(*array.Array, int)) func(*array.Array, int) {
	return func(a *array.Array, row int) { value(a, row%few) }
}

// listOf repeats an item.
func listOf(n int, item func(*array.Array, int)) func(*array.Array, int) {
	return func(a *array.Array, row int) {
		for range n {
			item(a.Items[0], row)
		}
		a.Offsets = append(a.Offsets, a.Items[0].Len)
		a.Len++
	}
}

func structOf(member func(*array.Array, int)) func(*array.Array, int) {
	return func(a *array.Array, row int) {
		for _, items := range a.Items {
			member(items, row)
		}
		a.Len++
	}
}

func unevenColumns() map[string]unevenColumn {
	text, number := arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64
	pair := arrow.StructOf(fieldWith("a", text, "compression zstd"), fieldWith("b", text, ""))
	keyed := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: text}
	longList := listOf(largeBytes/8, appendNumber)
	return map[string]unevenColumn{
		"plain":            {arrow.BinaryTypes.LargeBinary, "", appendNull, appendNoise},
		"symbols":          {text, "compression fsst", appendWord, appendProse},
		"zstd":             {text, "compression zstd", appendWord, appendProse},
		"lz4":              {text, "compression lz4", appendWord, appendProse},
		"repeated":         {text, "", oneOf(3, appendWord), oneOf(2, appendProse)},
		"constant":         {text, "", appendNull, oneOf(1, appendProse)},
		"dictionary":       {keyed, "", appendNull, oneOf(7, appendProse)},
		"runs":             {arrow.ListOf(number), "", listOf(0, nil), longList},
		"null items":       {arrow.ListOf(number), "", appendNull, listOf(largeBytes/8, appendNull)},
		"lists of lists":   {arrow.ListOf(arrow.ListOf(number)), "", appendNull, listOf(largeBytes/8, listOf(0, nil))},
		"lists of strings": {arrow.ListOf(text), "", listOf(1, appendWord), listOf(2, oneOf(2, appendProse))},
		"structs":          {pair, "", structOf(appendWord), structOf(appendProse)},
	}
}

// unevenOrders say which of the rows are large.
var unevenOrders = map[string]func(row int) bool{
	"last":      func(row int) bool { return row >= unevenRows-40 },
	"first":     func(row int) bool { return row < 40 },
	"in bursts": func(row int) bool { return row%1500 >= 1490 },
}

const unevenRows = 6000

// pages ends a page where the large rows come last, so that some pages have one kind alone.
func (c unevenColumn) pages(isLarge func(row int) bool) []*array.Array {
	t := columnOf(fieldWith("c", c.values, c.settings))
	pages := []*array.Array{array.New(t)}
	for row := range unevenRows {
		if row == unevenRows-40 {
			pages = append(pages, array.New(t))
		}
		if page := pages[len(pages)-1]; isLarge(row) {
			c.large(page, row)
		} else {
			c.small(page, row)
		}
	}
	return pages
}

// scanCost is what a scan took.
type scanCost struct{ batches, decoded int }

// checkBatches compares the rows of some columns with those wanted, and the batches with their bound.
func checkBatches(t *testing.T, want []string, columns ...*lancefile.Column) (cost scanCost) {
	t.Helper()
	var sources []lancefile.Source
	var types []*array.Type
	for _, column := range columns {
		sources = append(sources, column)
		types = append(types, column.Type)
	}
	scanner := lancefile.NewScanner(sources, types, 0, int64(len(want)), batchBytes)
	rows := 0
	testkit.Check(scanner.Each(t.Context(), func() error {
		size := 0
		for _, column := range scanner.Batch {
			size += column.RangeSize(0, column.Len)
			wantRows(t, column, want[rows:rows+scanner.Rows])
		}
		// The marks of null lists are not counted in format 2.0.
		if scanner.Rows > 1 && size > 2*batchBytes+scanner.Rows {
			t.Fatalf("%d rows from %d on take %d bytes, in batches of %d", scanner.Rows, rows, size, batchBytes)
		}
		rows += scanner.Rows
		cost.batches++
		cost.decoded += size
		return nil
	}))
	if rows != len(want) {
		t.Fatalf("%d rows, want %d", rows, len(want))
	}
	return cost
}

func openCounted(t *testing.T, data []byte) (*lancefile.Column, *countingFile) {
	counted := &countingFile{Bytes: store.Bytes{Location: "test.lance", Data: data}}
	file := testkit.Must(lancefile.Open(t.Context(), counted, 100))
	return testkit.Must(file.OpenColumn(t.Context(), testkit.Must(file.Columns()), 0)), counted
}

func TestBatchesOfUnevenRowsKeepToTheirSize(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		var e lancefile.Encoder
		for name, c := range unevenColumns() {
			for order, isLarge := range unevenOrders {
				t.Run(name+" "+order, func(t *testing.T) {
					pages := c.pages(isLarge)
					data := testkit.Must(writeColumn(&e, version, pages...))
					column, file := openCounted(t, data)
					cost := checkBatches(t, rowsOf(pages...), column)
					if most := 3*cost.decoded/batchBytes + 40; cost.batches > most {
						t.Errorf("%d batches for %d bytes, want at most %d", cost.batches, cost.decoded, most)
					}
					if most := 2 * (len(data) + cost.decoded); file.read > most {
						t.Errorf("read %d bytes for %d stored and %d decoded", file.read, len(data), cost.decoded)
					}
				})
			}
		}
	})
}

func TestColumnsShareTheSizeOfABatch(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		pages := unevenColumns()["repeated"].pages(unevenOrders["in bursts"])
		data := testkit.Must(writeColumn(new(lancefile.Encoder), version, pages...))
		checkBatches(t, rowsOf(pages...), openColumn(t, data, 0), openColumn(t, data, 0), openColumn(t, data, 0))
	})
}

func TestEvenRowsAreReadOnceInFullBatches(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		page := array.New(columnOf(fieldWith("c", arrow.BinaryTypes.Binary, "")))
		for row := range 2000 {
			page.AppendValue(fmt.Appendf(nil, "%0500d", row))
		}
		data := testkit.Must(writeColumn(new(lancefile.Encoder), version, page))
		column, file := openCounted(t, data)
		cost := checkBatches(t, rowsOf(page), column)
		if cost.batches > cost.decoded/batchBytes*11/10+1 || file.read > len(data)*101/100 {
			t.Errorf("%d batches for %d bytes, and %d read of %d", cost.batches, cost.decoded, file.read, len(data))
		}
	})
}

func TestBuffersTooLargeToHoldAreReadInParts(t *testing.T) {
	text := arrow.BinaryTypes.String
	keyed := &arrow.DictionaryType{IndexType: arrow.PrimitiveTypes.Int32, ValueType: text}
	for _, c := range []struct {
		version  lancefile.Version
		values   arrow.DataType
		settings string
	}{
		{lancefile.V20, text, "compression zstd"},
		{lancefile.V20, text, "compression lz4"},
		{lancefile.V20, keyed, ""},
		{lancefile.V21, keyed, ""},
		{lancefile.V22, keyed, ""},
		{lancefile.V22, keyed, "dict-values-compression zstd"},
	} {
		t.Run(fmt.Sprint(c.version, c.values, c.settings), func(t *testing.T) {
			const large = 1000
			column := unevenColumn{c.values, c.settings, appendNull, appendProse}
			pages := column.pages(func(row int) bool { return row >= 1000 && row < 1000+large })
			data := testkit.Must(writeColumn(new(lancefile.Encoder), c.version, pages...))
			opened, file := openCounted(t, data)
			checkBatches(t, rowsOf(pages...), opened)
			// Each batch reads its chunk of keys again, but none the large buffer.
			if file.read > 2*len(data)+large*2000 {
				t.Errorf("read %d bytes of %d", file.read, len(data))
			}

			opened = openColumn(t, data, 0)
			row := array.New(pages[0].Type)
			before := allocated()
			testkit.Check(opened.Read(t.Context(), row, 1500, 1))
			if used := allocated() - before; used > large*largeBytes/4 {
				t.Errorf("one row of a buffer of %d bytes took %d", large*largeBytes, used)
			}
			wantRows(t, row, rowsOf(pages[0].Slice(1500, 1501)))
		})
	}
}

func TestALongConstantIsNotHeldByItsPage(t *testing.T) {
	page := array.New(columnOf(fieldWith("c", arrow.BinaryTypes.Binary, "")))
	value := slices.Repeat([]byte("large"), 1<<20)
	page.AppendValue(value)
	page.AppendValue(value)
	column, file := openCounted(t, testkit.Must(writeColumn(new(lancefile.Encoder), lancefile.V22, page)))
	checkBatches(t, rowsOf(page), column)
	if reads := (file.read + len(value)/2) / len(value); reads != 2 {
		t.Errorf("the value was read %d times, want once for each of 2 rows", reads)
	}
}

func TestScannerLetsGoOfTheMemoryOfALargeRow(t *testing.T) {
	page := array.New(columnOf(fieldWith("c", arrow.BinaryTypes.Binary, "")))
	page.AppendValue(slices.Repeat([]byte("large"), 1<<20))
	for row := range 20_000 {
		appendWord(page, row)
	}
	column := openColumn(t, testkit.Must(writeColumn(new(lancefile.Encoder), lancefile.V21, page)), 0)
	types := []*array.Type{column.Type}
	scanner := lancefile.NewScanner([]lancefile.Source{column}, types, 0, int64(page.Len), batchBytes)
	testkit.Check(scanner.Each(t.Context(), func() error { return nil }))
	if held := scanner.Batch[0].Capacity(); held > 8*batchBytes {
		t.Errorf("the last batch holds %d bytes", held)
	}
}
