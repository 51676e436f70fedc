package lancefile_test

import (
	"errors"
	"runtime/metrics"
	"testing"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/fault"
	"github.com/rowremap/remap/internal/lancefile"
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

func fuzzColumns(f *testing.F, version lancefile.Version) {
	var e lancefile.Encoder
	for seed := range 200 {
		g := newGenerator(seed, version)
		g.short = true
		if data := testkit.Must(writeColumn(&e, version, g.pages(g.column(), pick(g, 3, 12, 120, 1100), 1)...)); len(data) < 3000 {
			f.Add(data, uint16(seed))
		}
	}
	f.Fuzz(func(t *testing.T, data []byte, first uint16) {
		const limit = 1 << 18
		before := allocated()
		rows, err := readDamaged(t, data, int64(first), limit)
		if used := allocated() - before; used > 200*limit {
			t.Fatalf("%d bytes made it allocate %d", len(data), used)
		}
		if err != nil && !errors.Is(err, fault.ErrCorrupt) && !errors.Is(err, fault.ErrUnsupported) {
			t.Fatalf("an error of no class: %v", err)
		} else if err != nil || rows == nil {
			return
		}
		// What was read must be safe to move and to write.
		moved := array.New(rows.Type)
		for row := range rows.Len {
			moved.AppendRows(rows, []uint32{uint32(row)})
		}
		wantRows(t, moved, rowsOf(rows))
		if written, err := writeColumn(&e, version, moved); err == nil {
			column := openColumn(t, written, 0)
			back := array.New(column.Type)
			if err := column.Read(t.Context(), back, 0, rows.Len); err != nil {
				t.Fatal(rows.Arrow, err)
			}
			wantRows(t, back, rowsOf(rows))
		}
	})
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
