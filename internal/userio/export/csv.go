package export

import (
	"bufio"
	"bytes"
	"fmt"
	"strings"

	"github.com/rowremap/remap/internal/array"
)

// writeCSV quotes all text, and leaves a null empty. The quotes are all that tells an empty text from a null, and
// encoding/csv cannot be made to write them.
func (o Options) writeCSV(out *bufio.Writer, rows Rows) error {
	formulas := 0
	appendText := func(line, text []byte) []byte {
		line = append(line, '"')
		if !o.Verbatim && isFormula(text) {
			line = append(line, '\'')
			formulas++
		}
		for _, b := range text {
			if b == '"' {
				line = append(line, '"')
			}
			line = append(line, b)
		}
		return append(line, '"')
	}
	var header []byte
	for _, name := range rows.Names {
		header = appendText(header, []byte(name))
		header = append(header, ',')
	}
	header[len(header)-1] = '\n'
	if _, err := out.Write(header); err != nil {
		return err
	}
	err := writeLines(out, rows, func(line []byte, columns []*array.Array, row int) []byte {
		for _, column := range columns {
			switch {
			case column.IsNull(row):
			case isText(column.Type):
				line = appendText(line, column.Value(row))
			default:
				line = appendValue(line, column.Type, column.Value(row))
			}
			line = append(line, ',')
		}
		line[len(line)-1] = '\n'
		return line
	})
	if err != nil {
		return err
	}
	if formulas > 0 {
		o.Warn(fmt.Sprintf("%d values that a spreadsheet would run as formulas were given a leading '; "+
			"--verbatim leaves them as they are", formulas))
	}
	return nil
}

// isFormula reports whether a spreadsheet would evaluate text, which quotes do not prevent.
func isFormula(text []byte) bool {
	text = bytes.TrimSpace(text)
	if len(text) == 0 {
		return false
	}
	switch text[0] {
	case '=', '@':
		return true
	case '+', '-':
		isNumber := strings.Trim(string(text[1:]), "0123456789.") == ""
		return !isNumber
	}
	return false
}
