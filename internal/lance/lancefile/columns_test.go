package lancefile_test

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"os"
	"slices"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/store"
	"github.com/rowremap/remap/internal/testkit"
)

// appendRow spells out all that a row holds, even under a null, where that must be blank.
func appendRow(dst []byte, a *array.Array, row int) []byte {
	dst = append(dst, '(')
	if a.IsNull(row) {
		dst = append(dst, "null"...)
	}
	from, to := row, row+1
	switch a.Kind {
	case array.Fixed, array.Variable:
		dst = append(binary.AppendUvarint(dst, uint64(len(a.Value(row)))), a.Value(row)...)
	case array.List:
		from, to = a.Offsets[row], a.Offsets[row+1]
	case array.FixedList:
		from, to = row*a.Width, (row+1)*a.Width
	}
	for _, child := range a.Items {
		for item := from; item < to; item++ {
			dst = appendRow(dst, child, item)
		}
	}
	return append(dst, ')')
}

func expand(a *array.Array) {
	a.Expand()
	for _, child := range a.Items {
		expand(child)
	}
}

func rowsOf(arrays ...*array.Array) (rows []string) {
	var row []byte
	for _, a := range arrays {
		expand(a)
		for i := range a.Len {
			row = appendRow(row[:0], a, i)
			rows = append(rows, string(row))
		}
	}
	return rows
}

func wantRows(t testing.TB, got *array.Array, want []string) {
	t.Helper()
	rows := rowsOf(got)
	if len(rows) != len(want) {
		t.Fatalf("%s: %d rows, want %d", got.Arrow, len(rows), len(want))
	}
	for i := range rows {
		if rows[i] != want[i] {
			t.Fatalf("%s: row %d is %.200q, want %.200q", got.Arrow, i, rows[i], want[i])
		}
	}
}

func writeColumn(e *lancefile.Encoder, version lancefile.Version, pages ...*array.Array) ([]byte, error) {
	var out bytes.Buffer
	w, err := lancefile.NewFileWriter(&out, version, []*array.Type{pages[0].Type})
	if err != nil {
		return nil, err
	}
	for _, page := range pages {
		if err := w.WritePage(e, 0, page); err != nil {
			return nil, err
		}
	}
	_, err = w.Finish(nil)
	return out.Bytes(), err
}

// openFile keeps a short tail, so that most bytes come through the read buffers.
func openFile(t testing.TB, data []byte) (*lancefile.File, error) {
	return lancefile.Open(t.Context(), store.Bytes{Location: "test.lance", Data: data}, 100)
}

func openColumn(t testing.TB, data []byte, i int) *lancefile.Column {
	file := testkit.Must(openFile(t, data))
	return testkit.Must(file.OpenColumn(t.Context(), testkit.Must(file.Columns()), i))
}

// checkReads scans a column, and then reads ranges at random into an array that may already have rows.
func checkReads(t *testing.T, g generator, column *lancefile.Column, want []string) {
	t.Helper()
	column.KeepSymbols = g.IntN(2) == 0
	all := array.New(column.Type)
	batchBytes := pick(g, 1<<14, 1<<20)
	types := []*array.Type{column.Type}
	scanner := lancefile.NewScanner([]lancefile.Source{column}, types, 0, int64(len(want)), batchBytes)
	if err := scanner.Each(t.Context(), func() error {
		all.AppendRange(scanner.Batch[0], 0, scanner.Rows)
		return nil
	}); err != nil {
		t.Fatal(column.Type.Arrow, err)
	}
	wantRows(t, all, want)
	for range 4 {
		var parts []string
		all.Reset()
		for range 2 {
			first := g.IntN(len(want))
			n := min(g.IntN(2<<g.IntN(11)), len(want)-first)
			if err := column.Read(t.Context(), all, int64(first), n); err != nil {
				t.Fatal(column.Type.Arrow, err)
			}
			parts = append(parts, want[first:first+n]...)
		}
		wantRows(t, all, parts)
	}
}

