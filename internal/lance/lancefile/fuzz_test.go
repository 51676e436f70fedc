package lancefile_test

import (
	"errors"
	"flag"
	"runtime/metrics"
	"slices"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
	"github.com/rowremap/remap/internal/lance/lancefile"
	"github.com/rowremap/remap/internal/testkit"
)

func FuzzColumnsOldest(f *testing.F) { fuzzColumns(f, lancefile.V20) }
func FuzzColumnsMiddle(f *testing.F) { fuzzColumns(f, lancefile.V21) }
func FuzzColumnsNewest(f *testing.F) { fuzzColumns(f, lancefile.V22) }

func allocated() uint64 {
	sample := []metrics.Sample{{Name: "/gc/heap/allocs:bytes"}}
	metrics.Read(sample)
	return sample[0].Value.Uint64()
}

func smallFiles(version lancefile.Version) (files [][]byte) {
	var e lancefile.Encoder
	for seed := range 200 {
		g := newGenerator(seed, version)
		g.short = true
		pages := g.pages(g.column(), pick(g, 3, 12, 120, 1100), 1)
		if data := testkit.Must(writeColumn(&e, version, pages...)); len(data) < 3000 {
			files = append(files, data)
		}
	}
	return files
}

func fuzzColumns(f *testing.F, version lancefile.Version) {
	for i, data := range smallFiles(version) {
		f.Add(data, uint16(i))
	}
	var e lancefile.Encoder
	f.Fuzz(func(t *testing.T, data []byte, first uint16) {
		const limit = 1 << 18
		before := allocated()
		checkDamaged(t, &e, version, data, int64(first), limit)
		if used := allocated() - before; used > 400*limit {
			t.Fatalf("%d bytes made it allocate %d", len(data), used)
		}
	})
}

// Most of a fuzzer's changes shift the bytes of a file and so end at its footer. These stay in place.
func TestDamagedFilesAreRefusedOrWellFormed(t *testing.T) {
	eachVersion(t, func(t *testing.T, version lancefile.Version) {
		g := newGenerator(0, version)
		files := smallFiles(version)
		e := new(lancefile.Encoder)
		for range *damagedFiles {
			data := slices.Clone(pick(g, files...))
			for range 1 + g.IntN(3) {
				at := g.IntN(len(data))
				data[at] = pick(g, data[at]+1, data[at]-1, data[at]^1<<g.IntN(8), 0, 255, byte(g.Uint32()))
			}
			checkDamaged(t, e, version, data, g.Int64N(2000), 1<<18)
		}
	})
}

var damagedFiles = flag.Int("damaged", 3000, "how many damaged files of each version to read")

// checkDamaged wants an error of a known class, or rows that are safe to move and to write.
func checkDamaged(t *testing.T, e *lancefile.Encoder, version lancefile.Version, data []byte, first int64, limit int) {
	rows, err := readDamaged(t, data, first, limit)
	if err != nil && !errors.Is(err, errs.ErrCorrupt) && !errors.Is(err, errs.ErrUnsupported) {
		t.Fatalf("an error of no class: %v", err)
	} else if err != nil || rows == nil {
		return
	}
	moved, numbers := array.New(rows.Type), make([]uint32, rows.Len)
	for i := range numbers {
		numbers[i] = uint32(i)
	}
	moved.AppendRows(rows, numbers)
	if written, err := writeColumn(e, version, moved); err == nil {
		column := openColumn(t, written, 0)
		back := array.New(column.Type)
		if err := column.Read(t.Context(), back, 0, rows.Len); err != nil {
			t.Fatal(rows.Arrow, err)
		}
		wantRows(t, back, rowsOf(rows))
	}
}

func readDamaged(t *testing.T, data []byte, first int64, limit int) (*array.Array, error) {
	file, err := openFile(t, data)
	if err != nil {
		return nil, err
	}
	columns, err := file.Columns()
	if err != nil || len(columns) == 0 || file.Rows == 0 {
		return nil, err
	}
	column, err := file.OpenColumn(t.Context(), columns, 0)
	if err != nil {
		return nil, err
	}
	column.Limit, column.KeepSymbols, first = limit, first%2 == 0, first%file.Rows
	rows := array.New(column.Type)
	if err := column.Read(t.Context(), rows, first, min(column.RowsWithin(first, limit), 2000)); err != nil {
		return nil, err
	}
	return rows, column.Read(t.Context(), rows, 0, int(first))
}
