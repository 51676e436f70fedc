// Package export writes rows of scalar columns for people and for other programs.
package export

import (
	"bufio"
	"cmp"
	"io"
	"path"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	arrowarray "github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/ipc"

	"github.com/rowremap/remap/internal/array"
	"github.com/rowremap/remap/internal/errs"
)

// Formats lists them. Arrow is an IPC file and arrows an IPC stream.
var Formats = []string{"table", "csv", "json", "jsonl", "parquet", "arrow", "arrows"}

var otherExtensions = map[string]string{
	"": "table", "txt": "table", "ndjson": "jsonl", "pq": "parquet", "feather": "arrow", "ipc": "arrow",
}

// Format returns format if it is given, and else the one that the name's extension stands for.
func Format(name, format string) (string, error) {
	extension := strings.ToLower(strings.TrimPrefix(path.Ext(name), "."))
	format = cmp.Or(format, otherExtensions[extension], extension)
	if !slices.Contains(Formats, format) {
		return "", errs.Usage("%.50q is no output format; choose from %s", format, strings.Join(Formats, ", "))
	}
	return format, nil
}

// Rows can be gone through more than once.
type Rows struct {
	Names []string
	Types []*array.Type
	Each  func(visit func([]*array.Array) error) error
}

// Options are for [Write].
type Options struct {
	Format string
	// Verbatim leaves text in CSV as it is, even if a spreadsheet would take it for a formula.
	Verbatim bool
	Warn     func(string)
}

// Write leaves the stream open.
func (o Options) Write(stream io.Writer, rows Rows) error {
	out := bufio.NewWriterSize(stream, 64<<10)
	var err error
	switch o.Format {
	case "table":
		err = writeTable(out, rows)
	case "csv":
		err = o.writeCSV(out, rows)
	case "json":
		err = writeJSON(out, rows, jsonArray)
	case "jsonl":
		err = writeJSON(out, rows, jsonLines)
	case "parquet":
		err = writeParquet(out, rows)
	default:
		err = writeArrow(out, rows, o.Format == "arrows")
	}
	if err != nil {
		return err
	}
	return out.Flush()
}

// Schema describes the rows to Arrow.
func (r Rows) Schema() *arrow.Schema {
	fields := make([]arrow.Field, len(r.Types))
	for i, t := range r.Types {
		fields[i] = arrow.Field{Name: r.Names[i], Type: t.Arrow, Nullable: true}
	}
	return arrow.NewSchema(fields, nil)
}

// Record returns a record batch that shares the memory of columns.
func Record(schema *arrow.Schema, columns []*array.Array) (arrow.RecordBatch, error) {
	converted := make([]arrow.Array, len(columns))
	for i, column := range columns {
		values, err := column.ToArrow()
		if err != nil {
			return nil, err
		}
		converted[i] = values
	}
	return arrowarray.NewRecordBatch(schema, converted, int64(columns[0].Len)), nil
}

type recordWriter interface {
	Write(arrow.RecordBatch) error
	io.Closer
}

func newArrowWriter(out io.Writer, schema *arrow.Schema, asStream bool) (recordWriter, error) {
	if asStream {
		return ipc.NewWriter(out, ipc.WithSchema(schema)), nil
	}
	return ipc.NewFileWriter(out, ipc.WithSchema(schema))
}

func writeArrow(out io.Writer, rows Rows, asStream bool) error {
	schema := rows.Schema()
	w, err := newArrowWriter(out, schema, asStream)
	if err != nil {
		return err
	}
	err = rows.Each(func(columns []*array.Array) error {
		record, err := Record(schema, columns)
		if err != nil {
			return err
		}
		return w.Write(record)
	})
	if err != nil {
		return err // without a footer, a partial answer does not pass for a whole one
	}
	return w.Close()
}

// writeLines writes what appendRow appends for each row.
func writeLines(out io.Writer, rows Rows, appendRow func(line []byte, columns []*array.Array, row int) []byte) error {
	var line []byte
	return rows.Each(func(columns []*array.Array) error {
		for row := range columns[0].Len {
			line = appendRow(line[:0], columns, row)
			if _, err := out.Write(line); err != nil {
				return err
			}
		}
		return nil
	})
}
