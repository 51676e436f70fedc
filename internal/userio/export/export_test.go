package export

import (
	"io"
	"math"
	"strconv"
	"strings"
	"testing"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/parquet/pqarrow"

	"github.com/rowremap/remap/internal/array"
)

// emptyColumns returns columns named c0, c1 and so on, and rows that go through whatever is added to them.
func emptyColumns(t testing.TB, types ...arrow.DataType) ([]*array.Array, Rows) {
	var columns []*array.Array
	rows := Rows{Each: func(visit func([]*array.Array) error) error { return visit(columns) }}
	for i, dataType := range types {
		name := "c" + strconv.Itoa(i)
		converted, err := array.FromArrow(arrow.Field{Name: name, Type: dataType, Nullable: true})
		if err != nil {
			t.Fatal(err)
		}
		rows.Names = append(rows.Names, name)
		rows.Types = append(rows.Types, converted[0])
		columns = append(columns, array.New(converted[0]))
	}
	return columns, rows
}

func TestTextFormats(t *testing.T) {
	columns, rows := emptyColumns(t, arrow.BinaryTypes.String, arrow.PrimitiveTypes.Float64)
	for _, text := range []string{"", "<\"a\"\n", "=1", "-5"} {
		columns[0].AppendValue([]byte(text))
	}
	for _, x := range []float64{1, math.NaN(), -2.5, 0} {
		array.Append(columns[1], math.Float64bits(x))
	}
	columns[0].AppendNulls(1)
	columns[1].AppendNulls(1)
	objects := []string{
		`{"c0":"","c1":1.0}`, `{"c0":"<\"a\"\n","c1":"NaN"}`, `{"c0":"=1","c1":-2.5}`, `{"c0":"-5","c1":0.0}`,
		`{"c0":null,"c1":null}`,
	}
	for format, want := range map[string]string{
		"csv":   "\"c0\",\"c1\"\n\"\",1.0\n\"<\"\"a\"\"\n\",NaN\n\"'=1\",-2.5\n\"-5\",0.0\n,\n",
		"json":  "[\n" + strings.Join(objects, ",\n") + "\n]\n",
		"jsonl": strings.Join(objects, "\n") + "\n",
		"table": `c0            c1
""           1.0
"<\"a\"\n"   NaN
=1          -2.5
-5           0.0
NULL        NULL
`,
	} {
		var out strings.Builder
		if err := (Options{Format: format, Warn: func(string) {}}).Write(&out, rows); err != nil {
			t.Fatal(err)
		}
		if out.String() != want {
			t.Errorf("%s is\n%s\nwant\n%s", format, &out, want)
		}
	}
}

func TestParquetRefusesSecondsThatOverflow(t *testing.T) {
	columns, rows := emptyColumns(t, &arrow.TimestampType{Unit: arrow.Second})
	array.Append(columns[0], int64(1<<60))
	err := writeParquet(io.Discard, rows)
	if err == nil || !strings.Contains(err.Error(), `column "c0": Parquet cannot hold 1152921504606846976 seconds`) {
		t.Errorf("got %v", err)
	}
}

// BenchmarkParquet writes 65,536 groups with a text key, a count and a sum.
func BenchmarkParquet(b *testing.B) {
	columns, rows := emptyColumns(b, arrow.BinaryTypes.String, arrow.PrimitiveTypes.Int64, arrow.PrimitiveTypes.Float64)
	for i := range 1 << 16 {
		columns[0].AppendValue([]byte("region " + strconv.Itoa(i)))
		array.Append(columns[1], int64(i*i%1000))
		array.Append(columns[2], math.Float64bits(math.Sqrt(float64(i))))
	}
	for name, write := range map[string]func(io.Writer, Rows) error{"remap": writeParquet, "pqarrow": writeWithBridge} {
		b.Run(name, func(b *testing.B) {
			for b.Loop() {
				if err := write(io.Discard, rows); err != nil {
					b.Fatal(err)
				}
			}
		})
	}
}

func writeWithBridge(out io.Writer, rows Rows) error {
	schema := rows.Schema()
	w, err := pqarrow.NewFileWriter(schema, out, parquetProperties(), pqarrow.DefaultWriterProps())
	if err != nil {
		return err
	}
	err = rows.Each(func(columns []*array.Array) error {
		record, err := Record(schema, columns)
		if err != nil {
			return err
		}
		return w.WriteBuffered(record)
	})
	if err != nil {
		return err
	}
	return w.Close()
}