func checkRoundTrip(t *testing.T, g generator, e *lancefile.Encoder, pages []*array.Array) {
	t.Helper()
	want := rowsOf(pages...)
	data, err := writeColumn(e, g.version, pages...)
	if err != nil {
		t.Fatal(pages[0].Arrow, err)
	} else if !slices.Equal(rowsOf(pages...), want) {
		t.Fatal(pages[0].Arrow, "writing changed the rows")
	}
	checkReads(t, g, openColumn(t, data, 0), want)
}

func eachVersion(t *testing.T, test func(t *testing.T, version lancefile.Version)) {
	for _, version := range versions {
		t.Run(version.String(), func(t *testing.T) {
			t.Parallel()
			test(t, version)
		})
	}
}

func columnOf(field arrow.Field) *array.Type { return testkit.Must(array.FromArrow(field))[0] }

func TestRandomColumnsRoundTrip(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		var e lancefile.Encoder
		for seed := range 120 {
			t.Run(fmt.Sprint(seed), func(t *testing.T) {
				g := newGenerator(seed, version)
				pages := g.pages(g.column(), pick(g, 1, 2, 90, 1024), pick(g, 1, 1088, 4500), pick(g, 3, 200))
				checkRoundTrip(t, g, &e, pages)
			})
		}
	})
}

func TestEveryScalarTypeRoundTrips(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		g, e := newGenerator(0, version), new(lancefile.Encoder)
		for _, name := range scalarNames {
			column := columnOf(fieldWith("c", array.Of(name).Arrow, ""))
			checkRoundTrip(t, g, e, g.pages(column, 1, 1024, 1025, 5000, 300, 300))
		}
		for _, settings := range fieldSettings {
			for _, name := range []string{"string", "float", "int64"} {
				checkRoundTrip(t, g, e, g.pages(columnOf(fieldWith("c", array.Of(name).Arrow, settings)), 5000, 1100))
			}
		}
	})
}

func TestEveryPackedWidthRoundTrips(t *testing.T) {
	g := newGenerator(0, lancefile.V21)
	for _, name := range []string{"uint8", "uint16", "uint32", "uint64"} {
		page := array.New(columnOf(fieldWith("c", array.Of(name).Arrow, "")))
		for i := range 1024 * (8*page.Width + 1) {
			page.AppendValue(binary.LittleEndian.AppendUint64(nil, g.Uint64()>>(64-i/1024))[:page.Width])
		}
		checkRoundTrip(t, g, new(lancefile.Encoder), []*array.Array{page})
		data := testkit.Must(writeColumn(new(lancefile.Encoder), g.version, page))
		if size := openColumn(t, data, 0).StoredSize(); size > int64(len(page.Data))*55/100 {
			t.Errorf("%s: %d bytes of %d, want about half", name, size, len(page.Data))
		}
	}
}

func TestEncoderOptionsShrinkColumns(t *testing.T) {
	g := newGenerator(0, lancefile.V22)
	addresses := array.New(columnOf(fieldWith("c", arrow.PrimitiveTypes.Uint64, "")))
	sets := array.New(columnOf(fieldWith("c", arrow.BinaryTypes.Binary, "")))
	for i := range 20_000 {
		array.Append(addresses, (1000+g.Uint64N(4))<<32|g.Uint64N(1<<16))
		sets.AppendValue(fmt.Appendf(make([]byte, 20), "%d", i))
	}
	for page, e := range map[*array.Array]*lancefile.Encoder{addresses: {MostPerRow: 3}, sets: {Compress: true}} {
		checkRoundTrip(t, g, e, []*array.Array{page})
		plain := testkit.Must(writeColumn(new(lancefile.Encoder), g.version, page))
		small := testkit.Must(writeColumn(e, g.version, page))
		if 2*len(small) > len(plain) {
			t.Errorf("%s: %d bytes with the option, %d without", page.Arrow, len(small), len(plain))
		}
	}
}

func TestGatherAndArrowKeepRandomColumns(t *testing.T) {
	for seed := range 150 {
		g := newGenerator(seed, lancefile.V22)
		source := g.pages(g.column(), pick(g, 1, 100))[0]
		rows := rowsOf(source)
		gathered := array.New(source.Type)
		var want []string
		for range 3 {
			numbers := make([]uint32, pick(g, 0, 1, 700))
			for i := range numbers {
				numbers[i] = g.Uint32N(uint32(source.Len))
				want = append(want, rows[numbers[i]])
			}
			gathered.AppendRows(source, numbers)
		}
		wantRows(t, gathered, want)
		if converted, err := source.ToArrow(); err != nil {
			testkit.WantError(t, err, errs.ErrUnsupported, "keys of type int8")
		} else {
			gathered.Reset().AppendArrow(converted, 0, source.Len)
			wantRows(t, gathered, rows)
		}
	}
}

