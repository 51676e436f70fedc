package export

import (
	"bufio"
	"bytes"
	"encoding/json"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/rowremap/remap/internal/array"
)

// jsonFrame is what stands around and between the rows.
type jsonFrame struct{ start, between, end, withoutRows string }

var (
	jsonArray = jsonFrame{start: "[\n", between: ",\n", end: "\n]\n", withoutRows: "[]\n"}
	jsonLines = jsonFrame{between: "\n", end: "\n"}
)

// writeJSON writes an object for each row, with the columns in their order.
func writeJSON(out *bufio.Writer, rows Rows, frame jsonFrame) error {
	values := newJSONValues()
	var keys [][]byte
	for _, name := range rows.Names {
		key := values.appendString(nil, name)
		keys = append(keys, append(key, ':'))
	}
	beforeRow := frame.start
	end := frame.withoutRows
	err := writeLines(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		line = append(line, beforeRow...)
		beforeRow = frame.between
		end = frame.end
		line = append(line, '{')
		for c, column := range columns {
			line = append(line, keys[c]...)
			line = values.append(line, column, row)
			line = append(line, ',')
		}
		line[len(line)-1] = '}'
		return line
	})
	if err != nil {
		return err
	}
	_, err = out.WriteString(end)
	return err
}

// jsonValues formats values, and keeps its buffers from one to the next.
type jsonValues struct {
	cell    []byte
	quoted  bytes.Buffer
	encoder *json.Encoder // writes to quoted
}

func newJSONValues() *jsonValues {
	v := &jsonValues{}
	v.encoder = json.NewEncoder(&v.quoted)
	v.encoder.SetEscapeHTML(false)
	return v
}

// append keeps all the digits of a number. What JSON has no type for becomes a string.
func (v *jsonValues) append(dst []byte, column *array.Array, row int) []byte {
	if column.IsNull(row) {
		return append(dst, "null"...)
	}
	v.cell = appendValue(v.cell[:0], column.Type, column.Value(row))
	// NaN and the infinities end in a letter.
	isNumber := isNumeric(column.Type) && v.cell[len(v.cell)-1] <= '9'
	if isNumber || column.Is(arrow.BOOL) {
		return append(dst, v.cell...)
	}
	return v.appendString(dst, string(v.cell))
}

func (v *jsonValues) appendString(dst []byte, text string) []byte {
	v.quoted.Reset()
	_ = v.encoder.Encode(text) // any string can be encoded
	return append(dst, bytes.TrimSuffix(v.quoted.Bytes(), []byte("\n"))...)
}