// The files come from `python interop/columns.py FOLDER` under pylance 14.0.2.
func TestReadsStockColumns(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		for _, name := range []string{"everyday", "nested"} {
			stream := testkit.Must(os.ReadFile("testdata/" + name + ".arrows"))
			batches := testkit.Must(ipc.NewReader(bytes.NewReader(stream)))
			data := testkit.Must(os.ReadFile(fmt.Sprintf("testdata/%s-%s.lance", name, version)))
			for i, values := range testkit.Must(batches.Read()).Columns() {
				column := openColumn(t, data, i)
				want := array.New(column.Type)
				want.AppendArrow(values, 0, values.Len())
				checkReads(t, newGenerator(i, version), column, rowsOf(want))
			}
		}
	})
}

func TestCopiedColumnsKeepTheirRows(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		for seed := range 10 {
			g := newGenerator(seed, version)
			pages := g.pages(g.column(), 300, 20)
			from := testkit.Must(openFile(t, testkit.Must(writeColumn(new(lancefile.Encoder), version, pages...))))
			var out bytes.Buffer
			w := testkit.Must(lancefile.NewFileWriter(&out, version, testkit.Must(from.Columns())))
			testkit.Check(w.CopyColumn(t.Context(), 0, from))
			testkit.Must(w.Finish(nil))
			checkReads(t, g, openColumn(t, out.Bytes(), 0), rowsOf(pages...))
		}
	})
}

func TestColumnsAreRefusedByName(t *testing.T) {
	text, members := arrow.BinaryTypes.String, arrow.StructOf(arrow.Field{Name: "a", Type: arrow.BinaryTypes.String})
	for phrase, field := range map[string]arrow.Field{
		"blob columns":         fieldWith("c", arrow.BinaryTypes.LargeBinary, "blob true"),
		"has no maps":          fieldWith("c", arrow.MapOf(text, text), ""),
		"fixed-size list of":   fieldWith("c", arrow.FixedSizeListOf(2, text), ""),
		"packed struct":        fieldWith("c", members, "packed true"),
		"cannot hold the null": fieldWith("c", members, ""),
	} {
		page := array.New(columnOf(field))
		page.AppendNulls(1)
		_, err := writeColumn(new(lancefile.Encoder), lancefile.V20, page)
		testkit.WantError(t, err, errs.ErrUnsupported, `column "c"`, phrase)
	}
}

func TestPackedVectorsAreRefusedWhereStockCannotReadThem(t *testing.T) {
	vector := arrow.Field{Name: "v", Type: arrow.FixedSizeListOf(2, arrow.PrimitiveTypes.Int8)}
	page := array.New(columnOf(fieldWith("c", arrow.StructOf(vector), "packed true")))
	page.Items[0].AppendBlanks(1)
	page.Len = 1
	_, err := writeColumn(new(lancefile.Encoder), lancefile.V21, page)
	testkit.WantError(t, err, errs.ErrUnsupported, `file format 2.1 cannot hold the packed struct "c"`)
}

func TestReadsKeepToTheRowsAndTheLimit(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		page := array.New(columnOf(fieldWith("c", arrow.BinaryTypes.String, "")))
		for range 1000 {
			page.AppendValue(bytes.Repeat([]byte("ab"), 100))
		}
		column := openColumn(t, testkit.Must(writeColumn(new(lancefile.Encoder), version, page)), 0)
		err := column.Read(t.Context(), page.Reset(), 999, 2)
		testkit.WantError(t, err, errs.ErrCorrupt, "test.lance has 1000 rows")
		column.Limit = 100_000
		err = column.Read(t.Context(), page.Reset(), 0, 1000)
		testkit.WantError(t, err, errs.ErrUnsupported, `column "c"`, "limit of 100000 bytes")
	})
}
